use super::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Barrier;

/// Joins two servers in one process.
struct Pair {
    given: Mutex<[Vec<u8>; 2]>,
    both: Barrier,
    aborts: Mutex<Vec<i32>>,
}

struct End(Arc<Pair>, usize);

impl Exchange for End {
    fn allgather(&self, data: Vec<u8>) -> io::Result<Vec<Vec<u8>>> {
        self.0.given.lock()[self.1] = data;
        self.0.both.wait();
        let all = self.0.given.lock().to_vec();
        self.0.both.wait();
        Ok(all)
    }

    fn abort(&self, status: i32, _: &str) {
        self.0.aborts.lock().push(status);
    }
}

fn world(ranks: &[&[u32]], here: usize) -> World {
    let nodes = ranks.iter().enumerate().map(|(at, ranks)| (format!("n{at}"), ranks.to_vec())).collect();
    World {
        name: "step".into(),
        nodes,
        here,
        dir: PathBuf::new(),
        pmix_program: PathBuf::new(),
        environment: Default::default(),
    }
}

fn servers(ranks: &[&[u32]]) -> ([Server; 2], Arc<Pair>) {
    let pair = Arc::new(Pair { given: Mutex::default(), both: Barrier::new(2), aborts: Mutex::default() });
    (
        [0, 1].map(|here| {
            Server::start(world(ranks, here), Offer::Pmi, Arc::new(End(pair.clone(), here))).unwrap()
        }),
        pair,
    )
}

struct Task(BufReader<UnixStream>);

impl Task {
    fn of(server: &Server, rank: u32) -> Self {
        Self(BufReader::new(server.prepare(rank).unwrap().socket.unwrap().into()))
    }

    fn line(&mut self, request: &str) -> String {
        let mut reply = String::new();
        self.0
            .get_mut()
            .write_all(format!("{request}\n").as_bytes())
            .and_then(|()| self.0.read_line(&mut reply))
            .unwrap();
        reply
    }

    fn framed(&mut self, request: &str) -> String {
        let (mut length, mut reply) = (String::new(), String::new());
        self.0.get_mut().write_all(format!("{:>6}{request}", request.len()).as_bytes()).unwrap();
        self.0.by_ref().take(6).read_to_string(&mut length).unwrap();
        self.0.by_ref().take(length.trim().parse().unwrap()).read_to_string(&mut reply).unwrap();
        reply
    }
}

#[test]
fn what_is_put_before_a_barrier_can_be_got_on_the_other_node_in_either_version() {
    let ([first, second], _) = servers(&[&[0], &[1]]);
    let (mut old, mut new) = (Task::of(&first, 0), Task::of(&second, 1));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            old.line("cmd=init pmi_version=1 pmi_subversion=1");
            old.line("cmd=put kvsname=step key=a value=x=1; y");
            old.line("cmd=barrier_in");
            assert_eq!(old.line("cmd=get kvsname=step key=b"), "cmd=get_result rc=0 msg=success value=p;q\n");
            assert!(old.line("cmd=get kvsname=step key=c").contains("rc=-1"));
        });
        new.line("cmd=init pmi_version=2 pmi_subversion=0");
        assert!(new.framed("cmd=fullinit;").contains("rank=1;size=2;"));
        new.framed("cmd=kvs-put;key=b;value=p;;q;");
        new.framed("cmd=kvs-fence;");
        assert_eq!(
            new.framed("cmd=kvs-get;thrid=7;key=a;"),
            "cmd=kvs-get-response;thrid=7;found=TRUE;value=x=1;; y;rc=0;"
        );
        new.framed("cmd=finalize;");
    });
    assert_eq!((first.task_ended(0), second.task_ended(1)), (true, false));
}

#[test]
fn an_abort_carries_its_status() {
    let ([first, _], pair) = servers(&[&[0], &[1]]);
    Task::of(&first, 0).line("cmd=abort exitcode=7\ncmd=get_appnum");
    assert_eq!(*pair.aborts.lock(), [7]);
}

#[test]
fn the_mapping_folds_blocks_and_cycles() {
    let mapping = |ranks: &[&[u32]]| mapping::process_mapping(&world(ranks, 0)).unwrap();
    assert_eq!(mapping(&[&[0, 1], &[2, 3], &[4]]), "(vector,(0,2,2),(2,1,1))");
    assert_eq!(mapping(&[&[0, 2, 4], &[1, 3, 5]]), "(vector,(0,2,1))");
}
