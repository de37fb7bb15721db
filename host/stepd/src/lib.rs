//! The helper: the process that runs a step's tasks on one node.
//!
//! The keeper starts it as the job's owner, so nothing here is privileged. It outlives the daemons, and
//! dials its client again whenever one of them restarts.

mod clients;
mod helper;
mod mpi;
mod seat;
mod streams;
mod system;
mod tasks;

pub use system::descendants;

use std::process::ExitCode;

/// Runs the steps that it is given on standard input, one at a time, until the keeper kills it.
pub fn main() -> ExitCode {
    let run = || {
        let pmi_slot = system::reserve(muster_pmi::TASK_FD)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(helper::serve(pmi_slot));
        runtime.shutdown_background();
        outcome
    };
    // Without an answer the step counts as lost here, and the controller ends it on its other nodes.
    run().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
