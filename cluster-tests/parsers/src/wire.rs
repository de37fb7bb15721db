//! What arrives as bytes: frames, PMI, backups and the journal.

// These two are private to their crates, and the keeper's crate would bring wasmtime along.
#[allow(dead_code)]
#[path = "../../../host/store/src/journal.rs"]
mod journal;
#[allow(dead_code)]
#[path = "../../../host/node/src/keeper/protocol.rs"]
mod keeper;

use crate::{Parser, SCRATCH, controller, file};
use bytes::Bytes;
use muster_model::record::Write;
use muster_model::*;
use muster_pmi::{Exchange, Offer, Server, World};
use muster_store::Store;
use muster_wire::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, Write as _};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, LazyLock};

pub fn parsers() -> Vec<Parser> {
    let (run, requests) = (RunId { job: JobId(1), attempt: 0 }, requests());
    let replies: Vec<Reply> = requests.iter().cloned().flat_map(controller::answer).collect();
    let openings = [Opening::Session, Opening::Forward { caller: User::default(), request: Request::Status }];
    let end = RunEnd::Exited { exit: Exit::Code(1), usage: Usage::default(), at: Timestamp(1) };
    let from_node =
        [FromNode::Register(Box::default()), FromNode::Reports(vec![(run, RunReport::Ended(end.clone()))])];
    let runs = vec![Launch { job: Job::default(), batch: true, other_parts: Vec::new() }];
    let launch =
        ToNode::Launch { spec: Arc::default(), script: "true".into(), environment: "A=1\0".into(), runs };
    let to_node = [launch, ToNode::Orders(vec![(run, RunOrder::Stop(StopCause::Cancelled))])];
    let frame = muster_step::pack(&Request::Status).unwrap();
    vec![
        Parser::new("frames", frames, &[[&frame[..], &frame].concat()]),
        Parser::new("request", |body| message(body).map(controller::answer).is_some(), &bodies(&requests)),
        Parser::new("reply", reply, &bodies(&replies)),
        Parser::new(
            "opening",
            |body| message::<Opening>(body).is_some() | message::<Join>(body).is_some(),
            &bodies(&openings),
        ),
        Parser::new("from a node", |body| message::<FromNode>(body).is_some(), &bodies(&from_node)),
        Parser::new("to a node", |body| message::<ToNode>(body).is_some(), &bodies(&to_node)),
        Parser::new("step", step, &bodies(&[muster_step::Order::Signal(2)])),
        Parser::new("keeper", keeper, &bodies(&[keeper::FromKeeper::Ended { key: run.into(), end }])),
        Parser::new(
            "PMI-1",
            pmi,
            &[
                "cmd=init pmi_version=1\ncmd=put key=a value=b c\ncmd=barrier_in\ncmd=get key=PMI_process_mapping\ncmd=finalize\n",
            ],
        ),
        Parser::new(
            "PMI-2",
            |input| pmi(&[b"cmd=init pmi_version=2\n", input].concat()),
            &[
                "13    cmd=fullinit;29    cmd=kvs-put;key=a;value=b;;c;14    cmd=kvs-fence;18    cmd=kvs-get;key=a;",
            ],
        ),
        Parser::new("backup", |input| Store::read_dump(input, |_| Ok(())).is_ok(), &[backup_of(&group())]),
        Parser::new("block of a backup", block, &[group()]),
        Parser::new("journal", journal, &[group()]),
    ]
}

fn requests() -> Vec<Request> {
    let request = JobRequest {
        nodes: Some(NodeCount { min: 1, max: 2 }),
        tasks: Some(2),
        cpus_per_task: Some(1),
        time_limit: Some(TimeLimit(60)),
        memory: Some(Memory::PerCpu(100)),
        gres: Some(vec![GresRequest { name: "gpu".into(), model: None, count: 1, per: Per::Task }]),
        array: Some(ArrayRequest { tasks: TaskSet::single(1), throttle: Some(1) }),
        begin: Some(Timestamp(1)),
        ..JobRequest::default()
    };
    let jobs = JobFilter { jobs: vec![JobId(1).into(), JobId(3).into()], ..JobFilter::default() };
    let job = Submission { request: request.clone(), ..Submission::default() };
    let update = JobUpdate { extend_seconds: Some(60), end: Some(Timestamp(1)), ..JobUpdate::default() };
    let step = StepRequest {
        tasks: Some(1),
        cpus_per_task: Some(1),
        distribution: Distribution::Plane(1),
        ..StepRequest::default()
    };
    vec![
        Request::Submit(vec![SubmitRequest { job, ..SubmitRequest::default() }]),
        Request::Jobs(jobs.clone()),
        Request::Cluster { nodes: true },
        Request::Act { jobs, action: JobAction::Update(update.into()) },
        Request::StartStep(
            StartStep { key: 1, job: JobId(1).into(), parts: vec![step], payload: Bytes::new() }.into(),
        ),
        Request::UpdateAccounts(
            accounts::AccountsUpdate { accounts: Default::default(), reset: Default::default() }.into(),
        ),
    ]
}

fn bodies(messages: &[impl Serialize]) -> Vec<Vec<u8>> {
    messages.iter().map(|message| rmp_serde::to_vec_named(message).unwrap()).collect()
}

