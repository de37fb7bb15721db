//! Calls into a gres plugin.

use crate::bindings::guest::devices;
use crate::engine::Compiled;
use crate::error::PluginError;
use crate::hooks::is_variable;
use crate::instance::{Instance, Resident, exports, lend};
use muster_model::config::DeclaredGres;
use muster_model::{Device, Gres, PluginKind, PluginSetup};
use parking_lot::Mutex;
use std::collections::BTreeSet;

const MAX_DEVICES: usize = 4096;
const MAX_FEATURES: usize = 256;

/// What a node knows of itself.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub declared: Vec<DeclaredGres>,
    pub emulated: bool,
    pub gpus: Vec<GpuFact>,
}

#[derive(Clone, Debug, Default)]
pub struct GpuFact {
    pub index: u32,
    pub uuid: String,
    pub model: String,
    pub memory_mib: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Discovery {
    pub gres: Vec<Gres>,
    pub features: Vec<String>,
}

pub struct GresPlugin {
    resident: Resident<Exports>,
    /// What the plugin was last shown and what it found, so that a rebuilt instance sees it too.
    known: Mutex<Option<(Facts, Vec<devices::Device>)>>,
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
            known: Mutex::default(),
        })
    }

    /// Also the name of its resource.
    pub fn name(&self) -> &str {
        self.resident.name()
    }

    pub fn discover(&self, facts: &Facts) -> Result<Discovery, PluginError> {
        let mut facts = facts.clone();
        facts.declared.retain(|declared| declared.name == self.name());
        let inventory = self.resident.with(|instance, exports| {
            let inventory = exports.discover(instance, &facts)?;
            check(&inventory).map_err(|cause| instance.failed(cause))?;
            Ok(inventory)
        })?;
        let mut gres: Vec<Gres> = Vec::new();
        for devices::Device { index, id, model } in inventory.devices.iter().cloned() {
            let at = gres.iter().position(|known| known.model == model).unwrap_or_else(|| {
                gres.push(Gres { name: self.name().into(), model, ..Gres::default() });
                gres.len() - 1
            });
            gres[at].count += 1;
            gres[at].devices.push(Device { index, id });
        }
        *self.known.lock() = Some((facts, inventory.devices));
        Ok(Discovery { gres, features: inventory.features })
    }

    /// `None` unsets a variable.
    pub fn environment(&self, devices: &[Device]) -> Result<Vec<(String, Option<String>)>, PluginError> {
        let known = self.known.lock();
        let model = |index| known.as_ref()?.1.iter().find(|found| found.index == index)?.model.clone();
        let device = |device: &Device| devices::Device {
            index: device.index,
            id: device.id.clone(),
            model: model(device.index),
        };
        let devices: Vec<_> = devices.iter().map(device).collect();
        self.resident.with(|instance, exports| {
            if let Some((facts, _)) = known.as_ref().filter(|_| !exports.has_seen_facts) {
                exports.discover(instance, facts)?;
            }
            let variables = instance.call(|store| exports.devices.call_environment(store, &devices))?;
            let valid =
                variables.iter().all(|(name, value)| is_variable(name, value.as_deref().unwrap_or("")));
            if valid {
                Ok(variables)
            } else {
                Err(instance.failed("it gave a variable that no environment can hold"))
            }
        })
    }

    /// The indices of `count` of the free devices, each of which comes with its model.
    pub(crate) fn pick(
        &self,
        free: &[(&Option<String>, &Device)],
        count: usize,
    ) -> Result<Vec<u32>, PluginError> {
        let device = |(model, device): &(&Option<String>, &Device)| devices::Device {
            index: device.index,
            id: device.id.clone(),
            model: (*model).clone(),
        };
        let offered: Vec<_> = free.iter().map(device).collect();
        self.resident.with(|instance, exports| {
            let picked = instance.call(|store| exports.devices.call_pick(store, &offered, count as u32))?;
            if picked.len() != count
                || offered.iter().filter(|device| picked.contains(&device.index)).count() != count
            {
                return Err(instance.failed(format!("it did not pick {count} of the free devices")));
            }
            Ok(picked)
        })
    }
}

fn check(inventory: &devices::Inventory) -> Result<(), String> {
    let devices::Inventory { devices, features } = inventory;
    if devices.len() > MAX_DEVICES || features.len() > MAX_FEATURES {
        return Err(format!("it found more than {MAX_DEVICES} devices or {MAX_FEATURES} features"));
    }
    if devices.iter().map(|device| device.index).collect::<BTreeSet<_>>().len() != devices.len() {
        return Err("it gave two devices the same index".into());
    }
    let mut names =
        features.iter().chain(devices.iter().flat_map(|device| device.model.iter().chain([&device.id])));
    match names.find(|name| {
        name.len() > 256 || name.contains(|c: char| c.is_whitespace() || c.is_control() || c == ',')
    }) {
        Some(_) => Err("a feature, model or id is too long, or has a space or a comma".into()),
        None => Ok(()),
    }
}
