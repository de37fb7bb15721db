//! Limits that are checked when a job is submitted.

use super::{Bound, words};
use crate::Core;
use muster_fit::Class;
use muster_model::accounts::Measure;
use muster_model::*;

/// The counters of limits on submissions that a record is in, and for how many tasks.
#[derive(Clone, Default)]
pub struct Counted(Vec<u32>, u64);

impl Core {
    fn counted(&self, group: u32, request: &JobRequest, tasks: u32) -> Counted {
        let bounds = self.accesses(group, request).flat_map(|access| &access.bounds);
        let mut counters: Vec<u32> = bounds
            .filter_map(|bound| match bound {
                Bound::Shared(counter, limit) if limit.measure == Measure::Submitted => Some(*counter),
                _ => None,
            })
            .collect();
        counters.sort_unstable();
        counters.dedup();
        Counted(counters, tasks.into())
    }

    pub(crate) fn count_submitted(&mut self, id: JobId) {
        if self.book.counters.is_empty() {
            return;
        }
        let is_finished = self.table[id].job.state.is_finished();
        let group = (!is_finished).then(|| self.group_of(id));
        let entry = &self.table[id];
        let tasks = entry.job.array.as_ref().map_or(1, |array| array.tasks.len());
        let new = group.map(|group| self.counted(group, &entry.spec.request, tasks)).unwrap_or_default();
        let kept = (!new.0.is_empty()).then(|| Box::new(new.clone()));
        let old = *std::mem::replace(&mut self.table[id].counted, kept).unwrap_or_default();
        for counter in old.0 {
            self.book.counters.entry(counter).and_modify(|counter| counter.submitted -= old.1);
        }
        for counter in new.0 {
            self.book.counters.entry(counter).and_modify(|counter| counter.submitted += new.1);
        }
    }

    /// Each request comes with its tasks. The job that is `changed` is not counted twice.
    pub(crate) fn check_submitted(
        &mut self,
        owner: &User,
        requests: &[(&JobRequest, u32)],
        changed: Option<JobId>,
    ) -> Result<(), Refusal> {
        let mut added = std::collections::BTreeMap::<u32, u64>::new();
        for &(request, tasks) in requests {
            let group = self.group(owner, request);
            let Counted(counters, tasks) = self.counted(group, request, tasks);
            let is_new = |counter: &u32| {
                changed
                    .and_then(|id| self.table[id].counted.as_ref())
                    .is_none_or(|counted| !counted.0.contains(counter))
            };
            counters
                .into_iter()
                .filter(is_new)
                .for_each(|counter| *added.entry(counter).or_default() += tasks);
        }
        for (counter, more) in added {
            let super::Counter { rule, most, submitted } = &self.book.counters[&counter];
            if submitted + more > *most {
                let detail = format!(
                    "{}. It has {submitted}, and this would add {more}.",
                    words::allowance(rule, *most)
                );
                return Err(RefusalCode::Breach(rule.breach()).because(detail));
            }
        }
        Ok(())
    }

    /// With a QOS that says so, refuses a job that is larger than a limit that it shares.
    pub(crate) fn check_deny_on_limit(&self, request: &JobRequest, class: &Class) -> Result<(), Refusal> {
        let qos = self.cluster.accounts.qos.get(request.qos.as_deref().unwrap_or(accounts::NORMAL));
        if !qos.is_some_and(|qos| qos.deny_on_limit) {
            return Ok(());
        }
        let too_large = |shapes: &Vec<muster_fit::Shape>| {
            shapes.iter().flat_map(|shape| shape.least_counts()).find_map(|least| {
                let counter = self.book.counters.get(&least.resource)?;
                let breach = || words::breach(&counter.rule, counter.most, Some(least.count));
                (least.count > super::scaled(&counter.rule.limit, counter.most)).then(breach)
            })
        };
        let refusals: Option<Vec<Refusal>> = class.choices.iter().map(too_large).collect();
        refusals.and_then(|all| all.into_iter().next()).map_or(Ok(()), Err)
    }
}
