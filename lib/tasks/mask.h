/* Masks, which hold a class for each pixel: moving a true one into a model's input, and a predicted
 * one back out to its image. */
#ifndef WH_TASKS_MASK_H
#define WH_TASKS_MASK_H

#include "tasks/task.h"

/* Resamples an annotation's mask by the nearest pixel, into the model's classes. Ignored pixels and
 * padding become -1. */
void wh_warp_mask(int32_t *out, const wh_annotation *annotation, const wh_affine *map);

/* One sample of a segmenter's result. */
typedef struct wh_predicted_mask {
    const float *logits; /* [classes, height, width] */
    const int32_t *best; /* their argmax */
    int64_t classes;
    int64_t height;
    int64_t width;
} wh_predicted_mask;

whet_status wh_find_predicted_mask(wh_predicted_mask *mask, const wh_named_tensors *outputs,
                                   size_t sample);

/* Gives each pixel in the map's source window the class with the highest logit, interpolated
 * bilinearly where the map puts that pixel. */
void wh_unwarp_mask(int32_t *out, const wh_predicted_mask *mask, const wh_affine *map);

#endif
