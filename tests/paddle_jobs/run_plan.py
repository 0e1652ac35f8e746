"""Runs a plan of `growpool probe`, from standard input, on Paddle's allocator; prints a record a step."""

import itertools
import json
import sys
from ctypes import byref, c_size_t, c_uint64

import paddle
from cuda_calls import MIB, api, call, stats

core = paddle.base.core
PLACE = paddle.CustomPlace("simgpu", 0)
live = {}  # tensors, by what frees them: "init", an index, or nothing
indices = itertools.count()


def allocate(size):
    tensor = core.DenseTensor()
    tensor._set_dims([int(size)])
    tensor._mutable_data(PLACE, core.VarDesc.VarType.UINT8)
    return tensor


def position(tensor):
    """The size of its chunk, and its offset there."""
    base, size = c_uint64(), c_size_t()
    call("cuMemGetAddressRange_v2", byref(base), byref(size), c_uint64(tensor._ptr()))
    return size.value, tensor._ptr() - base.value


def run_step(step):
    match step["op"]:
        case "init":
            live["init"] = allocate(4)
        case "alloc_small":
            live.pop("init", None)
            for _ in range(step.get("blocks", 4)):
                live[object()] = allocate(step.get("mb_per_block", 0.5) * MIB)
        case "alloc_large":
            live[object()] = allocate(step["mb"] * MIB)
        case "try_alloc":
            try:
                live[object()] = allocate(step["mb"] * MIB)
            except MemoryError:
                return {"ok": False}
            return {"ok": True}
        case "all_block_info":
            return {"positions": sorted(map(position, live.values()))}
        case "alloc":
            live[next(indices)] = allocate(step["bytes"])
        case "free":
            del live[step["index"]]
        case "release":
            core.device_empty_cache()
        case other:
            raise ValueError(other)
    return {}


def totals():
    result = {"shim": stats()} if hasattr(api, "growpool_get_stats") else {}
    for name in ("Reserved", "Allocated"):
        result[name.lower()] = core.device_memory_stat_peak_value(name, 0)
        result[f"current_{name.lower()}"] = core.device_memory_stat_current_value(name, 0)
    return result


paddle.set_device("simgpu")
print(json.dumps([run_step(step) | totals() for step in json.load(sys.stdin)]))
live.clear()  # Paddle aborts if a tensor outlives its exit handler, which unloads the device
