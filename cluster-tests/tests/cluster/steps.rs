//! `srun` and `salloc`, beyond what the conformance suite checks against Slurm.

use muster_cluster_tests::{Cluster, assert_contains, is_alive};
use muster_model::{JobId, TimeLimit};
use muster_step::{CommandRule, Payload, Route, Streams, Venue, Work};
use muster_wire::{Client, Reply, Request, StartStep};

const WHERE: &str = "sh -c 'echo $SLURM_PROCID:$SLURMD_NODENAME' | sort -n | xargs";

#[test]
fn a_step_lies_as_its_job_does_unless_it_is_told_otherwise() {
    let cluster = Cluster::small();
    let layout = |options: &str| cluster.batch("-N2 -n6 --ntasks-per-node=3", &format!("{options} {WHERE}"));
    let as_job = "0:n1 1:n1 2:n1 3:n2 4:n2 5:n2";
    assert_eq!(layout("srun"), as_job);
    assert_eq!(
        layout(
            "env -i PATH=$PATH MUSTER_SOCKET=$MUSTER_SOCKET SLURM_JOB_ID=$SLURM_JOB_ID SLURM_TASKS_PER_NODE=x srun"
        ),
        as_job
    );
    assert_eq!(layout("srun -m plane=2"), "0:n1 1:n1 2:n2 3:n2 4:n1 5:n2");
    assert_eq!(layout("srun -m arbitrary -w n2,n1,n2"), "0:n2 1:n1 2:n2");
    assert_eq!(layout("srun -r1 -n2"), "0:n2 1:n2");
    assert_eq!(layout("srun -x n1 -n1"), "0:n2");
    assert_eq!(cluster.batch("-N2 -n4", "srun -N2 echo | wc -l"), "4");
}

#[test]
fn a_step_inherits_cpus_per_task_and_a_launchers_daemons_share_them() {
    let cluster = Cluster::small();
    let body = "srun printenv SLURM_CPUS_PER_TASK | xargs
                srun --external-launcher -n1 sh -c 'echo $SLURM_NTASKS ${PMI_FD-none}; srun echo inner'";
    assert_eq!(cluster.batch("-N1 -n2 -c3", body), "3 3\n2 none\ninner\ninner");
}

#[test]
fn each_task_sees_the_gpus_that_its_binding_gives_it() {
    let cluster = Cluster::hybrid();
    let show = |options| {
        format!("srun -l {options} printenv CUDA_VISIBLE_DEVICES | sort | cut -c4- | tr '\\n' ';'; echo")
    };
    let options = [
        "",
        "--gpus-per-task=2",
        "--gpu-bind=map_gpu:3,1",
        "--gpu-bind=single:2",
        "--gres=gpu:1",
        "--gres=none",
    ];
    let seen = cluster.batch("-p gpu -w gnode1 -n2 --gres=gpu:4", &options.map(show).join("\n"));
    assert_eq!(seen, "0,1,2,3;0,1,2,3;\n0,1;2,3;\n3;1;\n0;0;\n0;0;\n;;");
}

#[test]
fn the_parts_of_a_heterogeneous_step_are_one_world() {
    let cluster = Cluster::small();
    cluster.script("say", "echo $SLURM_PROCID/$SLURM_NTASKS $SLURMD_NODENAME $1 $MASTER_ADDR");
    let seen = cluster.sh("srun -w n2 -n1 say boss : -w n1 -n2 say worker | sort");
    assert_eq!(seen, "0/3 n2 boss n2\n1/3 n1 worker n2\n2/3 n1 worker n2");
}

#[test]
fn lines_from_many_tasks_are_never_mixed() {
    let cluster = Cluster::small();
    cluster.script(
        "chatter",
        "for i in $(seq 300); do printf $SLURM_PROCID; printf -; echo $SLURM_PROCID; done",
    );
    assert_eq!(
        cluster.sh("srun -N2 -n4 chatter | sort | uniq -c | xargs"),
        "300 0-0 300 1-1 300 2-2 300 3-3"
    );
}

#[test]
fn streams_go_to_one_file_to_each_tasks_or_to_one_task() {
    let cluster = Cluster::small();
    cluster.script("both", "echo out$SLURM_PROCID $(cat); echo err$SLURM_PROCID >&2");
    cluster
        .sh("echo fed > in; srun -N2 -i in -o logs/all.%s both; srun -N2 -l -i none -o new/%N -e none both");
    assert_eq!(cluster.sh("sort logs/all.0 | xargs"), "err0 err1 out0 fed out1 fed");
    assert_eq!([cluster.read("new/n1"), cluster.read("new/n2")], ["0: out0", "1: out1"]);
    assert_eq!(cluster.sh("srun -N2 -i 1 -e none both < in | sort"), "out0\nout1 fed");
    assert_eq!(cluster.sh("srun -N2 -o 1 both 2>&1 | sort"), "err1\nout1");
}

