//! The Standard Workload Format of the Parallel Workloads Archive.

use super::{Counts, Trace};

const FIELDS: usize = 18;
/// The positions of the fields that are read. -1 is unknown in any.
const SUBMIT: usize = 1;
const WAIT: usize = 2;
const RUN: usize = 3;
const GIVEN_CPUS: usize = 4;
const ASKED_CPUS: usize = 7;
const LIMIT: usize = 8;
const STATUS: usize = 10;
const USER: usize = 11;

pub fn read<'a>(trace: &mut Trace, lines: impl Iterator<Item = (usize, &'a str)>) {
    let (mut epoch, mut nodes, mut fields) = (0, None, Vec::new());
    for (line, text) in lines {
        if let Some(comment) = text.strip_prefix([';', '#']) {
            let (key, value) = comment.split_once(':').unwrap_or_default();
            let number = value.split_whitespace().next().and_then(|word| word.parse::<u32>().ok());
            match &*key.trim().to_ascii_lowercase() {
                "maxprocs" => trace.cpus = number,
                "maxnodes" => nodes = number,
                "unixstarttime" => epoch = number.unwrap_or(0).into(),
                _ => {}
            }
            continue;
        }
        fields.clear();
        fields.extend(text.split_whitespace());
        if let Err(problem) = row(trace, line, &fields, epoch) {
            trace.skipped.add(problem, || format!("line {line}"));
        }
    }
    trace.cpus = trace.cpus.or(nodes);
}

fn row(trace: &mut Trace, line: usize, fields: &[&str], epoch: u64) -> Result<(), &'static str> {
    if fields.len() != FIELDS {
        return Err("without 18 fields");
    }
    let number = |at: usize| match fields[at].parse::<f64>() {
        Ok(value) if value < 0.0 => Ok(None),
        Ok(value) if value < f64::from(u32::MAX) => Ok(Some(value.round() as u32)),
        _ => Err("with a field that is not a number in range"),
    };
    let submit = epoch + u64::from(number(SUBMIT)?.ok_or("with no time of submission")?);
    let seconds = number(RUN)?.ok_or("with no run time")?;
    match number(STATUS)? {
        Some(2..=4) => return Err("that are parts of a job which has a row of its own"),
        Some(5) if seconds == 0 => return Err("cancelled before they started"),
        _ => {}
    }
    let cpus = [number(ASKED_CPUS)?, number(GIVEN_CPUS)?].into_iter().flatten().find(|&cpus| cpus > 0);
    let counts = Counts {
        cpus: cpus.ok_or("with no processors")?,
        time_limit: number(LIMIT)?.unwrap_or(0),
        ..Counts::default()
    };
    let start = number(WAIT)?.map(|wait| submit + u64::from(wait));
    trace.add(line, fields[USER], (submit, start, seconds), counts);
    Ok(())
}
