/* The function tables of `cpu` and `ref`. Work is done by the time a call returns, so a queue is
 * nothing. */
#include "backend_cpu/backends.h"

#include "backend_cpu/fused/interpreter.h"
#include "backend_cpu/kernels.h"

#include <omp.h>
#include <stdio.h>

enum {
    LEAST_SHARED = 256 << 10, /* bytes of a copy that repay waking the threads */
    LONGEST_ROW = 4096,
    LONGEST_COLUMN = 256
};

/* What `cpu` runs where no kernel of vector loops applies. Regions aside, the rest is left to the
 * reference's kernels. */
static const wh_cpu_prepare other_kernels[WH_OP_COUNT] = {
    [WH_OP_CONV_FORWARD] = wh_cpu_prepare_by_library,
    [WH_OP_CONV_INPUT_GRADIENT] = wh_cpu_prepare_by_library,
    [WH_OP_CONV_WEIGHT_GRADIENT] = wh_cpu_prepare_by_library,
    [WH_OP_MATMUL] = wh_cpu_prepare_by_library,
    [WH_OP_ATTENTION_FORWARD] = wh_cpu_prepare_attention,
    [WH_OP_ATTENTION_BACKWARD] = wh_cpu_prepare_attention,
    [WH_OP_TOP_K] = wh_cpu_prepare_top_k,
    [WH_OP_GATHER] = wh_cpu_prepare_indexing,
    [WH_OP_SCATTER] = wh_cpu_prepare_indexing,
    [WH_OP_GATHER_SUM] = wh_cpu_prepare_indexing,
    [WH_OP_SCATTER_SUM] = wh_cpu_prepare_indexing,
    [WH_OP_GATHER_DOT] = wh_cpu_prepare_indexing,
    [WH_OP_CONCAT] = wh_cpu_prepare_concat,
    [WH_OP_RESAMPLE] = wh_cpu_prepare_resample,
    [WH_OP_MAX_POOL] = wh_cpu_prepare_pool,
    [WH_OP_MAX_POOL_GRADIENT] = wh_cpu_prepare_pool,
    [WH_OP_AVERAGE_POOL] = wh_cpu_prepare_pool,
    [WH_OP_AVERAGE_POOL_GRADIENT] = wh_cpu_prepare_pool,
};

static const char *name_algorithm(int index)
{
    static const char *const names[] = {
        WH_CPU_GEMM,         WH_CPU_WINOGRAD_2,       WH_CPU_WINOGRAD_4,
        WH_CPU_INTEGER_GEMM, WH_CPU_INTEGER_WINOGRAD, WH_CPU_DEPTHWISE,
#ifdef HAVE_DNNL
        WH_CPU_ONEDNN
#endif
    };
    return (size_t)index < WH_COUNT(names) ? names[index] : NULL;
}

static whet_status open_host(const wh_host *host, void **device, wh_device_info *info,
                             const char *kind)
{
    wh_cpu *cpu;
    WH_NEW(cpu, 1);
    cpu->host = host;
    *device = cpu;
    *info = (wh_device_info){
        .precisions = 1U << WHET_PRECISION_F32,
        .inference_precision = WHET_PRECISION_F32,
        .training_precision = WHET_PRECISION_F32,
        .layout = WHET_LAYOUT_PLAIN,
        .lanes = 1,
        .host_memory = true,
        .integer_kernels = true,
        .asymmetric_padding = true,
        .strided_dilation = true,
    };
    snprintf(info->description, sizeof info->description, "%s, %d thread%s", kind, host->threads,
             host->threads == 1 ? "" : "s");
    return WHET_OK;
}

static whet_status open_ref(const wh_host *host, int index, void **device, wh_device_info *info)
{
    WH_TRY(open_host(host, device, info, "reference loops"));
    info->precisions |= 1U << WHET_PRECISION_FP16 | 1U << WHET_PRECISION_BF16;
    info->upsampled_loss = true;
    return WHET_OK;
}

static const wh_loops *best_loops(void)
{
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return &wh_portable_loops;
    if (!__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("bmi2"))
        return &wh_avx2_loops;
    return __builtin_cpu_supports("avx512bf16") ? &wh_avx512_bf16_loops : &wh_avx512_loops;
#else
    return &wh_portable_loops;
#endif
}

static whet_status open_cpu(const wh_host *host, int index, void **device, wh_device_info *info)
{
    const wh_loops *loops = best_loops();
    char kind[40];
    snprintf(kind, sizeof kind, "CPU, %s", loops->name);
    WH_TRY(open_host(host, device, info, kind));
    ((wh_cpu *)*device)->loops = loops;
    info->layout = WHET_LAYOUT_CHANNELS_LAST;
    info->fuses = true;
    if (loops->halves) {
        info->precisions |= 1U << WHET_PRECISION_BF16;
        info->training_precision = WHET_PRECISION_BF16;
    }
    info->fused_attention = info->matmul_epilogues = info->precisions;
    info->strided_epilogues = info->any_head_size = true;
    info->longest_column = LONGEST_COLUMN;
    info->longest_row = LONGEST_ROW;
#if defined(HAVE_DNNL) && defined(__x86_64__)
    /* oneDNN emulates bf16 with AVX-512. */
    if (loops == &wh_avx512_loops)
        info->precisions |= 1U << WHET_PRECISION_BF16;
#endif
    return WHET_OK;
}

static void close_host(void *device)
{
#ifdef HAVE_DNNL
    wh_dnnl_close(((wh_cpu *)device)->dnnl);
#endif
    free(device);
}

