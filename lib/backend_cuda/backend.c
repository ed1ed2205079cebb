/* The CUDA module's entry point: opening a GPU, and its memory. */
#include "backend_cuda/attention/attention.h"
#include "backend_cuda/conv/conv.h"
#include "backend_cuda/doctor.h"
#include "backend_cuda/region/source.h"
#include "backend_cuda/table.h"
#include "backend_cuda/vendor/vendor.h"
#include "build_id.h"

#include <stdio.h>

enum { OLDEST_CAPABILITY = 75, FIRST_WITH_BF16 = 80 };

extern const unsigned long long wh_kernels_fatbin[];

/* The primary context is the one that a host's own CUDA runtime calls use, so pointers and streams
 * pass both ways. Pushing it leaves the host's current device as it was. */
static intptr_t enter(void *device)
{
    return cuCtxPushCurrent(((wh_gpu *)device)->context) == CUDA_SUCCESS;
}

static void leave(void *device, intptr_t pushed)
{
    CUcontext popped;
    if (pushed)
        cuCtxPopCurrent(&popped);
}

static whet_status find_gpu(wh_gpu *gpu, int *index)
{
    CUresult started = cuInit(0);
    const char *text = "unknown error";
    cuGetErrorString(started, &text);
    if (started != CUDA_SUCCESS)
        return WH_FAIL(WHET_UNSUPPORTED, "CUDA is not available: %s", text);
    int count;
    int driver;
    WH_CUDA(cuDeviceGetCount, &count);
    if (*index < 0)
        *index = (-1 - *index) % WH_MAX(count, 1);
    WH_REQUIRE(*index < count, "there is no cuda:%d; this machine has %d GPU(s)", *index, count);
    WH_CUDA(cuDriverGetVersion, &driver);
    if (driver / 1000 < CUDA_VERSION / 1000)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "the NVIDIA driver supports CUDA %d, and whet was built with CUDA %d; "
                       "update the driver",
                       driver / 1000, CUDA_VERSION / 1000);
    int major;
    int minor;
    WH_CUDA(cuDeviceGet, &gpu->device, *index);
    WH_CUDA(cuDeviceGetName, gpu->name, sizeof gpu->name, gpu->device);
    WH_CUDA(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            gpu->device);
    WH_CUDA(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            gpu->device);
    WH_CUDA(cuDeviceGetAttribute, &gpu->multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
            gpu->device);
    WH_CUDA(cuDeviceGetAttribute, &gpu->shared_bytes,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, gpu->device);
    gpu->architecture = 10 * major + minor;
    int limit = gpu->host->capability_limit;
    gpu->capability = limit ? WH_MIN(limit, gpu->architecture) : gpu->architecture;
    if (gpu->capability < OLDEST_CAPABILITY)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "%s runs as sm_%d, and whet needs sm_%d or later; use the device cpu",
                       gpu->name, gpu->capability, OLDEST_CAPABILITY);
    return WHET_OK;
}

static whet_status open_gpu(const wh_host *host, int index, void **device, wh_device_info *info)
{
    wh_report_errors_to(host->set_error);
    wh_gpu *gpu;
    WH_NEW(gpu, 1);
    gpu->host = host;
    *device = gpu;
    WH_TRY(find_gpu(gpu, &index));
    WH_CUDA(cuDevicePrimaryCtxRetain, &gpu->context, gpu->device);
    intptr_t pushed = enter(gpu);
    CUresult loaded = cuModuleLoadData(&gpu->prebuilt, wh_kernels_fatbin);
    leave(gpu, pushed);
    WH_TRY(wh_cuda_status(loaded, "cuModuleLoadData"));
    *info = (wh_device_info){
        .precisions = 1U << WHET_PRECISION_F32 | 1U << WHET_PRECISION_FP16,
        .inference_precision = WHET_PRECISION_FP16,
        .training_precision = WHET_PRECISION_FP16,
        .layout = WHET_LAYOUT_CHANNELS_LAST,
        .index = index,
        .lanes = WH_LANES,
        .longest_row = WH_LONGEST_ROW,
        .row_totals = 4,
        .channel_multiple = 8,
        .fuses = true,
        .autotunes = true,
        .gemm_epilogues = true,
        .upsampled_loss = true,
    };
    if (gpu->capability >= FIRST_WITH_BF16)
        info->precisions |= 1U << WHET_PRECISION_TF32 | 1U << WHET_PRECISION_BF16;
    if (gpu->capability == WH_HOPPER) {
        info->matmul_epilogues = 1U << WHET_PRECISION_FP16 | 1U << WHET_PRECISION_BF16;
        info->integer_kernels = true;
    }
    /* Its backward kernel adds in no fixed order. */
    if (gpu->capability >= FIRST_WITH_BF16 && !host->deterministic)
        info->fused_attention = 1U << WHET_PRECISION_FP16 | 1U << WHET_PRECISION_BF16;
    snprintf(info->description, sizeof info->description, "%s, sm_%d", gpu->name, gpu->capability);
    return WHET_OK;
}

