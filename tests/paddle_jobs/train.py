"""usage: train.py leak | no_leak. Allocates on Paddle's allocator as a training loop does."""

import collections
import random
import sys

import paddle

core = paddle.base.core
MIB = 1 << 20


def tensor_of(size):
    tensor = core.DenseTensor()
    tensor._set_dims([size])
    tensor._mutable_data(paddle.CustomPlace("simgpu", 0), core.VarDesc.VarType.UINT8)
    return tensor


def train(leaks):
    kept, recent = [], collections.deque(maxlen=20)
    for step in range(200):
        activations = [tensor_of(random.randint(1, 8 + step) * MIB) for _ in range(5)]
        recent.append(tensor_of(random.randint(1, 9) * MIB))
        if leaks:
            kept.append(tensor_of(4))  # the leak
        paddle.zeros([1000], device="cpu")
        activations.clear()


paddle.set_device("simgpu")
random.seed(0)
train(sys.argv[1] == "leak")
print(
    core.device_memory_stat_peak_value("Allocated", 0), core.device_memory_stat_current_value("Reserved", 0)
)
