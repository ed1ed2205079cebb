/* Making, copying and freeing models, and access to their weights and settings. */
#include "model/model.h"

#include "core/random.h"
#include "formats/paths.h"
#include "heads.h"
#include "ops/ops.h"
#include "tasks/anomaly.h"

void whet_model_options_init(whet_model_options *options, size_t size)
{
    wh_sized_write(options, size, &(whet_model_options){0}, sizeof *options);
}

/* The lock is no part of a model's value, so reading a const model may take it. */
static void lock(const whet_model *model)
{
    wh_mutex_lock((wh_mutex *)&model->lock);
}

static void unlock(const whet_model *model)
{
    wh_mutex_unlock((wh_mutex *)&model->lock);
}

size_t wh_model_input_count(const whet_model *model)
{
    const wh_value_list *inputs = &model->graph->inputs;
    return inputs->count - (inputs->count > 0 && wh_find_output(model->graph, "loss") &&
                            strcmp(inputs->items[inputs->count - 1]->name, "targets") == 0);
}

size_t wh_output_classes(const whet_graph *graph)
{
    const whet_value *logits = graph->outputs.items[0].value;
    return (size_t)WH_MAX(whet_value_size(logits, logits->shape.rank == 3 ? 2 : 1), 0);
}

void wh_keep_whole_image(whet_preprocessing *preprocessing, whet_task task)
{
    if ((wh_task_of(task)->spatial_targets || wh_predicts_numbers(task) ||
         wh_finds_anomalies(task)) &&
        wh_crops(preprocessing))
        preprocessing->fit = wh_finds_boxes(task) ? WHET_FIT_LETTERBOX : WHET_FIT_STRETCH;
}

void wh_settle_anomaly_size(whet_model *model, int patch)
{
    enum { USUAL_SIDE = 336 };
    if (!wh_finds_anomalies(model->task) || !model->size_is_open)
        return;
    model->preprocessing.width = model->preprocessing.height =
        patch * (int)wh_divide_up(USUAL_SIDE, patch);
    model->size_is_open = false;
}

whet_status wh_check_tiling(const whet_model *model)
{
    WH_REQUIRE(!wh_is_tiled(&model->preprocessing) || wh_task_of(model->task)->count_image,
               "--tile (in C, WHET_FIT_TILE) is for segmentation, detection and anomalies, and the "
               "task is '%s'",
               wh_task_of(model->task)->name);
    return WHET_OK;
}

whet_status wh_check_keeps_boxes(const whet_model *model, whet_task task)
{
    WH_REQUIRE(!wh_finds_boxes(model->task) || wh_finds_boxes(task),
               "a detector needs data with boxes, and the task is '%s'; start from a classifier",
               wh_task_of(task)->name);
    return WHET_OK;
}

static whet_status check_graph(const whet_graph *graph, whet_task task)
{
    WH_TRY(whet_graph_status(graph));
    WH_REQUIRE(wh_task_of(task), "the task %d is unknown", (int)task);
    WH_REQUIRE(graph->outputs.count > 0,
               "the graph has no output; name one with whet_graph_output");
    WH_REQUIRE(graph->inputs.count <= WH_MAX_INPUTS,
               "the graph has %zu inputs, over the limit of %d", graph->inputs.count,
               WH_MAX_INPUTS);
    static const struct {
        int rank;
        const char *shape;
    } forms[] = {[WH_NO_HEAD] = {0, ""},
                 [WH_IMAGE_HEAD] = {2, "[N, C]"},
                 [WH_PIXEL_HEAD] = {4, "[N, C, H, W]"},
                 [WH_BOX_HEAD] = {3, "[N, boxes, C]"},
                 [WH_PATCH_HEAD] = {4, "[N, 1, H, W]"}};
    wh_task_head head = wh_task_of(task)->head;
    const whet_value *logits = graph->outputs.items[0].value;
    bool fits = logits->shape.rank == forms[head].rank && wh_output_classes(graph) > 0 &&
                wh_is_float(logits->dtype);
    WH_REQUIRE(!wh_is_task(task) || fits,
               "the first output has shape %s; this task needs logits %s with C known",
               wh_show(&logits->shape).text, forms[head].shape);
    const whet_value *bank = wh_find_weight(graph, WH_MEMORY_BANK);
    const whet_value *patches = wh_find_output(graph, WH_OWN_PATCHES);
    WH_REQUIRE(head != WH_PATCH_HEAD ||
                   (bank && bank->shape.rank == 2 && patches && patches->shape.rank == 3),
               "the graph has no memory bank; give a backbone the task with whet_model_retask");
    return WHET_OK;
}

