/* A ViT's learnt positions, and the grid of patches that they stand for. */
#ifndef WH_MODEL_POSITIONS_H
#define WH_MODEL_POSITIONS_H

#include "model/model.h"

/* Sets the plan's grid to that of the saved positions. Their count cannot tell 4x9 from 6x6, so the
 * image size that a config states, as height and width or zeros, comes first. */
whet_status wh_find_grid(wh_architecture *architecture, const wh_blob_list *tensors,
                         const int *image_size);

/* transformers' ViT takes images of one size only. For saving such a model, this resizes its
 * positions to its input size as its graph would. The model must be a private copy, and its graph
 * no longer suits its tensors. */
whet_status wh_fix_positions(whet_model *model);

#endif
