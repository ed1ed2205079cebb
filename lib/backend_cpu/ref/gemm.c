/* Reference kernels: matmul, and convolution as im2col and a GEMM, in f64.
 * For one image and group, y [filters, pixels] = weight [filters, taps] * patches [taps, pixels].
 */
#include "backend_cpu/ref/blas.h"
#include "backend_cpu/ref/ref.h"

typedef struct convolution {
    const wh_window *window;
    const wh_shape *x;
    const wh_shape *y;
    int64_t channels; /* these three are per group */
    int64_t filters;
    int64_t taps;
    int64_t pixels;
    int64_t image_size; /* of one group of x */
    double *weight;
    double *patches;
    double *image;
    double *result;
} convolution;

static void widen(double *to, const float *from, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i] = from[i];
}

static void narrow(float *to, const double *from, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i] = (float)from[i];
}

void wh_ref_matmul(const wh_ref_call *call)
{
    const wh_matmul *how = call->node->attributes;
    const wh_shape *out = &call->node->out[0]->shape;
    int first = out->rank - 2;
    int64_t rows = out->dim[first];
    int64_t columns = out->dim[first + 1];
    int64_t inner = call->node->in[0]->shape.dim[first + !how->transpose_a];
    double *a = call->scratch;
    double *b = a + rows * inner;
    double *c = b + inner * columns;
    for (int64_t i = 0; i < wh_shape_span(out, 0, first); i++) {
        widen(a, call->in[0] + i * rows * inner, rows * inner);
        widen(b, call->in[1] + i * inner * columns, inner * columns);
        wh_dgemm(c, 0, a, how->transpose_a, b, how->transpose_b, rows, columns, inner);
        for (int64_t j = 0; call->node->in_count > 2 && j < rows * columns; j++)
            c[j] +=
                (double)call->in[2][j % columns] + (call->node->in_count > 3 ? call->in[3][j] : 0);
        narrow(call->out[0] + i * rows * columns, c, rows * columns);
    }
}

static convolution measure(const wh_node *node, const whet_value *x, const whet_value *y)
{
    convolution conv = {.window = node->attributes, .x = &x->shape, .y = &y->shape};
    conv.channels = x->shape.dim[1] / conv.window->groups;
    conv.filters = y->shape.dim[1] / conv.window->groups;
    conv.taps = conv.channels * conv.window->size[0] * conv.window->size[1];
    conv.pixels = y->shape.dim[2] * y->shape.dim[3];
    conv.image_size = conv.channels * x->shape.dim[2] * x->shape.dim[3];
    return conv;
}

size_t wh_ref_conv_scratch(const wh_group *group)
{
    wh_conv_roles roles = wh_find_conv_roles(group);
    convolution conv = measure(group->nodes[0], wh_group_operand(group, roles.x),
                               wh_group_operand(group, roles.y));
    return (size_t)(conv.y->dim[1] * conv.taps + (conv.taps + conv.filters) * conv.pixels +
                    conv.image_size);
}

static convolution begin(const wh_ref_call *call, const whet_value *x, const whet_value *y)
{
    convolution conv = measure(call->node, x, y);
    conv.weight = call->scratch;
    conv.patches = conv.weight + conv.y->dim[1] * conv.taps;
    conv.result = conv.patches + conv.taps * conv.pixels;
    conv.image = conv.result + conv.filters * conv.pixels;
    return conv;
}

/* Copies the image into patches or, backwards, adds the patches up into the image. */
static void exchange_patches(const convolution *conv, bool backwards)
{
    const wh_window *window = conv->window;
    double *patch = conv->patches;
    for (int64_t tap = 0; tap < conv->taps; tap++) {
        int64_t channel = tap / window->size[1] / window->size[0];
        int64_t top =
            tap / window->size[1] % window->size[0] * window->dilation[0] - window->before[0];
        int64_t left = tap % window->size[1] * window->dilation[1] - window->before[1];
        for (int64_t i = 0; i < conv->y->dim[2]; i++) {
            for (int64_t j = 0; j < conv->y->dim[3]; j++, patch++) {
                int64_t row = top + i * window->stride[0];
                int64_t column = left + j * window->stride[1];
                int64_t element = (channel * conv->x->dim[2] + row) * conv->x->dim[3] + column;
                bool inside =
                    row >= 0 && row < conv->x->dim[2] && column >= 0 && column < conv->x->dim[3];
                if (!backwards)
                    *patch = inside ? conv->image[element] : 0;
                else if (inside)
                    conv->image[element] += *patch;
            }
        }
    }
}

/* A part is one group of one image. */
static int64_t part_count(const convolution *conv)
{
    return conv->x->dim[0] * conv->window->groups;
}

static double *weight_of(const convolution *conv, int64_t part)
{
    return conv->weight + part % conv->window->groups * conv->filters * conv->taps;
}

void wh_ref_conv_forward(const wh_ref_call *call)
{
    convolution conv = begin(call, call->node->in[0], call->node->out[0]);
    int64_t result_size = conv.filters * conv.pixels;
    widen(conv.weight, call->in[1], conv.y->dim[1] * conv.taps);
    for (int64_t part = 0; part < part_count(&conv); part++) {
        widen(conv.image, call->in[0] + part * conv.image_size, conv.image_size);
        exchange_patches(&conv, false);
        wh_dgemm(conv.result, 0, weight_of(&conv, part), false, conv.patches, false, conv.filters,
                 conv.pixels, conv.taps);
        narrow(call->out[0] + part * result_size, conv.result, result_size);
    }
}

void wh_ref_conv_input_gradient(const wh_ref_call *call)
{
    convolution conv = begin(call, call->node->out[0], call->node->in[0]);
    int64_t result_size = conv.filters * conv.pixels;
    widen(conv.weight, call->in[1], conv.y->dim[1] * conv.taps);
    for (int64_t part = 0; part < part_count(&conv); part++) {
        widen(conv.result, call->in[0] + part * result_size, result_size);
        wh_dgemm(conv.patches, 0, weight_of(&conv, part), true, conv.result, false, conv.taps,
                 conv.pixels, conv.filters);
        memset(conv.image, 0, (size_t)conv.image_size * sizeof(double));
        exchange_patches(&conv, true);
        narrow(call->out[0] + part * conv.image_size, conv.image, conv.image_size);
    }
}

void wh_ref_conv_weight_gradient(const wh_ref_call *call)
{
    convolution conv = begin(call, call->node->in[1], call->node->in[0]);
    int64_t result_size = conv.filters * conv.pixels;
    memset(conv.weight, 0, (size_t)(conv.y->dim[1] * conv.taps) * sizeof(double));
    for (int64_t part = 0; part < part_count(&conv); part++) {
        widen(conv.image, call->in[1] + part * conv.image_size, conv.image_size);
        exchange_patches(&conv, false);
        widen(conv.result, call->in[0] + part * result_size, result_size);
        wh_dgemm(weight_of(&conv, part), 1, conv.result, false, conv.patches, true, conv.filters,
                 conv.taps, conv.pixels);
    }
    narrow(call->out[0], conv.weight, conv.y->dim[1] * conv.taps);
}
