//! The life of a step on one node.

use crate::clients::{Clients, Heard};
use crate::mpi::Mpi;
use crate::seat;
use crate::streams::Inflow;
use crate::system::{self, Reaped};
use crate::tasks::{Starter, Task};
use muster_model::{Exit, Step, StepShare, StopCause, Usage};
use muster_slurm::task_env;
use muster_step::{
    Answer, Binding, Brief, FromHelper, Order, Payload, TIMED_OUT, ToHelper, Work, number_list, unpack,
};
use muster_wire::{FrameReader, FrameWriter, Stream};
use nix::unistd::Pid;
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

/// How long word of a task's end waits for its last output, which a child of its may be holding open.
const LAST_WORDS: Duration = Duration::from_millis(100);
/// A process that forks as it is killed is caught the next time.
const KILL_EVERY: Duration = Duration::from_millis(50);

struct Helper<'a> {
    brief: &'a Brief,
    share: &'a StepShare,
    clients: Arc<Clients>,
    mpi: &'a mut Mpi,
    inflow: Inflow,
    terminal: Option<OwnedFd>,
    running: HashMap<Pid, (u32, Task)>,
    /// For each task that has ended, until its output and its exit have been queued.
    reporting: JoinSet<()>,
    worst: Exit,
    usage: Usage,
    has_children: bool,
    kill_at: Option<Instant>,
    timed_out: bool,
    has_said_done: bool,
}

/// What lasts from one step to the next.
struct Lasting {
    children: Signal,
    term: Signal,
    orders: FrameReader<Stream>,
    mpi: Mpi,
}

pub async fn serve(pmi_slot: OwnedFd) -> io::Result<()> {
    system::take_charge()?;
    let (children, term) = (signal(SignalKind::child())?, signal(SignalKind::terminate())?);
    // Caught and dropped: the terminal that it makes for a task sends this as it closes.
    let _hangup = signal(SignalKind::hangup())?;
    let orders = FrameReader::new(Stream::new(io::stdin().as_fd().try_clone_to_owned()?.into())?);
    let mut lasting = Lasting { children, term, orders, mpi: Mpi::new(pmi_slot) };
    while let Some(order) = lasting.orders.read().await.map_err(io::Error::other)? {
        // Any other order was for a step that has ended.
        if let Order::Begin(brief) = order {
            let answer = run(&brief, &mut lasting).await?;
            FrameWriter::new(lasting.orders.get_mut()).send(&answer).await.map_err(io::Error::other)?;
        }
    }
    Ok(())
}

async fn run(brief: &Brief, Lasting { children, term, orders, mpi }: &mut Lasting) -> io::Result<Answer> {
    let Payload { ticket, work, .. } = unpack(&brief.step.payload).map_err(io::Error::other)?;

    let shares = brief
        .step
        .world
        .iter()
        .enumerate()
        .flat_map(|(part, step)| step.nodes.iter().map(move |share| (part, share)));
    let is_here = |(_, (part, share)): &(usize, (usize, &StepShare))| {
        *part == brief.step.part && share.node == brief.node
    };
    let (place, (_, share)) = shares.enumerate().find(is_here).ok_or(io::ErrorKind::InvalidData)?;
    let (clients, mut heard) = Clients::new(brief.node.clone(), brief.socket.clone());
    let first = clients.add(ticket, place, true);
    // The link is dialled while the tasks start.
    tokio::task::yield_now().await;

    let (over, is_over) = watch::channel(false);
    let mut helper = Helper::new(brief, share, clients.clone(), mpi);
    let started = helper.mpi.begin(brief, place, &work, first).and_then(|()| helper.start(&work, is_over));
    helper.mpi.tasks_started();
    if let Err(error) = started {
        helper.worst = Exit::Code(1);
        clients.post(&FromHelper::Abort { status: 1, message: format!("{}: {error}", brief.node) });
    }
    clients.post(&FromHelper::Started);
    let limit = work.time_limit.and_then(|limit| limit.seconds());
    let mut deadline = limit.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
    let mut has_keeper = true;

    loop {
        if helper.running.is_empty() {
            let may_linger = work.linger && helper.kill_at.is_none();
            if !over.send_replace(true) && helper.has_children && !may_linger {
                helper.kill_at = Some(Instant::now());
            }
            if helper.reporting.is_empty() && !helper.has_said_done {
                clients.post(&FromHelper::Done);
                helper.has_said_done = true;
            }
            if !helper.has_children && helper.has_said_done && clients.are_gone() {
                let exit = if helper.timed_out { TIMED_OUT } else { helper.worst };
                // A session keeps its terminal.
                let can_stay = helper.mpi.end() && work.terminal.is_none();
                return Ok(Answer { exit, usage: helper.usage, can_stay });
            }
        }
        tokio::select! {
            _ = children.recv() => helper.reap(),
            _ = term.recv() => helper.terminate(),
            Some(_) = helper.reporting.join_next() => {}
            Some(heard) = heard.recv() => helper.on_client(heard),
            order = orders.read(), if has_keeper => match order {
                Ok(Some(order)) => helper.on_order(order),
                _ => has_keeper = false,
            },
            () = until(deadline), if !helper.running.is_empty() => {
                (deadline, helper.timed_out) = (None, true);
                helper.on_order(Order::Stop(StopCause::TimeLimit));
            }
            () = until(helper.kill_at), if helper.has_children => {
                system::signal_all(libc::SIGKILL);
                helper.kill_at = Some(Instant::now() + KILL_EVERY);
            }
        }
    }
}

