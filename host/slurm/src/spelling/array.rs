//! Array indices, and the ids of jobs, tasks and steps.

use super::{Cause, joined, number, positive};
use muster_model::{ArrayPart, ArrayRequest, JobId, JobRef, TaskRange, TaskSet};
use std::fmt::Write;
use std::sync::LazyLock;

/// The longest list of tasks that is shown in full.
static LONGEST: LazyLock<usize> =
    LazyLock::new(|| match std::env::var("SLURM_BITSTR_LEN").ok().and_then(|text| text.parse().ok()) {
        Some(0) => usize::MAX,
        given => given.unwrap_or(64).max(4),
    });

/// `1-7:3,10%2`, with or without brackets.
pub fn parse(text: &str) -> Result<ArrayRequest, Cause> {
    let text = text.replace(['[', ']'], "");
    let (list, throttle) = text.split_once('%').map_or((&*text, None), |(list, n)| (list, Some(n)));
    let range = |item: &str| -> Result<TaskRange, Cause> {
        let (span, step) = item.trim().split_once(':').unwrap_or((item.trim(), "1"));
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        Ok(TaskRange { first: number(first)?, last: number(last)?, step: positive(step)? })
    };
    let ranges = list.trim_end_matches(',').split(',').map(range).collect::<Result<Vec<_>, _>>()?;
    let throttle = throttle.map(number).transpose()?.filter(|&most| most > 0);
    Ok(ArrayRequest { tasks: ranges.try_into()?, throttle })
}

/// The tasks and the throttle, folded and cut short as Slurm's listings have them.
pub fn show(array: &ArrayPart) -> String {
    let mut text = fold(&array.tasks, *LONGEST);
    if let Some(throttle) = array.throttle {
        let _ = write!(text, "%{throttle}");
    }
    text
}

/// Every range, with its step.
pub fn exact(tasks: &TaskSet) -> String {
    let spell = |&TaskRange { first, last, step }| match step {
        _ if first == last => format!("{first}"),
        1 => format!("{first}-{last}"),
        _ => format!("{first}-{last}:{step}"),
    };
    joined(tasks.ranges().iter().map(spell), ",").to_string()
}

/// Slurm shows a step only where one long stride is the whole set.
fn fold(tasks: &TaskSet, longest: usize) -> String {
    if matches!(tasks.ranges(), [only] if only.last - only.first > 10 && tasks.len() > 5) {
        return exact(tasks);
    }
    let runs = tasks.ranges().iter().flat_map(|&TaskRange { first, last, step }| {
        let starts = (first..=if step == 1 { first } else { last }).step_by(step as usize);
        starts.map(move |start| (start, if step == 1 { last } else { start }))
    });
    let mut text = super::ranges(runs.take(longest));
    if text.len() >= longest {
        text.truncate(longest - 4);
        text.push_str("...");
    }
    text
}

/// `12`, `12_3`, `12_[3-5]` or `12+1`.
pub fn job(text: &str) -> Result<JobRef, Cause> {
    let (id, rest) = text.split_at(text.find(['_', '+']).unwrap_or(text.len()));
    let tasks = rest.strip_prefix('_').filter(|&tasks| tasks != "*").map(parse).transpose()?;
    let het_offset = rest.strip_prefix('+').map(number).transpose()?;
    Ok(JobRef { id: JobId(positive(id)?), tasks: tasks.map(|array| array.tasks), het_offset })
}

/// A job, and the step named after a dot.
pub fn step(text: &str) -> Result<(JobRef, Option<&str>), Cause> {
    let (id, step) = text.split_once('.').map_or((text, None), |(id, step)| (id, Some(step)));
    Ok((job(id)?, step))
}

/// Splits at the commas and spaces that are outside brackets.
pub fn split_ids(text: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let ends = move |c: char| {
        inside = (inside || c == '[') && c != ']';
        !inside && (c == ',' || c.is_whitespace())
    };
    text.split(ends).filter(|id| !id.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrays_fold_as_slurm_folds_them() {
        for (text, folded) in [
            ("[0-4]", "0-4"),
            ("1-11:2", "1,3,5,7,9,11"),
            ("500-17000:1000%26", "500-16500:1000"),
            ("7-19:4,1-3", "1-3,7,11,15,19"),
            ("0,1,3-9999999:2", "0-1,3,5,7,9,11,1..."),
        ] {
            assert_eq!(fold(&parse(text).unwrap().tasks, 20), folded);
        }
        for text in ["", "5-1", "one", "1-5:0", "1-5%x", "1-", "1-999999999999"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_list_of_ids_keeps_the_commas_of_its_arrays() {
        let ids: Vec<_> = split_ids("1,2_[3,5] 4+1.batch").map(|id| step(id).unwrap()).collect();
        assert_eq!(ids[0], (JobId(1).into(), None));
        assert_eq!(exact(ids[1].0.tasks.as_ref().unwrap()), "3,5");
        assert_eq!((ids[2].0.het_offset, ids[2].1), (Some(1), Some("batch")));
    }
}
