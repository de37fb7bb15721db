//! A small cluster's real core, so that what a parser lets through meets the code that has to bear it.

use crate::SCRATCH;
use muster_core::{Admitted, Answer, Core};
use muster_model::config::Config;
use muster_model::record::{Stored, StoredJob};
use muster_model::*;
use muster_wire::{Framing, Reply, Request, SubmitRequest};
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{LazyLock, Once};
use std::time::SystemTime;

pub const CONFIG: &str = r#"cluster = "lab"
state_dir = "state"
controller = { address = "127.0.0.1:1" }
licenses = { solver = 2 }
settings = { admin_uids = [7], requeue = true }
[[nodes]]
names = "n[1-2]"
features = ["ib"]
gres = [{ name = "gpu", model = "a100", count = 2 }]
emulate = { sockets = 2, cores_per_socket = 2, threads_per_core = 2, memory_mib = 4000 }
[[partitions]]
name = "all"
nodes = "ALL"
max_time = "1-00:00:00"
billing_weights = { cpu = 1.5 }
[[switches]]
name = "s"
nodes = "n[1-2]"
"#;

static PARSED: LazyLock<Config> = LazyLock::new(|| Config::parse(CONFIG, "/".as_ref()).unwrap());
static NOW: LazyLock<Timestamp> = LazyLock::new(|| SystemTime::now().into());

/// Job 1 runs, job 2 has finished, and job 3 is an array that waits. Each request meets a new one.
fn core() -> Core {
    let request = JobRequest {
        name: Some("é".into()),
        time_limit: Some(TimeLimit(600)),
        partitions: Some(vec!["all".into()]),
        ..JobRequest::default()
    };
    let spec = JobSpec { id: SpecId(1), request, ..JobSpec::default() };
    let job = |id, state| Job { id: JobId(id), spec: spec.id, state, submit: *NOW, ..Job::default() };
    let share = NodeShare {
        node: "n1".into(),
        tasks: 1,
        cpus: 2,
        cpu_ids: vec![(0, 1)],
        keeper: 1,
        ..NodeShare::default()
    };
    let (start, allocation) = (Some(*NOW), Some(Allocation { partition: "all".into(), nodes: vec![share] }));
    let tasks = vec![TaskRange { first: 0, last: 9, step: 1 }].try_into().unwrap();
    let jobs = vec![
        Job { start, allocation: allocation.clone(), ..job(1, JobState::Running) },
        Job { start, end: start, allocation, exit: Some(Exit::Code(1)), ..job(2, JobState::Failed) },
        Job { array: Some(ArrayPart { job: JobId(3), tasks, throttle: None }), ..job(3, JobState::Pending) },
    ];
    let counters = record::Counters { job: JobId(3), spec: spec.id, ..Default::default() };
    let stored = Stored { counters, blobs: vec![Digest::default()], ..Stored::default() };
    let mut loading = Core::load(PARSED.clone(), stored, 0, *NOW);
    jobs.into_iter().for_each(|job| loading.add(StoredJob { job, spec: spec.clone(), steps: Vec::new() }));
    let mut core = loading.finish();
    for node in 0..2 {
        let hardware = PARSED.nodes[0].declared_hardware();
        core.register(node, String::new(), Registration { hardware, keeper: 1, ..Registration::default() });
    }
    core
}

