/* Models: a graph with its weights, task, class names and preprocessing. */
#ifndef WHET_MODEL_H
#define WHET_MODEL_H

#include <whet/graph.h>
#include <whet/image.h>

WHET_BEGIN

typedef struct whet_model whet_model;

typedef enum whet_task {
    WHET_TASK_NONE = 0,        /* tensors in, tensors out */
    WHET_TASK_CLASSIFY = 1,    /* logits [N, C]; targets are integers [N] */
    WHET_TASK_MULTI_LABEL = 2, /* logits [N, C]; targets are f32 [N, C], from 0 to 1 */
    WHET_TASK_SEGMENT = 3,     /* logits [N, C, H, W]; targets are integers [N, H, W] */
    /* logits [N, boxes, C], with the outputs that docs/detection.md lists. Targets are f32 [N, M,
     * 5]: x0, y0, x1, y1 and the class, which is -1 in a row that is not used. A sixth column may
     * hold a whet_box_kind. They are in the pixels of a batch's images, or else of its input. */
    WHET_TASK_DETECT = 4,
    /* values [N, C], each named as a class is; targets are f32 [N, C] in the same units, with NaN
     * for one that was not measured */
    WHET_TASK_REGRESS = 5,
    /* "heat_map" [N, 1, H, W] and "score" [N], from 0 to 1. Its classes are "good" and "anomalous".
     * It has no targets: whet_finetune learns it from good images, and a trainer cannot. */
    WHET_TASK_ANOMALY = 6
} whet_task;

typedef struct whet_model_options {
    size_t struct_size;
    /* Such as "resnet50"; overrides what the files say. "fcn", "deeplabv3", "unet" or "fpn" puts a
     * new head of that kind on a built-in backbone. */
    const char *architecture;
    const whet_graph *graph; /* for the saved weights of a graph of your own */
    uint64_t seed;           /* for random weights */
    /* For ONNX, the node, value or layer at which the model ends. A linear or convolution layer
     * there is its head; anything else gives features, after which fine-tuning adds one. For
     * safetensors weights, "none" leaves out their head. */
    const char *head;
    /* Reads only the tensors under this, such as "model_ema.", from a file with several networks.
     */
    const char *prefix;
} whet_model_options;

WHET_API void whet_model_options_init(whet_model_options *options, size_t size);

/* Opens a model directory, a .safetensors file, index or checkpoint, an .onnx file, or an
 * architecture's name (random weights). */
WHET_API whet_status whet_model_open(whet_model **out, const char *source,
                                     const whet_model_options *options);

/* Opens the bytes of a .safetensors file with the text of its config.json, or NULL; or those of an
 * ONNX file. All are copied. */
WHET_API whet_status whet_model_open_memory(whet_model **out, const void *weights, size_t size,
                                            const char *config, const whet_model_options *options);

/* Makes a model with random weights from a copy of a graph. */
WHET_API whet_status whet_model_create(whet_model **out, const whet_graph *graph, whet_task task,
                                       uint64_t seed);

typedef enum whet_head {
    /* Extend a head that whet fine-tuned, or one that shares a class and is not ImageNet's. One
     * whose classes are only numbered is extended only if all of them are given. */
    WHET_HEAD_AUTO = 0,
    WHET_HEAD_NEW = 1,   /* exactly the given classes, with random weights */
    WHET_HEAD_EXTEND = 2 /* keep every class with its weights; append the names that are new */
} whet_head;

/* Makes a model whose last layer knows the named classes. It shares all other weights. */
WHET_API whet_status whet_model_adapt(whet_model **out, const whet_model *model,
                                      const char *const *classes, size_t count, whet_head head,
                                      uint64_t seed);

/* Makes a model for another task. A classifier can take several labels, or one, with the weights
 * that it has. To or from regression, it needs whet_model_adapt afterwards. A built-in or
 * imported network gets a new head that segments, detects or finds anomalies; until the
 * preprocessing is set, whet_finetune takes the first two's input size from the data. The segmenter
 * is an FCN on a built-in convolutional network, unless its fit is WHET_FIT_TILE, and otherwise a
 * light U-Net. A model that gives only features gets a head. */
WHET_API whet_status whet_model_retask(whet_model **out, const whet_model *model, whet_task task,
                                       uint64_t seed);

/* Makes a model with a low-rank adapter on each linear layer but the head. Training changes only
 * those and the head. Saving and exporting merge them into the weights. */
WHET_API whet_status whet_model_add_lora(whet_model **out, const whet_model *model, int rank,
                                         uint64_t seed);

/* Writes model.safetensors and config.json into a directory, which is made if need be; and
 * model.onnx too, unless the architecture is built in. */
WHET_API whet_status whet_model_save(const whet_model *model, const char *directory);

/* Writes an ONNX file, with the class names and preprocessing as metadata. */
WHET_API whet_status whet_model_export(const whet_model *model, const char *path);

WHET_API void whet_model_free(whet_model *model);

WHET_API whet_task whet_model_task(const whet_model *model);
WHET_API size_t whet_model_class_count(const whet_model *model);

/* NULL past the last class. The text lives as long as the model. */
WHET_API const char *whet_model_class_name(const whet_model *model, size_t index);

/* `preprocessing` must have been through whet_preprocessing_init. */
WHET_API whet_status whet_model_get_preprocessing(const whet_model *model,
                                                  whet_preprocessing *preprocessing);
WHET_API whet_status whet_model_set_preprocessing(whet_model *model,
                                                  const whet_preprocessing *preprocessing);

/* Reads or replaces a parameter or buffer, in plain layout; `count` must be its element count.
 * Predictors follow a change from their next call. Trainers keep their own copy. */
WHET_API whet_status whet_model_read(const whet_model *model, const char *name, float *values,
                                     size_t count);
WHET_API whet_status whet_model_write(whet_model *model, const char *name, const float *values,
                                      size_t count);

/* JSON: architecture, task, preprocessing, inputs, outputs, tensors and layers, with their shapes;
 * multiply_adds, for one image; and whether it is quantized. Free with whet_text_free. */
WHET_API whet_status whet_model_describe(char **json, const whet_model *model);

WHET_END

#endif
