//! Steps under back-pressure, and when their clients, helpers or daemons die.

use muster_cluster_tests::{AWAIT_GATE, Cluster, assert_contains, expect, is_alive};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const NUMBERS: u32 = 3_000_000;

fn peak_kib(cluster: &Cluster, pid: i32) -> u64 {
    cluster.sh(&format!("awk '/^VmHWM/ {{ print $2 }}' /proc/{pid}/status")).parse().unwrap()
}

#[test]
fn a_step_that_floods_its_reader_grows_no_process_and_delays_no_other_job() {
    let cluster = Cluster::small();
    cluster.script("flood", "echo $PPID > helper; head -c 400M /dev/zero; echo yes > flooded; sleep 600");
    let daemons = ["controller", "node-n1"].map(|daemon| cluster.pid(daemon));
    assert_eq!(cluster.sh("srun -w n1 echo warm"), "warm");
    let before = daemons.map(|pid| peak_kib(&cluster, pid));
    let srun = cluster
        .start(&format!("exec srun -w n1 flood > >(timeout 120 sh -c '{AWAIT_GATE}; cat > /dev/null')"));
    let helper = cluster.pid_in("helper");
    assert_eq!(cluster.sh("srun -w n1 echo passed"), "passed");
    assert_eq!(cluster.read("flooded"), "");
    cluster.open_gate();
    cluster.expect_file("flooded", "yes");
    for (pid, before) in daemons.into_iter().zip(before).chain([(helper, 0), (srun.pid(), 0)]) {
        assert!(
            peak_kib(&cluster, pid) < before + (64 << 10),
            "{}",
            cluster.sh(&format!("cat /proc/{pid}/status"))
        );
    }
}

/// `srun` passes numbers to a task on n2 and back, while daemons are killed.
fn streams_survive(around: &str, turns: &[&[&str]]) {
    let cluster = Cluster::small();
    let quarter = NUMBERS / 4;
    // The input stops at each quarter until the next daemon has been killed.
    cluster.script("job", &format!(
        "for q in 0 1 2 3; do seq $((q * {quarter} + 1)) $(((q + 1) * {quarter})); \
         timeout 120 sh -c \"until [ -e killed.$q ]; do sleep 0.02; done\"; done | srun -N1 -n1 -w n2 sh -c 'cat; exit 7' > out"
    ));
    let running = cluster.start(&format!("{around} ./job"));
    let size = || std::fs::metadata(cluster.path("out")).map_or(0, |file| file.len());
    let mut seen = 0;
    for (turn, daemons) in turns.iter().cycle().take(4).enumerate() {
        expect("the output grows", true, || size() > seen.max(turn as u64 * 5_500_000));
        cluster.kill(daemons);
        seen = size();
        cluster.sh(&format!("touch killed.{turn}"));
        cluster.resume();
    }
    assert_eq!(running.finish().0, Some(7));
    cluster.sh(&format!("cmp out <(seq {NUMBERS})"));
    cluster.expect("sacct -nP -o JobID,ExitCode | grep '^1[.][0-9]' || true", "1.0|7:0");
}

#[test]
fn a_steps_streams_resume_when_the_daemons_between_a_login_and_a_node_are_killed() {
    streams_survive("exec", &[&["node-n2"], &["controller"], &["controller", "node-n2"]]);
}

#[test]
fn a_steps_streams_resume_when_the_daemons_between_two_nodes_are_killed() {
    streams_survive(
        "exec sbatch -W -N2",
        &[&["node-n1"], &["node-n2"], &["node-n1", "node-n2", "controller"]],
    );
}

#[test]
fn a_client_that_vanishes_frees_its_allocation_and_its_tasks_end() {
    let cluster = Cluster::small();
    let through_node = format!("MUSTER_SOCKET={}", cluster.node_dir("n1").join("muster.sock").display());
    for (turn, client) in
        ["exec srun", &format!("{through_node} exec srun"), "exec salloc srun"].iter().enumerate()
    {
        let client = cluster.start(&format!("{client} sh -c 'echo $$ > pid{turn}; exec sleep 600'"));
        let task = cluster.pid_in(&format!("pid{turn}"));
        client.signal(Signal::SIGKILL);
        cluster.expect("squeue -h", "");
        assert!(!is_alive(task));
    }
}

