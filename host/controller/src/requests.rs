//! Answers a client's request.

use crate::driver::Driver;
use crate::plugins::{Plugins, Users};
use crate::turns::{Claim, Turns};
use crate::worker::stopping;
use crate::{listing, search};
use muster_core::{Answer, Waited};
use muster_model::*;
use muster_store::Store;
use muster_wire::{FrameWriter, MAX_SUBMITTED, PluginRequest, Reply, Request, SubmitRequest, WireError};
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::io::AsyncWrite;
use tokio::sync::oneshot;

pub struct Service {
    pub own: crate::Own,
    pub store: Store,
    pub plugins: Plugins,
    pub users: Users,
    pub leadership: Option<muster_replica::Leadership>,
    pub era: u64,
    pub roles: tokio::sync::watch::Receiver<Arc<Roles>>,
    pub host_keys: crate::enrolment::HostKeys,
    pub turns: Turns,
    /// Each controller's address, by name.
    pub members: tokio::sync::watch::Sender<BTreeMap<String, String>>,
    pub estimates: crate::insight::Estimates,
}

pub fn internal(error: impl std::fmt::Display) -> Refusal {
    tracing::error!("{error}");
    RefusalCode::Other.because(error.to_string())
}

impl Service {
    /// `gone` completes with true if the client leaves, and with false if only its connection does.
    pub async fn serve(
        self: &Arc<Self>,
        caller: User,
        request: Request,
        out: &mut FrameWriter<impl AsyncWrite + Unpin>,
        gone: impl Future<Output = bool>,
    ) -> Result<(), WireError> {
        let roles = self.roles.borrow().clone();
        // Other users are left out, since they could fill the disk.
        let audited = (roles.role(&caller) > Role::User).then(|| crate::audit::describe(&request)).flatten();
        let audit = |refusal| audited.iter().for_each(|request| self.audit(Some(&caller), request, refusal));
        audit(None);
        let reply = match roles.require(&caller, request.operation(), "do that") {
            Ok(_) => {
                let claim = Claim::of(&request);
                self.turns
                    .take(caller.uid, claim, Box::pin(self.answer(caller.clone(), request, out, gone)))
                    .await?
            }
            Err(refusal) => Err(refusal),
        };
        reply.as_ref().err().into_iter().for_each(|refusal| audit(Some(refusal.code)));
        out.send(&reply.unwrap_or_else(Reply::Refused)).await
    }

