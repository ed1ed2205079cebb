/* Adding low-rank adapters (LoRA) to a model, and merging them into its weights. */
#ifndef WH_MODEL_ADAPTERS_H
#define WH_MODEL_ADAPTERS_H

#include "model/model.h"

/* Whether a tensor of this name belongs to an adapter. */
bool wh_is_adapter(const char *name);

/* Replaces a graph, which has the model's weights, with one that has adapters. */
whet_status wh_graph_add_adapters(whet_graph **graph, const whet_model *model, int rank);

/* A private copy, with any adapters added into the weights. */
whet_status wh_model_merged(whet_model **out, const whet_model *model);

/* Unless the rank is 0, replaces a model with one that has new adapters. */
whet_status wh_model_restore_adapters(whet_model **model, int rank, uint64_t seed);

#endif
