/* Pooling and its gradients on the CPU. Each output pixel gathers from its own taps, a block of
 * channels at a time, so no two threads write one place and the channels vectorise. */
#include "backend_cpu/kernels.h"

enum { BLOCK = 64 };

typedef struct pool_kernel {
    wh_kernel base;
    const wh_group *group;
    bool maximum;
    bool backward;
} pool_kernel;

typedef struct block {
    int64_t image;
    int64_t channel;
    int64_t count;
    int row;
    int column;
} block;

static int64_t offset_of(const whet_value *value, const block *at, int row, int column)
{
    return at->image * value->strides[0] + at->channel * value->strides[1] +
           row * value->strides[2] + column * value->strides[3];
}

static void load(float *to, const pool_kernel *kernel, void *const *addresses, int place,
                 const block *at, int row, int column)
{
    const whet_value *value = kernel->group->in[place];
    wh_load_floats(to, addresses[place], value->dtype, offset_of(value, at, row, column),
                   value->strides[1], at->count);
}

static void store(const float *from, const pool_kernel *kernel, void *const *addresses, int output,
                  const block *at)
{
    const whet_value *value = kernel->group->out[output];
    wh_store_floats(addresses[kernel->group->in_count + output], value->dtype,
                    offset_of(value, at, at->row, at->column), value->strides[1], from, at->count);
}

static float share_of(const wh_window *window, const wh_shape *x, int row, int column)
{
    return 1 / (float)(wh_counted_taps(window, 0, row, (int)x->dim[2]) *
                       wh_counted_taps(window, 1, column, (int)x->dim[3]));
}

WH_VECTORISED static void forward(const pool_kernel *kernel, void *const *addresses,
                                  const block *at)
{
    const wh_window *window = kernel->group->nodes[0]->attributes;
    const wh_shape *x = &kernel->group->in[0]->shape;
    float share = kernel->maximum ? 0 : share_of(window, x, at->row, at->column);
    float values[BLOCK] = {0};
    float winners[BLOCK] = {0};
    float result[BLOCK];
    for (int i = 0; i < BLOCK; i++)
        result[i] = kernel->maximum ? -INFINITY : 0;
    for (int tap = 0; tap < window->size[0] * window->size[1]; tap++) {
        int row = wh_tap_position(window, 0, at->row, tap / window->size[1]);
        int column = wh_tap_position(window, 1, at->column, tap % window->size[1]);
        if (row < 0 || row >= x->dim[2] || column < 0 || column >= x->dim[3])
            continue;
        load(values, kernel, addresses, 0, at, row, column);
        if (kernel->maximum) {
            for (int i = 0; i < BLOCK; i++) {
                bool wins = !(values[i] <= result[i]) & (result[i] == result[i]);
                winners[i] = wins ? (float)tap : winners[i];
                result[i] = wins ? values[i] : result[i];
            }
        } else {
            for (int i = 0; i < BLOCK; i++)
                result[i] += values[i] * share;
        }
    }
    store(result, kernel, addresses, 0, at);
    if (kernel->group->out_count == 2)
        store(winners, kernel, addresses, 1, at);
}

WH_VECTORISED static void backward(const pool_kernel *kernel, void *const *addresses,
                                   const block *at)
{
    const wh_window *window = kernel->group->nodes[0]->attributes;
    const wh_shape *y = &kernel->group->in[0]->shape;
    float values[BLOCK] = {0};
    float winners[BLOCK] = {0};
    float result[BLOCK] = {0};
    for (int down = 0; down < window->size[0]; down++) {
        int row = wh_tap_output(window, 0, at->row, down, (int)y->dim[2]);
        for (int across = 0; row >= 0 && across < window->size[1]; across++) {
            int column = wh_tap_output(window, 1, at->column, across, (int)y->dim[3]);
            if (column < 0)
                continue;
            load(values, kernel, addresses, 0, at, row, column);
            if (kernel->maximum) {
                float tap = (float)(down * window->size[1] + across);
                load(winners, kernel, addresses, 1, at, row, column);
                for (int i = 0; i < BLOCK; i++)
                    result[i] += winners[i] == tap ? values[i] : 0;
            } else {
                float share = share_of(window, &kernel->group->out[0]->shape, row, column);
                for (int i = 0; i < BLOCK; i++)
                    result[i] += values[i] * share;
            }
        }
    }
    store(result, kernel, addresses, 0, at);
}

static void run_lines(const wh_kernel *base, void *const *addresses, wh_range own)
{
    const pool_kernel *kernel = (const pool_kernel *)base;
    const int64_t *out = kernel->group->out[0]->shape.dim;
    for (int64_t line = own.first; line < own.end; line++) {
        for (int column = 0; column < out[3]; column++) {
            for (int64_t channel = 0; channel < out[1]; channel += BLOCK) {
                block at = {line / out[2], channel, WH_MIN(BLOCK, out[1] - channel),
                            (int)(line % out[2]), column};
                (kernel->backward ? backward : forward)(kernel, addresses, &at);
            }
        }
    }
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    const wh_group *group = ((pool_kernel *)base)->group;
    const wh_shape *out = &group->out[0]->shape;
    return wh_cpu_share(base, context, out->dim[0] * out->dim[2],
                        wh_shape_count(out) + wh_shape_count(&group->in[0]->shape), run_lines);
}

whet_status wh_cpu_prepare_pool(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(pool_kernel), run));
    pool_kernel *kernel = (pool_kernel *)*out;
    wh_opcode code = wh_opcode_of(request->group);
    kernel->group = request->group;
    kernel->maximum = code == WH_OP_MAX_POOL || code == WH_OP_MAX_POOL_GRADIENT;
    kernel->backward = code == WH_OP_MAX_POOL_GRADIENT || code == WH_OP_AVERAGE_POOL_GRADIENT;
    return WHET_OK;
}
