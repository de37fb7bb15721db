//! `[[nodes]]`: what a site declares of its nodes.

use crate::is_default;
use serde::{Deserialize, Serialize};

/// Nodes that are alike. Only the keys in use are sent to a node, since an older one refuses any that it does not know.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeGroup {
    /// A host list.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub names: String,
    /// Such as `gpu*`. A host whose name matches, and is in no list, becomes a node when it joins.
    pub pattern: Option<String>,
    /// Lighter nodes are used first. 1 if not given.
    pub weight: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
    /// Resources that cannot be detected, and the GPUs that the node is expected to have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gres: Vec<DeclaredGres>,
    /// The node claims this hardware, and looks at none of its own.
    pub emulate: Option<Emulation>,
    /// Whether jobs are kept to what they were given. If not given: yes, unless the node is emulated.
    pub confine: Option<bool>,
    /// Whether a job may be kept to the memory of its cores' NUMA nodes. Yes if not given.
    pub confine_numa: Option<bool>,
    /// The folder whose disk is the node's `TmpDisk`. `/tmp` if not given.
    pub tmp_dir: Option<std::path::PathBuf>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeclaredGres {
    pub name: String,
    pub model: Option<String>,
    pub count: u64,
    /// A device file for each, such as `/dev/fpga0`, which only the job that has it can open.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// The devices' numbers. If not given, they count up from the group's last one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub indices: Vec<u32>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Emulation {
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    /// Sockets × cores × threads if not given.
    pub cpus: Option<u32>,
    pub memory_mib: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tmp_mib: u64,
}

impl DeclaredGres {
    /// What is wrong with its files, if anything.
    pub fn check_files(&self) -> Result<(), String> {
        let Self { name, count, files, .. } = self;
        if let Some(file) = files.iter().find(|file| !file.starts_with("/dev/")) {
            return Err(format!("gres {name} has the file {file:?}, which is not in /dev"));
        }
        match files.len() as u64 {
            given if given == 0 || given == *count => Ok(()),
            given => Err(format!("gres {name} has a count of {count} but {given} files")),
        }
    }
}

impl NodeGroup {
    pub fn tmp_dir(&self) -> std::path::PathBuf {
        self.tmp_dir.clone().unwrap_or("/tmp".into())
    }

    pub fn is_confined(&self) -> bool {
        self.confine.unwrap_or(self.emulate.is_none())
    }

    /// What the nodes are taken to have until they report.
    pub fn declared_hardware(&self) -> crate::Hardware {
        let gres = |declared: &DeclaredGres| crate::Gres {
            name: declared.name.clone(),
            model: declared.model.clone(),
            count: declared.count,
            ..Default::default()
        };
        let mut hardware =
            crate::Hardware { gres: self.gres.iter().map(gres).collect(), ..Default::default() };
        if let Some(Emulation { sockets, cores_per_socket, threads_per_core, cpus, memory_mib, tmp_mib }) =
            self.emulate
        {
            let cpus =
                cpus.unwrap_or(sockets.saturating_mul(cores_per_socket).saturating_mul(threads_per_core));
            hardware = crate::Hardware {
                cpus,
                sockets,
                cores_per_socket,
                threads_per_core,
                memory_mib,
                tmp_mib,
                ..hardware
            };
        }
        hardware
    }
}
