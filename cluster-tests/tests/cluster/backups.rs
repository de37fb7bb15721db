//! Backups and snapshots, a full disk, and a damaged store.

use crate::plugins::file;
use muster_cluster_tests::{
    AWAIT_GATE, Cluster, SMALL_SITE, assert_contains, expect, fail, has_root, succeed,
};
use std::process::Command;

fn restore(cluster: &Cluster, backup: &str) -> String {
    format!("muster restore {backup} --config {}/muster.toml", cluster.dir().display())
}

fn in_state(cluster: &Cluster, line: &str) -> String {
    cluster.sh(&format!("cd {}/state/controller; {line}", cluster.dir().display()))
}

#[test]
fn a_restore_brings_back_the_queue_history_and_plugins_and_runs_no_job_twice() {
    let cluster = Cluster::small();
    cluster.sh(&format!("muster plugin load {}", file("admission")));
    let done = cluster.submit("", "true");
    cluster.finish(&done, "COMPLETED");
    let lasting = cluster.running("", "until [ -e later ]; do sleep 0.05; done");
    let ending = cluster.running("", &format!("echo ending >> runs; {AWAIT_GATE}"));
    let queued = cluster.submit(&format!("-d afterok:{ending}"), "echo queued >> runs");
    cluster.sh("muster backup saved");
    assert_eq!(cluster.sh("stat -c %a saved"), "600");
    cluster.open_gate();
    cluster.finish(&queued, "COMPLETED");
    let after = cluster.submit("-H", "true");

    assert_contains(&cluster.fails(&restore(&cluster, "saved")), "and stopped");
    cluster.kill(&["controller"]);
    cluster.sh("head -c -9 saved > cut; cp saved flipped; printf '?' | dd of=flipped bs=1 seek=500 conv=notrunc status=none");
    cluster.sh(
        r"cp saved newer; printf '\7' | dd of=newer bs=1 seek=17 conv=notrunc status=none; echo text > text",
    );
    for (name, words) in
        [("cut", "cut short"), ("flipped", "checksum"), ("newer", "format 7"), ("text", "does not begin")]
    {
        assert_contains(&cluster.fails(&restore(&cluster, name)), words);
    }
    assert_eq!(in_state(&cluster, "echo store* restoring*"), "store store.made restoring*");
    assert_contains(&cluster.sh(&restore(&cluster, "saved")), "3 unfinished jobs are held");
    cluster.sh(&format!("rm -r {}/state/cache", cluster.dir().display()));
    cluster.resume();

    cluster.sh("touch later");
    cluster.finish(&lasting, "COMPLETED");
    let next = cluster.submit("", "true");
    cluster.finish(&next, "COMPLETED");
    assert!(next.parse::<u32>().unwrap() > after.parse().unwrap());
    assert_eq!([cluster.field(&next, "%k"), cluster.field(&queued, "%T %Q")], ["reviewed", "PENDING 0"]);
    assert_eq!(cluster.sh(&format!("sacct -X -n -P -o State -j {done}")), "COMPLETED");
    expect("its run is settled", false, || cluster.field(&ending, "%T") == "RUNNING");
    assert_eq!(cluster.read("runs"), "ending\nqueued");
}

#[test]
fn a_backup_in_a_burst_is_the_queue_of_one_moment() {
    let cluster = Cluster::small();
    let burst = cluster.start(
        "n=0; until [ -e stop ]; do n=$((n + 1)); sbatch --parsable -H --wrap \"echo $n\" >> ids; done",
    );
    expect("jobs are taken", true, || cluster.read("ids").lines().count() > 300);
    let acknowledged = cluster.read("ids").lines().count();
    cluster.sh("muster backup - > saved; touch stop");
    burst.finish();
    cluster.kill(&["controller"]);
    cluster.sh(&restore(&cluster, "saved"));
    cluster.resume();
    let ids = cluster.sh("squeue -h -o %i -S i");
    let count = ids.lines().count();
    assert!(count >= acknowledged && ids.lines().eq((1..=count).map(|id| id.to_string())));
    assert_contains(&cluster.sh(&format!("scontrol write batch_script {count} -")), &format!("echo {count}"));
}

