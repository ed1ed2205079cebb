/* What built-in and user-built models share: their graph is whet's own, and serves every size.
 * These are entries of wh_model_kind, which describes them. */
#ifndef WH_MODEL_NATIVE_H
#define WH_MODEL_NATIVE_H

#include "model/model.h"
#include "passes/passes.h"

whet_status wh_native_sized_graph(whet_graph **out, const whet_model *model,
                                  const wh_shape *images);
whet_value **wh_native_specialise(whet_graph *graph, const whet_model *model,
                                  const wh_specialisation *how);
bool wh_native_has_head(const whet_model *model);
bool wh_native_is_in_head(const whet_model *model, const whet_value *weight);
const whet_value *wh_native_head_input(const whet_model *model);
wh_head_layer wh_native_head_layer(const whet_model *model);
whet_status wh_native_resize_head(whet_model **out, const whet_model *model,
                                  const wh_head_change *change);

/* A copy for a task that its head already suits. */
whet_status wh_native_retask(whet_model **out, const whet_model *model, whet_task task);

/* The failure for a model that cannot take a decoder. */
whet_status wh_refuse_decoder(const char *model_name, whet_task task);

#endif
