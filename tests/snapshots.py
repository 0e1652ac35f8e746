"""Makes PyTorch memory snapshots for tests, in the layout of torch.cuda.memory._dump_snapshot()."""

import pickle

from support import MIB

BASE = 0x7F0000000000


def frames(line, name="forward", file="/home/me/train.py"):
    library = {"filename": "/env/site-packages/torch/nn/linear.py", "line": 1, "name": "forward"}
    native = {"filename": "??", "line": 0, "name": "torch::unwind::unwind()"}
    return [native, library, {"filename": file, "line": line, "name": name}]


def event(action, mib_at, mib, **more):
    return {"action": action, "addr": BASE + mib_at * MIB, "size": mib * MIB, "stream": 0} | more


def free(mib_at, mib):
    return [event("free_requested", mib_at, mib), event("free_completed", mib_at, mib)]


def segment(mib_at, *blocks):
    """A block is its size in MiB, negative if it is free."""
    listed, at = [], BASE + mib_at * MIB
    for mib in blocks:
        size, state = abs(mib) * MIB, "active_allocated" if mib > 0 else "inactive"
        listed.append(
            {"address": at, "size": size, "requested_size": size, "state": state, "frames": frames(7)}
        )
        at += size
    return {
        "device": 0,
        "address": BASE + mib_at * MIB,
        "total_size": at - BASE - mib_at * MIB,
        "stream": 0,
        "blocks": listed,
    }


def mid_run():
    """Begins with 30 MiB live in 40, and peaks at 80 in 140."""
    events = [
        event("segment_alloc", 100, 100),
        event("alloc", 100, 50, frames=frames(88)),
        *free(10, 20),
        event("free_requested", 100, 50),
        event("alloc", 150, 5, frames=frames(90)),
        event("free_completed", 100, 50),
    ]
    return {
        "segments": [segment(0, 10, -30), segment(100, -50, 5, -45)],
        "device_traces": [events, []],
        "x": (0.5, None, True),
    }


def save(path, snapshot, protocol=4):
    path.write_bytes(pickle.dumps(snapshot, protocol))
    return path