#[test]
fn a_task_that_reads_no_input_does_not_starve_one_that_does() {
    let cluster = Cluster::small();
    let task =
        "if [ $SLURM_PROCID = 0 ]; then wc -c; touch gate; else until [ -e gate ]; do sleep 0.05; done; fi";
    assert_eq!(cluster.sh(&format!("head -c 2000000 /dev/zero | srun -N1 -n2 sh -c '{task}'")), "2000000");
}

#[test]
fn nothing_that_a_task_started_outlives_its_step_even_in_a_session_of_its_own() {
    let cluster = Cluster::small();
    cluster.script(
        "leave",
        "setsid sh -c 'echo $$ > pid; exec sleep 600' & until [ -s pid ]; do sleep 0.01; done",
    );
    let job = cluster.submit("", "srun leave; echo over > step; sleep 600");
    cluster.expect_file("step", "over");
    assert_eq!((is_alive(cluster.pid_in("pid")), cluster.field(&job, "%T")), (false, "RUNNING".into()));
}

#[test]
fn a_rank_that_dies_ends_its_step_and_leaves_no_process() {
    let cluster = Cluster::small();
    cluster.script(
        "rank",
        "trap '' TERM; if [ $SLURM_PROCID = 1 ]; then echo $$ > pid; exec sleep 600; fi
                            until [ -s pid ]; do sleep 0.01; done; kill -SEGV $$",
    );
    let (code, _, said) = cluster.start("ulimit -c 0; srun -K -N2 rank").finish();
    assert_eq!((code, is_alive(cluster.pid_in("pid"))), (Some(139), false));
    assert_contains(&said, "n1: task 0: Segmentation fault");
}

#[test]
fn a_step_ends_soon_after_its_first_task_if_it_is_told_to_wait_no_longer() {
    let cluster = Cluster::small();
    assert_contains(
        &cluster.fails("srun -N2 -W1 sh -c 'exec sleep $((SLURM_PROCID * 600))'"),
        "task 1: Terminated",
    );
}

/// Asked for directly, since `--time` counts in whole minutes.
#[test]
fn a_step_ends_at_its_own_time_limit_and_the_job_goes_on() {
    let cluster = Cluster::small();
    let job = cluster.running("", "sleep 600");
    let mut client = Client::at(cluster.node_dir("n2").join("muster.sock"));
    let Ok(Reply::Here(host)) = client.call(&Request::Here) else {
        panic!("the node does not say where it is")
    };
    let venue = Venue::new(host).unwrap();
    let commands = vec![vec![CommandRule::plain(vec!["sleep".into(), "600".into()])]];
    let work = Work { commands, work_dir: "/".into(), time_limit: Some(TimeLimit(1)), ..Work::default() };
    let payload = muster_step::pack(&Payload {
        ticket: venue.ticket.clone(),
        work,
        gpu_bindings: Vec::new(),
        options: Default::default(),
    })
    .unwrap();
    let start = StartStep {
        key: 1,
        job: JobId(job.parse().unwrap()).into(),
        parts: vec![Default::default()],
        payload,
    };
    let Ok(Reply::StepStarted(world)) = client.call(&Request::StartStep(Box::new(start))) else {
        panic!("it did not start")
    };

    let [output, error] = [(); 2].map(|()| tempfile::tempfile().unwrap());
    let streams =
        Streams { input: None, input_route: Route::Nowhere, output, error, label: false, only: [None; 2] };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _entered = runtime.enter();
    let _hub = venue.open(&world, streams, drop).unwrap();
    cluster.expect(&format!("sacct -j {job} -nP -o State | xargs"), "RUNNING RUNNING TIMEOUT");
}

#[test]
fn a_missing_work_directory_fails_the_step_by_name() {
    let cluster = Cluster::small();
    assert_contains(&cluster.fails("srun -N2 -D /absent touch ran"), "work directory /absent: No such file");
}

#[test]
fn a_reader_that_has_seen_enough_ends_the_step() {
    let cluster = Cluster::small();
    assert_eq!(cluster.start("srun -N2 yes | head -1").finish(), (Some(141), "y".into(), String::new()));
    cluster.expect("squeue -h", "");
}

