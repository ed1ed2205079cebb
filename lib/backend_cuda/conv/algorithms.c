/* Which of whet's kernels can make a chain's first value, and in what form. */
#include "backend_cuda/conv/conv.h"

#include "backend_cuda/conv/tma.h"

#include <string.h>

enum {
    PACK = 8,
    MAX_TAPS = 49,
    MAX_REACH = 16,
    MAX_THIN_DEPTH = 256,
    MAX_SPREAD_WORK = 2000000000
};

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

static int64_t depth_of(const wh_group *producer)
{
    const wh_window *window = producer->nodes[0]->attributes;
    return producer->in[0]->shape.dim[1] * window->size[0] * window->size[1];
}

/* The largest tiles that still give most multiprocessors one. */
static void choose_tiles(const wh_gpu *gpu, const wh_group *producer, wh_region_form *form)
{
    enum { MAX_SPLITS = 8, LEAST_SHARE = 512 };
    const whet_value *y = producer->out[0];
    int64_t channels = y->shape.dim[1];
    int64_t pixels = wh_shape_count(&y->shape) / channels;
    int64_t enough = gpu->multiprocessors * 2 / 3;
    form->splits = 1;
    form->warpgroups = 2;
    form->columns = channels > 64 ? 128 : channels > 32 ? 64 : 32;
    form->stages = form->columns == 128 ? 3 : 4;
    if (wh_divide_up(pixels, 128) * wh_divide_up(channels, form->columns) >= enough)
        return;
    form->warpgroups = 1;
    form->columns =
        channels > 32 && wh_divide_up(pixels, 64) * wh_divide_up(channels, 64) >= enough ? 64 : 32;
    form->stages = 6;
    int64_t tiles = wh_divide_up(pixels, 64) * wh_divide_up(channels, form->columns);
    while (form->splits < MAX_SPLITS && 2 * tiles * form->splits <= gpu->multiprocessors &&
           depth_of(producer) / form->splits / 2 >= LEAST_SHARE)
        form->splits *= 2;
}

static bool is_pointwise(const wh_window *window)
{
    return window->size[0] * window->size[1] * window->stride[0] * window->stride[1] == 1 &&
           window->before[0] + window->before[1] + window->after[0] + window->after[1] == 0;
}

static wh_source source_of(const wh_group *producer)
{
    return wh_make_source(producer->nodes[0]->attributes, producer->in[0], producer->out[0],
                          !is_forward(producer));
}

/* Its tiles are large, and half of the multiprocessors should get one. Few channels leave most of a
 * tile empty, and only a deep product has time to spare for a tall tile's region. */
static bool suits_bulk(const wh_gpu *gpu, const wh_group *producer, bool tall)
{
    wh_source source = source_of(producer);
    int64_t pixels = wh_shape_count(&producer->out[0]->shape) / source.result_channels;
    int64_t tiles = pixels * wh_divide_up(source.result_channels, 64) / (tall ? 512 : 256);
    int64_t depth = depth_of(producer);
    if (gpu->capability != WH_HOPPER || tiles < gpu->multiprocessors / 2 ||
        !wh_bulk_can_copy(&source))
        return false;
    if (wh_bulk_is_stem(&source))
        return !tall && is_forward(producer) && source.result_channels >= 32;
    if (tall)
        return source.channels >= 32 && source.result_channels >= 128 && depth >= 512;
    return source.channels >= 32 && source.result_channels >= (depth >= 512 ? 32 : 48);
}

bool wh_can_make(const wh_gpu *gpu, const wh_group *producer, wh_maker maker)
{
    if (wh_is_bulk(maker))
        return suits_bulk(gpu, producer, maker == WH_MAKER_BULK_TALL);
    if (maker == WH_MAKER_GEMM) {
        /* A strided gradient is mostly products with zero, which only a small one can afford. */
        wh_source source = source_of(producer);
        bool spread = source.spread_shift[0] || source.spread_shift[1];
        return gpu->capability == WH_HOPPER &&
               (!spread ||
                wh_shape_count(&producer->out[0]->shape) * depth_of(producer) < MAX_SPREAD_WORK);
    }
    int64_t channels = producer->in[0]->shape.dim[1];
    /* Whole tiles of 64 suit the other kernels, so those are not worth a compilation. */
    bool ragged = channels % 64 || producer->out[0]->shape.dim[1] % 64;
    return gpu->capability >= WH_AMPERE && depth_of(producer) <= MAX_THIN_DEPTH && ragged &&
           (is_pointwise(producer->nodes[0]->attributes) ||
            (channels == PACK && is_forward(producer)));
}

static void choose_product(const wh_gpu *gpu, const wh_group *producer, const wh_region *region,
                           wh_region_form *form, wh_source *source)
{
    const whet_value *y = producer->out[0];
    int streams = wh_count_streams(region, *form);
    form->transposed = !is_forward(producer);
    form->pointwise = is_pointwise(producer->nodes[0]->attributes);
    if (wh_is_bulk(form->maker)) {
        wh_choose_bulk_form(gpu, wh_shape_count(&y->shape) / y->shape.dim[1], streams, form,
                            source);
        return;
    }
    if (form->maker == WH_MAKER_THIN) {
        form->slices = (int)wh_divide_up(depth_of(producer), 32);
        form->width = y->shape.dim[1] <= 16 ? PACK / 2 : PACK;
        form->unroll = (streams + region->total_count) * form->width > 2 * PACK ? 2 : 4;
        return;
    }
    choose_tiles(gpu, producer, form);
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
    *source = source_of(producer);
    wh_region_form form = wh_choose_region_form(consumer);
    form.maker = maker;
    form.width = PACK;
    form.dtype = y->dtype;
    form.taps[0] = window->size[0];
    form.taps[1] = window->size[1];
    form.made = 0;
    while (consumer->in[form.made] != y)
        form.made++;
    if (maker >= WH_MAKER_GEMM) {
        choose_product(gpu, producer, consumer->region, &form, source);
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
