//! Where a batch script reads and writes, and the notice that it finds there when it is stopped.

use crate::spelling::date;
use muster_model::{Job, JobSpec, StopCause, Timestamp};
use std::fmt::Write;
use std::path::{Path, PathBuf};

/// What Slurm gives for `%a` where there is no one index.
const NO_TASK: u32 = u32::MAX - 1;
const WIDEST_PADDING: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobFiles {
    pub stdin: PathBuf,
    pub stdout: PathBuf,
    /// The same as `stdout` unless the job names another.
    pub stderr: PathBuf,
}

pub fn paths(job: &Job, spec: &JobSpec, node: &str) -> JobFiles {
    let request = &spec.request;
    let path = |pattern: &str| match pattern.eq_ignore_ascii_case("none") {
        true => PathBuf::from("/dev/null"),
        false => {
            Path::new(request.work_dir.as_deref().unwrap_or("/")).join(expand(pattern, job, spec, node, None))
        }
    };
    let default = if job.array.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
    let stdout = path(request.stdout.as_deref().unwrap_or(default));
    JobFiles {
        stdin: path(request.stdin.as_deref().unwrap_or("none")),
        stderr: request.stderr.as_deref().map_or_else(|| stdout.clone(), path),
        stdout,
    }
}

/// One task of a step.
#[derive(Clone, Copy)]
pub(crate) struct Task {
    pub step: u32,
    pub node_id: usize,
    pub rank: u32,
}

/// For a batch script, `of` is None.
pub(crate) fn expand(pattern: &str, job: &Job, spec: &JobSpec, node: &str, of: Option<Task>) -> String {
    if pattern.contains('\\') {
        return pattern.replace('\\', "");
    }
    let (mut name, mut rest) = (String::with_capacity(pattern.len() + 16), pattern);
    while let Some((before, after)) = rest.split_once('%') {
        name.push_str(before);
        let symbol = after.trim_start_matches(|c: char| c.is_ascii_digit());
        let width = after[..after.len() - symbol.len()].parse().unwrap_or(0).min(WIDEST_PADDING);
        let task = job.task().unwrap_or(NO_TASK);
        let _ = match symbol.as_bytes().first() {
            Some(b'%') => name.write_char('%'),
            Some(b'A') => write!(name, "{:0width$}", job.array.as_ref().map_or(job.id, |array| array.job).0),
            Some(b'a') => write!(name, "{task:0width$}"),
            Some(b'b') => write!(name, "{:0width$}", task % 10),
            Some(b'J') if let Some(of) = of => write!(name, "{:0width$}.{}", job.id.0, of.step),
            Some(b's') if let Some(of) = of => write!(name, "{:0width$}", of.step),
            Some(b'j' | b'J') => write!(name, "{:0width$}", job.id.0),
            Some(b'n') => write!(name, "{:0width$}", of.map_or(0, |of| of.node_id)),
            Some(b't') => write!(name, "{:0width$}", of.map_or(0, |of| of.rank)),
            Some(b'r') => write!(name, "{:0width$}", job.attempt),
            Some(b'N') => name.write_str(node.split('.').next().unwrap_or(node)),
            Some(b's') => name.write_str("batch"),
            Some(b'u') => name.write_str(&spec.owner.name),
            Some(b'x') => name.write_str(spec.request.name.as_deref().unwrap_or_default()),
            _ => {
                name.push('%');
                rest = after;
                continue;
            }
        };
        rest = &symbol[1..];
    }
    name + rest
}

/// The line, without its end, for the error file of a job that is stopped.
pub fn stop_notice(job: &Job, node: &str, cause: StopCause, at: Timestamp) -> Option<String> {
    Some(format!("musterd: error: {}", cancelled(format_args!("JOB {}", job.id), node, cause, at)?))
}

pub(crate) fn cancelled(
    what: std::fmt::Arguments,
    node: &str,
    cause: StopCause,
    at: Timestamp,
) -> Option<String> {
    let why = match cause {
        StopCause::Finished => return None,
        StopCause::Cancelled => "",
        StopCause::TimeLimit => " DUE TO TIME LIMIT",
        StopCause::Requeued => " DUE TO JOB REQUEUE",
        StopCause::NodeFailure => " DUE TO NODE FAILURE",
    };
    Some(format!("*** {what} ON {node} CANCELLED AT {}{why} ***", date::standard(at)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use muster_model::{ArrayPart, JobId, TaskSet};

    #[test]
    fn patterns_are_expanded_beneath_the_work_directory() {
        let array = ArrayPart { job: JobId(7), tasks: TaskSet::single(12), throttle: None };
        let job = Job { id: JobId(9), array: Some(array), ..Default::default() };
        let mut spec = JobSpec::default();
        (spec.request.work_dir, spec.request.name) = (Some("/w%j".into()), Some("fit%j".into()));
        let files = paths(&job, &spec, "n1");
        assert_eq!((files.stdin, &files.stderr), ("/dev/null".into(), &files.stdout));
        assert_eq!(files.stdout, Path::new("/w%j/slurm-7_12.out"));
        for (pattern, name) in [
            ("%x-%N.%4j.%3a%%", "fit%j-n1.0009.012%"),
            ("a\\%j", "a%j"),
            ("%é%5", "%é%5"),
            ("%99b", "0000000002"),
        ] {
            assert_eq!(expand(pattern, &job, &spec, "n1.lab", None), name);
        }
    }
}
