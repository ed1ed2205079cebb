/* Synthetic data sets, which need no files. An image is noisy stripes, each in the colour of one of
 * its classes. For detection, each stripe shrinks to a box. For regression, the image is white from
 * some row on, and each value is a multiple of that row's number. For anomalies, a good image is
 * plain noise, and an anomalous one has a white box. */
#include "core/random.h"
#include "data/dataset.h"
#include "data/decode/decode.h"
#include "tasks/anomaly.h"

#include <stdio.h>

enum { SIDE = 64, STRIPES = 2, MAX_COUNT = 1 << 24, MAX_CLASSES = 4096 };

static int32_t class_of_stripe(const whet_dataset *dataset, uint64_t key, int stripe)
{
    return (int32_t)(wh_mix(key, wh_task_of(dataset->task)->one_label ? 0 : (uint64_t)stripe) %
                     dataset->classes.count);
}

/* It is 12 to 27 pixels wide and high. */
static wh_object object_in_stripe(const whet_dataset *dataset, uint64_t key, int stripe)
{
    uint64_t draws = wh_mix(key, STRIPES + (uint64_t)stripe);
    uint64_t width = 12 + wh_mix(draws, 0) % 16;
    uint64_t height = 12 + wh_mix(draws, 1) % 16;
    uint64_t x = wh_mix(draws, 2) % (SIDE - width);
    uint64_t y = (uint64_t)stripe * SIDE / STRIPES + wh_mix(draws, 3) % (SIDE / STRIPES - height);
    return (wh_object){{(float)x, (float)y, (float)(x + width), (float)(y + height)},
                       (float)(width * height),
                       class_of_stripe(dataset, key, stripe),
                       WHET_BOX_ORDINARY};
}

/* All but the stripe's object is white. */
static void clear_around(uint8_t *pixels, int row, const wh_object *object)
{
    const float *box = object->box;
    for (size_t column = 0; column < SIDE; column++)
        if ((float)row < box[1] || (float)row >= box[3] || (float)column < box[0] ||
            (float)column >= box[2])
            memset(pixels + 3 * column, 255, 3);
}

static int first_white_row(uint64_t key)
{
    return SIDE / 8 + (int)(wh_mix(key, STRIPES) % (3 * SIDE / 4));
}

static whet_status draw_part(const whet_dataset *dataset, const wh_sample *sample,
                             wh_example *example)
{
    WH_TRY(wh_image_create(&example->image, SIDE, SIDE, WHET_PIXEL_GREY, WHET_U8));
    WH_TRY(wh_image_create(&example->mask, SIDE, SIDE, WHET_PIXEL_GREY, WHET_U16));
    wh_object defect = object_in_stripe(dataset, sample->place, 0);
    for (int y = 0; y < SIDE; y++) {
        for (int x = 0; x < SIDE; x++) {
            bool is_defect = wh_labels_of(dataset, sample)[0] == WH_ANOMALOUS &&
                             (float)x >= defect.box[0] && (float)x < defect.box[2] &&
                             (float)y >= defect.box[1] && (float)y < defect.box[3];
            uint64_t noise = wh_mix(wh_mix(sample->place, (uint64_t)y), (uint64_t)x) % 16;
            wh_image_row(example->image, y)[x] = is_defect ? 255 : (uint8_t)(100 + noise);
            wh_mask_row(example->mask, y)[x] = is_defect;
        }
    }
    return WHET_OK;
}

/* Every second validation image is anomalous. */
static whet_status fill_parts(whet_dataset *dataset, size_t count, uint64_t seed)
{
    dataset->read = draw_part;
    for (int i = 0; i < WH_VERDICTS; i++)
        WH_TRY(wh_add_class(dataset, wh_verdict_names[i]));
    for (size_t i = 0; i < count + (count + 3) / 4; i++) {
        wh_sample sample = {.path = "synthetic", .place = wh_mix(seed, i)};
        WH_TRY(wh_add_label(dataset, &sample, i > count && (i - count) % 2));
        if (!WH_PUSH(dataset->splits[i >= count], sample))
            return WHET_OUT_OF_MEMORY;
    }
    return WHET_OK;
}

