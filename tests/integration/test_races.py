"""The forced interleavings of tests/programs/races, each in a process of its own."""

import re

import pytest
from support import PROGRAMS, SIMGPU, TESTS

CASES = [
    case
    for source in sorted((TESTS / "programs/races").glob("*.c"))
    for case in re.findall(r"^CASE\((\w+)\)", source.read_text(), re.MULTILINE)
]


@pytest.mark.threaded
@pytest.mark.parametrize("case", CASES)
def test_race(sim, case):
    (sim.folder / "libunwind.so.8").touch()  # the real one crashes TSan, so glibc's unwinder stands in
    env = {"SIMGPU_CARD": None, "LD_LIBRARY_PATH": f"{SIMGPU}:{sim.folder}"}
    sim.run_checked([PROGRAMS / "races_test", case], env=env)
