//! The files that a site writes, or that other programs wrote for it.

use crate::{Parser, SCRATCH, commands, controller, file, text};
use muster_fabric::Fabric;
use muster_hardware::{Root, Surveyor};
use muster_model::config::Config;
use muster_trace::Trace;

pub fn parsers() -> Vec<Parser> {
    vec![
        Parser::new("slurm.conf", site, &[SITE]),
        Parser::new(
            "muster.toml",
            |input| text(input, config),
            &[controller::CONFIG.to_owned(), format!("{}{PLUGIN}", controller::CONFIG)],
        ),
        Parser::new("fabric", fabric, &FABRICS),
        Parser::new("trace", |input| text(input, trace), &TRACES),
        Parser::new("sacctmgr dump", dump, &[DUMP]),
        Parser::new(
            "sysfs",
            sysfs,
            &[
                "0-3\x0c0,2-3\x0c0-1\x0cMemTotal: 4096 kB\x0cmodel name\t: Test\x0c100 Gb/sec (4X EDR)\x0c4: ACTIVE",
            ],
        ),
    ]
}

const SITE: &str = "ClusterName=lab\nInclude /etc/slurm/more.conf\nSelectTypeParameters=CR_Core_Memory\nLicenses=x:2
PriorityType=priority/multifactor\nPriorityDecayHalfLife=7-0\nPriorityWeightAge=10\nPreemptMode=REQUEUE\nDefMemPerCPU=100
SlurmctldHost=head(10.0.0.1)\nTaskPlugin=task/cgroup\nProlog=/etc/prolog\nTmpFS=/scratch\nMailDomain=lab
SchedulerParameters=bf_window=60,bf_resolution=5\nNodeSet=fast Feature=ib # ours\nPartitionName=DEFAULT MaxTime=1:00:00
PartitionName=a Nodes=fast Default=YES \\\n OverSubscribe=EXCLUSIVE TRESBillingWeights=\"CPU=1,Mem=0.25G\"
\x0cNodeName=n[1-2] Sockets=2 CoresPerSocket=2 ThreadsPerCore=2 RealMemory=100 Features=ib Gres=gpu:a100:2 Weight=2
\x0cNodeName=n[1-2] Name=gpu Type=a100 File=/dev/nvidia[0-1] Cores=0-1
\x0cSwitchName=s1 Nodes=n[1-2]\nSwitchName=top Switches=s1
\x0cConstrainCores=yes\n";

const PLUGIN: &str = "[plugins.mail]\ngrants = [\"clock\"]\ndeadline_ms = 500\nsettings = { from = \"a\" }\n";

const FABRICS: [&str; 3] = [
    "SwitchName=s1 Nodes=n[1-2]\nSwitchName=s2 Nodes=n3\nSwitchName=top Switches=s[1-2]\n",
    "Switch\t36 \"S-0a\"\t# \"leaf\" base port 0 lid 1 lmc 0\n[1]\t\"H-01\"[1](01) \t# \"n1 HCA-1\" lid 2 4xEDR
[2]\t\"S-0b\"[1]\t# \"spine\" lid 3 4xEDR\n\nSwitch\t36 \"S-0b\"\t# \"spine\" base port 0 lid 3 lmc 0
[1]\t\"S-0a\"[2]\t# \"leaf\" lid 1 4xEDR\n",
    "CA 2 1 0x01 4x EDR - SW 1 1 0x0a ( 'n1 HCA-1' - 'leaf' )\nSW 1 2 0x0a 4x EDR - SW 3 1 0x0b ( 'leaf' - 'spine' )\n",
];

const TRACES: [&str; 2] = [
    "; MaxProcs: 8\n; UnixStartTime: 100\n1 50 0 10 4 -1 -1 -1 60 -1 1 7 1 -1 -1 -1 -1 -1\n",
    "JobID|User|Submit|Start|Elapsed|Timelimit|AllocTRES|State\n1|ann|2031-01-01T00:01:00|1924992600|05:00|1-00:00:00|cpu=4,gres/gpu=2,mem=1.5G,node=1|COMPLETED\n",
];