async fn until(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

impl<'a> Helper<'a> {
    fn new(brief: &'a Brief, share: &'a StepShare, clients: Arc<Clients>, mpi: &'a mut Mpi) -> Self {
        Self {
            brief,
            share,
            clients,
            mpi,
            inflow: Inflow::default(),
            terminal: None,
            running: HashMap::new(),
            reporting: JoinSet::new(),
            worst: Exit::Code(0),
            usage: Usage::default(),
            has_children: false,
            kill_at: None,
            timed_out: false,
            has_said_done: false,
        }
    }

    /// An error means that no task was started.
    fn start(&mut self, work: &Work, over: watch::Receiver<bool>) -> io::Result<()> {
        let variables =
            self.brief.task_variables.as_ref().map_err(|cause| io::Error::other(cause.clone()))?;
        work.check(&self.brief.step.world).map_err(io::Error::other)?;
        self.brief.printed.lines().for_each(|line| self.clients.post(&FromHelper::Remark(line.into())));
        let binding = work.bindings.get(self.brief.step.part).cloned().unwrap_or_default();
        self.describe_seats(&binding);
        let mut starter = Starter::new(self.brief, self.share, work, self.clients.clone(), over)?;
        let mut last_failure = String::new();
        for (local, (&rank, variables)) in self.share.ranks.iter().zip(variables).enumerate() {
            let sitting =
                self.brief.seats.get(local).map(|own| seat::take(own, binding.prefer_memory)).transpose();
            match sitting.and_then(|_sitting| {
                starter.start(local, rank, variables, |command| self.mpi.prepare(rank, command))
            }) {
                Ok(task) => drop(self.running.insert(task.pid, (rank, task))),
                Err(error) => {
                    if last_failure != error.to_string() {
                        last_failure = error.to_string();
                        self.clients.post(&FromHelper::Notice(format!("{}: {error}", self.brief.node)));
                    }
                    // Slurm's are the numbers of the errors.
                    let code = match error.kind() {
                        io::ErrorKind::NotFound => 2,
                        io::ErrorKind::PermissionDenied => 13,
                        _ => 1,
                    };
                    self.ended(rank, Exit::Code(code), None);
                }
            }
        }
        (self.inflow, self.terminal) = (starter.inflow, starter.terminal);
        self.has_children = !self.running.is_empty();
        Ok(())
    }

    fn describe_seats(&self, binding: &Binding) {
        let (node, remark) = (&self.brief.node, |text| self.clients.post(&FromHelper::Remark(text)));
        if self.brief.seats.is_empty() && binding.is_explicit() && self.step().nodes[0].node == *node {
            remark(format!("warning: --cpu-bind and --mem-bind have no effect on {node}, which is emulated"));
        }
        for (seat, rank) in self.brief.seats.iter().zip(&self.share.ranks).filter(|_| binding.verbose) {
            let memory = if seat.numa_nodes.is_empty() {
                String::new()
            } else {
                format!(" and NUMA nodes {}", number_list(&seat.numa_nodes))
            };
            remark(format!("task {rank} on {node} has CPUs {}{memory}", number_list(&seat.cpus)));
        }
    }

    fn reap(&mut self) {
        self.has_children = loop {
            match system::reap() {
                // Ctrl-Z reached a task that has no shell above it to bring it back.
                Reaped::Stopped(libc::SIGTSTP) if self.terminal.is_some() => {
                    system::signal_all(libc::SIGCONT)
                }
                Reaped::Stopped(_) => {}
                Reaped::Ended(pid, exit, usage) => {
                    self.usage = [self.usage, usage].into_iter().sum();
                    if let Some((rank, task)) = self.running.remove(&pid) {
                        self.ended(rank, exit, Some(task));
                    }
                }
                Reaped::Nothing => break true,
                Reaped::NoChildren => break false,
            }
        };
    }

    fn ended(&mut self, rank: u32, exit: Exit, task: Option<Task>) {
        self.worst = std::cmp::max_by_key(self.worst, exit, |exit| exit.status());
        let (clients, fatal) = (self.clients.clone(), self.mpi.task_ended(rank));
        self.reporting.spawn(async move {
            let mut output = std::pin::pin!(async {
                for outflow in task.into_iter().flat_map(|task| task.outflows) {
                    let _ = outflow.await;
                }
            });
            let is_all_out = timeout(LAST_WORDS, &mut output).await.is_ok();
            clients.post(&FromHelper::Ended { rank, exit, fatal });
            if !is_all_out {
                output.await;
            }
        });
    }

    fn on_client(&mut self, heard: Heard) {
        let (client, message) = match heard {
            Heard::Message(client, message) => (client, message),
            Heard::Gone(client) if client.is_first && !self.running.is_empty() => return self.terminate(),
            Heard::Gone(_) => return,
        };
        match message {
            ToHelper::Input(bytes) => self.inflow.feed(bytes, client.port),
            ToHelper::InputEnd if client.is_first => self.inflow.end(),
            ToHelper::InputEnd => {}
            ToHelper::Signal(signal) => system::signal_all(signal),
            ToHelper::Terminate => self.terminate(),
            ToHelper::Resize(size) => {
                self.terminal.iter().for_each(|terminal| system::resize(terminal, size))
            }
            ToHelper::Gathered(all) => self.mpi.gathered(all),
            ToHelper::Goodbye => self.clients.remove(&client),
        }
    }

    fn on_order(&mut self, order: Order) {
        match order {
            Order::Begin(_) => {}
            Order::Signal(signal) => system::signal_all(signal),
            Order::Stop(cause) => {
                if self.kill_at.is_none() && !self.running.is_empty() && self.share.ranks.contains(&0) {
                    let notice =
                        task_env::stop_notice(self.step(), &self.brief.node, cause, SystemTime::now().into());
                    notice.into_iter().for_each(|notice| self.clients.post(&FromHelper::Notice(notice)));
                }
                self.terminate();
            }
            Order::Attach(ticket) => {
                if let (Ok(ticket), false) = (unpack(&ticket), self.has_said_done) {
                    // It attaches to one part of a heterogeneous step.
                    let place = self.step().nodes.iter().position(|share| share.node == self.brief.node);
                    self.clients.add(ticket, place.unwrap_or(0), false).post(FromHelper::Started);
                }
            }
        }
    }

    fn terminate(&mut self) {
        if self.kill_at.is_none() {
            self.kill_at = Some(Instant::now() + Duration::from_secs(self.brief.kill_wait_seconds.into()));
            // An interactive shell takes no notice of TERM.
            let hangup = self.terminal.as_ref().map(|_| libc::SIGHUP);
            [libc::SIGTERM].into_iter().chain(hangup).chain([libc::SIGCONT]).for_each(system::signal_all);
        }
    }

    fn step(&self) -> &Step {
        &self.brief.step.world[self.brief.step.part]
    }
}
