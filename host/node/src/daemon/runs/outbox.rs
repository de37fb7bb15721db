//! The steps that a run takes, and the messages and calls that each gives rise to.

use super::run::{Run, Stage};
use crate::daemon::batch::{self, Site};
use crate::daemon::hooks::{Call, Fault, Prepared};
use crate::keeper::protocol::{Key, Program, Reach, ToKeeper};
use bytes::Bytes;
use muster_model::{Interactive, RunEnd, RunId, RunReport, StopCause, Timestamp};
use muster_runtime::{Hook, HookJob, HookLaunch};
use muster_slurm::job_files;
use muster_wire::FromNode;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Keeps a message to the keeper far below the limit on frames, however wide the jobs.
const MAX_STARTS_IN_MESSAGE: usize = 32;

#[derive(Default)]
pub struct Outbox {
    pub keeper: Vec<ToKeeper>,
    pub controller: Vec<FromNode>,
    pub hooks: Vec<Call>,
}

impl Outbox {
    /// The prolog is done.
    pub(super) fn begin(
        &mut self,
        site: &Site,
        run: &mut Run,
        program: Option<Arc<Program>>,
        Prepared { variables: given, script }: Prepared,
    ) {
        run.provision.from_prologs = given.into_iter().map(|(name, value)| (name, Some(value))).collect();
        let Some(program) = program else {
            run.stage = Stage::Ready;
            let key = run.id().into();
            let is_attended = run.spec.request.interactive == Some(Interactive::Attended);
            let spare = (is_attended && run.provision.limits.is_none())
                .then(|| run.helper(site, key, Bytes::new(), Vec::new()));
            self.keeper.push(ToKeeper::Note { key, note: run.to_note(), spare });
            return self.report(run.id(), RunReport::Ready);
        };
        run.stage = Stage::Started;
        let variables = [&run.provision.variables[..], &run.provision.from_prologs].concat();
        let mut start = batch::start(
            site,
            &run.launch,
            &run.spec,
            &program.environment,
            &variables,
            script,
            run.to_note(),
        );
        start.enclosure = run.enclosure(Default::default());
        match self.keeper.last_mut() {
            Some(ToKeeper::Start { program: last, runs })
                if Arc::ptr_eq(last, &program) && runs.len() < MAX_STARTS_IN_MESSAGE =>
            {
                runs.push(start);
            }
            _ => self.keeper.push(ToKeeper::Start { program, runs: vec![start] }),
        }
    }

    /// The script is over, or there will be none. [`Self::close`] has to follow.
    pub(super) fn finish(&mut self, run: &mut Run, end: RunEnd) {
        run.is_known = matches!(run.stage, Stage::Started);
        run.stage = Stage::Closing(end);
    }

    /// Takes a run that is closing as far as it can go.
    pub(super) fn close(&mut self, site: &Site, run: &mut Run, steps_are_over: bool) {
        let Stage::Closing(end) = &run.stage else { return };
        let end = end.clone();
        self.keeper
            .extend((steps_are_over && run.provision.limits.is_some()).then(|| ToKeeper::Release(run.id())));
        if steps_are_over && run.wants(Hook::Epilog) {
            self.enter(run, Stage::Epilog(end));
            return self.call(site, run, Hook::Epilog);
        }
        if steps_are_over {
            self.report_end(run, &end, &None);
            run.stage = Stage::Ended(end, None);
        }
        if !std::mem::replace(&mut run.is_known, true) {
            self.note(run);
        }
    }

    pub(super) fn enter(&mut self, run: &mut Run, stage: Stage) {
        run.stage = stage;
        self.note(run);
    }

    pub(super) fn note(&mut self, run: &Run) {
        self.keeper.push(ToKeeper::Note { key: run.id().into(), note: run.to_note(), spare: None });
    }

    pub(super) fn call(&mut self, site: &Site, run: &Run, hook: Hook) {
        let launch = (hook == Hook::Prolog && run.launch.batch).then(|| (None, BTreeMap::new()));
        self.call_with(site, run, hook, launch);
    }

    /// `launch` has the number and the options of what is to be set up.
    pub(super) fn call_with(
        &mut self,
        site: &Site,
        run: &Run,
        hook: Hook,
        launch: Option<(Option<u32>, BTreeMap<String, String>)>,
    ) {
        let launch = launch.map(|(step, own)| HookLaunch {
            step,
            options: run.spec.request.options.clone().into_iter().flatten().chain(own).collect(),
            node_folder: site.socket.parent().unwrap_or(&site.socket).into(),
            ..HookLaunch::default()
        });
        let set =
            run.provision.variables.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        let mut job = HookJob {
            cluster: site.cluster.clone(),
            node: site.node.clone(),
            job: run.launch.job.clone(),
            spec: run.spec.clone(),
            environment: set.collect(),
            node_cpus: site.cpus,
            ..HookJob::default()
        };
        if let Stage::Epilog(RunEnd::Exited { exit, usage, .. }) = &run.stage {
            (job.exit, job.job.usage) = (Some(*exit), Some(*usage));
        }
        self.hooks.push(Call { hook, chain: run.provision.hooks.clone(), job, launch });
    }

    /// The epilog is done.
    pub(super) fn conclude(&mut self, run: &mut Run, end: RunEnd, fault: Option<Fault>) {
        self.report_end(run, &end, &fault);
        self.enter(run, Stage::Ended(end, fault));
    }

    pub(super) fn append(&mut self, site: &Site, run: &Run, text: String) {
        let path = job_files::paths(&run.launch.job, &run.spec, &site.node).stdout;
        self.keeper.push(ToKeeper::Append { run: run.id(), owner: run.spec.owner.clone(), path, text });
    }

    pub(super) fn stop(&mut self, site: &Site, run: &Run, cause: StopCause, now: Timestamp) {
        let notice = job_files::stop_notice(&run.launch.job, &site.node, cause, now);
        self.keeper.push(ToKeeper::Stop {
            key: run.id().into(),
            notice,
            kill_wait_seconds: site.kill_wait_seconds,
        });
    }

    pub(super) fn signal(&mut self, key: Key, signal: i32, reach: Reach) {
        self.keeper.push(ToKeeper::Signal { key, signal, reach });
    }

    pub(super) fn forget(&mut self, id: Key) {
        match self.keeper.last_mut() {
            Some(ToKeeper::Forget(runs)) => runs.push(id),
            _ => self.keeper.push(ToKeeper::Forget(vec![id])),
        }
    }

    pub(super) fn report_end(&mut self, run: &Run, end: &RunEnd, fault: &Option<Fault>) {
        let (id, gpus) = (run.id(), run.gpu_use());
        self.controller.extend((!gpus.is_empty()).then_some(FromNode::GpuUse(id, gpus)));
        self.controller.extend(fault.clone().map(|fault| fault.drain(Some(id))));
        self.report(id, RunReport::Ended(end.clone()));
    }

    pub(super) fn report(&mut self, id: RunId, report: RunReport) {
        match self.controller.last_mut() {
            Some(FromNode::Reports(reports)) => reports.push((id, report)),
            _ => self.controller.push(FromNode::Reports(vec![(id, report)])),
        }
    }
}
