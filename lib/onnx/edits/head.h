/* Finding and editing the layer that gives a document's classes. Each `sample` is the document's
 * translation for one image, from wh_onnx_translate_sample. The caller tidies after each edit. */
#ifndef WH_ONNX_HEAD_H
#define WH_ONNX_HEAD_H

#include "onnx/translation/translate.h"

wh_onnx_head wh_onnx_find_head(const wh_translation *sample);

/* The axis of the classes in the weight of a head that has a layer; and whether that has a bias
 * which is added as it is. */
int wh_onnx_class_axis(const wh_onnx *document);
bool wh_onnx_adds_bias(const wh_onnx *document);

/* Makes what a node gives, with any bias that is added to it, the only output. */
whet_status wh_onnx_cut(wh_onnx *document, const char *name);

typedef struct wh_onnx_head_form {
    bool per_pixel;           /* logits for each pixel, and not for the whole image */
    bool independent_classes; /* scored by a sigmoid, and not by a softmax */
    bool unscored;            /* by neither: the logits are the result */
} wh_onnx_head_form;

/* Gives the head that form: adds one after features, pools one that labels pixels, or changes what
 * scores its logits. */
whet_status wh_onnx_reform_head(wh_onnx *document, const wh_translation *sample,
                                wh_onnx_head_form form);

/* Gives a node's operand new contents, and takes the blob. Any other node that reads it keeps the
 * old ones. */
void wh_onnx_replace_operand(wh_onnx *document, int node, int place, wh_blob *blob);

typedef struct wh_onnx_resizing {
    int64_t classes;
    bool keeps_classes; /* the old ones stay among them */
    /* Makes the head's new weight or bias, whose `axis` is that of the classes. NULL on failure. */
    wh_blob *(*new_contents)(const void *user, const wh_onnx_value *old, int axis, bool is_bias);
    const void *user;
} wh_onnx_resizing;

/* Gives the head another number of classes, and changes the nodes after it to suit. */
whet_status wh_onnx_resize_head(wh_onnx *document, const wh_translation *sample,
                                const wh_onnx_resizing *how);

#endif
