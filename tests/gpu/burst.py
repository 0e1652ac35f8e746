"""
usage: burst.py DELAY
Keeps 1 GiB, needs 8 more for a second after the delay, and then idles as a notebook or a server does.
The delay counts from a line on stdin. Prints how long the slowest of those eight allocations took.
"""

import sys
import time

import torch

base = torch.ones(1 << 30, dtype=torch.uint8, device="cuda")
assert int((base[:1] + 1)[0]) == 2  # loads the kernel
print("ready", flush=True)
sys.stdin.readline()
time.sleep(float(sys.argv[1]))

spike, slowest = [], 0.0
for _ in range(8):
    began = time.monotonic()
    spike.append(torch.empty_like(base))
    slowest = max(slowest, time.monotonic() - began)
    torch.add(base, 1, out=spike[-1])
assert all(int(tensor[-1]) == 2 for tensor in spike)
time.sleep(1)
del spike
print(slowest, flush=True)
sys.stdin.readline()
