//! The gres and hooks plugins that the controller names, and the hardware as they describe it.

use super::hooks::{Fault, Hooks};
use super::plugin_host::{PluginHost, blocking};
use super::runs::Provision;
use crate::facts;
use muster_model::config::NodeGroup;
use muster_model::{Device, GresShare, Hardware, NodeShare, PluginKind, PluginSetup, RunEnd};
use muster_runtime::{Compiled, Facts, GresPlugin, Hook, PluginError};
use muster_step::Variables;
use muster_wire::{NodeSetup, WireError};
use quinn::Connection;
use std::sync::Arc;

#[derive(Default)]
pub struct Plugins {
    pub hardware: Hardware,
    /// Why the node must take no jobs: it would run them without a policy that the site has set.
    pub fault: Option<Fault>,
    gres: Vec<Arc<Gres>>,
    hooks: Vec<Hooks>,
}

struct Gres {
    setup: PluginSetup,
    plugin: GresPlugin,
}

impl Plugins {
    /// The plugins of a new setup. Those that have not changed keep running. Only the connection can fail.
    pub async fn follow(
        self: &Arc<Self>,
        setup: &NodeSetup,
        host: &PluginHost,
        controller: &Connection,
    ) -> Result<Self, WireError> {
        let mut builds = Vec::new();
        for wanted in &setup.plugins {
            builds.push((wanted.clone(), host.obtain(wanted.plugin.digest, controller).await?));
        }
        let (old, declared) = (self.clone(), setup.declared.clone());
        blocking(move || {
            let mut new = Self::default();
            for (setup, build) in builds {
                if let Err(cause) = build.and_then(|build| new.add(&setup, &build, &old)) {
                    new.fail(
                        &setup.plugin.name,
                        format!("cannot start plugin {}: {cause}", setup.plugin.name),
                    );
                }
            }
            new.discover(&declared);
            new
        })
        .await
    }

    /// What a job with this share of the node gets from the plugins.
    pub fn provide(&self, share: &NodeShare) -> Result<Provision, RunEnd> {
        if let Some(fault) = &self.fault {
            return Err(RunEnd::NodeFault(fault.reason.clone()));
        }
        Ok(Provision {
            variables: self.describe(&share.gres)?,
            from_prologs: Vec::new(),
            hooks: self.wanting(&[Hook::Prolog, Hook::SetUp, Hook::Epilog]),
        })
    }

    /// The hooks plugins that want any of these.
    pub fn wanting(&self, wanted: &[Hook]) -> Vec<Hooks> {
        self.hooks.iter().filter(|hooks| wanted.iter().any(|&hook| hooks.wants(hook))).cloned().collect()
    }

    /// The variables that show a process these devices, and no others.
    pub fn describe(&self, shares: &[GresShare]) -> Result<Variables, RunEnd> {
        let mut variables = Vec::new();
        for gres in &self.gres {
            let name = &gres.setup.plugin.name;
            let given = shares.iter().filter(|given| given.name == *name).flat_map(|given| &given.devices);
            let devices = given.map(|&index| self.device(name, index)).collect::<Result<Vec<_>, _>>()?;
            let failed = |error: PluginError| RunEnd::PluginFault(error.to_string());
            variables.extend(gres.plugin.environment(&devices).map_err(failed)?);
        }
        Ok(variables)
    }

    fn device(&self, name: &str, index: u32) -> Result<Device, RunEnd> {
        let mut devices =
            self.hardware.gres.iter().filter(|gres| gres.name == name).flat_map(|gres| &gres.devices);
        let found = devices.find(|device| device.index == index).cloned();
        found.ok_or_else(|| {
            RunEnd::NodeFault(format!("the job was given {name} {index}, which the node lacks"))
        })
    }

    fn add(&mut self, setup: &PluginSetup, build: &Compiled, old: &Self) -> Result<(), String> {
        match setup.plugin.kind {
            PluginKind::Gres => self.gres.push(match old.gres.iter().find(|gres| gres.setup == *setup) {
                Some(running) => running.clone(),
                None => {
                    let plugin = GresPlugin::start(build, setup).map_err(|error| error.to_string())?;
                    Arc::new(Gres { setup: setup.clone(), plugin })
                }
            }),
            PluginKind::Hooks => {
                self.hooks.push(match old.hooks.iter().find(|hooks| *hooks.setup == *setup) {
                    Some(running) => running.clone(),
                    None => Hooks::start(build, setup).map_err(|error| error.to_string())?,
                })
            }
            kind => return Err(format!("a {kind} plugin does not run on a node")),
        }
        Ok(())
    }

    fn discover(&mut self, declared: &NodeGroup) {
        let emulated = declared.emulate.is_some();
        let mut hardware = declared.declared_hardware();
        let mut gpus = Vec::new();
        if !emulated {
            hardware = Hardware { gres: hardware.gres, ..facts::hardware() };
            match facts::gpus() {
                Ok(found) => gpus = found,
                Err(error) => tracing::error!("the node goes without its GPUs, since NVML failed: {error}"),
            }
        }
        hardware.features.clone_from(&declared.features);

        let facts = Facts { declared: declared.gres.clone(), emulated, gpus };
        for gres in self.gres.clone() {
            let name = &gres.setup.plugin.name;
            hardware.gres.retain(|counted| counted.name != *name);
            match gres.plugin.discover(&facts) {
                Ok(found) => {
                    hardware.gres.extend(found.gres);
                    for feature in found.features {
                        if !hardware.features.contains(&feature) {
                            hardware.features.push(feature);
                        }
                    }
                }
                Err(error) => self.fail(name, format!("cannot find the node's {name} devices: {error}")),
            }
        }
        self.hardware = hardware;
    }

    fn fail(&mut self, plugin: &str, reason: String) {
        tracing::error!("{reason}");
        self.fault.get_or_insert(Fault { by: plugin.to_owned(), reason });
    }
}
