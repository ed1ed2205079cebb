/* D-FINE (Peng et al., 2024). The encoder's best positions become queries. Each decoder layer
 * samples the maps around a query's box, and refines a distribution over where each edge lies.
 * Boxes are a centre and a size, as shares of the image. */
#include "transformer.h"

#include <math.h>
#include <string.h>

#define DECODER "model.decoder."

typedef struct decoder {
    whet_graph *graph;
    const wh_set_plan *plan;
    whet_value *maps[WH_HGNET_STAGES];
    whet_value *memory; /* their tokens */
    whet_value *queries;
    whet_value *boxes;      /* the latest, without a gradient */
    whet_value *references; /* the first layer's, which the distributions start from */
    whet_value *bins;
    /* The sets that may have a loss: the first layer's before refinement, and each layer's. */
    whet_value *set_logits[WH_MAX_SET_LAYERS + 1];
    whet_value *set_boxes[WH_MAX_SET_LAYERS + 1];
    whet_value *corners[WH_MAX_SET_LAYERS];
    whet_value *encoder_logits;
    whet_value *encoder_boxes;
} decoder;

static int total_points(const wh_set_plan *plan)
{
    int total = 0;
    for (int level = 0; level < plan->levels; level++)
        total += plan->points[level];
    return total;
}

float wh_dfine_setting(const wh_set_plan *plan, const char *name, int64_t index)
{
    for (int level = 0; strstr(name, ".num_points_scale") && level < plan->levels; level++)
        if ((index -= plan->points[level]) < 0)
            return 1 / (float)plan->points[level];
    return (float)(strcmp(name, DECODER "up") == 0          ? plan->up
                   : strcmp(name, DECODER "reg_scale") == 0 ? plan->reg_scale
                                                            : 0);
}

static whet_value *logit(whet_graph *graph, whet_value *x)
{
    whet_value *rest = whet_op_clamp(graph, wh_plus(graph, whet_op_negate(graph, x), 1), 1e-5F, 1);
    return whet_op_log(graph, whet_op_divide(graph, whet_op_clamp(graph, x, 1e-5F, 1), rest));
}

/* [1, H * W, 4]: a box at each position, twice as large on each level. */
static whet_value *anchors_of(whet_graph *graph, whet_value *map, int level)
{
    whet_value *parts[4];
    for (int i = 0; i < 2; i++) {
        whet_value *middles = wh_plus(graph, whet_op_positions(graph, map, 3 - i), 0.5);
        parts[i] = whet_op_divide(graph, middles, wh_length_of(graph, map, 3 - i));
    }
    parts[2] = parts[3] = wh_numbers_along(graph, &(float){0.05F * (float)(1 << level)}, 1, 0, 4);
    whet_value *grid = whet_op_add(graph, parts[0], parts[1]);
    for (int i = 0; i < 4; i++)
        parts[i] = whet_op_broadcast(graph, parts[i], grid);
    return wh_as_rows(graph, whet_op_concat(graph, 4, parts, 1));
}

/* 1 for an anchor whose centre is over a hundredth from every edge, and else 0. */
static whet_value *is_inside(whet_graph *graph, whet_value *anchors)
{
    whet_value *before = wh_plus(graph, whet_op_negate(graph, anchors), 0.01);
    whet_value *outside = whet_op_maximum(graph, before, wh_plus(graph, anchors, -0.99));
    return whet_op_clamp(
        graph, wh_times(graph, whet_op_max(graph, outside, 1, (int[]){2}, true), -1e12), 0, 1);
}

