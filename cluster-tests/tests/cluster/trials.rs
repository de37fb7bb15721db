//! Trying a plugin before trusting it, and seeing what plugins have done.

use crate::examples::component;
use crate::plugins::file;
use muster_cluster_tests::{AWAIT_GATE, Cluster, SMALL_SITE, assert_contains, expect, fail, has_root};
use serde_json::Value;

fn with_gpu_partition() -> Cluster {
    Cluster::of_site(&format!("{SMALL_SITE}PartitionName=gpu Nodes=n2\n"), &[])
}

fn json(cluster: &Cluster, command: &str) -> Value {
    serde_json::from_str(&cluster.sh(&format!("muster plugin {command} --json"))).unwrap()
}

#[test]
fn a_shadow_filter_refuses_nothing_until_it_is_promoted_even_across_a_restart() {
    let cluster = with_gpu_partition();
    cluster.sh(&format!("muster plugin load --shadow {}", file("admission")));
    cluster.kill(&["controller"]);
    cluster.resume();
    let jobs = ["-p gpu", "-t 7", ""].map(|options| cluster.submit(&format!("-H {options}"), "true"));
    assert_eq!(cluster.field(&jobs[2], "%k"), "(null)");
    expect("compared", 3, || json(&cluster, "diff")[0]["compared"].clone());
    let shown = cluster.sh("muster plugin diff faulty-admission");
    assert_contains(&shown, "3 compared, 3 differ (2 refused, 1 changed)");
    for (job, words) in
        jobs.iter().zip(["refuses: the gpu partition needs", "as asked", "sets comment=\"reviewed\""])
    {
        assert!(
            shown.lines().any(|line| line.split_whitespace().nth(1) == Some(job) && line.contains(words)),
            "{shown}"
        );
    }
    cluster.sh("muster plugin promote faulty-admission");
    assert_contains(&cluster.fails("sbatch -p gpu --wrap true"), "needs --gres=gpu:N");
    assert_contains(&cluster.fails("muster plugin diff"), "no plugin is loaded with --shadow");

    cluster.sh(&format!("muster plugin load --shadow {}; sbatch -H --wrap true", file("admission")));
    expect("the same version agrees", true, || {
        cluster.sh("muster plugin diff").contains("1 compared, 0 differ")
    });
    cluster.sh("muster plugin withdraw faulty-admission");
    cluster.fails("sbatch -p gpu --wrap true");
}

#[test]
fn a_shadow_scheduler_shows_the_job_that_it_would_start_and_starts_none() {
    let cluster = Cluster::small();
    cluster.sh("muster plugin load fifo");
    cluster.running("-w n1 -c8 -t 60", AWAIT_GATE);
    cluster.submit("-N2 --exclusive", "true");
    let short = cluster.submit("-t 30", "true");
    cluster.sh("muster plugin load --shadow backfill");
    expect("differing", 1, || json(&cluster, "diff")[0]["differing"].clone());
    let difference = &json(&cluster, "diff")[0]["differences"][0];
    assert_eq!(difference["job"].to_string(), short);
    assert_eq!([&difference["live"], &difference["candidate"]], ["lets it wait", "starts it on n2"]);
    assert_eq!(cluster.field(&short, "%T"), "PENDING");
    cluster.sh("muster plugin promote backfill");
    cluster.finish(&short, "COMPLETED");
}

#[test]
fn a_shadow_that_loops_holds_up_no_job() {
    let cluster = Cluster::small();
    let options = "--shadow --set fault=loop --limit deadline_ms=600000";
    cluster.sh(&format!(
        "muster plugin load {options} {}; muster plugin load {options} {}",
        file("scheduler"),
        file("admission")
    ));
    cluster.batch("-t 7", "true");
    cluster.batch("", "true");
}

#[test]
fn a_replay_reports_on_past_jobs_as_they_were_typed_and_changes_nothing() {
    let cluster = with_gpu_partition();
    let old = cluster.submit("-p gpu -a 1-5", "true");
    cluster.finish(&old, "COMPLETED");
    cluster.submit("-H --comment=reviewed", "true");
    let replay = json(&cluster, &format!("replay {} --since 7d", file("admission")));
    assert_eq!([&replay[0]["compared"], &replay[0]["refused"]], [2, 1]);
    assert_eq!(replay[0]["differences"][0]["job"].to_string(), old);
    assert_eq!(replay[0]["differences"][1]["candidate"], "warns: this job was reviewed");
    assert_eq!(json(&cluster, &format!("replay {} --since now+60", file("admission")))[0]["compared"], 0);
    assert!(!cluster.sh("muster plugin list").contains("faulty"));
    cluster.sh("sbatch -H -p gpu --wrap true");
}

#[test]
fn a_node_plugin_is_tried_on_some_nodes_and_then_given_to_all() {
    let cluster = Cluster::small();
    let hooked = || ["n1", "n2"].map(|node| cluster.batch(&format!("-w {node}"), "echo ${HOOKED:-no}"));
    assert_contains(
        &cluster.fails(&format!("muster plugin load --nodes n9 {}", file("hooks"))),
        "no node n9",
    );
    assert_contains(
        &cluster.fails(&format!("muster plugin load --shadow {}", file("hooks"))),
        "try it with --nodes",
    );
    assert_contains(
        &cluster.sh(&format!("muster plugin load --nodes n2 {}", file("hooks"))),
        "ready on 1 node",
    );
    assert_eq!(hooked(), ["no", "n2"]);
    assert_contains(&cluster.sh("muster plugin list"), "trial on n2");
    cluster.sh("muster plugin promote faulty-hooks");
    assert_eq!(hooked(), ["n1", "n2"]);
}