/* oneDNN and OpenBLAS take their thread count from the calling thread's OpenMP setting. OpenBLAS
 * waits for ever for threads that it was promised and did not get, so OpenMP must grant them all.
 */
static intptr_t enter(void *device)
{
    intptr_t saved = 2 * (intptr_t)omp_get_max_threads() + (omp_get_dynamic() != 0);
    int granted = omp_get_max_active_levels() > 0 ? omp_get_thread_limit() : 1;
    omp_set_dynamic(0);
    omp_set_num_threads(WH_MIN(((wh_cpu *)device)->host->threads, granted));
    return saved;
}

static void leave(void *device, intptr_t saved)
{
    omp_set_num_threads((int)(saved / 2));
    omp_set_dynamic((int)(saved % 2));
}

static whet_status allocate(void *device, size_t size, void **memory)
{
    *memory = wh_allocate_lasting(size);
    return *memory ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static void release(void *device, void *memory)
{
    free(memory);
}

static whet_status queue_create(void *device, void *stream, void **queue)
{
    WH_REQUIRE(!stream, "a CUDA stream was given for a device that is not a GPU");
    *queue = device;
    return WHET_OK;
}

static void queue_free(void *queue)
{
}

typedef struct shared_copy {
    char *to;
    const char *from;
    size_t size;
    int pieces;
} shared_copy;

static void copy_piece(void *user, int index)
{
    const shared_copy *job = user;
    wh_range own = wh_share((int64_t)job->size, index, job->pieces);
    memcpy(job->to + own.first, job->from + own.first, (size_t)(own.end - own.first));
}

static whet_status copy(void *queue, wh_copy_kind kind, void *to, const void *from, size_t size)
{
    const wh_cpu *cpu = queue;
    bool overlaps = (uintptr_t)to - (uintptr_t)from + size < 2 * size;
    if (size < LEAST_SHARED || overlaps)
        memmove(to, from, size);
    else
        wh_cpu_run_pieces(cpu, cpu->host->threads, copy_piece,
                          &(shared_copy){to, from, size, cpu->host->threads});
    return WHET_OK;
}

static whet_status fill(void *queue, void *memory, int byte, size_t size)
{
    memset(memory, byte, size);
    return WHET_OK;
}

static whet_status wait_for_queue(void *queue)
{
    return WHET_OK;
}

static bool ref_accepts(const wh_node *node, wh_accepts *accepts)
{
    accepts->any_strides = true;
    return wh_ref_has_kernel(node);
}

static bool cpu_accepts(const wh_node *node, wh_accepts *accepts)
{
    return other_kernels[node->op->code] || ref_accepts(node, accepts);
}

static whet_status ref_prepare(void *device, const wh_prepare_request *request, wh_kernel **kernel)
{
    return wh_ref_prepare(device, request, kernel);
}

static bool fuses_epilogue(const wh_group *producer, const wh_group *epilogue)
{
    const wh_loops *loops = best_loops();
    /* With every value of the two among its operands, as if the result were stored. */
    wh_group fused = *epilogue;
    fused.producer = producer;
    fused.epilogue = epilogue;
    wh_vector_program program;
    return (wh_cpu_takes_conv(loops, producer, true) || wh_cpu_takes_max_pool(loops, producer)) &&
           wh_compile_vector_epilogue(&program, &fused, loops->halves);
}

static wh_cpu_prepare choose_kernel(const wh_cpu *cpu, const wh_prepare_request *request)
{
    const wh_group *group = request->group;
    wh_cpu_prepare other = group->nodes[0]->op->integer ? NULL : other_kernels[wh_opcode_of(group)];
    if (other && wh_is_forced(request, WH_CPU_ONEDNN) && wh_is_conv(wh_opcode_of(group)) &&
        !group->epilogue)
        return other;
    if (group->region && group->region->by_row)
        return wh_cpu_prepare_rows;
    if (group->region)
        return wh_cpu_suits_interpreter(cpu, group) ? wh_cpu_prepare_interpreted
                                                    : wh_cpu_prepare_region;
    if (wh_cpu_takes_conv(cpu->loops, wh_producer(group), group->producer != NULL))
        return wh_cpu_prepare_conv;
    if (wh_cpu_takes_max_pool(cpu->loops, wh_producer(group)))
        return wh_cpu_prepare_max_pool;
    if (wh_cpu_takes_batched_matmul(cpu->loops, group))
        return wh_cpu_prepare_batched_matmul;
    return other ? other : wh_ref_prepare;
}

static whet_status cpu_prepare(void *device, const wh_prepare_request *request, wh_kernel **kernel)
{
    return choose_kernel(device, request)(device, request, kernel);
}

#define HOST_FUNCTIONS \
    .close = close_host, .enter = enter, .leave = leave, .allocate = allocate, .release = release, \
    .queue_create = queue_create, .queue_free = queue_free, .copy = copy, .fill = fill, \
    .wait = wait_for_queue

const wh_backend wh_cpu_backend = {HOST_FUNCTIONS,
                                   .open = open_cpu,
                                   .accepts = cpu_accepts,
                                   .fuses_epilogue = fuses_epilogue,
                                   .algorithm = name_algorithm,
                                   .prepare = cpu_prepare,
                                   .libraries = wh_cpu_libraries};
const wh_backend wh_ref_backend = {HOST_FUNCTIONS, .open = open_ref, .accepts = ref_accepts,
                                   .prepare = ref_prepare};
