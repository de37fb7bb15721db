//! What a plugin says of itself. `wit/common.wit` describes the JSON.

use crate::{Grant, Power};
use serde::{Deserialize, Serialize};
use std::path::Path;

const MAX_MANIFEST_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub name: String,
    pub version: String,
    pub description: String,
    /// Each with its default.
    pub settings: serde_json::Map<String, serde_json::Value>,
    pub asks: Vec<Ask>,
    pub options: Vec<DeclaredOption>,
    pub before: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    pub power: Power,
    /// None leaves it to the administrator.
    #[serde(default)]
    pub name: Option<String>,
    #[serde(default)]
    pub why: String,
}

/// An option of sbatch, salloc and srun.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeclaredOption {
    pub name: String,
    /// What `--help` calls its value, if it takes one.
    #[serde(default)]
    pub value: Option<String>,
    #[serde(default)]
    pub help: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error("its manifest has more than {MAX_MANIFEST_BYTES} bytes")]
    TooLong,
    #[error("its manifest cannot be read: {0}")]
    Json(#[from] serde_json::Error),
    #[error(
        "its manifest needs a {0} of up to 64 letters, digits and -_.+, which begins with a letter or digit"
    )]
    Word(&'static str),
    #[error("its manifest declares the option {0:?}, and an option is lower-case letters, digits, - and _")]
    Option(String),
    #[error("its manifest has a control character in {0:?}")]
    Control(String),
}

fn is_word(text: &str, others: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

impl Manifest {
    pub fn parse(json: &str) -> Result<Self, ManifestError> {
        if json.len() > MAX_MANIFEST_BYTES {
            return Err(ManifestError::TooLong);
        }
        let manifest: Self = serde_json::from_str(json)?;
        for (field, text) in [("name", &manifest.name), ("version", &manifest.version)] {
            is_word(text, "-_.+").then_some(()).ok_or(ManifestError::Word(field))?;
        }
        for DeclaredOption { name, value, .. } in &manifest.options {
            if !is_word(name, "-_") || name.contains(char::is_uppercase) {
                return Err(ManifestError::Option(name.clone()));
            }
            let is_sound = value.as_deref().is_none_or(|value| is_word(value, "-_.|:,[]"));
            is_sound.then_some(()).ok_or(ManifestError::Word("name for each option's value"))?;
        }
        let asks = manifest.asks.iter().flat_map(|ask| ask.name.iter().chain([&ask.why]));
        let texts =
            manifest.options.iter().map(|option| &option.help).chain(asks).chain(manifest.settings.keys());
        let unfit =
            texts.chain([&manifest.description]).find(|text| text.contains(char::is_control)).cloned();
        unfit.map_or(Ok(manifest), |text| Err(ManifestError::Control(text)))
    }

    /// The grants that leave nothing for an administrator to choose.
    pub fn named_asks(&self) -> impl Iterator<Item = Grant> {
        let is_whole = |ask: &&Ask| ask.name.is_some() || ask.power.form().is_empty();
        self.asks.iter().filter(is_whole).filter_map(|ask| ask.spelled().parse().ok())
    }

    /// A grant counts only if it was asked for.
    pub fn asks_for(&self, grant: &Grant) -> bool {
        self.asks.iter().any(|ask| ask.is_met_by(grant))
    }
}

impl Ask {
    pub fn is_met_by(&self, grant: &Grant) -> bool {
        let names = |name: &str| match grant.power {
            Power::Folder | Power::Read => Path::new(&grant.subject).starts_with(name),
            Power::Secret => grant.secret().is_some_and(|(granted, _)| granted == name),
            Power::Host => grant.subject.eq_ignore_ascii_case(name),
            _ => Path::new(&grant.subject) == Path::new(name),
        };
        self.power == grant.power && self.name.as_deref().is_none_or(names)
    }

    /// As an administrator would type the grant, with capitals for what is left open.
    pub fn spelled(&self) -> String {
        match (&self.name, self.power) {
            (Some(name), Power::Secret) => format!("secret={name}=FILE"),
            (Some(name), power) => Grant::new(power, name).to_string(),
            (None, power) => [power.name(), power.form()].concat(),
        }
    }
}
