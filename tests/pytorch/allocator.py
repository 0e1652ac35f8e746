"""For test jobs: PyTorch's allocator, loaded privately as `import torch` loads it. See conftest.py."""

import ctypes
import gzip
from ctypes import byref, c_size_t, c_ssize_t, c_void_p
from pathlib import Path

STATISTICS = [f"{kind}{peak}" for kind in ("requested", "allocated", "reserved") for peak in ("", "_peak")]


class TorchError(Exception):
    pass


class Allocator:
    """Each method acts on the current device and stream. Sizes are in bytes."""

    def __init__(self, library, settings=None):
        self.library = ctypes.CDLL(library)
        if settings:
            self.set_settings(settings)
        self.device_count = self.ask("init", ctypes.c_int)

    def call(self, name, *arguments):
        function = getattr(self.library, f"torch_{name}")
        function.restype = ctypes.c_char_p
        if error := function(*arguments):
            raise TorchError(error.decode())

    def ask(self, name, kind, *arguments):
        """Calls a function whose first argument takes the answer."""
        answer = kind()
        self.call(name, byref(answer), *arguments)
        return answer.value

    def backend(self):
        return self.ask("backend", ctypes.c_char * 32, c_size_t(32)).decode()

    def set_device(self, device):
        self.call("set_device", device)

    def alloc(self, size):
        return self.ask("alloc", c_void_p, c_size_t(int(size)))

    def allocate(self, size):
        """As a tensor's storage is made; alloc() is what libraries call."""
        return self.ask("allocate", c_void_p, c_size_t(int(size)))

    def alloc_on(self, stream, size):
        return self.ask("alloc_on", c_void_p, c_size_t(int(size)), stream)

    def set_stream(self, stream):
        self.call("set_stream", stream)

    def set_settings(self, settings):
        self.call("set_settings", settings.encode())

    def free(self, address):
        self.call("free", c_void_p(address))

    def empty_cache(self):
        self.call("empty_cache")

    def set_memory_fraction(self, fraction):
        self.call("set_memory_fraction", ctypes.c_double(fraction))

    def statistics(self):
        values = (ctypes.c_int64 * len(STATISTICS))()
        self.call("statistics", values)
        return dict(zip(STATISTICS, values, strict=True))

    def snapshot(self):
        """How many segments a snapshot has."""
        return self.ask("snapshot", c_size_t)

    def largest_workspace(self):
        """What cudnn.benchmark asks before each search for an algorithm."""
        return self.ask("largest_workspace", c_size_t)

    def use_private_pool(self, uses):
        self.call("use_private_pool", uses)

    def begin_capture(self):
        self.call("begin_capture")

    def end_capture(self):
        return self.ask("end_capture", c_void_p)

    def share(self, address):
        """What another process passes to open_shared()."""
        handle, length, offset = ctypes.create_string_buffer(256), c_size_t(), c_ssize_t()
        self.call("share", c_void_p(address), handle, byref(length), byref(offset))
        return handle.raw[: length.value].hex(), offset.value

    def open_shared(self, handle, offset):
        raw = bytes.fromhex(handle)
        return self.ask("open_shared", c_void_p, raw, c_size_t(len(raw))) + offset

    def replay(self, job):
        """Makes the allocations and frees of a job in tests/data/traces. Returns its peak of live bytes."""
        path = Path(__file__).parents[1] / f"data/traces/{job}.csv.gz"
        peak = c_size_t()
        self.call("replay", ctypes.create_string_buffer(gzip.decompress(path.read_bytes())), byref(peak))
        return peak.value
