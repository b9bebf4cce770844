"""Real programs. Each prints a result that is the same on every native run, as JSON.

With --profile, a PyTorch workload also prints the kernels that torch.profiler saw in it.
"""

import hashlib
import json
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0"


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()


def deterministic_torch():
    import torch

    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    return torch


def resnet():
    torch = deterministic_torch()
    import torchvision

    data = torch.utils.data.TensorDataset(torch.randn(128, 3, 224, 224), torch.arange(128) % 10)
    loader = torch.utils.data.DataLoader(data, batch_size=32, num_workers=2, pin_memory=True)
    model = torchvision.models.resnet18(num_classes=10).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    losses = []
    for images, labels in loader:
        optimizer.zero_grad()
        output = model(images.cuda(non_blocking=True))
        loss = torch.nn.functional.cross_entropy(output, labels.cuda(non_blocking=True))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return [losses, digest(model.conv1.weight.detach().cpu().numpy())]


def resnet_in_steps():
    """It reads a line before each step, if there is one, and prints the step's number after it."""
    torch = deterministic_torch()
    import torchvision

    model = torchvision.models.resnet18(num_classes=10).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for step in range(24):
        images, labels = torch.randn(32, 3, 224, 224).pin_memory(), torch.randint(10, (32,))
        sys.stdin.readline()
        optimizer.zero_grad()
        output = model(images.cuda(non_blocking=True))
        loss = torch.nn.functional.cross_entropy(output, labels.cuda())
        loss.backward()
        optimizer.step()
        assert loss.isfinite()
        print(step, flush=True)
    return [digest(weights.cpu().numpy()) for weights in model.state_dict().values()]


def gpt2(dtype="float32"):
    torch = deterministic_torch()
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config()).to("cuda", getattr(torch, dtype)).eval()
    prompt = torch.arange(16, device="cuda")[None]
    output = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=32,
        do_sample=False,
        pad_token_id=0,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return [output.sequences.tolist(), digest(output.logits[-1].float().cpu().numpy())]


def gpt2_bfloat16():
    return gpt2("bfloat16")


def small_network():
    torch = deterministic_torch()
    layers = torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 8)
    return torch, torch.nn.Sequential(*layers).cuda(), torch.randn(64, 256).cuda()


@contextmanager
def empty_compiler_cache():
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TORCHINDUCTOR_COMPILE_THREADS="1")
        yield


def compiled():
    with empty_compiler_cache():
        torch, model, inputs = small_network()
        with torch.no_grad():
            output = torch.compile(lambda x: model(x).sin() * 2)(inputs)
            assert torch.allclose(output, model(inputs).sin() * 2, atol=1e-5)
        return digest(output.cpu().numpy())


def reduce_overhead():
    """Inductor replays it as a graph, from the third call on."""
    with empty_compiler_cache():
        torch, model, inputs = small_network()
        from torch._inductor import config

        # The autotuner makes fewer trial launches when they are slow, so two runs' counts differ.
        config.triton.autotune_pointwise = False
        step = torch.compile(model, mode="reduce-overhead")
        with torch.no_grad():
            return [digest(step(inputs).cpu().numpy()) for _ in range(200)][-1]


def graph():
    torch, model, inputs = small_network()
    captured = torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(inputs)
        with torch.cuda.graph(captured):
            output = model(inputs)
    results = []
    for _ in range(3):
        inputs.copy_(torch.randn(64, 256))
        captured.replay()
        results.append(digest(output.cpu().numpy()))
    return results


def distributed():
    torch, model, inputs = small_network()
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    torch.nn.parallel.DistributedDataParallel(model)(inputs).sum().backward()
    torch.distributed.all_reduce(inputs)
    torch.distributed.barrier(device_ids=[0])
    torch.distributed.destroy_process_group()
    return [digest(tensor.cpu().numpy()) for tensor in (inputs, model[0].weight.grad)]


def sparse_threads():
    """Small whole numbers add up exactly, in whatever order cuSPARSE takes them."""
    torch = deterministic_torch()
    values = torch.randint(1, 4, (2, 1024, 1024)) * (torch.rand(2, 1024, 1024) < 0.05)

    def multiply(dense):
        expected = (dense @ dense).cuda()
        sparse = dense.to_sparse().cuda()
        for _ in range(500):
            product = torch.sparse.mm(sparse, sparse).to_dense()
            assert torch.equal(product, expected)
        return digest(product.cpu().numpy())

    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(multiply, values.float()))


def double_received_tensor(connection):
    import torch

    tensor = connection.recv()
    seen = digest(tensor.cpu().numpy())
    tensor *= 2
    torch.cuda.synchronize()
    del tensor
    connection.send(seen)


def shared_segments():
    """PyTorch shares an expandable segment as file descriptors, one for each 20 MiB."""
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    torch = deterministic_torch()
    original = torch.arange(8 << 20, dtype=torch.int32)
    tensor = original.cuda()
    assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())

    processes = torch.multiprocessing.get_context("spawn")
    ours, theirs = processes.Pipe()
    child = processes.Process(target=double_received_tensor, args=(theirs,))
    child.start()
    theirs.close()
    ours.send(tensor)
    seen = ours.recv()
    child.join()
    assert (child.exitcode, seen) == (0, digest(original.numpy()))
    assert torch.equal(tensor.cpu(), original * 2)
    return [seen, digest(tensor.cpu().numpy())]


def cupy():
    import cupy
    import numpy

    host = numpy.random.default_rng(0).random((256, 256))
    matrix = cupy.asarray(host)
    solution = cupy.linalg.solve(matrix, matrix[0])
    spectrum = cupy.fft.fft2(matrix)
    assert numpy.allclose(solution.get(), numpy.linalg.solve(host, host[0]))
    assert numpy.allclose(spectrum.get(), numpy.fft.fft2(host))
    return [digest(array.get()) for array in (solution, spectrum, cupy.sin(matrix @ matrix))]


def jax():
    import jax
    import numpy

    ones = jax.numpy.ones((256, 256))
    gradient = jax.jit(jax.grad(lambda x: jax.numpy.tanh(x @ x.T / 999).sum()))(ones)
    assert jax.default_backend() == "gpu"
    return [jax.default_backend(), float((ones @ ones).sum()), digest(numpy.asarray(gradient))]


def profiled(workload):
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        result = workload()
        torch.cuda.synchronize()
    events = [
        event
        for event in profile.events()
        if event.device_type.name == "CUDA"
        and not event.name.startswith(("Memcpy", "Memset", "Optimizer."))
    ]
    return {
        "result": result,
        "kernels": len(events),
        "names": Counter(event.name for event in events),
        "kernel_ns": sum(event.time_range.elapsed_us() for event in events) * 1e3,
    }


if __name__ == "__main__":
    workload = globals()[sys.argv[1]]
    print(json.dumps(profiled(workload) if "--profile" in sys.argv else {"result": workload()}))
