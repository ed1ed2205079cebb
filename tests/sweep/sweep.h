/* The sweeps test shapes that nobody picked. Each case is drawn from a seed and its index alone, so
 * any one of them can be run again by itself. */
#ifndef WH_TESTS_SWEEP_SWEEP_H
#define WH_TESTS_SWEEP_SWEEP_H

#include "runtime/device.h"
#include "support.h"

enum { MAX_ALGORITHMS = 16 };

typedef struct sweep_settings {
    const char *device;
    whet_precision precision; /* AUTO: drawn for each case */
    bool launch_only;         /* no result is looked at, and so cases can be as large as on a GPU */
} sweep_settings;

typedef struct sweep_case {
    const sweep_settings *settings;
    whet_device *device; /* the worker's own, with the default options */
    uint64_t key;
    uint64_t draws;
    /* These are shared with the process that reports. The description is written before the case
     * runs, so that it is there after a crash. */
    char description[512];
    int launches[MAX_ALGORITHMS]; /* that were compared, by the backend's algorithms */
    bool overflowed;              /* fp16 did, whet said so, and the case ran in bf16 instead */
} sweep_case;

/* Each gives a failure for a wrong result too, and leaves the cause in whet_last_error. */
whet_status sweep_model(sweep_case *test);
whet_status sweep_convolution(sweep_case *test);

/* ---- In draw.c ---- */

int draw_between(sweep_case *test, int least, int most);
/* Each doubling is as likely as any other. */
int draw_scaled(sweep_case *test, int least, int most);
bool draw_chance(sweep_case *test, int percent);
#define DRAW_FROM(test, array) ((array)[draw_between(test, 0, (int)WH_COUNT(array) - 1)])

whet_precision draw_precision(sweep_case *test);

typedef struct image_batch {
    int count;
    int height;
    int width;
} image_batch;

/* From 1 to 300 images: ordinary, tiny, very wide or very tall. They are scaled down to about
 * `most_pixels` in all, but no side to below `least_side`. */
image_batch draw_images(sweep_case *test, int least_side, double most_pixels);

bool is_on_gpu(const sweep_case *test);

/* Adds a check's counts of launches to the case, and makes its first failure an error. */
whet_status judge_report(sweep_case *test, const json_t *algorithms, const json_t *failures);

#endif
