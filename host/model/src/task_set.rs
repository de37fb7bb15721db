//! The indices of an array, kept as strided ranges so that ten million tasks cost a few bytes.

use serde::{Deserialize, Deserializer, Serialize, de};

/// `first`, `first + step`, and so on to `last`, which is itself a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskRange {
    pub first: u32,
    pub last: u32,
    pub step: u32,
}

/// The highest index that any array may use.
pub const MAX_TASK_INDEX: u32 = 100_000_000;
/// The most members that overlapping ranges are expanded to.
const MAX_EXPANSION: u64 = 20_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TaskSetError {
    #[error("a range runs backwards or has a step of 0")]
    BadRange,
    #[error("an index is above {MAX_TASK_INDEX}")]
    IndexTooHigh,
    #[error("overlapping ranges hold more than {MAX_EXPANSION} indices")]
    TooManyOverlaps,
}

/// Rising ranges that do not overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TaskSet(Vec<TaskRange>);

/// Overlaps are for the sender to resolve, since a few bytes of them cost twenty million indices.
impl<'de> Deserialize<'de> for TaskSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let ranges = Vec::<TaskRange>::deserialize(deserializer)?;
        if !ranges.is_sorted_by(|a, b| a.last < b.first) {
            return Err(de::Error::custom("the ranges of an array overlap, or are out of order"));
        }
        ranges.try_into().map_err(de::Error::custom)
    }
}

impl TaskRange {
    fn count(self) -> u32 {
        (self.last - self.first) / self.step + 1
    }

    fn iter(self) -> impl Iterator<Item = u32> {
        (self.first..=self.last).step_by(self.step as usize)
    }
}

impl TryFrom<Vec<TaskRange>> for TaskSet {
    type Error = TaskSetError;

    /// The ranges may overlap, come in any order, and end between two steps.
    fn try_from(mut ranges: Vec<TaskRange>) -> Result<Self, TaskSetError> {
        for range in &mut ranges {
            if range.step == 0 || range.last < range.first {
                return Err(TaskSetError::BadRange);
            }
            if range.last > MAX_TASK_INDEX {
                return Err(TaskSetError::IndexTooHigh);
            }
            range.last -= (range.last - range.first) % range.step;
        }
        ranges.sort_by_key(|range| range.first);
        if ranges.is_sorted_by(|a, b| a.last < b.first) {
            let mut set = Self::default();
            ranges.into_iter().for_each(|range| set.push(range));
            return Ok(set);
        }
        if ranges.iter().map(|range| u64::from(range.count())).sum::<u64>() > MAX_EXPANSION {
            return Err(TaskSetError::TooManyOverlaps);
        }
        let mut members: Vec<u32> = ranges.into_iter().flat_map(TaskRange::iter).collect();
        members.sort_unstable();
        members.dedup();
        let mut set = Self::default();
        members.into_iter().for_each(|task| set.push_one(task));
        Ok(set)
    }
}

impl TaskSet {
    pub fn single(task: u32) -> Self {
        Self(vec![TaskRange { first: task, last: task, step: 1 }])
    }

    pub fn ranges(&self) -> &[TaskRange] {
        &self.0
    }

