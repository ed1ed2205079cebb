/* Setting a regression's scales, applying them, and folding them into its head and out again. */
#include "model/scales.h"

#include "ops/ops.h"

#include <math.h>

static const wh_scale unscaled = {0, 1, false};

/* A graph's own loss, and an auxiliary head, would see the values before they are scaled. */
bool wh_can_scale(const whet_model *model)
{
    return wh_predicts_numbers(model->task) && model->kind->head_layer && wh_has_head(model) &&
           !wh_find_output(model->graph, "loss") && !wh_find_output(model->graph, "aux_logits");
}

static wh_scale scale_of(const whet_model *model, size_t class)
{
    return model->scales ? model->scales[class] : unscaled;
}

static wh_scale *allocate_scales(const whet_model *model)
{
    return wh_pool_allocate(&model->graph->pool, model->class_count, sizeof(wh_scale));
}

whet_status wh_inherit_scales(whet_model *model, const whet_model *old, size_t kept)
{
    model->scales = NULL;
    if (!wh_can_scale(model))
        return WHET_OK;
    wh_scale *scales = allocate_scales(model);
    for (size_t i = 0; scales && i < model->class_count; i++)
        scales[i] = i < kept ? scale_of(old, i) : (wh_scale){0, 1, true};
    model->scales = scales;
    return scales ? WHET_OK : WHET_OUT_OF_MEMORY;
}

/* Makes one of the head's tensors give under the scales `to` what it gave under `from`. Either may
 * be NULL, for none. */
static whet_status convert(whet_model *model, const whet_value *weight, int axis, bool is_bias,
                           const wh_scale *from, const wh_scale *to)
{
    const float *old = wh_model_blob(model, weight)->data;
    wh_blob *blob = wh_blob_create(WHET_F32, &weight->shape);
    int64_t inner = is_bias ? 1 : wh_shape_span(&weight->shape, axis + 1, weight->shape.rank);
    for (int64_t i = 0, count = wh_shape_count(&weight->shape); blob && i < count; i++) {
        size_t class = (size_t)(i / inner) % model->class_count;
        wh_scale before = from ? from[class] : unscaled;
        wh_scale after = to ? to[class] : unscaled;
        double offset = is_bias ? (double)before.mean - after.mean : 0;
        bool starts = before.is_new && to && !after.is_new;
        ((float *)blob->data)[i] =
            starts ? 0 : (float)(((double)old[i] * before.deviation + offset) / after.deviation);
    }
    return wh_model_replace(model, weight, blob);
}

static whet_status convert_head(whet_model *model, const wh_scale *from, const wh_scale *to)
{
    wh_head_layer layer = model->kind->head_layer(model);
    bool untrained = model->untrained;
    WH_TRY(convert(model, layer.weight, layer.axis, false, from, to));
    if (layer.bias)
        WH_TRY(convert(model, layer.bias, 0, true, from, to));
    model->untrained = untrained;
    return WHET_OK;
}

whet_status wh_rescale(whet_model *model, const wh_scale *scales)
{
    if (!wh_can_scale(model))
        return WHET_OK;
    wh_scale *own = allocate_scales(model);
    if (!own)
        return WHET_OUT_OF_MEMORY;
    bool has_bias = model->kind->head_layer(model).bias != NULL;
    for (size_t i = 0; i < model->class_count; i++) {
        own[i] = scales[i].deviation > 0 ? scales[i] : scale_of(model, i);
        /* Without a bias, no mean could be folded in. */
        if (!has_bias)
            own[i] = (wh_scale){0, hypotf(own[i].mean, own[i].deviation), own[i].is_new};
    }
    WH_TRY(convert_head(model, model->scales, own));
    model->scales = own;
    return WHET_OK;
}

whet_status wh_fold_scales(whet_model *model)
{
    return model->scales ? convert_head(model, model->scales, NULL) : WHET_OK;
}

whet_status wh_read_scales(whet_model *model, const json_t *saved, bool folded)
{
    if (!saved || !wh_can_scale(model))
        return WHET_OK;
    wh_scale *scales = allocate_scales(model);
    if (!scales)
        return WHET_OUT_OF_MEMORY;
    bool has_bias = model->kind->head_layer(model).bias != NULL;
    for (size_t i = 0; i < model->class_count; i++) {
        double mean = wh_json_get(json_array_get(saved, i), "mean");
        double deviation = wh_json_get(json_array_get(saved, i), "std");
        if (json_array_size(saved) != model->class_count || !(fabs(mean) <= 2 * WH_LARGEST_VALUE) ||
            !(deviation >= 0.5 / WH_LARGEST_VALUE && deviation <= 2 * WH_LARGEST_VALUE) ||
            (mean != 0 && !has_bias))
            return WH_FAIL(
                WHET_BAD_FILE,
                "'scales' must have a mean, and a std above 0, for each of the %zu values",
                model->class_count);
        scales[i] = (wh_scale){(float)mean, (float)deviation, false};
    }
    model->scales = scales;
    return folded ? convert_head(model, NULL, scales) : WHET_OK;
}

json_t *wh_scales_json(const whet_model *model)
{
    json_t *list = model->scales ? json_array() : json_null();
    for (size_t i = 0; model->scales && i < model->class_count; i++)
        wh_json_append(&list, json_pack("{sf sf}", "mean", model->scales[i].mean, "std",
                                        model->scales[i].deviation));
    return list;
}

static whet_value *constant_of(whet_graph *graph, const whet_model *model, bool means)
{
    float *values = wh_graph_allocate(graph, model->class_count, sizeof *values);
    if (!values)
        return NULL;
    for (size_t i = 0; i < model->class_count; i++)
        values[i] = means ? model->scales[i].mean : model->scales[i].deviation;
    whet_tensor row = wh_tensor_over(values, WHET_F32, &WH_SHAPE(1, (int64_t)model->class_count));
    return whet_graph_constant(graph, &row);
}

whet_value *wh_deviations(whet_graph *graph, const whet_model *model)
{
    return constant_of(graph, model, false);
}

void wh_scale_outputs(whet_graph *graph, const whet_model *model, whet_value **map)
{
    const wh_named_value *outputs = model->graph->outputs.items;
    if (!model->scales || !map || !wh_graph_ok(graph))
        return;
    bool kept_f32 = graph->keep_f32;
    graph->origin = "the scales";
    graph->keep_f32 = true;
    whet_value **first = &map[outputs[0].value->id];
    *first = WH_MAP(graph, add, WH_MAP(graph, multiply, *first, wh_deviations(graph, model)),
                    constant_of(graph, model, true));
    /* An imported graph's own output, which comes last, holds the same numbers in its own shape. */
    whet_value **last = &map[outputs[model->graph->outputs.count - 1].value->id];
    if (wh_is_hidden_output(model, outputs[0].name) && *last && last != first)
        *last = wh_reshape(graph, *first, (*last)->shape);
    graph->keep_f32 = kept_f32;
}
