/* What quantizing measures on the user's images: the layers' inputs, and how far a quantized
 * model's answers are from the original's. */
#ifndef WH_TRAIN_CALIBRATION_H
#define WH_TRAIN_CALIBRATION_H

#include "model/model.h"
#include "onnx/edits/qdq.h"
#include "train/evaluation/progress.h"

/* Zero it but for the first three, and release it even after a failure. */
typedef struct wh_calibration {
    whet_model *model; /* an imported one, in floats */
    whet_device *device;
    wh_reporter *reporter;
    wh_pool pool;
    size_t images;
    size_t kept;     /* how many of them models are compared on */
    uint8_t *pixels; /* theirs */
    size_t image_bytes;
    whet_dtype dtype;
    float *answers; /* the model's for each, `width` of them */
    size_t width;
    double *spreads; /* how far each image's are from the mean, in all */
} wh_calibration;

/* Runs the model on up to `images` of the data, and gives each layer its statistics. */
whet_status wh_calibrate(wh_calibration *job, wh_onnx_layers *layers, const whet_dataset *data,
                         size_t images, uint64_t seed);

/* How far another model's answers are from those, as a share of their spread, on up to `images`. */
whet_status wh_measure_change(double *change, const wh_calibration *job, whet_model *other,
                              size_t images);

void wh_calibration_release(wh_calibration *job);

#endif
