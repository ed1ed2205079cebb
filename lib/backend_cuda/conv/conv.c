/* Chooses a convolution's algorithm. Where several might be fastest, each is timed. One that cannot
 * be prepared is passed over with a warning, and the choice is made again among the rest. */
#include "backend_cuda/conv/conv.h"

#include "backend_cuda/autotune/autotune.h"
#include "backend_cuda/conv/algorithm.h"
#include "backend_cuda/conv/stem.h"
#include "backend_cuda/conv/tma.h"

/* In order of preference. The last three take any shape. */
static const wh_conv_algorithm *const algorithms[] = {
    &wh_depthwise,     &wh_depthwise_gradient, &wh_pool_gradient, &wh_stem_gradient,
    &wh_halo_tma_gemm, &wh_tall_tma_gemm,      &wh_tma_gemm,      &wh_small_channel,
    &wh_implicit_gemm, &wh_cudnn_conv,         &wh_cublas_matmul, &wh_unfused_pool_gradient,
};

enum { ALGORITHM_COUNT = WH_COUNT(algorithms) };

/* Rows of the table. */
typedef struct candidates {
    int count;
    int rows[WH_MAX_CANDIDATES];
} candidates;

const char *wh_gpu_algorithm(int index)
{
    return index < ALGORITHM_COUNT ? algorithms[index]->name : NULL;
}

/* A thread keeps its channels, so it can only reduce over pixels: all of them or, except in a
 * GEMM, those of one image. */
bool wh_gpu_fuses_epilogue(const wh_group *producer, const wh_group *epilogue)
{
    wh_folded_stem stem;
    wh_conv_kind kind = wh_find_conv_kind(wh_fold_stem(&stem, producer) ? &stem.group : producer);
    bool is_gemm = kind == WH_KIND_DENSE || kind == WH_KIND_INTEGER;
    if (producer->in_count > 2 ||
        (!is_gemm && kind != WH_KIND_DEPTHWISE && kind != WH_KIND_POOL_GRADIENT))
        return false;
    const wh_region *region = epilogue->region;
    unsigned pixels = (1U << (region->rank - 1)) - 1;
    bool by_image =
        region->reduced == (pixels & ~1U) && region->size[0] == producer->out[0]->shape.dim[0];
    return wh_packs_fit(epilogue, WH_PACK) &&
           (!region->total_count || region->reduced == pixels || (by_image && !is_gemm));
}

/* Only the GEMM with TMA has a form for bytes, and it is fast only where its tiles fill the GPU.
 * TMA pads with 0, whatever the zero point is. */
bool wh_gpu_prefers_bytes(void *device, const wh_node *node, int zero)
{
    const wh_gpu *gpu = device;
    const wh_window *window = wh_window_of(node);
    int64_t channels = node->in[0]->shape.dim[1];
    bool pads = window->before[0] | window->before[1] | window->after[0] | window->after[1];
    if (window->groups > 1 || channels % (2 * WH_PACK) || (pads && zero) ||
        node->out[0]->shape.dim[1] % WH_PACK || gpu->shared_bytes < WH_TMA_SHARED_BYTES)
        return false;
    wh_op op = *node->op;
    wh_node product = *node;
    op.integer = true;
    product.op = &op;
    wh_group group = {&(wh_node *){&product}, 1, product.in, 2, product.out, .out_count = 1};
    wh_conv_task task;
    wh_describe_conv(&task, device, &(wh_prepare_request){.group = &group});
    return wh_tma_gemm.rate(&task) == WH_LIKELY;
}

/* Of several candidates, keeps the one that an earlier timing found fastest. */
static candidates recall(const wh_conv_task *task, candidates found)
{
    const char *names[WH_MAX_CANDIDATES];
    for (int i = 0; i < found.count; i++)
        names[i] = algorithms[found.rows[i]]->name;
    int winner = found.count > 1
                     ? wh_recall_winner(task->gpu, task->request->group, names, found.count)
                     : -1;
    return winner < 0 ? found : (candidates){1, {found.rows[winner]}};
}

/* The algorithm to take, or several to time. `failed` has a bit for each row to leave out. */
static candidates choose_by_rating(const wh_conv_task *task, unsigned failed)
{
    const wh_prepare_request *request = task->request;
    wh_rating ratings[ALGORITHM_COUNT];
    for (int row = 0; row < ALGORITHM_COUNT; row++) {
        ratings[row] = failed >> row & 1 ? WH_REFUSES : algorithms[row]->rate(task);
        if (ratings[row] != WH_REFUSES && wh_is_forced(request, algorithms[row]->name))
            return (candidates){1, {row}};
        if (algorithms[row]->compiles_slowly && wh_spares_compiling(&request->tuning))
            ratings[row] = WH_MIN(ratings[row], WH_ACCEPTS);
    }
    bool timed = (task->kind == WH_KIND_DENSE || task->kind == WH_KIND_INTEGER) &&
                 wh_is_worth_timing(task->gpu, request);
    candidates found = {0};
    for (int row = 0; row < ALGORITHM_COUNT && found.count < WH_MAX_CANDIDATES; row++) {
        if (ratings[row] >= (timed ? WH_WINS : WH_LIKELY))
            return (candidates){1, {row}};
        if (timed && ratings[row] >= WH_MAY_WIN)
            found.rows[found.count++] = row;
    }
    for (int row = 0; row < ALGORITHM_COUNT && found.count == 0; row++)
        if (ratings[row] != WH_REFUSES)
            return (candidates){1, {row}};
    return recall(task, found);
}

