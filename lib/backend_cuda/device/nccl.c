/* Sums through NCCL, which is loaded on first use. Its communicators do not block: every wait is
 * a poll with a deadline, past which aborting ends the kernels that are stuck. */
#include "backend_cuda/device/gpu.h"

#ifdef HAVE_NCCL

#include "core/os/clock.h"
#include "core/os/library.h"
#include "core/os/thread.h"

#include <nccl.h>

_Static_assert(sizeof(ncclUniqueId) <= WH_MEETING_ID_SIZE, "NCCL's id must fit");

#define FUNCTIONS(X) \
    X(nccl, GetVersion) \
    X(nccl, GetUniqueId) \
    X(nccl, CommInitRankConfig) \
    X(nccl, CommGetAsyncError) \
    X(nccl, CommFinalize) \
    X(nccl, CommDestroy) \
    X(nccl, CommAbort) \
    X(nccl, AllReduce) \
    X(nccl, GetErrorString) \
    X(nccl, GetLastError)

static struct {
    FUNCTIONS(WH_FUNCTION_POINTER)
} nccl;
static wh_library_fault fault;

typedef struct wh_communicator {
    ncclComm_t comm; /* NULL once it has been aborted */
    CUstream stream;
    CUevent passed;
    double timeout;
    const whet_status *standing;
} wh_communicator;

static void find_functions(void)
{
    fault = wh_library_bind("libnccl.so.2", FUNCTIONS(WH_FUNCTION_NAME), &nccl);
}

static whet_status load(void)
{
    static wh_once once = WH_ONCE_INIT;
    wh_call_once(&once, find_functions);
    return !*fault.text
               ? WHET_OK
               : WH_FAIL(WHET_UNSUPPORTED, "libnccl.so.2, of NCCL 2.14 or later, was not found");
}

int wh_nccl_version(void)
{
    int version;
    return load() == WHET_OK && nccl.GetVersion(&version) == ncclSuccess ? version : 0;
}

static whet_status give_up(wh_communicator *own, ncclResult_t result)
{
    if (result == ncclInProgress && *own->standing != WHET_OK)
        wh_set_error("%s", "NCCL was given up, since a replica has failed");
    else if (result == ncclInProgress)
        wh_set_error("NCCL had no answer within %.3g s", own->timeout);
    else
        wh_set_error("NCCL failed: %s %s", nccl.GetErrorString(result),
                     nccl.GetLastError(own->comm));
    if (own->comm)
        nccl.CommAbort(own->comm);
    own->comm = NULL;
    return WHET_TIMED_OUT;
}

/* Gives way to other threads once a wait has become a long one. False past the deadline. */
static bool keep_waiting(const wh_communicator *own, double start)
{
    double waited = wh_seconds() - start;
    if (waited > 1e-3)
        wh_sleep_microseconds(20);
    return waited < own->timeout && *own->standing == WHET_OK;
}

/* Waits for the host's part of a call. */
static whet_status settle(wh_communicator *own, ncclResult_t result)
{
    for (double start = wh_seconds(); result == ncclInProgress && keep_waiting(own, start);) {
        ncclResult_t asked = nccl.CommGetAsyncError(own->comm, &result);
        result = asked == ncclSuccess ? result : asked;
    }
    return result == ncclSuccess ? WHET_OK : give_up(own, result);
}

whet_status wh_nccl_await(wh_communicator *own, CUevent event, CUstream stream)
{
    for (double start = wh_seconds(); own->comm;) {
        CUresult state = event ? cuEventQuery(event) : cuStreamQuery(stream);
        if (state == CUDA_SUCCESS && !event)
            state = cuStreamQuery(own->stream);
        ncclResult_t result = ncclSuccess;
        nccl.CommGetAsyncError(own->comm, &result);
        if (result != ncclSuccess && result != ncclInProgress)
            return give_up(own, result);
        if (state != CUDA_ERROR_NOT_READY)
            return wh_cuda_status(state, "waiting for the GPU");
        if (!keep_waiting(own, start))
            return give_up(own, ncclInProgress);
    }
    /* The kernels that were stuck have ended, but what they left is no result. */
    cuStreamSynchronize(stream ? stream : own->stream);
    return WH_FAIL(WHET_TIMED_OUT, "NCCL has failed before");
}

