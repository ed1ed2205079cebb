/* The draws that both sweeps make, and the verdict on a case's comparisons. */
#include "sweep.h"

#include <math.h>

int draw_between(sweep_case *test, int least, int most)
{
    return least + (int)(wh_mix(test->key, test->draws++) % (uint64_t)(most - least + 1));
}

int draw_scaled(sweep_case *test, int least, int most)
{
    return (int)(least * pow((most + 1.0) / least, wh_uniform(test->key, test->draws++)));
}

bool draw_chance(sweep_case *test, int percent)
{
    return draw_between(test, 0, 99) < percent;
}

bool is_on_gpu(const sweep_case *test)
{
    return !test->device->info.host_memory;
}

/* A GPU has its own kernels for 16 bits only, so those are the likelier. */
whet_precision draw_precision(sweep_case *test)
{
    static const whet_precision weighted[] = {
        WHET_PRECISION_FP16, WHET_PRECISION_FP16, WHET_PRECISION_FP16, WHET_PRECISION_FP16,
        WHET_PRECISION_FP16, WHET_PRECISION_BF16, WHET_PRECISION_BF16, WHET_PRECISION_BF16,
        WHET_PRECISION_TF32, WHET_PRECISION_F32};
    whet_precision drawn = DRAW_FROM(test, weighted);
    if (test->settings->precision != WHET_PRECISION_AUTO)
        return test->settings->precision;
    return test->device->info.precisions >> drawn & 1 ? drawn : WHET_PRECISION_F32;
}

image_batch draw_images(sweep_case *test, int least_side, double most_pixels)
{
    int count = draw_scaled(test, 1, 300);
    int kind = draw_between(test, 0, 9);
    int first = kind < 5 ? draw_scaled(test, 17, 400) : draw_scaled(test, 1, kind < 8 ? 16 : 64);
    int second = kind < 2   ? first
                 : kind < 5 ? draw_between(test, first / 2, first * 3 / 2)
                 : kind < 8 ? draw_scaled(test, 1, 16)
                            : draw_scaled(test, 200, 4000);
    bool tall = draw_chance(test, 50);
    image_batch drawn = {count, WH_MAX(tall ? second : first, least_side),
                         WH_MAX(tall ? first : second, least_side)};
    /* Half keep their many images, and half their long side, as far as the budget allows. */
    bool keeps_count = draw_chance(test, 50);
    int *longer = drawn.height > drawn.width ? &drawn.height : &drawn.width;
    int *shorter = longer == &drawn.height ? &drawn.width : &drawn.height;
    int *order[] = {keeps_count ? longer : &drawn.count, shorter,
                    keeps_count ? &drawn.count : longer};
    for (int i = 0; i < 3; i++) {
        double excess = (double)drawn.count * drawn.height * drawn.width / most_pixels;
        /* The two sides share the cut between them. */
        if (keeps_count && i == 0)
            excess = sqrt(excess);
        if (excess > 1)
            *order[i] =
                WH_MAX((int)(*order[i] / excess), order[i] == &drawn.count ? 1 : least_side);
    }
    return drawn;
}

whet_status judge_report(sweep_case *test, const json_t *algorithms, const json_t *failures)
{
    const wh_backend *backend = test->device->backend;
    for (int i = 0; i < MAX_ALGORITHMS && backend->algorithm && backend->algorithm(i); i++)
        test->launches[i] +=
            (int)json_integer_value(json_object_get(algorithms, backend->algorithm(i)));
    const json_t *first = json_array_get(failures, 0);
    if (!first)
        return WHET_OK;
    return WH_FAIL(WHET_INTERNAL_ERROR, "%zu comparisons failed, first %s: error %.2e, limit %.1e",
                   json_array_size(failures), json_string_value(json_object_get(first, "node")),
                   wh_json_get(first, "error"), wh_json_get(first, "limit"));
}
