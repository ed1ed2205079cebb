/* Which of whet's kernels can make a chain's first value, and in what form. */
#include "backend_cuda/chain.h"

#include <string.h>

enum { PACK = 8, MAX_TAPS = 49, MAX_REACH = 16, MAX_THIN_DEPTH = 256, AMPERE = 80, HOPPER = 90 };

static bool is_op(const wh_group *group, const char *name)
{
    return strcmp(group->nodes[0]->op->name, name) == 0;
}

static bool is_forward(const wh_group *group)
{
    return is_op(group, "conv_forward");
}

bool wh_is_half_image_work(const wh_group *group)
{
    return wh_is_half(group->out[0]->dtype) && group->out[0]->layout == WHET_LAYOUT_CHANNELS_LAST &&
           group->out[0]->shape.rank == 4;
}

static bool fits_registers(const wh_window *window)
{
    return window->size[0] * window->size[1] <= MAX_TAPS && window->size[1] <= 7 &&
           (window->size[1] - 1) * window->dilation[1] + window->stride[1] <= MAX_REACH;
}

bool wh_is_depthwise(const wh_group *group)
{
    const wh_window *window = group->nodes[0]->attributes;
    wh_conv_roles roles = wh_find_conv_roles(group);
    return window->groups % PACK == 0 &&
           window->groups == wh_group_operand(group, roles.x)->shape.dim[1] &&
           window->groups == wh_group_operand(group, roles.y)->shape.dim[1] &&
           fits_registers(window);
}

wh_maker wh_find_maker(const wh_group *producer)
{
    bool forward = is_forward(producer);
    bool pool = is_op(producer, "max_pool_gradient");
    if (!(forward || pool || is_op(producer, "conv_input_gradient")) ||
        !wh_is_half_image_work(producer) || producer->out[0]->shape.dim[1] % PACK)
        return WH_MAKER_NONE;
    const wh_window *window = producer->nodes[0]->attributes;
    if (!forward && WH_MAX(window->stride[0], window->stride[1]) > 2)
        return WH_MAKER_NONE;
    if (!pool && window->groups == 1)
        return producer->in[0]->shape.dim[1] % PACK == 0 || wh_is_stem(producer) ? WH_MAKER_GEMM
                                                                                 : WH_MAKER_NONE;
    bool evenly_spread =
        forward || (window->stride[0] == window->stride[1] &&
                    (window->stride[0] == 1 || window->dilation[0] * window->dilation[1] == 1));
    if (!evenly_spread || !fits_registers(window))
        return WH_MAKER_NONE;
    if (pool)
        return WH_MAKER_POOL_GRADIENT;
    return wh_is_depthwise(producer) ? WH_MAKER_DEPTHWISE : WH_MAKER_NONE;
}

/* A thread keeps its channels, so it can only reduce over pixels: all of them, or a gather's
 * those of one image. */
bool wh_gpu_chains(const wh_group *producer, const wh_group *consumer)
{
    const wh_region *region = consumer->region;
    wh_maker maker = wh_find_maker(producer);
    unsigned pixels = (1U << (region->rank - 1)) - 1;
    bool reduces_well = !region->total_count || region->reduced == pixels ||
                        (maker != WH_MAKER_GEMM && region->reduced == (pixels & ~1U) &&
                         region->size[0] == producer->out[0]->shape.dim[0]);
    return maker != WH_MAKER_NONE && reduces_well && wh_packs_fit(consumer, PACK);
}

/* The largest tiles that still give most multiprocessors one. */
static void choose_tiles(const wh_gpu *gpu, const whet_value *y, wh_region_form *form)
{
    int64_t channels = y->shape.dim[1];
    int64_t pixels = wh_shape_count(&y->shape) / channels;
    int64_t enough = gpu->multiprocessors * 2 / 3;
    form->warpgroups = 2;
    form->columns = channels > 64 ? 128 : channels > 32 ? 64 : 32;
    form->stages = form->columns == 128 ? 3 : 4;
    if (wh_divide_up(pixels, 128) * wh_divide_up(channels, form->columns) >= enough)
        return;
    form->warpgroups = 1;
    form->columns =
        channels > 32 && wh_divide_up(pixels, 64) * wh_divide_up(channels, 64) >= enough ? 64 : 32;
    form->stages = 6;
}

static bool is_pointwise(const wh_window *window)
{
    return window->size[0] * window->size[1] * window->stride[0] * window->stride[1] == 1 &&
           window->before[0] + window->before[1] + window->after[0] + window->after[1] == 0;
}

static int64_t depth_of(const wh_group *producer)
{
    const wh_window *window = producer->nodes[0]->attributes;
    return producer->in[0]->shape.dim[1] * window->size[0] * window->size[1];
}

bool wh_can_make(const wh_gpu *gpu, const wh_group *producer, wh_maker maker)
{
    if (maker != WH_MAKER_THIN)
        return maker != WH_MAKER_GEMM || gpu->capability == HOPPER;
    int64_t channels = producer->in[0]->shape.dim[1];
    /* Whole tiles of 64 suit the other kernels, so those are not worth a compilation. */
    bool ragged = channels % 64 || producer->out[0]->shape.dim[1] % 64;
    return gpu->capability >= AMPERE && depth_of(producer) <= MAX_THIN_DEPTH && ragged &&
           (is_pointwise(producer->nodes[0]->attributes) ||
            (channels == PACK && is_forward(producer)));
}

static void choose_product(const wh_gpu *gpu, const wh_group *producer, const wh_region *region,
                           wh_region_form *form)
{
    const whet_value *y = producer->out[0];
    int streams = wh_count_streams(region, *form);
    form->transposed = !is_forward(producer);
    form->pointwise = is_pointwise(producer->nodes[0]->attributes);
    if (form->maker == WH_MAKER_THIN) {
        form->slices = (int)wh_divide_up(depth_of(producer), 32);
        form->width = y->shape.dim[1] <= 16 ? PACK / 2 : PACK;
        form->unroll = (streams + region->total_count) * form->width > 2 * PACK ? 2 : 4;
        return;
    }
    choose_tiles(gpu, y, form);
    /* A short product waits mostly in its epilogue, which a third block hides if it fits. */
    bool light = region->load_count <= 3 && (region->total_count == 0 || form->columns == 32);
    form->resident =
        form->warpgroups == 2 && form->columns <= 64 && depth_of(producer) <= 192 && light ? 3 : 2;
    form->stages = form->resident == 3 ? 3 : form->stages;
    form->unroll = WH_MIN(streams > 1 ? 2 : 4, form->columns / 16);
}

wh_region_form wh_choose_chain_form(const wh_gpu *gpu, const wh_group *producer,
                                    const wh_group *consumer, wh_maker maker, wh_source *source)
{
    const wh_window *window = producer->nodes[0]->attributes;
    const whet_value *y = producer->out[0];
    *source = wh_make_source(window, producer->in[0], y, !is_forward(producer));
    wh_region_form form = wh_choose_region_form(consumer);
    form.maker = maker;
    form.width = PACK;
    form.dtype = y->dtype;
    form.taps[0] = window->size[0];
    form.taps[1] = window->size[1];
    form.made = 0;
    while (consumer->in[form.made] != y)
        form.made++;
    if (maker == WH_MAKER_GEMM || maker == WH_MAKER_THIN) {
        choose_product(gpu, producer, consumer->region, &form);
        return form;
    }
    form.spread = 1 + source->spread_shift[0];
    form.stride = source->stride[1];
    form.origin = source->origin[1];
    form.step = source->step[1];
    form.width = PACK / 2;
    form.unroll = wh_cut_strips(source);
    return form;
}
