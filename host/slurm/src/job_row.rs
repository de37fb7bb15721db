//! A job as the listings see it: what they all derive from its record and its request.

use crate::cli::{Failure, Given};
use crate::job_files::{self, JobFiles};
use crate::listing::{Listing, Text};
use crate::spelling::size::{self, Units};
use crate::spelling::{Cause, array, dependency, gres, joined, or, ranges, words};
use crate::step_row::StepLabel;
use muster_model::{
    ClusterView, Exit, Job, JobRef, JobRequest, JobSpec, JobState, Memory, NodeShare, Per, Size, Step,
    TaskSet, Timestamp, Usage, hostlist,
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
    /// Empty unless the listing is one that brings them.
    pub steps: Vec<Step>,
    /// The row stands for this step, and not for the whole job.
    pub step: Option<StepLabel>,
}

impl JobRow {
    pub fn new(job: Job, spec: Arc<JobSpec>, now: Timestamp, context: Rc<Context>) -> Self {
        Self { job, spec, now, context, steps: Vec::new(), step: None }
    }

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
        self.write_step(text);
    }

    pub fn write_step(&self, text: &mut Text) {
        if let Some(number) = self.step_number() {
            text.raw(".");
            text.put(number);
        }
    }

    pub fn is_step(&self) -> bool {
        self.step.is_some()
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
        self.step.as_ref().map(|label| &label.name).or(self.request().name.as_ref()).map_or("", |name| name)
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
        self.job.allocation.as_ref().map_or(&[], |given| &given.nodes)
    }

    pub fn node_list(&self) -> String {
        hostlist::fold(self.shares().iter().map(|share| &share.node))
    }

    pub fn batch_host(&self) -> Option<&str> {
        self.shares().first().map(|share| &*share.node)
    }

    pub fn size(&self) -> Size {
        self.job.size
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

    /// What the script and the steps used together.
    pub fn total_usage(&self) -> Usage {
        self.job.usage.into_iter().chain(self.steps.iter().filter_map(|step| step.usage)).sum()
    }

    pub fn limit_seconds(&self) -> Option<u64> {
        self.request().time_limit.filter(|_| !self.is_step())?.seconds().map(u64::from)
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
        self.job.exit.map_or((u8::from(self.job.state == JobState::Failed), 0), code_and_signal)
    }

    /// The worst among the steps.
    pub fn derived_exit(&self) -> (u8, u8) {
        self.steps
            .iter()
            .filter_map(|step| step.exit)
            .max_by_key(|exit| exit.status())
            .map_or((0, 0), code_and_signal)
    }

    /// Accounting knows no `COMPLETING`.
    pub fn accounted_state(&self) -> JobState {
        match (self.job.state, self.job.ending) {
            (JobState::Completing, Some(JobState::Pending)) => JobState::Requeued,
            (JobState::Completing, ending) => ending.unwrap_or(JobState::Running),
            (state, _) => state,
        }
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

    pub fn billing(&self) -> u64 {
        self.job.billing.unwrap_or(self.size().cpus.into())
    }

    pub fn preempted_at(&self) -> Option<Timestamp> {
        self.job.preempted.as_ref().map(|preempted| preempted.at)
    }

    /// `cpu=8,mem=4G,node=2,billing=8,gres/gpu=4`.
    pub fn tres(&self, allocated: bool) -> impl Display {
        fmt::from_fn(move |f| {
            let Size { nodes, cpus, memory_mib, .. } = self.size();
            let gres = if allocated { self.allocated_gres() } else { self.requested_gres() };
            write!(f, "cpu={cpus},mem={},node={nodes},billing={}{gres}", self.mib(memory_mib), self.billing())
        })
    }
}

impl Listing<'_, JobRow> {
    pub fn add_each_task(&mut self, row: JobRow) {
        let Ok(()) = row.each_task(|task| {
            self.add(task);
            Ok::<_, std::convert::Infallible>(())
        });
    }
}

fn code_and_signal(exit: Exit) -> (u8, u8) {
    match exit {
        Exit::Code(code) => (code, 0),
        Exit::Signal(signal) => (0, signal),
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

#[cfg(test)]
impl JobRow {
    /// Job 7, which ran out of time on two nodes after one step had failed.
    pub fn sample() -> Self {
        use muster_model::*;
        let usage = |user_ms| Some(Usage { user_ms, ..Usage::default() });
        let share = |node: &str| NodeShare {
            node: node.into(),
            cpus: 4,
            gres: vec![GresShare::default()],
            ..Default::default()
        };
        let job = Job {
            id: JobId(7),
            state: JobState::Timeout,
            exit: Some(Exit::Signal(15)),
            usage: usage(1000),
            size: Size { nodes: 2, tasks: 2, cpus: 8, memory_mib: 0 },
            allocation: Some(Allocation { partition: "p".into(), nodes: vec![share("n1"), share("n2")] }),
            ..Job::default()
        };
        let step = Step {
            id: StepId { run: job.run(), number: 0 },
            key: 0,
            name: "solve".into(),
            state: JobState::Failed,
            start: Timestamp(0),
            end: Some(Timestamp(1)),
            cpus_per_task: 1,
            overlap: false,
            owns_memory: false,
            owns_gres: false,
            nodes: vec![StepShare {
                node: "n2".into(),
                ranks: vec![0, 1],
                cpu_ids: vec![(0, 1)],
                ..Default::default()
            }],
            exit: Some(Exit::Code(4)),
            usage: usage(2000),
            cancelled_by: None,
        };
        let (gres, licenses) = (gres::parse("gpu", Per::Node).ok(), gres::parse_licenses("x").ok());
        let request = JobRequest { name: Some("fit".into()), gres, licenses, ..JobRequest::default() };
        let context = Context { cluster: ClusterView::default(), units: Units::Fitting };
        let spec = JobSpec { request, ..JobSpec::default() };
        Self { steps: vec![step], ..Self::new(job, spec.into(), Timestamp(0), context.into()) }
    }
}
