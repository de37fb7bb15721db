//! The planner's thread.

use crate::driver::Handle;
use crate::plugins::{Faults, Turn};
use crate::worker::Worker;
use muster_core::PassRequest;
use muster_runtime::{Fault, Lineup, Pass, Planner};
use std::io;
use std::sync::mpsc;
use std::time::Instant;

pub struct Planning {
    pub planner: Planner,
    core: Handle,
    faults: Faults,
    gave_way: mpsc::Sender<Fault>,
    shadows: Vec<mpsc::Sender<Turn>>,
}

/// The receiver hears of each plugin that fails whatever the job.
pub fn start(core: Handle, faults: Faults) -> io::Result<(Worker<Planning>, mpsc::Receiver<Fault>)> {
    let (gave_way, failures) = mpsc::channel();
    Ok((
        Worker::start(
            "planner",
            Planning { planner: Planner::default(), core, faults, gave_way, shadows: Vec::new() },
        )?,
        failures,
    ))
}

impl Planning {
    pub fn pass(&mut self, PassRequest { changes, now }: PassRequest) {
        let began = Instant::now();
        let for_shadows = self.shadows.first().map(|_| changes.clone());
        let pass = self.planner.pass(changes, now);
        if let Some(turn) = for_shadows.map(|changes| Turn::new(changes, now, &pass.plan)) {
            self.shadows.retain(|shadow| shadow.send(turn.clone()).is_ok());
        }
        let plan = self.report(pass);
        let took = began.elapsed();
        self.core.tell(move |driver| driver.core.apply_plan(plan, took));
    }

    /// Gives a copy of the planner, and from then on sends each pass until the receiver goes.
    pub fn add_shadow(&mut self, turns: mpsc::Sender<Turn>) -> Planner {
        self.shadows.push(turns);
        self.planner.copy()
    }

    /// For when no team is deciding, so that there is nothing to keep going meanwhile.
    pub fn take_over(&mut self, lineup: Lineup) {
        let pass = self.planner.start(lineup, crate::now());
        let held = self.report(pass).held;
        self.core.tell(|driver| driver.core.hold_harmful(held));
    }

    fn report(&self, Pass { plan, faults, gave_way }: Pass) -> muster_model::plan::Plan {
        faults.into_iter().for_each(|(plugin, fault)| self.faults.record(&plugin, fault));
        if let Some(fault) = gave_way {
            // The receiver goes only when the process ends.
            let _ = self.gave_way.send(fault);
        }
        plan
    }
}
