//! The options that only `srun` has.

use crate::cli::{Opt, no_effect, refused, works};

const NO_BROADCAST: &str = "copy the program with sbcast first";
const NO_SCRIPTS: &str = "run it from the command itself";

pub const OPTIONS: &[Opt] = &[
    no_effect("--accel-bind =OPTIONS", "use --gpu-bind"),
    refused("--bcast [=PATH] $SLURM_BCAST", NO_BROADCAST),
    no_effect("--bcast-exclude =PATHS", NO_BROADCAST),
    no_effect("--compress [=TYPE]", NO_BROADCAST),
    works(
        "--cpu-bind --cpu_bind =TYPE $SLURM_CPU_BIND",
        "`none`, `threads`, `cores`, `sockets`, `ldoms`, `map_cpu:LIST`, `mask_cpu:LIST`, `map_ldom:LIST` or `mask_ldom:LIST`, and `verbose`.",
    ),
    works("-X --disable-status $SLURM_DISABLE_STATUS", "Pass Ctrl-C straight to the tasks."),
    refused("--epilog =PROGRAM $SLURM_EPILOG", NO_SCRIPTS),
    works(
        "-e --error =WHERE $SLURM_STDERRMODE",
        "As `--output`, for standard error, which otherwise follows it.",
    ),
    works("--exact $SLURM_EXACT", "Take only the tasks' own CPUs. `-c` and `--exclusive` imply it."),
    works("--export =LIST $SLURM_EXPORT_ENV $SRUN_EXPORT_ENV", "`ALL`, `NONE`, or `NAME[=VALUE]` entries."),
    works("--external-launcher", "For an `mpirun`'s daemons: share the job's resources, and offer no PMI."),
    works("--het-group --pack-group =LIST", "The parts of a heterogeneous job to run in: `0`, `0,2-3`."),
    works(
        "-i --input =WHERE $SLURM_STDINMODE",
        "`all`, `none`, a task's number, or a file as for `--output`.",
    ),
    works("--jobid =JOB $SLURM_JOBID $SLURM_JOB_ID", "Run a step in this job, and ask for no new one."),
    works("-K --kill-on-bad-exit [=0|1] $SLURM_KILL_BAD_EXIT", "End the step once a task fails."),
    works("-l --label $SLURM_LABELIO", "Put the task's number before each line."),
    works("--mpi =TYPE $SLURM_MPI_TYPE", "`none`, `pmi2`, `pmix` or `list`. Without it, all are offered."),
    no_effect("--msg-timeout =SECONDS", "a step waits for the daemons as long as it takes"),
    works("--multi-prog", "The command is a file with lines of `TASKS PROGRAM [ARGUMENT]...`."),
    refused("-Z --no-allocate", "every step runs in a job"),
    works("--open-mode =append|truncate $SLURM_OPEN_MODE", "What becomes of output files that exist."),
    works(
        "-o --output =WHERE $SLURM_STDOUTMODE",
        "`all`, `none`, a task's number, or a file. With `%t`, `%n` or `%N`, each node writes its own.",
    ),
    works("--overlap $SLURM_OVERLAP", "Share CPUs, memory and devices with the job's other steps."),
    works("-E --preserve-env", "Leave the job's node and task counts in the tasks' variables."),
    refused("--prolog =PROGRAM $SLURM_PROLOG", NO_SCRIPTS),
    no_effect("--propagate [=LIMITS]", "a task has the resource limits of its node"),
    works("--pty [=FD]", "Give task 0 a terminal."),
    works("--quit-on-interrupt", "End the step at the first Ctrl-C."),
    works("-r --relative =COUNT", "Pass over this many of the job's nodes."),
    no_effect("--send-libs [=yes|no]", NO_BROADCAST),
    no_effect("--slurmd-debug =LEVEL", "a node's errors are always shown"),
    refused("--task-epilog =PROGRAM $SLURM_TASK_EPILOG", NO_SCRIPTS),
    refused("--task-prolog =PROGRAM $SLURM_TASK_PROLOG", NO_SCRIPTS),
    no_effect("-T --threads =COUNT", "the controller starts the step on all its nodes at once"),
    works("-u --unbuffered $SLURM_UNBUFFEREDIO", "Pass output on as it comes, and not in whole lines."),
    works("-W --wait =SECONDS $SLURM_WAIT", "End the step this long after its first task ends. 0 is never."),
];
