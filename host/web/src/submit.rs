//! Submitting jobs.

use crate::openapi::{Body, Document};
use crate::problem::{Outcome, Problem};
use crate::session::{Session, ask};
use muster_model::{Digest, Refusal, Submitted};
use muster_slurm::api::RemoteJob;
use muster_wire::{MAX_SUBMITTED, PluginReply, PluginRequest, Request};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submissions {
    #[schemars(length(min = 1, max = MAX_SUBMITTED))]
    jobs: Vec<NewJob>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewJob {
    /// With its `#!` line, and any `#SBATCH` lines.
    script: String,
    /// Words of `sbatch`'s command line, such as `--time=10`. They outrank the script's.
    #[serde(default)]
    options: Vec<String>,
    /// For the script.
    #[serde(default)]
    arguments: Vec<String>,
    /// On top of the user's login environment.
    #[serde(default)]
    environment: BTreeMap<String, String>,
    /// An absolute path. The user's home if not given.
    work_dir: Option<String>,
    /// Any text that is new for each job. While the queue has the user's job with this key, sending the key again gives
    /// that job and submits nothing.
    key: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Receipts {
    /// One for each job, in order.
    results: Vec<Receipt>,
}

#[derive(Default, Serialize, JsonSchema)]
struct Receipt {
    /// Null if it was refused, or only tested.
    job_id: Option<u32>,
    /// With `--test-only`: when it could start.
    start: Option<u64>,
    warnings: Vec<String>,
    problem: Option<Problem>,
}

impl NewJob {
    fn complete(self, home: Option<&str>) -> Result<RemoteJob, String> {
        let Self { script, options, arguments, environment, work_dir, key: text } = self;
        let mut key = [0; 16];
        match text.as_deref() {
            Some("") => return Err("key is empty".into()),
            Some(text) => key.copy_from_slice(&Digest::of(text.as_bytes()).0[..16]),
            None => getrandom::getrandom(&mut key).map_err(|error| error.to_string())?,
        }
        let work_dir = work_dir.or(home.map(Into::into));
        let work_dir =
            work_dir.ok_or("give a work_dir, since the controller's host knows of no home for this user")?;
        Ok(RemoteJob { key: u128::from_be_bytes(key), script, options, arguments, environment, work_dir })
    }
}

impl Receipt {
    fn settle(&mut self, answer: Result<Submitted, Refusal>) {
        match answer {
            Ok(Submitted { job, mut warnings, forecast }) => {
                self.job_id = forecast.is_none().then_some(job.0);
                self.start = forecast.map(|forecast| forecast.start.seconds());
                self.warnings.append(&mut warnings);
            }
            Err(refusal) => self.problem = Some(refusal.into()),
        }
    }
}

pub async fn submit(
    mut session: Session,
    Body(Submissions { jobs }): Body<Submissions>,
) -> Outcome<Document<Receipts>> {
    if !(1..=MAX_SUBMITTED).contains(&jobs.len()) {
        return Err(Problem::bad(format!("a request holds from 1 to {MAX_SUBMITTED} jobs")));
    }
    let mut keys = HashSet::new();
    if let Some(key) = jobs.iter().flat_map(|job| &job.key).find(|&key| !keys.insert(key)) {
        return Err(Problem::bad(format!("two jobs have the key {key:?}")));
    }
    let (cluster, uid) = (session.cluster(false).await?.name, session.user.uid);
    let PluginReply::Options(declared) = session.plugin(PluginRequest::Options).await? else {
        return Err(Problem::unexpected());
    };
    let read_all = move || {
        let needs_home = jobs.iter().any(|job| job.work_dir.is_none());
        let user = needs_home.then(|| nix::unistd::User::from_uid(uid.into()).ok()?).flatten();
        let (home, mut requests) = (user.as_ref().and_then(|user| user.dir.to_str()), Vec::new());
        let read = |job: NewJob| match job.complete(home).and_then(|job| job.read(&cluster, &declared)) {
            Ok((request, warnings)) => {
                requests.push(request);
                Receipt { warnings, ..Receipt::default() }
            }
            Err(detail) => Receipt { problem: Some(Problem::bad(detail)), ..Receipt::default() },
        };
        (jobs.into_iter().map(read).collect::<Vec<_>>(), requests)
    };
    let (mut results, requests) = tokio::task::spawn_blocking(read_all).await.map_err(Problem::internal)?;
    if !requests.is_empty() {
        let answers = ask!(session, Request::Submit(requests), Submitted);
        let sent = results.iter_mut().filter(|receipt| receipt.problem.is_none());
        sent.zip(answers).for_each(|(receipt, answer)| receipt.settle(answer));
    }
    Ok(Document(Receipts { results }))
}
