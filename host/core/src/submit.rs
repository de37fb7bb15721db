//! Checks an admitted job, and puts it in the queue.

use crate::classes::Needs;
use crate::queue::Trial;
use crate::{Core, Past};
use bytes::Bytes;
use muster_model::config::PartitionState;
use muster_model::record::Write;
use muster_model::*;
use std::sync::Arc;

const MAX_PARTS: usize = 128;
const MAX_NAME_BYTES: usize = 1024;
const MAX_TEXT_BYTES: usize = 64 << 10;
const MAX_LIST: usize = 64;
const MAX_DEPENDENCIES: usize = 10_000;
/// Leaves the upper half of the ids to the tasks of arrays that are already queued.
const LAST_SUBMITTED_ID: u32 = u32::MAX / 2;

/// A job that has been through admission.
pub struct Admitted {
    pub owner: User,
    /// One, or one for each part of a heterogeneous job.
    pub parts: Vec<(JobRequest, Origin)>,
    pub script: Bytes,
    pub environment: Bytes,
    pub test_only: bool,
}

pub enum Answer {
    Queued(JobId),
    /// The job would be accepted, and the planner can forecast its start.
    Trial(Trial),
}

impl Core {
    /// The job that an earlier request with this key made.
    pub fn submitted_with(&self, owner: &User, key: u128) -> Option<JobId> {
        self.table.submitted_with(owner.uid, key)
    }

    pub fn submit(&mut self, mut job: Admitted, past: Past) -> Result<Answer, Refusal> {
        let Some((_, origin)) = job.parts.first() else {
            return Err(RefusalCode::Invalid.because("the job has no request"));
        };
        if let Some(id) = self.submitted_with(&job.owner, origin.key) {
            return Ok(Answer::Queued(id));
        }
        self.check_room(&job)?;
        for (request, origin) in &mut job.parts {
            self.check_request(&job.owner, request)?;
            let chose_time =
                request.time_limit.is_some() && !origin.filled.iter().any(|field| field == "time_limit");
            self.enrol(&job.owner, request, chose_time);
        }
        let first = &job.parts[0].0;
        let mut dependencies = first.dependencies.clone();
        for theirs in job.parts[1..].iter().filter_map(|(request, _)| request.dependencies.clone()) {
            let all = dependencies.get_or_insert(Dependencies { any: theirs.any, terms: Vec::new() });
            if all.any != theirs.any {
                return Err(RefusalCode::InvalidDependency.because("the parts of the job mix , and ?"));
            }
            all.terms.extend(theirs.terms);
        }
        self.check_dependencies(dependencies.as_ref(), None, past)?;

        let needs = job.parts.iter().map(|(request, _)| self.needs(&job.owner, request, false)).collect();
        if !self.book.counters.is_empty() {
            let tasks = |request: &JobRequest| request.array.as_ref().map_or(1, |array| array.tasks.len());
            let requests: Vec<_> = job.parts.iter().map(|(request, _)| (request, tasks(request))).collect();
            self.check_submitted(&job.owner, &requests, None)?;
        }
        let class = self.hold_class(needs, first)?;
        let resolved = self.classes.get(class);
        let answer = if job.test_only {
            Answer::Trial(Trial {
                id: JobId(self.counters.job.0 + 1),
                class: resolved.class.clone(),
                not_before: first.begin.unwrap_or(self.now).max(self.now),
            })
        } else {
            let sizes = resolved.sizes.clone();
            let id = self.enter(job, &sizes);
            // Settling would only work it out again. It does so for a job that is patient.
            self.table[id].class = Some(self.classes.share(class));
            self.set_dependencies(id, dependencies, past);
            self.settle();
            Answer::Queued(id)
        };
        self.classes.release(class, &mut self.changes);
        Ok(answer)
    }

    /// The class of a request that the cluster could meet. It must be released.
    pub(crate) fn hold_class(&mut self, parts: Vec<Needs>, request: &JobRequest) -> Result<u32, Refusal> {
        self.classes.follow(&mut self.cluster, &mut self.changes);
        let class = self.classes.hold(parts, &self.cluster, &mut self.changes);
        let resolved = self.classes.get(class);
        let problem =
            resolved.problem.clone().or_else(|| self.check_deny_on_limit(request, &resolved.class).err());
        let Some(problem) = problem else { return Ok(class) };
        self.classes.release(class, &mut self.changes);
        Err(problem)
    }

    pub(crate) fn new_spec(&mut self, owner: User, request: JobRequest, origin: &Origin) -> Arc<JobSpec> {
        self.counters.spec.0 += 1;
        let spec = JobSpec { id: self.counters.spec, owner, request, origin: None };
        self.writes
            .push(Write::Spec(Box::new(JobSpec { origin: Some(Box::new(origin.clone())), ..spec.clone() })));
        Arc::new(spec)
    }