#[test]
fn a_damaged_store_says_how_to_restore_and_is_never_taken_for_an_empty_one() {
    let cluster = Cluster::small();
    let job = cluster.submit("-H", "true");
    cluster.down();
    in_state(&cluster, "rm -rf snapshots");
    cluster.resume();
    expect("a snapshot", true, || {
        !in_state(&cluster, "ls snapshots/*.backup 2> /dev/null || true").is_empty()
    });
    cluster.down();
    in_state(&cluster, "cp -a store whole");
    let mut advice = String::new();
    for damage in [
        "rm -r store",
        ": > store/db",
        "rm store/journal",
        "head -c 300000 /dev/zero | tr '\\0' '\\252' > store/db",
        "echo nonsense > store/conf",
    ] {
        in_state(&cluster, &format!("rm -rf store; cp -a whole store; {damage}"));
        advice = fail(&mut cluster.dev("up"));
        assert_contains(&advice, "muster restore ");
        assert!(!advice.contains("panicked"), "{damage}: {advice}");
    }
    cluster.sh(advice.lines().find(|line| line.contains("muster restore")).unwrap());
    cluster.resume();
    assert_eq!(cluster.field(&job, "%T"), "PENDING");
}

#[test]
fn on_a_full_disk_new_work_is_refused_and_running_jobs_end_as_usual() {
    if !has_root() {
        return;
    }
    struct Mounted(std::path::PathBuf);

    impl Drop for Mounted {
        fn drop(&mut self) {
            let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
        }
    }

    let cluster = Cluster::of_site(SMALL_SITE, &[]);
    cluster.configure("");
    cluster.down();
    let mounted = Mounted(cluster.dir().join("state/controller"));
    let moved = r#"cp -a "$0" kept; mount -t tmpfs -o size=300m,mode=755 small "$0"; cp -a kept/. "$0""#;
    succeed(Command::new("sh").args(["-ec", moved]).arg(&mounted.0).current_dir(cluster.path("")));
    cluster.resume();
    let job = cluster.running("", AWAIT_GATE);
    in_state(&cluster, "cat /dev/zero > filler 2> /dev/null || true");
    assert_contains(&cluster.fails("sbatch --wrap true"), "disk is nearly full");
    assert_contains(&cluster.fails(&format!("muster plugin load {}", file("hooks"))), "disk is nearly full");
    cluster.open_gate();
    cluster.finish(&job, "COMPLETED");
    cluster.kill(&["controller"]);
    cluster.resume();
    in_state(&cluster, "rm filler");
    expect("there is room", true, || cluster.sbatch("-H", "true").output().unwrap().status.success());
    assert_eq!(cluster.sh(&format!("sacct -X -n -P -o State -j {job}")), "COMPLETED");
    cluster.down();
}

#[test]
fn nodes_refuse_a_controller_from_before_a_restore_and_a_second_restore_repeats_no_id() {
    let cluster = Cluster::small();
    cluster.sh("muster backup saved");
    let ids = [(); 2].map(|()| {
        cluster.kill(&["controller"]);
        cluster.sh(&restore(&cluster, "saved"));
        cluster.resume();
        cluster.running("-w n1", AWAIT_GATE)
    });
    assert_eq!(ids, ["1000001", "2000001"]);

    cluster.kill(&["controller"]);
    in_state(&cluster, "mv store latest; mv $(ls -d store.before-* | head -1) store");
    let stale =
        cluster.start(&format!("exec musterd controller --config {}/muster.toml", cluster.dir().display()));
    let log = cluster.dir().join("logs/node-n1.log");
    expect("it is refused", true, || {
        std::fs::read_to_string(&log).unwrap().contains("from before a restore")
    });
    drop(stale);
    in_state(&cluster, "rm -r store; mv latest store");
    cluster.resume();
    cluster.open_gate();
    cluster.finish(&ids[1], "COMPLETED");
}
