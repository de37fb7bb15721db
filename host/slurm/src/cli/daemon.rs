//! Calls to the daemon, with each refusal turned into Slurm's words.

use super::clusters::{self, Cluster};
use super::{Failure, Given, Outcome};
use crate::job_row::{Context, JobRow};
use crate::listing::Text;
use crate::spelling::size::Units;
use crate::step_row::Named;
use muster_model::{Acted, ClusterView, JobAction, JobFilter, JobPage, JobRef, JobState, RefusalCode};
use muster_wire::relay::Host;
use muster_wire::{Client, ClientError, Reply, Request};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

pub struct Daemon {
    client: Client,
    here: Option<Host>,
    /// If an option or a constraint has picked the cluster.
    pub chosen: Option<Cluster>,
    /// What Slurm prints before the words for a refusal.
    pub lead: &'static str,
}

impl Daemon {
    /// Connects at the first call, which it makes at once if `--clusters` must be checked. With several clusters, the
    /// whole command is run for each in turn, and this ends it.
    pub fn new(given: &Given, lead: &'static str) -> Result<Self, Failure> {
        let named = clusters::chosen(given);
        if named.len() > 1 {
            return Err(Failure::Exit(clusters::in_turn(given, &named)?));
        }
        let daemon = Self::to_submit(given, lead)?;
        if let Some(cluster) = daemon.chosen.as_ref().filter(|_| clusters::has_heading(given)) {
            Text::of_line(format_args!("CLUSTER: {}", cluster.name)).print()?;
        }
        Ok(daemon)
    }

    /// Among several clusters, [`Self::submit`] chooses.
    pub fn to_submit(given: &Given, lead: &'static str) -> Result<Self, Failure> {
        let mut daemon = Self::unchecked(lead)?;
        if let Ok([only]) = <[Cluster; 1]>::try_from(clusters::chosen(given)) {
            daemon.turn_to(only)?;
        }
        Ok(daemon)
    }

    pub(super) fn turn_to(&mut self, cluster: Cluster) -> Outcome {
        (self.client, self.here) = (cluster.client().map_err(Failure::error)?, None);
        let name = self.cluster(false)?.name;
        cluster.confirm(&name)?;
        self.chosen = Some(Cluster { name, ..cluster });
        Ok(())
    }

    pub fn unchecked(lead: &'static str) -> Result<Self, Failure> {
        Ok(Self { client: Client::from_env().map_err(Failure::error)?, here: None, chosen: None, lead })
    }

    pub fn split_off(&mut self) -> Client {
        self.client.split_off()
    }

    pub fn next(&mut self) -> Result<Reply, Failure> {
        let reply = self.client.next();
        settle(self.lead, reply)
    }

    pub fn call(&mut self, request: &Request) -> Result<Reply, Failure> {
        let reply = self.client.call(request);
        settle(self.lead, reply)
    }

    pub fn unexpected(&self) -> Failure {
        Failure::bare(format_args!("{}Unexpected message received", self.lead))
    }

    /// The local daemon, as other hosts reach it.
    pub fn here(&mut self) -> Result<Host, Failure> {
        if let Some(host) = &self.here {
            return Ok(host.clone());
        }
        let Reply::Here(host) = self.call(&Request::Here)? else { return Err(self.unexpected()) };
        Ok(self.here.insert(host).clone())
    }

    pub fn cluster(&mut self, nodes: bool) -> Result<ClusterView, Failure> {
        let Reply::Cluster(cluster) = self.call(&Request::Cluster { nodes })? else {
            return Err(self.unexpected());
        };
        Ok(*cluster)
    }

    /// The cluster is asked about only if the rows will need it.
    pub fn context(&mut self, needs_cluster: bool, units: Units) -> Result<Rc<Context>, Failure> {
        let cluster = if needs_cluster { self.cluster(false)? } else { ClusterView::default() };
        Ok(Rc::new(Context { cluster, units }))
    }

    pub fn act(&mut self, jobs: JobFilter, action: JobAction) -> Result<Acted, Failure> {
        let Reply::Acted(acted) = self.call(&Request::Act { jobs, action })? else {
            return Err(self.unexpected());
        };
        Ok(acted)
    }

