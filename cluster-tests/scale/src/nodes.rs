//! Nodes that have a certificate, a socket and a connection each, and only pretend to run jobs.

use crate::site::{Site, until};
use anyhow::{Context, Result, bail, ensure};
use muster_model::config::NodeGroup;
use muster_model::*;
use muster_wire::leader::Controllers;
use muster_wire::{Credentials, FromNode, Opening, Pace, Scope, ToNode, quic};
use parking_lot::Mutex;
use quinn::Connection;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use tokio::sync::mpsc;

/// These two are as a real node has them.
const STATUS_EVERY: Duration = Duration::from_secs(30);
const REDIAL_PAUSE: Duration = Duration::from_millis(10);
/// Machines do not all boot at once.
const BOOTS_AT_ONCE: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Jobs {
    EndAtOnce,
    RunUntilEnded,
}

/// What all of the nodes have seen.
#[derive(Default)]
pub struct Seen {
    pub registered: usize,
    pub registrations: usize,
    /// Each script that was launched, with its node and the time.
    pub launches: Vec<(JobId, usize, Instant)>,
    faults: Vec<String>,
}

pub struct Nodes {
    pub seen: Arc<Mutex<Seen>>,
    enders: Vec<mpsc::UnboundedSender<JobId>>,
}

impl Nodes {
    /// Returns once all have registered.
    pub async fn boot(site: &Site, jobs: Jobs) -> Result<Self> {
        let mut nodes = Self { seen: Arc::default(), enders: Vec::new() };
        for index in 0..site.nodes {
            let ((ender, to_end), name) = (mpsc::unbounded_channel(), format!("n{}", index + 1));
            let credentials = site.certify(&name, Scope::Compute)?;
            let node =
                Node { index, name, jobs, to_end, seen: nodes.seen.clone(), runs: FxHashMap::default() };
            tokio::spawn(node.stay_connected(site.config.controller.address.clone(), credentials));
            nodes.enders.push(ender);
            nodes.until_registered(index.saturating_sub(BOOTS_AT_ONCE)).await?;
        }
        nodes.until_registered(site.nodes).await?;
        Ok(nodes)
    }

    async fn until_registered(&self, count: usize) -> Result<()> {
        until("the nodes register", async || Ok(self.seen.lock().registered >= count)).await
    }

    pub fn end(&self, node: usize, job: JobId) -> Result<()> {
        Ok(self.enders[node].send(job)?)
    }

    /// Fails if a node was overbooked, or a job was launched twice. Gives the jobs, in rising order.
    pub fn launched(&self) -> Result<Vec<JobId>> {
        let seen = self.seen.lock();
        ensure!(seen.faults.is_empty(), "{} faults, first: {}", seen.faults.len(), seen.faults[0]);
        let mut jobs: Vec<JobId> = seen.launches.iter().map(|launch| launch.0).collect();
        jobs.sort_unstable();
        ensure!(jobs.windows(2).all(|pair| pair[0] != pair[1]), "a job was launched twice");
        Ok(jobs)
    }
}

struct Run {
    report: Option<RunReport>,
    /// Until it ends.
    share: Option<NodeShare>,
}

struct Node {
    index: usize,
    name: String,
    jobs: Jobs,
    to_end: mpsc::UnboundedReceiver<JobId>,
    seen: Arc<Mutex<Seen>>,
    runs: FxHashMap<RunId, Run>,
}

fn hardware(declared: &NodeGroup) -> Hardware {
    let mut hardware = declared.declared_hardware();
    for gres in &mut hardware.gres {
        let device = |index| Device { index, id: format!("GPU-{index}"), ..Device::default() };
        (gres.devices, gres.plugin) = ((0..gres.count as u32).map(device).collect(), gres.name.clone());
    }
    hardware
}

fn exited() -> RunReport {
    let usage = Usage { user_ms: 1200, system_ms: 30, max_rss_kib: 50_000, oom_kills: 0 };
    RunReport::Ended(RunEnd::Exited { exit: Exit::Code(0), usage, at: SystemTime::now().into() })
}

impl Node {
    async fn stay_connected(mut self, address: String, credentials: Arc<Credentials>) {
        let mut pace = Pace::default();
        loop {
            let controllers = Controllers::new([address.clone()].into(), false, pace, credentials.clone());
            if let Ok(connection) = controllers.leader().await {
                let mut has_registered = false;
                let _ = self.session(&connection, &mut pace, &mut has_registered).await;
                self.seen.lock().registered -= usize::from(has_registered);
                connection.close(0u32.into(), b"the node hung up");
            }
            let stagger = if controllers.pace == pace { pace.stagger() } else { Duration::ZERO };
            tokio::time::sleep(REDIAL_PAUSE + stagger).await;
        }
    }