/* An input of fixed size or with one channel says how images must be prepared. */
static void suit_preprocessing(whet_model *model)
{
    whet_preprocessing_init(&model->preprocessing, sizeof model->preprocessing);
    if (wh_finds_boxes(model->task) || wh_predicts_numbers(model->task))
        wh_keep_whole_image(&model->preprocessing, model->task);
    const whet_value *input = model->graph->inputs.count ? model->graph->inputs.items[0] : NULL;
    if (!input || input->shape.rank != 4)
        return;
    if (input->shape.dim[1] == 1)
        model->preprocessing.channels = WHET_PIXEL_GREY;
    if (input->shape.dim[2] > 0 && input->shape.dim[3] > 0) {
        model->preprocessing.height = (int)input->shape.dim[2];
        model->preprocessing.width = (int)input->shape.dim[3];
    }
}

whet_status wh_model_begin(whet_model **out, const wh_model_kind *kind, whet_graph *graph,
                           whet_task task)
{
    whet_status status = check_graph(graph, task);
    size_t *places =
        status == WHET_OK ? wh_graph_allocate(graph, graph->weights.count, sizeof *places) : NULL;
    whet_model *model = places ? wh_allocate(1, sizeof *model) : NULL;
    *out = model;
    if (!model) {
        whet_graph_free(graph);
        return status == WHET_OK ? WHET_OUT_OF_MEMORY : status;
    }
    atomic_init(&model->references, 1);
    wh_mutex_init(&model->lock);
    model->kind = kind;
    model->graph = graph;
    model->task = task;
    model->places = places;
    suit_preprocessing(model);
    return WHET_OK;
}

whet_status wh_model_finish(whet_model **out, whet_model *model, whet_status status)
{
    *out = status == WHET_OK ? model : NULL;
    if (status != WHET_OK)
        whet_model_free(model);
    return status;
}

void whet_model_free(whet_model *model)
{
    if (!model || atomic_fetch_sub(&model->references, 1) != 1)
        return;
    wh_blob_list_release(&model->tensors);
    json_decref(model->source_config);
    json_decref(model->files);
    json_decref(model->novelty);
    if (model->source)
        model->kind->release_source(model->source);
    whet_graph_free(model->graph);
    wh_mutex_destroy(&model->lock);
    free(model);
}

whet_status wh_model_link(whet_model *model)
{
    for (size_t i = 0; i < model->graph->weights.count; i++) {
        const whet_value *weight = model->graph->weights.items[i];
        const wh_named_blob *tensor = wh_blob_list_find(&model->tensors, weight->name);
        if (!tensor)
            return WH_FAIL(WHET_BAD_FILE, "the tensor '%s' is missing", weight->name);
        if (tensor->blob->dtype != WHET_F32)
            return WH_FAIL(WHET_BAD_FILE, "the tensor '%s' is %s, and must be floating-point",
                           weight->name, wh_dtype_name(tensor->blob->dtype));
        if (!wh_shape_equal(&tensor->blob->shape, &weight->shape))
            return WH_FAIL(WHET_BAD_FILE, "the tensor '%s' has shape %s, and must have %s",
                           weight->name, wh_show(&tensor->blob->shape).text,
                           wh_show(&weight->shape).text);
        model->places[i] = (size_t)(tensor - model->tensors.items);
    }
    return WHET_OK;
}

wh_blob *wh_initial_blob(const whet_value *weight, uint64_t seed)
{
    wh_blob *blob = wh_blob_create(WHET_F32, &weight->shape);
    if (!blob)
        return NULL;
    float *values = blob->data;
    uint64_t key = wh_hash_text(seed, weight->name);
    float bound =
        1 / sqrtf((float)wh_shape_span(&weight->shape, weight->shape.rank > 1, weight->shape.rank));
    for (int64_t i = 0, count = wh_shape_count(&weight->shape); i < count; i++) {
        if (weight->init == WHET_INIT_HE)
            values[i] = sqrtf(2) * bound * wh_normal(key, (uint64_t)i);
        else if (weight->init == WHET_INIT_UNIFORM)
            values[i] = bound * (float)(2 * wh_uniform(key, (uint64_t)i) - 1);
        else
            values[i] = weight->init == WHET_INIT_ONES ? 1 : 0;
    }
    return blob;
}

whet_status wh_model_add_initial_tensors(whet_model *model, size_t first, uint64_t seed)
{
    for (size_t i = first; i < model->graph->weights.count; i++) {
        const whet_value *weight = model->graph->weights.items[i];
        wh_blob *blob = wh_initial_blob(weight, seed);
        whet_status status =
            blob ? wh_blob_list_add(&model->tensors, weight->name, blob) : WHET_OUT_OF_MEMORY;
        wh_blob_release(blob);
        WH_TRY(status);
        model->places[i] = model->tensors.count - 1;
    }
    return WHET_OK;
}