static void select_queries(decoder *net)
{
    whet_graph *graph = net->graph;
    const wh_set_plan *plan = net->plan;
    int64_t width = plan->decoder.width;
    whet_value *parts[2][WH_HGNET_STAGES];
    for (int level = 0; level < plan->levels; level++) {
        parts[0][level] = wh_as_rows(graph, net->maps[level]);
        parts[1][level] = anchors_of(graph, net->maps[level], level);
    }
    whet_value *anchors = whet_op_concat(graph, plan->levels, parts[1], 1);
    whet_value *inside = is_inside(graph, anchors);
    net->memory = whet_op_concat(graph, plan->levels, parts[0], 1);
    whet_value *x = whet_op_multiply(graph, net->memory, inside);
    x = wh_linear_layer(graph, "model.enc_output.0", x, width);
    x = wh_layer_norm_layer(graph, "model.enc_output.1", x, WH_NORM_EPSILON);
    whet_value *logits = wh_linear_layer(graph, "model.enc_score_head", x, plan->classes);
    whet_value *best;
    whet_op_top_k(graph, whet_op_max(graph, logits, 1, (int[]){2}, true), 1, plan->queries, &best);
    net->encoder_logits = whet_op_gather(graph, logits, 1, best);
    /* An anchor at the edge gives a box of ones, whatever is added to it. */
    anchors = logit(graph, anchors);
    anchors = whet_op_add(graph, anchors, wh_times(graph, wh_plus(graph, inside, -1), -1e4));
    anchors = whet_op_broadcast(graph, anchors, whet_op_slice(graph, x, 2, 0, 4));
    x = whet_op_gather(graph, x, 1, best);
    net->queries = whet_op_detach(graph, x);
    x = wh_perceptron(graph, "model.enc_bbox_head", x, (int64_t[]){width, width, 4, 0});
    whet_graph_keep_f32(graph, true);
    net->encoder_boxes =
        whet_op_sigmoid(graph, whet_op_add(graph, x, whet_op_gather(graph, anchors, 1, best)));
    net->boxes = whet_op_detach(graph, net->encoder_boxes);
    whet_graph_keep_f32(graph, false);
}

static whet_value *sampling_grid(const decoder *net, const char *name, whet_value *x)
{
    whet_graph *graph = net->graph;
    const wh_set_plan *plan = net->plan;
    int64_t points = total_points(plan);
    float scales[WH_HGNET_STAGES * WH_MAX_SET_POINTS];
    wh_name buffer = wh_make_name("%s.num_points_scale", name);
    whet_graph_buffer(graph, buffer.text, WHET_INIT_ONES, 1, &points);
    for (int64_t i = 0; i < points; i++)
        scales[i] = wh_dfine_setting(plan, buffer.text, i) * (float)plan->offset_scale;
    x = wh_linear_layer(graph, WH_NAME("%s.sampling_offsets", name), x,
                        plan->decoder.heads * points * 2);
    whet_graph_keep_f32(graph, true);
    x = whet_op_reshape(graph, x, 5, (int64_t[]){0, 0, plan->decoder.heads, points, 2});
    x = whet_op_multiply(graph, x, wh_numbers_along(graph, scales, points, 3, 5));
    whet_value *boxes = whet_op_reshape(graph, net->boxes, 5, (int64_t[]){0, 0, 1, 1, 4});
    x = whet_op_multiply(graph, x, wh_pair(graph, boxes, 1));
    x = wh_plus(graph, wh_times(graph, whet_op_add(graph, x, wh_pair(graph, boxes, 0)), 2), -1);
    whet_graph_keep_f32(graph, false);
    return x;
}

static whet_value *deformable_attention(const decoder *net, const char *name, whet_value *x)
{
    whet_graph *graph = net->graph;
    const wh_set_plan *plan = net->plan;
    whet_value *grid = sampling_grid(net, name, x);
    x = wh_linear_layer(graph, WH_NAME("%s.attention_weights", name), x,
                        (int64_t)plan->decoder.heads * total_points(plan));
    x = whet_op_reshape(graph, x, 4, (int64_t[]){0, 0, plan->decoder.heads, total_points(plan)});
    return whet_op_deformable_attention(graph, net->memory, grid, whet_op_softmax(graph, x, 3),
                                        plan->levels, net->maps, plan->points);
}

