//! How a batch script starts.

use muster_cluster_tests::{Cluster, assert_contains, expect, succeed};
use muster_model::JobId;
use muster_wire::{Client, Reply, Request};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

#[test]
fn a_script_gets_its_arguments_input_umask_and_a_clean_process() {
    let cluster = Cluster::small();
    cluster.script("job", r#"printf '<%s>' "$@"; cat; umask; grep -E '^Sig(Blk|Ign)' /proc/self/status | cut -c18-; ls /proc/self/fd; echo oops >&2"#);
    cluster.sh("echo fed > input; umask 027; sbatch --wait -i input -o new/deep/out -e err job 'a b' ''");
    // The fourth file is the folder that ls reads. Signals 1 to 28 are shown; the C library keeps some above.
    let seen = cluster.read("new/deep/out");
    assert_eq!(seen, "<a b><>fed\n0027\n0000000\n0000000\n0\n1\n2\n3");
    assert_eq!(
        (cluster.read("err"), cluster.sh("stat -c %a new new/deep/out")),
        ("oops".into(), "750\n640".into())
    );
}

#[test]
fn shell_functions_and_bytes_that_are_not_text_reach_the_job() {
    let cluster = Cluster::small();
    let mut sbatch = cluster.sbatch("", r#"module load cuda; printf %s "$RAW" | od -An -tx1"#);
    sbatch.env("RAW", OsStr::from_bytes(b"\xff\n")).env("BASH_FUNC_module%%", "() {  echo \"module $*\"\n}");
    let job = succeed(&mut sbatch);
    cluster.finish(&job, "COMPLETED");
    assert_eq!(cluster.output(&job), "module load cuda\n ff 0a");
}

#[test]
fn without_export_a_job_gets_the_login_environment() {
    let cluster = Cluster::small();
    let job = succeed(cluster.sbatch("--export=NONE", "echo ${MINE-unset} $USER $HOME").env("MINE", "1"));
    cluster.finish(&job, "COMPLETED");
    assert_eq!(cluster.output(&job), cluster.sh("echo unset $(id -un) ~"));
}

#[test]
fn a_job_that_cannot_start_fails_with_the_cause_and_leaves_the_node_in_service() {
    let cluster = Cluster::small();
    cluster.sh("touch file; printf '#!/absent/python\\n' > odd");
    for (arguments, cause) in [
        ("--chdir=/absent/work -o /dev/null --wrap 'touch ran'", "work directory /absent/work: No such file"),
        ("-o file/out --wrap 'touch ran'", "file/out: Not a directory"),
        ("-i absent --wrap 'touch ran'", "absent: No such file"),
        ("-i /proc/self/maps --wrap 'touch ran'", "maps: Permission denied"),
        ("odd", "#!/absent/python"),
    ] {
        let job = cluster.sh(&format!("sbatch --parsable {arguments}"));
        cluster.finish(&job, "FAILED");
        assert_contains(&cluster.sh(&format!("scontrol show job {job}")), cause);
    }
    assert!(!cluster.path("ran").exists());
    cluster.expect("sinfo -h -o %T", "idle");
}

#[test]
fn an_output_file_that_never_opens_holds_up_no_other_job() {
    let cluster = Cluster::small();
    cluster.sh("mkfifo pipe");
    let stuck = cluster.submit("-w n1 --array=1-6 -o pipe", "touch ran");
    cluster.expect("squeue -h -t R | wc -l", "6");
    assert_eq!(cluster.batch("-w n1", "echo ran"), "ran");
    cluster.sh(&format!("scancel {stuck}"));
    cluster.finish(&stuck, "CANCELLED");
    assert!(!cluster.path("ran").exists());
}

#[test]
fn a_script_that_removes_itself_still_runs_the_next_time() {
    let cluster = Cluster::small();
    assert_eq!([(); 2].map(|()| cluster.batch("-w n1", "rm -f $0; echo ran")), ["ran"; 2]);
}

#[test]
fn a_job_reaches_the_cluster_through_its_own_node() {
    let cluster = Cluster::small();
    let socket = cluster.batch(
        "-w n2",
        "echo $MUSTER_SOCKET; sbatch -Q --wait -o inner --wrap 'echo $SLURM_JOB_NAME' > /dev/null",
    );
    assert_eq!(socket, cluster.node_dir("n2").join("muster.sock").to_str().unwrap());
    assert_eq!(cluster.read("inner"), "wrap");
}

#[test]
fn what_a_job_uses_is_known_while_it_runs_and_after() {
    let cluster = Cluster::small();
    let burn = "big=$(head -c 30000000 /dev/zero | tr '\\0' x); until [ -e gate ]; do :; done";
    let job = cluster.running("", burn);
    let request = Request::Usage(JobId(job.parse().unwrap()).into());
    let mut client = Client::at(cluster.node_dir("n1").join("muster.sock"));
    expect(
        "the sample shows the work",
        true,
        || matches!(client.call(&request), Ok(Reply::Usage(usage)) if usage.user_ms >= 200 && usage.max_rss_kib >= 29_000),
    );
    cluster.open_gate();
    cluster.finish(&job, "COMPLETED");
    let Ok(Reply::Jobs(page)) = client.call(&Request::Jobs(Default::default())) else {
        panic!("no jobs are listed")
    };
    let usage = page.jobs[0].usage.unwrap();
    assert!(usage.user_ms >= 200 && usage.max_rss_kib >= 29_000, "{usage:?}");
}
