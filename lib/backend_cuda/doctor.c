/* For the doctor: whether NVIDIA's libraries fit each other and the GPU, and a copy between GPUs.
 */
#include "backend_cuda/doctor.h"

#include "backend_cuda/device/gpu.h"
#include "backend_cuda/jit/compiler.h"
#include "core/os/clock.h"

#include <stdio.h>

enum { PEER_SECONDS = 10 };

typedef struct survey {
    wh_take_library take;
    void *user;
} survey;

/* A negative patch level is left out. */
static void report(const survey *to, const char *name, int major, int minor, int patch,
                   const char *problem)
{
    char version[40];
    if (patch < 0)
        snprintf(version, sizeof version, "%d.%d", major, minor);
    else
        snprintf(version, sizeof version, "%d.%d.%d", major, minor, patch);
    to->take(to->user, name, version, problem);
}

static bool is_loaded(const survey *to, const char *name, whet_status status)
{
    if (status != WHET_OK)
        to->take(to->user, name, NULL,
                 "without it the GPU runs only predictors whose kernels are in the cache; install "
                 "it for the toolkit above");
    return status == WHET_OK;
}

static void report_nvrtc(const survey *to, const wh_gpu *gpu)
{
    int major = 0;
    int minor = 0;
    char remedy[WH_REMEDY_SIZE];
    wh_nvrtc.Version(&major, &minor);
    report(to, "NVRTC", major, minor, -1,
           wh_compiler_knows(gpu->architecture, remedy) ? NULL : remedy);
}

static void report_cudnn(const survey *to, const wh_gpu *gpu, int driver)
{
    int version = (int)wh_cudnn.GetVersion();
    int runtime = (int)wh_cudnn.GetCudartVersion();
    const char *problem = NULL;
    /* cuDNN counts sm_90 as 900. */
    if ((int)wh_cudnn.GetMaxDeviceVersion() / 100 < gpu->architecture / 10)
        problem = "it is older than this GPU; install a later cuDNN 9";
    else if (runtime / 1000 > driver / 1000)
        problem = "it is for a later CUDA than the driver supports; update the driver";
    else if (runtime / 1000 != CUDA_VERSION / 1000)
        problem = "it is for another CUDA than whet was built with; install the cuDNN for that one";
    report(to, "cuDNN", version / 10000, version / 100 % 100, version % 100, problem);
    report(to, "CUDA runtime in cuDNN", runtime / 1000, runtime % 1000 / 10, -1, NULL);
}

/* A GPU whose driver is too old for the toolkit does not open, so never comes here. */
void wh_gpu_libraries(void *device, wh_take_library take, void *user)
{
    const wh_gpu *gpu = device;
    const survey to = {take, user};
    int driver = 0;
    cuDriverGetVersion(&driver);
    report(&to, "CUDA driver", driver / 1000, driver % 1000 / 10, -1, NULL);
    report(&to, "CUDA toolkit", CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10, -1, NULL);
    if (is_loaded(&to, "NVRTC", wh_load_nvrtc()))
        report_nvrtc(&to, gpu);
    if (is_loaded(&to, "cuBLASLt", wh_load_cublas())) {
        int cublas = (int)wh_cublas.GetVersion();
        report(&to, "cuBLASLt", cublas / 10000, cublas / 100 % 100, cublas % 100, NULL);
    }
    if (is_loaded(&to, "cuDNN", wh_load_cudnn()))
        report_cudnn(&to, gpu, driver);
    int nccl = wh_nccl_version();
    if (nccl)
        report(&to, "NCCL", nccl / 10000, nccl / 100 % 100, nccl % 100, NULL);
    else
        take(user, "NCCL", NULL, NULL);
}

static whet_status copy_by_deadline(const wh_gpu *gpu, const void *from, const wh_gpu *peer,
                                    void *to, size_t size, CUstream stream)
{
    WH_CUDA(cuMemcpyPeerAsync, (CUdeviceptr)to, peer->context, (CUdeviceptr)from, gpu->context,
            size, stream);
    for (double start = wh_seconds(); wh_seconds() - start < PEER_SECONDS;) {
        CUresult state = cuStreamQuery(stream);
        if (state != CUDA_ERROR_NOT_READY)
            return wh_cuda_status(state, "cuMemcpyPeerAsync");
        wh_sleep_microseconds(100);
    }
    return WH_FAIL(WHET_TIMED_OUT, "the copy did not end within %d s", PEER_SECONDS);
}

/* Peer access is left as the host program had it. */
whet_status wh_gpu_copy_to_peer(void *device, const void *from, void *peer, void *to, size_t size,
                                bool *direct)
{
    const wh_gpu *gpu = device;
    const wh_gpu *other = peer;
    int possible = 0;
    CUstream stream;
    if (gpu->device != other->device)
        WH_CUDA(cuDeviceCanAccessPeer, &possible, gpu->device, other->device);
    WH_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CUresult enabled =
        possible ? cuCtxEnablePeerAccess(other->context, 0) : CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    *direct = gpu->device == other->device || enabled == CUDA_SUCCESS ||
              enabled == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    whet_status status = copy_by_deadline(gpu, from, other, to, size, stream);
    if (enabled == CUDA_SUCCESS && status != WHET_TIMED_OUT)
        cuCtxDisablePeerAccess(other->context);
    cuStreamDestroy(stream);
    return status;
}
