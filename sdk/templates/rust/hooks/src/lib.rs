use muster_sdk::hooks::{Fault, Hook, Hooks, Job, Run};
use muster_sdk::{log, store};

/// Counts each user's jobs on each node, and tells a job its number.
struct Counter;

impl Hooks for Counter {
    fn hooks(&self) -> Vec<Hook> {
        vec![Hook::Prolog, Hook::Epilog]
    }

    fn prolog(&mut self, job: &Job, run: &Run) -> Result<Vec<(String, String)>, Fault> {
        let count = store::update(&job.user(), |count: u64| count + 1).map_err(Fault::Job)?;
        log::info(&format!("job {} is number {count} of {}", run.id(), job.user()));
        Ok(vec![("MY_JOBS_HERE".into(), count.to_string())])
    }

    fn epilog(&mut self, _job: &Job, run: &Run) -> Result<(), Fault> {
        run.print(&format!("This job took {} s.", run.elapsed()));
        Ok(())
    }
}

muster_sdk::export_hooks!(Counter);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_second_job_is_number_two() {
        let number = || Counter.prolog(&Job::default(), &Run::default()).unwrap().remove(0).1;
        assert_eq!([number(), number()], ["1", "2"]);
    }
}
