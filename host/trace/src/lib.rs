//! Logs of jobs: the Standard Workload Format, and the output of `sacct`.

mod sacct;
mod swf;

use muster_model::{JobRequest, User};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// What a job asked for. It is shared, since most jobs are like some other.
#[derive(Debug, PartialEq)]
pub enum Asked {
    Counts(Counts),
    Request(Box<JobRequest>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Counts {
    pub cpus: u32,
    pub time_limit: u32,
    pub nodes: Option<u32>,
    pub memory_mib: u64,
    pub gpus: u64,
    pub partition: Option<String>,
    pub account: Option<String>,
    pub qos: Option<String>,
}

pub struct TraceJob {
    /// In seconds since the epoch.
    pub submit: u64,
    /// When it really started, if the log says.
    pub logged_start: Option<u64>,
    pub seconds: u32,
    /// Among the trace's users.
    pub user: usize,
    pub asked: Arc<Asked>,
}

/// How many rows there are of each kind, and where the first is.
#[derive(Clone, Debug, Default)]
pub struct Tallies(pub BTreeMap<String, (u64, String)>);

impl Tallies {
    pub fn add(&mut self, kind: &str, first: impl FnOnce() -> String) {
        self.0.entry(kind.into()).or_insert_with(|| (0, first())).0 += 1;
    }

    pub fn total(&self) -> u64 {
        self.0.values().map(|(count, _)| count).sum()
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(kind, (count, first))| format!("{count} {kind} (first: {first})"))
    }
}

#[derive(Default)]
pub struct Trace {
    /// In order of submission.
    pub jobs: Vec<TraceJob>,
    pub users: Vec<User>,
    pub skipped: Tallies,
    /// Rows that are used, with something assumed.
    pub mended: Tallies,
    /// The machine's size, if the log gives it.
    pub cpus: Option<u32>,
    user_positions: HashMap<String, usize>,
    shared: HashMap<Counts, Arc<Asked>>,
}

impl Trace {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.contains('\0') {
            return Err("it is not plain text in UTF-8".into());
        }
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r')));
        let lines = lines.map(|(number, line)| (number, line.trim())).filter(|(_, line)| !line.is_empty());
        let mut trace = Self::default();
        match sacct::find_header(lines.clone()) {
            Some(header) => sacct::read(&mut trace, header?, lines),
            None => swf::read(&mut trace, lines),
        }
        trace.finish().map_err(|reason| format!("{reason}. A trace is in the Standard Workload Format, or comes from `sacct -P` with its header"))
    }

    pub fn finish(mut self) -> Result<Self, String> {
        if self.jobs.is_empty() {
            return Err(["it has no job that can be used".into()]
                .into_iter()
                .chain(self.skipped.lines())
                .collect::<Vec<_>>()
                .join("; "));
        }
        self.jobs.sort_by_key(|job| job.submit);
        Ok(self)
    }

    pub fn user(&mut self, name: &str) -> usize {
        self.user_positions.get(name).copied().unwrap_or_else(|| {
            let uid = 1000 + self.users.len() as u32;
            self.users.push(User { uid, gid: uid, name: name.into() });
            self.user_positions.insert(name.into(), self.users.len() - 1);
            self.users.len() - 1
        })
    }

    /// A job with no limit in the log is taken to have asked for exactly its run time.
    fn add(&mut self, line: usize, user: &str, times: (u64, Option<u64>, u32), mut counts: Counts) {
        let (submit, logged_start, seconds) = times;
        if counts.time_limit == 0 {
            self.mended
                .add("with no time limit, for which the run time stands in", || format!("line {line}"));
            counts.time_limit = seconds.max(1);
        }
        let asked = self
            .shared
            .entry(counts)
            .or_insert_with_key(|counts| Arc::new(Asked::Counts(counts.clone())))
            .clone();
        let user = self.user(user);
        self.jobs.push(TraceJob { submit, logged_start, seconds, user, asked });
    }

