/* Launches the kernels that are built ahead of time. */
#include "backend_cuda/prebuilt/prebuilt.h"

#include "backend_cuda/jit/launch.h"
#include "backend_cuda/kernels/prebuilt_arguments.h"

#include <stdio.h>

enum { WIDE_PACK = 8, MAX_POINTERS = 7 };

typedef struct flat_kernel {
    wh_kernel base;
    CUfunction function;
    int64_t threads;
    int block_threads;
    int64_t shared_bytes;
    bool starts_early;        /* before the kernel ahead of it has ended */
    int places[MAX_POINTERS]; /* which of the launch's addresses each pointer argument is, or -1 */
    size_t cleared;           /* bytes of the output that start at zero */
    int output;               /* its place among the launch's addresses */
    union {
        wh_window_arguments window;
        wh_loss_arguments loss;
        wh_top_k_arguments top_k;
        wh_indexing gather;
        wh_scatter_arguments scatter;
        wh_concat_arguments concat;
        wh_mask_arguments mask;
        wh_histogram_arguments histogram;
    } arguments;
} flat_kernel;

/* Such as "pad" for f16 and a width of 8. */
static whet_status find_function(const wh_gpu *gpu, const char *name_start, whet_dtype dtype,
                                 int width, CUfunction *function)
{
    char name[64];
    snprintf(name, sizeof name, "%s_%s_%d", name_start, wh_dtype_name(dtype), width);
    return wh_cuda_status(cuModuleGetFunction(function, gpu->prebuilt, name), name);
}

static whet_status launch(const flat_kernel *kernel, CUstream stream, void **arguments)
{
    wh_grid grid = {{wh_divide_up(kernel->threads, kernel->block_threads), 1, 1},
                    .threads = {kernel->block_threads, 1},
                    .shared_bytes = kernel->shared_bytes};
    return wh_launch_grid(kernel->function, &grid, kernel->starts_early, stream, arguments);
}

whet_status wh_fill_with_noise(const wh_gpu *gpu, void *address, whet_dtype dtype, size_t count,
                               CUstream stream)
{
    flat_kernel noise = {.threads = (int64_t)count, .block_threads = WH_BLOCK_THREADS};
    WH_TRY(find_function(gpu, "noise", dtype, 1, &noise.function));
    return launch(&noise, stream, (void *[]){&address, &(unsigned){(unsigned)count}});
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    flat_kernel *kernel = (flat_kernel *)base;
    void *pointers[MAX_POINTERS];
    void *arguments[1 + MAX_POINTERS] = {&kernel->arguments};
    for (int i = 0; i < MAX_POINTERS; i++) {
        pointers[i] = kernel->places[i] < 0 ? NULL : context->addresses[kernel->places[i]];
        arguments[1 + i] = &pointers[i];
    }
    if (kernel->cleared)
        WH_CUDA(cuMemsetD8Async, (CUdeviceptr)context->addresses[kernel->output], 0,
                kernel->cleared, wh_stream_of(context));
    return launch(kernel, wh_stream_of(context), arguments);
}

/* Starts a kernel that takes the launch's operands in order, with a thread per pack of its output.
 */
static whet_status create(const wh_gpu *gpu, const wh_group *group, const char *name_start,
                          whet_dtype dtype, int width, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(flat_kernel), run));
    flat_kernel *kernel = (flat_kernel *)*out;
    kernel->threads = wh_shape_count(&group->out[0]->shape) / width;
    for (int i = 0; i < MAX_POINTERS; i++)
        kernel->places[i] = i < group->in_count + group->out_count ? i : -1;
    kernel->block_threads = WH_BLOCK_THREADS;
    kernel->output = group->in_count;
    WH_TRY(find_function(gpu, name_start, dtype, width, &kernel->function));
    /* Code that was built for an older GPU does not wait for earlier kernels. */
    int built_for;
    WH_CUDA(cuFuncGetAttribute, &built_for, CU_FUNC_ATTRIBUTE_PTX_VERSION, kernel->function);
    kernel->starts_early = WH_MIN(built_for, gpu->capability) >= WH_FIRST_WITH_EARLY_LAUNCH;
    return WHET_OK;
}

/* The elements in a pack of the output, if they come in runs of multiples of these lengths. */
static int width_for(const wh_group *group, int64_t run, int64_t other_run)
{
    int wide = group->out[0]->dtype == WHET_U8 ? 2 * WIDE_PACK : WIDE_PACK;
    return run % wide == 0 && other_run % wide == 0 ? wide : 1;
}

static whet_status create_over_image(const wh_gpu *gpu, const wh_group *group,
                                     const char *name_start, const wh_window *window,
                                     wh_kernel **out)
{
    const wh_shape *read = &group->in[0]->shape;
    const wh_shape *written = &group->out[0]->shape;
    int channels = (int)wh_interleaved(group->out[0]);
    int width = width_for(group, channels, 0);
    WH_TRY(create(gpu, group, name_start, group->out[0]->dtype, width, out));
    flat_kernel *kernel = (flat_kernel *)*out;
    kernel->arguments.window = (wh_window_arguments){
        .window = *window,
        .maximum =
            wh_opcode_of(group) == WH_OP_MAX_POOL || wh_opcode_of(group) == WH_OP_MAX_POOL_GRADIENT,
        .packs = channels / width,
        .read = {(int)read->dim[2], (int)read->dim[3]},
        .written = {(int)written->dim[2], (int)written->dim[3]},
        .count = (unsigned)kernel->threads,
    };
    return WHET_OK;
}

