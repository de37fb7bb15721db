//! Searching the queue, and following its changes.

use crate::driver::Handle;
use crate::listing::{Slices, send_rows};
use crate::requests::internal;
use crate::steps::{Served, or_refuse};
use muster_core::{Core, Row};
use muster_model::record::Write;
use muster_model::*;
use muster_wire::{FrameWriter, Reply};
use std::sync::Arc;
use tokio::io::AsyncWrite;
use tokio::sync::broadcast;

const MAX_WORDS: usize = 8;
/// How many commits a watcher may fall behind.
const BACKLOG: usize = 4096;

pub async fn find(
    core: &Handle,
    mut search: JobSearch,
    out: &mut FrameWriter<impl AsyncWrite + Unpin>,
) -> Served {
    let words: Vec<_> = search.text.split_whitespace().take(MAX_WORDS + 1).map(Word::new).collect();
    if words.len() > MAX_WORDS {
        return Ok(Err(RefusalCode::Limit.because(format!("a search has at most {MAX_WORDS} words"))));
    }
    let slices = Slices::new(core, std::mem::take(&mut search.filter));
    let picked = tokio::task::spawn_blocking(move || pick(slices, &words, &search)).await;
    let (rows, counts) = or_refuse!(picked.map_err(internal).flatten());
    Ok(send_rows(&rows, out).await?.map(|_| Reply::Found(counts)))
}

fn pick(slices: Slices, words: &[Word], search: &JobSearch) -> Result<(Vec<Row>, Vec<JobCount>), Refusal> {
    let has_place = |row: &Row| search.order != JobOrder::Start || row.start().is_some();
    let (mut text, mut counts, mut ranked) = (String::new(), Vec::new(), Vec::new());
    let end = search.offset.saturating_add(search.limit);
    slices.each_blocking(|mut rows| {
        rows.retain(|row| has_place(row) && words.iter().all(|word| word.is_in(row, &mut text)));
        rows.iter().for_each(|row| count(row, &mut counts));
        ranked.extend(rows.into_iter().map(|row| (rank(&row, search.order), row)));
        if end < ranked.len() / 2 {
            ranked.select_nth_unstable_by_key(end, |(rank, _)| *rank);
            ranked.truncate(end);
        }
        Ok(true)
    })?;
    ranked.sort_unstable_by_key(|(rank, _)| *rank);
    Ok((ranked.into_iter().take(end).skip(search.offset).map(|(_, row)| row).collect(), counts))
}

fn rank(row: &Row, order: JobOrder) -> (u8, u64, JobId) {
    let job = row.record();
    let (class, within) = match order {
        JobOrder::Id => (0, 0),
        JobOrder::Start => (0, row.start().unwrap_or_default().0),
        JobOrder::Queue if job.state.is_active() => (0, 0),
        JobOrder::Queue if job.state == JobState::Pending => (1, u64::from(!row.priority())),
        JobOrder::Queue => (2, !job.end.unwrap_or_default().0),
    };
    (class, within, job.id)
}

fn partitions(row: &Row) -> &[String] {
    let given = row.record().allocation.as_ref();
    given.map_or(row.spec.request.partitions(), |given| std::slice::from_ref(&given.partition))
}

/// The counts are in order of partition and state.
fn count(row: &Row, counts: &mut Vec<JobCount>) {
    let (job, partition) = (row.record(), partitions(row).first().map_or("", String::as_str));
    let found = counts.binary_search_by_key(&(partition, job.state), |count| (&count.partition, count.state));
    let at = found.unwrap_or_else(|at| {
        let (partition, state) = (partition.into(), job.state);
        counts.insert(at, JobCount { partition, state, records: 0, jobs: 0, first_submit: job.submit });
        at
    });
    let count = &mut counts[at];
    count.records += 1;
    count.jobs += job.array.as_ref().map_or(1, |array| u64::from(array.tasks.len()));
    count.first_submit = count.first_submit.min(job.submit);
}

struct Word {
    lower_case: String,
    /// The job that it may name, and perhaps a task.
    id: Option<(JobId, Option<u32>)>,
}

impl Word {
    fn new(word: &str) -> Self {
        let id = || match word.split_once('_') {
            Some((job, task)) => Some((JobId(job.parse().ok()?), Some(task.parse().ok()?))),
            None => Some((JobId(word.parse().ok()?), None)),
        };
        Self { lower_case: word.to_lowercase(), id: id() }
    }

    /// `buffer` saves an allocation for each text.
    fn is_in(&self, row: &Row, buffer: &mut String) -> bool {
        let (job, request) = (row.record(), &row.spec.request);
        let names = |(id, task): (JobId, Option<u32>)| {
            JobRef { id, tasks: task.map(TaskSet::single), het_offset: None }.selects(job)
        };
        let texts = [&request.name, &request.account, &request.comment].into_iter().flatten();
        let mut nodes = job.allocation.iter().flat_map(|given| &given.nodes);
        self.id.is_some_and(|id| (job.id == id.0 || job.leader() == id.0) && names(id))
            || nodes.any(|share| share.node.eq_ignore_ascii_case(&self.lower_case))
            || texts.chain([&row.spec.owner.name]).chain(partitions(row)).any(|text| {
                if text.is_ascii() {
                    text.clone_into(buffer);
                    buffer.make_ascii_lowercase();
                } else {
                    *buffer = text.to_lowercase();
                }
                buffer.contains(&self.lower_case)
            })
    }
}

/// Those who follow the queue. While there are none, a commit pays for one comparison.
#[derive(Default)]
pub struct Watchers(Option<broadcast::Sender<Arc<Vec<Row>>>>);

impl Watchers {
    /// What tells them of these writes, once those are committed.
    pub fn news(&mut self, core: &Core, writes: &[Write]) -> Option<Box<dyn FnOnce() + Send>> {
        self.0.take_if(|sender| sender.receiver_count() == 0);
        let (sender, rows) = (self.0.clone()?, core.rows_of(writes));
        (!rows.is_empty()).then(|| Box::new(move || drop(sender.send(Arc::new(rows)))) as _)
    }

    fn join(&mut self) -> broadcast::Receiver<Arc<Vec<Row>>> {
        self.0.get_or_insert_with(|| broadcast::Sender::new(BACKLOG)).subscribe()
    }
}

pub async fn watch(core: &Handle, out: &mut FrameWriter<impl AsyncWrite + Unpin>) -> Served {
    let mut news = or_refuse!(core.ask(|driver| driver.watchers.join()).await);
    out.send(&Reply::Jobs(JobPage::new(crate::now(), []))).await?;
    while let Ok(rows) = news.recv().await {
        or_refuse!(send_rows(&rows, out).await?);
        if news.is_empty() {
            out.flush().await?;
        }
    }
    Ok(Err(RefusalCode::Limit.because(format!("the reader fell more than {BACKLOG} commits behind"))))
}
