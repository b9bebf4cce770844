"""The hooks of first.c, in Python."""

import cupatch
from cupatch import cuda


@cupatch.hook("cuDriverGetVersion")
def version(call, driverVersion):
    own = cuda.ffi.new("int *")
    assert cuda.cuDriverGetVersion(own) == cuda.CUDA_SUCCESS
    print("python before,", "native" if own[0] > 0 and own[0] % 10 == 0 else "hooked", flush=True)
    call.next()
    print("python after", flush=True)
    driverVersion[0] += 1


@cupatch.hook("cuGetErrorName")
def error_name(call):
    return call.next(error=cuda.CUDA_ERROR_INVALID_VALUE)


@cupatch.hook("cuLaunchKernel")
def launch(call, gridDimY):
    print(call.function, int(call.per_thread_stream), gridDimY, flush=True)
    return cuda.CUDA_ERROR_LAUNCH_TIMEOUT
