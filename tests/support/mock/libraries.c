/* The mock GPU's cuDNN, cuBLASLt and NVRTC: each has one kernel for everything, which needs no
 * workspace. WHET_MOCK_CUDNN is cuDNN's version. NVRTC knows the architectures of CUDA 12.0, and
 * passes its sources to the real one only if WHET_MOCK_COMPILES is set. WHET_MOCK_LACKS names
 * the libraries that are missing, and each that is loaded is added to the file WHET_MOCK_LOADS. */
#pragma GCC visibility push(default)
#include <cublasLt.h>
#include <cudnn.h>
#include <nvrtc.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const int architectures[] = {75, 80, 86, 87, 89, 90};

static void *really_open(const char *name, int flags)
{
    return (__extension__(__typeof__(dlopen) *) dlsym(RTLD_NEXT, "dlopen"))(name, flags);
}

void *dlopen(const char *name, int flags)
{
    static const char *const mocked[] = {"libcudnn", "libcublasLt", "libnvrtc"};
    for (size_t i = 0; name && i < sizeof mocked / sizeof mocked[0]; i++) {
        if (strncmp(name, mocked[i], strlen(mocked[i])) != 0 || name[strlen(mocked[i])] != '.')
            continue;
        const char *lacks = getenv("WHET_MOCK_LACKS");
        if (lacks && strstr(lacks, mocked[i]))
            return really_open("missing.so", flags);
        const char *path = getenv("WHET_MOCK_LOADS");
        FILE *loads = path ? fopen(path, "a") : NULL;
        if (loads) {
            fprintf(loads, "%s\n", mocked[i]);
            fclose(loads);
        }
        return really_open("libcuda.so.1", flags);
    }
    return really_open(name, flags);
}

size_t cudnnGetVersion(void)
{
    const char *given = getenv("WHET_MOCK_CUDNN");
    return given ? strtoul(given, NULL, 10) : CUDNN_VERSION;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *descriptor)
{
    static char only;
    *descriptor = &only;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t
cudnnBackendGetAttribute(cudnnBackendDescriptor_t const
                             descriptor, /* NOLINT(misc-misplaced-const): as cuDNN declares it */
                         cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                         int64_t room, int64_t *count, void *values)
{
    *count = name == CUDNN_ATTR_ENGINEHEUR_RESULTS;
    if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
        *(int64_t *)values = 0;
    return CUDNN_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int room,
                                              cublasLtMatmulHeuristicResult_t results[], int *count)
{
    memset(results, 0, sizeof *results);
    *count = 1;
    return CUBLAS_STATUS_SUCCESS;
}

nvrtcResult nvrtcVersion(int *major, int *minor)
{
    *major = *minor = 0;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count)
{
    *count = sizeof architectures / sizeof architectures[0];
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *known)
{
    memcpy(known, architectures, sizeof architectures);
    return NVRTC_SUCCESS;
}

static _Thread_local const char *latest_source;

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name,
                               int header_count, const char *const *headers,
                               const char *const *header_names)
{
    latest_source = source;
    return NVRTC_SUCCESS;
}

#define REAL(function) (__extension__(__typeof__(function) *) dlsym(library, #function))

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options)
{
    if (!getenv("WHET_MOCK_COMPILES"))
        return NVRTC_SUCCESS;
    char name[32];
    snprintf(name, sizeof name, "libnvrtc.so.%d", CUDART_VERSION / 1000);
    void *library = really_open(name, RTLD_NOW);
    if (!library || REAL(nvrtcCreateProgram)(&program, latest_source, "mock.cu", 0, NULL, NULL))
        return NVRTC_ERROR_INTERNAL_ERROR;
    /* NVRTC's own cache would call into this driver. */
    const char *kept[] = {options[0], options[1], options[2], "--no-cache"};
    nvrtcResult result = REAL(nvrtcCompileProgram)(program, CUDART_VERSION < 12090 ? 3 : 4, kept);
    size_t size = 1;
    REAL(nvrtcGetProgramLogSize)(program, &size);
    char *log = calloc(size, 1);
    if (log && REAL(nvrtcGetProgramLog)(program, log) == NVRTC_SUCCESS)
        fputs(log, stderr);
    free(log);
    REAL(nvrtcDestroyProgram)(&program);
    return result;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size)
{
    *size = 1;
    return NVRTC_SUCCESS;
}
