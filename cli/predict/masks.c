/* What `whet predict` makes of a segmenter's result: a mask, an overlay, each class's share, and
 * its regions. */
#include "predict.h"

#include <limits.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Text shows the largest. JSON has all. */
enum { SHOWN_REGIONS = 10 };

typedef struct canvas {
    const whet_image *image;
    size_t area;
    size_t class_count;
    int32_t *classes;
    size_t *counts;
    float *shares;
    uint8_t *pixels;
    json_t *regions;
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

/* This spoils the mask, by taking its background out. */
static int list_regions(canvas *art, const whet_model *model)
{
    const char *first = whet_model_class_name(model, 0);
    bool has_background = strcasecmp(first, "background") == 0 || strcmp(first, "0") == 0;
    for (size_t i = 0; has_background && i < art->area; i++)
        art->classes[i] = art->classes[i] ? art->classes[i] : -1;
    size_t count;
    TRY(whet_mask_regions(art->classes, art->image->width, art->image->height, NULL, 0, &count));
    whet_region *regions = calloc(count + 1, sizeof *regions);
    art->regions = json_array();
    int status = regions && art->regions
                     ? exit_for(whet_mask_regions(art->classes, art->image->width,
                                                  art->image->height, regions, count, &count))
                     : EXIT_FAILED;
    for (size_t i = 0; status == EXIT_DONE && i < count; i++) {
        const whet_region *own = &regions[i];
        json_array_append_new(art->regions,
                              json_pack("{sI ss sI s[iiii]}", "index", (json_int_t)own->index,
                                        "label", whet_model_class_name(model, own->index), "area",
                                        (json_int_t)own->area, "box", own->box[0], own->box[1],
                                        own->box[2], own->box[3]));
    }
    bool is_whole = regions && art->regions && json_array_size(art->regions) == count;
    free(regions);
    return is_whole ? status : failure("out of memory for a mask's %zu regions", count);
}

static void print_regions(const json_t *regions)
{
    size_t count = json_array_size(regions);
    printf("  %zu region%s%s\n", count, count == 1 ? "" : "s",
           count > SHOWN_REGIONS ? "; the largest (--json lists all):"
           : count               ? ":"
                                 : "");
    for (size_t i = 0; i < count && i < SHOWN_REGIONS; i++) {
        const json_t *region = json_array_get(regions, i);
        printf("  %9.0f pixels in", number_in(region, "area"));
        for (size_t j = 0; j < 4; j++)
            printf(" %5.0f", json_number_value(json_array_get(json_object_get(region, "box"), j)));
        fputs("  ", stdout);
        print_plain(text_in(region, "label"));
        putchar('\n');
    }
}

static void print_shares(const job *work, canvas *art, const char *path)
{
    json_t *list = json_array();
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
    if (work->given.csv) {
        print_csv_classes(work, path, list, art->shares, mask, overlay);
        end_csv_classes(NULL, NULL);
    } else if (work->given.json) {
        print_json(json_pack("{so sO so* so* sO}", "file", json_path(path), "top", list, "mask",
                             mask ? json_path(mask) : NULL, "overlay",
                             overlay ? json_path(overlay) : NULL, "regions", art->regions));
    } else {
        print_plain(path);
        fputs(mask ? " -> " : "", stdout);
        print_plain(mask ? mask : "");
        print_ranking(list);
        print_regions(art->regions);
    }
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
    for (size_t i = 0; i < art->area; i++)
        art->counts[art->classes[i]]++;
    if (!work->given.csv)
        TRY_EXIT(list_regions(art, work->model));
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
    json_decref(art.regions);
    free(art.classes);
    free(art.counts);
    free(art.shares);
    free(art.pixels);
    return status;
}
