//! The events that `--mail-type` names.

use super::{Cause, choice, joined};
use muster_model::MailEvent::{self, *};
use std::fmt::Display;

const WORDS: &[(&str, &[MailEvent])] = &[
    ("BEGIN", &[Begin]),
    ("END", &[End]),
    ("FAIL", &[Fail]),
    ("REQUEUE", &[Requeue]),
    ("INVALID_DEPEND", &[InvalidDependency]),
    ("TIME_LIMIT", &[TimeLimit]),
    ("TIME_LIMIT_90", &[TimeLimitPercent(90)]),
    ("TIME_LIMIT_80", &[TimeLimitPercent(80)]),
    ("TIME_LIMIT_50", &[TimeLimitPercent(50)]),
    ("ARRAY_TASKS", &[ArrayTasks]),
    ("ALL", &[InvalidDependency, Begin, End, Fail, Requeue]),
    ("STAGE_OUT", &[]),
    ("NONE", &[]),
];

/// Adds the events of one word. `NONE` takes all away.
pub fn add(events: &mut Vec<MailEvent>, word: &str) -> Result<(), Cause> {
    if word.eq_ignore_ascii_case("NONE") {
        events.clear();
    }
    for event in choice(word, WORDS)? {
        if !events.contains(event) {
            events.push(*event);
        }
    }
    Ok(())
}

pub fn words(events: &[MailEvent]) -> impl Iterator<Item = &'static str> + Clone {
    events.iter().filter_map(|&event| Some(WORDS.iter().find(|(_, meant)| *meant == [event])?.0))
}

pub fn show(events: &[MailEvent]) -> impl Display {
    joined(words(events), ",")
}
