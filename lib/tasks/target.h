/* Targets: the named tensors that a loss compares a model's outputs with, and the annotations that
 * they are made from. */
#ifndef WH_TASKS_TARGET_H
#define WH_TASKS_TARGET_H

#include "core/affine.h"
#include "core/tensor.h"
#include "tasks/object.h"

enum { WH_MAX_TARGETS = 4, WH_MAX_TARGET_AXES = 3 };

/* In an annotation's mask, a pixel that is left out of the loss and the metrics. */
#define WH_IGNORED UINT16_MAX

/* The largest size of a measurement, so that its square is still an f32. */
#define WH_LARGEST_VALUE 1e18

/* What a data set says about one image, in the data set's own class numbers. */
typedef struct wh_annotation {
    const int32_t *labels;
    size_t label_count;
    const float *values;    /* for regression: one for each label, which says what it measures */
    const whet_image *mask; /* packed u16, of the image's size; or NULL */
    const wh_object *objects;
    size_t object_count;
    const int32_t *model_classes; /* the model's number for each of the data set's classes */
} wh_annotation;

/* One of the image's labels, as a class of the model. */
static inline size_t wh_label_of(const wh_annotation *annotation, size_t index)
{
    return (size_t)annotation->model_classes[annotation->labels[index]];
}

/* What the shapes of a batch's targets depend on. */
typedef struct wh_batch_sizes {
    int64_t samples;
    int64_t classes;
    int64_t height;
    int64_t width;
    int64_t objects; /* the most that a sample can have */
} wh_batch_sizes;

/* In a target's axes, these stand for the sizes above. A positive number is a fixed size. */
enum { WH_AXIS_CLASSES = -1, WH_AXIS_HEIGHT = -2, WH_AXIS_WIDTH = -3, WH_AXIS_OBJECTS = -4 };

/* One of a task's targets. `classes` is always the model's count. */
typedef struct wh_target {
    const char *name;
    whet_dtype dtype;
    int64_t axes[WH_MAX_TARGET_AXES]; /* those after the batch's, up to the first 0 */
    /* Writes one sample's part of a batch, moved by the map that moves the sample's pixels. */
    void (*write)(void *out, const wh_annotation *annotation, const wh_affine *map,
                  const wh_batch_sizes *sizes);
    /* Only for an f32 target that callers give in their images' own pixels: moves one sample's part
     * of a tensor of this shape, in place. */
    void (*move)(float *values, const wh_shape *shape, const wh_affine *map);
    /* Judges a caller's tensor: its type, and its values where they are in host memory. */
    whet_status (*check)(const whet_tensor *tensor, size_t classes, int64_t ignore_label);
    /* A valid element at this index of a synthetic batch, from a uniform draw in [0, 1). */
    double (*synthesise)(double draw, int64_t index, const wh_batch_sizes *sizes);
} wh_target;

wh_shape wh_target_shape(const wh_target *target, const wh_batch_sizes *sizes);

/* A batch's targets, in the order in which its task names them. */
typedef struct wh_targets {
    size_t count;
    whet_tensor tensors[WH_MAX_TARGETS];
} wh_targets;

/* `check` and `synthesise` for a target that holds class numbers. */
whet_status wh_check_classes(const whet_tensor *tensor, size_t classes, int64_t ignore_label);
double wh_synthetic_class(double draw, int64_t index, const wh_batch_sizes *sizes);

/* The same for one that holds probabilities. */
whet_status wh_check_probabilities(const whet_tensor *tensor, size_t classes, int64_t ignore_label);
double wh_synthetic_probability(double draw, int64_t index, const wh_batch_sizes *sizes);

#endif
