"""usage: fill.py torch|cupy|jax

Allocates until it is refused, gives some back and goes on. It tells its total memory and what it got,
and waits for a line before it starts and while it is full.
"""

import sys

from cuda_calls import MIB, memory_info, pause, start, total_mib

SIZE = 64 * MIB


def torch_calls():
    import torch

    def new(size):
        return torch.ones(size, dtype=torch.uint8, device="cuda")

    total = torch.cuda.get_device_properties(0).total_memory
    return new, torch.OutOfMemoryError, total


def cupy_calls():
    import cupy

    total = cupy.cuda.runtime.getDeviceProperties(0)["totalGlobalMem"]
    return lambda size: cupy.ones(size, "uint8"), cupy.cuda.memory.OutOfMemoryError, total


def jax_calls():
    import jax

    def new(size):
        return jax.numpy.ones(size, "uint8").block_until_ready()

    assert jax.devices()[0].memory_stats()["bytes_limit"] <= total_mib() * MIB
    return new, (jax.errors.JaxRuntimeError, ValueError), int(total_mib() * MIB)


start()
new, refusal, total = globals()[sys.argv[1] + "_calls"]()
assert total == memory_info()[1] * MIB
assert int(new(MIB)[-1]) == 1  # loads the kernels
pause(total // MIB)

kept = []
try:
    while True:
        kept.append(new(SIZE))
except refusal as error:
    assert "out of memory" in str(error).lower().replace("_", " ") or "RESOURCE_EXHAUSTED" in str(error), (
        error
    )
pause(len(kept) * SIZE // MIB)

del kept[len(kept) // 2 :]
assert int(new(SIZE)[-1]) == int(kept[0][0]) == 1
