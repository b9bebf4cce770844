#include "test_driver.h"

enum { QUEUE_LENGTH = 1024, GRAPH_LENGTH = 16 };

struct CUgraph_st {
    size_t length;
    struct operation operations[GRAPH_LENGTH];
};

struct CUstream_st {
    CUgraph capture;
};

struct CUevent_st {
    size_t after;
};

__attribute__((visibility("hidden"))) __thread bool in_callback;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct operation queue[QUEUE_LENGTH];
static _Atomic size_t submitted;
static _Atomic size_t completed;

static void *be_the_gpu(void *unused)
{
    pthread_mutex_lock(&lock);
    for (;;) {
        while (completed == submitted) {
            pthread_cond_wait(&changed, &lock);
        }
        pthread_mutex_unlock(&lock);
        if (!sticky_error) {
            queue[completed % QUEUE_LENGTH].run(&queue[completed % QUEUE_LENGTH]);
        }
        pthread_mutex_lock(&lock);
        completed++;
        pthread_cond_broadcast(&changed);
    }
    return unused;
}

bool is_capturing(CUstream stream)
{
    return stream > CU_STREAM_PER_THREAD && stream->capture;
}

CUresult submit(CUstream stream, struct operation operation)
{
    TRY(check_context());
    if (is_capturing(stream)) {
        stream->capture->operations[stream->capture->length++] = operation;
        return CUDA_SUCCESS;
    }
    pthread_mutex_lock(&lock);
    if (submitted == 0) {
        pthread_create(&(pthread_t){0}, NULL, be_the_gpu, NULL);
    }
    while (submitted - completed == QUEUE_LENGTH) {
        pthread_cond_wait(&changed, &lock);
    }
    queue[submitted % QUEUE_LENGTH] = operation;
    submitted++;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

static CUresult wait_until(size_t count)
{
    pthread_mutex_lock(&lock);
    while (completed < count) {
        pthread_cond_wait(&changed, &lock);
    }
    pthread_mutex_unlock(&lock);
    return sticky_error;
}

CUresult finish(void)
{
    return wait_until(submitted);
}

CUresult cuCtxSynchronize(void)
{
    return finish();
}

CUresult cuStreamCreate(CUstream *stream, unsigned int flags)
{
    *stream = calloc(1, sizeof(**stream));
    return check_context();
}

CUresult cuStreamSynchronize(CUstream stream)
{
    return finish();
}

CUresult cuStreamQuery(CUstream stream)
{
    return completed == submitted ? sticky_error : CUDA_ERROR_NOT_READY;
}

CUresult cuEventCreate(CUevent *event, unsigned int flags)
{
    *event = calloc(1, sizeof(**event));
    return check_context();
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    event->after = submitted;
    return check_context();
}

CUresult cuEventSynchronize(CUevent event)
{
    return wait_until(event->after);
}

CUresult cuEventQuery(CUevent event)
{
    return completed >= event->after ? sticky_error : CUDA_ERROR_NOT_READY;
}

static void run_callback(struct operation *call)
{
    in_callback = true;
    if (call->size) {
        ((CUstreamCallback)call->pointers[0])((CUstream)call->size, CUDA_SUCCESS,
                                              call->pointers[1]);
    } else {
        ((CUhostFn)call->pointers[0])(call->pointers[1]);
    }
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data)
{
    return submit(stream, (struct operation){run_callback, {function, data}, 0, ""});
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback function, void *data,
                             unsigned int flags)
{
    return submit(stream, (struct operation){run_callback, {function, data}, (size_t)stream, ""});
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    stream->capture = calloc(1, sizeof(*stream->capture));
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    *status =
        is_capturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return check_context();
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    *graph = stream->capture;
    stream->capture = NULL;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags)
{
    *executable = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    for (size_t i = 0; i < ((CUgraph)executable)->length; i++) {
        TRY(submit(stream, ((CUgraph)executable)->operations[i]));
    }
    return CUDA_SUCCESS;
}
