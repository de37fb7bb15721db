use super::*;
use muster_model::{Digest, Exit, Job, JobId, PluginKind, PluginSetup, PluginVersion, StopCause, Usage};
use muster_wire::FromNode;

const ID: RunId = RunId { job: JobId(7), attempt: 0 };
const EXITED: RunEnd = RunEnd::Exited {
    exit: Exit::Code(3),
    usage: Usage { user_ms: 0, system_ms: 0, max_rss_kib: 0, oom_kills: 0 },
    at: Timestamp(1),
};

/// A daemon with one run, and a keeper's record of that run.
struct Bench {
    runs: Runs,
    kept: Option<Kept>,
    helper: Option<Kept>,
    starts: u32,
    hooks: Vec<Hook>,
    told: Vec<FromNode>,
}

impl Bench {
    fn launched(batch: bool, with_hooks: bool) -> Self {
        let runs = Runs::recover(Site::default(), Vec::new());
        let mut bench =
            Self { runs, kept: None, helper: None, starts: 0, hooks: Vec::new(), told: Vec::new() };
        bench.launch(batch, with_hooks);
        bench
    }

    fn launch(&mut self, batch: bool, with_hooks: bool) {
        let (name, version, digest) = ("site".into(), "1".into(), Digest::default());
        let plugin = PluginVersion { name, kind: PluginKind::Hooks, version, digest, built_in: false };
        let setup = Arc::new(PluginSetup { plugin, config: Default::default() });
        let hooks = Vec::from_iter(with_hooks.then_some(Hooks {
            setup,
            wanted: vec![Hook::Prolog, Hook::Epilog],
            running: None,
        }));
        let launch = Launch { job: Job { id: ID.job, ..Job::default() }, batch, other_parts: Vec::new() };
        let provide = |_: &NodeShare| Ok(Provision { hooks: hooks.clone(), ..Provision::default() });
        self.step(|runs| runs.on_launch(&Arc::default(), Bytes::new(), Bytes::new(), vec![launch], provide));
    }

    fn step(&mut self, act: impl FnOnce(&mut Runs)) {
        act(&mut self.runs);
        let outbox = self.runs.take_outbox();
        self.told.extend(outbox.controller);
        self.hooks.extend(outbox.hooks.iter().map(|call| call.hook));
        for message in outbox.keeper {
            match message {
                ToKeeper::Note { key, note, .. } => {
                    let standing = self.kept.take().map_or(Standing::Noted, |kept| kept.standing);
                    self.kept = Some(Kept { key, note, standing });
                }
                ToKeeper::Start { runs, .. } => {
                    self.starts += 1;
                    self.kept = Some(Kept {
                        key: ID.into(),
                        note: runs[0].note.clone(),
                        standing: Standing::Running,
                    });
                }
                ToKeeper::StartHelper(helper) => {
                    self.helper =
                        Some(Kept { key: helper.key, note: Bytes::new(), standing: Standing::Running });
                }
                ToKeeper::Forget(_) => self.kept = None,
                _ => {}
            }
        }
    }

    fn order(&mut self, order: RunOrder) {
        self.step(|runs| runs.on_order(ID, order, Timestamp(0)));
    }

    fn prolog_passes(&mut self) {
        self.step(|runs| runs.on_hooks(Outcome::Prolog(ID, Ok(Prepared::default()))));
    }

    fn script_ends(&mut self) {
        self.kept.as_mut().unwrap().standing = Standing::Ended(EXITED);
        self.step(|runs| runs.on_ended(ID.into(), EXITED));
    }

    /// Gives what the new daemon registers.
    fn restart(&mut self) -> Vec<Option<RunReport>> {
        self.runs = Runs::recover(Site::default(), self.kept.iter().chain(&self.helper).cloned().collect());
        self.told.clear();
        let listed = self.runs.on_register();
        self.step(|_| {});
        listed.into_iter().map(|(_, report)| report).collect()
    }
}

fn ended(end: RunEnd) -> FromNode {
    FromNode::Reports(vec![(ID, RunReport::Ended(end))])
}

#[test]
fn a_launch_that_is_repeated_starts_nothing_until_the_run_is_forgotten() {
    let mut bench = Bench::launched(true, false);
    bench.launch(true, false);
    assert_eq!(bench.restart(), [None]);
    bench.launch(true, false);
    bench.script_ends();
    assert_eq!(bench.told, [ended(EXITED)]);
    assert_eq!(bench.restart(), [Some(RunReport::Ended(EXITED))]);
    bench.launch(true, false);
    bench.order(RunOrder::Forget);
    assert_eq!((bench.restart(), bench.starts), (vec![], 1));
}

#[test]
fn a_restart_makes_an_unfinished_hook_again_and_no_other() {
    let mut bench = Bench::launched(true, true);
    bench.restart();
    bench.prolog_passes();
    bench.restart();
    bench.script_ends();
    assert_eq!(bench.restart(), [None]);
    bench.step(|runs| runs.on_hooks(Outcome::Epilog(ID, None, String::new())));
    assert_eq!(bench.told, [ended(EXITED)]);
    assert_eq!(bench.restart(), [Some(RunReport::Ended(EXITED))]);
    assert_eq!(
        (bench.hooks, bench.starts),
        (vec![Hook::Prolog, Hook::Prolog, Hook::Epilog, Hook::Epilog], 1)
    );
}

