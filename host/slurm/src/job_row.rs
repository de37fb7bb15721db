//! A job as the listings see it: what they all derive from its record and its request.

use crate::cli::{Failure, Given};
use crate::job_files::{self, JobFiles};
use crate::listing::Text;
use crate::spelling::size::{self, Units};
use crate::spelling::{Cause, array, dependency, gres, joined, or, ranges, words};
use muster_model::{
    ClusterView, Exit, Job, JobRef, JobRequest, JobSpec, JobState, Memory, NodeShare, Per, Size, TaskSet,
    Timestamp, hostlist,
};
use std::fmt::{self, Display};
use std::rc::Rc;
use std::sync::Arc;

pub struct Context {
    /// Empty unless the listing shows something of it.
    pub cluster: ClusterView,
    pub units: Units,
}

#[derive(Clone)]
pub struct JobRow {
    pub job: Job,
    pub spec: Arc<JobSpec>,
    pub now: Timestamp,
    pub context: Rc<Context>,
    /// The row stands for the batch script, and not for the whole job.
    pub batch: bool,
}

impl JobRow {
    pub fn request(&self) -> &JobRequest {
        &self.spec.request
    }

    /// `12`, `12_3`, `12_[3-5%2]` or `12+1`.
    pub fn write_id(&self, text: &mut Text) {
        text.number(self.job.leader().0);
        if let Some(task) = self.job.task() {
            text.raw("_");
            text.number(task);
        } else if let Some(part) = &self.job.array {
            text.put(format_args!("_[{}]", array::show(part)));
        } else if let Some(het) = self.job.het {
            text.raw("+");
            text.number(het.offset);
        }
        text.raw(self.step_suffix());
    }