static whet_status draw(const whet_dataset *dataset, const wh_sample *sample, wh_example *example)
{
    WH_TRY(wh_image_create(&example->image, SIDE, SIDE, WHET_PIXEL_RGB, WHET_U8));
    if (wh_task_of(dataset->task)->masks)
        WH_TRY(wh_image_create(&example->mask, SIDE, SIDE, WHET_PIXEL_GREY, WHET_U16));
    for (int row = 0; row < SIDE; row++) {
        int32_t label = class_of_stripe(dataset, sample->place, row * STRIPES / SIDE);
        uint32_t colour = whet_class_colour((size_t)label);
        for (int i = 0; i < 3 * SIDE; i++)
            wh_image_row(example->image, row)[i] =
                (uint8_t)((colour >> (16 - i % 3 * 8)) ^
                          wh_mix(wh_mix(sample->place, (uint64_t)row), (uint64_t)i) % 16);
        if (sample->object_count)
            clear_around(
                wh_image_row(example->image, row), row,
                &dataset->objects.items[sample->first_object + (size_t)(row * STRIPES / SIDE)]);
        if (wh_predicts_numbers(dataset->task) && row >= first_white_row(sample->place))
            memset(wh_image_row(example->image, row), 255, example->image->row_stride);
        for (int column = 0; example->mask && column < SIDE; column++)
            wh_mask_row(example->mask, row)[column] = (uint16_t)label;
    }
    return WHET_OK;
}

static whet_status add_boxes(whet_dataset *dataset, wh_sample *sample)
{
    sample->width = sample->height = SIDE;
    for (int stripe = 0; stripe < STRIPES; stripe++)
        WH_TRY(wh_add_object(dataset, sample, object_in_stripe(dataset, sample->place, stripe)));
    return WHET_OK;
}

static whet_status fill(whet_dataset *dataset, size_t count, size_t classes, uint64_t seed)
{
    for (size_t i = 0; i < classes; i++) {
        char name[24];
        snprintf(name, sizeof name, "%zu", i);
        WH_TRY(wh_add_class(dataset, name));
    }
    for (size_t i = 0; i < count + (count + 3) / 4; i++) {
        wh_sample sample = {.path = "synthetic", .place = wh_mix(seed, i)};
        bool numbers = wh_predicts_numbers(dataset->task);
        for (int32_t j = 0; numbers && (size_t)j < classes; j++)
            WH_TRY(wh_add_value(dataset, &sample, j, (j + 1.0) * first_white_row(sample.place)));
        for (int stripe = 0; !numbers && stripe < STRIPES; stripe++)
            WH_TRY(wh_add_label(dataset, &sample, class_of_stripe(dataset, sample.place, stripe)));
        if (wh_task_of(dataset->task)->boxes)
            WH_TRY(add_boxes(dataset, &sample));
        if (!WH_PUSH(dataset->splits[i >= count], sample))
            return WHET_OUT_OF_MEMORY;
    }
    return WHET_OK;
}

whet_status whet_dataset_synthetic(whet_dataset **out, whet_task task, size_t count, size_t classes,
                                   uint64_t seed)
{
    WH_CLEAR_OUT(out);
    WH_REQUIRE(wh_is_task(task), "synthetic data needs a task, and %d is none", (int)task);
    WH_REQUIRE(count >= 1 && count <= MAX_COUNT && classes >= 1 && classes <= MAX_CLASSES,
               "synthetic data has 1 to %d images of 1 to %d classes, not %zu of %zu", MAX_COUNT,
               MAX_CLASSES, count, classes);
    WH_REQUIRE(!wh_predicts_numbers(task) || count * classes <= MAX_COUNT,
               "synthetic data has at most %d values in all", MAX_COUNT);
    whet_dataset *dataset;
    WH_NEW(dataset, 1);
    *dataset = (whet_dataset){
        .task = task, .layout = "synthetic", .read = draw, .threads = 1, .mask_size = {SIDE, SIDE}};
    whet_status status = wh_finds_anomalies(task) ? fill_parts(dataset, count, seed)
                                                  : fill(dataset, count, classes, seed);
    if (status == WHET_OK)
        *out = dataset;
    else
        whet_dataset_free(dataset);
    return status;
}
