//! What is wrong with a node, and which options it can serve.

use super::Hardware;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    /// Why the node must take no jobs.
    pub unfit: Option<String>,
    pub out_of_service: Vec<DeviceFault>,
    pub contradictions: Vec<Contradiction>,
    /// Declared features that the node does not have.
    pub overruled: Vec<String>,
    /// Anything else for `muster doctor` to say.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceFault {
    pub resource: String,
    pub index: u32,
    pub id: String,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contradiction {
    pub declared: String,
    pub found: String,
}

/// Whether a node's jobs are kept to what they were given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Confinement {
    /// By the configuration, or since the node is emulated.
    #[default]
    Off,
    /// By these means, such as `cgroup v2`.
    On(String),
    /// For this reason.
    Impossible(String),
}

/// The values of a plugin's option, such as `--cuda`, with which a job may run on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OptionSupport {
    pub option: String,
    pub accepted: Vec<String>,
    /// Each with the reason.
    pub refused: Vec<(String, String)>,
    /// The reason for any other value.
    pub otherwise: String,
}

impl Health {
    /// Everything that is wrong, in sentences.
    pub fn problems(&self) -> Vec<String> {
        let unfit = self.unfit.iter().map(|reason| format!("takes no jobs until this is mended: {reason}"));
        let contradictions = self.contradictions.iter().map(|Contradiction { declared, found }| {
            format!("the configuration declares {declared}, and the hardware has {found}; the hardware is believed")
        });
        let faults = self.out_of_service.iter().map(|DeviceFault { resource, index, id, reason }| {
            format!("{resource} {index} ({id}) is out of service: {reason}")
        });
        unfit.chain(contradictions).chain(faults).chain(self.warnings.iter().cloned()).collect()
    }
}

impl Hardware {
    /// Why the node cannot run a job with this value of an option that narrows the choice of nodes.
    pub fn objection(&self, option: &str, value: &str) -> Option<&str> {
        let Some(support) = self.options.iter().find(|support| support.option == option) else {
            return Some("it has not said that it can");
        };
        let reason = support.refused.iter().find(|(refused, _)| refused == value).map(|(_, reason)| reason);
        (!support.accepted.iter().any(|accepted| accepted == value))
            .then(|| reason.unwrap_or(&support.otherwise).as_str())
    }

    pub fn serves(&self, options: &BTreeMap<String, String>) -> bool {
        options.iter().all(|(option, value)| self.objection(option, value).is_none())
    }
}

/// Why none of these nodes can serve a job's options, with a line for each reason. None if one can.
pub fn explain_options<'a>(
    options: &BTreeMap<String, String>,
    nodes: impl Iterator<Item = (&'a str, &'a Hardware)> + Clone,
) -> Option<String> {
    const MAX_REASONS: usize = 8;
    options.iter().find_map(|(option, value)| {
        let mut reasons: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (name, hardware) in nodes.clone() {
            reasons.entry(hardware.objection(option, value)?).or_default().push(name);
        }
        let line = |(reason, names)| format!("\n{}: {reason}.", crate::hostlist::fold::<&str>(names));
        let lines: String = reasons.into_iter().take(MAX_REASONS).map(line).collect();
        (!lines.is_empty()).then(|| format!("--{option}={value}.{lines}"))
    })
}
