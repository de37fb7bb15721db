"""The same submit filter as `route`, in Python. It passes the same cases."""

from dataclasses import dataclass, field

from muster_sdk import Manifest
from muster_sdk.admission import Admission, Job, RefusalCode, Verdict, accept, refuse, site
from muster_sdk.job import License, MemoryPerCpu, MemoryPerNode, Per


@dataclass
class Route(Admission):
    # Ahead of `defaults`, so that it sees what the user left out.
    manifest = Manifest(before="defaults")

    partitions: list[str] = field(default_factory=list)
    """Those that a job may be routed to. None at all means any."""
    qos_minutes: dict[str, int] = field(default_factory=dict)
    """The longest job that each QOS is for."""
    licenses: dict[str, str] = field(default_factory=dict)
    """A job whose work directory lies beneath one of these folders takes its licence."""
    interactive_minutes: int | None = None
    task_per_gpu: bool = False
    """A job that names GPUs for each node and no tasks gets a task for each."""
    maintenance: bool = False
    """Users may name nodes."""

    def submit(self, job: Job) -> Verdict:
        if job.uid() == 0:
            return accept()
        if job.memory() == MemoryPerNode(0) and not job.exclusive():
            return refuse("--mem=0 takes all of a node's memory; give a size, or add --exclusive")
        if job.required_nodes() and not self.maintenance:
            return refuse("--nodelist is only for maintenance; use --constraint", RefusalCode.ACCESS)
        warnings = []
        if self.interactive_minutes is not None and job.interactive():
            cap, asked = self.interactive_minutes * 60, job.time_limit()
            job.set_time_limit(min(asked or cap, cap))
            if asked and asked > cap:
                warnings.append(f"an interactive job gets at most {self.interactive_minutes} minutes")
        if refusal := self.route(job):
            return refusal
        self.follow_gpus(job)
        job.set_qos(job.qos() or self.qos_for(job))
        self.add_license(job)
        return accept(*warnings)

    def update(self, job: Job, stored: Job) -> Verdict:
        """A QOS that was picked for the old time limit is picked again."""
        if job.time_limit() != stored.time_limit() and job.qos() == stored.qos() == self.qos_for(stored):
            job.set_qos(None)
        return self.submit(job)

    def route(self, job: Job) -> Verdict | None:
        named, has_gpus = job.partitions(), job.gres_count("gpu") > 0
        for name in named:
            if not has_gpus and is_for_gpus(name):
                return refuse(f"partition {name} needs --gres=gpu:N", RefusalCode.GRES)
        if named:
            return None
        allowed = [name for name in self.partitions or site.partitions() if has_gpus or not is_for_gpus(name)]
        job.set_partitions(fitting := [name for name in allowed if fits(job, name)])
        return (
            None if fitting else refuse("no partition has the nodes and the time for this job", RefusalCode.PARTITION)
        )

    def follow_gpus(self, job: Job) -> None:
        """Each GPU brings its share of its node's CPUs."""
        if (
            not job.gres_count("gpu")
            or job.tasks()
            or job.tasks_per_node()
            or job.cpus_per_task()
            or job.cpus_per_gpu()
        ):
            return
        kinds = [kind for name in job.partitions() for kind in site.node_kinds(name) if kind.gpus]
        share = min((max(kind.cpus // kind.gpus, 1) for kind in kinds), default=None)
        if self.task_per_gpu and 0 < gpus_per_node(job) < 2**32:
            job.set_tasks_per_node(gpus_per_node(job))
            job.set_cpus_per_task(share)
        else:
            job.set_cpus_per_gpu(share)

    def qos_for(self, job: Job) -> str | None:
        defaults = (site.default_time(name) or site.max_time(name) for name in job.partitions())
        seconds = job.time_limit() or min(filter(None, defaults), default=None)
        fitting = [(most, name) for name, most in self.qos_minutes.items() if seconds and seconds <= most * 60]
        return min(fitting)[1] if fitting else None

    def add_license(self, job: Job) -> None:
        for top, name in self.licenses.items():
            if f"{job.work_dir()}/".startswith(f"{top.rstrip('/')}/") and all(it.name != name for it in job.licenses()):
                job.set_licenses([*job.licenses(), License(name, 1)])


def is_for_gpus(partition: str) -> bool:
    return min((kind.gpus for kind in site.node_kinds(partition)), default=0) > 0


def gpus_per_node(job: Job) -> int:
    return sum(gres.count for gres in job.gres() if gres.name == "gpu" and gres.per == Per.NODE)


def fits(job: Job, partition: str) -> bool:
    """Whether the partition allows the job's time, and has enough nodes that each hold their part of it."""
    cpus = (job.cpus_per_task() or 1) * (job.tasks_per_node() or 1)
    match job.memory():
        case MemoryPerNode(mib):
            memory = mib
        case MemoryPerCpu(mib):
            memory = mib * cpus
        case _:
            memory = 0
    gpus = max(gpus_per_node(job), min(job.gres_count("gpu"), 1))
    kinds = site.node_kinds(partition)
    nodes = sum(kind.count for kind in kinds if kind.cpus >= cpus and kind.memory_mib >= memory and kind.gpus >= gpus)
    asked, most, wanted = job.time_limit(), site.max_time(partition), job.nodes()
    allows_time = asked is None or most is None or asked <= most
    return allows_time and min(nodes, site.max_nodes(partition) or nodes) >= (wanted.min if wanted else 1)


plugin = Route()
