/* A set predictor's detections and loss, as transformers has them. Matched boxes pay an L1 distance
 * and the generalised IoU. Classes pay DETR's cross-entropy, or the varifocal loss (Zhang et al.,
 * 2021). D-FINE's distributions also learn from the true edges, and from the last layer's. */
#include "tasks/detect/heads.h"
#include "tasks/detect/hungarian.h"
#include "tasks/detect/nodes.h"

static const double l1_weight = 5;
static const double iou_weight = 2;
static const double no_object_weight = 0.1;
static const double background_weight = 0.75;
static const double edge_weight = 0.15;
static const double distillation_weight = 1.5;
static const double temperature = 5;

static whet_status check_outputs(const wh_task_values *values)
{
    const whet_value *logits = wh_task_value(values, "logits");
    const whet_value *no_object = wh_task_value(values, "no_object");
    const whet_value *corners = wh_task_value(values, "corners");
    int64_t samples = whet_value_size(logits, 0);
    int64_t queries = whet_value_size(logits, 1);
    int64_t sets = whet_value_size(wh_task_value(values, "set_boxes"), 1);
    int64_t layers = WH_MAX(whet_value_size(corners, 1), 2);
    int64_t bins = WH_MAX(whet_value_size(wh_task_value(values, "bins"), 0), 2);
    WH_REQUIRE(
        values->width > 0 &&
            wh_has_shape(wh_task_value(values, "pred_boxes"), WH_SHAPE(samples, queries, 4)) &&
            wh_has_shape(wh_task_value(values, "set_boxes"), WH_SHAPE(samples, sets, queries, 4)) &&
            wh_has_shape(wh_task_value(values, "set_logits"),
                         WH_SHAPE(samples, sets, queries,
                                  whet_value_size(logits, 2) + (no_object != NULL))) &&
            (!no_object || wh_has_shape(no_object, WH_SHAPE(samples, queries, 1))) &&
            (!corners ||
             (layers <= sets &&
              wh_has_shape(corners, WH_SHAPE(samples, layers, queries, 4 * bins)) &&
              wh_has_shape(wh_task_value(values, "references"), WH_SHAPE(samples, queries, 4)) &&
              wh_has_shape(wh_task_value(values, "bins"), WH_SHAPE(bins)))),
        "beside logits [N, Q, C], a set predictor needs an image as its input, and the outputs "
        "\"pred_boxes\" [N, Q, 4], \"set_logits\" [N, S, Q, C] and \"set_boxes\" [N, S, Q, 4]");
    return WHET_OK;
}

static whet_value *joined(whet_graph *graph, whet_value *a, whet_value *b)
{
    return whet_op_concat(graph, 2, (whet_value *[]){a, b}, -1);
}

static whet_value *as_corners(whet_graph *graph, whet_value *boxes)
{
    whet_value *centres = wh_columns(graph, boxes, 0, 2);
    whet_value *halves = wh_scaled(graph, wh_columns(graph, boxes, 2, 2), 0.5);
    whet_value *low = WH_MAP(graph, subtract, centres, halves);
    return joined(graph, low, WH_MAP(graph, add, centres, halves));
}

static whet_value *constant(whet_graph *graph, const float *numbers, wh_shape shape)
{
    whet_tensor tensor = wh_tensor_over(numbers, WHET_F32, &shape);
    return whet_graph_constant(graph, &tensor);
}

/* Under a softmax each query offers its best class. Under sigmoids the best pairs of a query and a
 * class are taken, as many as there are queries. */
