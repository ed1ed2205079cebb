/* The nodes that add a batch to a tally, on the device. */
#include "model/task.h"
#include "train/metrics.h"

typedef struct counter {
    whet_graph *graph;
    const wh_tally *tally;
    float *counts;
} counter;

whet_status wh_tally_create(wh_tally *tally, const whet_model *model, size_t samples)
{
    size_t classes = model->class_count;
    bool several = model->task == WHET_TASK_MULTI_LABEL;
    *tally = (wh_tally){
        model->task, classes, samples,
        .sizes = {
            [WH_LOSS_SUM] = 1,
            [WH_WEIGHT] = 1,
            [WH_RANKS] =
                model->task == WHET_TASK_CLASSIFY ? WH_MIN(classes, (size_t)WH_MAX_TOP_K) : 0,
            [WH_ACTUAL] = classes,
            [WH_PREDICTED] = classes,
            [WH_CORRECT] = classes,
            [WH_CONFUSION] = !several && classes <= WH_MAX_CONFUSED_CLASSES ? classes * classes : 0,
            [WH_SAMPLE_LOSSES] = samples,
            [WH_SAMPLE_SCORES] = several                             ? samples * classes
                                 : model->task == WHET_TASK_CLASSIFY ? samples
                                                                     : 0,
        }};
    for (int part = 0; part < WH_TALLY_PARTS; part++)
        tally->starts[part + 1] =
            tally->starts[part] + wh_align(tally->sizes[part] * sizeof(float)) / sizeof(float);
    WH_NEW(tally->values, tally->starts[WH_TALLY_PARTS]);
    return WHET_OK;
}

static void add(const counter *into, wh_tally_part part, whet_value *term)
{
    whet_graph *graph = into->graph;
    wh_shape shape = WH_SHAPE((int64_t)into->tally->sizes[part]);
    whet_value *state =
        wh_state(graph, into->counts + into->tally->starts[part], &shape, WHET_LAYOUT_PLAIN);
    WH_MAP(graph, assign, state, WH_MAP(graph, add, state, wh_reshape(graph, term, shape)));
}

/* Counts each of `bins` where `counted` is not 0. */
static void add_histogram(const counter *into, wh_tally_part part, whet_value *counted,
                          whet_value *bins)
{
    whet_graph *graph = into->graph;
    whet_value *chosen = WH_MAP(graph, select, counted, bins, wh_number(graph, -1));
    if (into->tally->sizes[part])
        add(into, part, wh_histogram(graph, chosen, (int64_t)into->tally->sizes[part]));
}

static void count_labels(const counter *into, whet_value *logits, whet_value *labels)
{
    whet_graph *graph = into->graph;
    whet_value *predicted = whet_op_argmax(graph, logits, 1);
    whet_value *counted = WH_MAP(graph, less, wh_number(graph, -1), labels);
    whet_value *row =
        WH_MAP(graph, multiply, labels, wh_number(graph, (double)into->tally->classes));
    add_histogram(into, WH_ACTUAL, counted, labels);
    add_histogram(into, WH_PREDICTED, counted, predicted);
    add_histogram(into, WH_CORRECT, WH_MAP(graph, equal, labels, predicted), labels);
    add_histogram(into, WH_CONFUSION, counted, WH_MAP(graph, add, row, predicted));
    if (!into->tally->sizes[WH_RANKS])
        return;
    whet_value *best;
    whet_op_top_k(graph, logits, 1, (int64_t)into->tally->sizes[WH_RANKS], &best);
    whet_value *column = whet_op_reshape(graph, labels, 2, (int64_t[]){0, 1});
    add(into, WH_RANKS, wh_sum(graph, WH_MAP(graph, equal, best, column), 1));
    whet_graph_output(graph, "scores", wh_convert(graph, predicted, WHET_F32, WHET_LAYOUT_PLAIN));
}

/* A label counts as predicted from a probability of one half. */
static void count_several(const counter *into, whet_value *logits, whet_value *targets)
{
    whet_graph *graph = into->graph;
    whet_value *predicted = WH_MAP(graph, less, wh_number(graph, 0), logits);
    add(into, WH_ACTUAL, wh_sum(graph, targets, 1));
    add(into, WH_PREDICTED, wh_sum(graph, predicted, 1));
    add(into, WH_CORRECT, wh_sum(graph, WH_MAP(graph, multiply, predicted, targets), 1));
    whet_graph_output(graph, "scores", logits);
}

void wh_add_counting(whet_graph *graph, const wh_tally *tally, float *counts,
                     const whet_model *model, whet_value *logits, whet_value *targets)
{
    counter into = {.graph = graph, .tally = tally};
    into.counts = counts;
    graph->origin = "metrics";
    graph->keep_f32 = true;
    wh_losses parts =
        wh_task_losses(graph, model, logits, targets, &(wh_loss_recipe){.ignore_label = -1});
    if (!wh_graph_ok(graph))
        return;
    whet_value *per_sample = wh_sum(graph, parts.losses, wh_all_axes(parts.losses) & ~1U);
    whet_graph_output(graph, "losses", per_sample);
    add(&into, WH_LOSS_SUM, wh_sum_to(graph, per_sample, &(wh_shape){0}));
    add(&into, WH_WEIGHT, wh_sum_to(graph, parts.weights, &(wh_shape){0}));
    (tally->task == WHET_TASK_MULTI_LABEL ? count_several : count_labels)(&into, logits, targets);
}
