//! The output of `sacct -P` or `-p`, from Slurm or from Muster.

use super::{Counts, Trace};
use muster_model::TimeLimit;

/// A note or two may stand above the header.
const HEADER_WITHIN: usize = 10;
const DELIMITERS: [char; 3] = ['|', '\t', ';'];

const SUBMIT: &[&str] = &["Submit", "Eligible"];
const RUN: &[&str] = &["ElapsedRaw", "Elapsed", "End"];
const CPUS: &[&str] = &["AllocCPUS", "NCPUS", "AllocTRES", "ReqCPUS", "ReqTRES"];

pub struct Header {
    line: usize,
    delimiter: char,
    names: Vec<String>,
}

fn cells(line: &str, delimiter: char) -> impl Iterator<Item = &str> {
    line.split(delimiter).map(|cell| cell.trim().trim_matches('"'))
}

/// None if the text is not from sacct.
pub fn find_header<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> Option<Result<Header, String>> {
    let header = lines.take(HEADER_WITHIN).find_map(|(line, text)| {
        let headers = DELIMITERS.map(|delimiter| Header {
            line,
            delimiter,
            names: cells(text, delimiter).map(String::from).collect(),
        });
        headers.into_iter().find(|header| {
            header.names.len() > 1
                && ["JobID", "JobIDRaw", "Submit"].iter().any(|name| header.position(name).is_some())
        })
    })?;
    let missing = [SUBMIT, RUN, CPUS]
        .into_iter()
        .find(|names| names.iter().all(|name| header.position(name).is_none()));
    Some(missing.map_or(Ok(header), |names| {
        Err(format!("it has no column {}; use sacct -aXP -o JobID,User,Account,Partition,Submit,Start,Elapsed,Timelimit,AllocTRES,State", names.join(" or ")))
    }))
}

impl Header {
    fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| known.eq_ignore_ascii_case(name))
    }
}

pub fn read<'a>(trace: &mut Trace, header: Header, lines: impl Iterator<Item = (usize, &'a str)>) {
    for (line, text) in lines.filter(|&(line, _)| line > header.line) {
        let row = Row { header: &header, cells: cells(text, header.delimiter).collect() };
        // A step is part of its job's row, and files that are joined repeat the header.
        let is_step = row.get(&["JobID", "JobIDRaw"]).is_some_and(|id| id.contains('.'));
        if !is_step
            && row.cells != header.names
            && let Err(problem) = row.add_to(trace, line)
        {
            trace.skipped.add(problem, || format!("line {line}"));
        }
    }
}

struct Row<'a> {
    header: &'a Header,
    cells: Vec<&'a str>,
}

/// A number that may have a fraction and one of K, M, G, T and P, each 1,024 times the last.
fn count(text: &str) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = ["", "K", "M", "G", "T", "P"].iter().position(|known| known.eq_ignore_ascii_case(unit))?;
    number
        .parse::<f64>()
        .ok()
        .filter(|&number| number >= 0.0)
        .map(|number| number * 1024f64.powi(power as i32))
}

/// The log names no zone, so its times are taken as they stand.
fn time(text: &str) -> Result<u64, &'static str> {
    let civil = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok()?.as_second().try_into().ok();
    let seconds = text.parse::<u32>().ok().map(u64::from).or_else(|| civil().filter(|_| text.contains(':')));
    seconds.ok_or("with a time that is neither YYYY-MM-DDTHH:MM:SS nor seconds since the epoch")
}

impl Row<'_> {
    /// The first of these columns that has a value.
    fn get(&self, names: &[&str]) -> Option<&str> {
        let mut values = names.iter().filter_map(|name| self.cells.get(self.header.position(name)?).copied());
        values.find(|value| !["", "None", "Unknown"].iter().any(|absent| absent.eq_ignore_ascii_case(value)))
    }

    fn resource(&self, name: &str) -> Option<f64> {
        let mut items =
            self.get(&["AllocTRES", "ReqTRES"])?.split(',').filter_map(|item| item.split_once('='));
        count(items.find(|(known, _)| known.trim().eq_ignore_ascii_case(name))?.1)
    }

    fn seconds(&self, start: Option<u64>) -> Result<u32, &'static str> {
        let seconds = match (self.get(&["ElapsedRaw"]), self.get(&["Elapsed"]), start.zip(self.get(&["End"])))
        {
            (Some(raw), ..) => raw.parse().ok(),
            (_, Some(elapsed), _) => TimeLimit::parse_exact(elapsed)
                .ok()
                .filter(|_| elapsed.contains(':'))
                .and_then(TimeLimit::seconds),
            (.., Some((start, end))) => {
                time(end)?.checked_sub(start).and_then(|seconds| seconds.try_into().ok())
            }
            _ => None,
        };
        seconds.ok_or("with no run time")
    }

    fn add_to(&self, trace: &mut Trace, line: usize) -> Result<(), &'static str> {
        let unnamed = self.header.names.iter().rev().take_while(|name| name.is_empty()).count();
        let is_cut = self.cells.len() + unnamed < self.header.names.len() && self.header.delimiter != '\t';
        if is_cut || self.cells.iter().skip(self.header.names.len() - unnamed).any(|cell| !cell.is_empty()) {
            return Err("with another number of fields than the header");
        }
        let state = self.get(&["State"]).unwrap_or("").to_ascii_uppercase();
        if ["PENDING", "RUNNING", "SUSPENDED"].contains(&&*state) {
            return Err("that had not finished");
        }
        let start = self.get(&["Start"]).map(time).transpose()?;
        if start.is_none() && self.header.position("Start").is_some() {
            return Err("that never started");
        }
        // Dependencies and holds are not in the log, so a job arrives when it was free of them.
        let submit = time(self.get(&["Eligible", "Submit"]).ok_or("with no time of submission")?)?;
        let seconds = self.seconds(start)?;
        let cpus = self
            .get(&["AllocCPUS", "NCPUS"])
            .and_then(count)
            .or(self.resource("cpu"))
            .or(self.get(&["ReqCPUS"]).and_then(count));
        let limit = self
            .get(&["Timelimit", "TimelimitRaw"])
            .filter(|limit| !limit.eq_ignore_ascii_case("Partition_Limit"));
        let limit = limit
            .map(TimeLimit::parse_exact)
            .transpose()
            .map_err(|_| "with a time limit that cannot be read")?;
        let text = |name| self.get(&[name]).map(String::from);
        let counts = Counts {
            cpus: cpus.map(|cpus| cpus as u32).filter(|&cpus| cpus > 0).ok_or("with no CPUs")?,
            time_limit: limit.map_or(0, |limit| limit.0),
            nodes: self
                .get(&["NNodes", "AllocNodes"])
                .and_then(count)
                .or(self.resource("node"))
                .map(|nodes| nodes as u32)
                .filter(|&nodes| nodes > 0),
            memory_mib: self.resource("mem").map_or(0, |bytes| bytes as u64 >> 20),
            gpus: self.resource("gres/gpu").map_or(0, |gpus| gpus as u64),
            partition: text("Partition"),
            account: text("Account"),
            qos: text("QOS"),
        };
        trace.add(line, self.get(&["User", "UID"]).unwrap_or("unknown"), (submit, start, seconds), counts);
        Ok(())
    }
}
