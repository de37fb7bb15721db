//! Reads a fabric's description, makes a tree of switches of it, and writes or draws that.

mod cables;
mod drawing;
mod grouping;
#[cfg(test)]
mod tests;
mod topology_conf;
mod writing;

pub use drawing::draw;

use muster_model::config::Switch;
use std::collections::{BTreeMap, HashSet};

/// The output for the largest fabrics is a third of this.
pub const MAX_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fabric {
    pub switches: Vec<Switch>,
    /// The leaves are NVLink domains, and not switches.
    pub is_blocks: bool,
    /// By name, the real switches that one stands for.
    pub real_switches: BTreeMap<String, Vec<String>>,
    /// What was left out, or guessed.
    pub notes: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FabricError {
    #[error("it is not UTF-8 text of at most {} MiB", MAX_BYTES >> 20)]
    NotText,
    #[error("line {line}: {problem}")]
    Line { line: usize, problem: String },
    #[error(
        "it names no host on a switch. It has to be the output of ibnetdiscover, with or without -p, or a topology.conf"
    )]
    NoHosts,
    #[error("none of its hosts is among those asked for")]
    NoneWanted,
}

impl Fabric {
    /// From the output of `ibnetdiscover`, with or without `-p`, or from a `topology.conf`. Only the
    /// hosts in `wanted` are kept, if that is given.
    pub fn read(bytes: &[u8], wanted: Option<&HashSet<String>>) -> Result<Self, FabricError> {
        if bytes.len() as u64 > MAX_BYTES || bytes.contains(&0) {
            return Err(FabricError::NotText);
        }
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let lines = || (1..).zip(text.split(['\n', '\r']).map(str::trim));
        let is_wanted = |host: &str| wanted.is_none_or(|wanted| wanted.contains(host));
        let fabric = match lines().any(|(_, line)| topology_conf::is_entry(line)) {
            true => topology_conf::read(lines(), &is_wanted)?,
            false => grouping::group(&cables::read(lines())?, &is_wanted)?,
        };
        let has_hosts = fabric.switches.iter().any(|switch| !switch.nodes.is_empty());
        has_hosts.then_some(fabric).ok_or(if wanted.is_some() {
            FabricError::NoneWanted
        } else {
            FabricError::NoHosts
        })
    }
}

fn bad_line(line: usize, problem: impl Into<String>) -> FabricError {
    FabricError::Line { line, problem: problem.into() }
}
