//! `afterok:12:13,singleton` and `after:12+5?afterany:14_2`.

use super::{Cause, choice, joined, number, positive};
use muster_model::{Dependencies, Dependency, DependencyKind as Kind, JobId, TimeLimit};
use std::fmt::{self, Display};

const KINDS: &[(&str, Kind)] = &[
    ("after", Kind::After { delay_seconds: 0 }),
    ("afterany", Kind::AfterAny),
    ("afterok", Kind::AfterOk),
    ("afternotok", Kind::AfterNotOk),
    ("aftercorr", Kind::AfterCorresponding),
    ("singleton", Kind::Singleton),
    // With no burst buffers, there is nothing to stage out after the end.
    ("afterburstbuffer", Kind::AfterAny),
];

pub fn parse(text: &str) -> Result<Dependencies, Cause> {
    let any = text.contains('?');
    if any && text.contains(',') {
        return Err("terms are joined by , (all of them) or by ? (any of them), but not by both".into());
    }
    // What a listing shows can be given back.
    let text = text.replace("(unfulfilled)", "").replace("(failed)", "");
    let mut terms = Vec::new();
    for group in text.split([',', '?']).filter(|&group| !group.is_empty() && group != "0") {
        // A bare id is an old spelling of afterany.
        let (kind, ids) = match group.split_once(':').unwrap_or((group, "")) {
            _ if group.starts_with(|c: char| c.is_ascii_digit()) => (Kind::AfterAny, group),
            (word, ids) => (choice(word, KINDS)?, ids),
        };
        match (kind, ids) {
            (Kind::Singleton, "") => {
                terms.push(Dependency { kind, job: JobId(0), task: None, failed: false })
            }
            (Kind::Singleton, _) => return Err("singleton takes no job id".into()),
            (_, "") => return Err(format!("{group:?} names no job").into()),
            _ => ids.split(':').try_for_each(|id| term(kind, id).map(|term| terms.push(term)))?,
        }
    }
    Ok(Dependencies { any, terms })
}

fn term(mut kind: Kind, mut id: &str) -> Result<Dependency, Cause> {
    if let (Kind::After { delay_seconds }, Some((job, delay))) = (&mut kind, id.split_once('+')) {
        *delay_seconds = TimeLimit::parse_exact(delay)?.seconds().ok_or("a delay must have an end")?;
        id = job;
    }
    let (job, task) = id.split_once('_').unwrap_or((id, "*"));
    let task = (task != "*").then(|| number(task)).transpose()?;
    Ok(Dependency { kind, job: JobId(positive(job)?), task, failed: false })
}

/// With `status`, each term says whether it can still be met.
pub fn show(dependencies: &Dependencies, status: bool) -> impl Display {
    let terms = dependencies.terms.iter().map(move |term| {
        fmt::from_fn(move |f| {
            f.write_str(KINDS.iter().find(|(_, kind)| *kind == term.kind).map_or("after", |(word, _)| word))?;
            if term.kind != Kind::Singleton {
                write!(f, ":{}", term.job)?;
            }
            if let Some(task) = term.task {
                write!(f, "_{task}")?;
            }
            if let Kind::After { delay_seconds: seconds @ 1.. } = term.kind {
                write!(f, "+{}", seconds.div_ceil(60))?;
            }
            match (status, term.failed) {
                (false, _) => Ok(()),
                (true, false) => f.write_str("(unfulfilled)"),
                (true, true) => f.write_str("(failed)"),
            }
        })
    });
    joined(terms, if dependencies.any { "?" } else { "," })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dependencies_read_back_as_they_are_shown() {
        for (text, shown) in [
            ("afterok:1:2_3,singleton", "afterok:1,afterok:2_3,singleton"),
            ("after:1+5?AfterCorr:2_*", "after:1+5?aftercorr:2"),
            ("7", "afterany:7"),
        ] {
            let read = parse(text).unwrap();
            assert_eq!(show(&read, false).to_string(), shown);
            assert_eq!(parse(&show(&read, true).to_string()).as_ref(), Ok(&read));
        }
        for text in
            ["afterok", "afterok:", "afterok:x", "whenever:1", "afterok:1,after:2?after:3", "afterok:1+5"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