static whet_value *detections(whet_graph *graph, const wh_task_values *values)
{
    whet_value *logits = wh_task_value(values, "logits");
    const int64_t *dim = logits->shape.dim;
    float sides[] = {(float)values->width, (float)values->height, (float)values->width,
                     (float)values->height};
    whet_value *parts[3] = {as_corners(graph, wh_task_value(values, "pred_boxes"))};
    parts[0] = WH_MAP(graph, multiply, parts[0], constant(graph, sides, WH_SHAPE(4)));
    whet_value *best;
    if (wh_task_value(values, "no_object")) {
        whet_value *shares =
            whet_op_softmax(graph, joined(graph, logits, wh_task_value(values, "no_object")), 2);
        parts[1] = whet_op_top_k(graph, wh_columns(graph, shares, 0, dim[2]), 2, 1, &best);
        parts[2] = wh_convert(graph, best, WHET_F32, WHET_LAYOUT_AUTO);
    } else {
        whet_value *pairs = wh_reshape(graph, logits, WH_SHAPE(dim[0], dim[1] * dim[2], 1));
        parts[1] = WH_MAP(graph, sigmoid, whet_op_top_k(graph, pairs, 1, dim[1], &best));
        whet_value *middle = WH_MAP(graph, add, best, wh_number(graph, 0.5));
        whet_value *query = WH_MAP(graph, floor, wh_scaled(graph, middle, 1 / (double)dim[2]));
        parts[2] = WH_MAP(graph, subtract, best, wh_scaled(graph, query, (double)dim[2]));
        parts[0] = whet_op_gather(graph, parts[0], 1, query);
    }
    return whet_op_concat(graph, 3, parts, 2);
}

/* What the parts of the loss share. Each of those gives [N, 1, 1, 1], not yet divided by `count`.
 */
typedef struct matches {
    whet_graph *graph;
    const wh_task_values *values;
    const wh_loss_options *options;
    whet_value *logits;
    whet_value *truth; /* as corners */
    /* These three are [N, S, Q, 1]. The IoU has no gradient, and is 0 without a match. */
    whet_value *class;
    whet_value *is_matched;
    whet_value *iou;
    whet_value *total; /* the matches of one set, in the whole batch */
    whet_value *count; /* the same, but at least 1 */
} matches;

/* The mean over queries, by their classes' weights, whose sum is the same in every set. */
static whet_value *cross_entropy(const matches *all)
{
    whet_graph *graph = all->graph;
    const int64_t *dim = all->logits->shape.dim;
    whet_value *weights = all->options->class_weights;
    if (!weights)
        weights =
            wh_broadcast(graph, constant(graph, &(float){1}, WH_SHAPE(1)), WH_SHAPE(dim[3] - 1));
    weights =
        joined(graph, weights, constant(graph, &(float){(float)no_object_weight}, WH_SHAPE(1)));
    whet_value *labels =
        WH_MAP(graph, select, all->is_matched, all->class, wh_number(graph, (double)dim[3] - 1));
    labels = wh_convert(graph, wh_reshape(graph, labels, WH_SHAPE(dim[0], dim[1], dim[2])),
                        WHET_I32, WHET_LAYOUT_AUTO);
    wh_losses parts =
        wh_softmax_losses(graph, whet_op_transpose(graph, all->logits, 4, (int[]){0, 3, 1, 2}),
                          labels, all->options->smoothing, weights);
    whet_value *per_set =
        wh_scaled(graph, whet_op_sum(graph, parts.weights, 0, NULL, true), 1 / (double)dim[1]);
    return WH_MAP(graph, multiply, wh_sum_by_sample(graph, parts.losses),
                  WH_MAP(graph, divide, all->count, per_set));
}

/* A match aims at its IoU, and counts by it. The background counts by how high it scores. */
static whet_value *varifocal_loss(const matches *all)
{
    whet_graph *graph = all->graph;
    whet_value *is_class =
        WH_MAP(graph, equal, all->class, wh_positions(graph, all->logits->shape.dim[3], 3, 4));
    whet_value *score = WH_MAP(graph, sigmoid, WH_MAP(graph, detach, all->logits));
    whet_value *weight = all->options->class_weights
                             ? WH_MAP(graph, multiply, all->iou, all->options->class_weights)
                             : all->iou;
    weight = WH_MAP(graph, select, is_class, weight,
                    wh_scaled(graph, WH_MAP(graph, multiply, score, score), background_weight));
    whet_value *aims =
        WH_MAP(graph, multiply, is_class, wh_scaled(graph, all->iou, 1 - all->options->smoothing));
    whet_value *entropies = wh_binary_entropies(graph, all->logits, aims);
    return wh_sum_by_sample(graph, WH_MAP(graph, multiply, entropies, weight));
}

