//! The few fields of a waiting job that most listings show.
//!
//! A long queue is mostly such jobs, and whole records take three times as long to send and read.

use crate::{Job, JobId, JobSpec, JobState, Reason, TimeLimit, Timestamp, User};
use serde::{Deserialize, Serialize};

/// How many of the latest kinds are searched before one is added.
const KINDS_SEARCHED: usize = 8;
const PAGE_JOBS: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BriefPage {
    /// Owner, partitions and reason, which many jobs have in common.
    kinds: Vec<(User, Vec<String>, Reason)>,
    /// The jobs' names, end to end.
    names: String,
    jobs: Vec<Brief>,
}

/// Id, kind, length of name, priority, nodes, CPUs, time limit and time of submission.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Brief(JobId, usize, usize, u32, u32, u32, Option<TimeLimit>, Timestamp);

impl BriefPage {
    pub fn is_full(&self) -> bool {
        self.jobs.len() >= PAGE_JOBS
    }

    /// Reads what [`Self::add`] will. Done for many jobs in a tight loop, it waits for memory once for all.
    pub fn prefetch(job: &Job, spec: &JobSpec) {
        let first = |text: &String| text.bytes().next().unwrap_or(0);
        let request = &spec.request;
        let texts = first(&spec.owner.name)
            ^ request.name.as_ref().map_or(0, first)
            ^ request.partitions().first().map_or(0, first);
        let flags = job.array.is_some() ^ job.het.is_some() ^ job.dependencies.is_some() ^ job.hold.is_some();
        std::hint::black_box((texts, flags, job.state, job.size.nodes, job.submit, request.time_limit));
    }

    /// False if there is more to say of the job.
    pub fn add(&mut self, job: &Job, spec: &JobSpec, reason: Reason, priority: u32) -> bool {
        if job.state != JobState::Pending || job.array.is_some() || job.het.is_some() {
            return false;
        }
        let (owner, request) = (&spec.owner, &spec.request);
        let is_alike = |(user, partitions, why): &(User, Vec<String>, Reason)| {
            *why == reason && user == owner && partitions == request.partitions()
        };
        let kind = (0..self.kinds.len())
            .rev()
            .take(KINDS_SEARCHED)
            .find(|&at| is_alike(&self.kinds[at]))
            .unwrap_or_else(|| {
                self.kinds.push((owner.clone(), request.partitions().to_vec(), reason));
                self.kinds.len() - 1
            });
        let name = request.name.as_deref().unwrap_or("");
        self.names.push_str(name);
        self.jobs.push(Brief(
            job.id,
            kind,
            name.len(),
            priority,
            job.size.nodes,
            job.size.cpus,
            request.time_limit,
            job.submit,
        ));
        true
    }

    /// Writes each job in turn over the same pending job and spec, which `row` gives out of
    /// `target`, and shows it, with whether it is of the last one's kind. None if the page is malformed.
    pub fn each<T>(
        &self,
        target: &mut T,
        row: impl Fn(&mut T) -> (&mut Job, &mut JobSpec),
        mut show: impl FnMut(&T, bool),
    ) -> Option<()> {
        let (mut names, mut last_kind) = (self.names.as_str(), None);
        for &Brief(id, kind, length, priority, nodes, cpus, time_limit, submit) in &self.jobs {
            let (job, spec) = row(target);
            let is_like_last = last_kind.replace(kind) == Some(kind);
            if !is_like_last {
                let (owner, partitions, reason) = self.kinds.get(kind)?.clone();
                (spec.owner, spec.request.partitions, job.reason) = (owner, Some(partitions), reason);
            }
            let (name, rest) = names.split_at_checked(length)?;
            name.clone_into(spec.request.name.get_or_insert_default());
            (names, spec.request.time_limit) = (rest, time_limit);
            (job.id, job.priority, job.size.nodes, job.size.cpus, job.submit) =
                (id, priority, nodes, cpus, submit);
            show(target, is_like_last);
        }
        Some(())
    }
}
