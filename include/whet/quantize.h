/* Making a model run in 8-bit integers. */
#ifndef WHET_QUANTIZE_H
#define WHET_QUANTIZE_H

#include <whet/finetune.h>

WHET_BEGIN

typedef struct whet_quantize_options {
    size_t struct_size;
    int images; /* how many to calibrate on: 256 by default */
    /* How much the model's answers may change, as a share of how much they differ between images.
     * The layers that change them most stay in floats until the rest are within this. 0.05 by
     * default; INFINITY quantizes every layer that can be. */
    double tolerance;
    uint64_t seed; /* picks the images */
    whet_progress_callback progress;
    void *progress_user;
} whet_quantize_options;

WHET_API void whet_quantize_options_init(whet_quantize_options *options, size_t size);

/* Calibrates on the data's training images, and returns a new model, which can be run, saved and
 * exported but not trained. Both models are scored on the validation images, or else the test
 * images, or else all. A drop of over one point goes to the device's log, as a warning.
 *
 * `json` may be NULL. It gets: images, layers, quantized_layers, change and tolerance;
 * float_layers, by name; metric, split, count, before and after, unless the data has no labels for
 * this model; and warnings. Free it with whet_text_free. */
WHET_API whet_status whet_quantize(whet_model **out, char **json, const whet_model *model,
                                   const whet_dataset *data, whet_device *device,
                                   const whet_quantize_options *options);

WHET_END

#endif