static void release_libraries(wh_gpu *gpu)
{
    for (size_t i = 0; i < gpu->plans.count; i++)
        wh_cudnn_plan_free(gpu->plans.items[i]);
    for (size_t i = 0; i < gpu->modules.count; i++) {
        cuModuleUnload(gpu->modules.items[i].module);
        free(gpu->modules.items[i].definitions);
    }
    wh_cudnn_give_back(gpu);
    if (gpu->cublas)
        wh_cublas.Destroy(gpu->cublas);
    if (gpu->prebuilt)
        cuModuleUnload(gpu->prebuilt);
}

static void close_gpu(void *device)
{
    wh_gpu *gpu = device;
    if (gpu->context) {
        intptr_t pushed = enter(gpu);
        release_libraries(gpu);
        if (gpu->spare_staging)
            cuMemFreeHost(gpu->spare_staging);
        leave(gpu, pushed);
        /* The context itself is kept. Its last release would destroy it under cuDNN and cuBLAS,
         * which hold on to process-wide state, and the next open would pay to rebuild it. */
    }
    free(gpu->plans.items);
    free(gpu->winners.items);
    free(gpu->modules.items);
    free(gpu);
}

static whet_status allocate(void *device, size_t size, void **memory)
{
    CUdeviceptr address = 0;
    CUresult result = cuMemAlloc(&address, size);
    size_t free_bytes;
    size_t total_bytes;
    *memory = (void *)address; /* NOLINT(performance-no-int-to-ptr) */
    if (result == CUDA_ERROR_OUT_OF_MEMORY &&
        cuMemGetInfo(&free_bytes, &total_bytes) == CUDA_SUCCESS)
        return WH_FAIL(WHET_OUT_OF_MEMORY,
                       "the GPU is out of memory: %zu bytes are needed, and %zu of %zu are free; "
                       "use a smaller batch or size",
                       size, free_bytes, total_bytes);
    return wh_cuda_status(result, "cuMemAlloc");
}

static void release(void *device, void *memory)
{
    cuMemFree((CUdeviceptr)memory);
}

static whet_status health(void *device)
{
    size_t free_bytes;
    size_t total_bytes;
    return wh_is_fatal(cuMemGetInfo(&free_bytes, &total_bytes)) ? WHET_DEVICE_LOST : WHET_OK;
}

static whet_status allocate_pinned(size_t size, void **memory)
{
    return wh_cuda_status(cuMemAllocHost(memory, size), "cuMemAllocHost");
}

static void release_pinned(void *memory)
{
    cuMemFreeHost(memory);
}

WHET_API const wh_backend whet_cuda_backend = {
    .build = WH_BUILD_ID,
    .open = open_gpu,
    .close = close_gpu,
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .release = release,
    .queue_create = wh_queue_create,
    .queue_free = wh_queue_free,
    .copy = wh_queue_copy,
    .fill = wh_queue_fill,
    .wait = wh_queue_wait,
    .accepts = wh_gpu_accepts,
    .prefers_bytes = wh_gpu_prefers_bytes,
    .fuses_attention = wh_gpu_fuses_attention,
    .fuses_epilogue = wh_gpu_fuses_epilogue,
    .algorithm = wh_gpu_algorithm,
    .precompile = wh_gpu_precompile,
    .prepare = wh_gpu_prepare,
    .mark = wh_queue_mark,
    .await = wh_queue_await,
    .capture_begin = wh_queue_capture_begin,
    .capture_end = wh_queue_capture_end,
    .replay = wh_queue_replay,
    .recording_free = wh_recording_free,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .sums = &wh_nccl_sums,
    .health = health,
    .libraries = wh_gpu_libraries,
    .copy_to_peer = wh_gpu_copy_to_peer,
};
