/* Decodes the last layers of YOLOX (Ge et al., 2021) and YOLOv8 into boxes. A level's stride is the
 * image's size over its map's, so the same nodes serve every size. */
#include "dense_head.h"

/* [1, H * W, 4]: each position's centre in the image, and the strides across and down. */
static whet_value *anchors_of(whet_graph *graph, whet_value *map, whet_value *image)
{
    whet_value *steps[] = {whet_op_positions(graph, map, 3), whet_op_positions(graph, map, 2)};
    whet_value *grid = whet_op_add(graph, steps[0], steps[1]);
    whet_value *parts[4];
    for (int i = 0; i < 2; i++) {
        whet_value *stride = whet_op_divide(graph, wh_length_of(graph, image, 3 - i),
                                            wh_length_of(graph, map, 3 - i));
        whet_value *middles = whet_op_add(graph, steps[i], whet_graph_scalar(graph, 0.5F));
        parts[i] = whet_op_broadcast(graph, whet_op_multiply(graph, middles, stride), grid);
        parts[2 + i] = whet_op_broadcast(graph, stride, grid);
    }
    return wh_as_rows(graph, whet_op_concat(graph, 4, parts, 1));
}

/* All levels' positions, one after another: each is [N, A, channels], or NULL. */
typedef struct rows {
    whet_value *classes;
    whet_value *objectness;
    whet_value *codes;
    whet_value *anchors;
} rows;

static rows gather_rows(whet_graph *graph, const wh_dense_layers *layers)
{
    whet_value *parts[4][WH_MAX_LEVELS] = {0};
    bool has_objectness = layers->form != WH_YOLOV8;
    for (int i = 0; i < layers->count; i++) {
        const wh_dense_level *level = &layers->levels[i];
        parts[0][i] = wh_as_rows(graph, level->classes);
        parts[1][i] = has_objectness ? wh_as_rows(graph, level->objectness) : NULL;
        parts[2][i] = wh_as_rows(graph, level->boxes);
        parts[3][i] = anchors_of(graph, level->boxes, layers->image);
    }
    rows all = {.classes = whet_op_concat(graph, layers->count, parts[0], 1)};
    all.objectness = has_objectness ? whet_op_concat(graph, layers->count, parts[1], 1) : NULL;
    all.codes = whet_op_concat(graph, layers->count, parts[2], 1);
    all.anchors = whet_op_concat(graph, layers->count, parts[3], 1);
    return all;
}

/* [N, A, 4, bins] */
static whet_value *distances_of(whet_graph *graph, const rows *all)
{
    return whet_op_reshape(graph, all->codes, 4,
                           (int64_t[]){0, 0, 4, whet_value_size(all->codes, 2) / 4});
}

typedef struct centred_boxes {
    whet_value *centres;
    whet_value *sizes;
} centred_boxes;

static centred_boxes decode(whet_graph *graph, const rows *all)
{
    centred_boxes steps;
    if (all->objectness) {
        /* Offsets count from a cell's corner. An untrained size must not overflow in the loss. */
        steps.centres =
            whet_op_subtract(graph, wh_pair(graph, all->codes, 0), whet_graph_scalar(graph, 0.5F));
        steps.sizes =
            whet_op_exp(graph, whet_op_clamp(graph, wh_pair(graph, all->codes, 1), -20, 20));
    } else {
        whet_value *shares = whet_op_softmax(graph, distances_of(graph, all), 3);
        whet_value *terms = whet_op_multiply(graph, shares, whet_op_positions(graph, shares, 3));
        whet_value *reach = whet_op_sum(graph, terms, 1, (int[]){3}, false);
        whet_value *before = wh_pair(graph, reach, 0);
        whet_value *after = wh_pair(graph, reach, 1);
        steps.centres = wh_times(graph, whet_op_subtract(graph, after, before), 0.5F);
        steps.sizes = whet_op_add(graph, before, after);
    }
    whet_value *strides = wh_pair(graph, all->anchors, 1);
    whet_value *shifts = whet_op_multiply(graph, steps.centres, strides);
    centred_boxes pixels = {.centres = whet_op_add(graph, wh_pair(graph, all->anchors, 0), shifts)};
    pixels.sizes = whet_op_multiply(graph, steps.sizes, strides);
    return pixels;
}

void wh_offer_dense_outputs(whet_graph *graph, const wh_dense_layers *layers)
{
    bool kept_f32 = whet_graph_keep_f32(graph, true);
    rows all = gather_rows(graph, layers);
    centred_boxes boxes = decode(graph, &all);
    whet_value *halves = wh_times(graph, boxes.sizes, 0.5F);
    whet_value *low = whet_op_subtract(graph, boxes.centres, halves);
    whet_graph_output(graph, WH_OWN_PREFIX "logits", all.classes);
    whet_graph_output(graph, WH_OWN_PREFIX "boxes",
                      wh_joined(graph, low, whet_op_add(graph, boxes.centres, halves)));
    whet_graph_output(graph, WH_OWN_PREFIX "anchors", all.anchors);
    if (all.objectness)
        whet_graph_output(graph, WH_OWN_PREFIX "objectness", all.objectness);
    else
        whet_graph_output(graph, WH_OWN_PREFIX "distances", distances_of(graph, &all));
    whet_graph_keep_f32(graph, kept_f32);
}

/* YOLOX joins a level's three results before it joins the levels, and is recognised by that. */
static whet_value *yolox_rows(whet_graph *graph, const wh_dense_layers *layers)
{
    whet_value *parts[WH_MAX_LEVELS] = {0};
    for (int i = 0; i < layers->count; i++) {
        const wh_dense_level *level = &layers->levels[i];
        whet_value *three[3] = {level->boxes, whet_op_sigmoid(graph, level->objectness)};
        three[2] = whet_op_sigmoid(graph, level->classes);
        parts[i] = wh_as_rows(graph, whet_op_concat(graph, 3, three, 1));
    }
    return whet_op_concat(graph, layers->count, parts, 1);
}

whet_value *wh_exported_detections(whet_graph *graph, const wh_dense_layers *layers)
{
    whet_value *raw = layers->form == WH_YOLOV8 ? NULL : yolox_rows(graph, layers);
    if (layers->form == WH_YOLOX)
        return raw;
    bool kept_f32 = whet_graph_keep_f32(graph, true);
    rows all = gather_rows(graph, layers);
    centred_boxes boxes = decode(graph, &all);
    whet_value *scores =
        raw ? whet_op_slice(graph, raw, 2, 4, -1) : whet_op_sigmoid(graph, all.classes);
    whet_value *whole =
        whet_op_concat(graph, 3, (whet_value *[]){boxes.centres, boxes.sizes, scores}, 2);
    whet_graph_keep_f32(graph, kept_f32);
    return raw ? whole : whet_op_transpose(graph, whole, 3, (int[]){0, 2, 1});
}
