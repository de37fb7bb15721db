//! The HTTP API.

use crate::http::{Api, agent, each, job};
use muster_cluster_tests::{
    AWAIT_GATE, Cluster, SMALL_SITE, assert_contains, expect, fail, has_root, succeed,
};
use serde_json::{Value, json};
use std::fs;

fn printed(cluster: &Cluster, line: &str) -> Value {
    serde_json::from_str(&cluster.sh(line)).unwrap()
}

#[test]
fn jobs_are_submitted_as_sbatch_would_and_a_retry_submits_nothing() {
    let cluster = Cluster::small();
    let api = Api::of(&cluster, "");
    fs::create_dir(cluster.path("below")).unwrap();
    let script = "#SBATCH -J script -n2\n#SBATCH --chdir=below\necho $SLURM_JOB_NAME $SLURM_NTASKS $1 $COLOUR; $COMMANDS/srun -n1 echo step";
    let mut first = job(&cluster, &["-J", "option", "--contiguous"], script);
    (first["key"], first["arguments"], first["environment"]) =
        (json!("one"), json!(["a"]), json!({ "COLOUR": "red", "COMMANDS": cluster.dir().join("bin") }));
    let mut last = job(&cluster, &["--hold"], "true");
    last["key"] = json!("two");
    let jobs = [first, job(&cluster, &["--time=soon"], ""), job(&cluster, &["-p", "none"], ""), last];
    let results = json!(api.submit(jobs.clone()));
    assert_eq!(each(&results, "job_id"), json!([1, null, null, 2]));
    assert_contains(&results[0]["warnings"].to_string(), "--contiguous has no effect");
    assert_contains(&results[1]["problem"]["detail"].to_string(), "Invalid --time");
    assert_contains(&results[2]["problem"]["error"].to_string().to_lowercase(), "invalid partition");
    cluster.finish("1", "COMPLETED");
    assert_eq!(cluster.read("below/slurm-1.out"), "option 2 a red\nstep");

    cluster.kill(&["controller"]);
    cluster.resume();
    assert_eq!(json!(api.submit(jobs)), results);
    assert_eq!(api.get("jobs")["jobs"], printed(&cluster, "scontrol --json show job")["jobs"]);
    let tested = &api.submit([job(&cluster, &["--test-only"], "")])[0];
    assert!(tested["job_id"].is_null() && tested["start"].is_u64(), "{tested}");
    assert_eq!(api.get("jobs?limit=0")["total"], 2);
}

#[test]
fn the_queue_is_searched_explained_and_acted_on() {
    let cluster = Cluster::small();
    let api = Api::of(&cluster, "");
    let low = cluster.submit("-H -J Größe --comment='for the Paper'", "true");
    let running = cluster.running("-N2 --exclusive -J big", AWAIT_GATE);
    let array = cluster.submit("-a 1-5 -J sweep", "true");
    let ids = |query: &str| each(&api.get(&format!("jobs?{query}"))["jobs"], "job_id");
    assert_eq!([low, running, array], ["1", "2", "3"]);
    for (query, wanted) in [
        ("order=queue", json!([2, 3, 1])),
        ("order=queue&offset=1&limit=1", json!([3])),
        ("order=start", json!([2, 3])),
        ("state=pd", json!([1, 3])),
        ("search=GR%C3%96+paper", json!([1])),
        ("search=n2", json!([2])),
        ("search=3_4", json!([3])),
        ("search=3_9", json!([])),
        ("partition=other", json!([])),
        ("user=4000000", json!([])),
    ] {
        assert_eq!(ids(query), wanted, "{query}");
    }
    assert_eq!(api.get("jobs?state=PD&limit=1")["total"], 2);
    assert_eq!(api.get("jobs/3/why")["why"]["causes"], printed(&cluster, "muster why --json 3")["causes"]);

    let acted = api.call("POST", "jobs/actions", &json!({ "action": "cancel", "jobs": [1, "3_[1-4]", 99] }));
    assert_eq!((&acted["changed"], each(&acted["refused"], "job_id")), (&json!(2), json!([99])));
    assert_eq!(api.call("DELETE", "jobs/2", &Value::Null)["changed"], 1);
    cluster.finish("3_5", "COMPLETED");
    assert_eq!(api.call("DELETE", "jobs/2", &Value::Null)["changed"], 0);
    assert_eq!(each(&api.get("jobs/2")["jobs"], "state"), json!(["CANCELLED"]));

    api.call("POST", "nodes/actions", &json!({ "action": "drain", "nodes": "n1", "reason": "fan" }));
    assert_eq!(each(&api.get("nodes")["nodes"], "state"), json!(["DRAINED", "IDLE"]));
    api.call("POST", "plugins/actions", &json!({ "action": "load", "name": "fifo" }));
    assert_eq!(api.get("plugins")["plugins"], printed(&cluster, "muster plugin list --json"));
    assert_contains(&cluster.sh("muster plugin list | grep fifo"), "active");
}

