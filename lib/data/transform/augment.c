/* Draws each sample's affine map: a random crop, a random zoom or the model's fit, then perhaps
 * flips, turns and a shift. */
#include "data/transform/augment.h"

#include "data/transform/preprocess.h"

#include <math.h>

enum { CROP_ATTEMPTS = 10 };

/* The draws of the stream of turns. */
enum { QUARTERS, FLIP_VERTICAL, ANGLE, SHIFT_X, SHIFT_Y };

static wh_axis_map random_window(int available, int length, int wanted, double draw)
{
    return (wh_axis_map){(int)(draw * (available - length + 1)), length, wanted, 0, wanted};
}

/* torchvision's RandomResizedCrop, with an aspect within 4/3 of the output's. If no window fits,
 * the image is fitted as for prediction. */
static wh_affine random_crop(const whet_preprocessing *preprocessing, int width, int height,
                             double least_area, uint64_t key)
{
    for (uint64_t attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
        uint64_t draws = wh_mix(key, attempt);
        double area =
            (double)width * height * (least_area + (1 - least_area) * wh_uniform(draws, 0));
        double aspect = pow(4.0 / 3, 2 * wh_uniform(draws, 1) - 1) * preprocessing->width /
                        preprocessing->height;
        int across = (int)rint(sqrt(area * aspect));
        int down = (int)rint(sqrt(area / aspect));
        if (across > 0 && across <= width && down > 0 && down <= height)
            return (wh_affine){
                .x = random_window(width, across, preprocessing->width, wh_uniform(draws, 2)),
                .y = random_window(height, down, preprocessing->height, wh_uniform(draws, 3))};
    }
    return wh_fit(preprocessing, width, height);
}

/* The output shows a random part of a larger image, and a smaller one lies anywhere in it. Either
 * may then move by a tenth more, so that objects also meet the edge. */
static wh_axis_map zoomed(const wh_axis_map *fitted, double zoom, int size, uint64_t key)
{
    double scaled = fmax(rint((double)fitted->scaled * zoom), 1);
    double shift = wh_uniform(key, 0) * (scaled - size) +
                   (2 * wh_uniform(key, 1) - 1) * 0.1 * fmin(scaled, size);
    return (wh_axis_map){0, fitted->length, (int64_t)scaled, (int64_t)rint(shift), size};
}

int wh_draw_quarters(const wh_augmentation *augmentation, uint64_t key)
{
    return augmentation->quarter_turns ? (int)(4 * wh_uniform(key, QUARTERS)) : 0;
}

/* The same view, with the whole image as its window. What a rotation or a shift brings in is then
 * the image around the crop, and padding only beyond its edge. */
static wh_axis_map widened(const wh_axis_map *axis, int available, double shift)
{
    double scale = (double)axis->scaled / axis->length;
    return (wh_axis_map){0, available, (int64_t)rint(available * scale),
                         axis->shift + (int64_t)rint(axis->start * scale + shift * axis->size),
                         axis->size};
}

static double either_way(double most, uint64_t key, uint64_t draw)
{
    return most * (2 * wh_uniform(key, draw) - 1);
}

wh_affine wh_add_turns(wh_affine map, const wh_augmentation *augmentation, uint64_t key, int width,
                       int height)
{
    int quarters = wh_draw_quarters(augmentation, key);
    map.transposed = quarters % 2;
    map.flip ^= quarters == 1 || quarters == 2;
    map.flip_vertical =
        (quarters >= 2) != (augmentation->flip_vertical && wh_uniform(key, FLIP_VERTICAL) < 0.5);
    if (augmentation->rotation == 0 && augmentation->shift == 0)
        return map;
    map.angle = either_way(augmentation->rotation, key, ANGLE);
    map.x = widened(&map.x, width, either_way(augmentation->shift, key, SHIFT_X));
    map.y = widened(&map.y, height, either_way(augmentation->shift, key, SHIFT_Y));
    return map;
}

static wh_box turned_size(const wh_augmentation *augmentation, uint64_t key, int width, int height)
{
    return wh_draw_quarters(augmentation, key) % 2 ? (wh_box){0, 0, height, width}
                                                   : (wh_box){0, 0, width, height};
}

wh_affine wh_augment_tile(const wh_augmentation *augmentation, const wh_tile *tile,
                          const whet_preprocessing *preprocessing, int width, int height)
{
    static const double most_zoom = 1.5;
    uint64_t turn_key = wh_mix(tile->key, 4);
    wh_box image = turned_size(augmentation, turn_key, width, height);
    wh_affine fitted = wh_fit(preprocessing, image.width, image.height);
    double zoom = augmentation->random_zoom ? pow(most_zoom, either_way(1, tile->key, 0)) : 1;
    wh_affine map = {.x = zoomed(&fitted.x, zoom, tile->width, wh_mix(tile->key, 1)),
                     .y = zoomed(&fitted.y, zoom, tile->height, wh_mix(tile->key, 2)),
                     .flip = augmentation->random_flip && wh_uniform(tile->key, 3) < 0.5};
    return wh_add_turns(map, augmentation, turn_key, image.width, image.height);
}

wh_affine wh_augment(const wh_augmentation *augmentation, const wh_sample_seed *seed,
                     const whet_preprocessing *preprocessing, int width, int height)
{
    wh_tile whole = {preprocessing->width, preprocessing->height,
                     wh_sample_stream(seed, WH_STREAM_ZOOM)};
    if (augmentation->random_zoom)
        return wh_augment_tile(augmentation, &whole, preprocessing, width, height);
    uint64_t crop_key = wh_sample_stream(seed, WH_STREAM_CROP);
    uint64_t flip_key = wh_stream_key(seed->seed, WH_STREAM_FLIP, seed->epoch);
    uint64_t turn_key = wh_sample_stream(seed, WH_STREAM_TURN);
    wh_box image = turned_size(augmentation, turn_key, width, height);
    wh_affine map = augmentation->random_crop
                        ? random_crop(preprocessing, image.width, image.height,
                                      augmentation->crop_area, crop_key)
                        : wh_fit(preprocessing, image.width, image.height);
    map.flip = augmentation->random_flip && wh_uniform(flip_key, seed->sample) < 0.5;
    return wh_add_turns(map, augmentation, turn_key, image.width, image.height);
}

static wh_axis_map axis_around(double focus, int length, int size, double draw)
{
    int start = (int)floor(focus) - (int)(draw * size);
    return wh_tile_axis(WH_MAX(WH_MIN(start, length - size), 0), length, size);
}

wh_affine wh_augment_around(const wh_augmentation *augmentation, const wh_sample_seed *seed,
                            const whet_preprocessing *preprocessing, wh_point focus,
                            const wh_point *size)
{
    uint64_t key = wh_sample_stream(seed, WH_STREAM_CROP);
    uint64_t turn_key = wh_sample_stream(seed, WH_STREAM_TURN);
    wh_box image = turned_size(augmentation, turn_key, (int)size->x, (int)size->y);
    if (wh_draw_quarters(augmentation, turn_key) % 2)
        focus = (wh_point){focus.y, focus.x};
    wh_affine map = {
        .x = axis_around(focus.x, image.width, preprocessing->width, wh_uniform(key, 0)),
        .y = axis_around(focus.y, image.height, preprocessing->height, wh_uniform(key, 1)),
        .flip = augmentation->random_flip && wh_uniform(key, 2) < 0.5};
    return wh_add_turns(map, augmentation, turn_key, image.width, image.height);
}
