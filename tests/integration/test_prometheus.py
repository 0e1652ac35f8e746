"""`top --prometheus`."""

import re
import signal
import subprocess

import pytest
from support import HOSTILE, MIB, ROOT, finish, stop, with_tensors

JOB = with_tensors("""
    start()
    tensor(alloc(8 * MIB), 3 * MIB), alloc(28 * MIB), try_alloc(900 * MIB)
    pause()
""")
FLAGS = {"gpu_memory_limit_mb": 32, "spill_mb": 64, "group": "team", "job_limit_mb": 100}


@pytest.fixture
def jobs(sim):
    sim.flags["status_dir"] = sim.folder / "status"
    (sim.folder / "job.py").write_text(JOB[-1])
    started = [
        sim.start([JOB[0], "job.py", HOSTILE + "\\"], FLAGS, {"RANK": 3}),
        sim.start([JOB[0], "job.py", b"\xff".decode(errors="surrogateescape") + "é" * 300]),
    ]
    for job in started:
        job.stdout.readline()
    yield started
    for job in started:
        job.send_signal(signal.SIGCONT)
        finish(job)


def samples(sim, pid):
    """The process's values by metric, and its labels, unescaped."""
    values, labels = {}, {}
    for line in sim.cli("top", "--prometheus").stdout.splitlines():
        if f'pid="{pid}"' in line:
            name, text, value = re.fullmatch(r"growpool_(\w+)\{(.*)\} (\d+)", line).groups()
            values[name] = int(value)
            for key, quoted in re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', text):
                labels[key] = re.sub(r"\\(.)", lambda match: match[1].replace("n", "\n"), quoted)
    return values, labels


def test_it_gives_each_figure_in_bytes(sim, jobs):
    values, labels = samples(sim, jobs[0].pid)
    sizes = {"tensor": 3, "live": 36, "held": 32, "spilled": 4, "limit": 32}
    assert values == {f"{name}_bytes": mib * MIB for name, mib in sizes.items()} | {"refusals_total": 1}
    assert (labels["group"], labels["rank"], labels["device"]) == ("team", "3", "0")
    group = f'{{uuid="{labels["uuid"]}",group="team"}}'
    lines = sim.cli("top", "--prometheus").stdout.splitlines()
    assert f"growpool_group_limit_bytes{group} {100 * MIB}" in lines and labels["uuid"].startswith("GPU-")


def test_what_does_not_apply_has_no_sample(sim, jobs):
    values, labels = samples(sim, jobs[1].pid)
    assert set(values) == {"tensor_bytes", "live_bytes", "held_bytes", "refusals_total"}
    assert labels["group"] == labels["rank"] == ""
    stop(jobs[1])
    assert samples(sim, jobs[1].pid) == ({}, {})


def test_a_command_stays_text(sim, jobs):
    hostile, long = (samples(sim, job.pid)[1]["command"] for job in jobs)
    assert hostile.endswith('\n=1+1,"\\') and "\x1b" not in hostile and "\u202e" not in hostile
    assert long.endswith("é") and 200 <= len(long.encode()) <= 201


@pytest.mark.extra
def test_promtool_accepts_it(sim, jobs):
    text = sim.cli("top", "--prometheus").stdout
    done = subprocess.run(
        [ROOT / ".deps/promtool", "check", "metrics"], input=text.encode(), capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"") and text.count("growpool_held_bytes{") == 2