#[test]
fn a_run_stopped_in_its_prolog_gets_its_epilog_and_no_script_even_across_a_restart() {
    let mut bench = Bench::launched(true, true);
    bench.order(RunOrder::Stop(StopCause::Cancelled));
    bench.restart();
    bench.prolog_passes();
    bench.step(|runs| runs.on_hooks(Outcome::Epilog(ID, None, String::new())));
    assert_eq!((bench.told, bench.starts), (vec![ended(RunEnd::Released)], 0));
}

#[test]
fn a_run_suspended_in_its_prolog_starts_when_it_is_resumed() {
    let mut bench = Bench::launched(true, true);
    bench.order(RunOrder::Suspend);
    bench.prolog_passes();
    bench.restart();
    assert_eq!(bench.starts, 0);
    bench.order(RunOrder::Resume);
    assert_eq!(bench.starts, 1);
}

#[test]
fn an_epilogs_drain_comes_before_the_end_even_after_a_restart() {
    let mut bench = Bench::launched(true, true);
    bench.prolog_passes();
    bench.script_ends();
    let fault = Fault { by: "site".into(), reason: "dirty".into() };
    bench.step(|runs| runs.on_hooks(Outcome::Epilog(ID, Some(fault.clone()), String::new())));
    assert_eq!(bench.restart(), [None]);
    assert_eq!(bench.told, [fault.drain(Some(ID)), ended(EXITED)]);
}

#[test]
fn a_node_without_the_script_is_ready_until_it_is_stopped() {
    let mut bench = Bench::launched(false, false);
    assert_eq!(bench.restart(), [Some(RunReport::Ready)]);
    bench.order(RunOrder::Stop(StopCause::Finished));
    assert_eq!((bench.restart(), bench.starts), (vec![Some(RunReport::Ended(RunEnd::Released))], 0));
}

#[test]
fn a_run_that_a_new_keeper_calls_lost_is_not_taken_up_from_its_prolog() {
    let mut bench = Bench::launched(true, true);
    bench.kept.as_mut().unwrap().standing = Standing::Ended(RunEnd::Lost);
    bench.restart();
    bench.step(|runs| runs.on_hooks(Outcome::Epilog(ID, None, String::new())));
    assert_eq!((bench.told, bench.starts), (vec![ended(RunEnd::Lost)], 0));
}

#[test]
fn stopping_a_run_that_never_arrived_reports_it_ended() {
    let mut runs = Runs::recover(Site::default(), Vec::new());
    runs.on_order(ID, RunOrder::Stop(StopCause::Cancelled), Timestamp(0));
    assert_eq!(runs.take_outbox().controller, [ended(RunEnd::Released)]);
}

const STEP: StepId = StepId { run: ID, number: 0 };

impl Bench {
    fn launch_step(&mut self) {
        let step = muster_model::Step {
            id: STEP,
            key: 1,
            name: String::new(),
            state: muster_model::JobState::Running,
            start: Timestamp(0),
            end: None,
            cpus_per_task: 1,
            overlap: false,
            owns_memory: false,
            owns_gres: false,
            nodes: vec![Default::default()],
            exit: None,
            usage: None,
            cancelled_by: None,
        };
        let launch = muster_model::StepLaunch { world: vec![step], part: 0, payload: Bytes::new() };
        self.step(|runs| runs.on_step(Arc::new(launch), |_, _, _, _, _| Ok(Outfit::default())));
    }
}

#[test]
fn a_step_waits_for_the_prolog_and_the_epilog_for_the_step_even_across_a_restart() {
    let mut bench = Bench::launched(true, true);
    bench.launch_step();
    assert_eq!(bench.helper, None);
    bench.prolog_passes();
    bench.script_ends();
    bench.restart();
    assert_eq!((bench.hooks.len(), bench.runs.steps()), (1, vec![(STEP, None)]));
    bench.step(|runs| runs.on_ended(STEP.into(), EXITED));
    bench.step(|runs| runs.on_hooks(Outcome::Epilog(ID, None, String::new())));
    let step_end = StepEnd { exit: Some(Exit::Code(3)), ..StepEnd::default() };
    assert_eq!(bench.told, [FromNode::StepsEnded(vec![(STEP, step_end)]), ended(EXITED)]);
}

#[test]
fn a_step_whose_run_fails_its_prolog_never_starts() {
    let mut bench = Bench::launched(true, true);
    bench.launch_step();
    bench.step(|runs| runs.on_hooks(Outcome::Prolog(ID, Err(RunEnd::NodeFault("no".into())))));
    assert_eq!(
        (bench.helper, bench.told),
        (None, vec![FromNode::StepsEnded(vec![(STEP, StepEnd::default())])])
    );
}

#[test]
fn a_step_whose_run_is_suspended_during_its_set_up_starts_when_that_is_resumed() {
    let mut bench = Bench::launched(true, true);
    bench.prolog_passes();
    bench.runs.runs.get_mut(&ID).unwrap().provision.hooks[0].wanted.push(Hook::SetUp);
    bench.launch_step();
    bench.order(RunOrder::Suspend);
    bench.step(|runs| runs.on_hooks(Outcome::SetUp(STEP, Ok(Default::default()))));
    assert_eq!(bench.helper, None);
    bench.order(RunOrder::Resume);
    assert!(bench.helper.is_some() && bench.hooks == [Hook::Prolog, Hook::SetUp]);
}
