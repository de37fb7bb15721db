//! The settings of priority and preemption.

use super::lines::Setting;
use super::{Notes, SiteError};
use crate::spelling::{choice, number, words, yes_or_no};
use muster_model::TimeLimit;
use muster_model::config::{Config, PreemptMode};
use serde_json::{Map, Value};

/// Slurm's key for each weight of `multifactor`, after `PriorityWeight`.
const WEIGHTS: [(&str, &str); 5] = [
    ("age", "age"),
    ("fairshare", "fair_share"),
    ("jobsize", "size"),
    ("partition", "partition"),
    ("qos", "qos"),
];

#[derive(Clone, Copy, Default, PartialEq)]
enum Preemption {
    #[default]
    None,
    ByPartition,
    ByQos,
}

#[derive(Default)]
pub struct Policy {
    multifactor: Map<String, Value>,
    is_basic: bool,
    half_life_hours: Option<u32>,
    preemption: Preemption,
    mode: Option<PreemptMode>,
}

impl Policy {
    /// Gives whether the setting is one of these.
    pub fn take(&mut self, setting: &Setting) -> Result<bool, SiteError> {
        let (key, value) = (setting.key.to_ascii_lowercase(), setting.value.to_ascii_lowercase());
        let seconds = || setting.read(|text| Ok(TimeLimit::parse_exact(text)?.seconds().unwrap_or(0)));
        let weight = WEIGHTS.iter().find(|(name, _)| key.strip_prefix("priorityweight") == Some(name));
        match (&*key, weight) {
            (_, Some(&(_, name))) => drop(
                self.multifactor.insert(name.into(), setting.read(number::<u32>)?.min(1_000_000_000).into()),
            ),
            ("prioritytype", _) => self.is_basic = value.ends_with("basic"),
            ("prioritymaxage", _) => {
                drop(self.multifactor.insert("max_age_minutes".into(), (seconds()? / 60).max(10).into()))
            }
            ("priorityfavorsmall", _) => {
                drop(self.multifactor.insert("favor_small".into(), setting.read(yes_or_no)?.into()))
            }
            ("prioritydecayhalflife", _) => self.half_life_hours = Some(seconds()?.div_ceil(3600)),
            ("preempttype", _) => {
                let kinds = [
                    ("none", Preemption::None),
                    ("partition_prio", Preemption::ByPartition),
                    ("qos", Preemption::ByQos),
                ];
                self.preemption = setting.read(|_| choice(value.trim_start_matches("preempt/"), &kinds))?;
            }
            ("preemptmode", _) => {
                self.mode = words::parse_preempt_mode(&value).ok();
                return Ok(self.mode.is_some());
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Once the partitions are read. A site that gives no weight at all gets Muster's.
    pub fn apply(mut self, config: &mut Config, notes: &mut Notes) {
        if self.is_basic {
            self.multifactor = Map::from_iter([("age".into(), 1000.into())]);
        }
        if WEIGHTS.iter().any(|(_, name)| self.multifactor.contains_key(*name)) {
            WEIGHTS.iter().for_each(|&(_, name)| _ = self.multifactor.entry(name).or_insert(0.into()));
        }
        if !self.multifactor.is_empty() {
            config.plugins.entry("multifactor".into()).or_default().settings = self.multifactor;
        }
        let settings = &mut config.settings;
        settings.usage_half_life_hours = self.half_life_hours.unwrap_or(settings.usage_half_life_hours);
        settings.preempt_mode =
            self.mode.filter(|_| self.preemption == Preemption::ByQos).unwrap_or(settings.preempt_mode);
        for partition in &mut config.partitions {
            if self.preemption == Preemption::ByPartition {
                partition.preempt_mode = partition.preempt_mode.or(self.mode);
            } else if partition.preempt_mode.take().is_some_and(|mode| mode != PreemptMode::Off) {
                notes.list.push(format!("the PreemptMode of partition {} is not carried over, since the site does not preempt by partition", partition.name));
            }
        }
    }
}
