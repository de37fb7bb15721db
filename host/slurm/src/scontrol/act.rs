//! The commands that act on jobs.

use super::{Session, too_few};
use crate::cli::{Failure, Opt, Outcome, users};
use crate::job_row::JobRow;
use crate::listing::{self, Text};
use crate::spelling::size::Units;
use crate::spelling::{date, strip_prefix_in_any_case, words};
use crate::step_row::Named;
use muster_model::{JobAction, JobFilter, JobRef, JobState};
use muster_wire::Request;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

const LONGEST_POLL: Duration = Duration::from_secs(1);

pub fn jobs_named<'a>(lists: impl IntoIterator<Item = &'a str>) -> Result<Vec<JobRef>, Failure> {
    let named = Named::read(lists)?;
    match named.0.iter().find_map(|(job, step)| Some((job.id, (*step)?))) {
        Some((job, step)) => Err(Failure::error(format!("Invalid job id: {job}.{step}"))
            .because("this takes a job, and not a step")),
        None => Ok(named.jobs()),
    }
}

fn one_job(verb: &str, id: Option<&String>) -> Result<JobRef, Failure> {
    jobs_named(id.map(String::as_str))?.pop().ok_or_else(|| too_few(verb))
}

impl Session {
    pub fn act_on(&mut self, verb: &Opt, arguments: &[String], action: JobAction) -> Outcome {
        let mut jobs = JobFilter::default();
        for argument in arguments {
            let value_of =
                |keys: [&str; 2]| keys.into_iter().find_map(|key| strip_prefix_in_any_case(argument, key));
            match value_of(["JobName=", "Name="]) {
                Some(name) => jobs.names.push(name.into()),
                None => jobs.jobs.extend(jobs_named([value_of(["JobId=", "Job="]).unwrap_or(argument)])?),
            }
        }
        if jobs == JobFilter::default() {
            return Err(too_few(verb.name()));
        }
        self.act(jobs, action)
    }

    /// Fails if any job refuses, after each has had its say.
    pub fn act(&mut self, mut jobs: JobFilter, action: JobAction) -> Outcome {
        let by_name = jobs.jobs.is_empty();
        if by_name && jobs.uids.is_empty() && users::me() != 0 {
            jobs.uids.push(users::me());
        }
        let acted = self.daemon.act(jobs, action)?;
        if by_name && acted.changed == 0 && acted.refused.is_empty() {
            return Err(
                Failure::bare("Invalid job id specified").because("no job of that name could be changed")
            );
        }
        let codes = acted.refused.into_iter().map(|(job, refusal)| {
            Failure::bare(format_args!("{} for job {job}", words::refusal(refusal.code)))
                .because(refusal.detail)
                .report()
        });
        codes.max().map_or(Ok(()), |code| Err(Failure::Exit(code)))
    }

    pub fn write_script(&mut self, arguments: &[String]) -> Outcome {
        let (what, rest) = arguments.split_first().ok_or_else(|| too_few("write"))?;
        if strip_prefix_in_any_case("batch_script", what).is_none() {
            return Err(Failure::error(format!(
                "write {what} is not supported: only batch_script can be written"
            )));
        }
        let job = one_job("write", rest.first())?;
        let (id, file) = (job.id, rest.get(1).cloned().unwrap_or_else(|| format!("slurm-{}.sh", job.id)));
        self.daemon.lead = "job script retrieval failed: ";
        let script = self.daemon.script(job)?;
        if file == "-" {
            return listing::print(&script);
        }
        let opened = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&file);
        let written = opened.and_then(|mut file| file.write_all(&script));
        written.map_err(|error| Failure::error(format!("failed to write {file}: {error}")))?;
        Text::of_line(format_args!("batch script for job {id} written to {file}")).print()
    }

    pub fn rows(&mut self, filter: JobFilter) -> Result<Vec<JobRow>, Failure> {
        self.daemon.lead = "slurm_load_jobs error: ";
        let context = self.daemon.context(true, Units::Fitting)?;
        self.daemon.jobs(&Request::Jobs(filter), &context)
    }

    pub fn wait_for_start(&mut self, arguments: &[String]) -> Outcome {
        let filter =
            JobFilter { jobs: vec![one_job("wait_job", arguments.first())?], ..JobFilter::default() };
        let mut pause = Duration::from_millis(10);
        loop {
            let rows = self.rows(filter.clone())?;
            if rows.iter().any(JobRow::has_started) {
                return Ok(());
            }
            if rows.iter().all(|row| row.job.state.is_finished()) {
                return Err(Failure::error("The job ended without starting"));
            }
            std::thread::sleep(pause);
            pause = LONGEST_POLL.min(2 * pause);
        }
    }

    pub fn completing(&mut self) -> Outcome {
        let mut text = Text::default();
        for row in self.rows(JobFilter { states: vec![JobState::Completing], ..JobFilter::default() })? {
            let end = date::show(row.job.end, "Unknown");
            text.line(format_args!(
                "JobId={} EndTime={end} Nodes(COMPLETING)={}",
                row.job.id,
                row.node_list()
            ));
        }
        text.print()
    }
}
