#include "test_driver.h"

/* Nothing is unsafe in a capture here. */
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    return check_initialised();
}

static __thread CUcontext pushed_over;

CUresult cuCtxPushCurrent(CUcontext context)
{
    return cuCtxGetCurrent(&pushed_over) ?: cuCtxSetCurrent(context);
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    return cuCtxGetCurrent(context) ?: cuCtxSetCurrent(pushed_over);
}
