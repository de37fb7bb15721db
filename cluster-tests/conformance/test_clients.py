"""Unmodified clients from requirements.txt, each driven by a small program of a user's."""

import textwrap

import pytest


def python(sh, program):
    sh.write("user.py", textwrap.dedent(program))
    return sh(f"{sh.python} user.py", timeout=4 * sh.patience)


@pytest.mark.needs("srun")
def test_submitit_map_array(sh):
    said = python(sh, """
        import submitit

        def square(n):
            return n * n, submitit.JobEnvironment().array_task_id

        pool = submitit.AutoExecutor("logs", cluster="slurm")
        pool.update_parameters(timeout_min=5, mem_gb=1, slurm_array_parallelism=2, name="squares")
        jobs = pool.map_array(square, [3, 4, 5])
        print([job.result() for job in jobs])
        print(jobs[0].job_id)
    """)
    results, first = said.splitlines()[-2:]
    assert results == "[(9, '0'), (16, '1'), (25, '2')]"
    sh.expect(f"sacct -nXP -j {first} -o JobName,State", "squares|COMPLETED")


@pytest.mark.needs("srun")
def test_submitit_on_several_nodes_with_gpus(sh):
    said = python(sh, """
        import os
        import submitit

        def place():
            env = submitit.JobEnvironment()
            return env.global_rank, env.node, env.hostnames, os.environ["CUDA_VISIBLE_DEVICES"]

        pool = submitit.AutoExecutor("logs", cluster="slurm")
        pool.update_parameters(slurm_partition="gpu", nodes=2, tasks_per_node=1, gpus_per_node=4)
        print(pool.submit(place).results())
    """)
    wanted = [(rank, rank, ["gnode1", "gnode2"], "0,1,2,3") for rank in (0, 1)]
    assert said.splitlines()[-1] == str(wanted)


def test_dask_jobqueue_starts_workers_and_cancels_them(sh):
    said = python(sh, """
        import os
        from dask_jobqueue import SLURMCluster
        from distributed import Client

        with SLURMCluster(
            cores=1, memory="1GB", queue="standard", walltime="00:10:00", nanny=False,
            local_directory="scratch", log_directory="logs",
            scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"],
        ) as cluster, Client(cluster) as client:
            cluster.scale(jobs=2)
            client.wait_for_workers(2, timeout=180)
            total = client.submit(sum, client.map(lambda n: n * n, range(10))).result()
            print(total, *client.run(lambda: os.environ["SLURM_JOB_ID"]).values())
    """)
    total, *jobs = said.splitlines()[-1].split()
    assert (total, len(set(jobs))) == ("285", 2)
    assert [sh.field(job, "%j") for job in jobs] == ["dask-worker"] * 2
    sh.expect("squeue -h", "")


@pytest.mark.slow
@pytest.mark.needs("srun")
def test_snakemake_workflow(sh):
    sh.write("Snakefile", textwrap.dedent("""
        rule all:
            input: "cpu.txt", "gpu.txt"

        rule on_cpu:
            output: "cpu.txt"
            threads: 2
            resources: runtime=5, mem_mb=500
            shell: "echo $SLURM_JOB_PARTITION $SLURM_CPUS_PER_TASK > {output}"

        rule on_gpu:
            output: "gpu.txt"
            resources: runtime=5, mem_mb=500, slurm_partition="gpu", gres="gpu:a40:2"
            shell: "echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES > {output}"
    """))
    # Snakemake calls srun with no SLURM_* variable left but the job's id. A real site has its
    # configuration in /etc; this stands in for that, and gives back nothing but its path.
    env = {}
    if conf := sh.env.get("SLURM_CONF"):
        (sh.dir / "site").mkdir()
        sh.write("site/srun", f'#!/bin/sh\nSLURM_CONF={conf} exec {sh("command -v srun")} "$@"\n')
        env["PATH"] = f"{sh.dir}/site:{sh.env['PATH']}"
    sh(
        "snakemake --executor slurm --jobs 2 --cores 4 "
        "--slurm-init-seconds-before-status-checks 10 --seconds-between-status-checks 2",
        env=env,
        timeout=5 * sh.patience,
    )
    assert (sh.read("cpu.txt"), sh.read("gpu.txt")) == ("standard 2", "visu1 0,1")


def test_clustershell_groups(sh):
    (sh.dir / "cs").mkdir()
    sh.write("cs/groups.conf", textwrap.dedent("""
        [Main]
        default: part

        [part]
        map: sinfo -h -o "%N" -p $GROUP
        list: sinfo -h -o "%R"
        reverse: sinfo -h -N -o "%R" -n $NODE

        [state]
        map: sinfo -h -o "%N" -t $GROUP

        [job]
        map: squeue -h -j $GROUP -o "%N"
    """))
    env = {"CLUSTERSHELL_CFGDIR": str(sh.dir / "cs")}
    job = sh.running("-w cpu02,ib[02-03]")
    assert sh.lines("nodeset -l", env=env) == ["@gpu", "@shared-gpu", "@standard"]
    assert sh("nodeset -e @gpu", env=env) == "gnode1 gnode2 visu1"
    assert sh(f"nodeset -f @job:{job}", env=env) == "cpu02,ib[02-03]"
    assert sh("nodeset -f '@standard&@state:idle'", env=env) == "cpu01,ib[01,04]"