/* Shares each true edge between the two bins around it. Gives [N, sets, Q, 4, B]. */
static whet_value *true_distributions(const matches *all, int64_t sets)
{
    whet_graph *graph = all->graph;
    const int64_t *dim = all->logits->shape.dim;
    whet_value *bins = wh_task_value(all->values, "bins");
    int64_t last = bins->shape.dim[0] - 1;
    whet_value *references = wh_reshape(graph, wh_task_value(all->values, "references"),
                                        WH_SHAPE(dim[0], 1, dim[2], 1, 4));
    whet_value *edges = wh_reshape(graph, wh_slice(graph, all->truth, 1, 0, sets),
                                   WH_SHAPE(dim[0], sets, dim[2], 2, 2));
    edges = WH_MAP(graph, subtract, edges, wh_columns(graph, references, 0, 2));
    edges = WH_MAP(graph, multiply, edges, constant(graph, (float[]){-1, 1}, WH_SHAPE(2, 1)));
    edges =
        WH_MAP(graph, divide, edges,
               WH_MAP(graph, add, wh_columns(graph, references, 2, 2), wh_number(graph, 1e-16)));
    edges = wh_reshape(graph, edges, WH_SHAPE(dim[0], sets, dim[2], 4, 1));
    /* How far the edge has passed from each bin to the next, from 0 to 1. */
    whet_value *starts = wh_columns(graph, bins, 0, last);
    whet_value *gaps = WH_MAP(graph, subtract, wh_columns(graph, bins, 1, last), starts);
    whet_value *passed = whet_op_clamp(
        graph, WH_MAP(graph, divide, WH_MAP(graph, subtract, edges, starts), gaps), 0, 1);
    whet_value *zeros = wh_scaled(graph, wh_columns(graph, passed, 0, 1), 0);
    whet_value *reached = joined(graph, WH_MAP(graph, add, zeros, wh_number(graph, 1)), passed);
    return WH_MAP(graph, detach, WH_MAP(graph, subtract, reached, joined(graph, passed, zeros)));
}

/* Matched and other queries each give a mean, and count by the root of their number of edges. */
static whet_value *distillation_shares(const matches *all, int64_t sets)
{
    whet_graph *graph = all->graph;
    const int64_t *dim = all->logits->shape.dim;
    whet_value *others =
        WH_MAP(graph, subtract, wh_number(graph, (double)(dim[0] * dim[2])), all->total);
    whet_value *roots[] = {WH_MAP(graph, sqrt, wh_scaled(graph, all->total, 4)),
                           WH_MAP(graph, sqrt, wh_scaled(graph, others, 4))};
    whet_value *is_matched = wh_slice(graph, all->is_matched, 1, 0, sets);
    whet_value *best =
        wh_max(graph, WH_MAP(graph, detach, wh_task_value(all->values, "logits")), 1U << 2);
    best = wh_reshape(graph, WH_MAP(graph, sigmoid, best), WH_SHAPE(dim[0], 1, dim[2], 1));
    whet_value *shares =
        WH_MAP(graph, select, is_matched, wh_slice(graph, all->iou, 1, 0, sets), best);
    shares = WH_MAP(graph, divide, shares, WH_MAP(graph, select, is_matched, roots[0], roots[1]));
    return WH_MAP(graph, multiply, shares,
                  WH_MAP(graph, divide, all->count, WH_MAP(graph, add, roots[0], roots[1])));
}

