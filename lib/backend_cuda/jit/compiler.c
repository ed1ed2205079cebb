/* Compiling kernels with NVRTC. */
#include "backend_cuda/jit/compiler.h"

#include "backend_cuda/device/libraries.h"
#include "core/memory.h"
#include "core/os/thread.h"
#include "core/random.h"

#include <stdio.h>

enum { MAX_ARCHITECTURES = 64 };

/* The .cuh files, one after another. */
static const char kernel_text[] =
#include "jit_kernels.inc"
    ;

/* The GPUs that came after CUDA 12.0, and the first toolkit that knows each. */
static const struct {
    int architecture;
    const char *toolkit;
} first_toolkits[] = {{100, "12.8"}, {101, "12.8"}, {103, "12.9"},
                      {110, "13.0"}, {120, "12.8"}, {121, "12.9"}};

bool wh_compiler_knows(int architecture, char remedy[WH_REMEDY_SIZE])
{
    int known[MAX_ARCHITECTURES] = {0};
    int count = 0;
    if (wh_nvrtc.GetNumSupportedArchs(&count) == NVRTC_SUCCESS && count <= MAX_ARCHITECTURES)
        wh_nvrtc.GetSupportedArchs(known);
    for (int i = 0; i < MAX_ARCHITECTURES; i++)
        if (known[i] == architecture)
            return true;
    char toolkit[40] = "NVIDIA's latest CUDA toolkit";
    for (size_t i = 0; i < WH_COUNT(first_toolkits); i++)
        if (first_toolkits[i].architecture == architecture)
            snprintf(toolkit, sizeof toolkit, "the CUDA toolkit %s or later",
                     first_toolkits[i].toolkit);
    snprintf(remedy, WH_REMEDY_SIZE,
             "it cannot compile for sm_%d; install %s (cuda-toolkit), and build whet with it",
             architecture, toolkit);
    return false;
}

uint64_t wh_compiler_hash(void)
{
    return wh_hash_text(CUBLAS_VERSION, kernel_text);
}

static whet_status compile_failure(nvrtcProgram program, nvrtcResult result)
{
    size_t size = 0;
    char *log = program && wh_nvrtc.GetProgramLogSize(program, &size) == NVRTC_SUCCESS
                    ? wh_allocate(size + 1, 1)
                    : NULL;
    if (log)
        wh_nvrtc.GetProgramLog(program, log);
    wh_set_error("NVRTC could not compile a kernel (%s): %s", wh_nvrtc.GetErrorString(result),
                 log ? log : "");
    free(log);
    return result == NVRTC_ERROR_OUT_OF_MEMORY ? WHET_OUT_OF_MEMORY : WHET_INTERNAL_ERROR;
}

static whet_status compile(const char *source, int architecture, void **image, size_t *size)
{
    char target[40];
    snprintf(target, sizeof target, "--gpu-architecture=sm_%d%s", architecture,
             architecture == 90 ? "a" : "");
    /* By default NVRTC raises the process's stack limit, and from 12.9 keeps a cache of its own. */
    const char *options[] = {target, "--std=c++17", "--disable-warnings",
                             "--modify-stack-limit=false", "--no-cache"};
    int version[2] = {0};
    wh_nvrtc.Version(&version[0], &version[1]);
    int option_count = (int)WH_COUNT(options) - (100 * version[0] + version[1] < 1209);
    nvrtcProgram program = NULL;
    nvrtcResult result = wh_nvrtc.CreateProgram(&program, source, "region.cu", 0, NULL, NULL);
    if (result == NVRTC_SUCCESS)
        result = wh_nvrtc.CompileProgram(program, option_count, options);
    if (result == NVRTC_SUCCESS)
        result = wh_nvrtc.GetCUBINSize(program, size);
    if (result == NVRTC_SUCCESS) {
        *image = wh_allocate(*size, 1);
        result = *image ? wh_nvrtc.GetCUBIN(program, *image) : NVRTC_ERROR_OUT_OF_MEMORY;
    }
    whet_status status = result == NVRTC_SUCCESS ? WHET_OK : compile_failure(program, result);
    if (program)
        wh_nvrtc.DestroyProgram(&program);
    return status;
}

static void compile_nothing(void)
{
    void *image = NULL;
    size_t size;
    compile("", 75, &image, &size);
    free(image);
}

/* NVRTC's first compilation takes some signals over, and gives the handlers back without their
 * flags. So that one is of nothing, and the host's are then restored in full. */
static void start_compiler(void)
{
    wh_call_keeping_handlers(compile_nothing);
}

whet_status wh_compile_kernel(const char *definitions, int architecture, void **image, size_t *size)
{
    static wh_once started = WH_ONCE_INIT;
    *image = NULL;
    WH_TRY(wh_load_nvrtc());
    wh_call_once(&started, start_compiler);
    char remedy[WH_REMEDY_SIZE];
    if (!wh_compiler_knows(architecture, remedy))
        return WH_FAIL(WHET_UNSUPPORTED, "NVRTC is older than this GPU: %s", remedy);
    char *source = wh_format("%s%s", definitions, kernel_text);
    whet_status status = source ? compile(source, architecture, image, size) : WHET_OUT_OF_MEMORY;
    free(source);
    return status;
}
