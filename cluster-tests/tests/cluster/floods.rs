//! Input that is too large, and a user who asks too much.

use muster_cluster_tests::{Cluster, assert_contains, has_root, succeed};
use muster_model::{JobFilter, JobRequest, RefusalCode, Submission};
use muster_wire::{Client, Framing, MAX_SUBMITTED, Reply, Request, SubmitRequest};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

fn socket(cluster: &Cluster) -> std::path::PathBuf {
    cluster.dir().join("state/controller/muster.sock")
}

fn held_jobs(keys: std::ops::Range<usize>) -> Request {
    let request = JobRequest { hold: Some(true), work_dir: Some("/".into()), ..JobRequest::default() };
    let job = Submission { request, script: "#!/bin/sh\n".into(), ..Submission::default() };
    let submit = |key| SubmitRequest { key: key as u128 + 1, job: job.clone(), ..SubmitRequest::default() };
    Request::Submit(keys.map(submit).collect())
}

#[test]
fn input_past_a_limit_is_refused_by_name_and_the_cluster_goes_on() {
    let cluster = Cluster::small();
    let deep = format!("{}a{}", "(".repeat(17), ")".repeat(17));
    for (line, words) in [
        ("sbatch -w 'a[1-1000]b[1-1000]' --wrap true", "10000 "),
        ("sbatch -w 'a[1-1000]b[1-1001]' --wrap true", "1000000"),
        ("sbatch -a 1-100001 --wrap true", "100001"),
        (&format!("sbatch -C '{deep}' --wrap true"), "16"),
        ("{ echo '#!/bin/sh'; head -c 4194304 /dev/zero | tr '\\0' ':'; } > big; sbatch big", "4 MiB"),
        (
            "ulimit -s 65536; for n in {1..20}; do export V$n=$(printf %0120000d 1); done; sbatch --wrap true",
            "2 MiB",
        ),
    ] {
        assert_contains(&cluster.fails(line), words);
    }
    let Reply::Refused(refusal) =
        Client::at(socket(&cluster)).call(&held_jobs(0..MAX_SUBMITTED + 1)).unwrap()
    else {
        panic!("they were taken")
    };
    assert_eq!((refusal.code, refusal.detail.contains("the limit is 1000")), (RefusalCode::Limit, true));
    let (mut stream, mut answer) = (UnixStream::connect(socket(&cluster)).unwrap(), Vec::new());
    stream
        .write_all(&[muster_wire::PROTOCOL_VERSION, 4, 0, 0, 1])
        .and_then(|()| stream.read_to_end(&mut answer))
        .unwrap();
    assert_contains(&String::from_utf8_lossy(&answer), "over the limit of 67108864");
    // Each of these parts is one byte to send, and a kilobyte to hold.
    let Request::Submit(mut jobs) = held_jobs(0..1) else { unreachable!() };
    jobs[0].other_parts = vec![JobRequest::default(); 1000];
    let mut frame = Vec::new();
    Framing::CLUSTER
        .encode(&mut frame, &std::collections::HashMap::from([("Submit", [&jobs[0]; 600].to_vec())]))
        .unwrap();
    let (mut stream, mut answer) = (UnixStream::connect(socket(&cluster)).unwrap(), Vec::new());
    stream.write_all(&frame).and_then(|()| stream.read_to_end(&mut answer)).unwrap();
    assert_contains(&String::from_utf8_lossy(&answer), "over the limit of 256 MiB");
    cluster.batch("", "true");
}

#[test]
fn two_hundred_listings_at_once_are_all_answered_while_another_users_jobs_run() {
    if !has_root() {
        return;
    }
    let cluster = Cluster::small();
    let mut client = Client::at(socket(&cluster));
    for first in (0..2000).step_by(MAX_SUBMITTED) {
        client.call(&held_jobs(first..first + MAX_SUBMITTED)).unwrap();
    }
    let others_job =
        || succeed(&mut cluster.as_nobody(cluster.command("squeue --me; sbatch --wait --wrap true")));

    // These read nothing, and so fill their user's turns.
    let mut listing = Vec::new();
    Framing::CLUSTER.encode(&mut listing, &Request::Jobs(JobFilter::default())).unwrap();
    let stall = |_| {
        let mut stream = UnixStream::connect(socket(&cluster)).unwrap();
        stream.write_all(&listing).unwrap();
        stream
    };
    let stalled: Vec<_> = (0..50).map(stall).collect();
    others_job();
    let is_being_answered =
        |mut stream: &UnixStream| stream.set_nonblocking(true).and_then(|()| stream.read(&mut [0])).is_ok();
    let answered = stalled.iter().filter(|stream| is_being_answered(stream)).count();
    assert!((1..25).contains(&answered), "{answered} of 50 are being answered at once");
    drop(stalled);

    let flood = cluster
        .start("seq 200 | xargs -P200 -I{} sh -c 'squeue -h -u root -o %i | wc -l' | sort | uniq -c | xargs");
    (0..3).for_each(|_| drop(others_job()));
    assert_eq!(flood.finish(), (Some(0), "200 2000".into(), String::new()));
}
