/* The steps that are the same for every task, around the calls to its row. */
#include "tasks/task.h"

#include <string.h>

whet_value *wh_task_value(const wh_task_values *values, const char *name)
{
    for (size_t i = 0; i < values->count; i++)
        if (strcmp(values->items[i].name, name) == 0)
            return values->items[i].value;
    return NULL;
}

whet_status wh_tensor_named(const wh_named_tensors *outputs, const char *name, whet_tensor *tensor)
{
    for (size_t i = 0; outputs->graph && i < outputs->graph->outputs.count; i++) {
        if (strcmp(outputs->graph->outputs.items[i].name, name) == 0) {
            *tensor = outputs->tensors[i];
            return WHET_OK;
        }
    }
    return WH_FAIL(WHET_INVALID_ARGUMENT,
                   "the result has no output '%s'; 'whet run' names the model's own", name);
}

whet_status wh_not_finite(const char *symptom)
{
    return WH_FAIL(WHET_DIVERGED,
                   "%s: the weights or the input hold a number that is not finite, or fp16 "
                   "overflowed; try bf16 or f32",
                   symptom);
}

size_t wh_target_count(const wh_task *task)
{
    size_t count = 0;
    while (count < WH_MAX_TARGETS && task->targets[count].name)
        count++;
    return count;
}

whet_status wh_check_trainable(const wh_task *task)
{
    WH_REQUIRE(task->head != WH_PATCH_HEAD,
               "an anomaly detector has no gradients to take steps by; it learns from good images "
               "with 'whet finetune' (in C, whet_finetune)");
    WH_REQUIRE(
        task->losses,
        "the model has no task and no output named \"loss\", so there is nothing to train it by");
    return WHET_OK;
}

whet_status wh_check_targets(const wh_task *task, const wh_targets *targets, size_t classes,
                             int64_t ignore_label)
{
    WH_TRY(wh_check_trainable(task));
    for (size_t i = 0; i < wh_target_count(task); i++) {
        WH_REQUIRE(i < targets->count && targets->tensors[i].data, "the batch has no targets");
        WH_TRY(wh_tensor_validate(&targets->tensors[i], "the targets"));
        WH_TRY(task->targets[i].check(&targets->tensors[i], classes, ignore_label));
    }
    return WHET_OK;
}

whet_value *wh_class_scores(whet_graph *graph, const wh_task_values *values)
{
    return whet_op_softmax(graph, wh_task_value(values, "logits"), 1);
}

void wh_offer_output(whet_graph *graph, const char *name, whet_value *value)
{
    if (value && !wh_find_output(graph, name))
        whet_graph_output(graph, name, value);
}

whet_status wh_start_tally(const wh_task *task, wh_tally *tally)
{
    tally->sizes[WH_LOSS_SUM] = 1;
    tally->sizes[WH_WEIGHT_SUM] = 1;
    tally->sizes[WH_SAMPLE_LOSSES] = tally->samples;
    WH_TRY(task->size_tally(tally));
    return wh_tally_allocate(tally);
}

void wh_count_batch(const wh_task *task, const wh_counter *counter, const wh_task_values *values)
{
    whet_graph *graph = counter->graph;
    graph->origin = "metrics";
    graph->keep_f32 = true;
    wh_losses parts = task->losses(graph, values, &(wh_loss_options){.ignore_label = -1});
    if (!wh_graph_ok(graph))
        return;
    whet_value *per_sample = wh_sum(graph, parts.losses, wh_all_axes(parts.losses) & ~1U);
    wh_count_record(counter, "losses", per_sample);
    wh_count_sum(counter, WH_LOSS_SUM, wh_sum_to(graph, per_sample, &(wh_shape){0}));
    wh_count_sum(counter, WH_WEIGHT_SUM, wh_sum_to(graph, parts.weights, &(wh_shape){0}));
    task->count(counter, values);
}

json_t *wh_metrics_json(const wh_task *task, const wh_tally *tally)
{
    double loss = *wh_tally_of(tally, WH_LOSS_SUM) / *wh_tally_of(tally, WH_WEIGHT_SUM);
    json_t *metrics =
        json_pack("{sI so}", "count", (json_int_t)tally->samples, "loss", wh_json_number(loss));
    task->add_metrics(&metrics, tally);
    wh_json_set(&metrics, "baseline", wh_json_number(task->baseline(tally)));
    return metrics;
}
