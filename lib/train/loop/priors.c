/* Starts a new U-Net at each class's share of the pixels, as RetinaNet starts its
 * classes. From even odds, most of a short run would go to learning that defects are rare, and
 * until then the background's small errors swamp the Dice loss. */
#include "heads.h"
#include "train/loop/run.h"

#include <math.h>

/* A class that starts lower takes too long to rise. */
static const double least_share = 0.01;

/* Masks from callbacks have not been counted, so a few are read. */
static whet_status count_some(double *pixels, const whet_dataset *data)
{
    enum { MASKS = 8 };
    const wh_sample_list *samples = &data->splits[WHET_SPLIT_TRAIN];
    whet_status status = WHET_OK;
    for (size_t i = 0; status == WHET_OK && i < samples->count; i += samples->count / MASKS + 1) {
        wh_example example = {0};
        status = data->read(data, &samples->items[i], &example);
        const whet_image *mask = status == WHET_OK ? example.mask : NULL;
        for (size_t j = 0; mask && j < (size_t)mask->width * (size_t)mask->height; j++)
            if (((const uint16_t *)mask->data)[j] != WH_IGNORED)
                pixels[((const uint16_t *)mask->data)[j]]++;
        wh_example_release(&example);
    }
    return status;
}

whet_status wh_start_at_priors(whet_model *model, const whet_dataset *data, wh_pool *pool)
{
    const char *name = WH_UNET_PREFIX "logits.bias";
    size_t count = data->classes.count;
    /* A new head has exactly the data's classes, in their order. */
    if (model->fine_tuned || !wh_find_weight(model->graph, name) || model->class_count != count)
        return WHET_OK;
    double *counted = wh_pool_allocate(pool, count, sizeof *counted);
    float *biases = wh_pool_allocate(pool, count, sizeof *biases);
    if (!counted || !biases)
        return WHET_OUT_OF_MEMORY;
    if (!data->class_pixels)
        WH_TRY(count_some(counted, data));
    const double *pixels = data->class_pixels ? data->class_pixels : counted;
    double all = 1;
    for (size_t i = 0; i < count; i++)
        all += pixels[i];
    for (size_t i = 0; i < count; i++)
        biases[i] = (float)log(fmax(pixels[i] / all, least_share));
    bool untrained = model->untrained;
    WH_TRY(whet_model_write(model, name, biases, count));
    model->untrained = untrained;
    return WHET_OK;
}
