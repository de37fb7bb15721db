//! Asking for a step, and waiting until it has started.

use crate::cli::{Daemon, Failure, say};
use crate::salloc::held::{busy, random_key};
use crate::salloc::waiting::{Happening, Inbox};
use muster_model::{JobRef, Step, StepRequest};
use muster_step::{GpuBinding, Payload, Venue, Work};
use muster_wire::{Reply, Request, StartStep};
use nix::sys::signal::Signal;
use std::time::{Duration, Instant};

/// A step that waits for no longer than this, for one that is just ending, is not remarked on.
const PROMPTLY: Duration = Duration::from_secs(1);

pub struct Plan {
    pub job: JobRef,
    pub parts: Vec<(StepRequest, GpuBinding)>,
    pub work: Work,
    /// How long it may wait for other steps.
    pub patience: Option<Duration>,
    pub is_quiet: bool,
}

pub fn venue(daemon: &mut Daemon) -> Result<Venue, Failure> {
    Venue::new(daemon.here()?)
        .map_err(|error| Failure::error(format!("Cannot listen for the step's nodes: {error}")))
}

/// The inbox goes on to hear of the step's end.
pub fn start(
    mut plan: Plan,
    venue: &Venue,
    daemon: &mut Daemon,
    inbox: &Inbox,
) -> Result<Vec<Step>, Failure> {
    let host = &venue.ticket.meeting.host;
    let address = host.address.rsplit_once(':').map_or("", |(address, _)| address.trim_matches(['[', ']']));
    let from = format!("SLURM_LAUNCH_NODE_IPADDR={address}\0SLURM_SRUN_COMM_HOST={address}\0");
    plan.work.environment = [&plan.work.environment[..], from.as_bytes()].concat().into();
    let (id, (parts, gpu_bindings)) = (plan.job.id, plan.parts.into_iter().unzip());
    let options = std::mem::take(&mut plan.work.options);
    let payload = Payload { ticket: venue.ticket.clone(), work: plan.work, gpu_bindings, options };
    let payload = muster_step::pack(&payload).map_err(Failure::error)?;
    inbox.follow(
        daemon,
        Request::StartStep(Box::new(StartStep { key: random_key()?, job: plan.job, parts, payload })),
    );
    let (mut until, mut has_said) = (None, false);
    loop {
        match inbox.next(until) {
            Some(Happening::Reply(Ok(Reply::StepStarted(world)))) => {
                if has_said {
                    say(format_args!("Step created for job {id}"));
                }
                return Ok(world);
            }
            Some(Happening::Reply(Ok(Reply::Waiting))) if !has_said => {
                until.get_or_insert(Instant::now() + plan.patience.unwrap_or(PROMPTLY));
            }
            Some(Happening::Reply(Err(failure))) => return Err(failure),
            Some(Happening::Signal(
                signal @ (Signal::SIGHUP | Signal::SIGINT | Signal::SIGQUIT | Signal::SIGTERM),
            )) => {
                say(format_args!("Cancelled pending job step with signal {}", signal as i32));
                return Err(Failure::Exit(128 + signal as u8));
            }
            Some(_) => {}
            None if plan.patience.is_some() => {
                return Err(busy(
                    daemon.lead,
                    "other steps of the job have its resources; --overlap shares them",
                ));
            }
            None => {
                (until, has_said) = (None, !plan.is_quiet);
                if has_said {
                    say(format_args!(
                        "Job {id} step creation temporarily disabled, retrying (Requested nodes are busy)"
                    ));
                }
            }
        }
    }
}
