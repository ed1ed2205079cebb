/* A dense head's candidates and loss. The loss has binary cross-entropy against each assignment's
 * quality, the generalised IoU, and for a head with distances the distribution focal loss (Li et
 * al., 2020). The last two count each position by its quality. */
#include "tasks/detect/assigner.h"
#include "tasks/detect/heads.h"
#include "tasks/detect/nodes.h"

static const double iou_weight = 5;
static const double distribution_weight = 1;

/* The loss is divided by the qualities' sum. This is added for each image, so that a batch without
 * objects has something to divide by. */
static const double least_weight = 0.1;

static whet_status check_outputs(const wh_task_values *values)
{
    const whet_value *logits = wh_task_value(values, "logits");
    const whet_value *objectness = wh_task_value(values, "objectness");
    const whet_value *distances = wh_task_value(values, "distances");
    int64_t samples = whet_value_size(logits, 0);
    int64_t positions = whet_value_size(logits, 1);
    int64_t bins = WH_MAX(whet_value_size(distances, 3), 2);
    WH_REQUIRE(wh_has_shape(wh_task_value(values, "boxes"), WH_SHAPE(samples, positions, 4)) &&
                   wh_has_shape(wh_task_value(values, "anchors"), WH_SHAPE(1, positions, 4)) &&
                   (!objectness || wh_has_shape(objectness, WH_SHAPE(samples, positions, 1))) &&
                   (!distances || wh_has_shape(distances, WH_SHAPE(samples, positions, 4, bins))),
               "beside logits [N, A, C], a dense head needs the outputs \"boxes\" [N, A, 4] and "
               "\"anchors\" [1, A, 4]; it may have \"objectness\" [N, A, 1] and \"distances\" [N, "
               "A, 4, bins]");
    return WHET_OK;
}

/* Each position offers its best class. */
static whet_value *candidates(whet_graph *graph, const wh_task_values *values)
{
    whet_value *objectness = wh_task_value(values, "objectness");
    whet_value *class;
    whet_value *score =
        WH_MAP(graph, sigmoid, whet_op_top_k(graph, wh_task_value(values, "logits"), 2, 1, &class));
    if (objectness)
        score = WH_MAP(graph, multiply, score, WH_MAP(graph, sigmoid, objectness));
    whet_value *parts[] = {wh_task_value(values, "boxes"), score,
                           wh_convert(graph, class, WHET_F32, WHET_LAYOUT_AUTO)};
    return whet_op_concat(graph, 3, parts, 2);
}

/* The logit of sigmoid(c) * sigmoid(o), which is c + o - log(1 + e^c + e^o). */
static whet_value *joint_logits(whet_graph *graph, whet_value *c, whet_value *o)
{
    whet_value *either =
        WH_MAP(graph, add, c, WH_MAP(graph, softplus, WH_MAP(graph, subtract, o, c)));
    return WH_MAP(graph, subtract, WH_MAP(graph, add, c, o), WH_MAP(graph, softplus, either));
}

/* Cross-entropy against the two bins that each true distance lies between, as [N, A, 1]. */
static whet_value *distribution_loss(whet_graph *graph, whet_value *logits, whet_value *anchors,
                                     whet_value *truth)
{
    wh_shape shape = logits->shape;
    int64_t bins = shape.dim[3];
    /* An edge's distance is its offset from the centre, with the sign of its side. */
    whet_value *sides = wh_positions(graph, 2, 2, 4);
    whet_value *signs = WH_MAP(graph, subtract, wh_scaled(graph, sides, 2), wh_number(graph, 1));
    whet_value *grid = wh_reshape(graph, anchors, WH_SHAPE(1, shape.dim[1], 2, 2));
    whet_value *offsets = WH_MAP(
        graph, subtract, wh_reshape(graph, truth, WH_SHAPE(shape.dim[0], shape.dim[1], 2, 2)),
        wh_slice(graph, grid, 2, 0, 1));
    whet_value *distances = WH_MAP(graph, divide, WH_MAP(graph, multiply, offsets, signs),
                                   wh_slice(graph, grid, 2, 1, 1));
    shape.dim[3] = 1;
    distances = wh_reshape(graph, whet_op_clamp(graph, distances, 0, (float)bins - 1), shape);
    whet_value *apart =
        WH_MAP(graph, abs, WH_MAP(graph, subtract, distances, wh_positions(graph, bins, 3, 4)));
    whet_value *shares = WH_MAP(graph, relu, WH_MAP(graph, subtract, wh_number(graph, 1), apart));
    return whet_op_mean(graph, wh_entropy_against(graph, logits, shares), 1, (int[]){2}, false);
}

static whet_value *box_loss(whet_graph *graph, const wh_task_values *values, whet_value *assigned)
{
    whet_value *truth = wh_columns(graph, assigned, 0, 4);
    whet_value *iou = wh_generalised_iou(graph, wh_task_value(values, "boxes"), truth);
    whet_value *loss =
        wh_scaled(graph, WH_MAP(graph, subtract, wh_number(graph, 1), iou), iou_weight);
    whet_value *distances = wh_task_value(values, "distances");
    if (!distances)
        return loss;
    whet_value *more = distribution_loss(graph, distances, wh_task_value(values, "anchors"), truth);
    return WH_MAP(graph, add, loss, wh_scaled(graph, more, distribution_weight));
}

static wh_losses losses(whet_graph *graph, const wh_task_values *values,
                        const wh_loss_options *options)
{
    whet_value *logits = wh_task_value(values, "logits");
    whet_value *positions = wh_positions(graph, logits->shape.dim[2], 2, 3);
    if (wh_task_value(values, "objectness"))
        logits = joint_logits(graph, logits, wh_task_value(values, "objectness"));
    whet_value *assigned =
        wh_assign_objects(graph, logits, wh_task_value(values, "boxes"),
                          wh_task_value(values, "anchors"), wh_task_value(values, "objects"));
    whet_value *signed_quality = wh_columns(graph, assigned, WH_ASSIGNED_QUALITY, 1);
    whet_value *quality = WH_MAP(graph, relu, signed_quality);
    whet_value *is_class =
        WH_MAP(graph, equal, wh_columns(graph, assigned, WH_ASSIGNED_CLASS, 1), positions);

    /* A class's weight holds for the positions that are to find it. */
    whet_value *one = wh_number(graph, 1);
    whet_value *weight = WH_MAP(graph, less, wh_number(graph, -1), signed_quality);
    if (options->class_weights)
        weight = WH_MAP(
            graph, multiply, weight,
            wh_sum(graph, WH_MAP(graph, multiply, is_class, options->class_weights), 1U << 2));
    whet_value *aims =
        WH_MAP(graph, multiply, is_class, wh_scaled(graph, quality, 1 - options->smoothing));
    whet_value *entropies = wh_binary_entropies(graph, logits, aims);
    entropies = WH_MAP(graph, multiply, entropies, WH_MAP(graph, select, is_class, weight, one));
    quality = WH_MAP(graph, multiply, quality, weight);
    whet_value *misfits = WH_MAP(graph, multiply, box_loss(graph, values, assigned), quality);
    return (wh_losses){
        WH_MAP(graph, add, wh_sum_by_sample(graph, entropies), wh_sum_by_sample(graph, misfits)),
        WH_MAP(graph, add, wh_sum_by_sample(graph, quality), wh_number(graph, least_weight))};
}

const wh_detection_head wh_dense_head = {
    .evidence = "anchors",
    .overlap = true,
    .check = check_outputs,
    .candidates = candidates,
    .losses = losses,
};