    pub fn len(&self) -> u32 {
        self.0.iter().map(|range| range.count()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.0.first().map(|range| range.first)
    }

    pub fn last(&self) -> Option<u32> {
        self.0.last().map(|range| range.last)
    }

    /// The member, if there is exactly one.
    pub fn only(&self) -> Option<u32> {
        self.first().filter(|&first| Some(first) == self.last())
    }

    pub fn contains(&self, task: u32) -> bool {
        let range = self.0.get(self.0.partition_point(|range| range.last < task));
        range.is_some_and(|range| range.first <= task && (task - range.first).is_multiple_of(range.step))
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().flat_map(|range| range.iter())
    }

    /// The members that `other` has too, and those that it lacks.
    pub fn split(&self, other: &Self) -> (Self, Self) {
        let (mut common, mut rest) = (Self::default(), Self::default());
        for &range in &self.0 {
            let TaskRange { first, last, step } = range;
            let mut next = u64::from(first);
            let part = |set: &mut Self, next: &mut u64, until: u64| {
                if *next < until {
                    let end = *next + (until - 1 - *next) / u64::from(step) * u64::from(step);
                    set.push(TaskRange { first: *next as u32, last: end as u32, step });
                    *next = end + u64::from(step);
                }
            };
            let from = other.0.partition_point(|cut| cut.last < first);
            for cut in other.0[from..].iter().take_while(|cut| cut.first <= last) {
                part(&mut rest, &mut next, cut.first.into());
                let until = u64::from(cut.last.min(last)) + 1;
                if cut.step == 1 {
                    part(&mut common, &mut next, until);
                }
                while next < until {
                    let inside = (next as u32 - cut.first).is_multiple_of(cut.step);
                    if inside { &mut common } else { &mut rest }.push_one(next as u32);
                    next += u64::from(step);
                }
            }
            part(&mut rest, &mut next, u64::from(last) + 1);
        }
        (common, rest)
    }

    fn push_one(&mut self, task: u32) {
        self.push(TaskRange { first: task, last: task, step: 1 });
    }

    /// Adds a range above every member, joined to the last one where it continues it.
    fn push(&mut self, mut range: TaskRange) {
        if range.first == range.last {
            range.step = 1;
        }
        let continues = |step| range.first == range.last || range.step == step;
        match self.0.as_mut_slice() {
            [.., last] if continues(last.step) && range.first - last.last == last.step => {
                last.last = range.last
            }
            // Three lone indices at equal distances begin a stride.
            [.., a, b]
                if a.first == a.last
                    && b.first == b.last
                    && b.first - a.first == range.first - b.first
                    && continues(b.first - a.first) =>
            {
                *a = TaskRange { first: a.first, last: range.last, step: b.first - a.first };
                self.0.pop();
            }
            _ => self.0.push(range),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    #[test]
    fn a_message_cannot_have_its_reader_expand_overlaps() {
        let read = |second: u32| {
            let range = |first, last| serde_json::json!({ "first": first, "last": last, "step": 1 });
            serde_json::from_value::<TaskSet>(
                [range(0, 179), range(second, 17_988_880)].into_iter().collect(),
            )
        };
        assert!(read(0).unwrap_err().to_string().contains("overlap"));
        assert_eq!(read(180).unwrap().len(), 17_988_881);
    }

    fn ranges() -> impl Strategy<Value = Vec<TaskRange>> {
        let range = (0u32..60, 0u32..30, 1u32..5).prop_map(|(first, span, step)| TaskRange {
            first,
            last: first + span,
            step,
        });
        prop::collection::vec(range, 0..5)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn sets_behave_as_plain_sets_do(a in ranges(), b in ranges()) {
            let plain = |ranges: &[TaskRange]| ranges.iter().flat_map(|r| r.iter()).collect::<BTreeSet<_>>();
            let (plain_a, plain_b) = (plain(&a), plain(&b));
            let (a, b) = (TaskSet::try_from(a).unwrap(), TaskSet::try_from(b).unwrap());
            prop_assert_eq!(a.len() as usize, plain_a.len());
            prop_assert!((0..100).all(|task| a.contains(task) == plain_a.contains(&task)));
            let (common, rest) = a.split(&b);
            prop_assert!(common.iter().eq(plain_a.intersection(&plain_b).copied()));
            prop_assert!(rest.iter().eq(plain_a.difference(&plain_b).copied()));
        }
    }

    #[test]
    fn ten_million_tasks_stay_a_few_ranges() {
        let set = |first, last, step| TaskSet::try_from(vec![TaskRange { first, last, step }]).unwrap();
        let (odd, even) = set(0, 9_999_999, 1).split(&set(1, 9_999_999, 2));
        assert_eq!((odd, even), (set(1, 9_999_999, 2), set(0, 9_999_998, 2)));
    }
}
