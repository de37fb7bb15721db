//! Real cgroups, of whichever version this machine mounts. `make cgroup-v2` runs these under the other.

use crate::machine::{Machine, a40s, a100s, configured, doctor};
use muster_cluster_tests::{AWAIT_GATE, Cluster, assert_contains, expect, is_alive, program, succeed};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

pub const SHOW_CPUS: &str = "grep Cpus_allowed_list /proc/self/status | cut -f2";
/// `tail` keeps a whole line in memory.
const EAT_MEMORY: &str = "head -c 200M /dev/zero | tail";

/// A confined node with two of this machine's CPUs. If there can be none, this says why.
pub fn confined(gpus: Vec<crate::machine::Gpu>, node: &str) -> Option<(Machine, Cluster, [u32; 2])> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let mut cpus = (0..CpuSet::count() as u32).filter(|&cpu| allowed.is_set(cpu as usize).unwrap());
    let Some(cpus) = cpus.next().zip(cpus.next()).map(<[u32; 2]>::from) else {
        return skip("it needs two CPUs");
    };
    let machine = Machine::on_cpus(cpus, gpus);
    let cluster = machine.cluster(node);
    let said = doctor(&cluster).0;
    // Only what a machine may rightly lack is an excuse.
    let excuses = [
        "does not run as root",
        "is not mounted, or not delegated",
        "other programs share",
        "Read-only file system",
    ];
    if excuses.iter().any(|excuse| said.contains(excuse)) {
        return skip(&said);
    }
    assert_contains(&said, "jobs are confined by cgroup");
    Some((machine, cluster, cpus))
}

fn skip<T>(why: &str) -> Option<T> {
    assert!(std::env::var_os("MUSTER_MUST_CONFINE").is_none(), "{why}");
    eprintln!("skipped: {why}");
    None
}

/// Prints the names of those that can be opened.
pub fn show_open(machine: &Machine) -> String {
    let line = "for file in $(find * -type c | sort); do cat $file 2>&1 | grep -q 'not permitted' || printf '%s ' ${file##*/}; done";
    format!("(cd {}; {line}; echo .)", machine.path("dev").display())
}

#[test]
fn a_job_cannot_leave_its_cpus() {
    let Some((_machine, cluster, [first, second])) = confined(Vec::new(), "") else { return };
    let holder = cluster.running("", &format!("{SHOW_CPUS}; sleep 600"));
    cluster.expect_file(&format!("slurm-{holder}.out"), &first.to_string());
    let body = format!(
        "taskset -c {first},{second} {SHOW_CPUS}; srun taskset -c {first} true 2> /dev/null || echo refused"
    );
    assert_eq!(cluster.batch("", &body), format!("{second}\nrefused"));
}

#[test]
fn tasks_are_bound_as_they_ask() {
    let Some((_machine, cluster, [first, second])) = confined(a40s(), "") else { return };
    let both = cluster.sh(&format!("taskset -c {first},{second} {SHOW_CPUS}"));
    let seats = |options: &str| cluster.sh(&format!("srun -n2 -l {options} sh -c '{SHOW_CPUS}' | sort"));
    assert_eq!(seats(""), format!("0: {first}\n1: {second}"));
    assert_eq!(seats("--cpu-bind=none"), format!("0: {both}\n1: {both}"));
    assert_eq!(seats(&format!("--cpu-bind=map_cpu:{second},{first}")), format!("0: {second}\n1: {first}"));
    assert_contains(
        &cluster.fails("srun --cpu-bind=map_cpu:8000 true"),
        "CPU binding outside of job step allocation",
    );
    assert_contains(
        &cluster.sh("srun --cpu-bind=verbose,cores true 2>&1"),
        &format!("task 0 on n1 has CPUs {first}"),
    );

    let closest = format!(
        "srun -n2 -l --gpus=2 --cpu-bind=map_cpu:{second},{first} --gpu-bind=closest printenv CUDA_VISIBLE_DEVICES | sort"
    );
    assert_eq!(cluster.sh(&closest), "0: 1\n1: 0");
    if std::path::Path::new("/proc/self/numa_maps").exists() {
        let policy = |option: &str| {
            cluster.sh(&format!("srun {option} sed -n '1s/^[^ ]* \\([^ ]*\\).*/\\1/p' /proc/self/numa_maps"))
        };
        assert_eq!(
            ["", "--mem-bind=local", "--mem-bind=prefer,map_mem:0"].map(policy),
            ["default", "bind:0", "prefer:0"]
        );
        assert_contains(&cluster.fails("srun --mem-bind=map_mem:900 true"), "NUMA nodes 900");
    }
}

