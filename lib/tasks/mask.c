/* Moving masks through an affine map, in both directions, and the colours that show them. */
#include "tasks/mask.h"

#include <math.h>
#include <string.h>

uint32_t whet_class_colour(size_t index)
{
    /* The index's bits go to red, green and blue in turn, from the brightest bit down. */
    uint32_t colour = 0;
    for (int bit = 0; bit < 24; bit++)
        colour |= (uint32_t)(index >> bit & 1) << (23 - bit % 3 * 8 - bit / 3);
    return colour;
}

static bool is_in_window(const wh_axis_map *axis, double position)
{
    return position >= axis->start && position < axis->start + axis->length;
}

static void warp_turned(int32_t *out, const wh_annotation *annotation, const wh_affine *map)
{
    const uint16_t *source = annotation->mask->data;
    wh_source_grid grid = wh_source_grid_of(map);
    for (int y = 0; y < map->y.size; y++) {
        for (int x = 0; x < map->x.size; x++) {
            wh_point from = wh_source_point(&grid, x, y);
            wh_point on_axes = wh_transpose_point(map, from);
            uint16_t value = is_in_window(&map->x, on_axes.x) && is_in_window(&map->y, on_axes.y)
                                 ? source[(ptrdiff_t)from.y * annotation->mask->width + (int)from.x]
                                 : WH_IGNORED;
            *out++ = value == WH_IGNORED ? -1 : annotation->model_classes[value];
        }
    }
}

void wh_warp_mask(int32_t *out, const wh_annotation *annotation, const wh_affine *map)
{
    if (wh_is_turned(map)) {
        warp_turned(out, annotation, map);
        return;
    }
    const uint16_t *source = annotation->mask->data;
    ptrdiff_t stride = annotation->mask->width;
    int width = map->x.size;
    /* The last row holds each output's source column until it is itself written. */
    int32_t *columns = out + (ptrdiff_t)(map->y.size - 1) * width;
    for (int x = 0; x < width; x++)
        columns[x] = wh_source_column(map, x);
    for (int y = 0; y < map->y.size; y++) {
        int row = wh_source_row(map, y);
        for (int x = 0; x < width; x++) {
            uint16_t value =
                row < 0 || columns[x] < 0 ? WH_IGNORED : source[row * stride + columns[x]];
            *out++ = value == WH_IGNORED ? -1 : annotation->model_classes[value];
        }
    }
}

whet_status wh_find_predicted_mask(wh_predicted_mask *mask, const wh_named_tensors *outputs,
                                   size_t sample)
{
    whet_tensor logits;
    whet_tensor best;
    if (outputs->is_stitched) {
        WH_TRY(wh_tensor_named(outputs, "mask", &best));
        *mask =
            (wh_predicted_mask){.best = best.data, .height = best.shape[1], .width = best.shape[2]};
        return WHET_OK;
    }
    bool single_map = outputs->graph && wh_find_output(outputs->graph, "class_mask");
    WH_TRY(wh_tensor_named(outputs, single_map ? "class_logits" : "logits", &logits));
    WH_TRY(wh_tensor_named(outputs, single_map ? "class_mask" : "mask", &best));
    WH_REQUIRE(logits.rank == 4 && logits.dtype == WHET_F32 && logits.memory == WHET_MEMORY_HOST &&
                   best.rank == 3 && best.dtype == WHET_I32 && best.shape[0] == logits.shape[0] &&
                   best.shape[1] == logits.shape[2] && best.shape[2] == logits.shape[3],
               "a mask needs a segmenter's result in host memory");
    WH_REQUIRE(sample < (size_t)logits.shape[0],
               "the batch has %lld samples, so there is no sample %zu", (long long)logits.shape[0],
               sample);
    int64_t first_pixel = (int64_t)sample * logits.shape[2] * logits.shape[3];
    *mask =
        (wh_predicted_mask){.logits = (const float *)logits.data + first_pixel * logits.shape[1],
                            .best = (const int32_t *)best.data + first_pixel,
                            .classes = logits.shape[1],
                            .height = logits.shape[2],
                            .width = logits.shape[3]};
    return WHET_OK;
}

static int32_t likeliest(const wh_predicted_mask *mask, wh_between y, wh_between x)
{
    int64_t width = mask->width;
    int64_t at[] = {y.first * width + x.first, y.first * width + x.second,
                    y.second * width + x.first, y.second * width + x.second};
    if (!mask->logits)
        return mask->best[at[2 * (y.share > 0.5F) + (x.share > 0.5F)]];
    /* A class that wins at all four corners wins between them. */
    int32_t winner = mask->best[at[0]];
    if (winner == mask->best[at[1]] && winner == mask->best[at[2]] && winner == mask->best[at[3]])
        return winner;
    float highest = -INFINITY;
    for (int32_t i = 0; i < mask->classes; i++) {
        float value = wh_interpolate(mask->logits + i * mask->height * width, width, y, x);
        if (value > highest) {
            highest = value;
            winner = i;
        }
    }
    return winner;
}

static bool is_unmoved(const wh_axis_map *axis, int64_t pixels)
{
    return axis->length == pixels && axis->scaled == pixels && axis->size == pixels && !axis->shift;
}

void wh_unwarp_mask(int32_t *out, const wh_predicted_mask *mask, const wh_affine *map)
{
    if (is_unmoved(&map->x, mask->width) && is_unmoved(&map->y, mask->height) && !map->flip) {
        memcpy(out, mask->best, (size_t)(mask->width * mask->height) * sizeof *out);
        return;
    }
    for (int row = map->y.start; row < map->y.start + map->y.length; row++) {
        wh_between y = wh_locate(wh_axis_apply(&map->y, row + 0.5), map->y.size, mask->height);
        for (int column = map->x.start; column < map->x.start + map->x.length; column++) {
            wh_point centre = wh_affine_apply(map, (wh_point){column + 0.5, row + 0.5});
            *out++ = likeliest(mask, y, wh_locate(centre.x, map->x.size, mask->width));
        }
    }
}