whet_status wh_model_initialise(whet_model *model, uint64_t seed)
{
    WH_TRY(wh_model_add_initial_tensors(model, 0, seed));
    model->untrained = true;
    return wh_model_set_classes(model, NULL,
                                wh_is_task(model->task) ? wh_output_classes(model->graph) : 0);
}

whet_status wh_model_set_classes(whet_model *model, const char *const *names, size_t count)
{
    if (wh_finds_anomalies(model->task)) {
        names = wh_verdict_names;
        count = WH_VERDICTS;
    }
    WH_REQUIRE(count <= WH_MAX_CLASSES, "%zu classes are over the limit of %d", count,
               WH_MAX_CLASSES);
    wh_pool *pool = &model->graph->pool;
    const char **classes = wh_pool_allocate(pool, count, sizeof *classes);
    for (size_t i = 0; classes && i < count; i++) {
        char index[24];
        snprintf(index, sizeof index, "%zu", i);
        classes[i] = wh_pool_text(pool, names ? names[i] : index);
        if (!classes[i])
            return WHET_OUT_OF_MEMORY;
    }
    model->classes = classes;
    model->class_count = classes ? count : 0;
    return classes ? WHET_OK : WHET_OUT_OF_MEMORY;
}

whet_status wh_model_unname_classes(whet_model *model)
{
    WH_TRY(wh_model_set_classes(model, NULL, wh_output_classes(model->graph)));
    for (size_t i = 0; !wh_finds_anomalies(model->task) && i < model->class_count; i++)
        model->classes[i] = "(no class)";
    return WHET_OK;
}

bool wh_model_came_from(const whet_model *model, const char *path)
{
    return wh_is_noted(model->files, path);
}

whet_status wh_model_rebuild(whet_model **out, const whet_model *model, whet_graph *graph,
                             whet_task task)
{
    whet_model *copy;
    *out = NULL;
    WH_TRY(wh_model_begin(&copy, model->kind, graph, task));
    copy->architecture = model->architecture ? wh_pool_copy(&graph->pool, model->architecture,
                                                            sizeof *model->architecture)
                                             : NULL;
    copy->variant = model->variant;
    copy->source = model->source;
    if (copy->source)
        copy->kind->retain_source(copy->source);
    copy->channels_last = model->channels_last;
    copy->quantized = model->quantized;
    copy->adapter_rank = model->adapter_rank;
    copy->warning = model->warning;
    copy->fine_tuned = model->fine_tuned;
    copy->threshold = model->threshold;
    copy->novelty = json_incref(model->novelty);
    copy->source_config = json_incref(model->source_config);
    copy->files = json_incref(model->files);

    whet_status status = model->architecture && !copy->architecture
                             ? WHET_OUT_OF_MEMORY
                             : wh_model_set_classes(copy, model->classes, model->class_count);
    if (status == WHET_OK && model->scales &&
        !(copy->scales = wh_pool_copy(&graph->pool, model->scales,
                                      model->class_count * sizeof *model->scales)))
        status = WHET_OUT_OF_MEMORY;
    lock(model);
    atomic_store(&copy->version, atomic_load(&model->version));
    copy->untrained = model->untrained;
    copy->preprocessing = model->preprocessing;
    copy->chosen_settings = model->chosen_settings;
    copy->preprocessing_assumed = model->preprocessing_assumed;
    copy->size_is_open = model->size_is_open;
    copy->size_is_unchanged = model->size_is_unchanged;
    for (size_t i = 0; status == WHET_OK && i < model->tensors.count; i++)
        status = wh_blob_list_add(&copy->tensors, model->tensors.items[i].name,
                                  model->tensors.items[i].blob);
    unlock(model);
    return wh_model_finish(out, copy, status);
}

whet_status wh_model_copy(whet_model **out, const whet_model *model, const wh_resize *resizes,
                          size_t count)
{
    whet_graph *graph;
    *out = NULL;
    WH_TRY(wh_graph_clone(&graph, model->graph, resizes, count));
    WH_TRY(wh_model_rebuild(out, model, graph, model->task));
    memcpy((*out)->places, model->places, model->graph->weights.count * sizeof *model->places);
    return WHET_OK;
}

whet_status wh_model_replace(whet_model *model, const whet_value *weight, wh_blob *blob)
{
    if (!blob)
        return WHET_OUT_OF_MEMORY;
    lock(model);
    wh_blob *old = wh_model_blob(model, weight);
    model->tensors.items[model->places[weight->slot]].blob = blob;
    model->untrained = false;
    atomic_fetch_add(&model->version, 1);
    unlock(model);
    wh_blob_release(old);
    return WHET_OK;
}