static whet_value *distribution_losses(const matches *all, whet_value *corners)
{
    whet_graph *graph = all->graph;
    const int64_t *dim = corners->shape.dim;
    int64_t sets = dim[1] - 1;
    wh_shape by_edge = WH_SHAPE(dim[0], sets, dim[2], 4);
    corners = wh_reshape(graph, corners, WH_SHAPE(dim[0], dim[1], dim[2], 4, dim[3] / 4));
    whet_value *students = wh_slice(graph, corners, 1, 0, sets);
    whet_value *misses = wh_reshape(
        graph, wh_entropy_against(graph, students, true_distributions(all, sets)), by_edge);
    misses = WH_MAP(graph, multiply, misses,
                    wh_scaled(graph, wh_slice(graph, all->iou, 1, 0, sets), edge_weight));

    whet_value *teacher = wh_scaled(
        graph, WH_MAP(graph, detach, wh_slice(graph, corners, 1, sets, 1)), 1 / temperature);
    whet_value *taught = whet_op_softmax(graph, teacher, 4);
    whet_value *divergences =
        wh_entropy_against(graph, wh_scaled(graph, students, 1 / temperature), taught);
    divergences = WH_MAP(graph, subtract, divergences, wh_entropy_against(graph, teacher, taught));
    whet_value *shares = wh_scaled(graph, distillation_shares(all, sets),
                                   distillation_weight * temperature * temperature);
    divergences = WH_MAP(graph, multiply, wh_reshape(graph, divergences, by_edge), shares);
    return wh_sum_by_sample(graph, WH_MAP(graph, add, misses, divergences));
}

static wh_losses losses(whet_graph *graph, const wh_task_values *values,
                        const wh_loss_options *options)
{
    matches all = {graph, values, options, .logits = wh_task_value(values, "set_logits")};
    whet_value *boxes = wh_task_value(values, "set_boxes");
    wh_matching how = {wh_task_value(values, "no_object") != NULL, (int)values->width,
                       (int)values->height};
    whet_value *matched =
        wh_match_objects(graph, all.logits, boxes, wh_task_value(values, "objects"), &how);
    whet_value *truth = wh_columns(graph, matched, 0, 4);
    whet_value *corners = as_corners(graph, boxes);
    all.truth = as_corners(graph, truth);
    all.class = wh_columns(graph, matched, WH_MATCHED_CLASS, 1);
    all.is_matched = WH_MAP(graph, less, wh_number(graph, -1), all.class);
    all.iou =
        WH_MAP(graph, multiply, WH_MAP(graph, detach, wh_plain_iou(graph, corners, all.truth)),
               all.is_matched);
    all.total = whet_op_sum(graph, wh_slice(graph, all.is_matched, 1, 0, 1), 0, NULL, true);
    all.count = WH_MAP(graph, maximum, all.total, wh_number(graph, 1));

    whet_value *distances =
        wh_sum(graph, WH_MAP(graph, abs, WH_MAP(graph, subtract, boxes, truth)), 1U << 3);
    whet_value *apart =
        WH_MAP(graph, subtract, wh_number(graph, 1), wh_generalised_iou(graph, corners, all.truth));
    whet_value *misfits = WH_MAP(graph, add, wh_scaled(graph, distances, l1_weight),
                                 wh_scaled(graph, apart, iou_weight));
    whet_value *sum = wh_sum_by_sample(graph, WH_MAP(graph, multiply, misfits, all.is_matched));
    sum = WH_MAP(graph, add, sum, how.softmax ? cross_entropy(&all) : varifocal_loss(&all));
    if (wh_task_value(values, "corners"))
        sum = WH_MAP(graph, add, sum, distribution_losses(&all, wh_task_value(values, "corners")));
    int64_t samples = all.logits->shape.dim[0];
    return (wh_losses){sum, wh_broadcast(graph, wh_scaled(graph, all.count, 1 / (double)samples),
                                         WH_SHAPE(samples, 1, 1, 1))};
}

const wh_detection_head wh_set_head = {
    .evidence = "set_boxes",
    .overlap = false,
    .check = check_outputs,
    .candidates = detections,
    .losses = losses,
};
