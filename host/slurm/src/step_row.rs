//! Steps in listings. A step is shown as a job that has only the step's share, times and end.

use crate::cli::Failure;
use crate::job_row::JobRow;
use crate::spelling::{Cause, array, number};
use muster_model::{Allocation, Job, JobRef, JobState, NodeShare, Size, Step, StepShare};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepNumber {
    /// The batch script.
    Batch,
    /// Slurm's step for adopted processes. It can be named, and no job has one.
    Extern,
    Srun(u32),
}

#[derive(Clone)]
pub struct StepLabel {
    pub number: StepNumber,
    pub name: String,
}

/// The jobs and steps that lists of ids name.
#[derive(Default)]
pub struct Named(pub Vec<(JobRef, Option<StepNumber>)>);

impl StepNumber {
    fn parse(text: &str) -> Result<Self, Cause> {
        match text {
            "batch" => Ok(Self::Batch),
            "extern" | "interactive" => Ok(Self::Extern),
            _ => number(text).map(Self::Srun),
        }
    }
}

impl fmt::Display for StepNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Batch => f.write_str("batch"),
            Self::Extern => f.write_str("extern"),
            Self::Srun(number) => number.fmt(f),
        }
    }
}

impl Named {
    pub fn read<'a>(lists: impl IntoIterator<Item = &'a str>) -> Result<Self, Failure> {
        let parse = |id| {
            let (job, step) = array::step(id)?;
            Ok((job, step.map(StepNumber::parse).transpose()?))
        };
        let read = |id| {
            parse(id).map_err(|Cause(cause)| Failure::error(format!("Invalid job id: {id}")).because(cause))
        };
        lists.into_iter().flat_map(array::split_ids).map(read).collect::<Result<_, _>>().map(Self)
    }

    pub fn jobs(&self) -> Vec<JobRef> {
        self.0.iter().map(|(job, _)| job.clone()).collect()
    }

    /// Whether a row of a job that is named is to be shown. A bare id means the job and all its steps.
    pub fn includes(&self, row: &JobRow) -> bool {
        let mut names = self.0.iter();
        names.clone().all(|(_, step)| step.is_none())
            || names
                .any(|(job, step)| (step.is_none() || *step == row.step_number()) && job.selects(&row.job))
    }
}

impl JobRow {
    pub fn step_number(&self) -> Option<StepNumber> {
        self.step.as_ref().map(|label| label.number)
    }

    /// The batch script, if one ran as part of this record, and then each step that came with it.
    pub fn step_rows(&self) -> impl Iterator<Item = JobRow> {
        self.script_row().into_iter().chain(self.steps.iter().map(|step| self.srun_row(step)))
    }

    fn script_row(&self) -> Option<JobRow> {
        let job = &self.job;
        let leads = self.request().interactive.is_none() && job.het.is_none_or(|het| het.offset == 0);
        let first =
            self.shares().first().filter(|_| leads && (job.exit.is_some() || job.state.is_active()))?;
        let state = match self.accounted_state() {
            _ if job.state == JobState::Completing && job.exit.is_none() => JobState::Running,
            JobState::Timeout
            | JobState::NodeFail
            | JobState::Deadline
            | JobState::Preempted
            | JobState::Requeued => JobState::Cancelled,
            state => state,
        };
        let label = StepLabel { number: StepNumber::Batch, name: "batch".into() };
        let Job { start, end, exit, usage, suspended_ms, suspended_at, .. } = *job;
        let run = Job { state, start, end, exit, usage, suspended_ms, suspended_at, ..Job::default() };
        Some(self.with_step(label, vec![NodeShare { tasks: 1, ..first.clone() }], run))
    }

    fn srun_row(&self, step: &Step) -> JobRow {
        let share = |share: &StepShare| NodeShare {
            node: share.node.clone(),
            tasks: share.ranks.len() as u32,
            cpus: share.cpus(),
            memory_mib: share.memory_mib,
            gres: share.gres.clone(),
            ..NodeShare::default()
        };
        let label = StepLabel { number: StepNumber::Srun(step.id.number), name: step.name.clone() };
        let Step { state, start, end, exit, usage, cancelled_by, .. } = *step;
        let run = Job { state, start: Some(start), end, exit, usage, cancelled_by, ..Job::default() };
        self.with_step(label, step.nodes.iter().map(share).collect(), run)
    }

    /// `run` has the step's state and times.
    fn with_step(&self, label: StepLabel, nodes: Vec<NodeShare>, run: Job) -> JobRow {
        let size = Size {
            nodes: nodes.len() as u32,
            tasks: nodes.iter().map(|share| share.tasks).sum(),
            cpus: nodes.iter().map(|share| share.cpus).sum(),
            memory_mib: nodes.iter().map(|share| share.memory_mib).sum(),
        };
        let partition = self.partition_names().first().cloned().unwrap_or_default();
        let job = Job {
            id: self.job.id,
            array: self.job.array.clone(),
            het: self.job.het,
            attempt: self.job.attempt,
            submit: run.start.unwrap_or_default(),
            eligible: run.start,
            size,
            allocation: Some(Allocation { partition, nodes }),
            ..run
        };
        JobRow { step: Some(label), ..JobRow::new(job, self.spec.clone(), self.now, self.context.clone()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::listing::{Layout, Style, Text};
    use muster_model::Interactive;

    fn table(row: &JobRow, ids: &str) -> String {
        let style = Style::Delimited { delimiter: " ", trailing: false };
        let format = "JobID,JobName,State,ExitCode,NTasks,NCPUS,NodeList,TotalCPU";
        let (layout, mut text) =
            (Layout::table(format, crate::sacct::FIELDS, style).unwrap(), Text::default());
        let (named, rows) = (Named::read([ids]).unwrap(), [row.clone()].into_iter().chain(row.step_rows()));
        rows.filter(|row| named.includes(row)).for_each(|row| layout.write_row(&row, &mut text));
        text.as_str().into()
    }

    #[test]
    fn a_job_sums_up_its_script_and_steps_which_have_rows_of_their_own() {
        assert_eq!(
            table(&JobRow::sample(), "7"),
            "7 fit TIMEOUT 0:0  8 n[1-2] 00:03.000\n\
             7.batch batch CANCELLED 0:15 1 4 n1 00:01.000\n\
             7.0 solve FAILED 4:0 2 2 n2 00:02.000\n"
        );
    }

    #[test]
    fn an_id_with_a_step_means_only_that_step_and_an_interactive_job_has_no_script() {
        let mut row = JobRow::sample();
        assert!(table(&row, "7.0,8").starts_with("7.0 "));
        std::sync::Arc::make_mut(&mut row.spec).request.interactive = Some(Interactive::Attended);
        assert_eq!(table(&row, "7.batch"), "");
    }
}
