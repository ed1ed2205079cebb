/* DETR (Carion et al., 2020): a ResNet, a transformer over its last map, and learnt queries. Its
 * last class is "no object". */
#include "transformer.h"

#include <math.h>

static whet_value *backbone_map(whet_graph *graph, const wh_set_plan *plan)
{
    wh_backbone backbone = {0};
    wh_variant variant = {3, .naming = plan->naming, .frozen_norms = plan->frozen_norms};
    wh_backbone_request request = {&plan->resnet, &variant, "model.backbone.conv_encoder.model.",
                                   plan->dilated ? 16 : 0};
    wh_build_resnet(&backbone, graph, wh_image_input(graph, 3), &request);
    return wh_conv_layer(graph, "model.input_projection", wh_map_from_end(&backbone, 0)->value,
                         (wh_conv){plan->encoder.width, 1, .bias = true, .in_head = true});
}

/* Rows, then columns, as shares of a turn. Sines and cosines alternate. */
static whet_value *positions_of(whet_graph *graph, whet_value *map, int width)
{
    wh_waves waves = {.count = width};
    int half = width / 2;
    for (int i = 0; i < width; i++) {
        int wave = i % half;
        (i < half ? waves.down : waves.across)[i] =
            (float)(2 * M_PI / pow(10000, (double)(wave - wave % 2) / half));
        waves.phases[i] = wave % 2 ? (float)M_PI_2 : 0;
    }
    whet_value *shares[2];
    for (int i = 0; i < 2; i++) {
        whet_value *counted = wh_plus(graph, whet_op_positions(graph, map, 2 + i), 1);
        shares[i] =
            whet_op_divide(graph, counted, wh_plus(graph, wh_length_of(graph, map, 2 + i), 1e-6));
    }
    return wh_sine_positions(graph, &waves, shares[0], shares[1]);
}

static wh_placed_tokens encode(whet_graph *graph, const wh_set_plan *plan)
{
    whet_value *map = backbone_map(graph, plan);
    wh_placed_tokens x = {.tokens = wh_as_rows(graph, map)};
    x.positions = positions_of(graph, map, plan->encoder.width);
    if (plan->dropout > 0)
        x.tokens = whet_op_dropout(graph, x.tokens, (float)plan->dropout);
    for (int i = 0; i < plan->encoder.layers; i++) {
        wh_transformer_layer layer = {graph, wh_make_name("model.encoder.layers.%d", i),
                                      &plan->encoder, plan->dropout};
        x.tokens = wh_feed_forward_part(&layer, wh_attention_part(&layer, "self_attn", x, x),
                                        whet_op_relu);
    }
    return x;
}

/* Gives [N, sets, Q, width]. With auxiliary losses, transformers passes each layer's normalised
 * result on to the next, and normalises the last twice. */
static whet_value *decode(whet_graph *graph, const wh_set_plan *plan, wh_placed_tokens memory)
{
    int64_t shape[] = {1, plan->queries, plan->decoder.width};
    whet_value *scale =
        whet_graph_parameter(graph, "model.decoder.layernorm.weight", WHET_INIT_ONES, 1, shape + 2);
    whet_value *bias =
        whet_graph_parameter(graph, "model.decoder.layernorm.bias", WHET_INIT_ZEROS, 1, shape + 2);
    wh_placed_tokens x = {.positions =
                              whet_graph_parameter(graph, "model.query_position_embeddings.weight",
                                                   WHET_INIT_HE, 2, shape + 1)};
    x.positions = whet_op_reshape(graph, x.positions, 3, shape);
    whet_value *like =
        whet_op_add(graph, whet_op_slice(graph, memory.tokens, 1, 0, 1), x.positions);
    x.tokens = whet_op_broadcast(graph, wh_numbers_along(graph, &(float){0}, 1, 0, 3), like);
    whet_value *sets[WH_MAX_SET_LAYERS];
    int count = 0;
    for (int i = 0; i < plan->decoder.layers; i++) {
        wh_transformer_layer layer = {graph, wh_make_name("model.decoder.layers.%d", i),
                                      &plan->decoder, plan->dropout};
        x.tokens = wh_attention_part(&layer, "self_attn", x, x);
        x.tokens = wh_feed_forward_part(
            &layer, wh_attention_part(&layer, "encoder_attn", x, memory), whet_op_relu);
        if (plan->auxiliary)
            x.tokens = sets[count++] =
                whet_op_layer_norm(graph, x.tokens, scale, bias, WH_NORM_EPSILON);
    }
    count += !plan->auxiliary;
    sets[count - 1] = whet_op_layer_norm(graph, x.tokens, scale, bias, WH_NORM_EPSILON);
    return wh_stacked(graph, count, sets);
}

static whet_value *last_set(whet_graph *graph, whet_value *sets)
{
    whet_value *last = whet_op_slice(graph, sets, 1, whet_value_size(sets, 1) - 1, 1);
    return whet_op_reshape(graph, last, 3, (int64_t[]){0, whet_value_size(sets, 2), -1});
}

void wh_build_detr(whet_graph *graph, const wh_set_plan *plan)
{
    int64_t width = plan->decoder.width;
    whet_value *x = decode(graph, plan, encode(graph, plan));
    whet_value *set_logits =
        wh_linear_layer(graph, "class_labels_classifier", x, plan->classes + 1);
    x = wh_perceptron(graph, "bbox_predictor", x, (int64_t[]){width, width, 4, 0});
    whet_graph_keep_f32(graph, true);
    whet_value *set_boxes = whet_op_sigmoid(graph, x);
    whet_graph_keep_f32(graph, false);
    whet_value *logits = last_set(graph, set_logits);
    whet_graph_output(graph, WH_OWN_PREFIX "logits",
                      whet_op_slice(graph, logits, 2, 0, plan->classes));
    whet_graph_output(graph, WH_OWN_PREFIX "no_object",
                      whet_op_slice(graph, logits, 2, plan->classes, 1));
    whet_graph_output(graph, WH_OWN_PREFIX "set_logits", set_logits);
    whet_graph_output(graph, WH_OWN_PREFIX "set_boxes", set_boxes);
    whet_graph_output(graph, "logits", logits);
    whet_graph_output(graph, "pred_boxes", last_set(graph, set_boxes));
}