#[test]
fn an_emulated_node_says_that_it_binds_nothing() {
    assert_contains(
        &Cluster::small().sh("srun --cpu-bind=cores true 2>&1"),
        "have no effect on n1, which is emulated",
    );
}

#[test]
fn too_much_memory_ends_in_out_of_memory() {
    let Some((_machine, cluster, _)) = confined(Vec::new(), "") else { return };
    assert_eq!(cluster.batch("--mem=600M", &format!("{EAT_MEMORY} | wc -c")), "209715200");
    let script = cluster.submit("--mem=60M", EAT_MEMORY);
    cluster.finish(&script, "OUT_OF_MEMORY");
    assert_contains(&cluster.output(&script), &format!("oom_kill event in StepId={script}.batch"));

    let step = cluster.submit("--mem=600M", &format!("srun --mem=60M sh -c '{EAT_MEMORY}'; echo went on"));
    cluster.finish(&step, "COMPLETED");
    assert_eq!(cluster.sh(&format!("sacct -nP -j {step}.0 -o state")), "OUT_OF_MEMORY");

    assert_contains(
        &cluster.fails(&format!("srun -J alone --mem=60M sh -c '{EAT_MEMORY}'")),
        "Out Of Memory",
    );
    cluster.expect("sacct -nPX --name alone -o state", "OUT_OF_MEMORY");
}

#[test]
fn a_step_can_open_all_of_its_devices_and_no_others() {
    let Some((machine, cluster, _)) =
        confined(a100s(), "gres = [{ name = \"fpga\", count = 1, files = [\"/dev/fpga0\"] }]")
    else {
        return;
    };
    machine.device("fpga0", 50);
    cluster.expect("sinfo -h -o %T", "idle");
    let show =
        cluster.script("show", &format!("printf '<%s> ' $CUDA_VISIBLE_DEVICES; {}", show_open(&machine)));
    assert_eq!(cluster.batch("", &show), "<> .");
    assert_eq!(
        cluster.batch("--gres=fpga", &format!("{show}; echo $MUSTER_FPGA_FILES")),
        "<> fpga0 .\n/dev/fpga0"
    );

    // GPU 0 is /dev/nvidia1, and GPU 2 is /dev/nvidia3. CUDA counts only those that can be opened.
    let holder = cluster.running("--gpus=2", "sleep 600");
    assert_eq!(cluster.batch("--gpus=1", &show), "<0> nvidia3 .");
    cluster.sh(&format!("scancel {holder}"));
    let body =
        format!("srun -n2 --gpus-per-task=1 {show} | sort; srun -n1 --gpus=1 {show}; muster rsh n1 {show}");
    let wanted = "<0> nvidia0 nvidia1 .\n<1> nvidia0 nvidia1 .\n<0> nvidia1 .\n<0,1> nvidia0 nvidia1 .";
    assert_eq!(cluster.batch("-n2 --gpus=2", &body), wanted);
}

#[test]
fn a_mig_instance_is_fenced_from_the_others_on_its_gpu() {
    let mut gpus = a100s();
    gpus[3].instances = vec![("3g.40gb", 40192), ("1g.10gb", 9728)];
    let Some((machine, cluster, _)) = confined(gpus, "") else { return };
    let body = format!("echo $CUDA_VISIBLE_DEVICES; {}", show_open(&machine));
    assert_eq!(
        cluster.batch("--gres=gpu:a100_1g.10gb:1", &body),
        "MIG-10-2\nnvidia-cap120 nvidia-cap121 nvidia1 ."
    );
}

#[test]
fn no_process_outlives_its_job_or_its_keeper() {
    let Some((machine, cluster, _)) = confined(Vec::new(), "") else { return };
    let escape = cluster.script(
        "escape",
        "(setsid sh -c \"echo \\$\\$ > $1; exec sleep 600\" < /dev/null > /dev/null 2>&1 &)",
    );
    let job = cluster.submit(
        "",
        &format!("{escape} a; muster rsh n1 {escape} b; cat /proc/self/cgroup > cgroups; {AWAIT_GATE}"),
    );
    let escaped = [cluster.pid_in("a"), cluster.pid_in("b")];
    cluster.sh(&format!("scontrol suspend {job}"));
    cluster.expect(
        &format!("grep -h State: /proc/{{{},{}}}/status | cut -f2 | uniq", escaped[0], escaped[1]),
        "T (stopped)",
    );
    cluster.sh(&format!("scontrol resume {job}"));
    cluster.open_gate();
    cluster.finish(&job, "COMPLETED");
    assert_eq!(escaped.map(is_alive), [false; 2]);

    let lost = cluster.submit("--no-requeue", &format!("{escape} c; sleep 600"));
    let escaped = cluster.pid_in("c");
    let state = cluster.node_dir("n1");
    cluster.sh(&format!("mkdir n1; cp {}/cgroups.json n1; musterd keeper --stop --dir n1", state.display()));
    assert!(is_alive(escaped), "a copy of the node's folder reached its jobs");
    cluster.kill(&["keeper-n1"]);
    machine.start(&cluster);
    cluster.finish(&lost, "NODE_FAIL");
    assert!(!is_alive(escaped));

    let groups = cluster.read("cgroups");
    let tree = groups.split('/').find(|name| name.starts_with("muster-n1")).unwrap();
    let left = |pattern: &str| {
        cluster.sh(&format!("find /sys/fs/cgroup -type d -path '*/{tree}{pattern}' 2> /dev/null || true"))
    };
    assert_ne!(left(""), "");
    expect("the jobs' cgroups", "", || left("/*"));
    cluster.down();
    assert_eq!(left(""), "");
}

