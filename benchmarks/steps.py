"""Everyday loops, as their libraries' users write them. The argument names one."""

import atexit
import itertools
import sys

from turns import serve_turns


def first():
    import torch

    a = torch.ones(256, 256, device="cuda")
    return lambda: (a @ a).sum().item()


def loader():
    """One wait in ten steps, batches from a pinning loader, mixed precision."""
    import torch
    import torchvision

    model = torchvision.models.resnet18().cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    data = torch.utils.data.TensorDataset(torch.randn(2048, 3, 64, 64), torch.randint(10, (2048,)))
    order = itertools.cycle(range(len(data)))
    batches = iter(
        torch.utils.data.DataLoader(data, 16, sampler=order, pin_memory=True, num_workers=1)
    )
    numbers = itertools.count(1)

    def step():
        x, y = (t.cuda(non_blocking=True) for t in next(batches))
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return next(numbers) % 10 or loss.item()

    return step


def ddp():
    import torch

    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    atexit.register(torch.distributed.destroy_process_group)
    layer = torch.nn.TransformerEncoderLayer(256, 4, batch_first=True)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.TransformerEncoder(layer, 4).cuda())
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    x = torch.randn(8, 64, 256, device="cuda")

    def step():
        loss = model(x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def padded():
    """Fine-tuning on batches that are padded to a new length at each step; one wait."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=4000,
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    model, lengths = LlamaForCausalLM(config).cuda(), itertools.count(33)
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        tokens = torch.ones(8, next(lengths), dtype=torch.long, device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens, labels=tokens).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def jax():
    import jax
    import jax.numpy as jnp

    def loss(weights, x):
        for w in weights:
            x = jnp.tanh(x @ w)
        return (x * x).mean()

    @jax.jit
    def update(weights, x):
        value, gradients = jax.value_and_grad(loss)(weights, x)
        return [w - 0.1 * g for w, g in zip(weights, gradients, strict=True)], value

    weights, x = [jnp.eye(256)] * 6, jnp.ones((64, 256))

    def step():
        weights[:], value = update(weights, x)
        return float(value)

    return step


def cupy():
    import cupy as cp
    import numpy as np

    host = np.random.rand(256, 256)
    return lambda: float(cp.abs(cp.fft.fft2(cp.asarray(host))).sum())


def numba():
    """Ten sweeps of a stencil over a new copy of a grid, which is then read back."""
    import numpy as np

    # numba-cuda still names it, though NumPy 2.5 has dropped it.
    np.row_stack = np.vstack
    from numba import cuda

    @cuda.jit
    def relax(old, new):
        y, x = cuda.grid(2)
        if 0 < y < old.shape[0] - 1 and 0 < x < old.shape[1] - 1:
            new[y, x] = (old[y - 1, x] + old[y + 1, x] + old[y, x - 1] + old[y, x + 1]) / 4

    grid = np.random.rand(256, 256).astype(np.float32)

    def step():
        old, new = cuda.to_device(grid), cuda.to_device(grid)
        for _ in range(10):
            relax[(16, 16), (16, 16)](old, new)
            old, new = new, old
        return old.copy_to_host(grid)

    return step


def triton():
    """A softmax kernel of the program's own, on a new number of rows at each step."""
    # Triton looks a kernel's names up in its module.
    global tl  # noqa: PLW0603
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def softmax(source, target, width, block: tl.constexpr):
        columns = tl.arange(0, block)
        places, inside = tl.program_id(0) * width + columns, columns < width
        row = tl.load(source + places, mask=inside, other=-float("inf"))
        powers = tl.exp(row - tl.max(row, axis=0))
        tl.store(target + places, powers / tl.sum(powers, axis=0), mask=inside)

    heights = itertools.count(100)

    def step():
        scores = torch.randn(next(heights), 1000, device="cuda")
        shares = torch.empty_like(scores)
        softmax[(len(scores),)](scores, shares, 1000, block=1024)
        return shares.max().item()

    return step


def geometric():
    """PyTorch Geometric trains on a graph of a new size at each step."""
    import torch
    from torch_geometric.data import Data
    from torch_geometric.nn import GraphSAGE

    model, sizes = GraphSAGE(32, 128, num_layers=3, out_channels=8).cuda(), itertools.count(500)
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        nodes = next(sizes)
        edges, labels = torch.randint(nodes, (2, 8 * nodes)), torch.randint(8, (nodes,))
        graph = Data(torch.randn(nodes, 32), edges, y=labels).to("cuda", non_blocking=True)
        loss = torch.nn.functional.cross_entropy(model(graph.x, graph.edge_index), graph.y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


if __name__ == "__main__":
    serve_turns(globals()[sys.argv[1]]())
