/* Finding and editing the last layers of a dense detector. Each `sample` is the document's
 * translation for one image. The caller tidies after each edit. */
#ifndef WH_ONNX_DETECTOR_H
#define WH_ONNX_DETECTOR_H

#include "onnx/edits/head.h"

/* Has no levels unless the one output is that of a form in wh_dense_form. */
wh_onnx_detector wh_onnx_find_detector(const wh_translation *sample);

/* The constants after the last layers, such as YOLOv8's anchors, look like weights but must not be
 * trained. Returns whether any had been taken for one. */
bool wh_onnx_fix_decoding(wh_onnx *document);

/* Whether the document's detector also takes larger images than the sample's. */
bool wh_onnx_detector_scales(const wh_translation *sample);

/* Whether a value is the weight or the bias of one of the last layers. */
bool wh_onnx_is_in_detector(const wh_onnx *document, const char *name);

/* The last layers' results, in the translation's own graph. */
wh_dense_layers wh_onnx_dense_layers(wh_translation *translation);

/* Gives the class layers another number of rows, and the output the same form for that number. */
whet_status wh_onnx_resize_detector(wh_onnx *document, const wh_onnx_resizing *how);

/* The first input as [N, C, H, W]. */
int wh_onnx_image(wh_onnx *document);

#endif
