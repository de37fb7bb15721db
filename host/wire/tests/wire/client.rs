use muster_model::{JobAction, JobFilter, JobId, JobPage, RefusalCode, SignalTarget};
use muster_wire::{Client, ClientError, Framing, Reply, Request};
use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::thread::JoinHandle;
use std::time::Duration;

/// A daemon that answers each request from a script. No replies means that it hangs up.
struct Daemon {
    folder: tempfile::TempDir,
    thread: JoinHandle<usize>,
}

impl Daemon {
    fn answering(script: Vec<Vec<Reply>>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(folder.path().join("s")).unwrap();
        let thread = std::thread::spawn(move || {
            let (mut stream, mut connections) = (None, 0);
            for replies in script {
                let open = stream.get_or_insert_with(|| {
                    connections += 1;
                    listener.accept().unwrap().0
                });
                let mut bytes = Vec::new();
                while Framing::CLUSTER.decode::<Request>(&bytes).unwrap().is_none() {
                    let mut byte = [0];
                    open.read_exact(&mut byte).unwrap();
                    bytes.extend(byte);
                }
                bytes.clear();
                replies.iter().for_each(|reply| Framing::CLUSTER.encode(&mut bytes, reply).unwrap());
                open.write_all(&bytes).unwrap();
                stream.take_if(|_| replies.is_empty());
            }
            connections
        });
        Self { folder, thread }
    }

    fn client(&self) -> Client {
        Client::at(self.folder.path().join("s"))
    }
}

fn unavailable() -> Vec<Reply> {
    vec![Reply::Refused(RefusalCode::Unavailable.because("no controller"))]
}

#[test]
fn one_connection_carries_pages_and_then_another_request() {
    let (page, script) = (Reply::Jobs(JobPage::default()), Reply::Script(vec![7; 100_000].into()));
    let daemon = Daemon::answering(vec![vec![page.clone(), page.clone(), Reply::Done], vec![script.clone()]]);
    let mut client = daemon.client();
    assert_eq!(client.call(&Request::Jobs(JobFilter::default())).unwrap(), page);
    assert_eq!([client.next().unwrap(), client.next().unwrap()], [page, Reply::Done]);
    assert_eq!(client.call(&Request::Script(JobId(1).into())).unwrap(), script);
    assert_eq!(daemon.thread.join().unwrap(), 1);
}

#[test]
fn a_submission_is_sent_again_after_a_hang_up_or_while_the_controller_is_away() {
    let daemon = Daemon::answering(vec![vec![], unavailable(), vec![Reply::Done]]);
    assert_eq!(daemon.client().call(&Request::Submit(Vec::new())).unwrap(), Reply::Done);
}

#[test]
fn a_signal_is_not_sent_twice() {
    let daemon = Daemon::answering(vec![unavailable(), vec![]]);
    let action = JobAction::Signal { signal: 10, target: SignalTarget::Batch };
    let outcome = daemon.client().call(&Request::Act { jobs: JobFilter::default(), action });
    assert!(matches!(outcome, Err(ClientError::Interrupted(_))), "{outcome:?}");
}

#[test]
fn only_a_wait_outlasts_the_patience() {
    let daemon = Daemon::answering(vec![unavailable(), unavailable(), unavailable(), vec![Reply::Done]]);
    let mut client = daemon.client().with_patience(Duration::ZERO);
    assert_eq!(client.call(&Request::Reconfigure).unwrap_err().to_string(), "no controller");
    assert_eq!(client.call(&Request::Wait(JobId(1))).unwrap(), Reply::Done);
}

#[test]
fn a_missing_daemon_is_named_by_its_path() {
    let folder = tempfile::tempdir().unwrap();
    let error = Client::at(folder.path().join("absent/s")).call(&Request::Wait(JobId(1))).unwrap_err();
    assert!(error.to_string().contains("absent/s"), "{error}");
}
