"""Direct calls into cuBLAS, cuBLASLt, NCCL and NVML. Each prints its results as JSON.

PyTorch loads the libraries and holds the memory.
"""

import ctypes
import json
import sys
from ctypes import byref, c_float, c_int, c_longlong, c_size_t, c_uint64, c_void_p

import torch

FLOAT32, BFLOAT16, COMPUTE_32F, DEFAULT_ALGORITHM = 0, 14, 68, -1
ONE, ZERO = byref(c_float(1)), byref(c_float(0))
N = 64


class Checked:
    """A library whose functions must return zero, and that takes tensors for pointers."""

    def __init__(self, name, prefix):
        self.library, self.prefix = ctypes.CDLL(name), prefix

    def __getattr__(self, name):
        def call(*arguments):
            plain = [c_void_p(a.data_ptr()) if torch.is_tensor(a) else a for a in arguments]
            status = self.library[self.prefix + name](*plain)
            assert status == 0, f"{self.prefix}{name} = {status}"

        return call


def operands(dtype=torch.float32):
    torch.manual_seed(0)
    a, b = torch.randint(-3, 4, (2, 3, N, N)).to("cuda", dtype)
    return a, b, torch.zeros(3, N, N, device="cuda")


def checked_product(a, b, c, batches):
    """cuBLAS is column-major, and these small integers multiply exactly."""
    torch.cuda.synchronize()
    assert torch.equal(c.cpu()[:batches], (b.cpu().float() @ a.cpu().float())[:batches])
    return c.abs().sum().item()


def cublas():
    blas, handle, found, mode = (
        Checked("libcublas.so.13", "cublas"),
        c_void_p(),
        c_void_p(),
        c_int(),
    )
    workspace = torch.empty(1 << 25, dtype=torch.uint8, device="cuda")
    stream = torch.cuda.Stream()
    torch.cuda.set_stream(stream)
    blas.Create_v2(byref(handle))
    blas.SetStream_v2(handle, c_void_p(stream.cuda_stream))
    blas.GetStream_v2(handle, byref(found))
    blas.SetWorkspace_v2(handle, workspace, c_size_t(len(workspace)))
    blas.SetMathMode(handle, 3)
    blas.GetMathMode(handle, byref(mode))
    results = [found.value == stream.cuda_stream, mode.value]
    start, stride = (handle, 0, 0, N, N, N, ONE), c_longlong(N * N)

    a, b, c = operands()
    blas.Sgemm_v2(*start, a, N, b, N, ZERO, c, N)
    results.append(checked_product(a, b, c, 1))
    blas.SgemmStridedBatched(*start, a, N, stride, b, N, stride, ZERO, c, N, stride, 3)
    results.append(checked_product(a, b, c, 3))
    a, b, c = operands(torch.bfloat16)
    each, how = (
        [(a, BFLOAT16, N), (b, BFLOAT16, N), (c, FLOAT32, N)],
        (COMPUTE_32F, DEFAULT_ALGORITHM),
    )
    blas.GemmEx(*start, *each[0], *each[1], ZERO, *each[2], *how)
    results.append(checked_product(a, b, c, 1))
    blas.GemmStridedBatchedEx(
        *start, *each[0], stride, *each[1], stride, ZERO, *each[2], stride, 3, *how
    )
    return [*results, checked_product(a, b, c, 3)]


def cublaslt():
    a, b, c = operands(torch.bfloat16)
    workspace = torch.empty(1 << 25, dtype=torch.uint8, device="cuda")
    room = c_size_t(len(workspace))
    lt = Checked("libcublasLt.so.13", "cublasLt")
    handle, product, preference, inputs, output = (c_void_p() for _ in range(5))
    lt.Create(byref(handle))
    lt.MatmulDescCreate(byref(product), COMPUTE_32F, FLOAT32)
    lt.MatmulDescSetAttribute(product, 3, byref(c_int(0)), c_size_t(4))  # A is not transposed
    lt.MatmulPreferenceCreate(byref(preference))
    lt.MatmulPreferenceSetAttribute(preference, 1, byref(room), c_size_t(8))  # the workspace's size
    for layout, kind in ((inputs, BFLOAT16), (output, FLOAT32)):
        lt.MatrixLayoutCreate(byref(layout), kind, c_uint64(N), c_uint64(N), c_longlong(N))
        lt.MatrixLayoutSetAttribute(layout, 5, byref(c_int(1)), c_size_t(4))  # one batch
    choice, count = (c_uint64 * 12)(), c_int()
    lt.MatmulAlgoGetHeuristic(
        handle, product, inputs, inputs, output, output, preference, 1, choice, byref(count)
    )
    lt.Matmul(
        handle,
        product,
        ONE,
        a,
        inputs,
        b,
        inputs,
        ZERO,
        c,
        output,
        c,
        output,
        choice,
        workspace,
        room,
        None,
    )
    result = checked_product(a, b, c, 1)
    lt.MatrixLayoutDestroy(inputs)
    lt.MatmulPreferenceDestroy(preference)
    lt.MatmulDescDestroy(product)
    lt.Destroy(handle)
    return [count.value, result]


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_char * 128),)


def nccl():
    source = torch.arange(1000.0, device="cuda")
    library, version, state, identity = (
        Checked("libnccl.so.2", "nccl"),
        c_int(),
        c_int(),
        UniqueId(),
    )
    world, split, shrunk = c_void_p(), c_void_p(), c_void_p()
    library.GetVersion(byref(version))
    library.GetUniqueId(byref(identity))
    library.CommInitRankConfig(byref(world), 1, identity, 0, None)
    library.CommSplit(world, 0, 0, byref(split), None)
    # Shrinking needs a rank to leave out, so one rank can only see it refuse.
    refusal = library.library.ncclCommShrink(world, None, 0, byref(shrunk), None, 0)
    outputs = torch.zeros(4, 1000, device="cuda")
    floats, add = (c_size_t(1000), 7), 0
    library.AllReduce(source, outputs[0], *floats, add, world, None)
    library.AllGather(source, outputs[1], *floats, split, None)
    library.Reduce(source, outputs[2], *floats, add, 0, world, None)
    library.Bcast(source, *floats, 0, world, None)
    library.GroupStart()
    library.Send(source, *floats, 0, world, None)
    library.Recv(outputs[3], *floats, 0, world, None)
    library.GroupEnd()
    assert outputs.sum(1).tolist() == [499500] * 4
    library.CommGetAsyncError(world, byref(state))
    library.CommAbort(split)
    library.CommFinalize(world)
    library.CommDestroy(world)
    return [version.value, refusal, state.value]


def nvml():
    import pynvml

    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    results = [
        pynvml.nvmlDeviceGetCount(),
        torch.cuda.device_count(),
        pynvml.nvmlSystemGetDriverVersion(),
        pynvml.nvmlDeviceGetName(gpu),
        pynvml.nvmlDeviceGetUUID(gpu),
        pynvml.nvmlDeviceGetPciInfo(gpu).busId,
        pynvml.nvmlDeviceGetCudaComputeCapability(gpu),
        pynvml.nvmlDeviceGetMemoryInfo(gpu, pynvml.nvmlMemory_v2).total,
        0 <= pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu <= 100,
    ]
    pynvml.nvmlShutdown()
    return results


print(json.dumps({"result": globals()[sys.argv[1]]()}))