whet_status wh_gpu_prepare_window(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out)
{
    const wh_group *group = request->group;
    wh_opcode code = wh_opcode_of(group);
    const char *name_start = code == WH_OP_PAD ? "pad"
                             : code == WH_OP_MAX_POOL || code == WH_OP_AVERAGE_POOL
                                 ? "pool"
                                 : "pool_gradient";
    WH_TRY(create_over_image(gpu, group, name_start, group->nodes[0]->attributes, out));
    /* The winning taps come last, even where they are an input. */
    if (group->in_count == 2) {
        ((flat_kernel *)*out)->places[1] = 2;
        ((flat_kernel *)*out)->places[2] = 1;
    }
    return WHET_OK;
}

whet_status wh_gpu_prepare_resample(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out)
{
    whet_value *const *in = request->group->in;
    wh_window taps = {.size = {(int)in[1]->shape.dim[1] - 1, (int)in[2]->shape.dim[1] - 1}};
    WH_TRY(create_over_image(gpu, request->group, "resample", &taps, out));
    flat_kernel *kernel = (flat_kernel *)*out;
    const wh_window_arguments *shape = &kernel->arguments.window;
    int64_t read = (int64_t)shape->read[1] * shape->packs;
    int64_t written = (int64_t)shape->written[1] * shape->packs;
    if (wh_interleaved(request->group->out[0]) % WIDE_PACK == 0 || read > WH_LONGEST_LINE ||
        WH_MAX(read, written) < WH_ROW_THREADS)
        return WHET_OK;
    _Static_assert((int)WH_ROW_THREADS == WH_BLOCK_THREADS, "a block makes a row");
    kernel->threads = kernel->threads / written * WH_ROW_THREADS;
    kernel->shared_bytes = read * (int64_t)sizeof(float);
    return find_function(gpu, "resample_row", in[0]->dtype, 1, &kernel->function);
}

whet_status wh_gpu_prepare_upsampled_loss(wh_gpu *gpu, const wh_prepare_request *request,
                                          wh_kernel **out)
{
    const wh_group *group = request->group;
    const whet_value *x = group->in[0];
    const int64_t *dim = x->shape.dim;
    WH_TRY(create(gpu, group, group->nodes[0]->op->name, x->dtype, 1, out));
    flat_kernel *kernel = (flat_kernel *)*out;
    wh_loss_arguments *sizes = &kernel->arguments.loss;
    *sizes = (wh_loss_arguments){.classes = (int)dim[1],
                                 .height = (int)dim[2],
                                 .width = (int)dim[3],
                                 .pixels = (int)group->in[2]->shape.dim[3]};
    for (int axis = 0; axis < 4; axis++)
        sizes->strides[axis] = (int)x->strides[axis];
    if (wh_opcode_of(group) == WH_OP_UPSAMPLED_LOSS_GRADIENT) {
        sizes->taps = (int)group->in[5]->shape.dim[1] - 1;
        kernel->threads = kernel->threads / dim[1] * wh_divide_up(dim[1], WH_LOSS_CLASSES);
    }
    sizes->count = (unsigned)kernel->threads;
    return WHET_OK;
}

whet_status wh_gpu_prepare_top_k(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out)
{
    const whet_value *x = request->group->in[0];
    const wh_top_k *top = request->group->nodes[0]->attributes;
    int64_t size = x->shape.dim[top->axis];
    int64_t lines = wh_shape_count(&x->shape) / size;
    /* A thread for each line is enough where the lines are short, or many and give one. */
    bool by_line = top->k == 1 ? size <= 256 || lines >= 4096 : size <= 16;
    bool selects = !by_line && size > WH_BLOCK_THREADS && top->k <= WH_SELECT_THREADS;
    const char *name = by_line ? "top_k" : selects ? "top_k_by_selection" : "top_k_by_rank";
    WH_TRY(create(gpu, request->group, name, x->dtype, 1, out));
    flat_kernel *kernel = (flat_kernel *)*out;
    kernel->threads = lines * (by_line ? 1 : selects ? WH_SELECT_THREADS : size);
    kernel->block_threads = selects ? WH_SELECT_THREADS : WH_BLOCK_THREADS;
    kernel->arguments.top_k =
        (wh_top_k_arguments){(unsigned)lines, (int)size,
                             (int)wh_shape_span(&x->shape, top->axis + 1, x->shape.rank), top->k};
    return WHET_OK;
}

whet_status wh_gpu_prepare_gather(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out)
{
    wh_indexing how = *(const wh_indexing *)request->group->nodes[0]->attributes;
    int width = !how.index_step && how.inner % WIDE_PACK == 0 ? WIDE_PACK : 1;
    WH_TRY(create(gpu, request->group, "gather", request->group->out[0]->dtype, width, out));
    how.inner /= width;
    ((flat_kernel *)*out)->arguments.gather = how;
    return WHET_OK;
}