    fn enter(
        &mut self,
        Admitted { owner, parts, script, environment, .. }: Admitted,
        sizes: &[Size],
    ) -> JobId {
        let leader = JobId(self.counters.job.0 + 1);
        let (count, held) = (parts.len() as u32, parts.iter().any(|(request, _)| request.hold == Some(true)));
        for (digest, bytes) in [(parts[0].1.script, script), (parts[0].1.environment, environment)] {
            if !self.table.has_blob(&digest) {
                self.writes.push(Write::Blob(digest, Some(bytes)));
            }
        }
        for ((offset, (request, origin)), &size) in (0..).zip(parts).zip(sizes) {
            let is_singleton = request
                .dependencies
                .iter()
                .flat_map(|all| &all.terms)
                .any(|term| term.kind == DependencyKind::Singleton);
            // The tasks of an array have the same name, so only one may run.
            let throttle = |array: &ArrayRequest| {
                if is_singleton { Some(1) } else { array.throttle.filter(|&most| most > 0) }
            };
            let array = request.array.as_ref().map(|array| ArrayPart {
                job: leader,
                tasks: array.tasks.clone(),
                throttle: throttle(array),
            });
            let spec = self.new_spec(owner.clone(), request, &origin);
            let job = Job {
                id: self.new_job_id(),
                spec: spec.id,
                array,
                het: (count > 1).then_some(HetPart { leader, offset, parts: count }),
                hold: held.then_some(Hold::User),
                reason: if held { Reason::HeldByUser } else { Reason::None },
                submit: self.now,
                size,
                ..Job::default()
            };
            self.table.insert(job, spec, Arc::new(origin));
        }
        self.counts.submitted += 1;
        leader
    }

    fn check_room(&self, job: &Admitted) -> Result<(), Refusal> {
        let max_jobs = self.cluster.config.settings.max_jobs;
        if self.table.namesakes.len() >= max_jobs as usize {
            return Err(RefusalCode::Limit
                .because(format!("the cluster already has {max_jobs} unfinished jobs, its max_jobs")));
        }
        let (most, name) = (self.cluster.config.settings.max_jobs_per_user, &job.owner.name);
        if self.table.unfinished.get(&job.owner.uid).copied().unwrap_or(0) >= most {
            return Err(RefusalCode::Limit.because(format!(
                "{name} already has {most} unfinished jobs, the cluster's max_jobs_per_user"
            )));
        }
        if self.counters.job.0 >= LAST_SUBMITTED_ID {
            return Err(RefusalCode::Limit
                .because(format!("the cluster has used all of its {LAST_SUBMITTED_ID} job ids")));
        }
        if job.parts.len() > 1 && job.parts.iter().any(|(request, _)| request.array.is_some()) {
            return Err(RefusalCode::InvalidArray.because("a heterogeneous job cannot be an array"));
        }
        if job.parts.iter().any(|(request, _)| request.interactive.is_some() && request.array.is_some()) {
            return Err(RefusalCode::InvalidArray.because("only a batch job can be an array"));
        }
        at_most("the script", job.script.len(), MAX_SCRIPT_BYTES, "bytes")?;
        at_most("the environment", job.environment.len(), MAX_ENVIRONMENT_BYTES, "bytes")?;
        at_most("the job", job.parts.len(), MAX_PARTS, "parts")
    }

    /// The checks that need no class, for a submission and an update alike.
    pub(crate) fn check_request(&self, caller: &User, request: &JobRequest) -> Result<(), Refusal> {
        check_sizes(request)?;
        check_counts(request)?;
        if request.nice.is_some_and(|nice| nice < 0) {
            self.roles.require(caller, Operation::Favour, "give a negative --nice")?;
        }
        let limit = self.cluster.config.settings.max_array_size;
        if let Some(array) =
            request.array.as_ref().filter(|array| array.tasks.last().is_none_or(|last| last >= limit))
        {
            let last = array.tasks.last().map_or("no index".into(), |last| format!("the index {last}"));
            return Err(RefusalCode::InvalidArray
                .because(format!("the array has {last}; indices must be below {limit}.")));
        }
        let takes_jobs = |name: &String| {
            let state = self.cluster.partition(name).map(|at| self.cluster.partitions[at as usize].0.state);
            !matches!(state, Ok(PartitionState::Drain | PartitionState::Inactive))
        };
        if let Some(name) =
            request.partitions().first().filter(|_| !request.partitions().iter().any(takes_jobs))
        {
            return Err(RefusalCode::PartitionClosed.because(format!("partition {name} takes no new jobs.")));
        }
        if latest_start(request)
            .is_some_and(|latest| latest < request.begin.unwrap_or(self.now).max(self.now))
        {
            let limit = request.time_limit.unwrap_or(TimeLimit::UNLIMITED);
            return Err(RefusalCode::InvalidTimeLimit
                .because(format!("with a time limit of {limit}, the job cannot end before its deadline.")));
        }
        Ok(())
    }
}

