//! Streams jobs in pages, from a snapshot of the queue and from history.

use crate::driver::Handle;
use crate::now;
use crate::requests::internal;
use muster_core::Row;
use muster_model::*;
use muster_store::{Store, StoreError};
use muster_wire::{FrameWriter, Reply, WireError};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use tokio::io::AsyncWrite;
use tokio::sync::mpsc;

/// Small, so that the client reads one page while the next is made, and others are served between.
const PAGE_JOBS: usize = 128;

/// The outer error is the connection's. The inner result is the last reply.
type Listed = Result<Result<Reply, Refusal>, WireError>;

pub async fn queue(
    core: &Handle,
    filter: JobFilter,
    out: &mut FrameWriter<impl AsyncWrite + Unpin>,
) -> Listed {
    let rows = match core.ask(move |driver| driver.core.list(&filter)).await.flatten() {
        Ok(rows) => rows,
        Err(refusal) => return Ok(Err(refusal)),
    };
    send_rows(&rows, |_, _| true, out).await?;
    Ok(Ok(Reply::Done))
}

/// The last page is left for the final reply to flush.
async fn send_rows(
    rows: &[Row],
    wanted: impl Fn(&Job, &JobSpec) -> bool,
    out: &mut FrameWriter<impl AsyncWrite + Unpin>,
) -> Result<(), WireError> {
    let now = now();
    for rows in rows.chunks(PAGE_JOBS) {
        if out.pending() > 0 {
            out.flush().await?;
            tokio::task::coop::consume_budget().await;
        }
        let jobs =
            rows.iter().map(|row| (row.to_job(), row.spec.clone())).filter(|(job, spec)| wanted(job, spec));
        out.push(&Reply::Jobs(JobPage::new(now, jobs)))?;
    }
    Ok(())
}

/// Jobs that are in memory come from there, and only what may have left it from the store.
pub async fn history(
    core: &Handle,
    store: &Store,
    filter: HistoryFilter,
    out: &mut FrameWriter<impl AsyncWrite + Unpin>,
) -> Listed {
    let in_any_state = JobFilter { states: Vec::new(), ..filter.jobs.clone() };
    let rows = match core.ask(move |driver| driver.core.list(&in_any_state).unwrap_or_default()).await {
        Ok(rows) => rows,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let (sender, mut pages) = mpsc::channel(2);
    let (store, stored_filter, listed) = (store.clone(), filter.clone(), rows.iter().map(Row::run).collect());
    let scan = tokio::task::spawn_blocking(move || scan(&store, &stored_filter, listed, &sender));
    send_rows(&rows, |job, spec| filter.admits(job, spec), out).await?;
    while let Some(page) = pages.recv().await {
        out.send(&Reply::Jobs(page)).await?;
    }
    Ok(scan.await.map_err(internal).and_then(|scanned| scanned.map_err(internal)).map(|()| Reply::Done))
}

fn scan(
    store: &Store,
    filter: &HistoryFilter,
    listed: FxHashSet<RunId>,
    pages: &mpsc::Sender<JobPage>,
) -> Result<(), StoreError> {
    let (mut rows, mut specs) = (Vec::new(), FxHashMap::<SpecId, Option<Arc<JobSpec>>>::default());
    let send = |rows: &mut Vec<_>| {
        rows.is_empty() || pages.blocking_send(JobPage::new(now(), rows.drain(..))).is_ok()
    };
    let names = &filter.jobs.jobs;
    let mut visit = |mut job: Job| {
        let spec = match specs.get(&job.spec) {
            Some(known) => known.clone(),
            None => store.spec(job.spec)?.map(|spec| Arc::new(JobSpec { origin: None, ..spec })),
        };
        if specs.len() > 4 * PAGE_JOBS {
            specs.clear();
        }
        specs.insert(job.spec, spec.clone());
        let tasks = narrowed_tasks(&job, names.iter().filter(|name| name.selects(&job)))
            .filter(|_| !names.is_empty());
        if let Some((array, tasks)) = job.array.as_mut().zip(tasks) {
            array.tasks = tasks;
        }
        // A spec is missing only if expiry took it during this scan.
        rows.extend(spec.filter(|spec| filter.admits(&job, spec)).map(|spec| (job, spec)));
        Ok(rows.len() < PAGE_JOBS || send(&mut rows))
    };
    if names.is_empty() {
        store.scan_history(
            &filter.jobs.uids,
            filter.since.unwrap_or_default(),
            |run| !listed.contains(&run),
            &mut visit,
        )?;
    }
    // Two names may mean the same job.
    let mut found = FxHashSet::default();
    for name in names {
        store.scan_history_of(
            name,
            |run| !listed.contains(&run),
            |job| if found.insert(job.run()) { visit(job) } else { Ok(true) },
        )?;
    }
    send(&mut rows);
    Ok(())
}
