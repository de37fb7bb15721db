//! A script or step that is about to start, for hooks.

use super::getters;
use crate::HookLaunch;
use crate::bindings::host::launches::{Host, HostLaunch};
use crate::hooks::is_variable;
use crate::instance::State;
use muster_model::{Mount, Power};
use nix::fcntl::OFlag;
use std::path::Path;
use wasmtime::component::Resource;
use wasmtime::{Result, ensure};

const MAX_MOUNTS: usize = 64;
/// For all the variables, and for all the words of a prefix.
const MAX_BYTES: usize = 1 << 20;

impl State {
    fn check_mount(&self, launch: &HookLaunch, source: &str, target: &str) -> Result<Mount, String> {
        self.powers.require(Power::Mount, target)?;
        let source = self
            .beneath(Power::Folder, source, |place| place.open(OFlag::O_DIRECTORY).and(place.resolved()))?;
        if !nix::unistd::geteuid().is_root() {
            Err(format!("cannot mount {target}: this node has no root"))
        } else if launch.node_folder.starts_with(target) {
            Err(format!(
                "a mount at {target} would hide the node's state in {}",
                launch.node_folder.display()
            ))
        } else if launch.setup.mounts.len() == MAX_MOUNTS {
            Err(format!("a launch has at most {MAX_MOUNTS} mounts"))
        } else {
            Ok(Mount { source, target: Path::new(target).into() })
        }
    }
}

impl Host for State {}

impl HostLaunch for State {
    getters!(HookLaunch, launch {
        step -> Option<u32> = launch.step;
        node_folder -> String = launch.node_folder.to_string_lossy().into_owned();
    });

    fn option(&mut self, launch: Resource<HookLaunch>, name: String) -> Result<Option<String>> {
        Ok(self.table.get(&launch)?.options.get(&name).cloned())
    }

    fn set_variable(
        &mut self,
        launch: Resource<HookLaunch>,
        name: String,
        value: Option<String>,
    ) -> Result<()> {
        ensure!(
            is_variable(&name, value.as_deref().unwrap_or("")),
            "it gave a variable that no environment can hold"
        );
        let variables = &mut self.table.get_mut(&launch)?.setup.variables;
        variables.push((name, value));
        let bytes: usize =
            variables.iter().map(|(name, value)| name.len() + value.as_ref().map_or(0, String::len)).sum();
        ensure!(bytes <= MAX_BYTES, "its variables passed {MAX_BYTES} bytes");
        Ok(())
    }

    fn mount(
        &mut self,
        launch: Resource<HookLaunch>,
        source: String,
        target: String,
    ) -> Result<Result<(), String>> {
        let mount = self.check_mount(self.table.get(&launch)?, &source, &target);
        let mounts = &mut self.table.get_mut(&launch)?.setup.mounts;
        Ok(mount.map(|mount| mounts.push(mount)))
    }

    fn wrap(&mut self, launch: Resource<HookLaunch>, words: Vec<String>) -> Result<Result<(), String>> {
        let prefix = &mut self.table.get_mut(&launch)?.setup.prefix;
        let bytes: usize = prefix.iter().chain(&words).map(|word| word.len() + 1).sum();
        Ok(match words.first() {
            Some(program) if bytes <= MAX_BYTES && !words.iter().any(|word| word.contains('\0')) => {
                self.powers.require(Power::Program, program).map(|()| prefix.extend(words))
            }
            _ => Err(format!(
                "a prefix is a program and its arguments, with no NUL and at most {MAX_BYTES} bytes"
            )),
        })
    }
}
