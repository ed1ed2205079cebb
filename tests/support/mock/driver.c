/* A CUDA driver that runs nothing, but refuses what a real one would: the limits here are those of
 * NVIDIA's programming guide and driver API. Preloaded, it lets the real CUDA module plan and
 * launch whole models on a machine without a GPU. Results read back as zeros.
 *
 * WHET_MOCK_GPU is the architecture, 90 by default. WHET_MOCK_SHARED_BYTES lowers the shared memory
 * that a block can have. */
#pragma GCC visibility push(default)
#include <cuda.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_THREADS = 1024, DEFAULT_SHARED = 48 << 10, FUNCTIONS = 64, MAX_BOX = 256 };

struct CUfunc_st {
    char name[40];
    int dynamic_shared_limit;
};

struct CUmod_st {
    struct CUfunc_st functions[FUNCTIONS];
};

static int setting(const char *name, int usual)
{
    const char *given = getenv(name);
    return given ? (int)strtol(given, NULL, 10) : usual;
}

static int architecture(void)
{
    return setting("WHET_MOCK_GPU", 90);
}

static int most_shared(void)
{
    int sm = architecture();
    int kibibytes = sm == 75 ? 64 : sm == 80 || sm == 87 ? 163 : sm == 90 || sm == 100 ? 227 : 99;
    return setting("WHET_MOCK_SHARED_BYTES", kibibytes << 10);
}

static CUresult valid_if(bool condition)
{
    return condition ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* ---- The device ---- */

CUresult cuGetErrorString(CUresult error, const char **text)
{
    *text = error == CUDA_ERROR_INVALID_VALUE ? "invalid argument" : "mock error";
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    snprintf(name, (size_t)size, "mock GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *value = architecture() / 10;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        *value = architecture() % 10;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *value = architecture() == 90 ? 132 : 16;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        *value = most_shared();
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    static char only;
    *context = (CUcontext)&only;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    *id = 1;
    return CUDA_SUCCESS;
}

/* Times that differ from call to call, so that autotuning picks every algorithm in turn. */
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    static atomic_uint calls;
    *milliseconds = (float)(1 + atomic_fetch_add(&calls, 1) * 2654435761U % 1009);
    return CUDA_SUCCESS;
}

/* ---- Memory: the device's has addresses, and nothing behind them ---- */

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
    static atomic_ullong next = 1ULL << 48;
    *address = atomic_fetch_add(&next, (size + 511) / 512 * 512);
    return valid_if(size > 0);
}

CUresult cuMemAllocHost(void **memory, size_t size)
{
    *memory = malloc(size);
    return *memory ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFreeHost(void *memory)
{
    free(memory);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
    memset(to, 0, size);
    return CUDA_SUCCESS;
}

/* ---- Functions and launches ---- */

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    *module = calloc(1, sizeof **module);
    return *module ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuModuleUnload(CUmodule module)
{
    free(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    for (*function = module->functions; *function < module->functions + FUNCTIONS; ++*function) {
        if (!(*function)->name[0]) {
            snprintf((*function)->name, sizeof(*function)->name, "%s", name);
            (*function)->dynamic_shared_limit = DEFAULT_SHARED;
        }
        if (strcmp((*function)->name, name) == 0)
            return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        *value = function->dynamic_shared_limit;
        return CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        *value = MAX_THREADS;
        return CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
        *value = 128;
        return CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
        *value = 90;
        return CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
        *value = 0;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > most_shared())
        return CUDA_ERROR_INVALID_VALUE;
    function->dynamic_shared_limit = value;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared_bytes)
{
    *blocks = shared_bytes > (size_t)function->dynamic_shared_limit ? 0
              : 2 * shared_bytes > (size_t)most_shared()            ? 1
                                                                    : 2;
    return valid_if(threads > 0 && threads <= MAX_THREADS);
}

CUresult cuOccupancyMaxActiveClusters(int *clusters, CUfunction function,
                                      const CUlaunchConfig *config)
{
    *clusters = 1;
    return valid_if(architecture() >= 90 && config->gridDimZ <= 8);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks_x, unsigned blocks_y,
                        unsigned blocks_z, unsigned threads_x, unsigned threads_y,
                        unsigned threads_z, unsigned shared_bytes, CUstream stream,
                        void **arguments, void **extra)
{
    uint64_t threads = (uint64_t)threads_x * threads_y * threads_z;
    return valid_if(blocks_x >= 1 && blocks_x <= INT32_MAX && blocks_y >= 1 && blocks_y <= 65535 &&
                    blocks_z >= 1 && blocks_z <= 65535 && threads >= 1 && threads <= MAX_THREADS &&
                    shared_bytes <= (unsigned)function->dynamic_shared_limit);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra)
{
    if (config->numAttrs > 0 && architecture() < 90)
        return CUDA_ERROR_NOT_SUPPORTED;
    return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ,
                          config->blockDimX, config->blockDimY, config->blockDimZ,
                          config->sharedMemBytes, config->hStream, arguments, extra);
}

/* ---- Tensor maps ---- */

static bool is_mappable(cuuint32_t rank, const void *address, const cuuint64_t *sizes,
                        const cuuint64_t *strides, const cuuint32_t *steps)
{
    bool valid = architecture() >= 90 && (uintptr_t)address % 16 == 0;
    for (cuuint32_t axis = 0; axis < rank; axis++)
        valid = valid && sizes[axis] >= 1 && sizes[axis] <= 1ULL << 32 && steps[axis] >= 1 &&
                steps[axis] <= 8 &&
                (axis == 0 || (strides[axis - 1] % 16 == 0 && strides[axis - 1] < 1ULL << 40));
    return valid;
}

static bool fits_line(CUtensorMapDataType type, cuuint32_t count, CUtensorMapSwizzle swizzle)
{
    cuuint32_t bytes = count * (type == CU_TENSOR_MAP_DATA_TYPE_UINT64 ? 8 : 2);
    return count <= MAX_BOX && bytes % 16 == 0 &&
           (swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || bytes <= 128);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
{
    bool valid =
        is_mappable(rank, address, sizes, strides, steps) && fits_line(type, box[0], swizzle);
    for (cuuint32_t axis = 0; axis < rank; axis++)
        valid = valid && box[axis] >= 1 && box[axis] <= MAX_BOX;
    memset(map, 0, sizeof *map);
    return valid_if(valid);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                 void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
                                 const int *lower, const int *upper, cuuint32_t channels,
                                 cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
{
    bool valid = rank == 4 && is_mappable(rank, address, sizes, strides, steps) &&
                 fits_line(type, channels, swizzle) && pixels >= 1 && pixels <= 1024;
    for (int axis = 0; valid && axis < 2; axis++)
        valid = lower[axis] >= -128 && lower[axis] <= 127 && upper[axis] >= -128 &&
                upper[axis] <= 127 && lower[axis] < (int64_t)sizes[1 + axis] + upper[axis];
    memset(map, 0, sizeof *map);
    return valid_if(valid);
}
