"""Many ranks' traces as one timeline."""

import json
import random
import signal

import pytest
from support import CLI, DEMO, MIB, PROGRAMS, python, records

JOB = python("""
    rank = int(os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
    start()
    alloc((20 if rank == 2 else 10) * MIB)
    for _ in range(3 + rank):
        free(alloc(1000))
    if sys.argv[1:] == ["refused"]:
        try_alloc(1 << 40)
    if sys.argv[1:] == ["killed"]:
        os.kill(os.getpid(), 9)
""")


def launch(sim, rank, fate=None, **env):
    status = -signal.SIGKILL if fate == "killed" else 0
    sim.run(
        JOB + [fate] * bool(fate),
        {"trace_file": "trace.%r.jsonl"},
        {"RANK": rank, "WORLD_SIZE": 4} | env,
        status=status,
    )


def test_the_timeline_is_in_order_whole_and_read_by_the_other_verbs(sim):
    for rank in (3, 1, 0, 2):
        launch(sim, rank)
    (attempt,) = sim.cli_json("merge", *reversed(sim.traces()), "-o", "all")["attempts"]
    sim.cli("merge", ".", "-o", "again")
    merged = records(sim.folder / "all")

    assert merged == records(sim.folder / "again") == json.loads(sim.cli("export", "all", "--json").stdout)
    times = [record["at_ns"] for record in merged if "op" in record]
    assert times == sorted(times) and [
        record["process"] for record in merged if record.get("op") == "end"
    ] == [3, 1, 0, 2]
    assert [(row["rank"], row["peak_requested"] // MIB) for row in attempt["ranks"]] == [
        (0, 10),
        (1, 10),
        (2, 20),
        (3, 10),
    ]
    assert [each["rank"] for each in attempt["imbalance"]] == [2] and attempt["first_failure"] is None

    for verb in ("report", "replay"):
        apart, together = (sim.cli_json(verb, *names)["devices"] for names in (sim.traces(), ["all"]))
        assert [each | {"trace": ""} for each in apart] == [each | {"trace": ""} for each in together]
    assert sim.cli_json("report", "all", "--rank", 2)["devices"][0]["peak_requested"] // MIB == 20
    assert sim.cli("check", "all").stdout.count("gives every recorded address") == 4
    assert sim.cli_json("diff", ".", "all", "--tolerance", "0%")["sites"] == []
    assert len({entry["pid"] for entry in json.loads(sim.cli("export", "all").stdout)["traceEvents"]}) == 4
    (
        sim.cli("tune", "all"),
        sim.cli("explain", "all"),
        sim.cli("export", "all", "--format", "rmm", "--rank", 1),
    )
    assert (
        sim.cli_json("merge", "all", "-o", "twice")["attempts"][0]["ranks"][2]["peak_requested"] // MIB == 20
    )
    sim.cli("check", "twice")


def test_a_finding_has_its_line_in_the_merged_file(sim):
    launch(sim, 0, WORLD_SIZE=2), launch(sim, 1, WORLD_SIZE=2)
    sim.cli("merge", ".", "-o", "all")
    merged = records(sim.folder / "all")
    line = max(number for number, record in enumerate(merged, 1) if record.get("op") == "free")
    merged[line - 1]["addr"] = "0x200"
    assert (
        f"bad[rank 1]:{line}: double or unknown free"
        in sim.cli("check", sim.write_records("bad", merged), status=1).stdout
    )


def test_missing_and_repeated_ranks(sim):
    for rank in (1, 1, 3):
        launch(sim, rank, WORLD_SIZE=7)
    text = sim.cli("merge", ".", status=1).stdout
    assert "missing ranks: 0, 2, 4-6\n" in text and "repeated ranks: 1\n" in text


@pytest.mark.parametrize(
    ("fates", "first"),
    [
        ({3: "killed", 2: "refused", 1: "refused"}, (2, "out_of_memory")),
        ({3: "killed", 1: "killed"}, (3, "cut_off")),
    ],
)
def test_the_rank_that_failed_first(sim, fates, first):
    for rank in (3, 2, 1, 0):
        launch(sim, rank, fates.get(rank))
    failure = sim.cli_json("merge", ".")["attempts"][0]["first_failure"]
    assert (failure["rank"], failure["end"]) == first
    assert f"rank {first[0]} " in sim.cli("merge", ".").stdout.split("failed first: ")[1]


@pytest.mark.parametrize("counter", ["TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT", "SLURM_JOB_ID"])
def test_restarted_attempts_are_kept_apart(sim, counter):
    for attempt in (0, 1):
        for rank in (0, 1):
            launch(
                sim,
                rank,
                "refused" if (attempt, rank) == (0, 1) else None,
                WORLD_SIZE=2,
                **{counter: attempt},
            )
    attempts = sim.cli_json("merge", ".")["attempts"]
    assert [(len(each["ranks"]), bool(each["first_failure"])) for each in attempts] == [(2, True), (2, False)]


@pytest.mark.parametrize(
    ("rank", "size", "outer"),
    [
        ("PADDLE_GLOBAL_RANK", "PADDLE_GLOBAL_SIZE", {"RANK": 0, "WORLD_SIZE": 1}),
        ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", {"SLURM_PROCID": 0, "SLURM_NTASKS": 1}),
        ("RANK", "WORLD_SIZE", {"PADDLE_TRAINER_ID": 0, "PADDLE_TRAINERS_NUM": 1}),
    ],
)
def test_the_innermost_launcher_gives_the_ranks(sim, rank, size, outer):
    for number in (0, 2):
        sim.run([DEMO], {"trace_file": "trace.%r.jsonl"}, outer | {rank: number, size: 3})
    assert [trace.name for trace in sim.traces()] == ["trace.0.jsonl", "trace.2.jsonl"]
    assert "missing ranks: 1\n" in sim.cli("merge", ".", status=1).stdout


def test_64_ranks(sim):
    ranks = random.Random(1).sample(range(64), 64)
    for rank in ranks:
        launcher = {"SLURM_PROCID": rank, "SLURM_NTASKS": 64}
        sim.run([PROGRAMS / "scenarios", "exit_with_late"], {"trace_file": "trace.%r.jsonl"}, launcher)
    assert [row["rank"] for row in sim.cli_json("merge", ".", "-o", "all")["attempts"][0]["ranks"]] == sorted(
        ranks
    )
    assert len(sim.cli_json("report", "all", "--html", "page")["devices"]) == 64
    assert (sim.folder / "page").stat().st_size < 5e6


@pytest.mark.extra
def test_under_mpirun(sim):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 4]
    for _ in range(2):
        sim.run([*mpirun, CLI, "run", "--trace", "trace.%r.jsonl", "--", *JOB], shim=False)
    attempts = sim.cli_json("merge", ".")["attempts"]
    assert [([row["rank"] for row in each["ranks"]], each["world_size"]) for each in attempts] == [
        ([0, 1, 2, 3], 4)
    ] * 2


def test_one_rank_is_compared_with_itself_among_many(sim):
    launch(sim, 0), launch(sim, 2)
    for sides in ([".", "trace.2.jsonl"], ["trace.2.jsonl", "."]):
        (device,) = sim.cli_json("diff", *sides, "--rank", 2, "--tolerance", "0%")["devices"]
        assert device["rank"] == 2 and device["peak_requested"]["change"] == 0
    (device,) = sim.cli_json("diff", *sim.traces())["devices"]
    assert device["peak_requested"]["change"] == 10 * MIB


def test_an_attempt_can_be_chosen(sim):
    launch(sim, 0), launch(sim, 0, "refused", TORCHELASTIC_RESTART_COUNT=1)
    logs = [sim.cli("export", ".", "--format", "rmm", "--attempt", number).stdout for number in (0, 1)]
    assert ["failure" in log for log in logs] == [False, True]
