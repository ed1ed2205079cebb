/* Gives a model a head for other classes, keeping what it knows of them by name if asked to. */
#include "core/text.h"
#include "model/novelty.h"
#include "model/scales.h"

static whet_status check_names(const char *const *classes, size_t count)
{
    WH_REQUIRE(count > 0 && count <= WH_MAX_CLASSES, "a head has from 1 to %d classes, not %zu",
               WH_MAX_CLASSES, count);
    json_t *seen = json_object();
    whet_status status = WHET_OK;
    for (size_t i = 0; status == WHET_OK && i < count; i++) {
        if (!classes[i] || !wh_json_can_hold(classes[i]))
            status =
                WH_FAIL(WHET_INVALID_ARGUMENT, "the name of class %zu is NULL or not UTF-8", i);
        else if (json_object_get(seen, classes[i]))
            status = WH_FAIL(WHET_INVALID_ARGUMENT, "two classes are named '%s'", classes[i]);
        else if (json_object_set_new(seen, classes[i], json_true()) != 0)
            status = WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    }
    json_decref(seen);
    return status;
}

static bool are_numbered(const whet_model *model)
{
    for (size_t i = 0; i < model->class_count; i++) {
        char index[24];
        snprintf(index, sizeof index, "%zu", i);
        if (strcmp(model->classes[i], index) != 0)
            return false;
    }
    return true;
}

/* ImageNet has a "daisy", but nobody with a folder of daisies wants its other 999 classes. */
static bool should_extend(const whet_model *model, const int32_t *places, size_t count)
{
    if (model->fine_tuned)
        return true;
    /* The same goes for COCO's "person". A new detector's classes start from those of their names.
     */
    if (wh_finds_boxes(model->task) || model->untrained || model->size_is_open ||
        model->class_count == WH_IMAGENET_CLASS_COUNT)
        return false;
    size_t shared = 0;
    for (size_t i = 0; i < count; i++)
        shared += (size_t)places[i] < model->class_count;
    /* Numbers stand in for names that are not known, so sharing a few of them means nothing. */
    return are_numbered(model) ? shared == model->class_count : shared > 0;
}

/* Nearly all of a detector's positions are background, so a new class starts at a score of 0.01, as
 * in RetinaNet. An objectness, or a class for no object, already sees to that. */
static float starting_bias(const whet_model *model)
{
    bool has_objectness = wh_find_output(model->graph, "objectness") ||
                          wh_find_output(model->graph, WH_OWN_PREFIX "objectness") ||
                          wh_find_output(model->graph, WH_OWN_PREFIX "no_object");
    return wh_finds_boxes(model->task) && !has_objectness ? -4.6F : 0;
}

static whet_status resize_head(whet_model **out, const whet_model *model, const char *const *names,
                               size_t count, const wh_head_change *rows)
{
    *out = NULL;
    WH_TRY(model->kind->resize_head(out, model, rows));
    (*out)->fine_tuned &= rows->kept > 0;
    (*out)->threshold = 0;
    wh_forget_novelty(*out);
    whet_status status = wh_model_set_classes(*out, names, count);
    if (status == WHET_OK)
        status = wh_inherit_scales(*out, model, rows->kept);
    return wh_model_finish(out, *out, status);
}

whet_status whet_model_adapt(whet_model **out, const whet_model *model, const char *const *classes,
                             size_t count, whet_head head, uint64_t seed)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(model);
    WH_NOT_NULL(classes);
    WH_REQUIRE((unsigned)head <= WHET_HEAD_EXTEND, "the choice of head %d is unknown", (int)head);
    WH_REQUIRE(wh_is_task(model->task), "a model with no task has no classes to change");
    WH_REQUIRE(!wh_finds_anomalies(model->task), "an anomaly detector has no classes to change");
    WH_TRY(check_names(classes, count));
    if (!wh_has_head(model))
        return WH_FAIL(WHET_UNSUPPORTED,
                       "the graph's first output does not come straight from a linear or "
                       "convolution layer, so it has no head to replace");
    int32_t *places;
    WH_NEW(places, count);
    const char **names = wh_allocate(model->class_count + count, sizeof *names);
    whet_status status =
        names ? wh_match_names(places, classes, count, model->classes, model->class_count)
              : WHET_OUT_OF_MEMORY;
    bool extend =
        head == WHET_HEAD_EXTEND || (head == WHET_HEAD_AUTO && should_extend(model, places, count));
    size_t kept = extend ? model->class_count : 0;
    size_t total = 0;
    for (; status == WHET_OK && total < kept; total++)
        names[total] = model->classes[total];
    for (size_t i = 0; status == WHET_OK && i < count; i++)
        if (!extend || (size_t)places[i] == kept)
            names[total++] = classes[i];
    /* A single map stays one for two classes, so that the model's own output keeps its form. */
    wh_head_change rows = wh_has_single_map(model) && total == 2
                              ? (wh_head_change){1, kept > 0, .seed = seed}
                              : (wh_head_change){total, kept, seed, .bias = starting_bias(model)};
    bool has_learnt = !model->untrained && !model->size_is_open && !are_numbered(model);
    if (wh_finds_boxes(model->task) && !extend && head == WHET_HEAD_AUTO && has_learnt)
        rows.starts = places;
    if (status == WHET_OK)
        status = resize_head(out, model, names, total, &rows);
    free(places);
    free(names);
    return status;
}

static bool head_differs(const whet_model *model, const wh_blob_list *saved)
{
    for (size_t i = 0; i < model->graph->weights.count; i++) {
        const whet_value *weight = model->graph->weights.items[i];
        const wh_named_blob *tensor =
            wh_is_in_head(model, weight) ? wh_blob_list_find(saved, weight->name) : NULL;
        if (tensor && !wh_shape_equal(&tensor->blob->shape, &weight->shape))
            return true;
    }
    return false;
}

whet_status wh_model_suit_checkpoint(whet_model **adapted, const whet_model *source,
                                     const wh_blob_list *saved)
{
    whet_model *model = *adapted;
    if (!head_differs(model, saved) || !(wh_has_single_map(model) || are_numbered(source)))
        return WHET_OK;
    whet_status status =
        wh_has_single_map(model)
            ? resize_head(adapted, model, model->classes, 2, &(wh_head_change){.classes = 2})
            : whet_model_adapt(adapted, source, model->classes, model->class_count,
                               WHET_HEAD_EXTEND, 0);
    whet_model_free(model);
    return status;
}

whet_status whet_model_retask(whet_model **out, const whet_model *model, whet_task task,
                              uint64_t seed)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(model);
    WH_REQUIRE(wh_is_task(task), "%d is not a task that a model can be given", (int)task);
    if (wh_finds_anomalies(model->task)) {
        WH_REQUIRE(wh_finds_anomalies(task),
                   "an anomaly detector cannot take the task '%s'; start from its backbone, or for "
                   "more good images pass --task anomaly",
                   wh_task_of(task)->name);
        return wh_model_copy(out, model, NULL, 0);
    }
    WH_TRY(model->kind->retask(out, model, task, seed));
    if (!wh_classifies(task))
        wh_forget_novelty(*out);
    if (wh_predicts_numbers(task) == wh_predicts_numbers(model->task))
        return WHET_OK;
    /* A head that knows classes knows nothing of measurements, nor the other way round. */
    (*out)->fine_tuned = false;
    (*out)->scales = NULL;
    wh_keep_whole_image(&(*out)->preprocessing, task);
    return wh_model_finish(out, *out, wh_model_unname_classes(*out));
}