    pub fn step_suffix(&self) -> &'static str {
        if self.batch { ".batch" } else { "" }
    }

    pub fn id(&self) -> String {
        let mut text = Text::default();
        self.write_id(&mut text);
        text.as_str().into()
    }

    /// Orders jobs by the id that users know, and then by task or part.
    pub fn id_rank(&self) -> u64 {
        let task = self.job.array.as_ref().and_then(|array| array.tasks.first());
        u64::from(self.job.leader().0) << 32
            | u64::from(task.or(self.job.het.map(|het| het.offset)).unwrap_or(0))
    }

    /// Names exactly this record.
    pub fn reference(&self) -> JobRef {
        let tasks = self.job.array.as_ref().map(|array| array.tasks.clone());
        JobRef { id: self.job.leader(), tasks, het_offset: self.job.het.map(|het| het.offset) }
    }

    pub fn tasks_shown(&self) -> Option<String> {
        self.job.task().map(|task| task.to_string()).or_else(|| self.job.array.as_ref().map(array::show))
    }

    pub fn task_count(&self) -> u32 {
        self.job.array.as_ref().map_or(1, |array| array.tasks.len())
    }

    /// Shows each task of an array's record in turn, or else the job itself.
    pub fn each_task<E>(mut self, mut show: impl FnMut(&Self) -> Result<(), E>) -> Result<(), E> {
        let Some(tasks) = self.job.array.as_ref().map(|array| array.tasks.clone()) else {
            return show(&self);
        };
        tasks.iter().try_for_each(|task| {
            self.job.array.iter_mut().for_each(|array| array.tasks = TaskSet::single(task));
            show(&self)
        })
    }

    pub fn name(&self) -> &str {
        if self.batch { "batch" } else { self.request().name.as_deref().unwrap_or_default() }
    }

    pub fn partition_names(&self) -> &[String] {
        self.job
            .allocation
            .as_ref()
            .map_or(self.request().partitions(), |given| std::slice::from_ref(&given.partition))
    }

    pub fn partitions(&self) -> impl Display {
        joined(self.partition_names(), ",")
    }

    pub fn shares(&self) -> &[NodeShare] {
        let all = self.job.allocation.as_ref().map_or(&[][..], |given| &given.nodes);
        if self.batch { &all[..all.len().min(1)] } else { all }
    }

    pub fn node_list(&self) -> String {
        hostlist::fold(self.shares().iter().map(|share| &share.node))
    }

    pub fn batch_host(&self) -> Option<&str> {
        self.shares().first().map(|share| &*share.node)
    }

    pub fn size(&self) -> Size {
        match self.shares().first().filter(|_| self.batch) {
            Some(share) => Size { nodes: 1, tasks: 1, cpus: share.cpus, memory_mib: share.memory_mib },
            None => self.job.size,
        }
    }

    pub fn min_cpus_per_node(&self) -> u32 {
        let request = self.request();
        let for_tasks =
            request.cpus_per_task.unwrap_or(1).saturating_mul(request.tasks_per_node.unwrap_or(1));
        for_tasks.max(request.min_cpus_per_node.unwrap_or(1))
    }

    /// For a node, a CPU or a GPU, as it was asked for.
    pub fn asked_mib(&self) -> u64 {
        let Some(Memory::PerNode(mib) | Memory::PerCpu(mib) | Memory::PerGpu(mib)) = self.request().memory
        else {
            return 0;
        };
        mib
    }

    pub fn mib(&self, amount: u64) -> impl Display + use<> {
        size::mib(amount, self.context.units)
    }

    pub fn max_nodes(&self) -> u32 {
        let asked = self.request().nodes.filter(|_| !self.has_started());
        asked.map_or(0, |nodes| nodes.max).max(self.size().nodes)
    }

    pub fn sockets_cores_threads(&self) -> impl Display {
        let request = self.request();
        let counts = [request.min_sockets, request.min_cores_per_socket, request.threads_per_core];
        joined(counts.into_iter().map(|count| or(count, "*")), ":")
    }

    pub fn cpus_per_tres(&self) -> Option<String> {
        self.request().cpus_per_gpu.map(|cpus| format!("gres/gpu:{cpus}"))
    }

    pub fn memory_per_tres(&self) -> Option<String> {
        matches!(self.request().memory, Some(Memory::PerGpu(_)))
            .then(|| format!("gres/gpu:{}", self.asked_mib()))
    }

    pub fn oversubscribe(&self) -> &'static str {
        if self.request().exclusive == Some(true) { "NO" } else { "OK" }
    }

    pub fn switch_wait_seconds(&self) -> u64 {
        self.request().switches.and_then(|limit| limit.wait_seconds).unwrap_or(0).into()
    }

    pub fn command(&self) -> Option<impl Display> {
        let request = self.request();
        Some(joined([request.command.as_ref()?].into_iter().chain(request.arguments.iter().flatten()), " "))
    }

    pub fn unmet_dependencies(&self) -> Option<impl Display> {
        self.job
            .dependencies
            .as_ref()
            .filter(|all| !all.terms.is_empty())
            .map(|all| dependency::show(all, true))
    }

    pub fn het_ids(&self) -> Option<String> {
        self.job
            .het
            .map(|het| ranges([(het.leader.0, het.leader.0.saturating_add(het.parts.saturating_sub(1)))]))
    }

    pub fn requeues(&self) -> bool {
        self.request().requeue.unwrap_or(self.context.cluster.settings.requeue)
    }

    pub fn has_started(&self) -> bool {
        self.job.allocation.is_some()
    }

    /// Whether a batch script ran, or runs, as part of this record.
    pub fn has_script(&self) -> bool {
        let leads = self.job.het.is_none_or(|het| het.offset == 0);
        leads && self.has_started() && (self.job.exit.is_some() || self.job.state.is_active())
    }

    pub fn limit_seconds(&self) -> Option<u64> {
        self.request().time_limit?.seconds().map(u64::from)
    }

    /// It agrees with the start and the end as they are shown, in whole seconds.
    pub fn elapsed_seconds(&self) -> u64 {
        let Some(start) = self.job.start.filter(|_| self.has_started()) else { return 0 };
        let until = self.job.suspended_at.or(self.job.end).unwrap_or(self.now);
        until.seconds().saturating_sub(start.seconds()).saturating_sub(self.job.suspended_ms / 1000)
    }

    pub fn suspended_seconds(&self) -> u64 {
        let under_way =
            self.job.suspended_at.map_or(0, |at| self.job.end.unwrap_or(self.now).0.saturating_sub(at.0));
        self.job.suspended_ms.saturating_add(under_way) / 1000
    }

    pub fn left_seconds(&self) -> Option<u64> {
        Some(self.limit_seconds()?.saturating_sub(self.elapsed_seconds()))
    }

    /// Actual or expected.
    pub fn start(&self) -> Option<Timestamp> {
        self.job
            .start
            .or(self.job.eligible.filter(|&at| at > self.now && self.job.state == JobState::Pending))
    }

    /// Actual or expected.
    pub fn end(&self) -> Option<Timestamp> {
        let expected = || Some(self.start()?.plus_seconds(self.limit_seconds()? + self.suspended_seconds()));
        self.job.end.or_else(expected)
    }

    /// Seconds from `since` until the job started, or ended without starting.
    pub fn waited_seconds(&self, since: Timestamp) -> u64 {
        let until = self.job.start.filter(|_| self.has_started()).or(self.job.end).unwrap_or(self.now);
        until.seconds().saturating_sub(since.seconds())
    }

    /// The code and the signal.
    pub fn exit(&self) -> (u8, u8) {
        match self.job.exit {
            Some(Exit::Code(code)) => (code, 0),
            Some(Exit::Signal(signal)) => (0, signal),
            None => (u8::from(self.job.state == JobState::Failed), 0),
        }
    }

    /// Accounting knows no `COMPLETING`, and gives the script a state of its own.
    pub fn accounted_state(&self) -> JobState {
        let state = match (self.job.state, self.job.ending) {
            (JobState::Completing, _) if self.job.exit.is_none() && self.batch => JobState::Running,
            (JobState::Completing, Some(JobState::Pending)) => JobState::Requeued,
            (JobState::Completing, ending) => ending.unwrap_or(JobState::Running),
            (state, _) => state,
        };
        let stopped =
            matches!(state, JobState::Timeout | JobState::NodeFail | JobState::Deadline | JobState::Requeued);
        if self.batch && stopped { JobState::Cancelled } else { state }
    }

    pub fn files(&self) -> JobFiles {
        job_files::paths(&self.job, &self.spec, self.batch_host().unwrap_or("%N"))
    }

    pub fn requested_gres(&self) -> gres::Totals {
        let (mut totals, size) = (gres::Totals::default(), self.job.size);
        for gres in self.request().gres() {
            let times = match gres.per {
                Per::Node => size.nodes,
                Per::Task => size.tasks,
                Per::Job => 1,
            };
            totals.add(&gres.name, &gres.model, gres.count.saturating_mul(times.into()));
        }
        totals
    }

    pub fn allocated_gres(&self) -> gres::Totals {
        let mut totals = gres::Totals::default();
        self.shares()
            .iter()
            .flat_map(|share| &share.gres)
            .for_each(|g| totals.add(&g.name, &g.model, g.count));
        totals
    }

    /// `cpu=8,mem=4G,node=2,billing=8,gres/gpu=4`.
    pub fn tres(&self, allocated: bool) -> impl Display {
        fmt::from_fn(move |f| {
            let Size { nodes, cpus, memory_mib, .. } = self.size();
            let gres = if allocated { self.allocated_gres() } else { self.requested_gres() };
            write!(f, "cpu={cpus},mem={},node={nodes},billing={cpus}{gres}", self.mib(memory_mib))
        })
    }
}

pub fn chosen_units(given: &Given) -> Result<Units, Failure> {
    let plain = if given.has("noconvert") { Units::Unconverted } else { Units::Fitting };
    Ok(given.read("units", Units::parse)?.unwrap_or(plain))
}

pub fn chosen_states(given: &Given, option: &str) -> Result<Vec<JobState>, Failure> {
    let list = given.get(option).unwrap_or_default();
    words::parse_states(list)
        .map_err(|Cause(cause)| Failure::error(format!("Invalid job state specified: {list}")).because(cause))
}

/// Sorted, as a filter needs them.
pub fn chosen_nodes(given: &Given, option: &str) -> Result<Vec<String>, Failure> {
    let mut nodes = given.read(option, |list| Ok(hostlist::expand(list)?))?.unwrap_or_default();
    nodes.sort_unstable();
    Ok(nodes)
}

/// The jobs that lists of ids name, each with the step after its dot.
pub fn chosen_jobs<'a>(
    lists: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<(JobRef, Option<&'a str>)>, Failure> {
    let read = |id| {
        array::step(id).map_err(|Cause(cause)| Failure::error(format!("Invalid job id: {id}")).because(cause))
    };
    lists.into_iter().flat_map(array::split_ids).map(read).collect()
}
