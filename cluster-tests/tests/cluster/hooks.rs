//! A site's Prolog and Epilog programs, through the `scripts` plugin.

use muster_cluster_tests::{Cluster, assert_contains};

/// Both run in the work folder.
fn with_scripts(prolog: &str, epilog: &str) -> Cluster {
    let cluster = Cluster::small();
    let script = |name, body| cluster.script(name, &format!("cd {}\n{body}", cluster.path("").display()));
    let (prolog, epilog) = (script("prolog", prolog), script("epilog", epilog));
    let settings = format!("settings = {{ prolog = [{prolog:?}], epilog = [{epilog:?}] }}");
    cluster.configure(&format!(
        "[plugins.scripts]\ngrants = ['program={prolog}', 'program={epilog}']\n{settings}"
    ));
    cluster
}

/// Logs its name, and waits for a file. It gives up with the work folder, since nothing else would end it.
fn gated(name: &str) -> String {
    format!("echo {name} >> log; while [ -e log ] && [ ! -e {name}.gate ]; do sleep 0.05; done")
}

#[test]
fn every_node_runs_the_prolog_before_the_script_and_the_epilog_after_it() {
    let cluster = with_scripts(
        "echo prolog $SLURM_JOB_ID ${SECRET-clean} >> $SLURMD_NODENAME",
        "echo epilog $SLURM_JOB_ID >> $SLURMD_NODENAME",
    );
    let job = cluster.submit("-N2 --export=ALL,SECRET=leaked", "echo script | tee -a n1 n2");
    cluster.finish(&job, "COMPLETED");
    let wanted = format!("prolog {job} clean\nscript\nepilog {job}");
    assert_eq!([cluster.read("n1"), cluster.read("n2")], [wanted.as_str(); 2]);
}

#[test]
fn a_failing_prolog_drains_the_node_and_holds_the_job() {
    let cluster = with_scripts("[ -e mended ] || { echo no scratch; exit 1; }", "true");
    let job = cluster.submit("-w n1", "echo ran >> runs");
    cluster.expect("sinfo -h -N -o '%N %T'", "n1 drained\nn2 idle");
    assert_contains(&cluster.sh("scontrol show node n1"), "no scratch");
    cluster.expect(&format!("squeue -h -j {job} -o '%T %Q'"), "PENDING 0");
    assert_eq!(cluster.read("runs"), "");

    cluster
        .sh(&format!("touch mended && scontrol update NodeName=n1 State=RESUME && scontrol release {job}"));
    cluster.finish(&job, "COMPLETED");
    assert_eq!(cluster.read("runs"), "ran");
}

#[test]
fn a_failing_epilog_drains_the_node_and_leaves_the_jobs_result_alone() {
    let cluster = with_scripts("true", "echo saw $SLURM_JOB_EXIT_CODE2; exit 1");
    cluster.finish_with(&cluster.submit("-w n2", "exit 4"), "4:0");
    cluster.expect("sinfo -h -N -o '%N %T'", "n1 idle\nn2 drained");
    assert_contains(&cluster.sh("scontrol show node n2"), "saw 4:0");
}

#[test]
fn a_daemon_killed_in_the_prolog_and_again_in_the_epilog_runs_the_script_once() {
    let cluster = with_scripts(&gated("prolog"), &gated("epilog"));
    let job = cluster.submit("-w n1", "echo script >> log; exit 6");
    for (hook, log) in [("prolog", "prolog"), ("epilog", "prolog\nprolog\nscript\nepilog")] {
        cluster.expect_file("log", log);
        cluster.kill(&["node-n1"]);
        cluster.resume();
        cluster.sh(&format!("touch {hook}.gate"));
    }
    cluster.finish_with(&job, "6:0");
    assert_eq!(cluster.read("log"), "prolog\nprolog\nscript\nepilog\nepilog");
}

#[test]
fn a_job_ends_with_the_epilog_that_it_began_with_even_after_a_restart() {
    let cluster = with_scripts("true", "echo $SLURM_JOB_ID >> epilogs");
    let before = cluster.running("-w n1", "sleep 600");
    cluster.sh("muster plugin unload scripts");
    cluster.batch("-w n1", "true");
    cluster.kill(&["node-n1"]);
    cluster.resume();
    cluster.sh(&format!("scancel {before}"));
    cluster.finish(&before, "CANCELLED");
    assert_eq!(cluster.read("epilogs"), before);
}
