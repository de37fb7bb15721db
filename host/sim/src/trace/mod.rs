//! Where a simulation's jobs come from.

mod history;

pub use history::read as of_history;
pub use muster_trace::{Tallies, Trace};

use crate::{Machine, Result, at, unusable};
use muster_model::{GresRequest, JobRequest, Memory, NodeCount, Per, TimeLimit};
use muster_trace::{Asked, TraceJob};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

const MAX_BYTES: u64 = 1 << 30;
const GZIP: [u8; 2] = [0x1f, 0x8b];

/// Either format, gzipped or not.
pub fn read(path: &Path) -> Result<Trace> {
    let (mut file, mut bytes) = (BufReader::new(std::fs::File::open(path).map_err(at(path))?), Vec::new());
    match file.fill_buf().map_err(at(path))?.starts_with(&GZIP) {
        true => flate2::bufread::MultiGzDecoder::new(file).take(MAX_BYTES + 1).read_to_end(&mut bytes),
        false => file.take(MAX_BYTES + 1).read_to_end(&mut bytes),
    }
    .map_err(at(path))?;
    if bytes.len() as u64 > MAX_BYTES {
        return unusable(format!("{} holds more than {} GiB", path.display(), MAX_BYTES >> 30));
    }
    Trace::parse(&String::from_utf8_lossy(&bytes))
        .or_else(|reason| unusable(format!("{}: {reason}", path.display())))
}

/// A machine of CPUs alone is asked for nothing else.
pub fn request(job: &TraceJob, machine: &Machine) -> JobRequest {
    let counts = match &*job.asked {
        Asked::Request(request) => return JobRequest::clone(request),
        Asked::Counts(counts) => counts,
    };
    let mut request = JobRequest {
        partitions: Some(machine.partitions_for(counts.partition.as_deref())),
        time_limit: Some(TimeLimit(counts.time_limit)),
        tasks: Some(counts.cpus),
        account: counts.account.clone(),
        qos: counts.qos.clone(),
        ..JobRequest::default()
    };
    if let Some(nodes) =
        counts.nodes.filter(|_| machine.hardware.iter().take(1).any(|node| node.memory_mib > 0))
    {
        let each = |total: u64| Some(total.div_ceil(nodes.into())).filter(|&count| count > 0);
        request.nodes = Some(NodeCount { min: nodes, max: nodes });
        request.memory = each(counts.memory_mib).map(Memory::PerNode);
        request.gres = each(counts.gpus)
            .map(|count| vec![GresRequest { name: "gpu".into(), model: None, count, per: Per::Node }]);
    }
    request
}