whet_status wh_model_find_sized(const whet_model *model, const char *name, const void *values,
                                size_t count, const whet_value **weight)
{
    WH_REQUIRE(name && values, "the name of a tensor, or the array for its values, is NULL");
    *weight = wh_find_weight(model->graph, name);
    WH_REQUIRE(
        *weight,
        "the model has no tensor '%s'; 'whet info --json' (in C, whet_model_describe) lists them",
        name);
    const wh_shape *shape = &(*weight)->shape;
    WH_REQUIRE((int64_t)count == wh_shape_count(shape),
               "'%s' has shape %s, so the count must be %lld, not %zu", name, wh_show(shape).text,
               (long long)wh_shape_count(shape), count);
    return WHET_OK;
}

whet_status whet_model_read(const whet_model *model, const char *name, float *values, size_t count)
{
    WH_NOT_NULL(model);
    const whet_value *weight;
    WH_TRY(wh_model_find_sized(model, name, values, count, &weight));
    lock(model);
    memcpy(values, wh_model_blob(model, weight)->data, count * sizeof *values);
    unlock(model);
    return WHET_OK;
}

whet_status whet_model_write(whet_model *model, const char *name, const float *values, size_t count)
{
    WH_NOT_NULL(model);
    const whet_value *weight;
    WH_TRY(wh_model_find_sized(model, name, values, count, &weight));
    wh_blob *blob = wh_blob_create(WHET_F32, &weight->shape);
    if (blob)
        memcpy(blob->data, values, count * sizeof *values);
    return wh_model_replace(model, weight, blob);
}

whet_task whet_model_task(const whet_model *model)
{
    return model ? model->task : WHET_TASK_NONE;
}

size_t whet_model_class_count(const whet_model *model)
{
    return model ? model->class_count : 0;
}

const char *whet_model_class_name(const whet_model *model, size_t index)
{
    return model && index < model->class_count ? model->classes[index] : NULL;
}

whet_status whet_model_get_preprocessing(const whet_model *model, whet_preprocessing *preprocessing)
{
    WH_NOT_NULL(model);
    WH_NOT_NULL(preprocessing);
    WH_READ_OPTIONS(whet_preprocessing, known, preprocessing);
    lock(model);
    wh_sized_write(preprocessing, preprocessing->struct_size, &model->preprocessing, sizeof known);
    unlock(model);
    return WHET_OK;
}

whet_status whet_model_set_preprocessing(whet_model *model, const whet_preprocessing *preprocessing)
{
    WH_NOT_NULL(model);
    WH_NOT_NULL(preprocessing);
    WH_READ_OPTIONS(whet_preprocessing, known, preprocessing);
    WH_TRY(wh_preprocessing_validate(&known));
    lock(model);
    model->chosen_settings |=
        WH_SETTING_SIZE | wh_compare_preprocessing(&known, &model->preprocessing);
    model->size_is_unchanged =
        (model->size_is_open || model->size_is_unchanged) &&
        !(wh_compare_preprocessing(&known, &model->preprocessing) & WH_SETTING_SIZE);
    model->preprocessing = known;
    model->preprocessing_assumed = false;
    model->size_is_open = false;
    atomic_fetch_add(&model->version, 1);
    unlock(model);
    return WHET_OK;
}

static whet_status images_shape(wh_shape *shape, const whet_model *model, int64_t batch_size)
{
    whet_preprocessing preprocessing = {.struct_size = sizeof preprocessing};
    WH_TRY(whet_model_get_preprocessing(model, &preprocessing));
    *shape = wh_pixels_shape(&preprocessing, (size_t)batch_size);
    return WHET_OK;
}

whet_status wh_model_sized_graph(whet_graph **out, const whet_model *model, int64_t batch_size)
{
    wh_shape images;
    WH_TRY(images_shape(&images, model, batch_size));
    return model->kind->sized_graph(out, model, &images);
}

whet_status wh_model_backbone(whet_graph **out, wh_backbone *backbone, const whet_model *model,
                              int64_t batch_size)
{
    wh_shape images;
    *out = NULL;
    WH_REQUIRE(!model->adapter_rank, "a backbone's adapters must be merged first");
    WH_TRY(images_shape(&images, model, batch_size));
    whet_status status = model->kind->backbone(out, backbone, model, &images);
    if (status != WHET_OK) {
        whet_graph_free(*out);
        *out = NULL;
    }
    return status;
}
