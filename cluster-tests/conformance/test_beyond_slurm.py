"""Where Muster says more, or does better, than Slurm."""

import re

import pytest

pytestmark = pytest.mark.muster_only

BURN = "python3 -c 'import time\nb = b\"x\" * 50_000_000\nwhile time.process_time() < 1: pass\n{}'"


def test_the_version_begins_as_slurms_does(sh):
    for command in ("sbatch", "squeue", "sinfo", "scancel", "scontrol", "sacct", "sstat", "sdiag"):
        assert re.fullmatch(r"slurm 26\.05\.0\nmuster \S+", sh(f"{command} --version"))
        assert sh(f"{command} --help").startswith(f"Usage: {command}")


def test_a_refusal_says_what_the_limit_is_even_for_a_held_job(sh):
    for options, words, detail in (
        ("-H -p gpu --gres=gpu:5", "Requested node configuration is not available", "4"),
        ("-t 3-0", "Requested time limit is invalid", "2-00:00:00"),
        ("-p nowhere", "Invalid partition name specified", "standard"),
        ("-C quantum", "Invalid feature specification", "quantum"),
        ("-d afterok:9999999", "Job dependency problem", "9999999"),
    ):
        first, *rest = sh.fails(f"sbatch {options} --wrap true").splitlines()
        assert first.startswith(f"sbatch: error: Batch job submission failed: {words}")
        assert detail in "\n".join(rest), options


def test_a_damaged_script_is_refused_with_the_cause_and_the_line(sh):
    for script, cause in {
        "#!/bin/sh\ntrue\r\n": "line 2 is the first to end with CRLF",
        "\ufeff#!/bin/sh\ntrue\n": "line 1 begins with a byte order mark",
        "#!/bin/sh\n\n#SBATCH \u2013time=5\n": "line 3 of the script: \u2013time=5 has a typo",
        "#!/bin/sh\n#SBATCH --mem=1.5G\n": "line 2 of the script",
    }.items():
        (sh.dir / "job.sh").write_bytes(script.encode())
        assert cause in sh.fails("sbatch job.sh")


def test_warnings_go_to_stderr_and_leave_the_id_alone(sh):
    script = "#!/bin/sh\n#SBATCH --contiguous\ntrue\n#SBATCH -J late\n"
    done = sh.run("sbatch --parsable -H", stdin=script)
    assert re.fullmatch(r"\d+\n", done.stdout)
    assert "line 2 of the script: --contiguous has no effect" in done.stderr
    assert "line 4 of the script: this #SBATCH line" in done.stderr


def test_an_option_that_cannot_be_ignored_is_refused(sh):
    assert "--container is not supported" in sh.fails("sbatch --container=/c --wrap true")
    assert "No cluster 'far'" in sh.fails("sbatch -M far --wrap true")
    assert sh("sbatch -H -M nautilus --parsable --wrap true").endswith(";nautilus")


def test_a_missing_output_folder_is_made(sh):
    job = sh.submit("-o logs/%x/%j.out -J deep", "echo here")
    sh.finish(job)
    assert sh.read(f"logs/deep/{job}.out") == "here"


def test_a_missing_work_directory_fails_the_job_and_says_so(sh):
    job = sh.submit("-D gone", f"touch {sh.dir}/ran")
    sh.finish(job, "FAILED")
    assert f"{sh.dir}/gone" in sh.job(job)["SystemComment"]
    assert f"{sh.dir}/gone" in sh(f"sacct -nXP -j {job} -o Reason")
    assert not (sh.dir / "gone").exists()
    assert sh.read("ran") is None


def test_a_job_submitted_from_another_inherits_none_of_its_resources(sh):
    sh.write("inner.sh", "#!/bin/sh\nenv | grep -E '^(SLURM|CUDA)' > inner.tmp; mv inner.tmp inner")
    sh.finish(sh.submit("-p gpu -a 3 -n2 -c3 --mem=2G -G2 --ntasks-per-core=1", "sbatch inner.sh"))
    lines = sh.until(lambda: sh.read("inner")).splitlines()
    seen = dict(line.split("=", 1) for line in lines)
    assert (seen["SLURM_JOB_PARTITION"], seen["SLURM_CPUS_ON_NODE"]) == ("standard", "1")
    assert not [name for name in seen if re.search("ARRAY|GPUS|NTASKS|PER_TASK|MEM_PER_NODE", name)]
    assert not seen.get("CUDA_VISIBLE_DEVICES")


