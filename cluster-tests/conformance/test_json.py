"""--json, whose schema is Muster's own."""

import json

import pytest

pytestmark = pytest.mark.muster_only


def query(sh, command):
    document = json.loads(sh(f"{command} --json"))
    assert document["schema"] == 1
    return document


def test_a_job_looks_the_same_in_every_command(sh):
    job = sh.submit("-J 'a\"b' -p gpu -w visu1 -c2 --mem=1G --gres=gpu:2 -t 5", "exit 3")
    sh.finish(job, "FAILED")
    commands = (f"squeue -t all -j {job}", f"sacct -j {job}", f"scontrol show job {job}")
    (seen,), *others = (query(sh, command)["jobs"] for command in (*commands, f"seff {job}"))
    assert others == [[seen]] * 3
    assert (seen["job_id"], seen["name"], seen["state"]) == (int(job), 'a"b', "FAILED")
    assert (seen["exit_code"], seen["time"]["limit"]) == (3, 300)
    gpus = {"name": "gpu", "model": "a40", "count": 2, "devices": [0, 1]}
    assert seen["allocation"] == [
        {"node": "visu1", "tasks": 1, "cpus": 2, "memory_mib": 1024, "gres": [gpus]}
    ]


def test_filters_apply_and_nothing_is_an_empty_list(sh):
    job = sh.submit("-H -J wanted -a 1-9:2%2")
    sh.submit("-H -J other")
    (seen,) = query(sh, "squeue -n wanted")["jobs"]
    array = {"job_id": int(job), "task_id": None, "tasks": "1-9:2", "count": 5, "throttle": 2}
    assert seen["array"] == array
    assert query(sh, "squeue -t R")["jobs"] == []


def test_nodes_partitions_and_the_rest_of_the_cluster(sh):
    job = sh.running("-p gpu -w gnode1 --gres=gpu:3 -L solver")
    info = query(sh, "sinfo -p gpu -t mix")
    assert [partition["max_time"] for partition in info["partitions"]] == [86400]
    (node,) = info["nodes"]
    assert (node["name"], node["state"], node["gres"][0]["used"]) == ("gnode1", "MIXED", 3)
    assert query(sh, "scontrol show node gnode1")["nodes"][0]["gres"] == node["gres"]
    licenses = query(sh, "scontrol show licenses")["licenses"]
    assert licenses == [{"name": "solver", "count": 2, "used": 1}]
    assert query(sh, "scontrol show topology spine")["switches"][0]["level"] == 1
    assert query(sh, "scontrol show config")["config"]["cluster"] == "nautilus"
    assert query(sh, "sdiag")["statistics"]["running"] == 1
    assert query(sh, f"sstat -j {job}")["steps"][0]["usage"]["max_rss_kib"] > 0


def test_steps_are_listed_while_they_run_and_afterwards(sh):
    job = sh.running("-N2", "srun -J quick sh -c 'exit 4'; srun -N1 -n1 sleep 600")
    running = [f"{job}.batch", f"{job}.1"]
    for command in (f"squeue -s -j {job}", f"scontrol show step {job}", f"sstat -a -j {job}"):
        sh.expect(lambda c=command: [step["id"] for step in query(sh, c)["steps"]], running)
    (step,) = query(sh, f"sacct -j {job}.0")["steps"]
    assert (step["name"], step["exit_code"], step["size"]["tasks"]) == ("quick", 4, 2)
