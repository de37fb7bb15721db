//! Waiting for signals, the controller and a step's helpers all at once, on one thread.

#![allow(unsafe_code)]

use crate::cli::{Daemon, Failure};
use muster_wire::{Reply, Request};
use nix::libc;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::cell::RefCell;
use std::io;
use std::mem::ManuallyDrop;
use std::time::Instant;
use tokio::io::unix::AsyncFd;
use tokio::runtime::{EnterGuard, Runtime};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

pub enum Happening {
    Signal(Signal),
    Reply(Result<Reply, Failure>),
    Step(muster_step::Event),
}

/// Its tasks run only during [`Self::next`].
pub struct Inbox {
    pub sender: UnboundedSender<Happening>,
    receiver: RefCell<UnboundedReceiver<Happening>>,
    /// Dropping it would wait for a write that may never end.
    runtime: ManuallyDrop<Runtime>,
}

impl Inbox {
    /// Takes over these signals, but for any that are ignored, as under `nohup`. Make it before any thread.
    pub fn new(signals: &[Signal]) -> Result<Self, Failure> {
        let make = || {
            let signals: SigSet = signals.iter().copied().filter(|&signal| !is_ignored(signal)).collect();
            signals.thread_block()?;
            let file = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let (sender, receiver) = unbounded_channel();
            runtime.spawn(post_signals(file, sender.clone()));
            Ok::<_, io::Error>(Self {
                sender,
                receiver: receiver.into(),
                runtime: ManuallyDrop::new(runtime),
            })
        };
        make().map_err(Failure::error)
    }

    /// Posts each reply to a request. If the connection breaks, it asks again, so a reply may come twice.
    pub fn follow(&self, daemon: &mut Daemon, request: Request) {
        let (lead, client, sender) = (daemon.lead, daemon.split_off(), self.sender.clone());
        self.runtime.spawn(async move {
            let post = |reply| drop(sender.send(Happening::Reply(crate::cli::settle(lead, reply))));
            client.follow(request, |reply| post(Ok(reply))).await.unwrap_or_else(|error| post(Err(error)));
        });
    }

    /// None if the time comes first.
    pub fn next(&self, until: Option<Instant>) -> Option<Happening> {
        let mut receiver = self.receiver.borrow_mut();
        self.runtime.block_on(async {
            match until {
                Some(time) => tokio::time::timeout_at(time.into(), receiver.recv()).await.ok()?,
                None => receiver.recv().await,
            }
        })
    }

    /// For starting tasks of another crate.
    pub fn enter(&self) -> EnterGuard<'_> {
        self.runtime.enter()
    }
}

async fn post_signals(file: SignalFd, sender: UnboundedSender<Happening>) -> io::Result<()> {
    // SAFETY: a SignalFd owns its descriptor, and this one is never replaced.
    let file = unsafe { AsyncFd::register(file) }?;
    loop {
        file.readable().await?.clear_ready();
        while let Some(caught) = file.get_ref().read_signal()? {
            let _ = sender.send(Happening::Signal(Signal::try_from(caught.ssi_signo as i32)?));
        }
    }
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: a sigaction of zeros is valid, and with no new action the call only writes the old one.
    unsafe {
        let mut action = std::mem::zeroed::<libc::sigaction>();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
