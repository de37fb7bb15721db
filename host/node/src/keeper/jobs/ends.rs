//! From the death of a script or a helper to the moment when nothing of it is left.

use super::{Event, Jobs, Phase, Running};
use crate::keeper::journal::{Leader, Record};
use crate::keeper::processes::Session;
use crate::keeper::protocol::{FromKeeper, Key};
use crate::keeper::signals;
use muster_model::{Exit, RunEnd, Usage};
use muster_slurm::task_env::oom_notice;
use nix::unistd::Pid;
use std::time::SystemTime;

impl Jobs {
    /// Collects every child that has ended.
    pub fn reap(&mut self) {
        while let Some((pid, exit, usage)) = signals::reap() {
            if self.forget_spare(pid) && self.orphans.may_be_in(Session(pid)) {
                Session(pid).clear();
            }
            let id = self.launches().find(|(_, launch)| launch.watch.pid() == Some(pid)).map(|(id, _)| id);
            id.into_iter().for_each(|id| self.on_death(id, pid, exit, usage));
        }
    }

    fn on_death(&mut self, id: Key, pid: Pid, exit: Exit, usage: Usage) {
        let Some(Running { launch, line, .. }) = self.running(id) else { return };
        let (launch, exited) = (launch.clone(), RunEnd::Exited { exit, usage, at: SystemTime::now().into() });
        let oom_kills = launch.cell.as_ref().map_or(0, |cell| cell.own.oom_kills());
        let mut end = launch.fault().unwrap_or(match line.as_mut().map(|line| line.end.take()) {
            Some(Some(answered)) => answered,
            Some(None) if oom_kills == 0 => RunEnd::Lost,
            _ => exited,
        });
        if let RunEnd::Exited { usage, .. } = &mut end {
            usage.oom_kills = oom_kills;
        }
        let in_session = self.orphans.may_be_in(Session(pid)) && !Session(pid).clear();
        let left = !self.cgroups.clear(id) || in_session;
        // A step's srun says it.
        let has_to_say = oom_kills > 0 && id.step.is_none();
        self.end(id, end, launch.leader().filter(|_| left || has_to_say));
        if has_to_say {
            self.unsettled.remove(&id);
            let notice =
                format!("musterd: error: {}", oom_notice(oom_kills, &format!("{}.batch", id.run.job)));
            self.write_then(Event::Explained(id), move |accounts| launch.tell(accounts, &notice));
        }
    }

    /// `left` leads the session of a run that still has processes, if it has.
    pub(super) fn end(&mut self, id: Key, end: RunEnd, left: Option<Leader>) {
        self.retire_spares(|run| id == run.into());
        let Some(run) = self.runs.get_mut(&id) else { return };
        self.journal.push(&Record::Ended { run: id, end: end.clone(), cleared: left.is_none() });
        if let Some(leader) = left {
            run.phase = Phase::Clearing(leader, end);
            self.unsettled.insert(id);
        } else {
            run.phase = Phase::Ended(end.clone());
            self.outbox.push(FromKeeper::Ended { key: id, end });
        }
    }
}
