//! Waiting for signals, the controller and a step's helpers all at once. Each has a thread that posts here.

use crate::cli::{Daemon, Failure};
use muster_wire::{Reply, Request};
use nix::sys::signal::{SigSet, Signal};
use std::sync::mpsc;
use std::time::Instant;

pub enum Happening {
    Signal(Signal),
    Reply(Result<Reply, Failure>),
    Step(muster_step::Event),
}

pub struct Inbox {
    pub sender: mpsc::Sender<Happening>,
    receiver: mpsc::Receiver<Happening>,
}

impl Inbox {
    /// Takes over these signals, but for any that are ignored, as under `nohup`. Make it before any thread.
    pub fn new(signals: &[Signal]) -> Result<Self, Failure> {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let ignored = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        let is_heeded = |signal: &Signal| ignored.unwrap_or(0) >> (*signal as i32 - 1) & 1 == 0;
        let signals: SigSet = signals.iter().copied().filter(is_heeded).collect();
        signals.thread_block().map_err(Failure::error)?;
        let (sender, receiver) = mpsc::channel();
        let inbox = Self { sender, receiver };
        inbox.spawn(move |post| {
            while signals.wait().is_ok_and(|signal| post.send(Happening::Signal(signal)).is_ok()) {}
        })?;
        Ok(inbox)
    }

    /// Posts each reply to a request. If the connection breaks, it asks again, so a reply may come twice.
    pub fn follow(&self, lead: &'static str, mut request: Request) -> Result<(), Failure> {
        let mut daemon = Daemon::unchecked(lead)?;
        self.spawn(move |post| {
            let mut reply = daemon.call(&request);
            loop {
                let has_more = reply.as_ref().is_ok_and(Reply::has_more);
                if let Ok(Reply::StepStarted(world)) = &reply {
                    request = Request::FollowStep(world.iter().map(|step| step.id).collect());
                }
                if post.send(Happening::Reply(reply)).is_err() || !has_more {
                    return;
                }
                reply = match daemon.next() {
                    Err(failure) if failure.is(muster_model::RefusalCode::Unavailable) => {
                        daemon.call(&request)
                    }
                    reply => reply,
                };
            }
        })
    }

    /// None if the time comes first.
    pub fn next(&self, until: Option<Instant>) -> Option<Happening> {
        match until {
            Some(time) => self.receiver.recv_timeout(time.saturating_duration_since(Instant::now())).ok(),
            None => self.receiver.recv().ok(),
        }
    }

    fn spawn(&self, work: impl FnOnce(mpsc::Sender<Happening>) + Send + 'static) -> Result<(), Failure> {
        let post = self.sender.clone();
        std::thread::Builder::new().spawn(move || work(post)).map(drop).map_err(Failure::error)
    }
}
