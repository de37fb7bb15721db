//! What a plugin says of itself, beyond its crate's name, version and description.

use serde::Serialize;

/// What a plugin may ask for. It has none until an administrator grants it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Power {
    /// To read and change what lies beneath a folder.
    Folder,
    /// Only to read it.
    Read,
    Program,
    /// HTTP.
    Host,
    Secret,
    /// To show a job another folder at this path.
    Mount,
    Clock,
    /// To take a node out of service.
    Drain,
    /// To signal what a user's last job left running.
    Signals,
}

#[derive(Default, Serialize)]
pub struct Manifest {
    pub(crate) name: &'static str,
    pub(crate) version: &'static str,
    pub(crate) description: &'static str,
    #[serde(skip)]
    settings: Option<String>,
    asks: Vec<Ask>,
    options: Vec<Declared>,
    before: Option<&'static str>,
}

#[derive(Serialize)]
struct Ask {
    power: Power,
    name: Option<&'static str>,
    why: &'static str,
}

#[derive(Serialize)]
struct Declared {
    name: &'static str,
    value: Option<&'static str>,
    help: &'static str,
}

impl Manifest {
    pub fn new() -> Self {
        Self::default()
    }

    /// Shows the settings, with these as their defaults.
    pub fn settings(self, defaults: &impl Serialize) -> Self {
        Self { settings: serde_json::to_string(defaults).ok(), ..self }
    }

    /// The administrator chooses which folder, program, host, secret or mount point.
    pub fn ask(mut self, power: Power, why: &'static str) -> Self {
        self.asks.push(Ask { power, name: None, why });
        self
    }

    /// For this one only.
    pub fn ask_for(mut self, power: Power, name: &'static str, why: &'static str) -> Self {
        self.asks.push(Ask { power, name: Some(name), why });
        self
    }

    /// Adds `--NAME=VALUE` to sbatch, salloc and srun. With an empty `value`, the option takes none.
    pub fn option(mut self, name: &'static str, value: &'static str, help: &'static str) -> Self {
        self.options.push(Declared { name, value: Some(value).filter(|value| !value.is_empty()), help });
        self
    }

    /// When it first joins its chain, it goes ahead of this plugin.
    pub fn before(self, plugin: &'static str) -> Self {
        Self { before: Some(plugin), ..self }
    }

    pub(crate) fn to_json(&self) -> String {
        // As text, so that a plugin with no settings carries no code for JSON of any shape.
        let rest = serde_json::to_string(self).unwrap_or_default();
        rest.replacen('{', &format!("{{\"settings\":{},", self.settings.as_deref().unwrap_or("{}")), 1)
    }
}
