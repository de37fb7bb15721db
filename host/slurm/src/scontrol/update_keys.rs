//! The keys of `scontrol update`. A job's key that names an option means what that option of `sbatch` does.

use crate::cli::{Opt, no_effect, refused, works};

pub const JOB: &[Opt] = &[
    works("JobId", "The jobs to change."),
    works("JobName Name --job-name", "The name. With no `JobId`, it chooses the jobs instead."),
    works("UserID", "With `JobName`, whose jobs."),
    works("Account --account", "The account."),
    works("AdminComment", "A comment that only administrators can set."),
    works("ArrayTaskThrottle", "How many tasks may run at once. 0 is any number."),
    works("Comment --comment", "The comment."),
    works("CPUsPerTask --cpus-per-task", "CPUs for each task."),
    works("Deadline --deadline", "The deadline."),
    works("Dependency --dependency", "What the job waits for. Empty is nothing."),
    works("EndTime", "When a running job's time is up."),
    works("ExcNodeList --exclude", "The nodes to keep off."),
    works("Features --constraint", "The constraint."),
    works("Gres TresPerNode --gres", "Generic resources on each node, in place of all that were asked for."),
    works("Licenses --licenses", "The licences."),
    works("MailType --mail-type", "When mail is sent."),
    works("MailUser --mail-user", "To whom."),
    works("MinCPUsNode --mincpus", "CPUs on each node."),
    works("MinMemoryCPU --mem-per-cpu", "Memory for each CPU."),
    works("MinMemoryNode --mem", "Memory on each node."),
    works("MinTmpDiskNode --tmp", "Temporary disk on each node."),
    works("Nice --nice", "How far the priority is lowered."),
    works("NumNodes ReqNodes --nodes", "How many nodes."),
    works("NumTasks ReqProcs --ntasks", "How many tasks."),
    works("Partition --partition", "The partitions."),
    works("Prefer --prefer", "The constraint that is tried first."),
    works("QOS --qos", "The QOS."),
    works("ReqCores --cores-per-socket", "Cores in a socket."),
    works("ReqNodeList --nodelist", "The nodes to use."),
    works("ReqSockets --sockets-per-node", "Sockets in a node."),
    works("ReqThreads --threads-per-core", "Threads in a core."),
    works("Requeue --requeue", "1 if the job may be run again, or 0."),
    works("StartTime EligibleTime --begin", "The earliest start."),
    works("StdErr --error", "The file for standard error."),
    works("StdIn --input", "The file for standard input."),
    works("StdOut --output", "The file for output."),
    works("Switches --switches", "The most leaf switches, and how long to wait for so few."),
    works("TasksPerNode --ntasks-per-node", "Tasks on each node."),
    works("TimeLimit --time", "The time limit. `+` or `-` before it adds to the old one or takes from it."),
    works("WCKey --wckey", "The key."),
    works("WorkDir --chdir", "The work directory."),
    no_effect("TimeMin", "a job always gets its whole time limit"),
    no_effect("Contiguous CoreSpec DelayBoot OverSubscribe Shared ThreadSpec", "nor has sbatch's option"),
    refused("NodeList", "a running job cannot shrink"),
    refused("NumCPUs", "a job's CPUs follow from NumTasks and CPUsPerTask"),
    refused("Priority SiteFactor ResetAccrueTime", "the priority plugin decides; see Nice and hold"),
    refused("ReservationName", "Muster has no reservations yet"),
    refused("BurstBuffer ClusterFeatures Clusters Extra MCSLabel Reboot", "Muster has nothing like it"),
];

pub const NODE: &[Opt] = &[
    works("NodeName", "The nodes to change."),
    works("State", "`DRAIN`, `DOWN` or `RESUME`, which `UNDRAIN` and `IDLE` also mean."),
    works("Reason", "Why. `DRAIN` and `DOWN` need it."),
    works("Comment", "A comment."),
    works("Weight", "Lighter nodes are used first."),
    works("AvailableFeatures Features", "The features."),
    no_effect("ActiveFeatures", "every available feature is active"),
    refused(
        "CpuBind Extra Gres NodeAddr NodeHostname ResumeAfter",
        "a node reports it, or muster.toml gives it",
    ),
];

pub const PARTITION: &[Opt] = &[
    works("PartitionName", "The partition to change, until the next `reconfigure`."),
    works("State", "`UP`, `DOWN`, `DRAIN` or `INACTIVE`."),
    works("Nodes", "The nodes."),
    works("Default", "Whether jobs that name no partition go here."),
    works("DefaultTime", "The time limit of jobs that give none."),
    works("MaxTime", "The longest time limit."),
    works("MaxNodes", "The most nodes that a job may have."),
    refused(
        "DefMemPerCPU DefMemPerNode JobDefaults OverSubscribe Shared",
        "set it in muster.toml, and reconfigure",
    ),
    refused(
        "AllocNodes AllowAccounts AllowGroups AllowQOS Alternate CpuBind DenyAccounts DenyQOS DisableRootJobs \
         ExclusiveUser GraceTime Hidden LLN MaxCPUsPerNode MaxMemPerCPU MaxMemPerNode MinNodes OverTimeLimit \
         PreemptMode Priority PriorityJobFactor PriorityTier QOS ReqResv RootOnly TRESBillingWeights",
        "such policy is for plugins",
    ),
];
