/* Finds the module of a generated source: in memory, in the disk cache, or through NVRTC. A program
 * needs a hundred or so, which all threads compile at once as a batch. */
#include "backend_cuda/jit/modules.h"

#include "backend_cuda/jit/compiler.h"
#include "core/os/thread.h"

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
    job->key = wh_format("region sm_%d %016" PRIx64 " %s", gpu->architecture, wh_compiler_hash(),
                         definitions);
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
        wh_compile_kernel(job->definitions, gpu->architecture, &job->image, &job->size);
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
    if (!WH_PUSH(gpu->modules, ((wh_compiled){job->definitions, module}))) {
        cuModuleUnload(module);
        return WHET_OUT_OF_MEMORY;
    }
    job->definitions = NULL;
    return WHET_OK;
}

static const wh_compiled *find_loaded(const wh_gpu *gpu, const char *definitions)
{
    for (size_t i = 0; i < gpu->modules.count; i++)
        if (strcmp(gpu->modules.items[i].definitions, definitions) == 0)
            return &gpu->modules.items[i];
    return NULL;
}

whet_status wh_jit_module(wh_gpu *gpu, const char *definitions, CUmodule *module)
{
    if (!find_loaded(gpu, definitions)) {
        compilation *job = NULL;
        whet_status status = begin(gpu, definitions, &job);
        if (status == WHET_OK)
            status = compile(gpu, job);
        if (status == WHET_OK)
            status = load(gpu, job);
        if (job)
            free_compilation(job);
        WH_TRY(status);
    }
    *module = find_loaded(gpu, definitions)->module;
    return WHET_OK;
}

void wh_jit_batch_add(wh_jit_batch *batch, const char *definitions)
{
    if (!definitions || find_loaded(batch->gpu, definitions))
        return;
    for (size_t i = 0; i < batch->jobs.count; i++)
        if (strcmp(batch->jobs.items[i]->definitions, definitions) == 0)
            return;
    compilation *job = NULL;
    if (!(begin(batch->gpu, definitions, &job) == WHET_OK && WH_PUSH(batch->jobs, job)) && job)
        free_compilation(job);
}

typedef struct backlog {
    const wh_jit_batch *batch;
    atomic_size_t next;
} backlog;

static void *work_through(void *argument)
{
    backlog *left = argument;
    for (size_t i; (i = atomic_fetch_add(&left->next, 1)) < left->batch->jobs.count;)
        compile(left->batch->gpu, left->batch->jobs.items[i]);
    return NULL;
}

static void compile_batch(const wh_jit_batch *batch, void (*meanwhile)(void *user), void *user)
{
    const wh_host *host = batch->gpu->host;
    int missing = 0;
    for (size_t i = 0; i < batch->jobs.count; i++)
        missing += !batch->jobs.items[i]->cached;
    backlog left = {.batch = batch};
    wh_thread helpers[MAX_COMPILERS];
    int started = 0;
    while (started < WH_MIN(WH_MIN(missing, host->threads - 1), MAX_COMPILERS) &&
           wh_thread_start(&helpers[started], work_through, &left))
        started++;
    if (started)
        meanwhile(user);
    work_through(&left);
    for (int i = 0; i < started; i++)
        wh_thread_join(helpers[i]);
    if (missing)
        host->log(host->device, WHET_LOG_DEBUG, "compiled %d kernels on %d threads", missing,
                  started + 1);
}

void wh_jit_batch_finish(wh_jit_batch *batch, void (*meanwhile)(void *user), void *user)
{
    compile_batch(batch, meanwhile, user);
    for (size_t i = 0; i < batch->jobs.count; i++) {
        if (batch->jobs.items[i]->image)
            load(batch->gpu, batch->jobs.items[i]);
        free_compilation(batch->jobs.items[i]);
    }
    free(batch->jobs.items);
}
