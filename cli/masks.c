/* What `whet predict` makes of a segmenter's result: a mask, an overlay, and each class's share. */
#include "cli.h"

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
    uint8_t *pixels;
    char paths[2][PATH_MAX];
} canvas;

/* A file's name without its directory and ending. */
static const char *stem_of(const char *path, int *length)
{
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *dot = strrchr(name, '.');
    *length = (int)(dot && dot > name ? (size_t)(dot - name) : strlen(name));
    return name;
}

int check_mask_names(const arguments *given)
{
    json_t *taken = json_object();
    int status = EXIT_DONE;
    for (int i = 1; status == EXIT_DONE && i < given->operand_count; i++) {
        int length;
        const char *stem = stem_of(given->operands[i], &length);
        char name[PATH_MAX];
        snprintf(name, sizeof name, "%.*s", length, stem);
        json_t *other = json_object_get(taken, name);
        if (other && strcmp(given->operands[json_integer_value(other)], given->operands[i]) != 0)
            status = failure(
                "%s and %s would both write %s.mask.png; predict them into different directories",
                given->operands[json_integer_value(other)], given->operands[i], name);
        json_object_set_new_nocheck(taken, name, json_integer(i));
    }
    json_decref(taken);
    return status;
}

static uint8_t channel_of(size_t class, size_t channel)
{
    return (uint8_t)(whet_class_colour(class) >> (16 - 8 * channel));
}

static int write_png(const canvas *art, const char *path, png_uint_32 format,
                     const uint8_t *palette)
{
    png_image png = {.version = PNG_IMAGE_VERSION,
                     .width = (png_uint_32)art->image->width,
                     .height = (png_uint_32)art->image->height,
                     .format = format,
                     .flags = PNG_IMAGE_FLAG_FAST,
                     .colormap_entries = palette ? 256 : 0};
    return png_image_write_to_file(&png, path, 0, art->pixels, 0, palette)
               ? EXIT_DONE
               : failure("cannot write %s: %s", path, png.message);
}

/* The mask holds class numbers: under a palette, or as 16-bit grey when there are too many. */
static int write_files(const canvas *art)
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
    TRY_EXIT(write_png(art, art->paths[0], deep ? PNG_FORMAT_LINEAR_Y : PNG_FORMAT_RGB_COLORMAP,
                       deep ? NULL : palette));
    const uint8_t *photo = art->image->data;
    for (size_t i = 0; i < 3 * art->area; i++)
        art->pixels[i] =
            (uint8_t)((photo[i] + palette[(size_t)art->classes[i / 3] % 256 * 3 + i % 3]) / 2);
    return write_png(art, art->paths[1], PNG_FORMAT_RGB, NULL);
}

static void print_shares(const job *work, canvas *art, const char *path)
{
    json_t *list = json_array();
    for (size_t i = 0; i < art->area; i++)
        art->counts[art->classes[i]]++;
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
    bool wrote = work->given.output != NULL;
    print_ranking(&work->given, path, list, wrote ? art->paths[0] : NULL,
                  wrote ? art->paths[1] : NULL);
}

static int paint(const job *work, const whet_result *result, size_t sample, const char *path,
                 canvas *art)
{
    TRY(whet_result_mask(result, sample, art->image->width, art->image->height, art->classes));
    int length;
    const char *stem = stem_of(path, &length);
    for (int i = 0; work->given.output && i < 2; i++)
        if (snprintf(art->paths[i], PATH_MAX, "%s/%.*s.%s.png", work->given.output, length, stem,
                     i ? "overlay" : "mask") >= PATH_MAX)
            return failure("the path for the mask of %s is too long", path);
    if (work->given.output)
        TRY_EXIT(write_files(art));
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
    art.pixels = calloc(art.area, 3);
    int status = art.classes && art.counts && art.pixels
                     ? paint(work, result, sample, path, &art)
                     : failure("out of memory for the mask of %s", path);
    free(art.classes);
    free(art.counts);
    free(art.pixels);
    return status;
}
