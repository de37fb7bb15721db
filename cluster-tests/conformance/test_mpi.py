"""Real MPI libraries must form one world, on the nodes that the job was given."""

import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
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


@pytest.mark.muster_only
@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_bare_srun_serves_either_mpi(sh, allreduce, mpi):
    check(sh(f"srun {TWO_BY_TWO} {allreduce[mpi]}"), SPREAD)
    cyclic = sh(f"srun {TWO_BY_TWO} --distribution=cyclic {allreduce[mpi]}")
    check(cyclic, ["ib01", "ib02", "ib01", "ib02"])
    check(sh(f"srun -w ib03 {allreduce[mpi]}"), ["ib03"])


@pytest.mark.muster_only
@pytest.mark.parametrize(
    ("mpi", "options"),
    [
        ("mpich", "-launcher ssh -launcher-exec ./rsh -f $MUSTER_HOSTFILE"),
        ("openmpi", "--mca plm rsh --mca plm_rsh_agent $PWD/rsh --hostfile $MUSTER_HOSTFILE"),
    ],
)
def test_mpirun_through_muster_rsh(sh, allreduce, mpi, options):
    sh.write("rsh", '#!/bin/sh\necho >> "$(dirname "$0")/used"\nexec muster rsh "$@"\n')
    mpirun = f"{FORGET_NODE} mpirun.{mpi} {options} -n 4 {allreduce[mpi]}"
    check(sh.batch(TWO_BY_TWO, mpirun), SPREAD)
    assert (sh.dir / "used").exists()


def test_a_pmi2_client(sh):
    subprocess.run(["cc", "-o", sh.dir / "pmi2", HERE / "pmi2.c", "-lpmi2"], check=True)
    check(sh(f"srun {'--mpi=pmi2' * (sh.system == 'slurm')} {TWO_BY_TWO} ./pmi2"), SPREAD)


@pytest.fixture(scope="module")
def openmpi5(tmp_path_factory):
    """Its prefix, and allreduce.c built with it."""
    if "OPENMPI5" not in os.environ:
        pytest.skip("$OPENMPI5 does not name a prefix with Open MPI 5")
    prefix, program = os.environ["OPENMPI5"], tmp_path_factory.mktemp("openmpi5") / "allreduce"
    build = [f"{prefix}/bin/mpicc", "-o", program, HERE / "allreduce.c"]
    subprocess.run(build, env={**os.environ, "OMPI_CC": "cc"}, check=True)
    return prefix, program


@pytest.mark.muster_only
def test_openmpi_5_by_srun(sh, openmpi5):
    check(sh(f"srun {TWO_BY_TWO} {openmpi5[1]}"), SPREAD)


@pytest.mark.muster_only
@pytest.mark.skipif(os.geteuid() != 0, reason="a network namespace needs root")
def test_openmpi_5_by_its_mpirun(sh, openmpi5):
    """Its daemons refuse loopback, so the cluster gets a network of its own that leads nowhere."""
    prefix, program = openmpi5
    mpirun = f"PATH={prefix}/bin:$PATH {FORGET_NODE} mpirun --bind-to none {program}"
    sh.write(
        "alone",
        f"""#!/bin/sh -e
        ip link add near type veth peer name far
        ip address add 198.18.0.1/24 dev near
        for link in lo near far; do ip link set $link up; done
        trap 'muster dev down --dir c' EXIT
        muster dev up --dir c --from-slurm {HERE.parent}/rig/sites/hybrid
        . c/env
        sbatch --wait --time=1 {TWO_BY_TWO} -o out --wrap '{mpirun}' || true
        """,
    )
    sh("unshare --net ./alone", timeout=3 * sh.patience)
    check(sh.read("out"), SPREAD)


@pytest.mark.muster_only
@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_a_rank_that_dies_ends_its_step_and_leaves_no_process(sh, allreduce, mpi):
    sh.write("rank", f'#!/bin/sh\necho $$ >> pids\nexec {allreduce[mpi]} "$1"\n')
    for argument, status in [("die", 137), ("7", 7)]:
        assert sh.run(f"srun {TWO_BY_TWO} ./rank {argument}").returncode == status
    pids = sh.read("pids").split()
    assert len(pids) == 8
    sh.expect(f"squeue -h; ps -o stat= -p {','.join(pids)} | grep -v Z || true", "")


@pytest.mark.muster_only
def test_a_missing_libpmix_is_named_only_when_it_is_needed(sh, allreduce):
    missing = {"MUSTER_LIBPMIX": "/nowhere/libpmix.so.2"}
    check(sh(f"srun {TWO_BY_TWO} {allreduce['mpich']}", env=missing), SPREAD)
    said = sh.fails(f"srun {TWO_BY_TWO} {allreduce['openmpi']}", env=missing)
    assert "PMIx needs libpmix" in said


@pytest.mark.muster_only
@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_a_rank_that_ends_before_it_joins_ends_the_step(sh, allreduce, mpi):
    rank = f"[ $SLURM_PROCID = 0 ] || exit 1; exec {allreduce[mpi]}"
    assert "ended without joining" in sh.fails(f"srun -w ib01 -n2 sh -c '{rank}'")


@pytest.mark.muster_only
@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_a_lone_task_runs_mpi_programs_one_after_another(sh, allreduce, mpi):
    program = allreduce[mpi]
    lines = sh.lines(f"srun -w ib01 sh -c '{program}; {program} 7 >/dev/null; {program}'")
    assert lines == ["rank=0 size=1 sum=1 node=ib01"] * 2


@pytest.mark.muster_only
def test_a_steps_mpi_variables_reach_no_job_or_step_that_it_starts(sh):
    count = "env | grep -c ^PMI || true"
    sh.write("inner", f"#!/bin/sh\n{count}\n")
    sh.write("outer", "#!/bin/sh\nsbatch -QW -o job inner; srun --overlap -n1 --mpi=none ./inner\n")
    assert sh("srun -n2 sh -c '[ $SLURM_PROCID = 1 ] || ./outer'") == "0"
    assert sh.read("job") == "0"