const DUMP: &str = "QOS - 'high':Priority=5:MaxWall=1:30:00\nCluster - 'lab':Fairshare=1\nParent - 'root'
Account - 'sci':Description='it''s: #1':GrpTRES=cpu=64,gres/gpu:a100=2\nParent - 'sci'
User - 'ann':Partition='all':QOS='+high':DefaultAccount='sci'\n";

/// Form feeds part the input into these files.
fn spread(input: &[u8], names: &[&str]) {
    let mut parts = input.split(|&byte| byte == b'\x0c');
    names.iter().for_each(|name| drop(file(name, parts.next().unwrap_or_default())));
}

fn site(input: &[u8]) -> bool {
    spread(
        input,
        &["site/slurm.conf", "site/more.conf", "site/gres.conf", "site/topology.conf", "site/cgroup.conf"],
    );
    if let Ok((written, _)) = muster_slurm::site::import(&SCRATCH.join("site")) {
        Config::parse(&written, "/".as_ref()).unwrap_or_else(|error| panic!("{error}, in\n{written}"));
    }
    let Ok(mut site) = muster_slurm::site::read(&SCRATCH.join("site")) else { return false };
    (site.config.state_dir, site.config.controller.address) = ("/state".into(), "127.0.0.1:1".into());
    survives_writing(&site.config)
}

fn config(text: &str) -> bool {
    Config::parse(text, "/".as_ref()).is_ok_and(|config| survives_writing(&config))
}

fn survives_writing(config: &Config) -> bool {
    config.nodes.iter().for_each(|group| drop(group.declared_hardware()));
    let Ok(written) = config.to_toml() else { return false };
    let again =
        Config::parse(&written, "/".as_ref()).unwrap_or_else(|error| panic!("{error}, in\n{written}"));
    assert_eq!(again.to_toml().unwrap(), written);
    true
}

fn fabric(input: &[u8]) -> bool {
    let Ok(fabric) = Fabric::read(input, None) else { return false };
    muster_fabric::draw(&fabric.switches, |nodes| nodes.len().to_string());
    let (toml, slurm) = (fabric.to_toml(), fabric.to_slurm());
    assert_eq!(toml.lines().filter(|line| *line == "[[switches]]").count(), fabric.switches.len());
    let again = Fabric::read(slurm.as_bytes(), None).unwrap_or_else(|error| panic!("{error}, in\n{slurm}"));
    assert_eq!(again.switches.len(), fabric.switches.len());
    true
}

fn trace(text: &str) -> bool {
    let Ok(trace) = Trace::parse(text) else { return false };
    assert!(
        trace.jobs.is_sorted_by_key(|job| job.submit)
            && trace.jobs.iter().all(|job| job.user < trace.users.len())
    );
    trace.peak_cpus();
    true
}

fn dump(input: &[u8]) -> bool {
    file("dump", input);
    commands::run("sacctmgr -i load", "dump")
}

fn sysfs(input: &[u8]) -> bool {
    let names = [
        "root/sys/devices/system/cpu/online",
        "root/sys/devices/system/node/node0/cpulist",
        "root/sys/devices/system/cpu/cpu0/topology/thread_siblings_list",
        "root/proc/meminfo",
        "root/proc/cpuinfo",
        "root/sys/class/infiniband/mlx5_0/ports/1/rate",
        "root/sys/class/infiniband/mlx5_0/ports/1/state",
        "root/proc/loadavg",
        "root/proc/stat",
    ];
    spread(input, &names);
    let root = Root::at(SCRATCH.join("root"));
    muster_hardware::system(&root);
    !Surveyor::new(root, SCRATCH.join("no-prober"), None).survey(&SCRATCH).machine.cpus.is_empty()
}
