"""sbatch: how a script and its options become a job."""

import re


def test_submission_prints_the_line_that_tools_parse(sh):
    found = re.fullmatch(r"Submitted batch job (\d+)\n", sh.raw("sbatch -J first --wrap true"))
    assert found
    assert sh.field(found[1], "%j") == "first"
    parsable = re.fullmatch(r"(\d+)(;nautilus)?\n", sh.raw("sbatch --parsable --wrap true"))
    assert parsable
    assert int(parsable[1]) > int(found[1])


def test_directives_in_all_their_spellings(sh):
    sh.write(
        "job.sh",
        "#!/bin/bash\n"
        "# an ordinary comment, then a blank line\n\n"
        "#SBATCH -Jglued -N 2\n"
        "#SBATCH --ntasks 4   # a remark\n"
        "#SBATCH\t--time=17\n"
        '#SBATCH --comment="two words # kept"\n'
        "##SBATCH --partition=gpu\n"
        "# SBATCH --partition=gpu\n"
        "true\n",
    )
    job = sh.sbatch("-H job.sh")
    assert sh.field(job, "%j|%D|%C|%l|%k|%P") == "glued|2|4|17:00|two words # kept|standard"


def test_directives_end_at_the_first_command(sh):
    job = sh.submit("-H", "#SBATCH -J early\necho hello\n#SBATCH -J late")
    assert sh.field(job, "%j") == "early"


def test_command_line_beats_environment_beats_script(sh):
    script = "#SBATCH -J script -t 10 --comment=script\ntrue"
    env = {"SBATCH_JOB_NAME": "env", "SBATCH_TIMELIMIT": "20"}
    job = sh.submit("-H -J cli", script, env=env)
    assert sh.field(job, "%j %l %k") == "cli 20:00 script"


def test_long_options_may_be_abbreviated_unless_ambiguous(sh):
    job = sh.submit("--hold --job=short --part=gpu --cpus-per-t=3 --constr=ib")
    assert sh.field(job, "%j %P %C %f") == "short gpu 3 ib"
    assert "ambiguous" in sh.fails("sbatch --nt=2 --wrap true")


def test_arguments_after_the_script_belong_to_the_script(sh):
    sh.write("args.sh", "#!/bin/sh\nprintf '<%s>' \"$@\"\n")
    job = sh.sbatch("args.sh -J 'a b' '' --help")
    sh.finish(job)
    assert sh.read(f"slurm-{job}.out") == "<-J><a b><><--help>"
    assert sh.field(job, "%j") == "args.sh"


def test_wrap_is_a_shell_command_line(sh):
    job = sh.sbatch("--wrap 'echo id=$SLURM_JOB_ID | tr a-z A-Z; echo oops >&2'")
    sh.finish(job)
    assert sh.read(f"slurm-{job}.out") == f"ID={job}\noops"
    assert sh.field(job, "%j") == "wrap"


def test_script_from_stdin_runs_under_its_own_interpreter(sh):
    job = sh.sbatch("", stdin="#!/usr/bin/env python3\n#SBATCH -o py.out\nprint(6 * 7)\n")
    sh.finish(job)
    assert sh.read("py.out") == "42"
    assert sh.field(job, "%j") == "sbatch"


def test_script_is_copied_at_submission(sh):
    sh.write("job.sh", "#!/bin/sh\necho original\n")
    job = sh.sbatch("-H job.sh")
    sh.write("job.sh", "#!/bin/sh\necho edited\n")
    assert sh(f"scontrol write batch_script {job} -") == "#!/bin/sh\necho original"
    sh(f"scontrol release {job}")
    sh.finish(job)
    assert sh.read(f"slurm-{job}.out") == "original"


def test_wait_returns_the_exit_code_of_the_job(sh):
    assert sh.run("sbatch --wait --wrap 'sleep 1; touch ran; exit 7'").returncode == 7
    assert sh.read("ran") is not None


def test_exit_code_and_signal_are_recorded(sh):
    failed, killed = sh.submit(body="exit 3"), sh.submit(body="kill -KILL $$")
    sh.finish(failed, "FAILED")
    assert sh.job(failed)["ExitCode"] == "3:0"
    sh.expect(lambda: sh.job(killed)["ExitCode"], "0:9")


def test_output_patterns(sh):
    job = sh.submit("-J fit -o '%x-%u-%j.%%' -e %8j.err", "echo out; echo err >&2")
    sh.finish(job)
    assert sh.read(f"fit-{sh.user}-{job}.%") == "out"
    assert sh.read(f"{int(job):08}.err") == "err"