    async fn session(
        &mut self,
        connection: &Connection,
        pace: &mut Pace,
        has_registered: &mut bool,
    ) -> Result<()> {
        let (mut writer, mut reader) = quic::open(connection, &Opening::Session).await?;
        let Some(ToNode::Setup(setup)) = reader.read().await? else { bail!("the session had no setup") };
        ensure!(std::mem::replace(pace, setup.pace) == setup.pace, "the pace has changed");
        let hardware = hardware(&setup.declared);
        let system = System { host_name: self.name.clone(), os: "Linux 6.12".into(), ..System::default() };
        let runs = self.runs.iter().map(|(&id, run)| (id, run.report.clone())).collect();
        let registration = Registration {
            hardware: hardware.clone(),
            system: system.clone(),
            keeper: 1,
            runs,
            steps: Vec::new(),
        };
        writer.send(&FromNode::Register(registration.into())).await?;
        *has_registered = true;
        {
            let mut seen = self.seen.lock();
            (seen.registered, seen.registrations) = (seen.registered + 1, seen.registrations + 1);
        }
        let first_status = tokio::time::Instant::now() + STATUS_EVERY.mul_f64(fastrand::f64());
        let mut status = tokio::time::interval_at(first_status, STATUS_EVERY);
        loop {
            let mut reports = Vec::new();
            tokio::select! {
                message = reader.read() => {
                    let mut next = Some(message?.context("the session is over")?);
                    while let Some(message) = next {
                        self.obey(message, &hardware, &mut reports);
                        next = reader.buffered()?;
                    }
                }
                Some(job) = self.to_end.recv() => self.report(RunId { job, attempt: 0 }, exited(), &mut reports),
                // A question about plugins, of which it has none.
                Ok(_) = connection.accept_bi() => {}
                _ = status.tick() => {
                    writer.push(&FromNode::Status { hardware: hardware.clone().into(), system: system.clone().into() })?
                }
            }
            if !reports.is_empty() {
                writer.push(&FromNode::Reports(reports))?;
            }
            writer.flush().await?;
        }
    }

    fn obey(&mut self, message: ToNode, hardware: &Hardware, reports: &mut Vec<(RunId, RunReport)>) {
        match message {
            ToNode::Launch { spec, script, runs, .. } => {
                for Launch { job, batch, .. } in runs {
                    let id = job.run();
                    if batch && spec.origin.as_ref().is_none_or(|origin| origin.script != Digest::of(&script))
                    {
                        self.fault(id, "came with another script");
                    }
                    self.accept(job, hardware);
                    self.seen.lock().launches.extend(batch.then(|| (id.job, self.index, Instant::now())));
                    match (batch, self.jobs) {
                        (false, _) => self.report(id, RunReport::Ready, reports),
                        (true, Jobs::EndAtOnce) => self.report(id, exited(), reports),
                        (true, Jobs::RunUntilEnded) => {}
                    }
                }
            }
            ToNode::Orders(orders) => {
                for (id, order) in orders {
                    match order {
                        RunOrder::Stop(_) => self.report(id, RunReport::Ended(RunEnd::Released), reports),
                        RunOrder::Forget => drop(self.runs.remove(&id)),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }

    fn accept(&mut self, job: Job, hardware: &Hardware) {
        let id = job.run();
        let share =
            job.allocation.into_iter().flat_map(|given| given.nodes).find(|share| share.node == self.name);
        if share.is_none() {
            self.fault(id, "has no share of the node");
        }
        self.runs.insert(id, Run { report: None, share });
        let held = || self.runs.values().filter_map(|run| run.share.as_ref());
        let mut gpus: Vec<_> = held().flat_map(|share| &share.gres).flat_map(|gres| &gres.devices).collect();
        gpus.sort_unstable();
        if held().map(|share| share.cpus).sum::<u32>() > hardware.cpus
            || held().map(|share| share.memory_mib).sum::<u64>() > hardware.memory_mib
            || gpus.windows(2).any(|pair| pair[0] == pair[1])
        {
            self.fault(id, "overbooks the node");
        }
    }

    fn report(&mut self, id: RunId, report: RunReport, reports: &mut Vec<(RunId, RunReport)>) {
        if let Some(run) = self.runs.get_mut(&id) {
            run.share.take_if(|_| report != RunReport::Ready);
            run.report = Some(report.clone());
        }
        reports.push((id, report));
    }

    fn fault(&self, id: RunId, fault: &str) {
        self.seen.lock().faults.push(format!("on {}, job {} {fault}", self.name, id.job));
    }
}
