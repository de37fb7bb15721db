//! Streams jobs in pages, from the queue and from history.

use crate::driver::Handle;
use crate::now;
use crate::requests::internal;
use crate::steps::{Served, or_refuse};
use muster_core::{Core, Listing, Row};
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

/// A listing whose slices the core makes between its other work.
pub struct Slices(Handle, Option<Listing>);

impl Slices {
    pub fn new(core: &Handle, filter: JobFilter) -> Self {
        Self(core.clone(), Some(Listing::new(filter)))
    }

    pub async fn next<T: Send + 'static>(
        &mut self,
        slice: fn(&mut Core, &mut Listing) -> Result<T, Refusal>,
    ) -> Result<Option<T>, Refusal> {
        let Some(mut listing) = self.1.take().filter(|listing| !listing.is_over()) else { return Ok(None) };
        let (made, listing) =
            self.0.ask(move |driver| (slice(&mut driver.core, &mut listing), listing)).await?;
        self.1 = Some(listing);
        made.map(Some)
    }

    /// For one of the runtime's threads that may block. It stops once `visit` answers false.
    pub fn each_blocking(
        mut self,
        mut visit: impl FnMut(Vec<Row>) -> Result<bool, Refusal>,
    ) -> Result<(), Refusal> {
        let runtime = tokio::runtime::Handle::current();
        while let Some(rows) = runtime.block_on(self.next(Core::list_slice))?
            && visit(rows)?
        {}
        Ok(())
    }
}

pub async fn queue(
    core: &Handle,
    filter: JobFilter,
    out: &mut FrameWriter<impl AsyncWrite + Unpin>,
) -> Served {
    let mut slices = Slices::new(core, filter);
    while let Some(rows) = or_refuse!(slices.next(Core::list_slice).await) {
        or_refuse!(send_rows(&rows, out).await?);
    }
    Ok(Ok(Reply::Done))
}

pub async fn brief_queue(
    core: &Handle,
    filter: JobFilter,
    out: &mut FrameWriter<impl AsyncWrite + Unpin>,
) -> Served {
    let mut slices = Slices::new(core, filter);
    while let Some((pages, rows)) = or_refuse!(slices.next(Core::list_slice_briefly).await) {
        for page in pages {
            send(&Reply::Brief(page), out).await?;
        }
        or_refuse!(send_rows(&rows, out).await?);
    }
    Ok(Ok(Reply::Done))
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
    let slice = |core: &mut Core, listing: &mut Listing| {
        let rows = core.list_slice(listing)?.into_iter().map(|row| (core.steps_of(&row), row));
        Ok(Vec::from_iter(rows.filter(|(steps, _)| !steps.is_empty())))
    };
    let mut slices = Slices::new(core, filter);
    while let Some(rows) = or_refuse!(slices.next(slice).await) {
        for (steps, row) in rows {
            send_page(JobPage { steps, ..JobPage::new(now(), [(row.to_job(), row.spec)]) }, out).await?;
        }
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
    let in_memory = Slices::new(core, in_any_state);
    let ((sender, mut pages), store) = (mpsc::channel(4), store.clone());
    let scan = tokio::task::spawn_blocking(move || scan(&store, &filter, in_memory, &sender));
    while let Some(page) = pages.recv().await {
        send_page(page, out).await?;
    }
    Ok(scan.await.map_err(internal).flatten().map(|()| Reply::Done))
}

async fn send_page(page: JobPage, out: &mut FrameWriter<impl AsyncWrite + Unpin>) -> Result<(), WireError> {
    send(&Reply::Jobs(page), out).await
}

/// The last pages are left for the final reply to flush.
async fn send(page: &Reply, out: &mut FrameWriter<impl AsyncWrite + Unpin>) -> Result<(), WireError> {
    if out.pending() > FLUSH_BYTES {
        out.flush().await?;
        // A socket that is read quickly never makes this task wait, and others have to be served too.
        tokio::task::yield_now().await;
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
    in_memory: Slices,
    sender: &mpsc::Sender<JobPage>,
) -> Result<(), Refusal> {
    let (mut pages, mut listed) =
        (Pages { store, sender, rows: Vec::new(), steps: Vec::new() }, FxHashSet::default());
    let scanned = in_memory.each_blocking(|rows| {
        for row in rows {
            listed.insert(row.run());
            let job = row.to_job();
            if filter.admits(&job, &row.spec) && !pages.add(job, row.spec).map_err(internal)? {
                return Ok(false);
            }
        }
        Ok(true)
    });
    match scanned {
        Err(refusal) if refusal.code != RefusalCode::InvalidJobId => Err(refusal),
        _ => scan_store(filter, &listed, pages).map_err(internal),
    }
}

fn scan_store(filter: &HistoryFilter, listed: &FxHashSet<RunId>, mut pages: Pages) -> Result<(), StoreError> {
    let store = pages.store;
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
            filter.until,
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
