/* What `whet predict` makes of a segmenter's result: a mask, an overlay, and each class's share. */
#include "predict.h"

#include <limits.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>

typedef struct canvas {
    const whet_image *image;
    size_t area;
    size_t class_count;
    int32_t *classes;
    size_t *counts;
    float *shares;
    uint8_t *pixels;
    char paths[2][PATH_MAX];
} canvas;

static uint8_t channel_of(size_t class, size_t channel)
{
    return (uint8_t)(whet_class_colour(class) >> (16 - 8 * channel));
}

/* The mask holds class numbers: under a palette, or as 16-bit grey when there are too many. */
static int write_files(const canvas *art, const whet_model *model)
{
    uint8_t palette[3 * 256];
    bool deep = art->class_count > 256;
    for (size_t i = 0; i < COUNT(palette); i++)
        palette[i] = channel_of(i / 3, i % 3);
    for (size_t i = 0; i < art->area; i++) {
        if (deep)
            ((uint16_t *)art->pixels)[i] = (uint16_t)art->classes[i];
        else
            art->pixels[i] = (uint8_t)art->classes[i];
    }
    TRY_EXIT(write_png(art->paths[0], art->image, art->pixels,
                       deep ? PNG_FORMAT_LINEAR_Y : PNG_FORMAT_RGB_COLORMAP,
                       deep ? NULL : palette));
    draw_image(art->pixels, art->image, model);
    for (size_t i = 0; i < 3 * art->area; i++)
        art->pixels[i] =
            (uint8_t)((art->pixels[i] + palette[(size_t)art->classes[i / 3] % 256 * 3 + i % 3]) /
                      2);
    return write_png(art->paths[1], art->image, art->pixels, PNG_FORMAT_RGB, NULL);
}

static void print_shares(const job *work, canvas *art, const char *path)
{
    json_t *list = json_array();
    for (size_t i = 0; i < art->area; i++)
        art->counts[art->classes[i]]++;
    for (size_t i = 0; i < art->class_count; i++)
        art->shares[i] = (float)((double)art->counts[i] / (double)art->area);
    for (size_t left = art->area; left > 0;) {
        size_t largest = 0;
        for (size_t i = 0; i < art->class_count; i++)
            largest = art->counts[i] > art->counts[largest] ? i : largest;
        json_array_append_new(list, json_pack("{sI ss sf}", "index", (json_int_t)largest, "label",
                                              whet_model_class_name(work->model, largest), "score",
                                              (double)art->counts[largest] / (double)art->area));
        left -= art->counts[largest];
        art->counts[largest] = 0;
        if (json_array_size(list) == (size_t)work->given.top)
            break;
    }
    const char *mask = work->given.output ? art->paths[0] : NULL;
    const char *overlay = work->given.output ? art->paths[1] : NULL;
    if (work->given.csv)
        print_csv_classes(work, path, list, art->shares, mask, overlay);
    else
        print_ranking(&work->given, path, json_incref(list), mask, overlay);
    json_decref(list);
}

static int paint(const job *work, const whet_result *result, size_t sample, const char *path,
                 canvas *art)
{
    TRY(whet_result_mask(result, sample, art->image->width, art->image->height, art->classes));
    if (work->given.output) {
        TRY_EXIT(prepare_picture_path(art->paths[0], &work->given, path, MASK_PICTURE));
        TRY_EXIT(prepare_picture_path(art->paths[1], &work->given, path, OVERLAY_PICTURE));
        TRY_EXIT(write_files(art, work->model));
    }
    print_shares(work, art, path);
    return EXIT_DONE;
}

int write_mask(const job *work, const whet_result *result, size_t sample, const char *path,
               const whet_image *image)
{
    canvas art = {.image = image,
                  .area = (size_t)image->width * (size_t)image->height,
                  .class_count = whet_model_class_count(work->model)};
    art.classes = calloc(art.area, sizeof *art.classes);
    art.counts = calloc(art.class_count, sizeof *art.counts);
    art.shares = calloc(art.class_count, sizeof *art.shares);
    art.pixels = calloc(art.area, 3);
    int status = art.classes && art.counts && art.shares && art.pixels
                     ? paint(work, result, sample, path, &art)
                     : failure("out of memory for the mask of %s", path);
    free(art.classes);
    free(art.counts);
    free(art.shares);
    free(art.pixels);
    return status;
}