#[test]
fn a_node_that_cannot_confine_runs_jobs_and_says_so() {
    let cluster = configured("[[nodes]]\nnames = \"n1\"");
    let mut up = std::process::Command::new(program("muster"));
    up.args(["dev", "up", "--dir"]).arg(cluster.dir());
    let mut srun = cluster.command("srun echo ran");
    if nix::unistd::geteuid().is_root() {
        succeed(std::process::Command::new("chown").args(["-R", "nobody"]).arg(cluster.dir()));
        (up, srun) = (cluster.as_nobody(up), cluster.as_nobody(srun));
    }
    let started = up.output().unwrap();
    // Only the folder's owner may stop the cluster.
    std::os::unix::fs::chown(cluster.dir(), Some(nix::unistd::geteuid().as_raw()), None).unwrap();
    assert!(started.status.success(), "{started:?}");
    assert_eq!(succeed(&mut srun), "ran");
    let (said, is_well) = doctor(&cluster);
    assert_contains(&said, "problem: n1: cannot confine jobs: the node does not run as root");
    assert!(!is_well);
}

#[test]
fn a_small_job_keeps_to_its_cores_numa_node() {
    if !std::path::Path::new("/sys/devices/system/node/node1/cpu1").exists()
        || confined(Vec::new(), "").is_none()
    {
        return skip("it needs a confined node whose second CPU is on a second NUMA node").unwrap_or(());
    }
    let cluster = configured("[[nodes]]\nnames = \"n1\"");
    cluster.resume();
    let nodes = |memory: &str| {
        cluster.sh(&format!("srun --mem={memory} grep Mems_allowed_list /proc/self/status | cut -f2"))
    };
    assert_eq!(
        [nodes("100M"), nodes("0")],
        [
            cluster.sh("cat /sys/devices/system/node/online | cut -c1"),
            cluster.sh("cat /sys/devices/system/node/online")
        ]
    );
}

#[test]
fn under_v2_a_node_makes_room_in_a_cgroup_of_its_own_and_in_no_other() {
    let is_in_root = std::fs::read_to_string("/proc/self/cgroup").unwrap() == "0::/\n";
    if !is_in_root {
        return skip("it needs the root cgroup of v2").unwrap_or(());
    }
    let Some((_machine, cluster, _)) = confined(Vec::new(), "") else { return };
    let unit = tempfile::Builder::new().prefix("muster-unit-").tempdir_in("/sys/fs/cgroup").unwrap().keep();
    let (config, enter) =
        (cluster.dir().join("muster.toml"), format!("echo $$ > {}/cgroup.procs", unit.display()));
    let start_node = || {
        cluster.start(&format!(
            "{enter}; exec musterd node --name n1 --config {} 2> /dev/null",
            config.display()
        ))
    };
    cluster.kill(&["node-n1", "keeper-n1"]);

    let stranger = cluster.start(&format!("{enter}; echo $$ > stranger; exec sleep 600"));
    cluster.pid_in("stranger");
    let node = start_node();
    expect("it says why", true, || doctor(&cluster).0.contains("run it in a systemd unit with Delegate=yes"));
    drop((stranger, node));
    cluster.kill(&["keeper-n1"]);

    let _node = start_node();
    for _ in ["the first keeper", "its successor, born where that moved the daemon"] {
        expect("it confines", true, || doctor(&cluster).0.contains("confined by cgroup v2"));
        let group = cluster.batch("--requeue", "cat /proc/self/cgroup");
        assert!(
            group.starts_with(&format!("0::/{}/muster-n1", unit.file_name().unwrap().display())),
            "{group}"
        );
        cluster.kill(&["keeper-n1"]);
    }
    cluster.down();
    succeed(std::process::Command::new("find").arg(&unit).args(["-depth", "-type", "d", "-delete"]));
}
