"""A job's request. Its getters give None where nobody has given a value; `wit/jobs.wit` lists them."""

from typing import TYPE_CHECKING

from wit_world.imports import jobs
from wit_world.imports.jobs import Gres, License, NodeCount, Per
from wit_world.imports.jobs import Memory_PerCpu as MemoryPerCpu
from wit_world.imports.jobs import Memory_PerGpu as MemoryPerGpu
from wit_world.imports.jobs import Memory_PerNode as MemoryPerNode

__all__ = ["Gres", "Job", "License", "MemoryPerCpu", "MemoryPerGpu", "MemoryPerNode", "NodeCount", "Per"]


class Job(jobs.Job):
    def in_partition(self, name: str) -> bool:
        return name in self.partitions()

    def gres_count(self, name: str) -> int:
        """The sum of the counts asked for of one resource, whether for each node, task or the job."""
        return sum(gres.count for gres in self.gres() if gres.name == name)


# The host makes jobs of the generated class.
if not TYPE_CHECKING:
    jobs.Job.in_partition, jobs.Job.gres_count = Job.in_partition, Job.gres_count