pub fn answer(request: Request) -> Vec<Reply> {
    let (mut core, root) = (core(), &User::default());
    let page = |core: &mut Core, filter| {
        let rows = core.list(&filter)?;
        Ok(Reply::Jobs(JobPage::new(*NOW, rows.iter().map(|row| (row.to_job(), row.spec.clone())))))
    };
    let reply = match request {
        Request::Submit(all) => {
            Ok(Reply::Submitted(all.into_iter().map(|one| submit(&mut core, one)).collect()))
        }
        Request::Jobs(filter) | Request::BriefJobs(filter) | Request::Steps(filter) => {
            page(&mut core, filter)
        }
        Request::History(filter) => page(&mut core, filter.jobs),
        Request::Cluster { nodes } => Ok(Reply::Cluster(core.cluster_view(nodes).into())),
        Request::Act { jobs, action: JobAction::Update(update) } => {
            let (proposals, acted) = core.propose(root, &jobs, &update);
            proposals
                .into_iter()
                .for_each(|proposal| drop(core.update(root, proposal, &update, &|_| Vec::new())));
            Ok(Reply::Acted(acted))
        }
        Request::Act { jobs, action } => Ok(Reply::Acted(core.act(root, &jobs, &action))),
        Request::StartStep(step) => {
            core.start_step(root, &step.job, step.key, &step.parts, &step.payload).map(|_| Reply::Done)
        }
        Request::UpdateNodes(update) => core.update_nodes(root, update).map(|()| Reply::Done),
        Request::UpdatePartition(update) => core.update_partition(update).map(|()| Reply::Done),
        Request::Accounts => Ok(Reply::Accounts(core.accounts())),
        Request::UpdateAccounts(update) => core.update_accounts(root, *update).map(|()| Reply::Done),
        Request::Reserve(change) => core.change_reservation(*change).map(Reply::Reserved),
        Request::Shares => Ok(Reply::Shares(core.shares().into_iter().map(|(_, row)| row).collect())),
        Request::Factors(_) => Ok(Reply::Factors(Factors::default())),
        Request::Usage(_) => Ok(Reply::Usage(Usage::default())),
        Request::Estimate => Ok(Reply::Done),
        _ => Err(RefusalCode::Invalid.because("the core alone cannot answer that")),
    };
    core.take_pass_request();
    core.advance(NOW.plus_seconds(1));
    let reply = reply.unwrap_or_else(Reply::Refused);
    if reply.has_more() { vec![reply, Reply::Done] } else { vec![reply] }
}

fn submit(
    core: &mut Core,
    SubmitRequest { job, other_parts, test_only, .. }: SubmitRequest,
) -> Result<Submitted, Refusal> {
    let admit = |mut request: JobRequest| {
        request.partitions.get_or_insert_with(|| vec!["all".into()]);
        request.time_limit.get_or_insert(TimeLimit(600));
        (request, Origin::default())
    };
    let parts = [job.request].into_iter().chain(other_parts).map(admit).collect();
    let job = Admitted {
        owner: User::default(),
        parts,
        script: job.script,
        environment: job.environment,
        test_only,
    };
    let job = match core.submit(job, &|_| Vec::new())? {
        Answer::Queued(id) => id,
        Answer::Trial(trial) => trial.id,
    };
    Ok(Submitted { job, ..Submitted::default() })
}

/// From now on, commands that run in this process talk to [`answer`], and work in the scratch folder.
pub fn listen() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let path = SCRATCH.join("socket");
        assert_eq!(
            std::env::var_os(muster_wire::SOCKET_VARIABLE),
            Some(path.clone().into()),
            "no other may be reached"
        );
        std::env::set_current_dir(&*SCRATCH).unwrap();
        let _ = std::fs::remove_file(&path);
        let listener = UnixListener::bind(path).unwrap();
        // A command may open a second connection before it closes its first.
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|client| drop(std::thread::spawn(|| serve(client))))
        });
    });
}

fn serve(mut client: UnixStream) {
    let (mut received, mut piece) = (Vec::new(), [0; 4096]);
    while let Ok(count @ 1..) = client.read(&mut piece) {
        received.extend_from_slice(&piece[..count]);
        let Some((request, _)) = Framing::CLUSTER.decode(&received).expect("what a command sent") else {
            continue;
        };
        received.clear();
        let mut replies = Vec::new();
        answer(request).iter().for_each(|reply| Framing::CLUSTER.encode(&mut replies, reply).unwrap());
        let _ = client.write_all(&replies);
    }
}
