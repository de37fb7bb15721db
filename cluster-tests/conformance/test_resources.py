"""Which nodes, cores, memory, GPUs and licenses a request gets."""

CPU = {"cpu01", "cpu02"}
IB = {"ib01", "ib02", "ib03", "ib04"}
UNAVAILABLE = "Requested node configuration is not available"
SHOW_GPUS = "echo $CUDA_VISIBLE_DEVICES > gpus.$SLURM_JOB_ID; sleep 600"


def gpus_of(sh, job):
    return set(sh.until(lambda: sh.read(f"gpus.{job}")).split(","))


def test_defaults_come_from_the_partition_and_the_site(sh):
    assert sh.field(sh.running(), "%P %l %D %C %m") == "standard 1:00:00 1 1 1000M"
    assert sh.field(sh.running("-p gpu"), "%P %l") == "gpu 30:00"


def test_the_lightest_nodes_that_fit_are_used(sh):
    assert sh.nodes("-N2") == CPU
    assert len(sh.nodes("-c 12") & IB) == 1
    assert len(sh.nodes("--mem=40G") & IB) == 1


def test_constraint_by_name(sh):
    assert sh.nodes("-N4 -C ib") == IB
    assert sh.nodes("-p shared-gpu -C EPYC-7742") == {"gpu017"}


def test_constraint_with_and_or_and_parentheses(sh):
    assert sh.nodes("-p gpu -N2 -C 'ib&gpu_a100_80'") == {"gnode1", "gnode2"}
    assert sh.nodes("-N6 -C 'skylake|genoa'") == CPU | IB
    assert sh.nodes("-p gpu -C '(skylake|gpu_a40)&loc_ecn'") == {"visu1"}


def test_matching_or_keeps_all_nodes_alike(sh):
    nodes = sh.nodes("-N3 -C '[skylake|genoa]'")
    assert len(nodes) == 3
    assert nodes <= IB


def test_constraint_with_counts(sh):
    nodes = sh.nodes("-N4 -C '[skylake*1&ib*3]'")
    assert (len(nodes & CPU), len(nodes & IB)) == (1, 3)
    assert len(sh.nodes("-N3 -C 'ib*2'") & IB) >= 2


def test_constraints_that_cannot_be_met_are_refused(sh):
    assert "Invalid feature specification" in sh.fails("sbatch -C quantum --wrap true")
    assert UNAVAILABLE in sh.fails("sbatch -C 'skylake&ib' --wrap true")


def test_nodelist_and_exclude(sh):
    assert sh.nodes("-w cpu02,ib[03-04]") == {"cpu02", "ib03", "ib04"}
    assert sh.nodes("-N2 -x cpu[01-02],ib[01,03]") == {"ib02", "ib04"}


def test_jobs_share_a_node_until_its_cores_run_out(sh):
    first = sh.running("-w cpu01 -c5")
    sh.running("-w cpu01 -c3")
    third = sh.submit("-w cpu01")
    sh.pending(third, "Resources")
    sh(f"scancel {first}")
    sh.finish(third)


def test_memory_runs_out_too(sh):
    sh.running("-w cpu01 --mem=30000")
    sh.finish(sh.submit("-w cpu01 --mem=2000"))
    sh.pending(sh.submit("-w cpu01 --mem=2001"), "Resources")


def test_exclusive_takes_every_core(sh):
    job = sh.running("--exclusive -n1 -w ib01")
    assert sh.field(job, "%C") == "16"
    sh.pending(sh.submit("-w ib01"), "Resources")


def test_jobs_on_one_node_get_different_gpus(sh):
    one, three = (sh.submit(f"-p gpu -w gnode1 --gres=gpu:{n}", SHOW_GPUS) for n in (1, 3))
    assert len(gpus_of(sh, one)) == 1
    assert gpus_of(sh, three) == {"0", "1", "2", "3"} - gpus_of(sh, one)
    sh.pending(sh.submit("-p gpu -w gnode1 --gres=gpu:1"), "Resources")


def test_a_job_gets_the_gpus_it_names_and_none_otherwise(sh):
    body = "echo $SLURMD_NODENAME $SLURM_GPUS_ON_NODE $SLURM_JOB_GPUS"
    assert sh.batch("-p gpu --gres=gpu:a40:2", body) == "visu1 2 0,1"
    assert sh.batch("-p gpu", 'echo "<$CUDA_VISIBLE_DEVICES>"') == "<>"


def test_gpus_counts_across_nodes_and_gpus_per_node_on_each(sh):
    count = "--ntasks-per-node=1 printenv SLURM_GPUS_ON_NODE"
    assert sum(map(int, sh.lines(f"srun -p gpu -N2 --gpus=a100:7 {count}"))) == 7
    assert sh.lines(f"srun -p gpu -N2 --gpus-per-node=3 {count}") == ["3", "3"]


def test_gpus_per_task_gives_each_task_its_own(sh):
    seen = sh.lines("srun -p shared-gpu -n3 --gpus-per-task=2 printenv CUDA_VISIBLE_DEVICES")
    assert [len(line.split(",")) for line in seen] == [2, 2, 2]
    assert len(set(",".join(seen).split(","))) == 6


