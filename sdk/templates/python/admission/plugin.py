from dataclasses import dataclass

from muster_sdk.admission import Admission, Job, Verdict, accept, refuse


@dataclass
class GpuOnly(Admission):
    """GPU nodes are for jobs that use a GPU. Its fields are its settings."""

    partition: str = "gpu"

    def submit(self, job: Job) -> Verdict:
        if job.in_partition(self.partition) and job.gres_count("gpu") == 0:
            return refuse(f"the {self.partition} partition needs --gres=gpu:N")
        return accept()


plugin = GpuOnly()
