/* What `whet predict` makes of an anomaly detector's result: a score, a verdict and a heat map. */
#include "predict.h"

#include <limits.h>
#include <png.h>
#include <stdlib.h>

/* The colours follow the threshold, so pictures can be compared: it is orange. */
static int write_picture(const job *work, const whet_result *result, size_t sample,
                         const char *picture, const whet_image *image, float threshold)
{
    size_t area = (size_t)image->width * (size_t)image->height;
    float *heat = calloc(area, sizeof *heat);
    uint8_t *pixels = calloc(area, 3);
    int status =
        heat && pixels
            ? exit_for(whet_result_heat_map(result, sample, image->width, image->height, heat))
            : failure("out of memory for %s", picture);
    if (status == EXIT_DONE) {
        draw_image(pixels, image, work->model);
        draw_heat(pixels, heat, area, 0.75F * threshold, 1.25F * threshold);
        status = write_png(picture, image, pixels, PNG_FORMAT_RGB, NULL);
    }
    free(heat);
    free(pixels);
    return status;
}

int write_verdict(const job *work, const whet_result *result, size_t sample, const char *path,
                  const whet_image *image)
{
    const arguments *given = &work->given;
    whet_anomaly found;
    char picture[PATH_MAX];
    TRY(whet_result_anomaly(result, sample, &found));
    if (given->threshold >= 0) {
        found.threshold = (float)given->threshold;
        found.anomalous = found.score > found.threshold;
    }
    if (given->output) {
        TRY_EXIT(prepare_picture_path(picture, given, path, HEAT_PICTURE));
        TRY_EXIT(write_picture(work, result, sample, picture, image, found.threshold));
    }
    if (given->csv) {
        print_csv_numbers(path, (float[]){found.score, found.anomalous}, 2);
    } else if (given->json) {
        print_json(json_pack("{so sf sb so*}", "file", json_path(path), "score", found.score,
                             "anomalous", found.anomalous, "picture",
                             given->output ? json_path(picture) : NULL));
    } else {
        printf("%.4f  %-9s  ", found.score, found.anomalous ? "anomalous" : "good");
        print_plain(path);
        if (given->output) {
            fputs(" -> ", stdout);
            print_plain(picture);
        }
        putchar('\n');
    }
    return EXIT_DONE;
}
