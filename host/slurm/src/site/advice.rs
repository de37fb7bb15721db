//! What takes the place of a setting that is not carried over.

use super::lines::Setting;

/// Keys, or with a `*` their beginnings.
const ADVICE: &[(&str, &str)] = &[
    ("Auth* CredType CryptoType JobCredential*", "hosts know each other by certificate, and need no munge"),
    (
        "AccountingStorage* AccountingStore* DefaultStorage* JobComp*",
        "the controller keeps the accounting itself, and `sacctmgr load` brings the accounts",
    ),
    ("JobAcctGather* AcctGather*", "what jobs use is always measured"),
    (
        "SlurmdLogFile SlurmctldLogFile SlurmSchedLog* SlurmdDebug SlurmctldDebug DebugFlags LogTimeFormat",
        "the daemons log to stderr; see `musterd --log`",
    ),
    ("StateSaveLocation SlurmdSpoolDir SlurmdPidFile SlurmctldPidFile", "all state lies beneath state_dir"),
    ("SlurmUser SlurmdUser", "whoever runs the controller is an administrator; see admin_uids"),
    ("SlurmctldPort SlurmdPort SrunPortRange", "Muster has ports of its own, and so can run beside Slurm"),
    ("NodeAddr NodeHostname Port", "a node calls the controller, and has the name in its certificate"),
    ("Backup* SlurmctldTimeout", "a cluster that outlives a controller has three, in controller.members"),
    ("ReturnToService", "a node that was down for its silence resumes when it returns"),
    ("ProctrackType TaskPlugin*", "nodes confine and bind jobs by themselves"),
    ("Mpi*", "every step is offered PMI and PMIx"),
    ("SchedulerType", "`muster plugin load fifo` turns backfill off"),
    ("JobSubmitPlugins CliFilterPlugins", "write an admission plugin, with `muster plugin new`"),
    (
        "HealthCheck* TaskProlog TaskEpilog PrologSlurmctld EpilogSlurmctld PlugStackConfig",
        "that is the work of a hooks plugin; see `muster plugin new`",
    ),
    ("MailProg", "give [plugins.mail] a sendmail"),
    ("PrivateData", "every user sees every job"),
    ("DownNodes State Reason", "use `scontrol update` once the cluster is up"),
    ("AutoDetect Cores CPUs Links", "nodes find their GPUs, and the cores beside them"),
    ("FastSchedule SlurmdParameters", "nodes report their own hardware"),
];

pub fn on(setting: &Setting) -> Option<&'static str> {
    let is = |key: &str| match key.strip_suffix('*') {
        Some(start) => crate::spelling::strip_prefix_in_any_case(&setting.key, start).is_some(),
        None => setting.is(key),
    };
    ADVICE.iter().find(|(keys, _)| keys.split(' ').any(is)).map(|&(_, advice)| advice)
}