/* A gate weighs a query against what it sampled, in place of their sum. */
static whet_value *decoder_layer(const decoder *net, int index, whet_value *positions)
{
    whet_graph *graph = net->graph;
    int64_t width = net->plan->decoder.width;
    wh_transformer_layer layer = {graph, wh_make_name(DECODER "layers.%d", index),
                                  &net->plan->decoder, net->plan->dropout};
    wh_placed_tokens placed = {net->queries, positions};
    whet_value *x = wh_attention_part(&layer, "self_attn", placed, placed);
    x = wh_joined(graph, x,
                  deformable_attention(net, WH_NAME("%s.encoder_attn", layer.name.text),
                                       whet_op_add(graph, x, positions)));
    whet_value *gates =
        wh_linear_layer(graph, WH_NAME("%s.gateway.gate", layer.name.text), x, 2 * width);
    x = whet_op_multiply(graph, x, whet_op_sigmoid(graph, gates));
    whet_value *own = whet_op_slice(graph, x, 2, 0, width);
    x = whet_op_add(graph, own, whet_op_slice(graph, x, 2, width, width));
    x = wh_layer_norm_layer(graph, WH_NAME("%s.gateway.norm", layer.name.text), x, WH_NORM_EPSILON);
    return wh_feed_forward_part(&layer, x, whet_op_relu);
}

/* How far from a reference's centre each bin puts an edge, as a share of the reference's size. The
 * bins are densest around the reference's own edge. */
static whet_value *bins_of(whet_graph *graph, const wh_set_plan *plan)
{
    float bins[WH_MAX_SET_BINS + 1];
    double bound = plan->up * plan->reg_scale;
    int middle = plan->bins / 2;
    for (int i = 0; i <= plan->bins; i++) {
        double steps = fabs((double)(i - middle));
        double shift = steps == middle ? 2 * bound : pow(bound + 1, steps / (middle - 1)) - 1;
        bins[i] = (float)(0.5 + (i < middle ? -shift : shift) / plan->reg_scale);
    }
    whet_graph_buffer(graph, DECODER "reg_scale", WHET_INIT_ONES, 1, (int64_t[]){1});
    whet_graph_buffer(graph, DECODER "up", WHET_INIT_ONES, 1, (int64_t[]){1});
    return wh_numbers_along(graph, bins, plan->bins + 1, 0, 1);
}

/* `shares` is [N, Q, 4, bins]. */
static whet_value *boxes_of(const decoder *net, whet_value *shares)
{
    whet_graph *graph = net->graph;
    whet_value *reach =
        whet_op_sum(graph, whet_op_multiply(graph, shares, net->bins), 1, (int[]){3}, false);
    whet_value *before = wh_pair(graph, reach, 0);
    whet_value *after = wh_pair(graph, reach, 1);
    whet_value *sizes = wh_pair(graph, net->references, 1);
    whet_value *shift = whet_op_multiply(
        graph, wh_times(graph, whet_op_subtract(graph, after, before), 0.5), sizes);
    whet_value *centres = whet_op_add(graph, wh_pair(graph, net->references, 0), shift);
    return wh_joined(graph, centres,
                     whet_op_multiply(graph, whet_op_add(graph, before, after), sizes));
}

/* Sharp distributions add to a box's score. */
static whet_value *quality_of(const decoder *net, int index, whet_value *shares)
{
    whet_graph *graph = net->graph;
    whet_value *x = whet_op_top_k(graph, shares, 3, net->plan->top_shares, NULL);
    x = wh_joined(graph, x, whet_op_mean(graph, x, 1, (int[]){3}, true));
    return wh_perceptron(graph, WH_NAME(DECODER "lqe_layers.%d.reg_conf", index),
                         whet_op_reshape(graph, x, 3, (int64_t[]){0, 0, -1}),
                         (int64_t[]){net->plan->quality_width, 1, 0});
}

/* Turns a layer's result into a set. The queries are still those that it was given. */
static void refine(decoder *net, int index, whet_value *x)
{
    whet_graph *graph = net->graph;
    int64_t width = net->plan->decoder.width;
    int64_t bins = net->plan->bins + 1;
    whet_value *logits =
        wh_linear_layer(graph, WH_NAME(DECODER "class_embed.%d", index), x, net->plan->classes);
    whet_value *rough =
        index ? NULL
              : wh_perceptron(graph, DECODER "pre_bbox_head", x, (int64_t[]){width, width, 4, 0});
    x = index ? whet_op_add(graph, x, whet_op_detach(graph, net->queries)) : x;
    x = wh_perceptron(graph, WH_NAME(DECODER "bbox_embed.%d", index), x,
                      (int64_t[]){width, width, 4 * bins, 0});
    whet_graph_keep_f32(graph, true);
    if (index == 0) {
        net->set_logits[0] = logits;
        net->set_boxes[0] =
            whet_op_sigmoid(graph, whet_op_add(graph, rough, logit(graph, net->boxes)));
        net->references = whet_op_detach(graph, net->set_boxes[0]);
    }
    net->corners[index] = index ? whet_op_add(graph, x, net->corners[index - 1]) : x;
    x = whet_op_softmax(
        graph, whet_op_reshape(graph, net->corners[index], 4, (int64_t[]){0, 0, 4, bins}), 3);
    net->set_boxes[index + 1] = boxes_of(net, x);
    net->boxes = whet_op_detach(graph, net->set_boxes[index + 1]);
    whet_graph_keep_f32(graph, false);
    net->set_logits[index + 1] = whet_op_add(graph, logits, quality_of(net, index, x));
}

