/* Finds the module of a generated source: in memory, in the disk cache, or through NVRTC. A program
 * needs a hundred or so, so a rehearsal of its preparation lists them for all threads to compile.
 */
#include "backend_cuda/conv/conv.h"
#include "backend_cuda/region/source.h"
#include "core/thread.h"

#include <inttypes.h>
#include <stdatomic.h>

enum { MAX_COMPILERS = 32 };

typedef struct wh_compilation {
    char *definitions;
    char *key;
    void *image;
    size_t size;
    bool cached;
} compilation;

static void free_compilation(compilation *job)
{
    free(job->definitions);
    free(job->key);
    free(job->image);
    free(job);
}

/* On failure, a job that was made is still handed out, to be freed. */
static whet_status begin(const wh_gpu *gpu, const char *definitions, compilation **out)
{
    WH_NEW(*out, 1);
    compilation *job = *out;
    job->definitions = wh_format("%s", definitions);
    job->key = wh_format("region sm_%d %016" PRIx64 " %s", gpu->architecture,
                         wh_region_compiler_hash(), definitions);
    if (!job->definitions || !job->key)
        return WHET_OUT_OF_MEMORY;
    job->image = gpu->host->cache_load(gpu->host->device, job->key, &job->size);
    job->cached = job->image != NULL;
    return WHET_OK;
}

static whet_status compile(const wh_gpu *gpu, compilation *job)
{
    if (job->cached)
        return WHET_OK;
    whet_status status =
        wh_compile_region(job->definitions, gpu->architecture, &job->image, &job->size);
    if (status != WHET_OK) {
        free(job->image);
        job->image = NULL;
    }
    return status;
}

static whet_status load(wh_gpu *gpu, compilation *job)
{
    CUmodule module;
    if (!job->cached)
        gpu->host->cache_store(gpu->host->device, job->key, job->image, job->size);
    WH_CUDA(cuModuleLoadData, &module, job->image);
    if (!WH_PUSH(gpu->regions, ((wh_compiled){job->definitions, module}))) {
        cuModuleUnload(module);
        return WHET_OUT_OF_MEMORY;
    }
    job->definitions = NULL;
    return WHET_OK;
}

static const wh_compiled *find_loaded(const wh_gpu *gpu, const char *definitions)
{
    for (size_t i = 0; i < gpu->regions.count; i++)
        if (strcmp(gpu->regions.items[i].definitions, definitions) == 0)
            return &gpu->regions.items[i];
    return NULL;
}

static bool is_wanted(const wh_gpu *gpu, const char *definitions)
{
    for (size_t i = 0; i < gpu->wanted.count; i++)
        if (strcmp(gpu->wanted.items[i]->definitions, definitions) == 0)
            return true;
    return false;
}

static whet_status obtain(wh_gpu *gpu, const char *definitions)
{
    if (find_loaded(gpu, definitions) || is_wanted(gpu, definitions))
        return WHET_OK;
    compilation *job = NULL;
    whet_status status = begin(gpu, definitions, &job);
    if (status == WHET_OK && gpu->rehearsing) {
        if (WH_PUSH(gpu->wanted, job))
            return WHET_OK;
        status = WHET_OUT_OF_MEMORY;
    }
    if (status == WHET_OK)
        status = compile(gpu, job);
    if (status == WHET_OK)
        status = load(gpu, job);
    if (job)
        free_compilation(job);
    return status;
}

whet_status wh_jit_function(wh_gpu *gpu, const char *definitions, const char *name,
                            CUfunction *function)
{
    WH_TRY(obtain(gpu, definitions));
    if (!gpu->rehearsing)
        WH_CUDA(cuModuleGetFunction, function, find_loaded(gpu, definitions)->module, name);
    return WHET_OK;
}

typedef struct backlog {
    const wh_gpu *gpu;
    atomic_size_t next;
} backlog;

static void *work_through(void *argument)
{
    backlog *left = argument;
    for (size_t i; (i = atomic_fetch_add(&left->next, 1)) < left->gpu->wanted.count;)
        compile(left->gpu, left->gpu->wanted.items[i]);
    return NULL;
}

static void compile_wanted(const wh_gpu *gpu)
{
    int missing = 0;
    for (size_t i = 0; i < gpu->wanted.count; i++)
        missing += !gpu->wanted.items[i]->cached;
    backlog left = {.gpu = gpu};
    pthread_t helpers[MAX_COMPILERS];
    int started = 0;
    while (started + 1 < WH_MIN(WH_MIN(missing, gpu->host->threads), MAX_COMPILERS) &&
           wh_thread_start(&helpers[started], work_through, &left))
        started++;
    work_through(&left);
    for (int i = 0; i < started; i++)
        pthread_join(helpers[i], NULL);
    if (missing)
        gpu->host->log(gpu->host->device, WHET_LOG_DEBUG, "compiled %d kernels on %d threads",
                       missing, started + 1);
}

void wh_gpu_anticipate(void *device, const wh_prepare_request *requests, size_t count)
{
    wh_gpu *gpu = device;
    gpu->rehearsing = true;
    for (size_t i = 0; i < count; i++) {
        wh_kernel *kernel = NULL;
        wh_gpu_prepare_any(gpu, &requests[i], &kernel);
        if (kernel)
            kernel->release(kernel);
    }
    gpu->rehearsing = false;
    compile_wanted(gpu);
    for (size_t i = 0; i < gpu->wanted.count; i++) {
        if (gpu->wanted.items[i]->image)
            load(gpu, gpu->wanted.items[i]);
        free_compilation(gpu->wanted.items[i]);
    }
    gpu->wanted.count = 0;
}
