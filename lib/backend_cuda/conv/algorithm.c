/* What the convolution algorithms share: the description of a task, and the parts of a kernel. */
#include "backend_cuda/conv/algorithm.h"

#include <stdio.h>

/* The largest windows whose rows a depthwise kernel holds in registers. */
enum { MAX_TAPS = 49, MAX_TAPS_ACROSS = 7, MAX_REACH = 16 };

bool wh_makes_half_image(const wh_group *conv)
{
    const whet_value *result = conv->out[0];
    return wh_is_half(result->dtype) && result->layout == WHET_LAYOUT_CHANNELS_LAST &&
           result->shape.rank == 4;
}

static bool fits_registers(const wh_window *window)
{
    return window->size[0] * window->size[1] <= MAX_TAPS && window->size[1] <= MAX_TAPS_ACROSS &&
           (window->size[1] - 1) * window->dilation[1] + window->stride[1] <= MAX_REACH;
}

/* The gradient of a strided window reads an image with zeros between its pixels. A depthwise kernel
 * skips those, which needs the same pattern of them down and across. */
static bool is_evenly_spread(const wh_window *window)
{
    return window->stride[0] == window->stride[1] &&
           (window->stride[0] == 1 || window->dilation[0] * window->dilation[1] == 1);
}

static bool is_dense_matmul(const wh_group *group)
{
    const whet_value *result = group->out[0];
    return wh_is_half(result->dtype) && result->shape.rank == 2 &&
           !((const wh_matmul *)group->nodes[0]->attributes)->transpose_a &&
           result->shape.dim[1] % WH_PACK == 0 && group->in[0]->shape.dim[1] % WH_PACK == 0;
}

wh_conv_kind wh_find_conv_kind(const wh_group *conv)
{
    wh_opcode code = wh_opcode_of(conv);
    if (conv->nodes[0]->op->integer)
        return WH_KIND_INTEGER;
    if (code == WH_OP_MATMUL)
        return is_dense_matmul(conv) ? WH_KIND_DENSE : WH_KIND_OTHER;
    bool is_pool = code == WH_OP_MAX_POOL_GRADIENT;
    if (!(is_pool || wh_is_conv(code)) || !wh_makes_half_image(conv))
        return WH_KIND_OTHER;
    const wh_window *window = conv->nodes[0]->attributes;
    bool spreads = is_pool || code == WH_OP_CONV_INPUT_GRADIENT;
    bool of_weights = code == WH_OP_CONV_WEIGHT_GRADIENT;
    int64_t read = conv->in[0]->shape.dim[1];
    int64_t other = (of_weights ? conv->in[1] : conv->out[0])->shape.dim[1];
    if (read % WH_PACK || other % WH_PACK ||
        (spreads && WH_MAX(window->stride[0], window->stride[1]) > 2))
        return WH_KIND_OTHER;
    if (!is_pool && window->groups == 1)
        return of_weights ? WH_KIND_DENSE_WEIGHTS : WH_KIND_DENSE;
    if (!fits_registers(window) || (spreads && !is_evenly_spread(window)))
        return WH_KIND_OTHER;
    if (is_pool)
        return WH_KIND_POOL_GRADIENT;
    if (window->groups != read || window->groups != other)
        return WH_KIND_OTHER;
    return of_weights ? WH_KIND_DEPTHWISE_WEIGHTS : WH_KIND_DEPTHWISE;
}

/* A value that both the convolution and its epilogue read has two places. This is the epilogue's.
 */
int wh_place_of(const wh_group *group, const whet_value *value)
{
    for (int place = group->in_count + group->out_count - 1; place >= 0; place--)
        if (wh_group_operand(group, place) == value)
            return place;
    return WH_PRODUCED;
}

uint64_t wh_launch_in_place(const wh_group *group, uint64_t of_epilogue)
{
    uint64_t inputs = 0;
    for (int i = 0; i < group->epilogue->in_count; i++) {
        int place = wh_place_of(group, group->epilogue->in[i]);
        if (of_epilogue >> i & 1 && place >= group->producer->in_count &&
            place < WH_MIN(group->in_count, 64))
            inputs |= (uint64_t)1 << place;
    }
    return inputs;
}

