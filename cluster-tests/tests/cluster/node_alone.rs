//! A real node and keeper under a stand-in controller, for what a real one does only in a race or a fault.

use bytes::Bytes;
use muster_cluster_tests::{assert_contains, expect, program, succeed};
use muster_model::config::{Config, Controller, NodeGroup};
use muster_model::*;
use muster_wire::*;
use quinn::{Connection, Endpoint, RecvStream, SendStream};
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

struct Rig {
    folder: tempfile::TempDir,
    endpoint: Endpoint,
    node: Child,
}

struct Session {
    connection: Connection,
    writer: FrameWriter<SendStream>,
    reader: FrameReader<RecvStream>,
}

impl Rig {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let authority = Authority::create(folder.path(), "test").unwrap();
        authority.issue(&folder.path().join("nodes/n1"), "n1", Scope::Compute).unwrap();
        let own = authority.issue(&folder.path().join("controller"), "head", Scope::Controller).unwrap();
        let endpoint = quic::listen(([127, 0, 0, 1], 0).into(), &own).unwrap();
        let controller =
            Controller { address: endpoint.local_addr().unwrap().to_string(), ..Controller::default() };
        let config =
            Config { cluster: "test".into(), state_dir: ".".into(), controller, ..Config::default() };
        let path = folder.path().join("muster.toml");
        std::fs::write(&path, config.to_toml().unwrap()).unwrap();
        let mut node = Command::new(program("musterd"));
        let node = node.args(["node", "--log=error", "--name=n1", "--config"]).arg(path).spawn().unwrap();
        Self { folder, endpoint, node }
    }

    async fn accept(&self, plugins: Vec<PluginSetup>) -> Session {
        let connection = soon(async { self.endpoint.accept().await.unwrap().await.unwrap() }).await;
        let (write, read) = connection.accept_bi().await.unwrap();
        let (mut writer, mut reader) = (FrameWriter::new(write), FrameReader::new(read));
        assert_eq!(reader.read().await.unwrap(), Some(Opening::Session));
        let setup = NodeSetup {
            pace: Default::default(),
            cluster: "test".into(),
            era: 0,
            declared: NodeGroup::default(),
            kill_wait_seconds: 1,
            plugins,
            options: Vec::new(),
        };
        writer.send(&ToNode::Setup(Box::new(setup))).await.unwrap();
        Session { connection, writer, reader }
    }

    fn launch(&self, jobs: impl IntoIterator<Item = u32>, body: &str) -> ToNode {
        let (uid, gid) = (nix::unistd::geteuid().into(), nix::unistd::getegid().into());
        let work_dir = self.folder.path().to_str().map(String::from);
        let request = JobRequest { work_dir, stdout: Some("/dev/null".into()), ..JobRequest::default() };
        let spec =
            Arc::new(JobSpec { owner: User { uid, gid, name: "me".into() }, request, ..JobSpec::default() });
        let launch = |id| Launch {
            job: Job { id: JobId(id), ..Job::default() },
            batch: true,
            other_parts: Vec::new(),
        };
        let (script, runs) = (format!("#!/bin/sh\n{body}\n").into(), jobs.into_iter().map(launch).collect());
        ToNode::Launch { spec, script, environment: Bytes::new(), runs }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.node.kill().and_then(|()| self.node.wait()).unwrap();
        let state = self.folder.path().join("nodes/n1");
        succeed(Command::new(program("musterd")).args(["keeper", "--stop", "--dir"]).arg(state));
    }
}

impl Session {
    async fn hear(&mut self) -> FromNode {
        loop {
            match soon(self.reader.read()).await.unwrap().unwrap() {
                FromNode::Status { .. } => {}
                message => return message,
            }
        }
    }

    async fn registration(&mut self) -> Box<Registration> {
        match self.hear().await {
            FromNode::Register(registration) => registration,
            other => panic!("{other:?}"),
        }
    }

    async fn reports(&mut self) -> Vec<(RunId, RunReport)> {
        match self.hear().await {
            FromNode::Reports(reports) => reports,
            other => panic!("{other:?}"),
        }
    }
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.expect("the node says nothing")
}

