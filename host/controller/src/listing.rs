//! Streams jobs in pages, from a snapshot of the queue and from history.

use crate::driver::{Driver, Handle};
use crate::now;
use crate::requests::internal;
use crate::steps::{Served, or_refuse};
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
const MAX_PAGE_STEPS: usize = 1024;
const FLUSH_BYTES: usize = 4 << 10;

pub async fn queue(
    core: &Handle,
    filter: JobFilter,
    out: &mut FrameWriter<impl AsyncWrite + Unpin>,
) -> Served {
    send_rows(&or_refuse!(core.ask(move |driver| driver.core.list(&filter)).await.flatten()), out).await
}

pub async fn brief_queue(
    core: &Handle,
    filter: JobFilter,
    out: &mut FrameWriter<impl AsyncWrite + Unpin>,
) -> Served {
    let (pages, rows) = or_refuse!(core.ask(move |driver| driver.core.list_briefly(&filter)).await.flatten());
    for page in pages {
        send(&Reply::Brief(page), out).await?;
    }
    send_rows(&rows, out).await
}

pub async fn send_rows(rows: &[Row], out: &mut FrameWriter<impl AsyncWrite + Unpin>) -> Served {
    for rows in rows.chunks(PAGE_JOBS) {
        send_page(JobPage::new(now(), rows.iter().map(|row| (row.to_job(), row.spec.clone()))), out).await?;
    }
    Ok(Ok(Reply::Done))
}

pub async fn steps(
    core: &Handle,
    filter: JobFilter,
    out: &mut FrameWriter<impl AsyncWrite + Unpin>,
) -> Served {
    let list = move |Driver { core, .. }: &mut Driver| {
        let rows = core.list(&filter)?.into_iter();
        Ok::<Vec<_>, Refusal>(
            rows.map(|row| (core.steps_of(&row), row)).filter(|(steps, _)| !steps.is_empty()).collect(),
        )
    };
    for (steps, row) in or_refuse!(core.ask(list).await.flatten()) {
        send_page(JobPage { steps, ..JobPage::new(now(), [(row.to_job(), row.spec)]) }, out).await?;
    }
    Ok(Ok(Reply::Done))
}

/// Jobs that are in memory come from there, and only what may have left it from the store.
pub async fn history(
    core: &Handle,
    store: &Store,
    filter: HistoryFilter,
    out: &mut FrameWriter<impl AsyncWrite + Unpin>,
) -> Served {
    let in_any_state = JobFilter { states: Vec::new(), ..filter.jobs.clone() };
    let rows = or_refuse!(core.ask(move |driver| driver.core.list(&in_any_state).unwrap_or_default()).await);
    let ((sender, mut pages), store) = (mpsc::channel(4), store.clone());
    let scan = tokio::task::spawn_blocking(move || scan(&store, &filter, rows, &sender));
    while let Some(page) = pages.recv().await {
        send_page(page, out).await?;
    }
    Ok(scan.await.map_err(internal).and_then(|scanned| scanned.map_err(internal)).map(|()| Reply::Done))
}

async fn send_page(page: JobPage, out: &mut FrameWriter<impl AsyncWrite + Unpin>) -> Result<(), WireError> {
    send(&Reply::Jobs(page), out).await
}

/// The last pages are left for the final reply to flush.
async fn send(page: &Reply, out: &mut FrameWriter<impl AsyncWrite + Unpin>) -> Result<(), WireError> {
    if out.pending() > FLUSH_BYTES {
        out.flush().await?;
    }
    out.push(page)
}

/// Gathers jobs and their steps into pages.
struct Pages<'a> {
    store: &'a Store,
    sender: &'a mpsc::Sender<JobPage>,
    rows: Vec<(Job, Arc<JobSpec>)>,
    steps: Vec<Step>,
}

impl Pages<'_> {
    /// False once the client has gone.
    fn add(&mut self, job: Job, spec: Arc<JobSpec>) -> Result<bool, StoreError> {
        self.steps.extend(self.store.steps(&job)?);
        self.rows.push((job, spec));
        Ok(self.rows.len() + self.steps.len() < PAGE_JOBS || self.send())
    }

    /// A job's steps may run on into pages that have no jobs.
    fn send(&mut self) -> bool {
        let mut steps = self.steps.drain(..);
        while !self.rows.is_empty() || steps.len() > 0 {
            let steps = steps.by_ref().take(MAX_PAGE_STEPS).collect();
            if self
                .sender
                .blocking_send(JobPage { steps, ..JobPage::new(now(), self.rows.drain(..)) })
                .is_err()
            {
                return false;
            }
        }
        true
    }
}

fn scan(
    store: &Store,
    filter: &HistoryFilter,
    in_memory: Vec<Row>,
    sender: &mpsc::Sender<JobPage>,
) -> Result<(), StoreError> {
    let mut pages = Pages { store, sender, rows: Vec::new(), steps: Vec::new() };
    let listed: FxHashSet<RunId> = in_memory.iter().map(Row::run).collect();
    for row in in_memory {
        let job = row.to_job();
        if filter.admits(&job, &row.spec) && !pages.add(job, row.spec)? {
            return Ok(());
        }
    }
    let mut specs = FxHashMap::<SpecId, Option<Arc<JobSpec>>>::default();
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
        spec.filter(|spec| filter.admits(&job, spec)).map_or(Ok(true), |spec| pages.add(job, spec))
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
    pages.send();
    Ok(())
}
