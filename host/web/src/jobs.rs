//! Finding jobs, and acting on them.

use crate::openapi::{Body, Document, JobName, Query};
use crate::problem::{Outcome, Problem};
use crate::records::{self, Job, Why};
use crate::session::{Session, ask};
use axum::http::StatusCode;
use muster_model::{
    Acted, HistoryFilter, JobAction, JobCount, JobFilter, JobOrder, JobRef, JobSearch, RefusalCode,
};
use muster_slurm::api;
use muster_wire::{Reply, Request};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_JOBS: usize = 10_000;
const MAX_USERS: usize = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    /// Words. Each has to be the job's id or one of its nodes, or stand in its name, user, account, partition or comment.
    search: String,
    /// With commas between them, as `squeue --states` takes them.
    state: Option<String>,
    /// Names or uids, with commas between them.
    user: Option<String>,
    /// With commas between them.
    partition: Option<String>,
    /// With commas between them.
    account: Option<String>,
    /// `queue` is those that run, then those that wait by priority, then the latest to finish. `start` has the
    /// waiting jobs' starts estimated, and leaves out those that have none.
    order: Order,
    /// How many to pass over.
    offset: usize,
    /// The most to give.
    #[schemars(range(max = MAX_JOBS))]
    limit: usize,
}

impl Default for Search {
    fn default() -> Self {
        let search = String::new();
        Self {
            search,
            state: None,
            user: None,
            partition: None,
            account: None,
            order: Order::Id,
            offset: 0,
            limit: 1000,
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Order {
    Id,
    Queue,
    Start,
}

#[derive(Serialize, JsonSchema)]
pub struct Found {
    /// How many match, whatever the offset and the limit. An array's waiting tasks are one.
    total: u64,
    jobs: Vec<Job>,
}

#[derive(Serialize, JsonSchema)]
pub struct Jobs {
    pub jobs: Vec<Job>,
}

/// An empty list would ask for everything, which is not what an unset variable should do.
fn items(name: &str, list: Option<String>) -> Outcome<Vec<String>> {
    let Some(list) = list else { return Ok(Vec::new()) };
    let items: Vec<_> =
        list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect();
    if items.is_empty() { Err(Problem::bad(format!("{name} is empty"))) } else { Ok(items) }
}

async fn uids(names: Vec<String>) -> Outcome<Vec<u32>> {
    if names.is_empty() {
        return Ok(Vec::new());
    } else if names.len() > MAX_USERS {
        return Err(Problem::bad(format!("at most {MAX_USERS} users can be named")));
    }
    let uid = |name: &String| {
        let known = || Some(nix::unistd::User::from_name(name).ok()??.uid.as_raw());
        name.parse().ok().or_else(known).ok_or_else(|| Problem::bad(format!("there is no user {name}")))
    };
    tokio::task::spawn_blocking(move || names.iter().map(uid).collect()).await.map_err(Problem::internal)?
}

pub async fn find(mut session: Session, Query(asked): Query<Search>) -> Outcome<Document<Found>> {
    let Search { search: text, state, user, partition, account, order, offset, limit } = asked;
    if limit > MAX_JOBS {
        return Err(Problem::bad(format!("limit is at most {MAX_JOBS}; go on from there with offset")));
    }
    let filter = JobFilter {
        states: state.as_deref().map(api::states).transpose().map_err(Problem::bad)?.unwrap_or_default(),
        uids: uids(items("user", user)?).await?,
        partitions: items("partition", partition)?,
        accounts: items("account", account)?,
        ..JobFilter::default()
    };
    let order = match order {
        Order::Id => JobOrder::Id,
        Order::Queue => JobOrder::Queue,
        Order::Start => JobOrder::Start,
    };
    let may_wait = filter.states.is_empty() || filter.states.contains(&muster_model::JobState::Pending);
    if order == JobOrder::Start && may_wait {
        session.call(Request::Estimate).await?;
    }
    let search = JobSearch { filter, text, order, offset, limit };
    let (jobs, Reply::Found(counts)) = list(&mut session, Request::Find(search.into())).await? else {
        return Err(Problem::unexpected());
    };
    Ok(Document(Found { total: counts.iter().map(|count| count.records).sum(), jobs }))
}

pub async fn count(session: &mut Session) -> Outcome<Vec<JobCount>> {
    Ok(ask!(session, Request::Find(Box::default()), Found))
}

/// The jobs of a listing, and the reply that ends it.
async fn list(session: &mut Session, request: Request) -> Outcome<(Vec<Job>, Reply)> {
    let (cluster, mut jobs, mut count) = (session.cluster(false).await?, Vec::new(), 0);
    let take = |page: muster_model::JobPage| {
        count += page.jobs.len();
        if count <= MAX_JOBS {
            jobs.append(&mut records::all(api::jobs(&page, &cluster)));
        }
    };
    let last = session.pages(request, take).await?;
    if count > MAX_JOBS {
        return Err(Problem::bad(format!(
            "that is {count} jobs, and a reply holds {MAX_JOBS}; name some, as in 12_[0-999]"
        )));
    }
    Ok((jobs, last))
}

pub async fn get(mut session: Session, JobName(job): JobName) -> Outcome<Document<Jobs>> {
    let (id, filter) = (job.id, JobFilter { jobs: vec![job], ..JobFilter::default() });
    // History has the queue's jobs too.
    let (jobs, _) =
        list(&mut session, Request::History(HistoryFilter { jobs: filter, ..Default::default() })).await?;
    if jobs.is_empty() {
        return Err(RefusalCode::InvalidJobId
            .because(format!("there is no such job or task as {id}"))
            .into());
    }
    Ok(Document(Jobs { jobs }))
}

#[derive(Serialize, JsonSchema)]
pub struct Explanation {
    why: Why,
}

pub async fn why(mut session: Session, JobName(job): JobName) -> Outcome<Document<Explanation>> {
    Ok(Document(Explanation { why: api::why(&*ask!(session, Request::Why(job), Why)).into() }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobOrders {
    action: Action,
    /// Such as `12`, `"12_3"` or `"12_[4-9]"`.
    #[schemars(length(min = 1, max = MAX_JOBS))]
    jobs: Vec<Id>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a job id, as a number or a string")]
#[schemars(inline)]
enum Id {
    Number(u32),
    Text(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Action {
    Cancel,
    Hold,
    Release,
    Requeue,
    Suspend,
    Resume,
}

#[derive(Serialize, JsonSchema)]
pub struct Changed {
    /// How many jobs it was done to.
    changed: u64,
    refused: Vec<Refused>,
}

#[derive(Serialize, JsonSchema)]
struct Refused {
    job_id: u32,
    problem: Problem,
}

pub async fn act(
    mut session: Session,
    Body(JobOrders { action, jobs }): Body<JobOrders>,
) -> Outcome<Document<Changed>> {
    // To the controller, no job at all means every job.
    if !(1..=MAX_JOBS).contains(&jobs.len()) {
        return Err(Problem::bad(format!("jobs has to name from 1 to {MAX_JOBS}")));
    }
    let read = |id: &Id| match id {
        Id::Number(id) => Ok(muster_model::JobId(*id).into()),
        Id::Text(id) => api::job_ref(id).map_err(Problem::bad),
    };
    let action = match action {
        Action::Cancel => JobAction::Cancel,
        Action::Hold => JobAction::Hold { as_user: false },
        Action::Release => JobAction::Release,
        Action::Requeue => JobAction::Requeue { hold: false },
        Action::Suspend => JobAction::Suspend,
        Action::Resume => JobAction::Resume,
    };
    apply(&mut session, jobs.iter().map(read).collect::<Outcome<_>>()?, action).await.map(Document)
}

/// A job that has ended already is no failure, so that this can be sent again.
pub async fn cancel(mut session: Session, JobName(job): JobName) -> Outcome<Document<Changed>> {
    let mut changed = apply(&mut session, vec![job], JobAction::Cancel).await?;
    match changed.refused.pop() {
        Some(Refused { problem, .. }) if !problem.is(StatusCode::CONFLICT) => Err(problem),
        _ => Ok(Document(changed)),
    }
}

async fn apply(session: &mut Session, jobs: Vec<JobRef>, action: JobAction) -> Outcome<Changed> {
    let request = Request::Act { jobs: JobFilter { jobs, ..JobFilter::default() }, action };
    let Acted { changed, refused } = ask!(session, request, Acted);
    let refused =
        refused.into_iter().map(|(job, refusal)| Refused { job_id: job.0, problem: refusal.into() });
    Ok(Changed { changed, refused: refused.collect() })
}
