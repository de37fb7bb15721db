//! What is wrong with a node, and which options it can serve.

use super::{Hardware, Outage};
use crate::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Who drains a node that is unfit. Only such a drain ends by itself.
const HARDWARE: &str = "hardware";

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

impl Hardware {
    /// Why the node cannot run a job with this value of an option that narrows the choice of nodes.
    pub fn objection(&self, option: &str, value: &str) -> Option<&str> {
        let Some(support) = self.options.iter().find(|support| support.option == option) else {
            return Some("it has not said that it can");
        };
        let reason = support.refused.iter().find(|(refused, _)| refused == value).map(|(_, reason)| reason);
        (!support.accepted.iter().any(|accepted| accepted == value)).then(|| reason.unwrap_or(&support.otherwise).as_str())
    }

    pub fn serves(&self, options: &BTreeMap<String, String>) -> bool {
        options.iter().all(|(option, value)| self.objection(option, value).is_none())
    }

    /// Drains a node that is unfit, and resumes it once it is not. Anyone else's drain is left alone.
    pub fn settle_outage(&self, outage: &mut Option<Outage>, now: Timestamp) {
        let reason = self.health.unfit.as_ref();
        outage.take_if(|outage| outage.by == HARDWARE && Some(&outage.reason) != reason);
        if let (None, Some(reason)) = (&outage, reason) {
            *outage = Some(Outage { down: false, reason: reason.clone(), by: HARDWARE.into(), since: now });
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfit_node_drains_and_returns_but_an_administrators_drain_stays() {
        let unfit = Hardware { health: Health { unfit: Some("3 of 4".into()), ..Health::default() }, ..Hardware::default() };
        let mut outage = None;
        unfit.settle_outage(&mut outage, Timestamp(1));
        unfit.settle_outage(&mut outage, Timestamp(2));
        assert_eq!(outage.as_ref().map(|outage| (&*outage.reason, outage.since)), Some(("3 of 4", Timestamp(1))));
        Hardware::default().settle_outage(&mut outage, Timestamp(3));
        assert_eq!(outage, None);

        let by_hand = Some(Outage { down: false, reason: "fans".into(), by: "root".into(), since: Timestamp(4) });
        outage.clone_from(&by_hand);
        unfit.settle_outage(&mut outage, Timestamp(5));
        Hardware::default().settle_outage(&mut outage, Timestamp(6));
        assert_eq!(outage, by_hand);
    }
}