def test_output_is_truncated_unless_append_is_asked_for(sh):
    sh.write("a.log", "old and long\n")
    sh.write("b.log", "old\n")
    sh.finish(sh.submit("-o a.log", "echo new"))
    sh.finish(sh.submit("-o b.log --open-mode=append", "echo new"))
    assert (sh.read("a.log"), sh.read("b.log")) == ("new", "old\nnew")


def test_export(sh):
    wanted = {
        "": "mine/-",
        "--export=ALL,EXTRA=x": "mine/x",
        "--export=EXTRA=x": "-/x",
        "--export=MINE": "mine/-",
        "--export=NONE": "-/-",
    }
    body = 'echo "${MINE:--}/${EXTRA:--}" > $SLURM_JOB_ID.seen'
    jobs = {option: sh.submit(option, body, env={"MINE": "mine"}) for option in wanted}
    for job in jobs.values():
        sh.finish(job)
    assert {option: sh.read(f"{job}.seen") for option, job in jobs.items()} == wanted


def test_chdir_moves_the_job_and_its_output_but_not_the_submit_dir(sh):
    (sh.dir / "sub").mkdir()
    job = sh.submit("--chdir=sub", "pwd -P; echo $SLURM_SUBMIT_DIR")
    sh.finish(job)
    assert sh.read(f"sub/slurm-{job}.out").split() == [f"{sh.dir}/sub", str(sh.dir)]


def test_environment_of_a_job(sh):
    options = "-J envy -w ib[01-02] -N2 -n4 --ntasks-per-node=2 -c3 --mem=2G"
    job = sh.submit(options, "env | grep ^SLURM")
    sh.finish(job)
    seen = dict(line.split("=", 1) for line in sh.read(f"slurm-{job}.out").splitlines())
    wanted = {
        "SLURM_JOB_ID": job,
        "SLURM_JOBID": job,
        "SLURM_JOB_NAME": "envy",
        "SLURM_JOB_USER": sh.user,
        "SLURM_JOB_PARTITION": "standard",
        "SLURM_CLUSTER_NAME": "nautilus",
        "SLURM_JOB_NODELIST": "ib[01-02]",
        "SLURM_NODELIST": "ib[01-02]",
        "SLURM_JOB_NUM_NODES": "2",
        "SLURM_NNODES": "2",
        "SLURM_NTASKS": "4",
        "SLURM_NPROCS": "4",
        "SLURM_NTASKS_PER_NODE": "2",
        "SLURM_TASKS_PER_NODE": "2(x2)",
        "SLURM_JOB_CPUS_PER_NODE": "6(x2)",
        "SLURM_CPUS_ON_NODE": "6",
        "SLURM_CPUS_PER_TASK": "3",
        "SLURM_MEM_PER_NODE": "2048",
        "SLURM_PROCID": "0",
        "SLURM_NODEID": "0",
        "SLURMD_NODENAME": "ib01",
    }
    assert {name: seen.get(name) for name in wanted} == wanted


def test_variables_of_unused_options_stay_unset(sh):
    """Scripts write ${SLURM_CPUS_PER_TASK:-1}, and detect an array by its variables."""
    body = "echo ${SLURM_CPUS_PER_TASK-unset} ${SLURM_ARRAY_TASK_ID-unset} ${SLURM_GPUS-unset}"
    assert sh.batch("", body) == "unset unset unset"


def test_time_spellings(sh):
    wanted = {
        "90": "01:30:00",
        "5:00": "00:05:00",
        "5:01": "00:06:00",
        "2:03:00": "02:03:00",
        "36:00:00": "1-12:00:00",
        "1-2": "1-02:00:00",
        "1-2:30": "1-02:30:00",
        "0-0:45:00": "00:45:00",
    }
    assert {t: sh.job(sh.submit(f"-H -t {t}"))["TimeLimit"] for t in wanted} == wanted


def test_memory_spellings(sh):
    wanted = {"500": "500M", "500M": "500M", "3G": "3G", "3g": "3G", "3GB": "3G", "2048": "2G"}
    assert {m: sh.job(sh.submit(f"-H --mem={m}"))["MinMemoryNode"] for m in wanted} == wanted
    assert sh.job(sh.submit("-H --mem-per-cpu=1500"))["MinMemoryCPU"] == "1500M"


def test_begin_defers_the_job(sh):
    job = sh.submit("--begin=now+1hour")
    sh.pending(job, "BeginTime")
    sh(f"scontrol update JobId={job} StartTime=now")
    sh.finish(job)


def test_test_only_submits_nothing(sh):
    done = sh.run("sbatch --test-only -J dry -p gpu --wrap 'sleep 600'")
    assert done.returncode == 0
    assert re.search(r"Job \d+ to start at \d{4}-\d\d-\d\dT.* in partition gpu", done.stderr)
    assert sh("squeue -h -t all -n dry") == ""