/* One head gives every layer's positions. */
static void decode(decoder *net)
{
    whet_graph *graph = net->graph;
    int64_t widths[] = {4, 2 * (int64_t)net->plan->decoder.width, net->plan->decoder.width};
    whet_value *weights[2];
    whet_value *biases[2];
    for (int i = 0; i < 2; i++) {
        weights[i] =
            whet_graph_parameter(graph, WH_NAME(DECODER "query_pos_head.layers.%d.weight", i),
                                 WHET_INIT_UNIFORM, 2, (int64_t[]){widths[i + 1], widths[i]});
        biases[i] = whet_graph_parameter(graph, WH_NAME(DECODER "query_pos_head.layers.%d.bias", i),
                                         WHET_INIT_ZEROS, 1, &widths[i + 1]);
    }
    for (int i = 0; i < net->plan->decoder.layers; i++) {
        whet_value *x =
            whet_op_relu(graph, whet_op_linear(graph, net->boxes, weights[0], biases[0]));
        x = decoder_layer(
            net, i, whet_op_clamp(graph, whet_op_linear(graph, x, weights[1], biases[1]), -10, 10));
        refine(net, i, x);
        net->queries = x;
    }
}

/* The sets with a loss are those of transformers, which pairs each layer's distributions with the
 * set before it: all up to the third from last, the encoder's, and the last. */
static void add_outputs(decoder *net)
{
    whet_graph *graph = net->graph;
    int layers = net->plan->decoder.layers;
    whet_value *logits = net->set_logits[layers];
    whet_value *boxes = net->set_boxes[layers];
    net->set_logits[layers - 1] = net->encoder_logits;
    net->set_boxes[layers - 1] = net->encoder_boxes;
    int first = net->plan->auxiliary ? 0 : layers;
    whet_graph_keep_f32(graph, true);
    whet_graph_output(graph, WH_OWN_PREFIX "logits", logits);
    whet_graph_output(graph, WH_OWN_PREFIX "set_logits",
                      wh_stacked(graph, layers + 1 - first, net->set_logits + first));
    whet_graph_output(
        graph, WH_OWN_PREFIX "set_boxes",
        whet_op_clamp(graph, wh_stacked(graph, layers + 1 - first, net->set_boxes + first), 0, 1));
    if (net->plan->auxiliary && layers > 1) {
        whet_graph_output(graph, WH_OWN_PREFIX "corners", wh_stacked(graph, layers, net->corners));
        whet_graph_output(graph, WH_OWN_PREFIX "references", net->references);
        whet_graph_output(graph, WH_OWN_PREFIX "bins", net->bins);
    }
    whet_graph_output(graph, "logits", logits);
    whet_graph_output(graph, "pred_boxes", boxes);
    whet_graph_keep_f32(graph, false);
}

void wh_build_dfine(whet_graph *graph, const wh_set_plan *plan)
{
    wh_backbone backbone = {0};
    decoder net = {graph, .plan = plan};
    wh_build_hgnet(&backbone, graph, wh_image_input(graph, 3), plan);
    wh_dfine_encoder(net.maps, graph, &backbone, plan);
    if (plan->denoising)
        whet_graph_buffer(graph, "model.denoising_class_embed.weight", WHET_INIT_UNIFORM, 2,
                          (int64_t[]){plan->classes + 1, plan->decoder.width});
    net.bins = bins_of(graph, plan);
    select_queries(&net);
    decode(&net);
    add_outputs(&net);
}
