/* Tiles, shared memory and tensor maps for bulk_kernel.cuh. */
#include "backend_cuda/conv/tma.h"

#include <stdlib.h>
#include <string.h>

enum {
    LINE = 128,
    PANEL_BYTES = 64 * LINE,
    SHARED_BYTES = 227 << 10,
    SPARE_BYTES = 1024 + 256, /* for alignment, and barriers */
    LEAST_SLOTS = 3,
    MAX_SLOTS = 8,
    MAX_STEM_PIXELS = 112, /* a box has at most 256 elements of 8 bytes along an axis */
    MAX_CORNER = 127,
    MAX_STRIDE = 8
};

/* The corner of the window that comes first in memory. */
static int lowest_origin(const wh_source *source, int axis)
{
    return source->origin[axis] + WH_MIN(source->step[axis], 0) * (source->taps[axis] - 1);
}

/* How far the last window's corner lies from the image's last pixel. */
static int upper_corner(const wh_source *source, int axis)
{
    return lowest_origin(source, axis) +
           ((int)source->result_size[axis].value - 1) * source->stride[axis] -
           (source->size[axis] - 1);
}

bool wh_bulk_can_copy(const wh_source *source)
{
    bool can = true;
    for (int axis = 0; axis < 2; axis++)
        can = can && !source->spread_shift[axis] && source->stride[axis] <= MAX_STRIDE &&
              (int64_t)abs(source->step[axis]) * (source->taps[axis] - 1) <= MAX_CORNER &&
              abs(lowest_origin(source, axis)) <= MAX_CORNER &&
              abs(upper_corner(source, axis)) <= MAX_CORNER;
    return can;
}

bool wh_bulk_is_stem(const wh_source *source)
{
    return source->channels == 8 && source->step[0] == 1 && source->step[1] == 1 &&
           source->stride[1] == 1 && source->taps[0] <= 8 &&
           (source->taps[1] == 2 || source->taps[1] == 4);
}

int wh_cut_stem(wh_source *source)
{
    int64_t width = source->result_size[1].value;
    int64_t length = wh_divide_up(width, 16 * wh_divide_up(width, MAX_STEM_PIXELS)) * 16;
    source->strips = wh_make_divisor(wh_divide_up(width, length));
    return (int)length;
}

/* Shorter tiles can leave fewer multiprocessors idle in the last turn. */
static int choose_length(int64_t pixels, int64_t takers, int longest)
{
    enum { COST_OF_A_TURN = 24 }; /* in pixels */
    int best = longest;
    int64_t least = INT64_MAX;
    for (int length = longest; 2 * length > longest; length -= 32) {
        int64_t cost = wh_divide_up(pixels, takers * length) * (length + COST_OF_A_TURN);
        best = cost < least ? length : best;
        least = WH_MIN(cost, least);
    }
    return best;
}

void wh_choose_bulk_form(const wh_gpu *gpu, int64_t pixels, int streams, wh_region_form *form,
                         wh_source *source)
{
    bool tall = form->maker == WH_MAKER_BULK_TALL;
    form->columns = source->result_channels > 64 ? 128 : 64;
    form->finishers = tall ? 2 : 4;
    form->stem = wh_bulk_is_stem(source);
    int64_t takers =
        WH_MAX(gpu->multiprocessors / wh_divide_up(source->result_channels, form->columns), 1);
    form->rows = form->stem ? wh_cut_stem(source)
                            : choose_length(pixels, takers * 128 / form->columns, tall ? 192 : 128);
    /* A finisher takes its rows in equal rounds, of as many as its registers can load. */
    int each = form->rows / 4 / form->finishers;
    int most = WH_MAX(WH_MIN((tall ? 18 : 12) / WH_MAX(streams, 1), 8), 1);
    form->unroll = (int)wh_divide_up(each, wh_divide_up(each, most));
    for (int axis = 0; axis < 2; axis++) {
        source->origin[axis] = lowest_origin(source, axis);
        source->step[axis] = abs(source->step[axis]);
    }
}