def test_cores_and_memory_per_gpu(sh):
    sh.running("-p shared-gpu -G2 --cpus-per-gpu=3 --mem-per-gpu=5000")
    node = sh.show("node gpu017")
    assert (node["CPUAlloc"], node["AllocMem"]) == ("6", "10000")


def test_gpus_that_do_not_exist_are_refused(sh):
    assert UNAVAILABLE in sh.fails("sbatch --gres=gpu:1 --wrap true")
    assert UNAVAILABLE in sh.fails("sbatch -p gpu --gres=gpu:5 --wrap true")
    assert "Invalid generic resource" in sh.fails("sbatch -p gpu --gres=fpga:1 --wrap true")


def test_licenses_are_counted(sh):
    sh.gated("-L solver:2")
    assert "Total=2 Used=2 Free=0" in sh("scontrol show lic solver")
    waiter = sh.submit("--licenses=solver")
    sh.pending(waiter, "Licenses")
    sh.open_gate()
    sh.finish(waiter)
    assert "Invalid license specification" in sh.fails("sbatch -L solver:3 --wrap true")


def test_switches_waits_for_nodes_under_one_leaf(sh):
    sh.running("-w ib01 --exclusive")
    sh.gated("-w ib03 --exclusive")
    job = sh.submit("-N2 -C ib --switches=1@5:00", "echo $SLURM_JOB_NODELIST")
    sh.pending(job, "Resources")
    sh.open_gate()
    sh.finish(job)
    assert sh.read(f"slurm-{job}.out") == "ib[03-04]"


def test_a_short_job_is_backfilled_and_a_long_one_is_not(sh):
    sh.running("-w cpu01 -c4 -t 60")
    wide = sh.submit("-w cpu01 -c8 -t 60")
    sh.pending(wide, "Resources")
    long = sh.submit("-w cpu01 -c4 -t 300 --nice=100", "sleep 600")
    sh.finish(sh.submit("-w cpu01 -c4 -t 5 --nice=200"))
    assert sh.state(long) == sh.state(wide) == "PENDING"


def test_the_gpus_options_add_up_in_the_allocation(sh):
    wanted = {
        "-N2 --gpus=a100:7": 7,
        "-N2 --gpus-per-node=3": 6,
        "-n3 --gpus-per-task=2": 6,
        "-N1 --sockets-per-node=2 --gpus-per-socket=a100:1": 2,
    }
    for options, count in wanted.items():
        job = sh.submit(f"-p gpu {options}")
        sh.finish(job)
        sh.expect(f"sacct -nXP -j {job} -o AllocTRES | grep -o 'gpu=[0-9]*'", f"gpu={count}")


def test_a_preferred_feature_is_used_only_while_it_is_free(sh):
    assert sh.nodes("--prefer=ib") <= IB
    sh.running("-N4 -C ib --exclusive")
    assert sh.nodes("--prefer=ib") <= CPU


def test_a_node_list_may_come_from_a_file(sh):
    sh.write("hosts", "ib03\nib01\nib03\n")
    assert sh.nodes("-F hosts") == {"ib01", "ib03"}


def test_gpus_per_task_come_out_of_the_gpus_per_node(sh):
    for options in (
        "-N2 --ntasks-per-node=2 --gpus-per-node=2 --gpus-per-task=1",
        "-N1 -n4 --gres=gpu:4 --gpus-per-task=1",
    ):
        job = sh.submit(f"-p gpu {options}")
        sh.finish(job)
        sh.expect(f"sacct -nXP -j {job} -o AllocTRES | grep -o 'gpu=[0-9]*'", "gpu=4")


def test_gpu_options_that_disagree_are_refused(sh):
    for options in (
        "-p gpu -N2 --gpus=8 --gpus-per-node=1",
        "-p gpu -n2 --gpus=4 --gpus-per-task=1",
        "-p gpu -N1 --gpus=4 --gres=gpu:1",
        "-p gpu --gpus=3 --gpus-per-node=2",
        "-p gpu --gpus=a40:2 --gres=gpu:1",
        "--cpus-per-gpu=4",
    ):
        assert "sbatch: " in sh.fails(f"sbatch {options} --wrap true")


def test_counts_that_need_more_nodes_than_the_job_has_are_refused(sh):
    for options in (
        "-N2 -C '[skylake*2&ib*2]'",
        "-N1 -C 'skylake*1&ib*1'",
        "-N3 -n40 -C 'skylake*2'",
    ):
        assert UNAVAILABLE in sh.fails(f"sbatch {options} --wrap true")


def test_one_part_of_a_job_leaves_another_the_node_that_it_needs(sh):
    job = sh.sbatch("--exclusive : -w cpu01 --wrap 'echo $SLURM_JOB_NODELIST_HET_GROUP_1'")
    sh.finish(job)
    assert sh.read(f"slurm-{job}.out") == "cpu01"


def test_one_task_takes_one_of_the_nodes_that_are_listed(sh):
    assert sh.nodes("-w ib[01-02] -n1") in ({"ib01"}, {"ib02"})
