//! Events, metrics and logs.

use crate::http::{Api, each};
use muster_cluster_tests::{AWAIT_GATE, Cluster, expect, succeed};
use serde_json::{Value, json};
use std::collections::HashMap;

#[test]
fn the_stream_tells_of_jobs_nodes_and_plugins_as_they_change() {
    let cluster = Cluster::small();
    let api = Api::of(&cluster, "");
    let mut jobs = api.events("jobs").flat_map(|(_, data)| data["jobs"].as_array().unwrap().clone());
    let mut until = |state: &str| jobs.find(|job| job["state"] == state).unwrap();
    let job = cluster.submit("-H -w n2 -J $'a\\n\\nevent: b'", AWAIT_GATE);
    assert_eq!(until("PENDING")["name"], "a\n\nevent: b");
    cluster.sh(&format!("scontrol release {job}"));
    assert_eq!(until("RUNNING")["node_list"], "n2");

    let mut others = api.events("nodes,plugins");
    let mut next = |name: &str, is_it: &dyn Fn(&Value) -> bool| {
        others.find(|event| event.0 == name && is_it(&event.1)).unwrap().1
    };
    assert_eq!(each(&next("layout", &|_| true)["nodes"], "state"), json!(["IDLE", "MIXED"]));
    cluster.sh("scontrol update node=n1 state=drain reason=fan");
    next("nodes", &|data| data["nodes"][0]["outage"]["reason"] == "fan");
    cluster.sh("muster plugin load fifo");
    next("plugins", &|data| {
        data["plugins"].as_array().unwrap().iter().any(|it| it["name"] == "fifo" && it["state"] == "active")
    });
    cluster.open_gate();
    assert_eq!(until("COMPLETED")["exit_code"], 0);
}

#[test]
fn a_user_has_only_so_many_streams_and_gets_back_those_that_were_closed() {
    let cluster = Cluster::small();
    let api = Api::of(&cluster, "");
    let open: Vec<_> = (0..16).map(|_| api.events("jobs")).collect();
    api.refuses("GET", "events", "", 429, "16 for one user");
    drop(open);
    expect("the status", 200, || api.try_send("GET", "events", "").unwrap().status().as_u16());
}

#[test]
fn metrics_count_what_the_cluster_does() {
    let cluster = Cluster::hybrid();
    cluster.sh("muster plugin load fifo --shadow; scontrol update node=cpu01 state=drain reason=fan");
    cluster.batch("", "true");
    cluster.running("-p gpu -G a100:3 -c4 -L solver", AWAIT_GATE);
    cluster.submit("-H -a 1-40", "true");
    let (status, text) = Api::of(&cluster, "--read-only").text("GET", "/metrics", "");
    let samples =
        text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    let values: HashMap<_, f64> = samples.map(|(series, value)| (series, value.parse().unwrap())).collect();
    let value = |series: &str| {
        *values
            .get(&*format!("muster_{series}"))
            .unwrap_or_else(|| panic!("{status}: {series} is not in {text}"))
    };
    for (series, wanted) in [
        (r#"jobs{partition="standard",state="pending"}"#, 40),
        (r#"jobs{partition="gpu",state="running"}"#, 1),
        (r#"jobs{partition="shared-gpu",state="pending"}"#, 0),
        (r#"jobs_finished_total{outcome="completed"}"#, 1),
        (r#"nodes{state="drained"}"#, 1),
        (r#"nodes{state="idle"}"#, 8),
        ("cpus_used", 4),
        (r#"gpus{model="a100"}"#, 8),
        (r#"gpus_used{model="a100"}"#, 3),
        (r#"licenses_used{license="solver"}"#, 1),
        (r#"plugin_faults_total{plugin="fifo",state="shadow"}"#, 0),
    ] {
        assert_eq!(value(series), f64::from(wanted), "{series}");
    }
    let median = r#"plugin_call_seconds{plugin="backfill",on="controller",quantile="0.5"}"#;
    for series in ["scheduler_pass_seconds_sum", "store_commit_seconds_count", "store_size_bytes", median] {
        assert!(value(series) > 0.0, "{series}");
    }
    assert!(
        value(r#"plugin_shadow_differing_total{plugin="fifo"}"#)
            <= value(r#"plugin_shadow_compared_total{plugin="fifo"}"#)
    );
}

#[test]
fn the_daemons_log_json_when_asked() {
    let cluster = Cluster::unstarted();
    succeed(cluster.dev("up").env("MUSTER_LOG_JSON", "1"));
    let url = Api::of(&cluster, "").url;
    cluster.down();
    let lines: Vec<Value> =
        cluster.sh("cat ../cluster/logs/*").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines
            .iter()
            .all(|line| ["timestamp", "level", "message", "target"].iter().all(|key| line[key].is_string()))
    );
    assert!(lines.iter().any(|line| line["url"] == *url), "{lines:?}");
    assert!(
        lines.iter().any(|line| line["target"].as_str().unwrap().starts_with("muster_node")),
        "{lines:?}"
    );
}
