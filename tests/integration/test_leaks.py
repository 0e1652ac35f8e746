"""What is a leak and what is not, on made-up jobs whose every site is known."""

import collections
import itertools
import random

import pytest
from snapshots import save
from support import MIB, TESTS


class Job:
    """Records a PyTorch snapshot. Each site is a line of its own."""

    def __init__(self):
        self.events, self.live = [], {}
        self.addresses = itertools.count(1 << 40, 1 << 32)
        self.random = random.Random(1)

    def make(self, site, size):
        address = next(self.addresses)
        self.live[address] = size
        frames = [{"name": site, "filename": "job.py", "line": 1}]
        self.events.append({"action": "alloc", "addr": address, "size": size, "stream": 0, "frames": frames})
        return address

    def free(self, *addresses):
        for address in addresses:
            size = self.live.pop(address)
            self.events.append({"action": "free_completed", "addr": address, "size": size, "stream": 0})

    def run_out(self):
        self.events.append({"action": "oom", "size": 1 << 40, "stream": 0, "device_free": 0, "frames": []})

    def steps(self, count, evaluation=0):
        """The evaluation comes last, and is that many times as long as the steps."""
        for _ in range(10):
            self.make("weights", 10 * MIB)
        for step in range(count):
            activations = [self.make("forward", self.random.randint(1, 99) * MIB) for _ in range(12)]
            yield step
            self.free(*reversed(activations))
        for _ in range(int(evaluation * 12 * count)):
            self.free(self.make("evaluation", MIB))
        self.free(*list(self.live))

    def growing(self, sim):
        save(sim.folder / "job.pickle", {"segments": [], "device_traces": [self.events]})
        (device,) = sim.cli_json("report", "job.pickle")["devices"]
        return {site["name"].partition("(")[2][:-1]: site["growth"] for site in device["growing"]}


@pytest.mark.parametrize("steps", [12, 20, 77, 500])
@pytest.mark.parametrize("size", [4, MIB])
def test_a_leak_of_any_size_is_found_in_a_run_of_any_length(sim, steps, size):
    job = Job()
    for _ in job.steps(steps):
        job.make("leak", size)
    assert job.growing(sim) == {"leak": pytest.approx(0.75 * steps * size, rel=0.25)}


def test_a_leak_is_found_among_its_sites_short_lived_blocks(sim):
    job, last = Job(), []
    for _ in job.steps(300):
        job.make("shared", 4)
        last.append(job.make("shared", job.random.randint(1, 99) * MIB))
        job.free(*last[:-1])
        del last[:-1]
    assert job.growing(sim) == {"shared": pytest.approx(0.7 * 300 * 4, rel=0.15)}


def test_a_leak_of_one_ever_larger_tensor_is_found(sim):
    job, history = Job(), []
    for step in job.steps(100):
        history.append(job.make("concatenate", (step + 1) * MIB))
        job.free(*history[:-1])
        del history[:-1]
    assert list(job.growing(sim)) == ["concatenate"]


@pytest.mark.parametrize("seed", range(5))
def test_a_leak_from_a_queue_of_varied_blocks_is_given_near_its_size(sim, seed):
    job, queue, lost = Job(), collections.deque(), 0
    job.random.seed(seed)
    for step in job.steps(2000):
        queue.append(job.make("queue", job.random.randint(1, 20) * MIB))
        if len(queue) > 20 and job.random.random() > 0.02:
            job.free(queue.popleft())
        elif len(queue) > 20:
            lost += job.live[queue.popleft()] * (step > 400)
    assert job.growing(sim) == {"queue": pytest.approx(lost, rel=0.5)}


@pytest.mark.parametrize("clean_steps", [300, 500, 1000, 3000])
def test_a_leak_that_begins_late_is_found(sim, clean_steps):
    job = Job()
    for step in job.steps(clean_steps + 30):
        if step >= clean_steps:
            job.make("leak", MIB)
    assert job.growing(sim) == {"leak": 30 * MIB}


