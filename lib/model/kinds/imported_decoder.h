/* Puts one of whet's own decoders on an imported backbone. */
#ifndef WH_MODEL_IMPORTED_DECODER_H
#define WH_MODEL_IMPORTED_DECODER_H

#include "model/model.h"
#include "onnx/translation/translate.h"

/* Replaces the end of a copy of the model's document, of which `sample` is the translation, with
 * the decoder that the task needs: a feature pyramid, a U-Net or a memory bank. The classes are
 * placeholders. */
whet_status wh_graft_decoder(wh_onnx *document, const wh_translation *sample,
                             const whet_model *model, whet_task task, uint64_t seed);

/* The features that a tidy document compares with its memory bank, or WH_ABSENT. */
int wh_find_patches(const wh_onnx *document);

#endif