static whet_status make_id(void *id)
{
    ncclUniqueId made;
    WH_TRY(load());
    ncclResult_t result = nccl.GetUniqueId(&made);
    if (result != ncclSuccess)
        return WH_FAIL(WHET_IO_ERROR, "NCCL cannot start: %s", nccl.GetErrorString(result));
    memcpy(id, &made, sizeof made);
    return WHET_OK;
}

static whet_status join(const void *id, int rank, int ranks, double timeout,
                        const whet_status *standing, void **communicator)
{
    ncclUniqueId shared;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    wh_communicator *own;
    WH_TRY(load());
    WH_NEW(own, 1);
    *communicator = own;
    own->timeout = timeout;
    own->standing = standing;
    config.blocking = 0;
    memcpy(&shared, id, sizeof shared);
    int priorities[2];
    WH_CUDA(cuCtxGetStreamPriorityRange, &priorities[0], &priorities[1]);
    WH_CUDA(cuStreamCreateWithPriority, &own->stream, CU_STREAM_NON_BLOCKING, priorities[1]);
    WH_CUDA(cuEventCreate, &own->passed, CU_EVENT_DISABLE_TIMING);
    ncclResult_t result = nccl.CommInitRankConfig(&own->comm, ranks, shared, rank, &config);
    return settle(own, result == ncclSuccess ? ncclInProgress : result);
}

static void leave(void *communicator)
{
    wh_communicator *own = communicator;
    if (own->comm && *own->standing == WHET_OK &&
        wh_nccl_await(own, NULL, own->stream) == WHET_OK &&
        settle(own, nccl.CommFinalize(own->comm)) == WHET_OK &&
        settle(own, ncclInProgress) == WHET_OK)
        nccl.CommDestroy(own->comm);
    else if (own->comm)
        nccl.CommAbort(own->comm);
    if (own->passed)
        cuEventDestroy(own->passed);
    if (own->stream)
        cuStreamDestroy(own->stream);
    free(own);
}

static whet_status order(const wh_communicator *own, CUstream first, CUstream then)
{
    if (!own->comm)
        return WH_FAIL(WHET_TIMED_OUT, "NCCL has failed before");
    WH_CUDA(cuEventRecord, own->passed, first);
    WH_CUDA(cuStreamWaitEvent, then, own->passed, 0);
    return WHET_OK;
}

static whet_status start(void *communicator, void *queue, float *values, size_t count)
{
    wh_communicator *own = communicator;
    ((wh_queue *)queue)->communicator = own;
    WH_TRY(order(own, ((wh_queue *)queue)->lanes[0], own->stream));
    return settle(
        own, nccl.AllReduce(values, values, count, ncclFloat, ncclSum, own->comm, own->stream));
}

static whet_status finish(void *communicator, void *queue)
{
    const wh_communicator *own = communicator;
    return order(own, own->stream, ((wh_queue *)queue)->lanes[0]);
}

const wh_direct_sums wh_nccl_sums = {make_id, join, leave, start, finish};

#else

int wh_nccl_version(void)
{
    return 0;
}

static whet_status make_id(void *id)
{
    return WH_FAIL(WHET_UNSUPPORTED, "this whet was built without NCCL");
}

whet_status wh_nccl_await(struct wh_communicator *communicator, CUevent event, CUstream stream)
{
    return make_id(NULL);
}

/* No more is asked of one that cannot make an id. */
const wh_direct_sums wh_nccl_sums = {.make_id = make_id};

#endif
