/* Predictors: run a model forward. Give each thread its own; they share the model's weights. */
#ifndef WHET_PREDICTOR_H
#define WHET_PREDICTOR_H

#include <whet/device.h>
#include <whet/model.h>

WHET_BEGIN

typedef struct whet_predictor whet_predictor;

/* The outputs of one call. The predictor owns them until its next call. */
typedef struct whet_result whet_result;

typedef struct whet_predictor_options {
    size_t struct_size;
    void *stream; /* a cudaStream_t that orders the work; NULL: a stream of the predictor's own */
    /* With WHET_MEMORY_DEVICE, outputs stay on the device, and a call on your own stream returns
     * without waiting for them. */
    whet_memory output_memory;
} whet_predictor_options;

WHET_API void whet_predictor_options_init(whet_predictor_options *options, size_t size);

WHET_API whet_status whet_predictor_create(whet_predictor **out, whet_model *model,
                                           whet_device *device,
                                           const whet_predictor_options *options);
WHET_API void whet_predictor_free(whet_predictor *predictor);

/* Prepares the images as the model asks, and runs them as one batch. Their sizes may differ. */
WHET_API whet_status whet_predictor_run_images(whet_predictor *predictor, const whet_image *images,
                                               size_t count, const whet_result **result);

/* Runs one tensor per input of the graph, with no preprocessing. */
WHET_API whet_status whet_predictor_run(whet_predictor *predictor, const whet_tensor *inputs,
                                        size_t count, const whet_result **result);

/* Compile and allocate ahead of time for calls with these shapes and types; `data` is not read.
 * A predictor keeps its 16 most recently used shapes ready. */
WHET_API whet_status whet_predictor_prepare_images(whet_predictor *predictor,
                                                   const whet_image *images, size_t count);
WHET_API whet_status whet_predictor_prepare(whet_predictor *predictor, const whet_tensor *inputs,
                                            size_t count);

/* A classifier's class activation map for one image and class: how much each pixel, row by row,
 * speaks for that class, from 0 to 1. What the model's crop leaves out gets 0. `heat` is in host
 * memory. Like any call, this ends the predictor's last result. */
WHET_API whet_status whet_predictor_explain(whet_predictor *predictor, const whet_image *image,
                                            size_t index, float *heat);

/* A classifier that whet_finetune made has two last outputs, both f32 [N]: "novelty", which grows
 * from 0 as an image is less like the training images; and "unknown", which is 1 where that is over
 * the model's threshold, and else 0. */

/* The graph's outputs come first, in order. A task adds "scores" (probabilities) and, for
 * segmentation, "mask"; for detection it adds only "candidates" or "detections", which
 * docs/detection.md describes; and for regression only "values", [N, C]. "embedding" is [N,
 * features]: the head's input, averaged over any pixels. whet_result_name is NULL past the last.
 * Images that ran as tiles have only "mask", "candidates", or "heat_map" and "score": those of the
 * first image, at its full size and in host memory. The functions below serve all the images. */
WHET_API const char *whet_result_name(const whet_result *result, size_t index);
WHET_API whet_status whet_result_get(const whet_result *result, const char *name,
                                     whet_tensor *tensor);

typedef struct whet_prediction {
    size_t index;
    const char *label; /* lives as long as the model */
    float score;
} whet_prediction;

/* The k likeliest classes of one sample, best first. k is at most the number of classes. */
WHET_API whet_status whet_result_top(const whet_result *result, size_t sample,
                                     whet_prediction *predictions, size_t k);

/* A segmenter's class for each pixel, row by row, of a sample whose image had this size. This and
 * whet_result_top give WHET_DIVERGED where the model's results are not finite. */
WHET_API whet_status whet_result_mask(const whet_result *result, size_t sample, int width,
                                      int height, int32_t *classes);

typedef struct whet_region {
    size_t index; /* of its class */
    size_t area;  /* in pixels */
    int box[4];   /* x0, y0, x1, y1; the last two lie just past it */
} whet_region;

/* The regions of a mask, such as whet_result_mask's, largest first. A region is pixels of one class
 * that touch by a side or a corner; pixels of a negative class belong to none. `count` gets how
 * many there are, of which at most `capacity` are written; so to count them, `regions` may be NULL.
 */
WHET_API whet_status whet_mask_regions(const int32_t *classes, int width, int height,
                                       whet_region *regions, size_t capacity, size_t *count);

typedef struct whet_detection {
    size_t index;
    const char *label; /* lives as long as the model */
    float score;
    float box[4]; /* x0, y0, x1, y1, in the image's own pixels */
} whet_detection;

/* The objects that score at least `threshold` in a sample whose image had this size, best first. A
 * negative threshold stands for the model's own. `count` gets how many there are, of which at most
 * `capacity` are written; so to count them, `detections` may be NULL. */
WHET_API whet_status whet_result_boxes(const whet_result *result, size_t sample, int width,
                                       int height, double threshold, whet_detection *detections,
                                       size_t capacity, size_t *count);

typedef struct whet_anomaly {
    float score;     /* from 0 to 1: how far the most unusual part is from any good one */
    float threshold; /* the model's */
    bool anomalous;  /* the score is above it */
} whet_anomaly;

/* An anomaly detector's verdict on one sample. */
WHET_API whet_status whet_result_anomaly(const whet_result *result, size_t sample,
                                         whet_anomaly *verdict);

/* Its score for each pixel, row by row, of a sample whose image had this size. */
WHET_API whet_status whet_result_heat_map(const whet_result *result, size_t sample, int width,
                                          int height, float *scores);

WHET_END

#endif