whet_status wh_gpu_prepare_tapped(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out)
{
    const wh_group *group = request->group;
    wh_indexing how = *(const wh_indexing *)group->nodes[0]->attributes;
    int width = how.inner % WIDE_PACK == 0 ? WIDE_PACK : 1;
    WH_TRY(create(gpu, group, group->nodes[0]->op->name, group->in[0]->dtype, width, out));
    flat_kernel *kernel = (flat_kernel *)*out;
    how.inner /= width;
    kernel->arguments.gather = how;
    kernel->threads = wh_opcode_of(group) == WH_OP_GATHER_SUM
                          ? kernel->threads * WH_TAP_SHARERS
                          : wh_shape_count(&group->out[0]->shape);
    return WHET_OK;
}

static whet_status create_in_bands(const wh_gpu *gpu, const wh_group *group, const char *name,
                                   wh_kernel **out)
{
    enum { ENOUGH_THREADS = 1 << 16 };
    const wh_indexing *how = group->nodes[0]->attributes;
    int64_t columns = (int64_t)how->outer * how->inner;
    int64_t rows = wh_divide_up(how->size, wh_divide_up(ENOUGH_THREADS, columns));
    int64_t bands = wh_divide_up(how->size, rows);
    WH_TRY(create(gpu, group, name, WHET_F32, 1, out));
    flat_kernel *kernel = (flat_kernel *)*out;
    kernel->threads = columns * bands;
    kernel->arguments.scatter = (wh_scatter_arguments){*how, (int)bands, (int)rows};
    return WHET_OK;
}

whet_status wh_gpu_prepare_scatter(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out)
{
    WH_TRY(create_in_bands(gpu, request->group, "scatter", out));
    if (request->group->in_count == 2) {
        ((flat_kernel *)*out)->places[2] = -1;
        ((flat_kernel *)*out)->places[3] = 2;
    }
    return WHET_OK;
}

/* Atomic sums come in no fixed order. */
whet_status wh_gpu_prepare_scatter_sum(wh_gpu *gpu, const wh_prepare_request *request,
                                       wh_kernel **out)
{
    const wh_group *group = request->group;
    if (gpu->host->deterministic) {
        WH_TRY(create_in_bands(gpu, group, "scatter_sum_in_order", out));
    } else {
        wh_indexing how = *(const wh_indexing *)group->nodes[0]->attributes;
        int width = how.inner % 4 == 0 ? 4 : 1;
        WH_TRY(create(gpu, group, "scatter_sum", WHET_F32, width, out));
        how.inner /= width;
        ((flat_kernel *)*out)->arguments.gather = how;
        ((flat_kernel *)*out)->threads = wh_shape_count(&group->in[0]->shape) / width;
    }
    ((flat_kernel *)*out)->cleared = wh_bytes(WHET_F32, &group->out[0]->shape);
    return WHET_OK;
}

whet_status wh_gpu_prepare_concat(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out)
{
    int64_t first = wh_concat_run(request->group, 0);
    int64_t second = wh_concat_run(request->group, 1);
    int width = width_for(request->group, first, second);
    WH_TRY(create(gpu, request->group, "concat", request->group->out[0]->dtype, width, out));
    flat_kernel *kernel = (flat_kernel *)*out;
    kernel->arguments.concat = (wh_concat_arguments){
        (unsigned)kernel->threads, (unsigned)((first + second) / width), (unsigned)(first / width)};
    return WHET_OK;
}

whet_status wh_gpu_prepare_random_mask(wh_gpu *gpu, const wh_prepare_request *request,
                                       wh_kernel **out)
{
    const wh_random_mask *draw = request->group->nodes[0]->attributes;
    int64_t size = wh_shape_span(&draw->shape, 1, draw->shape.rank);
    int64_t interleaved = wh_interleaved(request->group->out[0]);
    int width = (interleaved > 1 ? interleaved : size) % WIDE_PACK == 0 ? WIDE_PACK : 1;
    WH_TRY(create(gpu, request->group, "random_mask", WHET_U8, width, out));
    flat_kernel *kernel = (flat_kernel *)*out;
    kernel->arguments.mask =
        (wh_mask_arguments){draw->key, draw->threshold, (unsigned)kernel->threads, (unsigned)size,
                            (unsigned)interleaved};
    return WHET_OK;
}

whet_status wh_gpu_prepare_histogram(wh_gpu *gpu, const wh_prepare_request *request,
                                     wh_kernel **out)
{
    WH_TRY(create(gpu, request->group, "histogram", WHET_F32, 1, out));
    flat_kernel *kernel = (flat_kernel *)*out;
    int64_t count = wh_shape_count(&request->group->in[0]->shape);
    kernel->arguments.histogram =
        (wh_histogram_arguments){(unsigned)count, (unsigned)kernel->threads};
    kernel->cleared = (size_t)kernel->threads * sizeof(float);
    kernel->threads = wh_divide_up(count, WH_HISTOGRAM_RUN);
    return WHET_OK;
}
