//! Serves the requests that last as long as an allocation or a step does.

use crate::driver::Driver;
use crate::now;
use crate::requests::{Service, internal};
use muster_core::{Attendance, StepAnswer};
use muster_model::*;
use muster_wire::{FrameWriter, Reply, StartStep, WireError};
use std::sync::Arc;
use tokio::io::AsyncWrite;
use tokio::sync::oneshot;

/// As many as a heterogeneous job may have parts.
const MAX_FOLLOWED: usize = 128;

/// The outer error is the connection's. The inner result is the last reply.
pub type Served = Result<Result<Reply, Refusal>, WireError>;

/// Ends the function with a refusal as its last reply.
macro_rules! or_refuse {
    ($outcome:expr) => {
        match $outcome {
            Ok(value) => value,
            Err(refusal) => return Ok(Err(refusal)),
        }
    };
}
pub(crate) use or_refuse;

impl Service {
    /// `gone` says whether the client itself left, and not just the connection to it.
    pub(crate) async fn attend(
        &self,
        caller: User,
        job: JobId,
        out: &mut FrameWriter<impl AsyncWrite + Unpin>,
        gone: impl Future<Output = bool>,
    ) -> Served {
        let core = &self.users.core;
        let look = move |driver: &mut Driver| {
            let attendance = driver.core.attendance(job)?;
            let changed = match attendance {
                Attendance::Waiting(id) | Attendance::Granted(id, _) => Some(driver.when_changed(id)),
                Attendance::Over(_) => None,
            };
            Ok((attendance, changed))
        };
        let arrive = move |driver: &mut Driver| driver.core.attend(&caller, job).map(|()| look(driver));
        let mut seen = or_refuse!(core.ask(arrive).await.flatten());
        let follow = async {
            let mut was_granted = false;
            loop {
                let (attendance, changed) = or_refuse!(seen);
                match attendance {
                    Attendance::Over(job) => return Ok(Ok(Reply::Over(job))),
                    Attendance::Granted(_, parts) if !std::mem::replace(&mut was_granted, true) => {
                        out.send(&Reply::Granted(JobPage::new(now(), parts))).await?
                    }
                    _ => {}
                }
                if let Some(changed) = changed {
                    let _ = changed.await;
                }
                seen = core.ask(look).await.flatten();
            }
        };
        let (served, vanished) = tokio::select! {
            biased;
            vanished = gone => (Ok(Ok(Reply::Done)), vanished),
            served = follow => (served, false),
        };
        core.tell(move |driver| driver.core.leave(job, vanished));
        served
    }

    pub(crate) async fn run_step(
        &self,
        caller: User,
        request: StartStep,
        out: &mut FrameWriter<impl AsyncWrite + Unpin>,
    ) -> Served {
        let (core, asked) = (&self.users.core, Arc::new((caller, request)));
        let mut has_waited = false;
        let (world, ends) = loop {
            let asked = asked.clone();
            let start = move |driver: &mut Driver| {
                let (caller, StartStep { key, job, parts, payload }) = &*asked;
                Ok(match driver.core.start_step(caller, job, *key, parts, payload)? {
                    StepAnswer::Started(world) => {
                        let ends: Vec<_> =
                            world.iter().filter_map(|step| driver.when_ended(step.id)).collect();
                        Ok((world, ends))
                    }
                    StepAnswer::Busy(id) => Err(driver.when_changed(id)),
                })
            };
            match or_refuse!(core.ask(start).await.flatten()) {
                Ok(started) => break started,
                Err(changed) => {
                    if !std::mem::replace(&mut has_waited, true) {
                        out.send(&Reply::Waiting).await?;
                    }
                    let _ = changed.await;
                }
            }
        };
        let ids: Vec<StepId> = world.iter().map(|step| step.id).collect();
        out.send(&Reply::StepStarted(world)).await?;
        Ok(self.await_ends(ids, ends).await)
    }

    pub(crate) async fn follow_step(&self, ids: Vec<StepId>) -> Result<Reply, Refusal> {
        if ids.len() > MAX_FOLLOWED {
            return Err(RefusalCode::Limit.because(format!("a step has at most {MAX_FOLLOWED} parts")));
        }
        let follow =
            |driver: &mut Driver| (ids.iter().filter_map(|&id| driver.when_ended(id)).collect(), ids);
        let (ends, ids) = self.users.core.ask(follow).await?;
        self.await_ends(ids, ends).await
    }

    async fn await_ends(&self, ids: Vec<StepId>, ends: Vec<oneshot::Receiver<()>>) -> Result<Reply, Refusal> {
        for ended in ends {
            let _ = ended.await;
        }
        let ended = ids.into_iter().filter_map(|id| self.store.step(id).transpose());
        ended.collect::<Result<_, _>>().map(Reply::StepEnded).map_err(internal)
    }

    /// Of the batch script, or of a step over all its nodes.
    pub(crate) async fn usage(&self, caller: User, job: JobRef, step: Option<u32>) -> Result<Reply, Refusal> {
        let sample = move |Driver { core, sessions, .. }: &mut Driver| {
            let (run, nodes) = match step {
                Some(number) => {
                    core.find_step(&caller, &job, number).map(|(step, nodes)| (step.id.run, nodes))?
                }
                None => core.script_node(&caller, &job).map(|(node, run)| (run, vec![node]))?,
            };
            Ok::<Vec<_>, Refusal>(nodes.into_iter().map(|node| sessions.sample(node, run, step)).collect())
        };
        let mut samples = Vec::new();
        for sample in self.users.core.ask(sample).await?? {
            samples.extend(sample.await.ok().flatten());
        }
        let unknown = || RefusalCode::NotRunning.because("it is not running, or its nodes cannot be reached");
        (!samples.is_empty()).then(|| Reply::Usage(samples.into_iter().sum())).ok_or_else(unknown)
    }
}
