/* The limits of TMA's tensor maps, and making them. */
#include "backend_cuda/conv/tma.h"

#include "backend_cuda/device/gpu.h"

#include <stdlib.h>

enum {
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

bool wh_tma_can_copy(const wh_source *source)
{
    bool can = true;
    for (int axis = 0; axis < 2; axis++)
        can = can && !source->spread_shift[axis] && source->stride[axis] <= MAX_STRIDE &&
              (int64_t)abs(source->step[axis]) * (source->taps[axis] - 1) <= MAX_CORNER &&
              abs(lowest_origin(source, axis)) <= MAX_CORNER &&
              abs(upper_corner(source, axis)) <= MAX_CORNER;
    return can;
}

void wh_tma_normalise(wh_source *source)
{
    for (int axis = 0; axis < 2; axis++) {
        source->origin[axis] = lowest_origin(source, axis);
        source->step[axis] = abs(source->step[axis]);
    }
}

bool wh_tma_is_stem(const wh_source *source)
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
whet_status wh_map_windows(void *map, const wh_source *source, int64_t images, int tile_pixels)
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