    pub fn script(&mut self, job: JobRef) -> Result<bytes::Bytes, Failure> {
        let Reply::Script(script) = self.call(&Request::Script(job))? else { return Err(self.unexpected()) };
        Ok(script)
    }

    /// Hands over each job of a listing. Pages are not kept, so their memory is used again.
    pub fn each_job(
        &mut self,
        request: &Request,
        context: &Rc<Context>,
        mut take: impl FnMut(JobRow),
    ) -> Outcome {
        // The steps of these may run on into the next page.
        let mut held = Vec::<JobRow>::new();
        let mut reply = self.call(request)?;
        while let Reply::Jobs(mut page) = reply {
            let steps = std::mem::take(&mut page.steps);
            if !page.jobs.is_empty() {
                held.drain(..).for_each(&mut take);
            }
            self.each_row(page, context, |row| if steps.is_empty() { take(row) } else { held.push(row) })?;
            for step in steps {
                let row = held.iter_mut().rfind(|row| row.job.run() == step.id.run);
                row.ok_or_else(|| self.unexpected())?.steps.push(step);
            }
            reply = self.next()?;
        }
        held.into_iter().for_each(take);
        Ok(())
    }

    fn each_row(&self, mut page: JobPage, context: &Rc<Context>, mut take: impl FnMut(JobRow)) -> Outcome {
        for job in std::mem::take(&mut page.jobs) {
            let spec = page.spec_of(&job).ok_or_else(|| self.unexpected())?.clone();
            take(JobRow::new(job, spec, page.now, context.clone()));
        }
        Ok(())
    }

    /// Like [`Self::each_job`], for a listing that shows only what a [`muster_model::BriefPage`] has.
    /// With each row comes whether it waits as the last does: for one owner, partition and reason.
    pub fn each_job_briefly(
        &mut self,
        filter: JobFilter,
        context: &Rc<Context>,
        mut show: impl FnMut(&JobRow, bool),
    ) -> Outcome {
        let mut brief =
            JobRow::new(Default::default(), Default::default(), Default::default(), context.clone());
        let mut reply = self.call(&Request::BriefJobs(filter))?;
        loop {
            match reply {
                Reply::Jobs(page) => self.each_row(page, context, |row| show(&row, false))?,
                Reply::Brief(page) => page
                    .each(&mut brief, |row| (&mut row.job, Arc::make_mut(&mut row.spec)), &mut show)
                    .ok_or_else(|| self.unexpected())?,
                _ => return Ok(()),
            }
            reply = self.next()?;
        }
    }

    /// A row for each script and step that runs, among the jobs of `filter` that are `named`.
    pub fn running_steps(
        &mut self,
        filter: JobFilter,
        named: &Named,
        context: &Rc<Context>,
    ) -> Result<Vec<JobRow>, Failure> {
        let mut filter = JobFilter { jobs: named.jobs(), ..filter };
        if filter.states.is_empty() {
            filter.states = vec![JobState::Running, JobState::Suspended, JobState::Completing];
        }
        let (mut steps, mut rows) = (HashMap::new(), Vec::new());
        self.each_job(&Request::Steps(filter.clone()), context, |row| {
            drop(steps.insert(row.job.run(), row.steps))
        })?;
        self.each_job(&Request::Jobs(filter), context, |mut row| {
            row.steps = steps.remove(&row.job.run()).unwrap_or_default();
            rows.extend(row.step_rows().filter(|step| step.job.state.is_active() && named.includes(step)));
        })?;
        Ok(rows)
    }

    pub fn jobs(&mut self, request: &Request, context: &Rc<Context>) -> Result<Vec<JobRow>, Failure> {
        let mut rows = Vec::new();
        self.each_job(request, context, |row| rows.push(row))?;
        Ok(rows)
    }
}

/// Turns a refusal, or a failure to get an answer, into Slurm's words.
pub fn settle(lead: &str, reply: Result<Reply, ClientError>) -> Result<Reply, Failure> {
    match reply {
        Ok(Reply::Refused(refusal)) => Err(Failure::refusal(lead, refusal)),
        Ok(reply) => Ok(reply),
        Err(error @ ClientError::Protocol(_)) => Err(Failure::bare(format_args!("{}{error}", lead))),
        Err(error) => Err(Failure::refusal(lead, RefusalCode::Unavailable.because(error.to_string()))),
    }
}
