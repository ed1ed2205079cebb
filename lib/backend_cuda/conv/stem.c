/* Tensor cores want channels in eights, and a network's first convolution has three. With a stride
 * of 2, pairs of pixels can be folded into one of 8 channels, in the image and the weights alike,
 * which leaves a convolution of half the width with a stride of 1. Where windows tile the width, as
 * a transformer's patches do, each line of one is a pixel of many channels, and nothing moves. */
#include "backend_cuda/conv/conv.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_OPERANDS = 2 * WH_MAX_REGISTERS };

/* filter_kernels.cuh's Folding. */
typedef struct folding {
    wh_divisor pairs;
    uint32_t count;
    int width;
    int channels;
    int before;
} folding;

typedef struct folded {
    int place;     /* among the launch's operands */
    size_t offset; /* in the workspace */
    folding how;
    whet_value value;
} folded;

typedef struct stem_kernel {
    wh_kernel base;
    const wh_gpu *gpu;
    CUfunction fold;
    CUfunction unfold;
    bool patches;
    folded operands[2]; /* the image, then the weights */
    size_t inner_offset;
    wh_kernel *inner;

    /* The group as it is once folded. */
    wh_group group;
    wh_group producer;
    wh_node node;
    wh_window window;
    wh_node *nodes[WH_MAX_REGISTERS + 1];
    whet_value *values[MAX_OPERANDS];
} stem_kernel;

static bool has_patches(const wh_window *window, const wh_shape *x)
{
    return window->stride[1] == window->size[1] && window->before[1] + window->after[1] == 0 &&
           x->dim[3] % window->size[1] == 0 && x->dim[1] * window->size[1] % 8 == 0;
}

bool wh_is_stem(const wh_group *group)
{
    const char *name = group->nodes[0]->op->name;
    if ((strcmp(name, "conv_forward") != 0 && strcmp(name, "conv_weight_gradient") != 0) ||
        !wh_is_half_image_work(group))
        return false;
    const wh_window *window = group->nodes[0]->attributes;
    const wh_shape *x = &wh_group_operand(group, wh_find_conv_roles(group).x)->shape;
    double folded_size = (double)x->dim[0] * (double)x->dim[2] * 4 *
                         (double)(x->dim[3] + (int64_t)2 * window->before[1] + 2);
    return x->dim[1] <= 4 && window->groups == 1 && window->dilation[1] == 1 &&
           (has_patches(window, x) || (window->stride[1] == 2 && folded_size <= WH_MAX_ELEMENTS));
}

static whet_status move(stem_kernel *kernel, folded *operand, CUfunction function,
                        const wh_launch_context *context)
{
    void *lines = context->addresses[operand->place];
    void *packs = (char *)context->workspace + operand->offset;
    wh_grid grid = {{(unsigned)wh_divide_up(operand->how.count, WH_BLOCK_THREADS), 1, 1},
                    {WH_BLOCK_THREADS, 1},
                    0};
    return wh_jit_launch(kernel->gpu, function, &grid, context,
                         (void *[]){&operand->how, &lines, &packs});
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    stem_kernel *kernel = (stem_kernel *)base;
    void *addresses[MAX_OPERANDS];
    if (kernel->patches)
        return kernel->inner->run(kernel->inner, context);
    memcpy(addresses, context->addresses,
           (size_t)(kernel->group.in_count + kernel->group.out_count) * sizeof(void *));
    for (int i = 0; i < 2; i++) {
        folded *operand = &kernel->operands[i];
        addresses[operand->place] = (char *)context->workspace + operand->offset;
        if (operand->place < kernel->group.in_count)
            WH_TRY(move(kernel, operand, kernel->fold, context));
    }
    WH_TRY(kernel->inner->run(
        kernel->inner, &(wh_launch_context){context->queue, context->lane, addresses,
                                            (char *)context->workspace + kernel->inner_offset}));
    folded *weights = &kernel->operands[1];
    return weights->place < kernel->group.in_count ? WHET_OK
                                                   : move(kernel, weights, kernel->unfold, context);
}

static void release(wh_kernel *base)
{
    stem_kernel *kernel = (stem_kernel *)base;
    if (kernel->inner)
        kernel->inner->release(kernel->inner);
    free(kernel);
}

static void fold_operand(stem_kernel *kernel, folded *operand, int place, int64_t pairs, int before)
{
    whet_value *value = &operand->value;
    *value = *kernel->values[place];
    operand->place = place;
    operand->offset = kernel->inner_offset;
    operand->how = (folding){wh_make_divisor(pairs),
                             (uint32_t)(value->shape.dim[0] * value->shape.dim[2] * pairs),
                             (int)value->shape.dim[3], (int)value->shape.dim[1], before};
    value->shape.dim[1] = kernel->patches ? value->shape.dim[1] * kernel->window.size[1] : 8;
    value->shape.dim[3] = pairs;
    wh_dense_strides(&value->shape, value->layout, value->strides);
    kernel->values[place] = value;
    if (!kernel->patches)
        kernel->inner_offset += wh_align(wh_bytes(value->dtype, &value->shape));
}

static void fold_group(stem_kernel *kernel, const wh_group *group)
{
    const wh_group *producer = wh_producer(group);
    wh_conv_roles roles = wh_find_conv_roles(producer);
    for (int i = 0; i < group->in_count + group->out_count; i++)
        kernel->values[i] = wh_group_operand(group, i);
    wh_window *window = &kernel->window;
    *window = *(const wh_window *)group->nodes[0]->attributes;
    kernel->patches = has_patches(window, &kernel->values[roles.x]->shape);
    int pairs = kernel->patches ? 1 : (window->size[1] + 1) / 2;
    fold_operand(kernel, &kernel->operands[0], roles.x,
                 wh_group_operand(producer, roles.y)->shape.dim[3] + pairs - 1, window->before[1]);
    fold_operand(kernel, &kernel->operands[1], roles.weight, pairs, 0);
    window->size[1] = pairs;
    window->stride[1] = 1;
    window->before[1] = window->after[1] = 0;

    kernel->node = *group->nodes[0];
    kernel->node.attributes = window;
    memcpy(kernel->nodes, group->nodes, (size_t)group->node_count * sizeof(wh_node *));
    kernel->nodes[0] = &kernel->node;
    kernel->group = *group;
    kernel->producer = *producer;
    kernel->group.nodes = kernel->producer.nodes = kernel->nodes;
    kernel->group.in = kernel->producer.in = kernel->values;
    kernel->group.out = kernel->values + group->in_count;
    if (group->producer)
        kernel->group.producer = &kernel->producer;
}

whet_status wh_prepare_stem(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(stem_kernel), run));
    stem_kernel *kernel = (stem_kernel *)*out;
    kernel->base.release = release;
    kernel->gpu = gpu;
    fold_group(kernel, request->group);
    if (!kernel->patches) {
        WH_TRY(wh_jit_function(gpu, "#define FOLDS\n", "fold", &kernel->fold));
        WH_TRY(wh_jit_function(gpu, "#define FOLDS\n", "unfold", &kernel->unfold));
    }
    wh_prepare_request inner = *request;
    inner.group = &kernel->group;
    WH_TRY(wh_gpu_prepare_any(gpu, &inner, &kernel->inner));
    kernel->base.variant = kernel->inner->variant;
    kernel->base.workspace_size = kernel->inner_offset + kernel->inner->workspace_size;
    return WHET_OK;
}