def test_impossible_requests_are_refused_at_submission(sh):
    for options, message in {
        "-p nowhere": "Invalid partition name specified",
        "-t 3-0": "Requested time limit is invalid",
        "-N 7": "Node count specification invalid",
        "--mem=9T": "Requested node configuration is not available",
        "-w nowhere": "Invalid node name specified",
    }.items():
        done = sh.run(f"sbatch {options} --wrap 'sleep 600'")
        assert (done.returncode, done.stdout) == (1, ""), options
        assert f"sbatch: error: Batch job submission failed: {message}" in done.stderr
    assert sh("squeue -h") == ""


def test_malformed_input_is_refused(sh):
    sh.write("bare.sh", "echo no interpreter\n")
    sh.write("dos.sh", "#!/bin/sh\r\ntrue\r\n")
    sh.write("typo.sh", "#!/bin/sh\n#SBATCH --memory=1G\ntrue\n")
    for arguments, message in {
        "-t soon --wrap true": "Invalid --time specification",
        "--mem=1X --wrap true": "Invalid --mem specification",
        "--mem=1G --mem-per-cpu=1G --wrap true": "mutually exclusive",
        "bare.sh": "does not look like a batch script",
        "dos.sh": "DOS line breaks",
        "typo.sh": "--memory",
        "absent.sh": "Unable to open file absent.sh",
    }.items():
        assert message in sh.fails(f"sbatch {arguments}")


def test_exported_shell_functions_reach_the_job(sh):
    define = 'module() {\n echo "loaded $2"\n}; export -f module'
    job = sh(f"{define}; sbatch --parsable", stdin="#!/bin/bash\nmodule load cuda\n")
    sh.finish(job)
    assert sh.read(f"slurm-{job}.out") == "loaded cuda"


def test_export_none_gives_the_login_environment(sh):
    body = 'echo "$USER $HOME ${MINE:--} $SLURM_EXPORT_ENV"; ls /dev/null'
    seen = sh.batch("--export=NONE", body, env={"MINE": "x", "USER": "other"})
    home = sh(f"getent passwd {sh.user} | cut -d: -f6")
    assert seen == f"{sh.user} {home} - NONE\n/dev/null"


def test_export_file(sh):
    sh.write("vars", "ONE=a b\0TWO=c\nd\0")
    assert sh.batch("--export-file=vars", 'echo "$ONE|$TWO"') == "a b|c\nd"


def test_input_comes_from_a_file_and_errors_go_to_their_own(sh):
    sh.write("in.txt", "fed\n")
    sh.finish(sh.submit("-i in.txt -o o.txt -e e.txt", "cat; echo bad >&2"))
    assert (sh.read("o.txt"), sh.read("e.txt")) == ("fed", "bad")


def test_pbs_directives_are_read(sh):
    script = "#PBS -N old -l walltime=00:20:00\n#PBS -q gpu"
    assert sh.field(sh.submit("-H", script), "%j %l %P") == "old 20:00 gpu"
    assert sh.field(sh.submit("-H --ignore-pbs", script), "%j %P") == "sbatch standard"


def test_a_deadline_that_cannot_be_met_ends_the_job(sh):
    sh.running("-w cpu01 --exclusive")
    job = sh.submit("-w cpu01 -t 1 --deadline=now+62")
    sh.expect(lambda: sh.state(job), "DEADLINE", seconds=2 * sh.patience)


def test_a_heterogeneous_job_runs_one_script_on_all_its_parts(sh):
    body = (
        "#SBATCH -J het -w cpu01\n#SBATCH hetjob\n#SBATCH -p gpu -w visu1 -n2 -c3\n"
        "echo $SLURM_HET_SIZE $SLURM_JOB_NODELIST_HET_GROUP_{0,1} $SLURM_NTASKS_HET_GROUP_1 > seen"
    )
    job = sh.submit("", f"{body}\nsleep 600")
    sh.expect(lambda: sh.read("seen"), "2 cpu01 visu1 2")
    assert sh.lines("squeue -h -S i -o '%i %j %P %C'") == [
        f"{job}+0 het standard 1",
        f"{job}+1 het gpu 6",
    ]
    assert sh.job(f"{job}+1")["HetJobOffset"] == "1"
    sh(f"scancel {job}")
    sh.finish(job, "CANCELLED")


def test_colons_on_the_command_line_make_a_heterogeneous_job(sh):
    job = sh.sbatch("-n1 : -n2 -C ib --wrap 'echo $SLURM_NTASKS_HET_GROUP_1'")
    sh.finish(job)
    assert sh.read(f"slurm-{job}.out") == "2"