#[test]
fn every_job_has_a_hostfile_and_one_of_several_nodes_a_port_of_its_own() {
    let cluster = Cluster::small();
    cluster.script("show", "echo $(cat $MUSTER_HOSTFILE) ${MASTER_ADDR-none} ${MASTER_PORT-none}");
    let first = cluster.running("-N2 --ntasks-per-node=2", "./show; sleep 600");
    cluster.expect_file(&format!("slurm-{first}.out"), "n1 n1 n2 n2 n1 20000");
    for command in ["salloc -Q -N2 ./show", "srun -N2 show | uniq"] {
        assert_eq!(cluster.sh(command), "n1 n2 n1 20002");
        cluster.expect("squeue -h | wc -l", "1");
    }
    assert_eq!(cluster.batch("-N2 --export=ALL,MASTER_PORT=1", "srun show | uniq"), "n1 n2 n1 1");
    assert_eq!(cluster.batch("-N2", "sbatch -Q -W -w n2 -o inner --wrap ./show; cat inner"), "n2 none none");
}

#[test]
fn a_step_that_follows_in_the_same_helper_inherits_nothing_from_the_one_before() {
    let cluster = Cluster::small();
    cluster.script("heavy", "echo $PPID >> helpers; big=$(head -c 60000000 /dev/zero | tr '\\0' x); exit 3");
    cluster.script("light", "echo $PPID >> $1/helpers; echo ${MARK-unset} $PWD $(umask) $(ls /proc/self/fd)");
    let body = "here=$PWD; umask 022
                for try in $(seq 50); do
                    rm -f helpers; (umask 077; MARK=1 srun -n1 heavy 2> /dev/null); srun -n1 -D / $here/light $here > seen
                    [ $(uniq helpers | wc -l) = 1 ] && exec srun -n2 printenv PMI_SIZE
                done";
    assert_eq!(cluster.batch("-N1 -n2", body), "2\n2");
    assert_eq!(cluster.read("seen"), "unset / 0022 0 1 2 3");
    let row = |name| {
        cluster.sh(&format!("sacct -nP --units=K -o JobName,ExitCode,MaxRSS | grep ^{name} | tail -1"))
    };
    let peak = |row: &str| row.rsplit('|').next().unwrap().trim_end_matches('K').parse::<f64>().unwrap();
    let (heavy, light) = (row("heavy"), row("light"));
    assert!(
        heavy.contains("|3:0|") && light.contains("|0:0|") && peak(&light) < peak(&heavy) / 2.0,
        "{heavy} {light}"
    );
    let helper = cluster.sh("uniq helpers").parse().unwrap();
    assert!(!is_alive(helper));
}

#[test]
fn a_request_that_cannot_work_is_refused_before_any_task_runs() {
    let cluster = Cluster::small();
    cluster.sh("echo '0-2 touch ran' > three; printf '0-1 touch ran\\n1 touch ran\\n' > twice");
    for (arguments, cause) in [
        ("-i absent touch ran", "absent: No such file or directory\n"),
        ("-N2 -o 9 touch ran", "there is no task 9"),
        ("-N2 -n4 --multi-prog three", "task 3 has no program"),
        ("-n2 --multi-prog twice", "more than one program"),
        ("touch ran : -D / true", "differ in --chdir"),
    ] {
        assert_contains(&cluster.fails(&format!("srun {arguments}")), cause);
    }
    cluster.expect("squeue -h", "");
    assert!(!cluster.path("ran").exists());
}

#[test]
fn labelled_output_ends_each_tasks_last_line_and_is_not_lost_in_silence() {
    let cluster = Cluster::small();
    assert_eq!(cluster.sh("srun -l -n2 printf abc | sort"), "0: abc\n1: abc");
    assert_contains(&cluster.fails("ln -s /dev/full full0; srun -l -o full%t echo a"), "No space left");
}

#[test]
fn a_list_places_the_tasks_of_a_new_job_however_it_repeats_its_nodes() {
    let cluster = Cluster::small();
    cluster.sh("printf 'n2\\nn1\\nn2\\nn2\\n' > hosts");
    assert_eq!(cluster.sh(&format!("srun -m arbitrary -w n2,n1,n2 {WHERE}")), "0:n2 1:n1 2:n2");
    assert_eq!(cluster.sh(&format!("SLURM_HOSTFILE=hosts srun -n3 -m arbitrary {WHERE}")), "0:n2 1:n1 2:n2");
}

#[test]
fn the_tasks_of_a_job_with_tasks_per_gpu_share_them_in_turn() {
    let cluster = Cluster::hybrid();
    let body = "srun -l printenv CUDA_VISIBLE_DEVICES | sort | cut -c4- | xargs";
    assert_eq!(cluster.batch("-p gpu -N1 --gpus=2 --ntasks-per-gpu=2", body), "0 0 1 1");
}