static wh_operand readdress(const wh_group *group, wh_operand operand)
{
    const whet_value *value = wh_group_operand(group->epilogue, operand.address);
    operand.address = value == group->producer->out[0] ? WH_PRODUCED : wh_place_of(group, value);
    return operand;
}

static void copy_epilogue(wh_conv_task *task, const wh_group *group)
{
    const wh_region *region = group->epilogue->region;
    task->region = *region;
    task->in_place = wh_launch_in_place(group, wh_region_in_place(region));
    for (int i = 0; i < region->load_count; i++)
        task->loads[i] = readdress(group, region->loads[i]);
    for (int i = 0; i < region->store_count; i++)
        task->stores[i] = readdress(group, region->stores[i]);
    for (int i = 0; i < region->total_count; i++) {
        task->totals[i] = region->totals[i];
        task->totals[i].result = readdress(group, region->totals[i].result);
    }
}

/* The bias and the residual follow a matmul's two factors. */
static void add_matmul_inputs(wh_conv_task *task, int count)
{
    static const wh_op add = {.name = "add", .formula = "a + b"};
    wh_region *region = &task->region;
    region->steps = task->steps;
    region->step_count = count;
    region->load_count += count;
    for (int i = 0; i < count; i++) {
        task->loads[1 + i] = (wh_operand){2 + i, task->dtype, .strides = {i * region->size[1], 1}};
        task->steps[i] = (wh_region_step){&add, 2, {i ? count + i : 0, 1 + i}};
    }
}

static void describe_epilogue(wh_conv_task *task, const wh_group *group)
{
    wh_region *region = &task->region;
    int64_t channels = task->source.result_channels;
    if (group->epilogue) {
        copy_epilogue(task, group);
    } else {
        *region = (wh_region){2, {task->pixels, channels}, .load_count = 1};
        task->loads[0] = (wh_operand){WH_PRODUCED, task->dtype, .strides = {channels, 1}};
        add_matmul_inputs(task, group->in_count - 2);
    }
    region->loads = task->loads;
    region->stores = task->stores;
    region->totals = task->totals;
    if (group->out[0] != task->conv->out[0])
        return;
    int load = 0;
    while (region->loads[load].address != WH_PRODUCED)
        load++;
    wh_operand *store = &region->stores[region->store_count++];
    *store = region->loads[load];
    store->address = group->in_count;
    store->source = group->epilogue ? load : region->load_count + region->step_count - 1;
}

static wh_shape as_image(const wh_node *node, const whet_value *value)
{
    const wh_shape *shape = &value->shape;
    return node->op->code == WH_OP_MATMUL ? WH_SHAPE(1, shape->dim[shape->rank - 1], 1,
                                                     wh_shape_span(shape, 0, shape->rank - 1))
                                          : *shape;
}

const wh_window *wh_window_of(const wh_node *node)
{
    static const wh_window pointwise = {{1, 1}, {1, 1}, {1, 1}, .groups = 1};
    return node->op->code == WH_OP_MATMUL ? &pointwise : node->attributes;
}

