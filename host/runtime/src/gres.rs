//! Calls into a gres plugin.

mod description;

pub use description::{Description, NodeDevice};

use crate::bindings::guest::devices;
use crate::bindings::host::hardware::Slot;
use crate::engine::Compiled;
use crate::error::PluginError;
use crate::hooks::is_variable;
use crate::instance::{Instance, Resident, exports, lend};
use muster_model::config::NodeGroup;
use muster_model::{Machine, PluginKind, PluginSetup};
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::Arc;

const MAX_DEVICES: usize = 4096;
const MAX_FEATURES: usize = 256;
const MAX_WORD_BYTES: usize = 256;
/// For all the text and lists of one inventory, which the controller stores.
const MAX_INVENTORY_BYTES: usize = 2 << 20;

/// What a node knows of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub declared: NodeGroup,
    /// Empty on an emulated node.
    pub machine: Arc<Machine>,
    /// The declared device files that do not exist.
    pub missing_files: Vec<String>,
}

/// A GPU or a port, as a plugin holds it.
pub struct Located<T>(pub(crate) T, pub(crate) Slot);
pub type GpuHandle = Located<muster_model::Gpu>;
pub type PortHandle = Located<muster_model::Port>;

pub struct GresPlugin {
    resident: Resident<Exports>,
    has_wasi_io: bool,
    /// What the plugin was last shown, so that a rebuilt instance sees it too.
    known: Mutex<Option<Facts>>,
}

struct Exports {
    devices: devices::Guest,
    has_seen_facts: bool,
}

impl Exports {
    fn discover(
        &mut self,
        instance: &mut Instance,
        facts: &Facts,
    ) -> Result<devices::Inventory, PluginError> {
        self.has_seen_facts = true;
        Ok(instance
            .call(|store| {
                lend(store, facts.clone(), |store, facts| self.devices.call_discover(store, facts))
            })?
            .0)
    }
}

impl GresPlugin {
    pub fn start(compiled: &Compiled, setup: &PluginSetup) -> Result<Self, PluginError> {
        let load = |instance: &mut Instance| {
            Ok(Exports { devices: exports!(instance, devices)?, has_seen_facts: false })
        };
        Ok(Self {
            resident: Resident::start(compiled, setup, PluginKind::Gres, load)?,
            has_wasi_io: compiled.imports("wasi:io/"),
            known: Mutex::default(),
        })
    }

    /// Also the name of its resource.
    pub fn name(&self) -> &str {
        self.resident.name()
    }

    /// Fails for a plugin that cannot cope even with a bare node, and so would drain them all.
    pub fn rehearse(&self) -> Result<(), PluginError> {
        self.discover(&Facts::default())?;
        self.environment(&[], None).map(drop)
    }

