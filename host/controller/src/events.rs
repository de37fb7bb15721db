//! Tells hooks of jobs' events, on a thread that nothing waits for.

use crate::driver::Handle;
use crate::plugins::Faults;
use muster_core::Listeners;
use muster_model::{Job, JobEvent, JobSpec};
use muster_runtime::{Hook, HookJob, HooksPlugin};
use parking_lot::Mutex;
use std::io;
use std::sync::{Arc, mpsc};

/// How far the hooks may fall behind before events are dropped.
const MAX_BACKLOG: usize = 100_000;

#[derive(Clone)]
pub struct Events {
    backlog: mpsc::SyncSender<(JobEvent, Arc<Job>, Arc<JobSpec>)>,
    hooks: Arc<Mutex<Vec<Arc<HooksPlugin>>>>,
}

impl Events {
    pub fn start(cluster: String, core: Handle, faults: Faults) -> io::Result<Self> {
        let (backlog, events) = mpsc::sync_channel(MAX_BACKLOG);
        let this = Self { backlog, hooks: Arc::default() };
        let hooks = this.hooks.clone();
        std::thread::Builder::new().name("events".into()).spawn(move || {
            for (event, job, spec) in events {
                let asks_for_mail = spec.request.mail_events.is_some();
                let (cluster, exit) = (cluster.clone(), job.exit);
                let mut run =
                    HookJob { cluster, exit, job: Arc::unwrap_or_clone(job), spec, ..HookJob::default() };
                let chain = hooks.lock().clone();
                for hook in chain.iter().filter(|hook| {
                    hook.wants(Hook::JobEvents) || asks_for_mail && hook.wants(Hook::MailEvents)
                }) {
                    if let Err(error) = hook.notify(event, &mut run) {
                        faults.record(hook.name(), error.to_string());
                    }
                }
                if let Some(comment) = run.admin_comment {
                    let id = run.job.run();
                    core.tell(move |driver| {
                        if !driver.core.set_admin_comment(id, comment) {
                            tracing::warn!(
                                "a hook's comment on job {} came after the job had left the queue",
                                id.job
                            );
                        }
                    });
                }
            }
        })?;
        Ok(this)
    }

    /// Gives the events that these hooks want.
    pub fn set_hooks(&self, hooks: Vec<Arc<HooksPlugin>>) -> Listeners {
        let any_wants = |wanted| hooks.iter().any(|hook| hook.wants(wanted));
        let listeners = Listeners { all: any_wants(Hook::JobEvents), mail: any_wants(Hook::MailEvents) };
        *self.hooks.lock() = hooks;
        listeners
    }

    pub fn send(&self, event: JobEvent, job: Arc<Job>, spec: Arc<JobSpec>) {
        let id = job.id;
        if self.backlog.try_send((event, job, spec)).is_err() {
            tracing::error!("the hooks are {MAX_BACKLOG} events behind, so {event:?} of job {id} is dropped");
        }
    }
}