/* A library is loaded only once its algorithm is chosen. If it is missing, the others have to do;
 * if there are none, preparing says what to install. */
static candidates choose(const wh_conv_task *task, unsigned failed)
{
    candidates found = choose_by_rating(task, failed);
    for (int i = 0; i < found.count; i++) {
        const wh_conv_algorithm *algorithm = algorithms[found.rows[i]];
        if (algorithm->load && algorithm->load() != WHET_OK) {
            candidates others = choose_by_rating(task, failed | 1U << found.rows[i]);
            return others.count ? others : found;
        }
    }
    return found;
}

static whet_status prepare_row(const wh_conv_task *task, int row, wh_kernel **out)
{
    char *definitions;
    CUmodule module = NULL;
    WH_TRY(algorithms[row]->define(task, &definitions));
    whet_status status = definitions ? wh_jit_module(task->gpu, definitions, &module) : WHET_OK;
    free(definitions);
    WH_TRY(status);
    WH_TRY(algorithms[row]->prepare(task, module, out));
    (*out)->algorithm = algorithms[row]->name;
    return WHET_OK;
}

/* Hands out the fastest candidate's kernel, or else nothing. `row` is that one's, or the one's that
 * failed. */
static whet_status prepare_fastest(const wh_conv_task *task, candidates found, int *row,
                                   wh_kernel **out)
{
    wh_kernel *kernels[WH_MAX_CANDIDATES] = {NULL};
    whet_status status = WHET_OK;
    int place = 0;
    for (int i = 0; status == WHET_OK && i < found.count; i++) {
        place = i;
        status = prepare_row(task, found.rows[i], &kernels[i]);
    }
    if (status == WHET_OK && found.count > 1)
        status = wh_autotune(task->gpu, task->request, kernels, found.count, &place);
    *row = found.rows[place];
    for (int i = 0; i < found.count; i++)
        if (status == WHET_OK && i == place)
            *out = kernels[i];
        else if (kernels[i])
            kernels[i]->release(kernels[i]);
    return status;
}

/* Another algorithm is no cure for a lack of memory, or for a lost GPU. */
static bool is_curable(whet_status status)
{
    return status != WHET_OK && status != WHET_OUT_OF_MEMORY && status != WHET_DEVICE_LOST;
}

static void warn(const wh_gpu *gpu, const wh_group *group, const char *algorithm)
{
    gpu->host->log(gpu->host->device, WHET_LOG_WARNING,
                   "%s: the %s kernel cannot be prepared, so the next algorithm is used: %s",
                   group->nodes[0]->name, algorithm, wh_last_error());
}

static whet_status prepare_as_given(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out)
{
    wh_conv_task task;
    wh_describe_conv(&task, gpu, request);
    unsigned failed = 0;
    candidates found = choose(&task, failed);
    if (found.count == 0)
        return WH_FAIL(WHET_UNSUPPORTED, "the GPU has no kernel for this shape");
    for (;;) {
        int row;
        whet_status status = prepare_fastest(&task, found, &row, out);
        if (!is_curable(status))
            return status;
        failed |= 1U << row;
        found = choose(&task, failed);
        if (found.count == 0)
            return status;
        warn(gpu, request->group, algorithms[row]->name);
    }
}

whet_status wh_gpu_prepare_conv(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out)
{
    wh_folded_stem stem;
    if (wh_fold_stem(&stem, request->group)) {
        wh_prepare_request folded = *request;
        folded.group = &stem.group;
        whet_status status = prepare_as_given(gpu, &folded, out);
        if (status == WHET_OK)
            status = wh_wrap_stem(gpu, &stem, out);
        if (!is_curable(status))
            return status;
        warn(gpu, request->group, "folded stem");
        if (*out)
            (*out)->release(*out);
        *out = NULL;
    }
    return prepare_as_given(gpu, request, out);
}

void wh_list_conv_sources(wh_gpu *gpu, const wh_prepare_request *request, wh_jit_batch *batch)
{
    wh_folded_stem stem;
    wh_prepare_request folded = *request;
    if (wh_fold_stem(&stem, request->group)) {
        folded.group = &stem.group;
        wh_list_stem_source(&stem, batch);
    }
    wh_conv_task task;
    wh_describe_conv(&task, gpu, &folded);
    candidates found = choose(&task, 0);
    for (int i = 0; i < found.count; i++) {
        char *definitions;
        algorithms[found.rows[i]]->define(&task, &definitions);
        wh_jit_batch_add(batch, definitions);
        free(definitions);
    }
}

void wh_plan_vendor_conv(wh_gpu *gpu, const wh_prepare_request *request)
{
    wh_folded_stem stem;
    wh_prepare_request folded = *request;
    if (wh_fold_stem(&stem, request->group))
        folded.group = &stem.group;
    wh_conv_task task;
    wh_describe_conv(&task, gpu, &folded);
    candidates found = choose(&task, 0);
    const wh_conv_algorithm *algorithm = algorithms[found.rows[0]];
    if (found.count != 1 || !algorithm->load || wh_is_worth_timing(gpu, request))
        return;
    wh_kernel *kernel = NULL;
    folded.group = task.conv;
    algorithm->prepare(&task, NULL, &kernel);
    if (kernel)
        kernel->release(kernel);
}
