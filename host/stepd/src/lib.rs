//! The helper: the process that runs a step's tasks on one node.
//!
//! The keeper starts it as the job's owner, so nothing here is privileged. It outlives the daemons, and
//! dials its client again whenever one of them restarts.

mod clients;
mod helper;
mod mpi;
mod streams;
mod system;
mod tasks;

pub use system::descendants;

use std::process::ExitCode;

/// Reads its brief from standard input, and answers there with how the tasks ended.
pub fn main() -> ExitCode {
    let run = || {
        let pmi_slot = system::reserve(muster_pmi::TASK_FD)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let exit = runtime.block_on(helper::run(pmi_slot));
        runtime.shutdown_background();
        let answer = muster_step::pack(&exit?).map_err(std::io::Error::other)?;
        Ok::<_, std::io::Error>(nix::unistd::write(std::io::stdin(), &answer)?)
    };
    // Without an answer the step counts as lost here, and the controller ends it on its other nodes.
    run().map_or(ExitCode::FAILURE, |_| ExitCode::SUCCESS)
}
