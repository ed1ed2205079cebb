/* From an ONNX document to a source graph, and the edits that need to know its values' shapes. */
#ifndef WH_ONNX_TRANSLATE_H
#define WH_ONNX_TRANSLATE_H

#include "onnx/term.h"

#include <whet/model.h>

enum { WH_ONNX_MAX_INPUTS = 16 };

/* Translates for one shape per input. The graph has the document's weights, always in the same
 * order, and no outputs yet. The caller releases the translation, even after a failure. */
whet_status wh_onnx_translate(wh_translation *translation, const wh_onnx *document,
                              const wh_shape *inputs);
void wh_translation_release(wh_translation *translation);

/* For adding to a finished translation. */
static inline wh_call wh_translation_call(wh_translation *translation)
{
    return (wh_call){.translation = translation, .graph = translation->graph};
}

/* ---- In sizes.c ---- */

/* Whether the first input is an image with its channels last. */
bool wh_onnx_is_channels_last(const wh_onnx *document);

/* The shape that an input takes for images of this [N, C, H, W]. Sizes that it declares stand,
 * but for a height and width that are free. */
wh_shape wh_onnx_input_shape(const wh_onnx *document, size_t input, const wh_shape *images);

/* Translates for one sample. Where sizes are open, it tries `images` and then the usual ones, and
 * leaves in `images` those that worked. */
whet_status wh_onnx_translate_sample(wh_translation *translation, const wh_onnx *document,
                                     wh_shape *images);

/* ---- In batch.c. `sample` is from wh_onnx_translate_sample. ---- */

/* Whether no node has the first input's height and width built in. */
bool wh_onnx_size_is_free(const wh_translation *sample);

/* Lets a document that declares a batch of 1 take any. It is left alone unless every node provably
 * keeps samples apart. */
whet_status wh_onnx_free_batch(wh_onnx *document, const wh_translation *sample);

/* ---- In head.c. The caller tidies after each edit. ---- */

wh_onnx_head wh_onnx_find_head(const wh_translation *sample);

/* Makes what a node gives, with any bias that is added to it, the only output. */
whet_status wh_onnx_cut(wh_onnx *document, const char *name);

/* Makes a head that suits the task: adds one after features, or pools one that labels pixels. */
whet_status wh_onnx_suit_task(wh_onnx *document, const wh_translation *sample, whet_task task);

/* Gives the head this many classes, of which the first `kept` are the old ones. */
whet_status wh_onnx_resize_head(wh_onnx *document, const wh_translation *sample, int64_t classes,
                                int64_t kept, uint64_t seed);

/* ---- In export.c ---- */

/* The document of a source graph for inference. `weights` has a blob for each of the graph's. */
whet_status wh_onnx_from_graph(wh_onnx **out, const whet_graph *graph, wh_blob *const *weights);

#endif