#[tokio::test]
async fn a_launch_that_is_sent_again_after_a_reconnect_does_not_run_again() {
    let rig = Rig::new();
    let launch = rig.launch([1], "echo ran >> runs; exit 9");
    let mut session = rig.accept(Vec::new()).await;
    let first = session.registration().await;
    session.writer.send(&launch).await.unwrap();
    let (run, report) = session.reports().await.remove(0);
    assert!(matches!(report, RunReport::Ended(RunEnd::Exited { exit: Exit::Code(9), .. })), "{report:?}");
    drop(session);

    let mut session = rig.accept(Vec::new()).await;
    let second = session.registration().await;
    assert_eq!((second.keeper, second.runs), (first.keeper, vec![(run, Some(report))]));
    session.writer.send(&launch).await.unwrap();
    session.writer.send(&rig.launch([2], "true")).await.unwrap();
    assert_eq!(session.reports().await[0].0.job, JobId(2));
    assert_eq!(std::fs::read_to_string(rig.folder.path().join("runs")).unwrap(), "ran\n");
}

#[tokio::test]
async fn a_node_that_cannot_have_a_plugin_drains_and_runs_nothing_without_it() {
    let rig = Rig::new();
    let (name, version, digest) = ("guard".into(), "1".into(), Digest::of(b"wanted"));
    let plugin = PluginVersion { name, kind: PluginKind::Hooks, version, digest, built_in: false };
    let mut session = rig.accept(vec![PluginSetup { plugin, config: Default::default() }]).await;
    let (write, read) = soon(session.connection.accept_bi()).await.unwrap();
    assert_eq!(FrameReader::new(read).read().await.unwrap(), Some(Opening::FetchPlugin(digest)));
    FrameWriter::new(write).send(&Some(Bytes::from("something else"))).await.unwrap();

    session.registration().await;
    let FromNode::Drain { reason, by, run: None } = session.hear().await else { panic!("it does not drain") };
    assert_contains(&reason, "does not have the digest");
    assert_eq!(by, "guard");
    session.writer.send(&rig.launch([1], "true")).await.unwrap();
    assert_eq!(session.reports().await[0].1, RunReport::Ended(RunEnd::NodeFault(reason)));
}

#[tokio::test]
async fn the_journal_stays_small_however_many_runs_pass_through() {
    const RUNS: u32 = 4000;
    let rig = Rig::new();
    let mut session = rig.accept(Vec::new()).await;
    session.registration().await;
    let (mut waiting, mut ended, mut free) = (1..=RUNS, 0, 16);
    while ended < RUNS {
        session.writer.send(&rig.launch(waiting.by_ref().take(free), "")).await.unwrap();
        let reports = session.reports().await;
        (free, ended) = (reports.len(), ended + reports.len() as u32);
        session
            .writer
            .push(&ToNode::Orders(reports.iter().map(|(run, _)| (*run, RunOrder::Forget)).collect()))
            .unwrap();
    }
    let journal = std::fs::metadata(rig.folder.path().join("nodes/n1/keeper.journal")).unwrap().len();
    assert!(journal < 1200 << 10, "{journal} bytes");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_takes_fields_that_it_does_not_know_and_keeps_its_jobs_through_a_later_protocol() {
    let rig = Rig::new();
    let mut session = rig.accept(Vec::new()).await;
    session.registration().await;
    let launch = rig.launch([1], "touch began; until [ -e gate ]; do sleep 0.05; done; exit 9");
    let mut later = serde_json::to_value(launch).unwrap();
    for place in ["", "/spec", "/spec/request", "/runs/0", "/runs/0/job"] {
        later.pointer_mut(&format!("/Launch{place}")).unwrap()["from_a_later_release"] = [1, 2].into();
    }
    session.writer.send(&later).await.unwrap();
    expect("it runs", true, || rig.folder.path().join("began").exists());

    let mut next = Framing { version: PROTOCOL_VERSION + 1 }.writer(session.writer.get_mut());
    next.send(&ToNode::Orders(vec![(RunId { job: JobId(1), attempt: 0 }, RunOrder::Forget)])).await.unwrap();
    soon(session.connection.closed()).await;
    let mut session = rig.accept(Vec::new()).await;
    assert_eq!(session.registration().await.runs.len(), 1);
    std::fs::write(rig.folder.path().join("gate"), "").unwrap();
    let (_, report) = session.reports().await.remove(0);
    assert!(matches!(report, RunReport::Ended(RunEnd::Exited { exit: Exit::Code(9), .. })), "{report:?}");
}
