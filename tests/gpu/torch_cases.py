"""usage: torch_cases.py CASE. Checks one PyTorch feature, and prints a digest of what it computed."""

import contextlib
import gc
import hashlib
import os
import sys

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import torch.utils.checkpoint


def digest(*tensors):
    data = b"".join(tensor.detach().float().cpu().numpy().tobytes() for tensor in tensors)
    return hashlib.sha256(data).hexdigest()


def flushed_allocation():
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.memory_allocated()


def llama_state():
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=4096, intermediate_size=11008, num_hidden_layers=2, num_attention_heads=16, vocab_size=256
    )
    with torch.device("cuda"):
        source, target = transformers.LlamaForCausalLM(config), transformers.LlamaForCausalLM(config)
    assert not torch.equal(source.lm_head.weight, target.lm_head.weight)
    before = flushed_allocation()
    target.load_state_dict({name: value.clone() for name, value in source.state_dict().items()})
    assert abs(flushed_allocation() - before) < 0.01 * before
    assert all(torch.equal(a, b) for a, b in zip(source.parameters(), target.parameters(), strict=True))
    return digest(*(parameter.sum() for parameter in target.parameters()))


def generator_state():
    def draw():
        torch.cuda.empty_cache()
        return torch.randn(1 << 20, device="cuda")

    saved = torch.cuda.get_rng_state()
    first = draw()
    torch.cuda.set_rng_state(saved)
    assert torch.equal(draw(), first)

    states, alone = {}, {}
    for seed, name in enumerate(["model", "data"]):
        torch.cuda.manual_seed(seed)
        states[name] = torch.cuda.get_rng_state()
        alone[name] = [draw() for _ in range(3)]
    for turn in range(3):
        for name in states:
            torch.cuda.set_rng_state(states[name])
            assert torch.equal(draw(), alone[name][turn])
            states[name] = torch.cuda.get_rng_state()
    return digest(first, *alone["model"], *alone["data"])


