"""The forced interleavings of tests/programs/races, each in a process of its own."""

import re

import pytest
from support import PROGRAMS, TESTS

CASES = [
    case
    for source in sorted((TESTS / "programs/races").glob("*.c"))
    for case in re.findall(r"^CASE\((\w+)\)", source.read_text(), re.MULTILINE)
]


@pytest.mark.threaded
@pytest.mark.parametrize("case", CASES)
def test_race(sim, case):
    sim.run_checked([PROGRAMS / "races_test", case], env={"SIMGPU_CARD": None})