/// The last moment at which a job can start and still meet its deadline.
pub fn latest_start(request: &JobRequest) -> Option<Timestamp> {
    Some(request.deadline?.minus_seconds(request.time_limit.and_then(TimeLimit::seconds).unwrap_or(0).into()))
}

fn at_most(what: &str, size: usize, most: usize, unit: &str) -> Result<(), Refusal> {
    let refusal = || RefusalCode::Limit.because(format!("{what} has {size} {unit}; the limit is {most}."));
    (size <= most).then_some(()).ok_or_else(refusal)
}

pub fn check_text(what: &str, text: &str, most: usize) -> Result<(), Refusal> {
    at_most(what, text.len(), most, "bytes")?;
    if text.contains('\0') {
        Err(RefusalCode::Invalid.because(format!("{what} contains a NUL")))
    } else {
        Ok(())
    }
}

fn check_sizes(request: &JobRequest) -> Result<(), Refusal> {
    let r = request;
    let names = [
        ("the name", &r.name),
        ("the account", &r.account),
        ("the QOS", &r.qos),
        ("the reservation", &r.reservation),
        ("the wckey", &r.wckey),
        ("the mail address", &r.mail_user),
        ("the host name", &r.submit_host),
    ];
    let texts = [
        ("the comment", &r.comment),
        ("the constraint", &r.constraint),
        ("the preference", &r.prefer),
        ("the node list", &r.required_nodes),
        ("the exclude list", &r.excluded_nodes),
        ("the work directory", &r.work_dir),
        ("the submit directory", &r.submit_dir),
        ("the script's path", &r.command),
        ("the input path", &r.stdin),
        ("the output path", &r.stdout),
        ("the error path", &r.stderr),
    ];
    for (fields, most) in [(&names[..], MAX_NAME_BYTES), (&texts[..], MAX_TEXT_BYTES)] {
        fields.iter().try_for_each(|(what, text)| check_text(what, text.as_deref().unwrap_or(""), most))?;
    }
    for (name, value) in r.options.iter().flatten() {
        check_text("an option's name", name, MAX_NAME_BYTES)?;
        check_text(&format!("--{name}"), value, MAX_TEXT_BYTES)?;
    }
    let lists = [
        ("options", r.options.as_ref().map_or(0, |options| options.len())),
        ("partitions", r.partitions().len()),
        ("generic resources", r.gres().len()),
        ("licences", r.licenses().len()),
        ("mail types", r.mail_events.as_ref().map_or(0, Vec::len)),
    ];
    lists.into_iter().try_for_each(|(unit, count)| at_most("the job", count, MAX_LIST, unit))?;
    at_most(
        "the job",
        r.dependencies.as_ref().map_or(0, |all| all.terms.len()),
        MAX_DEPENDENCIES,
        "dependencies",
    )?;
    at_most(
        "the argument list",
        r.arguments.iter().flatten().map(|argument| argument.len() + 1).sum(),
        MAX_ENVIRONMENT_BYTES,
        "bytes",
    )
}

fn check_counts(request: &JobRequest) -> Result<(), Refusal> {
    if let Some(NodeCount { min, max }) =
        request.nodes.filter(|nodes| nodes.min == 0 || nodes.max < nodes.min)
    {
        return Err(
            RefusalCode::InvalidNodeCount.because(format!("a job cannot have from {min} to {max} nodes."))
        );
    }
    let counts = [
        ("tasks", request.tasks),
        ("tasks for each node", request.tasks_per_node),
        ("CPUs for each task", request.cpus_per_task),
        ("switches", request.switches.map(|limit| limit.count)),
    ];
    if let Some((what, _)) = counts.into_iter().find(|(_, count)| *count == Some(0)) {
        return Err(RefusalCode::Invalid.because(format!("a job cannot have 0 {what}.")));
    }
    let gres = || request.gres().iter().filter(|gres| gres.count > 0);
    if gres().filter(|gres| gres.per == Per::Job).count() > 1 {
        return Err(RefusalCode::InvalidGres.because("only one resource, of one type, may be counted over the whole job; ask for the others for each node."));
    }
    let is_per_gpu = matches!(request.memory, Some(Memory::PerGpu(_))) || request.cpus_per_gpu.is_some();
    if is_per_gpu && !gres().any(|gres| gres.name == "gpu") {
        return Err(
            RefusalCode::InvalidGres.because("the job asks for memory or CPUs for each GPU, and for no GPU.")
        );
    }
    Ok(())
}
