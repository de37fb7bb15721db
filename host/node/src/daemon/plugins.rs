//! The gres and hooks plugins that the controller names.

use super::hooks::{Fault, Hooks};
use super::plugin_host::{PluginHost, blocking};
use muster_model::{PluginKind, PluginSetup};
use muster_runtime::{Compiled, GresPlugin, Hook};
use muster_wire::{NodeSetup, WireError};
use quinn::Connection;
use std::sync::Arc;

#[derive(Default)]
pub struct Plugins {
    /// One that could not be started.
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
        let old = self.clone();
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

            new
        })
        .await
    }

    pub fn gres(&self) -> impl Iterator<Item = &GresPlugin> {
        self.gres.iter().map(|gres| &gres.plugin)
    }

    /// The hooks plugins that want any of these.
    pub fn wanting(&self, wanted: &[Hook]) -> Vec<Hooks> {
        self.hooks.iter().filter(|hooks| wanted.iter().any(|&hook| hooks.wants(hook))).cloned().collect()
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

    fn fail(&mut self, plugin: &str, reason: String) {
        tracing::error!("{reason}");
        self.fault.get_or_insert(Fault { by: plugin.to_owned(), reason });
    }
}
