//! Keeps a job that only waits, or has finished, in a tenth of the memory.

use crate::interner::Interner;
use muster_model::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// A job with more is edited often, as they are met.
const MAX_DEPENDENCIES: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// Shared with listings and writes that are under way, so it is copied on a change.
    pub job: Arc<Job>,
    /// Without its origin.
    pub spec: Arc<JobSpec>,
    pub origin: Arc<Origin>,
}

/// A record that is whole, packed, or both. Reading it unpacks it, so a scan of many uses [`Self::peek`].
pub struct Stowable {
    whole: OnceCell<Record>,
    packed: Option<Packed>,
}

struct Packed {
    uid: u32,
    state: JobState,
    /// What a user's jobs tend to have in common.
    habit: Arc<[u8]>,
    own: Box<[u8]>,
}

fn is_habit(field: &str) -> bool {
    matches!(
        field,
        "account"
            | "qos"
            | "work_dir"
            | "submit_dir"
            | "submit_host"
            | "command"
            | "stdout"
            | "stderr"
            | "umask"
    ) || field.starts_with("mail")
}

/// All that there is to say of a job which has only ever waited.
type Plain = (JobId, SpecId, Timestamp, Option<Timestamp>, (u32, u32, u32, u64));

fn plain_job((id, spec, submit, eligible, (nodes, tasks, cpus, memory_mib)): Plain) -> Job {
    Job { id, spec, submit, eligible, size: Size { nodes, tasks, cpus, memory_mib }, ..Job::default() }
}

fn encode<'a>(buffer: &'a mut Vec<u8>, value: &impl Serialize) -> Option<&'a [u8]> {
    buffer.clear();
    rmp_serde::encode::write_named(buffer, value).ok().map(|()| &buffer[..])
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    rmp_serde::from_slice(bytes).expect("this process packed it")
}

impl Packed {
    fn unpack(&self) -> Record {
        let (owner, script, environment, filled, mut request): (_, _, _, _, JobRequest) = decode(&self.habit);
        let (plain, job, key, replaced, rest): (_, Option<Job>, _, _, _) = decode(&self.own);
        request.overlay(rest);
        let job = job.unwrap_or_else(|| plain_job(plain));
        Record {
            spec: Arc::new(JobSpec { id: job.spec, owner, request, origin: None }),
            job: Arc::new(job),
            origin: Arc::new(Origin { script, environment, key, replaced, filled }),
        }
    }
}

#[derive(Default)]
pub struct Packer {
    habits: Interner<[u8]>,
    buffer: Vec<u8>,
}

impl Packer {
    /// Leaves alone a job that is running, or shares its request with others.
    pub fn stow(&mut self, record: &mut Stowable) {
        if record.packed.is_none() {
            record.packed = record.whole.get().and_then(|whole| self.pack(whole));
        }
        if record.packed.is_some() {
            record.whole.take();
        }
    }

    fn pack(&mut self, Record { job, spec, origin }: &Record) -> Option<Packed> {
        let has_long_list = job.dependencies.as_ref().is_some_and(|all| all.terms.len() > MAX_DEPENDENCIES);
        if job.state.is_active() || job.array.is_some() || job.het.is_some() || has_long_list {
            return None;
        }
        let Origin { script, environment, key, replaced, filled } = &**origin;
        let Size { nodes, tasks, cpus, memory_mib } = job.size;
        let plain = (job.id, job.spec, job.submit, job.eligible, (nodes, tasks, cpus, memory_mib));
        let more = Some(job).filter(|job| ***job != plain_job(plain));
        let rest = spec.request.numbered(|field| !is_habit(field));
        let own = encode(&mut self.buffer, &(plain, more, key, replaced, rest))?.into();

        let habit = encode(
            &mut self.buffer,
            &(&spec.owner, script, environment, filled, spec.request.numbered(is_habit)),
        )?;
        let habit = self.habits.share(habit, || habit.into());
        Some(Packed { uid: spec.owner.uid, state: job.state, habit, own })
    }
}

impl Stowable {
    pub fn new(record: Record) -> Self {
        Self { whole: record.into(), packed: None }
    }

    /// None while it is only packed.
    pub fn whole(&self) -> Option<&Record> {
        self.whole.get()
    }

    /// Leaves it as it is.
    pub fn peek(&self) -> Cow<'_, Record> {
        match (self.whole.get(), &self.packed) {
            (None, Some(packed)) => Cow::Owned(packed.unpack()),
            _ => Cow::Borrowed(self),
        }
    }

    pub fn state(&self) -> JobState {
        self.packed.as_ref().map_or_else(|| self.job.state, |packed| packed.state)
    }

    /// Like [`Self::peek`], unless it is plain without unpacking that the filter does not admit it.
    pub fn candidate_for(&self, filter: &JobFilter) -> Option<Cow<'_, Record>> {
        let may_match = |Packed { uid, state, .. }: &Packed| {
            (filter.uids.is_empty() || filter.uids.contains(uid))
                && (filter.states.is_empty() || filter.states.contains(state))
                && (filter.nodes.is_empty() || state.is_finished())
        };
        self.packed.as_ref().is_none_or(may_match).then(|| self.peek())
    }
}

impl Deref for Stowable {
    type Target = Record;

    fn deref(&self) -> &Record {
        self.whole.get_or_init(|| self.packed.as_ref().expect("it is one or the other").unpack())
    }
}

impl DerefMut for Stowable {
    fn deref_mut(&mut self) -> &mut Record {
        if let Some(packed) = self.packed.take() {
            self.whole.get_or_init(|| packed.unpack());
        }
        self.whole.get_mut().expect("it is one or the other")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_comes_back_as_it_was_and_an_edit_is_not_lost() {
        let request = JobRequest {
            name: Some("é".into()),
            account: Some("arts".into()),
            mail_events: Some(vec![MailEvent::TimeLimitPercent(50)]),
            gres: Some(vec![GresRequest { name: "gpu".into(), model: None, count: 2, per: Per::Task }]),
            interactive: Some(Interactive::Detached),
            ..JobRequest::default()
        };
        let replaced = Some(Box::new(JobRequest { nice: Some(-1), ..JobRequest::default() }));
        let origin = Origin {
            script: Digest::of(b"a"),
            key: u128::MAX,
            replaced,
            filled: vec!["qos".into()],
            ..Origin::default()
        };
        let owner = User { uid: 7, gid: 8, name: "ada".into() };
        let mut record = Record {
            job: Arc::new(plain_job((JobId(1), SpecId(2), Timestamp(3), Some(Timestamp(4)), (5, 6, 7, 8)))),
            spec: Arc::new(JobSpec { id: SpecId(2), owner, request, origin: None }),
            origin: Arc::new(origin),
        };
        let (mut packer, mut stowed) = (Packer::default(), Stowable::new(record.clone()));
        for state in [JobState::Pending, JobState::Failed] {
            [&mut record, &mut *stowed]
                .into_iter()
                .for_each(|record| Arc::make_mut(&mut record.job).state = state);
            packer.stow(&mut stowed);
            assert_eq!((stowed.state(), &*stowed.peek(), stowed.whole()), (state, &record, None));
            let by =
                |uid| stowed.candidate_for(&JobFilter { uids: vec![uid], ..JobFilter::default() }).is_some();
            assert!(by(7) && !by(8) && *stowed == record);
        }
    }
}