def shard_layouts():
    """For four ranks: how to cut a matrix into shards, and how to merge them."""

    def grid(first, second):
        def cut(whole):
            return [shard for half in whole.chunk(2, first) for shard in half.chunk(2, second)]

        def merge(shards, _):
            return torch.cat([torch.cat(shards[:2], second), torch.cat(shards[2:], second)], first)

        return cut, merge

    def merge_flat(shards, shape):
        return torch.cat(shards).view(shape)

    def cut_flat_on_grid(whole):
        tiles = torch.stack([tile.flatten() for tile in grid(0, 1)[0](whole)])
        return list(tiles.flatten().tensor_split([1000, 70000, 70001]))

    def merge_flat_on_grid(shards, shape):
        return grid(0, 1)[1](list(torch.cat(shards).view(4, shape[0] // 2, shape[1] // 2)), shape)

    return [
        (lambda whole: whole.flatten().chunk(4), merge_flat),
        (lambda whole: whole.flatten().tensor_split([7, 5000, 90001]), merge_flat),
        (lambda whole: whole.chunk(4, 0), lambda shards, _: torch.cat(shards, 0)),
        (lambda whole: whole.chunk(4, 1), lambda shards, _: torch.cat(shards, 1)),
        grid(0, 1),
        grid(1, 0),
        (cut_flat_on_grid, merge_flat_on_grid),
    ]


def shards():
    dist.init_process_group("gloo")
    rank, whole = dist.get_rank(), torch.randn(512, 768, device="cuda")
    merged = []
    for cut, merge in shard_layouts():
        pieces = [
            piece.clone(memory_format=torch.contiguous_format)
            if owner == rank
            else torch.empty(piece.shape, device="cuda")
            for owner, piece in enumerate(cut(whole))
        ]
        for owner, piece in enumerate(pieces):
            dist.broadcast(piece, owner)
        merged.append(merge(pieces, whole.shape))
        assert torch.equal(merged[-1], whole)
        torch.cuda.empty_cache()
    dist.destroy_process_group()
    return digest(*merged) if rank == 0 else None


def double_all(inbox, outbox):
    tensors = inbox.get()
    sums = [float(tensor.sum()) for tensor in tensors]
    for tensor in tensors:
        tensor.mul_(2)
    torch.cuda.synchronize()
    del tensor, tensors
    outbox.put(sums)


def tensor_sharing():
    context = mp.get_context("spawn")
    inbox, outbox = context.Queue(), context.Queue()
    worker = context.Process(target=double_all, args=(inbox, outbox))
    worker.start()
    sizes = [100, 3 << 20, 6 << 20, 6 << 20]
    tensors = [torch.full((size,), 2.0**power, device="cuda") for power, size in enumerate(sizes)]
    inbox.put(tensors)
    assert outbox.get(timeout=120) == [size * 2.0**power for power, size in enumerate(sizes)]
    worker.join()
    assert [float(tensor[-1]) for tensor in tensors] == [2, 4, 8, 16]
    return digest(*tensors)


class ScaledOnGpu(torch.utils.data.Dataset):
    """A worker reads the parent's tensor, and sends back tensors of its own."""

    def __init__(self):
        self.source = torch.arange(8 << 20, device="cuda") % 251
        torch.cuda.synchronize()

    def __len__(self):
        return 120

    def __getitem__(self, index):
        torch.cuda.empty_cache()
        return self.source[: [100, 1 << 18, 8 << 20][index % 3]] * index


def batches_from_workers():
    data = ScaledOnGpu()
    loader = torch.utils.data.DataLoader(
        data, batch_size=None, num_workers=2, multiprocessing_context="spawn", persistent_workers=True
    )
    sums = []
    for index, batch in enumerate(loader):
        assert torch.equal(batch, data[index])
        sums.append(batch.sum())
    return digest(*sums)


def mlp():
    return torch.nn.Sequential(
        torch.nn.Linear(1024, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 1024)
    ).cuda()


@torch.no_grad()
def cuda_graphs():
    model, x = mlp(), torch.randn(2048, 1024, device="cuda")
    model(x)
    results = []
    for mode in ["global", "thread_local", "relaxed"]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode=mode):
            y = model(model(x))
        x.normal_()
        graph.replay()
        torch.testing.assert_close(y, model(model(x)))
        results.append(y.clone())
    return digest(*results)


@torch.no_grad()
def reduce_overhead():
    model = torch.compile(mlp(), mode="reduce-overhead")
    results = [model(torch.randn(256, 1024, device="cuda")).clone() for _ in range(4)]
    assert torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False)
    return digest(*results)


def cudnn_benchmark():
    """Small whole numbers, so that the result does not depend on which algorithm wins."""
    torch.backends.cudnn.benchmark = True
    results = []
    for side in (32, 64, 96):
        x = torch.randint(-2, 3, (16, 32, side, side), device="cuda").float()
        weight = torch.randint(-2, 3, (64, 32, 3, 3), device="cuda").float()
        results.append(torch.nn.functional.conv2d(x, weight).round() + 0.0)
    return digest(*results)


def start_nccl():
    dist.init_process_group(
        "nccl", init_method=f"file://{os.getcwd()}/store.{os.getpid()}", rank=0, world_size=1
    )


def fsdp2():
    from torch.distributed.fsdp import fully_shard

    start_nccl()
    model = torch.nn.Sequential(*(mlp() for _ in range(4)))
    for module in [*model, model]:
        fully_shard(module)
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    for rows in (4096, 700, 9000, 2000, 12000):
        losses.append(model(torch.randn(rows, 1024, device="cuda")).square().mean())
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    result = digest(*losses, *(parameter.to_local() for parameter in model.parameters()))
    dist.destroy_process_group()
    return result


def nccl():
    start_nccl()
    model = torch.nn.parallel.DistributedDataParallel(mlp())
    model(torch.randn(64, 1024, device="cuda")).square().mean().backward()
    total = torch.randn(1 << 20, device="cuda")
    dist.all_reduce(total)
    result = digest(total, *(parameter.grad for parameter in model.parameters()))
    dist.destroy_process_group()
    return result


def data_loader():
    model = mlp()  # so that the workers fork from a process that has allocated
    data = torch.utils.data.TensorDataset(torch.randn(512, 1024))
    loader = torch.utils.data.DataLoader(data, batch_size=64, num_workers=3, pin_memory=True)
    return digest(*(model(x.cuda(non_blocking=True)) for _ in range(2) for (x,) in loader))


def varying_shapes():
    model, results = mlp(), []
    for rows in (4096, 100, 20000, 7):
        results.append(model(torch.randn(rows, 1024, device="cuda")).sum(0))
        torch.cuda.empty_cache()
    return digest(*results)


def caught_oom():
    kept = torch.randn(1 << 24, device="cuda")
    try:
        torch.empty(1 << 40, device="cuda")
    except torch.OutOfMemoryError:
        return digest(kept) + varying_shapes()
    raise AssertionError("4 TiB were granted")


def statistics():
    torch.cuda.reset_peak_memory_stats()
    tensor = torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
    during = torch.cuda.memory_allocated(), torch.cuda.memory_reserved() >= 64 << 20
    del tensor
    after = flushed_allocation(), torch.cuda.memory_reserved(), torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    assert (during, after, torch.cuda.max_memory_allocated()) == ((64 << 20, True), (0, 0, 64 << 20), 0)
    return "as expected"


def record_stream():
    side, sums = torch.cuda.Stream(), []
    for value in range(20):
        with torch.cuda.stream(side):
            x = torch.full((1 << 22,), float(value), device="cuda")
        torch.cuda.current_stream().wait_stream(side)
        x.record_stream(torch.cuda.current_stream())
        torch.cuda._sleep(5_000_000)
        sums.append(x.mean())
        del x
    assert [float(each) for each in sums] == list(range(20))
    return digest(*sums)


def memory_tools():
    """The profiler's memory, snapshots, a MemPool, and an error that passes through backward."""
    net, x = mlp(), torch.randn(64, 1024, device="cuda")
    torch.cuda.memory._record_memory_history()
    with torch.profiler.profile(profile_memory=True) as profile:
        torch.utils.checkpoint.checkpoint(net, x.requires_grad_(), use_reentrant=True).sum().backward()
    assert any(event.self_device_memory_usage > 0 for event in profile.events())
    assert torch.cuda.memory._snapshot()["device_traces"][0]

    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        doubled = x.grad * 2
    assert pool.snapshot()

    output = net(x)
    output.register_hook(lambda gradient: 1 / 0)
    with contextlib.suppress(ZeroDivisionError):
        output.sum().backward()
        raise AssertionError
    return digest(doubled)


def with_cupy():
    import cupy

    results = []
    for size in (1 << 10, 1 << 22, 1 << 24):
        tensor = torch.randn(size, device="cuda")
        results.append(torch.from_dlpack(cupy.from_dlpack(tensor) * 3).clone() + tensor)
        cupy.get_default_memory_pool().free_all_blocks()
        torch.cuda.empty_cache()
    return digest(*results)


if __name__ == "__main__":
    torch.manual_seed(1)
    if result := globals()[sys.argv[1]]():
        print("digest", result)
