//! Listing jobs, a slice at a time.

use crate::Core;
use crate::outlook::Outlook;
use crate::stowage::Record;
use crate::table::Entry;
use muster_model::*;
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Few enough to stay in the nearest cache.
const PREFETCHED_JOBS: usize = 32;
/// A slice looks at this many jobs, which takes a millisecond or two.
const SLICE_JOBS: usize = 12_000;
/// How many jobs one that has to be unpacked counts for. It is more than it costs, since a listing of such
/// jobs goes on for long, and others wait for each slice.
const UNPACKING: usize = 100;

/// A listing that is under way. Its slices are in rising order of id, and each is of one moment.
pub struct Listing {
    filter: JobFilter,
    next: Option<JobId>,
    /// As they were when each class was first met.
    class_reasons: FxHashMap<u32, Option<Reason>>,
}

impl Listing {
    pub fn new(filter: JobFilter) -> Self {
        Self { filter, next: Some(JobId(0)), class_reasons: FxHashMap::default() }
    }

    pub fn is_over(&self) -> bool {
        self.next.is_none()
    }
}

/// A job in a listing. Rows are cheap to make, and are turned into jobs off the core's thread.
pub struct Row {
    job: Arc<Job>,
    pub spec: Arc<JobSpec>,
    pending: Option<Outlook>,
    /// The tasks that were asked about.
    tasks: Option<TaskSet>,
}

impl Row {
    pub fn run(&self) -> RunId {
        self.job.run()
    }

    /// As it is stored, without what [`Self::to_job`] adds to one that waits.
    pub fn record(&self) -> &Job {
        &self.job
    }

    pub fn priority(&self) -> u32 {
        self.pending.as_ref().map_or(self.job.priority, |outlook| outlook.priority)
    }

    /// Actual, or else expected.
    pub fn start(&self) -> Option<Timestamp> {
        self.pending.as_ref().map_or(self.job.start, |outlook| outlook.start)
    }

    pub fn to_job(&self) -> Job {
        let mut job = Job::clone(&self.job);
        if let Some(outlook) = &self.pending {
            (job.reason, job.priority, job.start) = (outlook.reason, outlook.priority, outlook.start);
            job.note = outlook.problem.clone().or(job.note);
        }
        if let Some((array, tasks)) = job.array.as_mut().zip(self.tasks.clone()) {
            array.tasks = tasks;
        }
        job
    }
}

impl Core {
    /// All of it at once, in rising order of id.
    pub fn list(&mut self, filter: &JobFilter) -> Result<Vec<Row>, Refusal> {
        let (mut listing, mut rows) = (Listing::new(filter.clone()), Vec::new());
        while !listing.is_over() {
            rows.extend(self.list_slice(&mut listing)?);
        }
        Ok(rows)
    }

    pub fn list_slice(&mut self, listing: &mut Listing) -> Result<Vec<Row>, Refusal> {
        self.slice_unless(listing, |_, _| false)
    }

    /// The waiting jobs that fit brief pages, and the rest as rows.
    pub fn list_slice_briefly(
        &mut self,
        listing: &mut Listing,
    ) -> Result<(Vec<BriefPage>, Vec<Row>), Refusal> {
        let (mut pages, mut page) = (Vec::new(), BriefPage::default());
        let rows = self.slice_unless(listing, |record, outlook| {
            if page.is_full() {
                pages.push(std::mem::take(&mut page));
            }
            page.add(&record.job, &record.spec, outlook.reason, outlook.priority)
        })?;
        pages.push(page);
        Ok((pages, rows))
    }

    /// A waiting job that `takes` takes gets no row.
    fn slice_unless(
        &mut self,
        Listing { filter, next, class_reasons }: &mut Listing,
        mut takes: impl FnMut(&Record, &Outlook) -> bool,
    ) -> Result<Vec<Row>, Refusal> {
        let Some(first) = next.take() else { return Ok(Vec::new()) };
        self.classes.follow(&mut self.cluster, &mut self.changes);
        let mut row = |entry: &Entry, record: &Record, tasks| {
            let Record { job, spec, .. } = record;
            let pending = (job.state == JobState::Pending).then(|| self.outlook(entry, job, class_reasons));
            let is_taken = pending.as_ref().is_some_and(|outlook| takes(record, outlook));
            (!is_taken).then(|| Row { job: job.clone(), spec: spec.clone(), pending, tasks })
        };
        if filter.jobs.is_empty() {
            let (mut entries, mut rows, mut effort) =
                (self.table.jobs.iter_from(first).peekable(), Vec::new(), 0);
            while effort < SLICE_JOBS && entries.peek().is_some() {
                let ahead = entries.clone().take(PREFETCHED_JOBS).filter_map(|(_, entry)| entry.whole());
                ahead.for_each(|record| BriefPage::prefetch(&record.job, &record.spec));
                for (_, entry) in entries.by_ref().take(PREFETCHED_JOBS) {
                    let record = entry.candidate_for(filter);
                    effort += if matches!(record, Some(Cow::Owned(_))) { UNPACKING } else { 1 };
                    let admitted = record.filter(|record| filter.admits(&record.job, &record.spec));
                    rows.extend(admitted.and_then(|record| row(entry, &record, None)));
                }
            }
            *next = entries.next().map(|(id, _)| id);
            return Ok(rows);
        }
        let mut named: BTreeMap<JobId, Vec<&JobRef>> = BTreeMap::new();
        for name in &filter.jobs {
            self.resolve(name).into_iter().for_each(|id| named.entry(id).or_default().push(name));
        }
        if named.is_empty() {
            return Err(RefusalCode::InvalidJobId
                .because("the queue has no such job; sacct lists those that have left it"));
        }
        let entries = named.into_iter().map(|(id, names)| (&self.table[id], names));
        let admitted = entries.filter(|(entry, _)| filter.admits(&entry.job, &entry.spec));
        Ok(admitted
            .filter_map(|(entry, names)| row(entry, entry, narrowed_tasks(&entry.job, names)))
            .collect())
    }

    /// A row for each job that these writes have changed, and for each attempt that they end.
    pub fn rows_of(&self, writes: &[record::Write]) -> Vec<Row> {
        let mut class_reasons = FxHashMap::default();
        let row = |write: &record::Write| {
            let (record::Write::Job(_, Some(job)) | record::Write::History { job, .. }) = write else {
                return None;
            };
            let entry = self.table.jobs.get(&job.id)?;
            let record = entry.peek();
            let pending = (job.state == JobState::Pending)
                .then(|| self.outlook(entry, &record.job, &mut class_reasons));
            Some(Row { job: job.clone(), spec: record.spec.clone(), pending, tasks: None })
        };
        writes.iter().filter_map(row).collect()
    }

    /// The running steps of the jobs of a listing.
    pub fn steps_of(&self, row: &Row) -> Vec<Step> {
        self.table[row.job.id]
            .run
            .iter()
            .flat_map(|run| run.steps.values())
            .map(|live| Step::clone(&live.step))
            .collect()
    }

    /// The queued jobs among those of a listing.
    pub fn queued_of(&self, rows: &[Row]) -> Vec<plan::Queued> {
        rows.iter().filter_map(|row| self.table[row.job.id].queued).collect()
    }
}