fn frames(mut input: &[u8]) -> bool {
    while let Ok(Some((_, size))) = Framing::CLUSTER.decode::<Request>(input) {
        assert!(matches!(Framing::CLUSTER.decode::<Request>(&input[..size - 1]), Ok(None)));
        input = &input[size..];
    }
    input.is_empty()
}

/// Decodes the body of a frame. What that gives must come through another hop as it is.
fn message<T: Serialize + DeserializeOwned>(body: &[u8]) -> Option<T> {
    let frame = [&[PROTOCOL_VERSION][..], &(body.len() as u32).to_be_bytes(), body].concat();
    let message: T = muster_step::unpack(&frame).ok()?;
    let passed_on = muster_step::pack(&message).unwrap();
    let again: T = muster_step::unpack(&passed_on).expect("what was encoded");
    assert_eq!(muster_step::pack(&again).unwrap(), passed_on);
    Some(message)
}

fn reply(body: &[u8]) -> bool {
    let reply = message(body);
    if let Some(Reply::Brief(page)) = &reply {
        page.each(&mut (Job::default(), JobSpec::default()), |(job, spec)| (job, spec), |_, _| ());
    }
    reply.is_some()
}

fn step(body: &[u8]) -> bool {
    use muster_step::{Answer, FromHelper, Hello, Order, ToHelper, Work};
    let read = [
        message::<Order>(body).is_some(),
        message::<Answer>(body).is_some(),
        message::<Work>(body).is_some(),
    ];
    read.contains(&true)
        | message::<Hello>(body).is_some()
        | message::<FromHelper>(body).is_some()
        | message::<ToHelper>(body).is_some()
}

fn keeper(body: &[u8]) -> bool {
    message::<keeper::FromKeeper>(body).is_some() | message::<keeper::ToKeeper>(body).is_some()
}

struct Alone;

impl Exchange for Alone {
    fn allgather(&self, data: Vec<u8>) -> io::Result<Vec<Vec<u8>>> {
        Ok(vec![data])
    }

    fn abort(&self, _: i32, _: &str) {}
}

fn pmi(input: &[u8]) -> bool {
    // A task may ask to wait for a value that another will put, and here there is no other.
    if input.windows(5).any(|word| word == b"wait=") {
        return false;
    }
    let (dir, pmix_program, environment) = Default::default();
    let world = World {
        name: "step".into(),
        nodes: vec![("n1".into(), vec![0])],
        here: 0,
        dir,
        pmix_program,
        environment,
    };
    let server = Server::start(world, Offer::Pmi, Arc::new(Alone)).unwrap();
    let mut task = UnixStream::from(server.prepare(0).unwrap().socket.unwrap());
    let _ = task.write_all(input).and_then(|()| task.shutdown(std::net::Shutdown::Write));
    io::copy(&mut task, &mut io::sink()).is_ok_and(|answered| answered > 0)
}

fn group() -> Vec<u8> {
    let job = Arc::new(Job { id: JobId(1), end: Some(Timestamp(9)), ..Job::default() });
    let writes = vec![
        Write::Counters(Default::default()),
        Write::Spec(Box::default()),
        Write::Job(job.id, Some(job.clone())),
        Write::History { uid: 1, job },
        Write::Blob(Digest::of(b""), Some(Bytes::new())),
        Write::Node("n1".into(), Box::default()),
        Write::Accounts(Arc::default()),
    ];
    rmp_serde::to_vec(&Store::encode(writes).unwrap()).unwrap()
}

/// With the checksums that a fuzzer would never find.
fn backup_of(block: &[u8]) -> Vec<u8> {
    let mut backup = [&b"MUSTER-BACKUP\n"[..], &muster_store::FORMAT.to_be_bytes()].concat();
    for block in [block, &[]] {
        let mut hasher = crc32fast::Hasher::new_with_initial(1);
        hasher.update(block);
        backup
            .extend([&(block.len() as u32).to_be_bytes(), &hasher.finalize().to_be_bytes(), block].concat());
    }
    backup
}

fn block(input: &[u8]) -> bool {
    static STORE: LazyLock<Store> =
        LazyLock::new(|| Store::open(&SCRATCH.join(format!("store-{}", std::process::id()))).unwrap());
    let backup = backup_of(input);
    Store::read_dump(&backup[..], |_| Ok(())).is_ok()
        && STORE.replace_with(&backup[..]).is_ok()
        && STORE.load().is_ok()
        && STORE.load_jobs(Timestamp(0), drop).is_ok()
}

/// The input follows a whole entry, as the remains of earlier ones do.
fn journal(input: &[u8]) -> bool {
    let entry = [&7u64.to_be_bytes()[..], &(input.len() as u32).to_be_bytes(), input].concat();
    let path = file("journal", &[&crc32fast::hash(&entry).to_be_bytes(), &entry[..], input].concat());
    let (_, entries) = journal::Journal::open(&path).unwrap();
    assert!(
        entries[0] == (7, input.into())
            && entries.iter().map(|(number, _)| *number).eq(7..7 + entries.len() as u64)
    );
    rmp_serde::from_slice::<muster_store::Group>(input).is_ok()
}
