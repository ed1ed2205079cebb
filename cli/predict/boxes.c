/* What `whet predict` makes of a detector's result: a list of boxes, and a picture of them. */
#include "predict.h"

#include <limits.h>
#include <png.h>
#include <stdlib.h>

static void print_as_json(const char *path, const char *picture, const whet_detection *boxes,
                          size_t count)
{
    json_t *list = json_array();
    for (const whet_detection *found = boxes; found < boxes + count; found++)
        json_array_append_new(list, json_pack("{sI ss sf s[ffff]}", "index",
                                              (json_int_t)found->index, "label", found->label,
                                              "score", found->score, "box", found->box[0],
                                              found->box[1], found->box[2], found->box[3]));
    print_json(json_pack("{so so so*}", "file", json_path(path), "boxes", list, "picture",
                         picture ? json_path(picture) : NULL));
}

static void print_as_text(const char *path, const char *picture, const whet_detection *boxes,
                          size_t count)
{
    print_plain(path);
    if (picture) {
        fputs(" -> ", stdout);
        print_plain(picture);
    }
    for (const whet_detection *found = boxes; found < boxes + count; found++) {
        printf("\n  %.4f  %5.0f %5.0f %5.0f %5.0f  ", found->score, found->box[0], found->box[1],
               found->box[2], found->box[3]);
        print_plain(found->label);
    }
    puts(count ? "" : "\n  no objects");
}

static int write_picture(const job *work, const char *picture, const whet_image *image,
                         const whet_detection *boxes, size_t count)
{
    uint8_t *pixels = calloc((size_t)image->height, 3 * (size_t)image->width);
    if (!pixels)
        return failure("out of memory for %s", picture);
    draw_image(pixels, image, work->model);
    draw_boxes(pixels, image, boxes, count);
    int status = write_png(picture, image, pixels, PNG_FORMAT_RGB, NULL);
    free(pixels);
    return status;
}

static int show(const job *work, const char *path, const whet_image *image,
                const whet_detection *boxes, size_t count)
{
    const arguments *given = &work->given;
    char picture[PATH_MAX];
    if (given->output) {
        TRY_EXIT(prepare_picture_path(picture, given, path, BOXES_PICTURE));
        TRY_EXIT(write_picture(work, picture, image, boxes, count));
    }
    for (size_t i = 0; given->csv && (i < count || i == 0); i++)
        print_csv_box(path, count ? &boxes[i] : NULL);
    if (!given->csv)
        (given->json ? print_as_json : print_as_text)(path, given->output ? picture : NULL, boxes,
                                                      count);
    return EXIT_DONE;
}

int write_boxes(const job *work, const whet_result *result, size_t sample, const char *path,
                const whet_image *image)
{
    const arguments *given = &work->given;
    size_t count;
    TRY(whet_result_boxes(result, sample, image->width, image->height, given->threshold, NULL, 0,
                          &count));
    size_t shown = given->top && (size_t)given->top < count ? (size_t)given->top : count;
    whet_detection *boxes = calloc(shown + 1, sizeof *boxes);
    if (!boxes)
        return failure("out of memory for the boxes of %s", path);
    int status = exit_for(whet_result_boxes(result, sample, image->width, image->height,
                                            given->threshold, boxes, shown, &count));
    if (status == EXIT_DONE)
        status = show(work, path, image, boxes, shown);
    free(boxes);
    return status;
}
