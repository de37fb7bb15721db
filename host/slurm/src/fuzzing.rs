//! The private parsers, for `cluster-tests/parsers`. Each says whether it took the text, and panics if
//! what it read does not survive being shown and read again.

use crate::spelling::{array, date, dependency, gres, signal, size, tres, words};
use muster_model::{Job, JobRequest, JobSpec, Per};

pub fn size(text: &str) -> bool {
    let _ = (size::count(text), size::Units::parse(text));
    let Ok(mib) = size::parse_mib(text) else { return false };
    // One byte more than the largest size that can be written still rounds up.
    if mib < 1 << 44 {
        assert_eq!(size::parse_mib(&size::mib(mib, size::Units::Unconverted).to_string()), Ok(mib));
    }
    true
}

pub fn date(text: &str) -> bool {
    let shown = |tense| date::parse(text, tense).map(|time| date::show(Some(time), "").to_string());
    [shown(date::Tense::Past).is_ok(), shown(date::Tense::Future).is_ok(), crate::past_time(text).is_ok()]
        .contains(&true)
}

pub fn array(text: &str) -> bool {
    array::split_ids(text).for_each(|id| drop(array::step(id)));
    let Ok(asked) = array::parse(text) else { return false };
    let again = array::parse(&array::exact(&asked.tasks)).expect("what was shown").tasks;
    assert_eq!(
        (again.len(), again.first(), again.last()),
        (asked.tasks.len(), asked.tasks.first(), asked.tasks.last())
    );
    if again.len() < 10_000 {
        assert!(again.iter().eq(asked.tasks.iter()) && again.iter().is_sorted_by(|a, b| a < b));
    }
    true
}

pub fn dependency(text: &str) -> bool {
    let Ok(read) = dependency::parse(text) else { return false };
    // A delay is shown in whole minutes, which may be one too many to be read.
    if let Ok(again) = dependency::parse(&dependency::show(&read, true).to_string()) {
        assert_eq!(dependency::show(&again, false).to_string(), dependency::show(&read, false).to_string());
    } else {
        assert!(text.contains('+'));
    }
    true
}

pub fn gres(text: &str) -> bool {
    let _ = (gres::parse_gpus(text, Per::Job), gres::parse_licenses(text));
    let Ok(all) = gres::parse(text, Per::Node) else { return false };
    assert!(all.iter().all(|gres| gres.count > 0 && !gres.name.is_empty()));
    let request = JobRequest { gres: Some(all), ..JobRequest::default() };
    if let Some(shown) = gres::requested(&request, Per::Node) {
        assert_eq!(gres::parse(&shown.to_string(), Per::Node).ok().as_ref(), request.gres.as_ref());
    }
    true
}

pub fn tres(text: &str) -> bool {
    let counts = tres::parse(text)
        .map(|pairs| tres::show(pairs.iter().filter_map(|(resource, count)| Some((resource, (*count)?)))));
    counts.is_ok() | tres::parse_weights(text).is_ok()
}

/// Signals, states and modes.
pub fn word(text: &str) -> bool {
    signal::parse(text).is_ok()
        | signal::warning(text).is_ok()
        | words::parse_states(text).is_ok()
        | words::parse_preempt_mode(text).is_ok()
}

pub fn file_pattern(text: &str) -> bool {
    let task = crate::job_files::Task { step: 1, node_id: 2, rank: 3 };
    for of in [None, Some(task)] {
        let name = crate::job_files::expand(text, &Job::default(), &JobSpec::default(), "n1.lab", of);
        assert!(name.len() <= 6 * text.len() && (name == text || text.contains(['%', '\\'])));
    }
    true
}

/// `salloc` reads its command line with the same code.
pub fn srun(args: Vec<String>) -> bool {
    crate::srun::rehearse(args).is_ok()
}

/// Whether the command would list for ever.
pub fn iterates(command: &str, args: Vec<String>) -> bool {
    let mut listings = crate::ALL.into_iter().filter(|known| known.name == command);
    listings.any(|known| {
        known.all_options().any(|opt| opt.name() == "iterate")
            && known.parse(args.clone()).is_ok_and(|given| given.has("iterate"))
    })
}

/// A use of each option and key that a command has, since a fuzzer is slow to guess long words.
pub fn vocabulary(command: &str) -> Vec<String> {
    let mut all = Vec::new();
    for known in crate::ALL.into_iter().filter(|known| known.name == command) {
        all.extend(
            known
                .all_options()
                .map(|opt| format!("--{}{}", opt.name(), if opt.allows_value() { "=1" } else { "" })),
        );
        all.extend(known.words.iter().flat_map(|(_, table)| *table).map(|opt| format!("{}=1", opt.name())));
    }
    all
}
