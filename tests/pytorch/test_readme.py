"""The README's examples on the simulated GPU print what it shows, and end as it says."""

import re

import pytest
from support import ROOT

pytestmark = pytest.mark.extra


@pytest.fixture
def train(torch):
    if torch.version < (2, 11):
        pytest.skip("the README shows a recent release")
    return torch.job("import_torch().replay('moe_train')")


def assert_shown(title, output):
    section = (ROOT / "README.md").read_text().split(f"\n## {title}\n")[1]
    example = section.split("```console\n")[1].split("```")[0]
    for line in example.splitlines():
        if not line.startswith(("$", "...")):
            assert re.sub(r"process \d+", "", line) in re.sub(r"process \d+", "", output)


def test_a_job_that_runs_out(sim, train):
    assert_shown("It runs out", sim.cli("run", "--limit", "16GB", "--", *train, status=1).stderr)
    sim.cli("run", "--limit", "16GB", "--compact", "--", *train)
    sim.cli("run", "--limit", "14GB", "--compact", "--", *train, status=1)
    sim.cli("run", "--limit", "14GB", "--spill", "2GB", "--", *train)


def test_a_job_that_holds_too_much(sim, train):
    sim.cli("run", "--tensors", "--trace", "job.jsonl", "--", *train)
    assert_shown("It holds too much", sim.cli("tune", "job.jsonl").stdout)
