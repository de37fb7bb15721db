//! `--cuda`: which toolkits a node's driver and GPUs can run.

use crate::card::Card;
use muster_sdk::gres::OptionSupport;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const OPTION: &str = "cuda";

const DRIVERS: &[(&str, &str)] = &[
    ("9.0", "384.81"),
    ("9.1", "390.46"),
    ("9.2", "396.26"),
    ("10.0", "410.48"),
    ("10.1", "418.39"),
    ("10.2", "440.33"),
    ("11.0", "450.80.02"),
    ("11.1", "450.80.02"),
    ("11.2", "450.80.02"),
    ("11.3", "450.80.02"),
    ("11.4", "470.57.02"),
    ("11.5", "470.57.02"),
    ("11.6", "470.57.02"),
    ("11.7", "470.57.02"),
    ("11.8", "520.61.05"),
    ("12.0", "525.60.13"),
    ("12.1", "525.60.13"),
    ("12.2", "535.54.03"),
    ("12.3", "545.23.06"),
    ("12.4", "550.54.14"),
    ("12.5", "555.42.02"),
    ("12.6", "560.28.03"),
    ("12.8", "570.26"),
    ("12.9", "575.51.03"),
    ("13.0", "580"),
    ("13.1", "590.44.01"),
];
const OLDEST_GPU: &[(&str, &str)] = &[("9.0", "3.0"), ("11.0", "3.5"), ("12.0", "5.0"), ("13.0", "7.5")];
const FIRST_TOOLKIT: &[(&str, &str)] = &[("7.5", "10.0"), ("8.0", "11.0"), ("9.0", "11.8"), ("10.0", "12.8")];
/// Before it, every minor version needed a driver of its own.
const FIRST_COMPATIBLE_MAJOR: u32 = 11;

type Versions = BTreeMap<String, String>;

/// A site's entries go on top of the built-in ones.
#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Table {
    /// A toolkit runs on the driver that the first of its major version needs.
    minor_version_compatibility: bool,
    /// The least driver for each toolkit.
    drivers: Versions,
    /// From each toolkit on, the least compute capability.
    oldest_gpu: Versions,
    /// From each compute capability on, the least toolkit.
    first_toolkit: Versions,
}

impl Default for Table {
    fn default() -> Self {
        let table =
            |rows: &[(&str, &str)]| rows.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        Self {
            minor_version_compatibility: false,
            drivers: table(DRIVERS),
            oldest_gpu: table(OLDEST_GPU),
            first_toolkit: table(FIRST_TOOLKIT),
        }
    }
}

impl Table {
    /// Checks a site's entries, and adds the built-in ones that they do not replace.
    pub fn complete(&mut self) -> Result<(), String> {
        let built_in = Self::default();
        for (own, rest) in [
            (&mut self.drivers, built_in.drivers),
            (&mut self.oldest_gpu, built_in.oldest_gpu),
            (&mut self.first_toolkit, built_in.first_toolkit),
        ] {
            let is_sound = |(key, value): &(&String, &String)| {
                key.split('.').count() == 2 && version(key).is_some() && version(value).is_some()
            };
            if let Some((key, value)) = own.iter().find(|row| !is_sound(row)) {
                return Err(format!(
                    "in cuda, {key:?} = {value:?} should be two versions, such as \"12.2\" = \"535.54.03\""
                ));
            }
            *own = rest.into_iter().chain(std::mem::take(own)).collect();
        }
        Ok(())
    }

    /// A toolkit has to suit all the GPUs that are in service, since a job may get any of them.
    pub fn support(&self, cards: &[Card]) -> OptionSupport {
        let none = |why: &str| OptionSupport {
            name: OPTION.into(),
            accepted: Vec::new(),
            refused: Vec::new(),
            otherwise: why.into(),
        };
        let cards: Vec<&Card> =
            cards.iter().filter(|card| card.is_nvidia() && card.fault.is_none()).collect();
        match cards.first() {
            None => return none("no NVIDIA GPU is in service"),
            Some(card) if card.gpu.driver.is_empty() => return none("the driver's version is not known"),
            Some(_) => {}
        }
        let mut toolkits: Vec<&str> = self.drivers.keys().map(String::as_str).collect();
        toolkits.sort_by_key(|toolkit| version(toolkit));
        let mut support =
            none(&format!("that is none of the toolkits known, which are {}", toolkits.join(", ")));
        for toolkit in toolkits {
            let objection = cards.iter().find_map(|card| self.objection(toolkit, card));
            for spelling in [toolkit].into_iter().chain(toolkit.strip_suffix(".0")) {
                match &objection {
                    Some(reason) => support.refused.push((spelling.into(), reason.clone())),
                    None => support.accepted.push(spelling.into()),
                }
            }
        }
        support
    }

    fn objection(&self, toolkit: &str, card: &Card) -> Option<String> {
        let (driver, capability) = (&card.gpu.driver, &card.gpu.capability);
        if version(capability).is_some() {
            if let Some(least) =
                in_force(&self.oldest_gpu, toolkit).filter(|least| version(capability) < version(least))
            {
                return Some(format!(
                    "CUDA {toolkit} needs compute capability {least}, and the GPUs have {capability}"
                ));
            }
            if let Some(first) =
                in_force(&self.first_toolkit, capability).filter(|first| version(toolkit) < version(first))
            {
                return Some(format!("GPUs of compute capability {capability} need CUDA {first} or later"));
            }
        }
        let major =
            toolkit.split('.').next()?.parse().ok().filter(|&major: &u32| major >= FIRST_COMPATIBLE_MAJOR);
        let relaxed = major
            .filter(|_| self.minor_version_compatibility)
            .and_then(|major| self.drivers.get(&format!("{major}.0")));
        let least = relaxed.or(self.drivers.get(toolkit))?;
        (version(driver) < version(least))
            .then(|| format!("CUDA {toolkit} needs driver {least}, and the driver is {driver}"))
    }
}

/// The value of the highest key that is not above `at`.
fn in_force<'a>(table: &'a Versions, at: &str) -> Option<&'a String> {
    table
        .iter()
        .filter(|(key, _)| version(key) <= version(at))
        .max_by_key(|(key, _)| version(key))
        .map(|(_, value)| value)
}

fn version(text: &str) -> Option<[u32; 3]> {
    let mut parts = [0; 3];
    for (at, part) in text.split('.').enumerate() {
        *parts.get_mut(at)? = part.parse().ok()?;
    }
    Some(parts)
}