    /// The most CPUs that were in use at once, if the log has starts.
    pub fn peak_cpus(&self) -> Option<u32> {
        let mut steps = Vec::new();
        for job in &self.jobs {
            if let (Some(start), Asked::Counts(Counts { cpus, .. })) = (job.logged_start, &*job.asked) {
                steps.extend([
                    (start, i64::from(*cpus)),
                    (start + u64::from(job.seconds.max(1)), -i64::from(*cpus)),
                ]);
            }
        }
        steps.sort_unstable();
        let in_use = steps.into_iter().scan(0, |sum, (_, step)| Some(*sum + step).inspect(|&new| *sum = new));
        in_use.max()?.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(trace: &Trace) -> Vec<(u64, u32, &str, u32, u32)> {
        let job = |job: &TraceJob| match &*job.asked {
            Asked::Counts(counts) => {
                (job.submit, job.seconds, &*trace.users[job.user].name, counts.cpus, counts.time_limit)
            }
            Asked::Request(_) => panic!("a file has no whole requests"),
        };
        trace.jobs.iter().map(job).collect()
    }

    #[test]
    fn a_standard_log_is_sorted_and_its_bad_rows_are_counted() {
        let rest = "-1 1 7 1 -1 -1 -1 -1 -1";
        let text = format!(
            "\u{feff}; maxnodes: 2\r\n; MaxProcs: 8\r\n; UnixStartTime: 100\r\n\r\n1 50 0 10 4 -1 -1 -1 60 {rest}\r\n\
             2\t5 0 20.0 2 -1 -1 3 -1 {rest}\r\n3 9 0 -1 2 -1 -1 2 60 {rest}\r\n4 9 0 5\r\n5 9 0 x 2 -1 -1 2 60 {rest}"
        );
        let trace = Trace::parse(&text).unwrap();
        assert_eq!(
            (trace.cpus, shown(&trace)),
            (Some(8), vec![(105, 20, "7", 3, 20), (150, 10, "7", 4, 60)])
        );
        assert_eq!((trace.skipped.total(), trace.mended.total()), (3, 1));
        assert!(trace.skipped.lines().any(|line| line == "1 with no run time (first: line 7)"));
    }

    #[test]
    fn sacct_output_is_read_in_any_order_of_columns() {
        let text = "jobid|User|Start|Submit|Elapsed|Timelimit|AllocTRES|State|\n\
            1|ann|1970-01-01T00:10:00|1970-01-01T00:01:00|1-00:00:01|2-00:00:00|billing=4,cpu=4,gres/gpu=2,mem=1.50G,node=1|COMPLETED|\n\
            1.batch||1970-01-01T00:10:00|1970-01-01T00:10:00|00:00:01||cpu=4|COMPLETED|\n\
            2|bo|None|1970-01-01T00:02:00|00:00:00|00:10:00||CANCELLED by 0|\n\
            3_1|bo|1970-01-01T00:11:00|1970-01-01T00:03:00|05:00|UNLIMITED|cpu=2K|FAILED|\n";
        let trace = Trace::parse(text).unwrap();
        assert_eq!(shown(&trace), [(60, 86_401, "ann", 4, 172_800), (180, 300, "bo", 2048, u32::MAX)]);
        assert!(matches!(
            &*trace.jobs[0].asked,
            Asked::Counts(Counts { memory_mib: 1536, gpus: 2, nodes: Some(1), .. })
        ));
        assert_eq!((trace.skipped.total(), trace.peak_cpus()), (1, Some(2052)));
    }

    #[test]
    fn a_file_that_cannot_be_used_says_why() {
        for (text, words) in
            [("", "no job"), ("JobID|State\n1|FAILED", "no column Submit"), ("a b c", "1 without 18 fields")]
        {
            assert!(Trace::parse(text).err().unwrap().contains(words), "{text}");
        }
    }
}
