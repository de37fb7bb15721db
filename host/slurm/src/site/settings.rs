//! The settings of the whole cluster.

use super::lines::Setting;
use super::{Notes, SiteError};
use crate::spelling::{gres, items, number, size, yes_or_no};
use muster_model::config::Config;

/// Gives whether every job takes whole nodes.
pub fn read<'a>(
    given: impl Iterator<Item = &'a Setting>,
    config: &mut Config,
    policy: &mut super::policy::Policy,
    notes: &mut Notes,
) -> Result<bool, SiteError> {
    let (mut whole_nodes, mut defaults) = (false, JobDefaults::default());
    let settings = &mut config.settings;
    config.cluster = "cluster".into();
    for setting in given {
        let value = setting.value.to_ascii_lowercase();
        match &*setting.key.to_ascii_lowercase() {
            "clustername" => config.cluster = value,
            "killwait" => settings.kill_wait_seconds = setting.read(number)?,
            "minjobage" => {
                settings.keep_finished_seconds = setting.unless_unlimited(number)?.unwrap_or(u32::MAX)
            }
            "jobrequeue" => settings.requeue = setting.read(yes_or_no)?,
            "maxarraysize" => settings.max_array_size = setting.read(number)?,
            "maxjobcount" => settings.max_jobs = setting.read(number)?,
            "licenses" => {
                let licenses = setting.read(gres::parse_licenses)?;
                config.licenses.extend(licenses.into_iter().map(|license| (license.name, license.count)));
            }
            "selecttype" => whole_nodes = value.ends_with("linear"),
            "selecttypeparameters" => {
                for word in items(&value) {
                    settings.share_cores |= word.starts_with("cr_cpu");
                    let words = match word {
                        "cr_core_memory" | "cr_cpu_memory" | "cr_memory" => continue,
                        "cr_core" | "cr_cpu" => {
                            "memory is always counted, although the site does not count it".into()
                        }
                        _ => format!("{} of {} is not carried over", word.to_ascii_uppercase(), setting.key),
                    };
                    notes.add(&setting.place, words);
                }
            }
            "schedulerparameters" => {
                for item in items(&value) {
                    match item.strip_prefix("max_switch_wait=") {
                        Some(seconds) => {
                            settings.max_switch_wait_seconds = setting.read(|_| number(seconds))?
                        }
                        None => notes
                            .add(&setting.place, format!("{item} of {} is not carried over", setting.key)),
                    }
                }
            }
            "schedulertype" if value.ends_with("backfill") => {}
            // The nodes and topology.conf say the same.
            "grestypes" => {}
            "topologyplugin" if value.ends_with("tree") => {}
            _ if defaults.take(setting)? || policy.take(setting)? => {}
            _ => notes.not_carried(setting),
        }
    }
    settings.default_memory_per_cpu_mib = defaults.memory_per_cpu;
    settings.default_memory_per_node_mib = defaults.memory_per_node;
    settings.default_memory_per_gpu_mib = defaults.memory_per_gpu;
    settings.default_cpus_per_gpu = defaults.cpus_per_gpu;
    Ok(whole_nodes)
}

/// What both the cluster and a partition can set.
#[derive(Default)]
pub struct JobDefaults {
    pub memory_per_cpu: Option<u64>,
    pub memory_per_node: Option<u64>,
    pub memory_per_gpu: Option<u64>,
    pub cpus_per_gpu: Option<u32>,
}

impl JobDefaults {
    /// Gives whether the setting is one of these.
    pub fn take(&mut self, setting: &Setting) -> Result<bool, SiteError> {
        let memory = || setting.unless_unlimited(size::parse_mib);
        match &*setting.key.to_ascii_lowercase() {
            "defmempercpu" => (self.memory_per_cpu, self.memory_per_node) = (memory()?, None),
            "defmempernode" => (self.memory_per_cpu, self.memory_per_node) = (None, memory()?),
            "defmempergpu" => self.memory_per_gpu = memory()?,
            "defcpupergpu" => self.cpus_per_gpu = setting.unless_unlimited(number)?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}
