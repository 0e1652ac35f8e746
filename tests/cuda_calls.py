"""For test jobs: the driver, opened as a program with no runtime opens it, and growpool's API."""

import ctypes
import json
import os  # noqa: F401 (jobs take it from here, with everything else)
import sys
import time
from ctypes import byref, c_size_t, c_uint64, c_void_p

MIB = 1 << 20
api = ctypes.CDLL(None)
driver = ctypes.CDLL("libcuda.so.1")


class Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


def call(name, *arguments):
    result = getattr(driver, name)(*arguments)
    assert result == 0, f"{name} gave {result}"


def start(device=0):
    context = c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)
    return context


def try_alloc(size):
    address = c_uint64()
    result = driver.cuMemAlloc_v2(byref(address), c_size_t(int(size)))
    assert result in (0, 2), result
    return address.value if result == 0 else None


def alloc(size):
    address = try_alloc(size)
    assert address, f"{size} bytes were refused"
    return address


def free(address):
    call("cuMemFree_v2", c_uint64(address))


def fill(address, size, byte):
    call("cuMemsetD8_v2", c_uint64(address), byte, c_size_t(size))
    call("cuCtxSynchronize")


def read(address, size):
    """The distinct bytes there."""
    copy = ctypes.create_string_buffer(size)
    call("cuMemcpyDtoH_v2", copy, c_uint64(address), c_size_t(size))
    return set(copy.raw)


def free_mib():
    return int(memory_info()[0])


def export(address):
    handle = Handle()
    call("cuIpcGetMemHandle", byref(handle), c_uint64(address))
    return bytes(handle).hex()


def try_import(handle):
    address = c_uint64()
    result = driver.cuIpcOpenMemHandle_v2(byref(address), Handle.from_buffer_copy(bytes.fromhex(handle)), 1)
    assert result in (0, 1), result
    return address.value if result == 0 else None


def stats(device=0):
    names = ["requested", "peak_requested", "allocated", "peak_allocated", "reserved", "peak_reserved"]
    values = (c_uint64 * len(names))()
    assert api.growpool_get_stats(device, values, c_size_t(ctypes.sizeof(values))) == 0
    return dict(zip(names, values, strict=True))


def block_map():
    text = ctypes.create_string_buffer(1 << 20)
    api.growpool_block_map(text, c_size_t(len(text)))
    return json.loads(text.value)


def pause(*words):
    """Tells the test something, and waits for its word to go on."""
    print(*words, flush=True)
    sys.stdin.readline()


def memory_info():
    """(free, total), in MiB."""
    available, total = c_size_t(), c_size_t()
    call("cuMemGetInfo_v2", byref(available), byref(total))
    return available.value / MIB, total.value / MIB


def total_mib(device=0):
    total = c_size_t()
    call("cuDeviceTotalMem_v2", byref(total), device)
    return total.value / MIB


def nvml_info(index=0):
    """Both versions' answers, in MiB: (total, free, used) and (total, reserved, free, used)."""
    nvml, device = ctypes.CDLL("libnvidia-ml.so.1"), c_void_p()
    old, new = (c_uint64 * 3)(), (c_uint64 * 5)(40 | 2 << 24)
    assert nvml.nvmlInit_v2() == nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(device)) == 0
    assert nvml.nvmlDeviceGetMemoryInfo(device, old) == nvml.nvmlDeviceGetMemoryInfo_v2(device, new) == 0
    return [value / MIB for value in old], [value / MIB for value in new[1:]]


def try_create(size, device=0):
    """A handle from cuMemCreate, or None."""
    handle, properties = c_uint64(), (ctypes.c_int * 8)(1, 0, 1, device)
    result = driver.cuMemCreate(byref(handle), c_size_t(size), properties, c_uint64(0))
    assert result in (0, 2), result
    return handle.value if result == 0 else None


def tell(*values):
    print(json.dumps(values), flush=True)


def new_stream():
    stream = c_void_p()
    call("cuStreamCreate", byref(stream), 1)
    return stream


def alloc_async(size, stream=None):
    address = c_uint64()
    call("cuMemAllocAsync", byref(address), c_size_t(size), stream)
    return address.value


def free_async(address, stream=None):
    call("cuMemFreeAsync", c_uint64(address), stream)


def stall(stream):
    """Keeps the stream busy, until the function that this returns is called."""
    gate = ctypes.create_string_buffer(32)
    api.sem_init(gate, 0, 0)
    call("cuLaunchHostFunc", stream, api.sem_wait, gate)
    return lambda: (api.sem_post(gate), call("cuStreamSynchronize", stream))


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