    async fn answer(
        self: &Arc<Self>,
        caller: User,
        request: Request,
        out: &mut FrameWriter<impl AsyncWrite + Unpin>,
        gone: impl Future<Output = bool>,
    ) -> crate::steps::Served {
        let (core, left) = (&self.users.core, || Err(WireError::Truncated));
        Ok(match request {
            Request::Jobs(filter) => listing::queue(core, filter, out).await?,
            Request::BriefJobs(filter) => listing::brief_queue(core, filter, out).await?,
            Request::Find(wanted) => search::find(core, *wanted, out).await?,
            Request::Watch => tokio::select! {
                ended = search::watch(core, out) => ended?,
                _ = gone => return left(),
            },
            Request::History(filter) => listing::history(core, &self.store, filter, out).await?,
            Request::Wait(job) => tokio::select! {
                exit = self.wait(job) => exit.map(Reply::Ended),
                _ = gone => return left(),
            },
            Request::Submit(jobs) => self.submit(caller, jobs).await.map(Reply::Submitted),
            Request::Cluster { nodes } => {
                core.ask(move |driver| Reply::Cluster(Box::new(driver.core.cluster_view(nodes)))).await
            }
            Request::Act { jobs, action: JobAction::Update(update) } => {
                self.update(caller, jobs, *update).await.map(Reply::Acted)
            }
            Request::Act { jobs, action } => {
                core.ask(move |driver| Reply::Acted(driver.core.act(&caller, &jobs, &action))).await
            }
            Request::Script(job) => self.script(caller, job).await,
            Request::Usage(job) => self.usage(caller, job, None).await,
            Request::StepUsage(job, step) => self.usage(caller, job, Some(step)).await,
            Request::Steps(filter) => listing::steps(core, filter, out).await?,
            Request::Attend(job) => self.attend(caller, job, out, gone).await?,
            Request::Release(job, exit) => {
                done(core.ask(move |driver| driver.core.release(&caller, job, exit)).await)
            }
            Request::StartStep(step) => tokio::select! {
                served = self.run_step(caller, *step, out) => served?,
                _ = gone => return left(),
            },
            Request::FollowStep(steps) => tokio::select! {
                ended = self.follow_step(steps) => ended,
                _ = gone => return left(),
            },
            Request::OrderStep(job, step, order) => {
                let ordered =
                    core.ask(move |driver| driver.core.order_step(&caller, &job, step, order)).await;
                ordered.flatten().map(|step| Reply::Step(Box::new(step)))
            }
            Request::Here => Ok(self.own.relay.here()),
            Request::Status => core
                .ask(|driver| driver.core.config().cluster.clone())
                .await
                .map(|name| Reply::Status(self.status(name))),
            Request::Backup => self.backup(out).await?,
            Request::Adopt { .. } => Err(RefusalCode::Invalid.because("this socket is not a node's")),
            Request::Dial(_) => Err(RefusalCode::Invalid.because("only a host's own daemon dials for it")),
            Request::UpdateNodes(update) => {
                done(core.ask(move |driver| driver.core.update_nodes(&caller, update)).await)
            }
            Request::UpdatePartition(update) => {
                done(core.ask(move |driver| driver.core.update_partition(update)).await)
            }
            Request::Accounts => core.ask(|driver| Reply::Accounts(driver.core.accounts())).await,
            Request::UpdateAccounts(update) => {
                done(core.ask(move |driver| driver.core.update_accounts(&caller, *update)).await)
            }
            Request::Reserve(change) => {
                let name = core.ask(move |driver| driver.core.change_reservation(*change)).await;
                name.flatten().map(Reply::Reserved)
            }
            Request::Shares => self.shares().await.map(Reply::Shares),
            Request::Factors(filter) => self.factors(filter).await.map(Reply::Factors),
            Request::Estimate => self.estimate().await.map(|()| Reply::Done),
            Request::Why(job) => self.why(job).await.map(|why| Reply::Why(Box::new(why))),
            Request::Reconfigure => self.slowly(caller, Self::reconfigure).await,
            Request::ApplyConfig(text) => {
                self.slowly(caller, |service, caller| service.apply_config(caller, text)).await
            }
            Request::ShowConfig => self.slowly(caller, |service, _| service.show_config()).await,
            Request::Token(request) => self.token(caller, request).await,
            Request::ActFor(_) => Err(RefusalCode::Invalid.because("this socket is not a controller's")),
            Request::Diagnostics { reset } => {
                core.ask(move |driver| Reply::Diagnostics(driver.core.diagnostics(reset))).await
            }
            Request::Examine(only, asker) => self.examine(caller, only, asker).await,
            Request::Invite { scope, name, seconds } => self.invite(scope, name, seconds),
            Request::Join(join) => self.join(*join).await,
            Request::Revoke(name) => self.revoke(name).await,
            Request::Plugin(request @ (PluginRequest::List | PluginRequest::Options)) => {
                self.plugins.answer(&caller, request).map(Reply::Plugin)
            }
            Request::Plugin(request) => {
                self.slowly(caller, |service, caller| {
                    service.plugins.answer(caller, request).map(Reply::Plugin)
                })
                .await
            }
        })
    }

    fn status(&self, cluster: String) -> Status {
        let (members, leader) = (self.members.borrow().clone(), self.own.name.clone());
        let alone = |(name, address)| {
            let is_own = name == leader;
            let role = if is_own { ControllerRole::Leader } else { ControllerRole::Joining };
            ControllerView { name, address, role, behind: is_own.then_some(0) }
        };
        let (term, controllers) = match &self.leadership {
            Some(leadership) => (leadership.term, leadership.view(&members)),
            None => (0, members.into_iter().map(alone).collect()),
        };
        Status { cluster, leader, term, controllers }
    }