def test_an_empty_filter_cancels_nothing(sh):
    job = sh.submit("-H")
    for options in ("-u '' -t PD", "--name= --me", "--me ''"):
        sh.fails(f"scancel {options}")
    assert sh.state(job) == "PENDING"


def test_control_characters_never_reach_the_terminal(sh):
    job = sh.submit("-H -J $'a\\e[2J\\nb' --comment=$'\\a'")
    for command in ("squeue -o '%j %k'", f"scontrol -o show job {job}", f"sacct -P -j {job}"):
        shown = sh(command)
        assert "a?[2J?b" in shown
        assert not re.search("[\x07\x1b]", shown)


def test_a_closed_pipe_ends_a_listing_quietly(sh):
    sh.submit("-H -a 0-9999")
    done = sh.run("set -o pipefail; squeue -r | head -1")
    assert (done.returncode, done.stderr) == (0, "")


def test_sacct_and_seff_show_cpu_time_and_peak_memory(sh):
    job = sh.submit("-c2 --mem=1G", BURN.format(""))
    sh.finish(job)
    row = sh.lines(f"sacct -nP --noconvert -j {job} -o JobID,TotalCPU,MaxRSS")[1].split("|")
    assert row[0] == f"{job}.batch"
    assert re.fullmatch(r"00:0[1-9]\.\d{3}", row[1])
    assert 48_000 < int(row[2].removesuffix("K")) < 200_000
    report = dict(line.split(": ", 1) for line in sh.lines(f"seff {job}"))
    assert (report["State"], report["Cores per node"]) == ("COMPLETED (exit code 0)", "2")
    assert 0 < float(report["CPU Efficiency"].split("%")[0]) <= 60
    assert re.fullmatch(r"\d+\.\d\d% of 1\.00 GB", report["Memory Efficiency"])
    assert "Job not found" in sh.fails("seff 9999999")


def test_sstat_shows_what_a_running_job_has_used(sh):
    job = sh.running(body=BURN.format('open("up", "w"); time.sleep(600)'))
    sh.until((sh.dir / "up").exists)
    step, memory = sh(f"sstat -nP --noconvert -j {job} -o JobID,MaxRSS").split("|")
    assert step == f"{job}.batch"
    assert int(memory.removesuffix("K")) > 48_000


def test_sdiag_counts_jobs_since_it_was_reset(sh):
    sh("sdiag --reset")
    sh.finish(sh.submit())
    sh.submit("-H")
    counts = dict(re.findall(r"^Jobs (\w+): +(\d+)$", sh("sdiag"), re.MULTILINE))
    assert [counts[key] for key in ("submitted", "started", "completed", "pending")] == list("2111")


def test_ten_million_tasks_are_one_line(sh):
    """The site allows 10,001, so this brings up a cluster that has Muster's own limit."""
    (sh.dir / "site").mkdir()
    sh.write("site/slurm.conf", "NodeName=n RealMemory=99\nPartitionName=p Nodes=n Default=YES\n")
    with sh.other_cluster(sh.dir / "site") as big:
        job = big.submit("-a 0-9999999%5 -o /dev/null", "sleep 600")
        big.expect("squeue -h -o %i | xargs", f"{job}_[1-9999999%5] {job}_0")
        big(f"scancel '{job}_[5-9999989]'")
        assert big("squeue -h -t PD -o %K") == "1-4,9999990-9999999%5"
        assert big(f"sacct -nXP -j {job}_777 -o JobID,State").startswith(f"{job}_777|CANCELLED")
        assert big("squeue -h -r -t CA -o %K | head -2 | xargs") == "5 6"
        big(f"scancel {job}")
        big.expect("squeue -h", "")


def test_a_jobs_cpu_time_includes_its_steps(sh):
    job = sh.submit("-N2", f"srun {BURN.format('')}")
    sh.finish(job)
    rows = dict(row.split("|") for row in sh.lines(f"sacct -nP -j {job} -o JobID,TotalCPU"))
    assert rows[f"{job}.batch"] < "00:01" and "00:02" <= rows[f"{job}.0"] <= rows[job]
    assert re.search(r"CPU Utilized: 00:00:0[2-9]", sh(f"seff {job}"))


def test_the_command_line_replaces_the_scripts_way_to_ask_for_memory(sh):
    job = sh.submit("-H --mem-per-cpu=300", "#SBATCH --mem=2G")
    assert sh.job(job)["MinMemoryCPU"] == "300M"