def test_what_a_short_final_evaluation_collects_is_no_leak(sim):
    job = Job()
    for step in job.steps(1000):
        for _ in range(40 * (step == 999)):
            job.free(*(job.make("evaluation", MIB) for _ in range(12)))
            job.make("prediction", MIB)
    assert job.growing(sim) == {}


@pytest.mark.parametrize("skips_batches", [False, True])
@pytest.mark.parametrize("first", [600, 950])
def test_a_late_rise_that_has_stopped_is_no_leak(sim, first, skips_batches):
    job = Job()
    for step in job.steps(1000):
        if first <= step < first + 30:
            job.make("table", MIB)
        if skips_batches and step % 20 == 19:
            job.run_out()
    assert job.growing(sim) == {}


@pytest.mark.parametrize("clean_steps", [200, 1000, 3000])
def test_state_that_is_replaced_late_is_no_leak(sim, clean_steps):
    job = Job()
    old = [job.make("old", MIB) for _ in range(30)]
    for step in job.steps(clean_steps + 30):
        if step >= clean_steps:
            job.make("new", MIB), job.free(old.pop())
    assert job.growing(sim) == {}


@pytest.mark.parametrize("staging", [0, 2])
@pytest.mark.parametrize("tries", [20, 40])
def test_a_model_is_no_leak_though_a_search_for_a_batch_size_follows(sim, tries, staging):
    job = Job()
    for _ in range(290):
        staged = [job.make("staging", MIB) for _ in range(staging)]
        job.make("load", MIB), job.free(*staged)
    for _ in range(tries * (1 + staging)):
        activations = [job.make("forward", MIB) for _ in range(10)]
        job.run_out(), job.free(*activations)
    assert job.growing(sim) == {}


@pytest.mark.parametrize("errors", ["none", "from_then_on", "one", "all_along"])
@pytest.mark.parametrize("steps", [130, 200, 280])
def test_a_leak_is_found_though_errors_that_the_job_catches_have_stopped_it(sim, steps, errors):
    job = Job()
    failing = {"none": [], "from_then_on": range(100, steps), "one": [100], "all_along": range(steps)}[errors]
    for step in job.steps(steps):
        if step < 100:
            job.make("leak", MIB)
        if step in failing:
            job.run_out()
    assert list(job.growing(sim)) == ["leak"] * (errors == "from_then_on")


@pytest.mark.parametrize("evaluation", [0, 1])
@pytest.mark.parametrize("bound", [5, 100, 230])
def test_a_bounded_queue_is_no_leak(sim, bound, evaluation):
    job, queue = Job(), collections.deque()
    for _ in job.steps(300, evaluation):
        queue.append(job.make("queue", job.random.randint(1, 9) * MIB))
        if len(queue) > bound:
            job.free(queue.popleft())
    assert job.growing(sim) == {}


@pytest.mark.parametrize("evaluation", [0, 1])
def test_a_cache_that_finds_ever_fewer_new_keys_is_no_leak(sim, evaluation):
    job, cache = Job(), {}
    for _ in job.steps(400, evaluation):
        key = job.random.randrange(70)
        cache[key] = cache.get(key) or job.make("cache", MIB)
    assert job.growing(sim) == {}


@pytest.mark.parametrize("evaluation", [0, 1])
@pytest.mark.parametrize("when", range(10, 100, 7))
def test_what_is_loaded_once_is_no_leak(sim, when, evaluation):
    job = Job()
    for step in job.steps(100, evaluation):
        for _ in range(30 * (step == when)):
            job.make("second_model", MIB)
    assert job.growing(sim) == {}


@pytest.mark.parametrize("evaluation", [0, 1])
@pytest.mark.parametrize("leaks", [False, True])
def test_replaced_state_is_no_leak_and_hides_none(sim, leaks, evaluation):
    job = Job()
    old = [job.make("old", MIB) for _ in range(200)]
    for _ in job.steps(200, evaluation):
        job.make("new", MIB), job.free(old.pop())
        if leaks:
            job.make("leak", 4)
    assert list(job.growing(sim)) == ["leak"] * leaks


