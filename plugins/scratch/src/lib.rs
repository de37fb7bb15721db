//! Gives each job a private scratch folder on each of its nodes, and a `/tmp` of its own.

use muster_sdk::hooks::{Fault, Hook, Hooks, Job, Launch, Run};
use muster_sdk::powers::files::{self, Owner};
use muster_sdk::{Manifest, Power, Settings};
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Scratch {
    /// Only the daemon's user should be able to write to it.
    root: String,
    /// Each is replaced by an empty folder of the job's own.
    private: Vec<String>,
}

impl Default for Scratch {
    fn default() -> Self {
        Self { root: "/scratch".into(), private: vec!["/tmp".into()] }
    }
}

impl Scratch {
    /// With the node's name, since nodes may share the root.
    fn folder(&self, run: &Run) -> String {
        format!("{}/{}.{}", self.root.trim_end_matches('/'), run.id(), run.node().unwrap_or_default())
    }
}

impl Hooks for Scratch {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.parse().map(|parsed| *self = parsed)
    }

    fn hooks(&self) -> Vec<Hook> {
        vec![Hook::Prolog, Hook::SetUp, Hook::Epilog]
    }

    /// The job owns what is in its folder and not the folder, so it cannot swap what is mounted.
    fn prolog(&mut self, job: &Job, run: &Run) -> Result<Vec<(String, String)>, Fault> {
        let (folder, owner) = (self.folder(run), Some(Owner { uid: job.uid(), gid: job.gid() }));
        files::make_folder(&folder, 0o711, None).map_err(Fault::Node)?;
        for name in (0..self.private.len()).map(|at| at.to_string()).chain(["work".into()]) {
            files::make_folder(&format!("{folder}/{name}"), 0o700, owner).map_err(Fault::Node)?;
        }
        Ok(["SCRATCH", "TMPDIR"].map(|name| (name.into(), format!("{folder}/work"))).into())
    }

    fn set_up(&mut self, _: &Job, run: &Run, launch: &Launch) -> Result<(), String> {
        let folder = self.folder(run);
        self.private
            .iter()
            .enumerate()
            .try_for_each(|(at, target)| launch.mount(&format!("{folder}/{at}"), target))
    }

    fn epilog(&mut self, _: &Job, run: &Run) -> Result<(), Fault> {
        files::remove(&self.folder(run)).map_err(Fault::Node)
    }
}

muster_sdk::export_hooks!(
    Scratch::default(),
    Manifest::new()
        .settings(&Scratch::default())
        .ask(Power::Folder, "the root of the scratch folders")
        .ask(Power::Mount, "each folder that is made private")
        .ask(Power::Drain, "for a node whose scratch space fails")
);