#[test]
fn an_option_that_no_plugin_on_the_node_serves_holds_the_job() {
    let cluster = Cluster::small();
    assert_contains(&cluster.fails("sbatch --container-image=a --wrap true"), "unrecognized option");
    cluster.sh(&format!("muster plugin load --nodes n2 {}", component("container")));
    let job = cluster.submit("-w n1 --container-image=a", "true");
    expect("it is held", "PENDING 0", || cluster.field(&job, "%T %Q"));
    assert_contains(
        &cluster.sh(&format!("scontrol show job {job}")),
        "no plugin on n1 serves --container-image",
    );
    assert_contains(
        &cluster.fails("srun -w n2 --container-image=a true"),
        "program=/usr/bin/apptainer is not granted",
    );
}

#[test]
fn settings_grants_and_order_change_by_command_and_the_history_says_who_did_it() {
    let cluster = Cluster::small();
    let (route, faulty) = (component("route"), file("admission"));
    assert_contains(
        &cluster.fails(&format!("muster plugin load {route} --grant clock")),
        "its manifest asks for nothing",
    );
    assert_contains(
        &cluster.fails(&format!("muster plugin load {route} --set maintenance=soon")),
        "maintenance: invalid type",
    );
    cluster.sh(&format!(
        "muster plugin load {route} --set maintenance=true; muster plugin load {faulty} --after route"
    ));
    let order = || cluster.sh("muster plugin list | awk '$2 == \"admission\" { print $1 }' | xargs");
    assert_eq!(order(), "route faulty-admission defaults");
    assert_contains(
        &cluster.fails("muster plugin order route defaults"),
        "names each plugin of one chain once",
    );
    cluster.sh("muster plugin order defaults route faulty-admission");
    cluster.sh("muster plugin config faulty-admission --grant program=/bin/true --limit memory_mib=64");
    cluster.kill(&["controller"]);
    cluster.resume();
    assert_eq!(order(), "defaults route faulty-admission");
    assert_eq!(json(&cluster, "config faulty-admission")["grants"][0], "program=/bin/true");
    assert_eq!(
        json(&cluster, "config faulty-admission --revoke program=/bin/true")["grants"][0],
        Value::Null
    );

    cluster.configure("[plugins.route.settings]\nmaintenance = false");
    assert_eq!(json(&cluster, "config route")["settings"]["maintenance"], false);
    assert_contains(&cluster.fails("muster plugin config route --unset maintenance"), "take it out there");
    let history = json(&cluster, "history route");
    assert_eq!(
        [&history[0]["deed"], &history[1]["deed"]],
        ["loaded, set maintenance=true", "configured in muster.toml"]
    );
    assert_eq!(history[0]["by"], cluster.sh("id -un"));
}

#[test]
fn a_panic_shows_its_line_in_the_logs_of_its_host_and_a_flood_is_cut_off() {
    let cluster = Cluster::small();
    cluster.sh(&format!("muster plugin load {}; muster plugin load {}", file("admission"), file("hooks")));
    cluster.fails("sbatch -t 7 --wrap true");
    let log = cluster.sh("muster plugin logs faulty-admission");
    assert_contains(
        &log,
        "controller faulty-admission error: failed: panicked at cluster-tests/plugins/faults/src/lib.rs:",
    );
    assert_contains(&log, "as asked");

    cluster.sh("muster plugin unload faulty-admission; muster plugin config faulty-hooks --set fault=flood --limit deadline_ms=300");
    cluster.submit("-w n2 -t 7", "true");
    expect("its end is logged", true, || {
        cluster.sh("muster plugin logs -n 1 faulty-hooks").contains("n2 faulty-hooks error: failed")
    });
    assert!(cluster.sh("muster plugin logs -n 10000 faulty-hooks").lines().count() < 500);
    let stats = json(&cluster, "stats faulty-hooks");
    assert_eq!((&stats[1]["host"], &stats[1]["traps"]), (&"n[1-2]".into(), &1.into()));
    assert!(stats[1]["max_ns"].as_u64() >= Some(300_000_000) && stats[1]["memory_bytes"].as_u64() > Some(0));
}

#[test]
fn a_plugins_store_outlasts_its_version_and_its_daemons_and_a_shadow_leaves_it_alone() {
    let cluster = Cluster::small();
    cluster.sh(&format!("muster plugin load {}; muster plugin load {}", file("admission"), file("hooks")));
    let counts = || cluster.batch("-w n1 -J count", "echo $(squeue -h -j $SLURM_JOB_ID -o %k) $COUNT");
    assert_eq!(counts(), "1 1");
    cluster.sh(&format!("muster plugin load --shadow {0}; muster plugin replay {0}", file("admission")));
    assert_eq!(counts(), "2 2");
    cluster.kill(&["controller", "node-n1"]);
    cluster.resume();
    cluster.sh("muster plugin promote faulty-admission");
    assert_eq!(counts(), "3 3");
}

#[test]
fn only_an_administrator_changes_plugins_or_reads_their_settings_and_logs() {
    if !has_root() {
        return;
    }
    let cluster = Cluster::small();
    for command in
        ["load fifo", "config mail", "logs", "history", "stats", "diff", "replay defaults", "order defaults"]
    {
        let refusal = fail(&mut cluster.as_nobody(cluster.command(&format!("muster plugin {command}"))));
        assert_contains(&refusal, "only an administrator");
    }
}