@pytest.mark.parametrize("epochs", [3, 4, 6])
@pytest.mark.parametrize("validation", [500, 1500])
def test_a_leak_is_found_though_each_epoch_ends_in_a_validation(sim, epochs, validation):
    job = Job()
    for step in job.steps(100 * epochs):
        job.make("leak", 4)
        for _ in range(validation * (step % 100 == 99)):
            job.free(job.make("validation", MIB))
    assert list(job.growing(sim)) == ["leak"]


@pytest.mark.parametrize("steps", [20, 77, 500])
@pytest.mark.parametrize("evaluation", [0.2, 0.5, 1, 2])
def test_a_leak_is_found_though_the_job_ends_in_one_long_evaluation(sim, steps, evaluation):
    job = Job()
    for _ in job.steps(steps, evaluation):
        job.make("leak", MIB)
    assert job.growing(sim) == {"leak": pytest.approx(0.75 * steps * MIB, rel=0.25)}


def test_what_is_freed_before_the_evaluation_is_no_leak(sim):
    job, outputs = Job(), []
    for step in job.steps(100, evaluation=1):
        outputs.append(job.make("output", MIB))
        job.free(*outputs * (step == 99))
    assert job.growing(sim) == {}


def test_a_model_that_takes_half_of_the_run_to_load_is_no_leak(sim):
    job = Job()
    for _ in range(400):
        staged = [job.make("staging", MIB) for _ in range(2)]
        job.make("load", MIB), job.free(*staged)
    list(job.steps(100))
    assert job.growing(sim) == {}


def test_a_trainers_leaks_are_told_apart_above_the_allocators_native_frames(sim):
    job = Job()
    for _ in job.steps(100):
        for hook, size in (("log", MIB), ("average", 4)):
            job.make("main", size)
            job.events[-1]["frames"][:0] = [
                {"name": "c10::cuda::CUDACachingAllocator::malloc", "filename": "Allocator.cpp", "line": 0},
                {"name": hook, "filename": "/env/site-packages/trainer.py", "line": 2},
            ]
    job.growing(sim)
    (device,) = sim.cli_json("report", "job.pickle")["devices"]
    assert [row["calls"] for row in device["growing"]] == [
        " > trainer.py:2 (log)",
        " > trainer.py:2 (average)",
    ]
    assert "malloc" in device["growing"][0]["stack"][-1]


def test_one_large_release_hides_no_leak(sim):
    job = Job()
    teacher = [job.make("teacher", 10 * MIB) for _ in range(300)]
    for step in job.steps(200):
        job.make("leak", MIB)
        job.free(*teacher * (step == 150))
    assert list(job.growing(sim)) == ["leak"]


@pytest.mark.parametrize(
    "name", ["gpt2_train", "llama_lora_varlen", "moe_train", "resnet_varsize", "two_streams"]
)
def test_a_recorded_job_grows_only_by_the_loss_that_it_keeps_from_each_step(sim, name):
    (device,) = sim.cli_json("report", TESTS / f"data/traces/{name}.csv.gz")["devices"]
    (site,) = device["growing"]
    assert 10 * 4 <= site["growth"] <= 25 * 4


@pytest.mark.parametrize("epochs", [4, 5, 9])
@pytest.mark.parametrize("freed", [30, 60])
def test_what_each_epoch_leaves_behind_is_a_leak(sim, epochs, freed):
    job, kept = Job(), []
    for step in job.steps(60 * epochs):
        kept.append(job.make("outputs", MIB))
        if step % 60 == 59:
            job.free(*(kept.pop() for _ in range(freed)))
    assert list(job.growing(sim)) == ["outputs"] * (freed < 60)
