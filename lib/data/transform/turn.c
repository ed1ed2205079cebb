/* An antialiased resize is fast only along the source's own axes. So a turned map first resizes the
 * part that it shows, and then turns that: by moving pixels, or for a rotation bilinearly. */
#include "data/transform/turn.h"

#include <string.h>

/* Of the resized part, on both sides of an axis, so that it covers the output's rotated corners. */
static int margin_of(const wh_affine *map, int size, int other)
{
    double extent = size * fabs(cos(map->angle)) + other * fabs(sin(map->angle));
    return map->angle == 0 ? 0 : (int)ceil(fmax(extent - size, 0) / 2) + 1;
}

/* Widens the output of one axis by a margin. Returns the axis from that output to the old one. */
static wh_axis_map add_margin(wh_axis_map *axis, int margin)
{
    int size = axis->size;
    axis->shift -= margin;
    axis->size += 2 * margin;
    return (wh_axis_map){0, axis->size, axis->size, margin, size};
}

static inline void move_pixels(char *out, const whet_image *part, const wh_affine *turn,
                               size_t size)
{
    wh_source_grid grid = wh_source_grid_of(turn);
    ptrdiff_t step = (ptrdiff_t)grid.across.y * (ptrdiff_t)part->row_stride +
                     (ptrdiff_t)grid.across.x * (ptrdiff_t)size;
    for (int y = 0; y < turn->y.size; y++) {
        wh_point first = wh_source_point(&grid, 0, y);
        const uint8_t *from = wh_image_row(part, (int)first.y) + (size_t)first.x * size;
        for (ptrdiff_t x = 0; x < turn->x.size; x++, out += size)
            memcpy(out, from + x * step, size);
    }
}

static inline float sample_at(const whet_image *part, whet_dtype dtype, ptrdiff_t index)
{
    return dtype == WHET_U8 ? (float)((const uint8_t *)part->data)[index]
                            : ((const float *)part->data)[index];
}

/* The margin keeps all four neighbours inside the part. */
static inline void rotate_pixels(void *out, whet_dtype dtype, const whet_image *part,
                                 const wh_affine *turn)
{
    wh_source_grid grid = wh_source_grid_of(turn);
    ptrdiff_t channels = wh_channel_count(part->format);
    ptrdiff_t row = part->width * channels;
    size_t written = 0;
    for (int y = 0; y < turn->y.size; y++) {
        for (int x = 0; x < turn->x.size; x++) {
            wh_point from = wh_source_point(&grid, x, y);
            int left = (int)(from.x - 0.5);
            int top = (int)(from.y - 0.5);
            float across = (float)(from.x - 0.5 - left);
            float down = (float)(from.y - 0.5 - top);
            for (ptrdiff_t i = 0, at = top * row + left * channels; i < channels; i++, at++) {
                float upper = sample_at(part, dtype, at);
                float lower = sample_at(part, dtype, at + row);
                upper += across * (sample_at(part, dtype, at + channels) - upper);
                lower += across * (sample_at(part, dtype, at + row + channels) - lower);
                float value = upper + down * (lower - upper);
                if (dtype == WHET_U8)
                    ((uint8_t *)out)[written++] = (uint8_t)(value + 0.5F);
                else
                    ((float *)out)[written++] = value;
            }
        }
    }
}

static void turn_pixels(void *out, const whet_image *part, const wh_affine *turn)
{
    if (turn->angle == 0)
        move_pixels(out, part, turn, wh_pixel_size(part));
    else if (part->dtype == WHET_U8)
        rotate_pixels(out, WHET_U8, part, turn);
    else
        rotate_pixels(out, WHET_F32, part, turn);
}

static whet_status resize(void *out, whet_dtype dtype, const whet_image *image,
                          const wh_affine *map, whet_preprocessing output, wh_scratch *scratch)
{
    output.width = map->x.size;
    output.height = map->y.size;
    return wh_resample(out, dtype, image, map, &output, scratch);
}

whet_status wh_warp_image(void *out, whet_dtype dtype, const whet_image *image,
                          const wh_affine *map, const whet_preprocessing *preprocessing,
                          wh_scratch *scratch)
{
    if (!wh_is_turned(map))
        return resize(out, dtype, image, map, *preprocessing, scratch);
    wh_affine straight = {.x = map->x, .y = map->y};
    wh_affine turn = *map;
    turn.x = add_margin(&straight.x, margin_of(map, map->x.size, map->y.size));
    turn.y = add_margin(&straight.y, margin_of(map, map->y.size, map->x.size));
    if (map->transposed)
        straight = (wh_affine){.x = straight.y, .y = straight.x};
    whet_image *part;
    WH_TRY(
        wh_image_create(&part, straight.x.size, straight.y.size, preprocessing->channels, dtype));
    whet_status status =
        resize(wh_image_row(part, 0), dtype, image, &straight, *preprocessing, scratch);
    if (status == WHET_OK)
        turn_pixels(out, part, &turn);
    whet_image_free(part);
    return status;
}
