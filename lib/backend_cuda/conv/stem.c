/* Describes a folded stem, and launches the copies that fold its operands. */
#include "backend_cuda/conv/stem.h"

typedef struct stem_kernel {
    wh_kernel base;
    wh_kernel *inner;
    int in_count;
    int address_count;
    wh_folded_operand operands[2];
    wh_jit_kernel fold;
    wh_jit_kernel unfold;
    size_t folded_size;
} stem_kernel;

static bool has_patches(const wh_window *window)
{
    bool tiles = window->size[0] * window->size[1] > 1;
    for (int axis = 0; axis < 2; axis++)
        tiles &= window->stride[axis] == window->size[axis] && window->dilation[axis] == 1 &&
                 window->before[axis] + window->after[axis] == 0;
    return tiles;
}

static bool is_stem(const wh_group *group)
{
    wh_opcode code = wh_opcode_of(group);
    if ((code != WH_OP_CONV_FORWARD && code != WH_OP_CONV_WEIGHT_GRADIENT) ||
        !wh_makes_half_image(group))
        return false;
    const wh_window *window = group->nodes[0]->attributes;
    const wh_shape *x = &wh_group_operand(group, wh_find_conv_roles(group).x)->shape;
    double folded_size = (double)x->dim[0] * (double)x->dim[2] * 4 *
                         (double)(x->dim[3] + (int64_t)2 * window->before[1] + 2);
    return x->dim[1] <= 4 && window->groups == 1 && window->dilation[1] == 1 &&
           (has_patches(window) || window->stride[1] == 2) && folded_size <= WH_MAX_ELEMENTS;
}

/* `columns` is the width once folded. */
static void fold_operand(wh_folded_stem *stem, int index, int place, int64_t columns, int before)
{
    whet_value *value = &stem->folded_values[index];
    *value = *stem->values[place];
    value->constant = false;
    stem->values[place] = value;
    int64_t *dim = value->shape.dim;
    const int *size = stem->window.size;
    int64_t rows = stem->has_patches ? dim[2] / size[0] : dim[2];
    int64_t packs = stem->has_patches ? wh_divide_up(dim[1] * size[0] * size[1], WH_PACK) : 1;
    wh_folding how = {.count = (uint32_t)(dim[0] * rows * columns * packs),
                      .columns = wh_make_divisor(columns),
                      .width = (int)dim[3],
                      .channels = (int)dim[1],
                      .before = before,
                      .height = (int)dim[2],
                      .patch_height = size[0],
                      .rows = wh_make_divisor(rows),
                      .patch_line = wh_make_divisor(dim[1] * size[1]),
                      .patch_packs = wh_make_divisor(packs)};
    stem->operands[index] = (wh_folded_operand){place, stem->folded_size, how};
    value->shape = WH_SHAPE(dim[0], packs * WH_PACK, rows, columns);
    wh_dense_strides(&value->shape, value->layout, value->strides);
    stem->folded_size += wh_align(wh_bytes(value->dtype, &value->shape));
}

bool wh_fold_stem(wh_folded_stem *stem, const wh_group *group)
{
    const wh_group *producer = wh_producer(group);
    if (!is_stem(producer))
        return false;
    wh_conv_roles roles = wh_find_conv_roles(producer);
    *stem = (wh_folded_stem){*group, .producer = *producer, .node = *group->nodes[0],
                             .window = *(const wh_window *)group->nodes[0]->attributes};
    for (int i = 0; i < group->in_count + group->out_count; i++)
        stem->values[i] = wh_group_operand(group, i);
    wh_window *window = &stem->window;
    stem->has_patches = has_patches(window);
    int pairs = stem->has_patches ? 1 : (window->size[1] + 1) / 2;
    int64_t width = wh_group_operand(producer, roles.y)->shape.dim[3];
    fold_operand(stem, 0, roles.x, width + pairs - 1, window->before[1]);
    fold_operand(stem, 1, roles.weight, pairs, 0);
    if (stem->has_patches)
        window->size[0] = window->stride[0] = 1;
    window->size[1] = pairs;
    window->stride[1] = 1;
    window->before[1] = window->after[1] = 0;

    stem->node.attributes = window;
    memcpy(stem->nodes, group->nodes, (size_t)group->node_count * sizeof(wh_node *));
    stem->nodes[0] = &stem->node;
    stem->group.nodes = stem->producer.nodes = stem->nodes;
    stem->group.in = stem->producer.in = stem->values;
    stem->group.out = stem->values + group->in_count;
    if (group->producer)
        stem->group.producer = &stem->producer;
    return true;
}

static bool folds_weights(const stem_kernel *kernel)
{
    return kernel->operands[1].place < kernel->in_count;
}

/* Inputs are folded first. A weight gradient is unfolded afterwards. */
static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    stem_kernel *kernel = (stem_kernel *)base;
    void *addresses[WH_MAX_REGION_OPERANDS];
    memcpy(addresses, context->addresses, (size_t)kernel->address_count * sizeof(void *));
    for (int i = 0; i < 2; i++) {
        wh_folded_operand *operand = &kernel->operands[i];
        operand->how.lines = addresses[operand->place];
        operand->how.packs = addresses[operand->place] =
            (char *)context->workspace + operand->offset;
    }
    void *foldings[] = {&kernel->operands[0].how, &kernel->operands[1].how};
    WH_TRY(wh_jit_launch(&kernel->fold, context, foldings));
    WH_TRY(kernel->inner->run(
        kernel->inner, &(wh_launch_context){context->queue, context->lane, addresses,
                                            (char *)context->workspace + kernel->folded_size}));
    return folds_weights(kernel) ? WHET_OK : wh_jit_launch(&kernel->unfold, context, &foldings[1]);
}

static void release(wh_kernel *base)
{
    stem_kernel *kernel = (stem_kernel *)base;
    kernel->inner->release(kernel->inner);
    free(kernel);
}

static const char *definitions_of(const wh_folded_stem *stem)
{
    return stem->has_patches ? "#define FOLDS PATCHES\n" : "#define FOLDS PAIRS\n";
}

whet_status wh_wrap_stem(wh_gpu *gpu, const wh_folded_stem *stem, wh_kernel **kernel)
{
    wh_kernel *outer;
    WH_TRY(wh_kernel_create(&outer, sizeof(stem_kernel), run));
    stem_kernel *made = (stem_kernel *)outer;
    made->inner = *kernel;
    *kernel = outer;
    outer->release = release;
    outer->algorithm = made->inner->algorithm;
    outer->workspace_size = stem->folded_size + made->inner->workspace_size;
    made->in_count = stem->group.in_count;
    made->address_count = stem->group.in_count + stem->group.out_count;
    made->folded_size = stem->folded_size;
    memcpy(made->operands, stem->operands, sizeof made->operands);
    CUmodule module;
    WH_TRY(wh_jit_module(gpu, definitions_of(stem), &module));
    wh_grid grid = {{wh_divide_up(stem->operands[1].how.count, WH_BLOCK_THREADS), 1, 1},
                    .threads = {WH_BLOCK_THREADS, 1}};
    if (!folds_weights(made)) {
        WH_TRY(wh_jit_prepare(&made->unfold, gpu, module, "unfold", grid));
        grid.blocks[0] = 0;
    }
    grid.blocks[0] += wh_divide_up(stem->operands[0].how.count, WH_BLOCK_THREADS);
    return wh_jit_prepare(&made->fold, gpu, module, "fold", grid);
}

void wh_list_stem_source(const wh_folded_stem *stem, wh_jit_batch *batch)
{
    wh_jit_batch_add(batch, definitions_of(stem));
}
