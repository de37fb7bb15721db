//! A login host, which speaks for its users over one QUIC connection.

use crate::site::{Site, until};
use crate::workload::{self, Workload};
use anyhow::{Context, Result, bail};
use muster_model::accounts::AccountsUpdate;
use muster_model::{Diagnostics, JobId, User};
use muster_wire::{Opening, Reply, Request, Scope, quic};
use quinn::Connection;
use std::sync::Arc;
use tokio::task::JoinSet;

const JOBS_A_MESSAGE: usize = 100;
const MESSAGES_UNDER_WAY: usize = 8;

#[derive(Clone)]
pub struct Login(Connection);

impl Login {
    /// Waits for the controller to serve.
    pub async fn connect(site: &Site) -> Result<Self> {
        let (credentials, mut login) = (site.certify("login1", Scope::Admin)?, None);
        until("the controller answers", async || {
            login = quic::dial(&site.config.controller.address, Scope::Controller, &credentials)
                .await
                .ok()
                .map(Self);
            Ok(match &login {
                Some(login) => login.ask(root(), Request::Status).await.is_ok(),
                None => false,
            })
        })
        .await?;
        login.context("no connection was made")
    }

    async fn ask(&self, caller: User, request: Request) -> Result<Reply> {
        let (_asking, mut replies) = quic::open(&self.0, &Opening::Forward { caller, request }).await?;
        match replies.read().await?.context("the controller gave no answer")? {
            Reply::Refused(refusal) => bail!("{refusal}"),
            reply => Ok(reply),
        }
    }

    pub async fn enrol_users(&self) -> Result<()> {
        let Reply::Accounts(accounts) = self.ask(root(), Request::Accounts).await? else {
            bail!("no accounts")
        };
        let mut accounts = Arc::unwrap_or_clone(accounts);
        workload::enrol(&mut accounts);
        let update = AccountsUpdate { accounts, reset: Default::default() };
        self.ask(root(), Request::UpdateAccounts(update.into())).await.map(drop)
    }

    pub async fn counts(&self) -> Result<Diagnostics> {
        match self.ask(root(), Request::Diagnostics { reset: false }).await? {
            Reply::Diagnostics(counts) => Ok(counts),
            other => bail!("the controller answered {other:?}"),
        }
    }

    /// Gives the ids, in rising order. Every job has to be accepted.
    pub async fn submit(&self, workload: &mut Workload, count: usize) -> Result<Vec<JobId>> {
        let (mut under_way, mut ids, mut left) = (JoinSet::new(), Vec::new(), count);
        loop {
            while left > 0 && under_way.len() < MESSAGES_UNDER_WAY {
                let (user, login) = (workload.next_user(), self.clone());
                let jobs: Vec<_> = (0..left.min(JOBS_A_MESSAGE)).map(|_| workload.job(user)).collect();
                left -= jobs.len();
                under_way.spawn(async move { login.ask(workload::user(user), Request::Submit(jobs)).await });
            }
            let Some(reply) = under_way.join_next().await else { break };
            let Reply::Submitted(answers) = reply?? else { bail!("a submission got no ids") };
            for answer in answers {
                ids.push(answer?.job);
            }
        }
        ids.sort_unstable();
        ids.dedup();
        anyhow::ensure!(ids.len() == count, "{count} jobs got {} different ids", ids.len());
        Ok(ids)
    }
}

fn root() -> User {
    User { uid: 0, gid: 0, name: "root".into() }
}