#[test]
fn bad_requests_are_refused_with_their_cause() {
    let cluster = Cluster::small();
    let (api, held) = (Api::of(&cluster, ""), cluster.submit("-H", "true"));
    let twice = json!({ "jobs": [{ "script": "", "key": "k" }, { "script": "", "key": "k" }] }).to_string();
    for (method, path, body, status, words) in [
        ("GET", "jobs?colour=red", "", 400, "unknown field `colour`"),
        ("GET", "jobs?user=", "", 400, "user is empty"),
        ("GET", "jobs?state=asleep", "", 400, "the states are"),
        ("GET", "jobs?limit=10001", "", 400, "at most 10000"),
        ("GET", "jobs/abc", "", 400, "is no job id"),
        ("GET", "jobs/77", "", 404, "no such job"),
        ("GET", "events?kinds=weather", "", 400, "the kinds are"),
        ("GET", "/api/v2", "", 404, "openapi.json"),
        ("PUT", "jobs", "", 405, "openapi.json"),
        ("POST", "jobs", "{", 400, "line 1"),
        ("POST", "jobs", r#"{"jobs": [{"script": "", "time": 5}]}"#, 400, "unknown field `time`"),
        ("POST", "jobs", &twice, 400, "two jobs have the key"),
        ("POST", "jobs/actions", r#"{"action": "cancel", "jobs": []}"#, 400, "from 1 to"),
        ("POST", "nodes/actions", r#"{"action": "drain", "nodes": "n7", "reason": "r"}"#, 422, "n7"),
    ] {
        api.refuses(method, path, body, status, words);
    }
    // Options that name files would have the controller read them, with its own rights.
    fs::write(cluster.path("list"), "n1").unwrap();
    let list = cluster.path("list").display().to_string();
    for (options, words) in [
        (&["--nodefile", &list][..], "reads no files"),
        (&["--exclude", &list], "reads no files"),
        (&["--export-file", &list], "is not for the API"),
        (&["--help"], "is not for the API"),
        (&["-M", "other"], "not of other"),
        (&["--colour"], "unrecognized option"),
        (&["run.sh"], "is no option"),
    ] {
        assert_contains(&api.submit([job(&cluster, options, "")])[0]["problem"]["detail"].to_string(), words);
    }
    assert_eq!(cluster.sh("squeue -h -t all -o '%i %T'"), format!("{held} PENDING"));
}

#[test]
fn every_documented_operation_needs_a_token_and_the_records_are_as_documented() {
    let cluster = Cluster::hybrid();
    let api = Api::of(&cluster, "");
    let stranger = Api { token: String::new(), ..api.clone() };
    let document = stranger.get("openapi.json");
    let paths = document["paths"].as_object().unwrap();
    let operations =
        paths.iter().flat_map(|(path, of)| of.as_object().unwrap().keys().map(move |verb| (verb, path)));
    let refused = operations.map(|(verb, path)| {
        stranger.refuses(&verb.to_uppercase(), &path.replace("{id}", "1"), "", 401, "muster token")
    });
    assert!(refused.count() > 10);

    cluster.sh("muster plugin load fifo --shadow; scontrol create reservation users=root nodes=cpu01 start=now duration=5");
    cluster.running("-p gpu -G1 -L solver", AWAIT_GATE);
    cluster.submit("-H -a 1-2", "true");
    for (path, _) in paths
        .iter()
        .filter(|(_, of)| of["get"]["responses"]["200"]["content"]["application/json"].is_object())
    {
        let schema = &paths[path]["get"]["responses"]["200"]["content"]["application/json"]["schema"];
        conform(&api.get(&path.replace("{id}", "2")), schema, &document, path);
    }
}

/// An object has exactly the keys of its schema, all the way down.
fn conform(value: &Value, schema: &Value, document: &Value, place: &str) {
    let schema = schema["$ref"].as_str().map_or(schema, |to| document.pointer(&to[1..]).unwrap());
    match value {
        Value::Array(items) => items.iter().for_each(|item| conform(item, &schema["items"], document, place)),
        Value::Object(fields) => {
            let documented = schema["properties"].as_object().into_iter().flat_map(|all| all.keys());
            assert_eq!(Vec::from_iter(fields.keys()), Vec::from_iter(documented), "{place}");
            fields.iter().for_each(|(key, it)| {
                conform(it, &schema["properties"][key], document, &format!("{place} {key}"))
            });
        }
        _ => {}
    }
}

#[test]
fn a_token_ends_when_it_expires_or_is_revoked_and_so_does_its_stream() {
    let (cluster, other) = (Cluster::small(), Cluster::small());
    let (api, brief, looker) =
        (Api::of(&cluster, ""), Api::of(&cluster, "--lifetime 1s"), Api::of(&cluster, "--read-only"));
    expect("the status", 401, || brief.text("GET", "nodes", "").0);
    brief.refuses("GET", "nodes", "", 401, "expired");
    Api { token: Api::of(&other, "").token, ..api.clone() }.refuses(
        "GET",
        "nodes",
        "",
        401,
        "not this cluster's",
    );
    assert_contains(&cluster.fails("muster token --lifetime 400d"), "366 days");

    let held = cluster.submit("-H", "true");
    looker.refuses("DELETE", &format!("jobs/{held}"), "", 403, "read-only");
    assert_eq!(each(&looker.get("jobs")["jobs"], "state"), json!(["PENDING"]));

    let events = api.events("jobs");
    cluster.sh("muster token --revoke");
    let [(name, problem)] = &events.collect::<Vec<_>>()[..] else {
        panic!("the stream should end with one error")
    };
    assert_eq!((&**name, &problem["status"]), ("error", &json!(401)));
    let fresh = Api::of(&cluster, "");
    looker.refuses("GET", "nodes", "", 401, "revoked");
    fresh.get("nodes");
}

#[test]
fn a_token_has_its_users_rights_and_no_more() {
    if !has_root() {
        return;
    }
    let cluster = Cluster::small();
    let (nobody, held) = (Api::of_nobody(&cluster), cluster.submit("-H", "true"));
    nobody.refuses("DELETE", &format!("jobs/{held}"), "", 403, "");
    nobody.refuses("POST", "nodes/actions", r#"{"action": "drain", "nodes": "n1", "reason": "r"}"#, 403, "");
    nobody.refuses("POST", "plugins/actions", r#"{"action": "load", "name": "fifo"}"#, 403, "");
    nobody.refuses("GET", "plugins/diff", "", 403, "");
    assert_contains(&nobody.text("GET", "/metrics", "").1, "muster_jobs{");
    fail(&mut cluster.as_nobody(cluster.command("muster token --revoke root")));

    let id = nobody.submit([job(&cluster, &[], "id -un")])[0]["job_id"].to_string();
    cluster.finish(&id, "COMPLETED");
    assert_eq!(cluster.output(&id).lines().last(), Some("nobody"));
    cluster.sh("muster token --revoke nobody");
    nobody.refuses("GET", "jobs", "", 401, "revoked");
}

#[test]
fn any_controller_serves_and_a_token_outlives_the_leader() {
    let cluster = Cluster::of_site(SMALL_SITE, &["--controllers", "3"]);
    let (api, leader) = (Api::of(&cluster, ""), cluster.leader());
    let status = printed(&cluster, "muster status --json");
    let follower = status["controllers"].as_array().unwrap().iter().find(|it| it["name"] != *leader).unwrap();
    let api = Api { url: format!("http://{}", follower["address"].as_str().unwrap()), ..api };
    let mut events = api.events("jobs");
    assert_eq!(api.submit([job(&cluster, &["-H"], "true")])[0]["job_id"], 1);
    assert_eq!(events.next().unwrap().1["jobs"][0]["job_id"], 1);
    cluster.kill(&[&leader]);
    expect("the status", 200, || api.text("GET", "jobs/1", "").0);
}

#[test]
fn a_port_that_is_taken_stops_no_controller_and_is_sent_no_tokens() {
    let cluster = Cluster::small();
    let usual = Api::of(&cluster, "").url;
    cluster.kill(&["controller"]);
    let mut taken = None;
    expect("the port is ours", true, || {
        taken = std::net::TcpListener::bind(usual.trim_start_matches("http://")).ok();
        taken.is_some()
    });
    cluster.resume();
    let moved = Api::of(&cluster, "");
    assert_ne!(moved.url, usual);
    moved.get("nodes");
}

#[test]
fn beyond_loopback_it_needs_tls_and_takes_up_a_renewed_certificate() {
    let cluster = Cluster::small();
    let plain = Api::of(&cluster, "");
    let file = cluster.dir().join("muster.toml");
    fs::write(
        cluster.path("open.toml"),
        fs::read_to_string(&file).unwrap() + "[web]\nlisten = '192.0.2.1:80'",
    )
    .unwrap();
    assert_contains(
        &cluster.fails("muster config check open.toml"),
        "is not loopback, and so needs a certificate",
    );

    let certify = || {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        fs::write(cluster.dir().join("web.pem"), made.cert.pem()).unwrap();
        fs::write(cluster.dir().join("web.key"), made.signing_key.serialize_pem()).unwrap();
        let trusted =
            ureq::tls::RootCerts::new_with_certs(&[
                ureq::tls::Certificate::from_der(made.cert.der()).to_owned()
            ]);
        let tls = ureq::tls::TlsConfig::builder()
            .root_certs(trusted)
            .unversioned_rustls_crypto_provider(muster_wire::provider());
        agent().tls_config(tls.build()).build().into()
    };
    let agent = certify();
    cluster.kill(&["controller"]);
    fs::write(&file, fs::read_to_string(&file).unwrap() + "[web]\ncertificate = 'web.pem'\nkey = 'web.key'")
        .unwrap();
    succeed(&mut cluster.dev("up"));
    let secure = Api { agent, ..Api::of(&cluster, "") };
    assert_eq!(secure.url, plain.url.replace("http", "https"));
    assert_eq!(secure.get("cluster")["config"]["cluster"], "small");
    assert!(plain.try_send("GET", "cluster", "").is_err());

    Api { agent: certify(), ..secure.clone() }.get("cluster");
    assert!(secure.try_send("GET", "cluster", "").is_err());
}
