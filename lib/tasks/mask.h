/* Masks, which hold a class for each pixel: moving a true one into a model's input, and a predicted
 * one back out to its image. */
#ifndef WH_TASKS_MASK_H
#define WH_TASKS_MASK_H

#include "tasks/task.h"

/* Resamples an annotation's mask by the nearest pixel, into the model's classes. Ignored pixels and
 * padding become -1. */
void wh_warp_mask(int32_t *out, const wh_annotation *annotation, const wh_affine *map);

/* Along one axis, the two pixels of a plane that a point lies between, and the second's share. */
typedef struct wh_between {
    int64_t first;
    int64_t second;
    float share;
} wh_between;

/* `position` is in the model's input, which the plane covers with `pixels`. */
static inline wh_between wh_locate(double position, int inputs, int64_t pixels)
{
    double centre = position * (double)pixels / inputs - 0.5;
    centre = WH_MIN(WH_MAX(centre, 0), (double)(pixels - 1));
    int64_t first = (int64_t)centre;
    return (wh_between){first, WH_MIN(first + 1, pixels - 1), (float)(centre - (double)first)};
}

static inline float wh_interpolate(const float *plane, int64_t width, wh_between y, wh_between x)
{
    const float *above = plane + y.first * width;
    const float *below = plane + y.second * width;
    return (above[x.first] * (1 - x.share) + above[x.second] * x.share) * (1 - y.share) +
           (below[x.first] * (1 - x.share) + below[x.second] * x.share) * y.share;
}

/* One sample of a segmenter's result. */
typedef struct wh_predicted_mask {
    const float *logits; /* [classes, height, width]; NULL for a mask that tiles made */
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
