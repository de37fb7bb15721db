"""Real MPI libraries must form one world, on the nodes that the job was given."""

import pytest

pytestmark = pytest.mark.needs("srun")

TWO_BY_TWO = "-w ib[01-02] -N2 -n4 --ntasks-per-node=2"
SPREAD = ["ib01", "ib01", "ib02", "ib02"]
# MPICH's mpirun copies its own environment to every rank, over the name of the rank's node.
FORGET_NODE = "env -u SLURMD_NODENAME"


def check(output, nodes):
    size = len(nodes)
    assert sorted(line for line in output.splitlines() if line.startswith("rank=")) == [
        f"rank={rank} size={size} sum={size * (size + 1) // 2} node={node}"
        for rank, node in enumerate(nodes)
    ]


@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_mpirun_finds_the_allocation_by_itself(sh, allreduce, mpi):
    check(sh.batch(TWO_BY_TWO, f"{FORGET_NODE} mpirun.{mpi} {allreduce[mpi]}"), SPREAD)


@pytest.mark.parametrize(("mpi", "flag"), [("mpich", "-f"), ("openmpi", "--hostfile")])
def test_mpirun_with_a_hostfile(sh, allreduce, mpi, flag):
    body = f"""
        srun printenv SLURMD_NODENAME | sort > hosts
        {FORGET_NODE} mpirun.{mpi} {flag} hosts -n $SLURM_NTASKS {allreduce[mpi]}
    """
    check(sh.batch(TWO_BY_TWO, body), SPREAD)


def test_mpich_by_srun_pmi2(sh, allreduce):
    check(sh(f"srun --mpi=pmi2 {TWO_BY_TWO} {allreduce['mpich']}"), SPREAD)


def test_openmpi_by_srun_pmix(sh, allreduce):
    check(sh(f"srun --mpi=pmix {TWO_BY_TWO} {allreduce['openmpi']}"), SPREAD)


def test_mpi_abort_ends_the_step(sh, allreduce):
    done = sh.run(f"srun --mpi=pmi2 {TWO_BY_TWO} {allreduce['mpich']} 7")
    assert done.returncode != 0
    assert "MPI_Abort(MPI_COMM_WORLD, 7)" in done.stderr
    sh.expect("squeue -h", "")
