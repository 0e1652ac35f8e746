"""One program states what the driver does. simgpu and the shim must both agree with the real one."""

import pytest
from support import PROGRAMS, STRATEGIES

CONFORMANCE = PROGRAMS / "conformance_test"
TWO_DEVICES = {"SIMGPU_DEVICES": 2, "SIMGPU_MEMORY_MB": 4096}


@pytest.mark.threaded
def test_the_bare_driver_conforms(machine):
    machine.run([CONFORMANCE, "-alone"], env=TWO_DEVICES, shim=False)


@pytest.mark.threaded
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_shim_conforms(machine, strategy):
    left_out = ["-ipc"] if strategy == "async_backend" else []
    left_out += ["-rdma"] if strategy == "async_backend" else []
    left_out += ["-blocking_free"] if STRATEGIES[strategy].get("free_mode") == "ordered" else []
    machine.run_checked([CONFORMANCE, "-alone", *left_out], STRATEGIES[strategy], TWO_DEVICES)


@pytest.mark.alone
@pytest.mark.parametrize("strategy", [None, "default", "async_backend", "stitched"])
def test_a_reset_gives_the_memory_back(machine, strategy):
    machine.run([CONFORMANCE, "alone"], STRATEGIES.get(strategy), shim=strategy is not None)