#[test]
fn a_step_ends_with_its_srun_and_the_job_goes_on() {
    let cluster = Cluster::small();
    let job = cluster.submit(
        "-N2",
        "srun -n1 -N1 -w n2 sh -c 'echo $$ > task; exec sleep 600' & echo $! > srun; sleep 600",
    );
    let task = cluster.pid_in("task");
    kill(Pid::from_raw(cluster.pid_in("srun")), Signal::SIGKILL).unwrap();
    expect("the task runs", false, || is_alive(task));
    assert_eq!(cluster.sh(&format!("srun --jobid={job} echo again")), "again\nagain");
}

#[test]
fn a_helper_that_is_killed_takes_its_tasks_with_it_and_srun_fails() {
    let cluster = Cluster::small();
    let srun = cluster.start(
        "srun -N2 sh -c 'echo $$ > task$SLURM_PROCID; echo $PPID > helper$SLURM_PROCID; exec sleep 600'",
    );
    let (helper, _) = (cluster.pid_in("helper1"), cluster.pid_in("helper0"));
    kill(Pid::from_raw(helper), Signal::SIGKILL).unwrap();
    let (code, _, said) = srun.finish();
    assert_ne!(code, Some(0), "{said}");
    assert_eq!(["task0", "task1"].map(|name| is_alive(cluster.pid_in(name))), [false; 2]);
}

#[test]
fn a_helper_that_is_stopped_cannot_keep_a_cancelled_job_alive() {
    let cluster = Cluster::small();
    let job = cluster.submit(
        "",
        "srun sh -c 'trap \"\" TERM; echo $$ > task; while kill -STOP $PPID; do sleep 0.01; done'",
    );
    let task = cluster.pid_in("task");
    cluster.sh(&format!("scancel {job}"));
    cluster.finish(&job, "CANCELLED");
    assert!(!is_alive(task));
}

#[test]
fn the_tasks_of_a_cancelled_job_get_one_term_and_time_to_act_on_it() {
    let cluster = Cluster::small();
    cluster.script("task", "trap 'echo saved >> got.$SLURM_PROCID' TERM; echo $$ > up.$SLURM_PROCID; while :; do sleep 0.05; done");
    let srun = cluster.start("srun -N2 task");
    let _ = (cluster.pid_in("up.0"), cluster.pid_in("up.1"));
    cluster.sh("scancel 1");
    let (code, _, said) = srun.finish();
    assert_eq!(
        (code, cluster.read("got.0"), cluster.read("got.1")),
        (Some(137), "saved".into(), "saved".into())
    );
    assert_contains(&said, "STEP 1.0 ON n1 CANCELLED AT");
}

#[test]
fn one_interrupt_reports_and_a_second_ends_the_step() {
    let cluster = Cluster::small();
    let srun = cluster.start("exec env --default-signal srun sh -c 'echo $$ > task; exec sleep 600' 2> said");
    let task = cluster.pid_in("task");
    srun.signal(Signal::SIGINT);
    cluster.expect("grep -c 'one more' said || true", "1");
    assert!(is_alive(task));
    expect("the task runs", false, || {
        is_alive(task) && {
            srun.signal(Signal::SIGINT);
            true
        }
    });
    assert_eq!(srun.finish().0, Some(130));
}

#[test]
fn a_request_that_cannot_start_at_once_is_withdrawn() {
    let cluster = Cluster::small();
    let blocker = cluster.running("-w n1 --exclusive", "sleep 600");
    assert_contains(&cluster.fails("srun -I -w n1 true"), "Requested nodes are busy");
    let salloc = cluster.start("exec salloc --no-shell -w n1");
    cluster.expect("squeue -h -t PD | wc -l", "1");
    salloc.signal(Signal::SIGTERM);
    assert_contains(&salloc.finish().2, "has been revoked");
    assert_eq!(cluster.sh("squeue -h -o %i"), blocker);
}
