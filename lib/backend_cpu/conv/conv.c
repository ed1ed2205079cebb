/* Describes convolutions and matmuls to whet's own kernels, and chooses among those. */
#include "backend_cpu/conv/conv.h"

#include "core/random.h"

/* Counts of channels and pixels must be far from overflowing an int when multiplied by a window. */
enum { MOST_CHANNELS = 1 << 20, MOST_TAPS = 1 << 10, MOST_SIDE = 1 << 20 };

static bool describe_matmul(const wh_group *group, wh_conv_task *task)
{
    const wh_matmul *how = group->nodes[0]->attributes;
    const int64_t *a = group->in[0]->shape.dim;
    const int64_t *out = group->out[0]->shape.dim;
    if (group->out[0]->shape.rank != 2 || (how->transpose_a && how->transpose_b) ||
        WH_MAX(a[1], out[1]) > MOST_CHANNELS)
        return false;
    *task = (wh_conv_task){
        .direction = how->transpose_a   ? WH_CONV_WEIGHT_GRADIENT
                     : how->transpose_b ? WH_CONV_FORWARD
                                        : WH_CONV_INPUT_GRADIENT,
        .window = {{1, 1}, {1, 1}, {1, 1}, .input = {1, 1}, .groups = 1},
        .grid = {1, 1},
        .images = a[0],
        .inputs = (int)(how->transpose_b ? a[1] : out[1]),
        .outputs = (int)(how->transpose_b ? out[1] : a[1]),
    };
    return true;
}

static bool describe_conv(const wh_group *group, wh_conv_task *task)
{
    wh_conv_roles roles = wh_find_conv_roles(group);
    const int64_t *x = wh_group_operand(group, roles.x)->shape.dim;
    const int64_t *y = wh_group_operand(group, roles.y)->shape.dim;
    const int64_t *weight = wh_group_operand(group, roles.weight)->shape.dim;
    if (group->out[0]->layout != WHET_LAYOUT_CHANNELS_LAST || WH_MAX(x[1], y[1]) > MOST_CHANNELS ||
        weight[2] * weight[3] > MOST_TAPS || WH_MAX(x[2], x[3]) > MOST_SIDE ||
        WH_MAX(y[2], y[3]) > MOST_SIDE)
        return false;
    *task = (wh_conv_task){(int)roles.direction,
                           *(const wh_window *)group->nodes[0]->attributes,
                           {(int)y[2], (int)y[3]},
                           x[0],
                           (int)x[1],
                           .outputs = (int)y[1]};
    for (int axis = 0; axis < 2; axis++) {
        task->window.size[axis] = (int)weight[2 + axis];
        task->window.input[axis] = (int)x[2 + axis];
    }
    return true;
}

static bool is_depthwise(const wh_conv_task *task)
{
    return task->window.groups > 1 && task->window.groups == task->inputs &&
           task->inputs == task->outputs;
}

/* A pair of bf16 may not span two taps of a weight that is packed tap by tap. */
static bool is_dense(const wh_conv_task *task)
{
    const wh_window *window = &task->window;
    return window->groups == 1 &&
           (task->direction != WH_CONV_INPUT_GRADIENT ||
            ((int64_t)window->stride[0] * window->stride[1] <= WH_MOST_PHASES &&
             !(task->half && task->outputs % 2 && wh_taps(window) > 1)));
}

static bool describe(const wh_loops *loops, const wh_group *group, wh_conv_task *task)
{
    wh_opcode code = wh_opcode_of(group);
    whet_dtype dtype = group->out[0]->dtype;
    if (!(code == WH_OP_MATMUL ? describe_matmul(group, task)
                               : wh_is_conv(code) && describe_conv(group, task)))
        return false;
    task->half = dtype == WHET_BF16;
    task->integer = group->nodes[0]->op->integer;
    task->zero = task->integer ? wh_input_zero(group->nodes[0]) : 0;
    if (dtype != WHET_F32 && !(task->half && loops->halves))
        return false;
    bool amx = task->half && wh_dnnl_uses_amx(&task->window, code == WH_OP_CONV_WEIGHT_GRADIENT);
    return is_depthwise(task) || (is_dense(task) && !amx);
}

bool wh_cpu_takes_conv(const wh_loops *loops, const wh_group *producer, bool fused)
{
    wh_conv_task task;
    return describe(loops, producer, &task) &&
           !(fused && is_depthwise(&task) && task.direction == WH_CONV_WEIGHT_GRADIENT);
}

/* For floats and for integers, by half the side of Winograd's tiles. */
static const char *const dense_algorithms[2][3] = {
    {WH_CPU_GEMM, WH_CPU_WINOGRAD_2, WH_CPU_WINOGRAD_4},
    {WH_CPU_INTEGER_GEMM, WH_CPU_INTEGER_WINOGRAD}};

static int choose_winograd_side(const wh_cpu *cpu, const wh_prepare_request *request,
                                const wh_conv_task *task)
{
    if (!wh_winograd_accepts(cpu, task))
        return 0;
    const char *const *names = dense_algorithms[task->integer];
    for (int i = 0; i < (int)WH_COUNT(*dense_algorithms) && names[i]; i++)
        if (wh_is_forced(request, names[i]))
            return 2 * i;
    bool packs_once = task->direction == WH_CONV_WEIGHT_GRADIENT || request->group->in[1]->constant;
    return wh_fastest_winograd_side(cpu, task, packs_once);
}

