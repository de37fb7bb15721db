//! Adds a table of what a job used to its output, and a summary to its record.

use muster_sdk::hooks::{Event, Fault, Hook, Hooks, Job, Run};

struct Report;

/// CPU seconds and peak MiB, as used and as held.
fn figures(run: &Run) -> Option<[(u64, u64); 2]> {
    let used = run.usage()?;
    Some([
        ((used.user_ms + used.system_ms) / 1000, run.elapsed() * u64::from(run.cpus())),
        (used.max_rss_kib >> 10, run.memory_mib()),
    ])
}

impl Hooks for Report {
    fn hooks(&self) -> Vec<Hook> {
        vec![Hook::Epilog, Hook::JobEvents]
    }

    fn epilog(&mut self, _: &Job, run: &Run) -> Result<(), Fault> {
        let Some(figures) = figures(run) else { return Ok(()) };
        run.print(&format!("\n{:20}{:>12}{:>12}", "Batch script", "used", "held"));
        for (what, (used, held)) in ["CPU time, s", "Peak memory, MiB"].into_iter().zip(figures) {
            run.print(&format!("{what:20}{used:>12}{held:>12}"));
        }
        Ok(())
    }

    fn event(&mut self, event: Event, _: &Job, run: &Run) -> Result<(), String> {
        if let (Event::Ended(_), Some([cpu, memory])) = (event, figures(run)) {
            run.set_admin_comment(&format!(
                "script_cpu_s={}/{},script_memory_mib={}/{}",
                cpu.0, cpu.1, memory.0, memory.1
            ));
        }
        Ok(())
    }
}

muster_sdk::export_hooks!(Report);