    /// A node calls from its event loop, on whose thread WASI's streams would panic.
    fn with<T: Send>(
        &self,
        work: impl FnOnce(&mut Instance, &mut Exports) -> Result<T, PluginError> + Send,
    ) -> Result<T, PluginError> {
        if !self.has_wasi_io {
            return self.resident.with(work);
        }
        let done = std::thread::scope(|scope| scope.spawn(|| self.resident.with(work)).join());
        done.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn discover(&self, facts: &Facts) -> Result<devices::Inventory, PluginError> {
        let mut known = self.known.lock();
        let inventory = self.with(|instance, exports| {
            let inventory = exports.discover(instance, facts)?;
            check(&inventory, facts).map_err(|cause| instance.failed(cause))?;
            Ok(inventory)
        })?;
        *known = Some(facts.clone());
        Ok(inventory)
    }

    /// The variables that show a process the devices in `shown`, which may be of any plugin. `None` unsets
    /// one. If devices are fenced, `reachable` are those that it can open.
    pub fn environment(
        &self,
        shown: &[&NodeDevice],
        reachable: Option<&[&NodeDevice]>,
    ) -> Result<Vec<(String, Option<String>)>, PluginError> {
        let of = |all: &[&NodeDevice], own: bool| {
            all.iter()
                .filter(|device| (device.plugin == self.name()) == own)
                .map(|device| device.to_wit())
                .collect()
        };
        let grant = devices::Grant {
            devices: of(shown, true),
            others: of(shown, false),
            reachable: reachable.map(|reachable| of(reachable, true)),
        };
        let known = self.known.lock();
        self.with(|instance, exports| {
            if let Some(facts) = known.as_ref().filter(|_| !exports.has_seen_facts) {
                exports.discover(instance, facts)?;
            }
            let variables = instance.call(|store| exports.devices.call_environment(store, &grant))?;
            let valid =
                variables.iter().all(|(name, value)| is_variable(name, value.as_deref().unwrap_or("")));
            if valid {
                Ok(variables)
            } else {
                Err(instance.failed("it gave a variable that no environment can hold"))
            }
        })
    }

    /// The indices of `count` of the free devices.
    pub fn pick(
        &self,
        free: &[NodeDevice],
        count: usize,
        beside: &[NodeDevice],
        busy_cpus: &[u64],
    ) -> Result<Vec<u32>, PluginError> {
        let choice = devices::Choice {
            free: free.iter().map(NodeDevice::to_wit).collect(),
            count: count as u32,
            beside: beside.iter().map(NodeDevice::to_wit).collect(),
            busy_cpus: busy_cpus.to_vec(),
        };
        self.with(|instance, exports| {
            let picked = instance.call(|store| exports.devices.call_pick(store, &choice))?;
            if picked.len() != count
                || choice.free.iter().filter(|device| picked.contains(&device.index)).count() != count
            {
                return Err(instance.failed(format!("it did not pick {count} of the free devices")));
            }
            Ok(picked)
        })
    }
}

fn check(inventory: &devices::Inventory, facts: &Facts) -> Result<(), String> {
    let devices::Inventory { claims, devices, counts, features, overruled, contradictions, options, unfit } =
        inventory;
    if devices.len() > MAX_DEVICES || features.len().max(counts.len()) > MAX_FEATURES {
        return Err(format!("it found more than {MAX_DEVICES} devices or {MAX_FEATURES} features"));
    }
    let all: BTreeSet<_> = devices.iter().map(|device| (&device.name, device.index)).collect();
    if all.len() != devices.len() {
        return Err("it gave two devices the same index".into());
    }
    if devices.iter().flat_map(|device| &device.part_of).any(|(name, index)| !all.contains(&(name, *index))) {
        return Err("a device is a part of one that is not there".into());
    }
    let cpus = facts.machine.cpus.len().max(facts.declared.declared_hardware().cpus as usize);
    if devices
        .iter()
        .flat_map(|device| &device.cpus)
        .any(|&(first, last)| first > last || last as usize >= cpus)
    {
        return Err("a device is beside CPUs that the node lacks".into());
    }
    let of_devices = devices.iter().flat_map(|device| device.model.iter().chain([&device.name, &device.id]));
    let of_counts = counts.iter().flat_map(|count| count.model.iter().chain([&count.name]));
    let is_word = |word: &String| {
        word.len() <= MAX_WORD_BYTES
            && !word.contains(|c: char| c.is_whitespace() || c.is_control() || c == ',')
    };
    if !features.iter().chain(claims).chain(overruled).chain(of_devices).chain(of_counts).all(is_word) {
        return Err("a feature, model or id is too long, or has a space or a comma".into());
    }

    let mut texts: Vec<&String> = unfit.iter().chain(claims).chain(overruled).collect();
    texts.extend(
        devices.iter().flat_map(|device| device.files.iter().chain(&device.fault).chain([&device.pci_path])),
    );
    texts.extend(contradictions.iter().flat_map(|it| [&it.declared, &it.found]));
    for option in options {
        texts.extend(option.accepted.iter().chain([&option.name, &option.otherwise]));
        texts.extend(option.refused.iter().flat_map(|(value, reason)| [value, reason]));
    }
    let pairs: usize = devices.iter().map(|device| device.cpus.len() + device.links.len()).sum();
    if texts.iter().map(|text| text.len() + 1).sum::<usize>() + 8 * pairs > MAX_INVENTORY_BYTES {
        return Err(format!("its inventory is larger than {} MiB", MAX_INVENTORY_BYTES >> 20));
    }
    if texts.iter().any(|text| text.contains(char::is_control)) {
        return Err("a reason or a path has a control character".into());
    }
    Ok(())
}