whet_status wh_cpu_prepare_conv(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    wh_conv_task task = {0};
    describe(cpu->loops, wh_producer(request->group), &task);
    bool of_weight = task.direction == WH_CONV_WEIGHT_GRADIENT;
    if (is_depthwise(&task))
        return (of_weight ? wh_prepare_depthwise_gradient : wh_prepare_depthwise)(cpu, request,
                                                                                  &task, out);
    task.widens = task.integer && (cpu->avoids_vnni || !cpu->loops->has_vnni());
    task.winograd_side = choose_winograd_side(cpu, request, &task);
    if (of_weight)
        return wh_prepare_weight_gradient(cpu, request, &task, out);
    return (task.winograd_side ? wh_prepare_winograd : wh_prepare_im2col_gemm)(cpu, request, &task,
                                                                               out);
}

whet_status wh_conv_kernel_create(wh_cpu *cpu, const wh_group *group, const wh_conv_task *task,
                                  size_t size, wh_kernel **out)
{
    bool of_weight = task->direction == WH_CONV_WEIGHT_GRADIENT;
    WH_TRY(wh_threaded_create(cpu, group, size, of_weight ? task->inputs : wh_made_channels(task),
                              out));
    ((wh_conv_kernel *)*out)->task = *task;
    if (is_depthwise(task))
        (*out)->algorithm = task->integer ? "integer depthwise" : WH_CPU_DEPTHWISE;
    else
        (*out)->algorithm = dense_algorithms[task->integer][task->winograd_side / 2];
    return WHET_OK;
}

uint64_t wh_conv_format(const wh_conv_kernel *kernel)
{
    const wh_conv_task *task = &kernel->task;
    wh_window window = task->window;
    window.input[0] = window.input[1] = 0;
    int facts[] = {task->direction, task->inputs, task->outputs, (int)wh_operand_type(task),
                   task->zero,      task->widens};
    uint64_t key = wh_hash(wh_hash_text(0, kernel->threaded.base.algorithm), facts, sizeof facts);
    return wh_hash(key, &window, sizeof window);
}

wh_patches wh_forward_patches(const wh_conv_task *task)
{
    return (wh_patches){wh_typed_rows(NULL, task->inputs, wh_operand_type(task)),
                        task->window,
                        {task->grid[0], task->grid[1]},
                        task->inputs,
                        task->zero};
}

wh_patches wh_backward_patches(const wh_conv_task *task)
{
    wh_patches patches = {wh_dense_rows(NULL, task->outputs, task->half), task->window,
                          .channels = task->outputs};
    wh_window *window = &patches.window;
    for (int axis = 0; axis < 2; axis++) {
        patches.grid[axis] = window->input[axis];
        window->input[axis] = task->grid[axis];
        window->before[axis] =
            (window->size[axis] - 1) * window->dilation[axis] - window->before[axis];
        window->stride[axis] = 1;
    }
    return patches;
}

bool wh_is_pointwise(const wh_patches *patches)
{
    const wh_window *window = &patches->window;
    bool pointwise = true;
    for (int axis = 0; axis < 2; axis++)
        pointwise &= window->size[axis] == 1 && window->stride[axis] == 1 &&
                     window->before[axis] == 0 && window->input[axis] == patches->grid[axis];
    return pointwise;
}

void wh_prefetch_patches(wh_prefetch_queue *prefetches, const wh_patches *patches, wh_range outputs)
{
    const wh_window *window = &patches->window;
    const int *grid = patches->grid;
    int step = window->size[1] == 1 ? window->stride[1] : 1;
    for (int64_t first = outputs.first, count; first < outputs.end; first += count) {
        int column = (int)(first % grid[1]);
        int row = (int)(first / grid[1] % grid[0]);
        count = WH_MIN(outputs.end - first, grid[1] - column);
        int left = WH_MAX(0, wh_tap_position(window, 1, column, 0));
        int right = WH_MIN(window->input[1] - 1, wh_tap_position(window, 1, column + (int)count - 1,
                                                                 window->size[1] - 1));
        int bottom = wh_tap_position(window, 0, row, window->size[0] - 1);
        int top =
            WH_MAX(wh_tap_position(window, 0, row, 0), row ? bottom + 1 - window->stride[0] : 0);
        for (int line = WH_MAX(0, top);
             left <= right && line <= WH_MIN(bottom, window->input[0] - 1); line++) {
            wh_rows pixels = wh_rows_from(
                patches->pixels,
                (first / grid[1] / grid[0] * window->input[0] + line) * window->input[1] + left, 0);
            pixels.stride *= step;
            wh_prefetch(prefetches, pixels, (right - left) / step + 1, patches->channels);
        }
    }
}

wh_patches wh_tile_patches(wh_patches pixels, int side)
{
    for (int axis = 0; axis < 2; axis++) {
        pixels.grid[axis] = (int)wh_divide_up(pixels.grid[axis], side);
        pixels.window.size[axis] += side - 1;
        pixels.window.stride[axis] = side;
    }
    return pixels;
}

void wh_pack_tap(const wh_worker *worker, float *to, int tap, int first, int depth, int64_t panel,
                 bool pairs)
{
    const wh_conv_task *task = &((const wh_conv_kernel *)worker->threaded)->task;
    const wh_loops *loops = worker->threaded->loops;
    wh_rows weight = wh_dense_rows(worker->addresses[1],
                                   (int64_t)wh_taps(&task->window) * task->inputs, task->half);
    int64_t start = (int64_t)tap * task->inputs;
    int columns = wh_panel_columns(wh_made_channels(task), panel);
    if (task->direction == WH_CONV_FORWARD)
        loops->pack_transposed(to, wh_rows_from(weight, panel * WH_PANEL, start + first), depth,
                               columns, pairs);
    else
        loops->pack(to, wh_rows_from(weight, first, start + panel * WH_PANEL), depth, columns,
                    pairs);
}