int64_t wh_plan_bulk(const wh_source *source, wh_region_form form, int64_t pixels,
                     wh_bulk_plan *plan, wh_grid *grid)
{
    int tiles_at_once = 128 / form.columns;
    int taps = source->taps[0] * source->taps[1];
    int64_t slices = form.stem ? wh_divide_up(taps, 8) : taps * wh_divide_up(source->channels, 64);
    int slice_bytes = form.columns / 64 * PANEL_BYTES;
    int image_bytes =
        tiles_at_once * (form.stem ? source->taps[0] * wh_stem_pitch(form.rows) : form.rows * LINE);
    int stage_bytes = 2 * form.rows * LINE;
    int room = SHARED_BYTES - SPARE_BYTES - stage_bytes;
    bool stay = form.stem || slices * slice_bytes <= room - LEAST_SLOTS * image_bytes;
    *plan = (wh_bulk_plan){
        .tiles = (uint32_t)(form.stem ? pixels / source->result_size[1].value * source->strips.value
                                      : wh_divide_up(pixels, form.rows)),
        .slices = form.stem ? 1 : (int)slices,
        .slot_bytes = image_bytes + (stay ? 0 : slice_bytes),
        .staying_bytes = stay ? (int)slices * slice_bytes : 0};
    room -= plan->staying_bytes;
    plan->stages = room - stage_bytes >= (LEAST_SLOTS + 1) * plan->slot_bytes ? 2 : 1;
    room -= (plan->stages - 1) * stage_bytes;
    plan->slots = WH_MIN(room / plan->slot_bytes, MAX_SLOTS);
    *grid = (wh_grid){{(unsigned)wh_divide_up(source->result_channels, form.columns)},
                      {384 + 64 * (unsigned)form.finishers, 1},
                      SHARED_BYTES};
    return wh_divide_up(plan->tiles, tiles_at_once);
}

static whet_status map_boxes(void *map, const void *address, bool swizzled, const int64_t size[3],
                             const cuuint32_t box[3])
{
    CUtensorMap made;
    cuuint64_t sizes[] = {(cuuint64_t)size[0], (cuuint64_t)size[1], (cuuint64_t)size[2]};
    cuuint64_t line = sizes[0] * (swizzled ? 2 : 8);
    WH_CUDA(cuTensorMapEncodeTiled, &made,
            swizzled ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT64, 3,
            (void *)address, sizes, (cuuint64_t[]){line, line * sizes[1]}, box,
            (cuuint32_t[]){1, 1, 1}, CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzled ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    memcpy(map, &made, sizeof made);
    return WHET_OK;
}

whet_status wh_map_lines(void *map, const void *address, const int64_t size[3], int middle,
                         int outer)
{
    return map_boxes(map, address, true, size,
                     (cuuint32_t[]){64, (cuuint32_t)middle, (cuuint32_t)outer});
}

whet_status wh_map_stem(void *map, const wh_source *source, int64_t images, int tile_pixels)
{
    return map_boxes(
        map, source->image, false,
        (int64_t[]){(int64_t)2 * source->size[1], source->size[0], images},
        (cuuint32_t[]){(cuuint32_t)wh_stem_pitch(tile_pixels) / 8, (cuuint32_t)source->taps[0], 1});
}

/* The driver takes every axis innermost first, the corners too. */
static whet_status map_windows(void *map, const wh_source *source, int64_t images, int tile_pixels)
{
    CUtensorMap made;
    cuuint64_t sizes[] = {(cuuint64_t)source->channels, (cuuint64_t)source->size[1],
                          (cuuint64_t)source->size[0], (cuuint64_t)images};
    cuuint64_t pixel = 2 * sizes[0];
    WH_CUDA(cuTensorMapEncodeIm2col, &made, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4,
            (void *)source->image, sizes,
            (cuuint64_t[]){pixel, pixel * sizes[1], pixel * sizes[1] * sizes[2]},
            (int[]){source->origin[1], source->origin[0]},
            (int[]){upper_corner(source, 1), upper_corner(source, 0)}, 64, (cuuint32_t)tile_pixels,
            (cuuint32_t[]){1, (cuuint32_t)source->stride[1], (cuuint32_t)source->stride[0], 1},
            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    memcpy(map, &made, sizeof made);
    return WHET_OK;
}

whet_status wh_map_bulk(const wh_source *source, wh_region_form form, int64_t pixels,
                        wh_bulk_plan *plan)
{
    int64_t images = pixels / source->result_size[0].value / source->result_size[1].value;
    int64_t taps = (int64_t)source->taps[0] * source->taps[1];
    int64_t filters = form.transposed ? source->channels : source->result_channels;
    int64_t channels = form.transposed ? source->result_channels : source->channels;
    WH_TRY(wh_map_lines(
        plan->weights, source->other,
        (int64_t[]){form.stem ? taps * channels : channels, form.stem ? 1 : taps, filters}, 1, 64));
    if (form.pointwise)
        return wh_map_lines(plan->image, source->image, (int64_t[]){source->channels, pixels, 1},
                            form.rows, 1);
    return (form.stem ? wh_map_stem : map_windows)(plan->image, source, images, form.rows);
}