void wh_describe_conv(wh_conv_task *task, wh_gpu *gpu, const wh_prepare_request *request)
{
    const wh_group *conv = wh_producer(request->group);
    const wh_node *node = conv->nodes[0];
    const wh_window *window = wh_window_of(node);
    bool of_weights = node->op->code == WH_OP_CONV_WEIGHT_GRADIENT;
    const whet_value *made = of_weights ? conv->in[0] : conv->out[0];
    wh_shape image = as_image(node, conv->in[of_weights]);
    wh_shape result = as_image(node, made);
    if (node->op->integer)
        image.dim[1] /= 2;
    *task = (wh_conv_task){
        gpu,
        request,
        conv,
        wh_find_conv_kind(conv),
        made->dtype,
        .is_forward = node->op->code == WH_OP_MATMUL
                          ? ((const wh_matmul *)node->attributes)->transpose_b
                          : node->op->code == WH_OP_CONV_FORWARD,
        .is_pointwise =
            window->size[0] == 1 && window->size[1] == 1 && window->stride[0] == 1 &&
            window->stride[1] == 1 &&
            !(window->before[0] | window->before[1] | window->after[0] | window->after[1]),
        .pixels = wh_shape_count(&result) / result.dim[1],
        .depth = image.dim[1] * window->size[0] * window->size[1],
    };
    task->source = wh_make_source(window, &image, &result, !task->is_forward && !of_weights);
    if (!of_weights)
        describe_epilogue(task, request->group);
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    wh_conv_kernel *kernel = (wh_conv_kernel *)base;
    kernel->source.image = context->addresses[0];
    kernel->source.other = context->addresses[1];
    return wh_region_kernel_launch(&kernel->region, context, &kernel->source, NULL);
}

whet_status wh_conv_kernel_create(wh_kernel **out, size_t size, const wh_conv_task *task,
                                  wh_region_form form)
{
    WH_TRY(wh_kernel_create(out, size, run));
    wh_conv_kernel *kernel = (wh_conv_kernel *)*out;
    kernel->region.base.in_place = task->in_place;
    kernel->source = task->source;
    wh_region_kernel_describe(&kernel->region, &task->region, form);
    return WHET_OK;
}

whet_status wh_partial_sums_prepare(wh_partial_sums *sums, const wh_gpu *gpu, CUmodule module,
                                    size_t *workspace_size)
{
    enum { ACROSS = 16 };
    int64_t count = (int64_t)sums->taps * sums->channels;
    *workspace_size = (size_t)(sums->blocks * count) * sizeof(float);
    wh_grid grid = {{wh_divide_up(count, ACROSS), 1, 1},
                    .threads = {ACROSS, WH_BLOCK_THREADS / ACROSS}};
    return wh_jit_prepare(&sums->finish, gpu, module, "finish", grid);
}

whet_status wh_partial_sums_add_up(wh_partial_sums *sums, const wh_launch_context *context)
{
    void *partials = context->workspace;
    void *gradient = context->addresses[2];
    return wh_jit_launch(
        &sums->finish, context,
        (void *[]){&partials, &sums->blocks, &sums->taps, &sums->channels, &gradient});
}

wh_wgmma wh_define_wgmma(whet_dtype dtype, int columns, bool left_transposed, bool right_transposed)
{
    int sums = columns / 2;
    bool is_integer = dtype == WHET_U8;
    char types[24] = "k32.s32.s8.u8";
    char flags[16] = "";
    if (!is_integer) {
        snprintf(types, sizeof types, "k16.f32.%s.%s", wh_dtype_name(dtype), wh_dtype_name(dtype));
        snprintf(flags, sizeof flags, ", 1, 1, %d, %d", left_transposed, right_transposed);
    }
    wh_wgmma made;
    char *text = made.text;
    const char *end = text + sizeof made.text;
    text += snprintf(
        text, (size_t)(end - text),
        "#define MULTIPLY(d, a, b, adding) asm volatile(\"{.reg .pred p; setp.ne.u32 p, %%%d, 0; "
        "wgmma.mma_async.sync.aligned.m64n%d%s {",
        sums + 2, columns, types);
    for (int i = 0; i < sums; i++)
        text += snprintf(text, (size_t)(end - text), "%s%%%d", i ? "," : "", i);
    text += snprintf(text, (size_t)(end - text), "}, %%%d, %%%d, p%s;}\" :", sums, sums + 1, flags);
    for (int i = 0; i < sums; i++)
        text += snprintf(text, (size_t)(end - text), "%s\"+%c\"(d[%d])", i ? "," : "",
                         is_integer ? 'r' : 'f', i);
    snprintf(text, (size_t)(end - text), " : \"l\"(a), \"l\"(b), \"r\"(adding))\n");
    return made;
}