    async fn backup(&self, out: &mut FrameWriter<impl AsyncWrite + Unpin>) -> crate::steps::Served {
        // Only a leader that is sure to be one may answer.
        crate::steps::or_refuse!(self.users.core.ask(|_| ()).await);
        let store = self.store.clone();
        let mut pieces = muster_wire::Pieces::of(move |out| store.dump(out));
        while let Some(piece) = crate::steps::or_refuse!(pieces.next().await.map_err(internal)) {
            out.send(&Reply::Piece(piece)).await?;
        }
        Ok(Ok(Reply::Done))
    }

    async fn submit(
        &self,
        caller: User,
        jobs: Vec<SubmitRequest>,
    ) -> Result<Vec<Result<Submitted, Refusal>>, Refusal> {
        if jobs.len() > MAX_SUBMITTED {
            let detail = format!("the request has {} jobs; the limit is {MAX_SUBMITTED}", jobs.len());
            return Err(RefusalCode::Limit.because(detail));
        }
        let (reply, answers) = oneshot::channel();
        self.users.admission.tell(|chain| chain.submit(caller, jobs, reply));
        let mut submitted = Vec::new();
        for answer in answers.await.map_err(stopping)? {
            submitted.push(match answer {
                Ok((Answer::Queued(job), warnings)) => Ok(Submitted { job, warnings, forecast: None }),
                Ok((Answer::Trial(trial), warnings)) => {
                    Ok(Submitted { job: trial.id, warnings, forecast: Some(self.forecast(trial).await?) })
                }
                Err(refusal) => Err(refusal),
            });
        }
        Ok(submitted)
    }

    async fn update(&self, caller: User, jobs: JobFilter, update: JobUpdate) -> Result<Acted, Refusal> {
        let (core, asked) = (&self.users.core, Arc::new((caller, update)));
        let (proposals, mut acted) = core
            .ask({
                let asked = asked.clone();
                move |driver| driver.core.propose(&asked.0, &jobs, &asked.1)
            })
            .await?;
        let reviewed =
            self.users.admission.ask(|chain| chain.review_updates(proposals)).await.map_err(stopping)?;
        let apply = move |driver: &mut Driver| {
            for (job, proposal) in reviewed {
                match proposal.and_then(|proposal| {
                    driver.with_history(|core, past| core.update(&asked.0, proposal, &asked.1, past))
                }) {
                    Ok(()) => acted.changed += 1,
                    Err(refusal) => acted.refused.push((job, refusal)),
                }
            }
            acted
        };
        core.ask(apply).await
    }

    async fn wait(&self, job: JobId) -> Result<Exit, Refusal> {
        let (reply, ended) = oneshot::channel();
        let wait = move |driver: &mut Driver| {
            let waited = driver.with_history(|core, past| core.wait(job, past))?;
            if let Waited::Later = waited {
                let waiters = driver.waiters.entry(job).or_default();
                waiters.retain(|waiter| !waiter.is_closed());
                waiters.push(reply);
            }
            Ok::<_, Refusal>(waited)
        };
        match self.users.core.ask(wait).await?? {
            Waited::Finished(exit) => Ok(exit),
            Waited::Later => ended.await.map_err(stopping),
        }
    }

    async fn script(&self, caller: User, job: JobRef) -> Result<Reply, Refusal> {
        let digest = self.users.core.ask(move |driver| driver.core.script(&caller, &job)).await??;
        self.store.blob(digest).map(Reply::Script).map_err(internal)
    }

    /// Runs slow work on a thread of its own.
    async fn slowly(
        self: &Arc<Self>,
        caller: User,
        work: impl FnOnce(&Self, &User) -> Result<Reply, Refusal> + Send + 'static,
    ) -> Result<Reply, Refusal> {
        let service = self.clone();
        tokio::task::spawn_blocking(move || work(&service, &caller)).await.map_err(internal)?
    }
}

fn done(outcome: Result<Result<(), Refusal>, Refusal>) -> Result<Reply, Refusal> {
    outcome.flatten().map(|()| Reply::Done)
}
