"""The shim's threads and descriptors never get in the way of the job's."""

import json

import pytest
from support import PROGRAMS, SANITIZER, finish, python

JOB = PROGRAMS / "scenarios"
NO_CARD = {"SIMGPU_CARD": None}  # simgpu would keep a descriptor too, as the driver does


@pytest.mark.skipif("tsan" in SANITIZER, reason="TSan's own thread keeps such a process alive")
@pytest.mark.parametrize(
    "when", ["after_an_allocation", "before_the_first_allocation", "in_a_child_of_another_thread"]
)
def test_a_job_ends_with_its_last_thread(sim, when):
    sim.flags = {"trace_file": "trace.jsonl", "trace_buffer_kb": 64, "status_dir": sim.folder / "status"}
    # LeakSanitizer cannot inspect a process whose main thread has ended.
    job = sim.start([JOB, f"role_main_exits_{when}"], env={"ASAN_OPTIONS": "detect_leaks=0"})
    try:
        assert job.stdout.readline() == "main has ended\n"
        assert "scenarios" in json.dumps(sim.cli_json("top", "--once"))
    finally:
        done = finish(job, timeout=30)
    assert done.stdout.startswith("exit handler\n") and done.stderr == ""
    assert [event["op"] for event in sim.events("free", "end")] == ["free", "end"]


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"trace_buffer_kb": 64},
        {"trace_buffer_kb": 4096},
        {"trace_max_mb": "32KB"},
        {"trace_stacks": "native"},
    ],
    ids=["plain", "flush_thread", "at_exit", "parts", "stacks"],
)
def test_a_descriptor_that_the_job_reuses_is_left_alone(sim, flags):
    (sim.folder / "mine").write_text("the job's")
    done = sim.run([JOB, "role_reuse_descriptors"], {"trace_file": "t"} | flags, NO_CARD)
    assert (sim.folder / "mine").read_text() == "the job's"
    assert done.stderr.count("the job closed its descriptor; the job goes on untraced") == 1
    sim.cli("check", "t")


def test_the_same_file_opened_by_the_job_is_the_jobs(sim):
    done = sim.run([JOB, "role_reuse_descriptors"], {"trace_file": "mine"}, NO_CARD)
    assert "the job closed its descriptor" in done.stderr


def test_nothing_is_removed_from_a_folder_that_the_job_has_opened(sim):
    (sim.folder / "mine").mkdir()
    source = """
        start(), alloc(1)
        (name,) = os.listdir(f"status/growpool-{os.geteuid()}")
        open(f"mine/{name}", "w").close()
        folder = os.open("mine", os.O_RDONLY)
        for fd in range(256, 300):
            os.dup2(folder, fd)
    """
    sim.run(python(source), {"status_dir": sim.folder / "status"}, NO_CARD)
    assert len(list((sim.folder / "mine").iterdir())) == 1
