/* Models that come from ONNX: opening them, and their kind. A new head is an edit to a copy of the
 * model's document, which is then imported afresh. */
#include "model/kinds/imported.h"

#include "core/os/file.h"
#include "core/random.h"
#include "heads.h"
#include "model/adapt/adapters.h"
#include "model/adapt/feature_maps.h"
#include "model/adapt/head.h"
#include "model/files/export.h"
#include "model/kinds/imported_decoder.h"
#include "model/kinds/imported_document.h"
#include "model/novelty.h"
#include "model/scales.h"
#include "onnx/edits/batch.h"
#include "onnx/edits/detector.h"
#include "onnx/edits/grids.h"
#include "onnx/edits/head.h"
#include "onnx/edits/qlinear.h"
#include "onnx/edits/tidy.h"
#include "onnx/format/file.h"
#include "onnx/operators/operators.h"
#include "onnx/translation/sizes.h"

/* ---- The head ---- */

static bool has_head(const whet_model *model)
{
    return wh_finds_boxes(model->task) || wh_document_of(model)->head.layer != WH_ABSENT;
}

static bool is_value(const wh_onnx *document, int value, const whet_value *weight)
{
    return value != WH_ABSENT && strcmp(document->values.items[value].name, weight->name) == 0;
}

static bool is_in_head(const whet_model *model, const whet_value *weight)
{
    const wh_onnx *document = wh_document_of(model);
    if (wh_finds_boxes(model->task))
        return strncmp(weight->name, WH_PYRAMID_PREFIX, strlen(WH_PYRAMID_PREFIX)) == 0 ||
               wh_onnx_is_in_detector(document, weight->name);
    return strncmp(weight->name, WH_UNET_PREFIX, strlen(WH_UNET_PREFIX)) == 0 ||
           strcmp(weight->name, WH_MEMORY_BANK) == 0 ||
           is_value(document, document->head.weight, weight) ||
           is_value(document, document->head.bias, weight);
}

static const whet_value *head_input(const whet_model *model)
{
    return wh_find_output(model->graph, WH_OWN_FEATURES);
}

static wh_head_layer head_layer(const whet_model *model)
{
    const wh_onnx *document = wh_document_of(model);
    const wh_onnx_value *values = document->values.items;
    return (wh_head_layer){wh_find_weight(model->graph, values[document->head.weight].name),
                           wh_onnx_class_axis(document),
                           wh_onnx_adds_bias(document)
                               ? wh_find_weight(model->graph, values[document->head.bias].name)
                               : NULL};
}

/* For wh_onnx_resizing. Weights start within a tenth of the usual range, since features that no
 * norm has scaled can be large. */
static wh_blob *new_contents(const void *user, const wh_onnx_value *old, int axis, bool is_bias)
{
    const wh_head_change *change = user;
    wh_shape shape = old->blob->shape;
    int64_t fan_in = wh_shape_count(&shape) / shape.dim[axis];
    uint64_t key = wh_hash_text(change->seed, old->name);
    shape.dim[axis] = (int64_t)change->classes;
    wh_blob *blob =
        wh_shape_count(&shape) <= WH_MAX_ELEMENTS ? wh_blob_create(WHET_F32, &shape) : NULL;
    for (int64_t i = 0, count = wh_shape_count(&shape); blob && i < count; i++)
        ((float *)blob->data)[i] =
            is_bias ? 0
                    : (float)((2 * wh_uniform(key, (uint64_t)i) - 1) * 0.1 / sqrt((double)fan_in));
    return wh_keep_classes(blob, old->blob, axis, is_bias, change);
}

/* Whether a model without a task gives features, and not the boxes of a head that whet does not
 * know. Those have three axes, as only a transformer's tokens also do. */
static whet_status check_gives_features(const whet_model *model)
{
    whet_graph *graph;
    wh_backbone backbone;
    WH_TRY(wh_model_backbone(&graph, &backbone, model, 1));
    const wh_shape *first = &graph->outputs.items[0].value->shape;
    bool gives_features = first->rank == 3
                              ? wh_shape_equal(first, &wh_map_from_end(&backbone, 0)->value->shape)
                              : graph->outputs.count == 1 && first->rank != 5;
    whet_status status =
        gives_features
            ? WHET_OK
            : WH_FAIL(
                  WHET_UNSUPPORTED,
                  "whet does not recognise this model's head, so it cannot fine-tune it; it knows "
                  "YOLOX's and that of YOLOv8 to 11, exported without NMS. 'whet run' still gives "
                  "its outputs. To train a new head on its backbone, pass --head '%s' (in C, head)",
                  wh_map_from_end(&backbone, 0)->name.text);
    whet_graph_free(graph);
    return status;
}

/* A graph that already labels pixels, or ends in a map of features, needs only a last layer. */
static bool needs_decoder(const wh_onnx *document, const wh_translation *sample, whet_task task)
{
    const wh_onnx_head *head = &document->head;
    bool ends_in_map = head->layer == WH_ABSENT && sample->terms[head->logits]->shape.rank == 4;
    return wh_finds_anomalies(task) || (wh_labels_pixels(task) && !head->per_pixel && !ends_in_map);
}

/* A change to no classes only gives the head the form that the task needs. */
static whet_status edit_head(wh_onnx *document, const wh_translation *sample,
                             const whet_model *model, whet_task task, const wh_head_change *change)
{
    wh_onnx_head_form form = {wh_labels_pixels(task), wh_task_of(task)->independent_classes,
                              wh_predicts_numbers(task)};
    wh_onnx_resizing resizing = {(int64_t)change->classes, change->kept > 0, new_contents, change};
    if (needs_decoder(document, sample, task))
        return wh_graft_decoder(document, sample, model, task, change->seed);
    if (!wh_finds_boxes(task))
        return change->classes ? wh_onnx_resize_head(document, sample, &resizing)
                               : wh_onnx_reform_head(document, sample, form);
    if (document->detector.count > 0)
        return change->classes ? wh_onnx_resize_detector(document, &resizing) : WHET_OK;
    if (!wh_is_task(model->task))
        WH_TRY(check_gives_features(model));
    return wh_graft_decoder(document, sample, model, task, change->seed);
}

static whet_status inherit(whet_model *edited, const whet_model *model, whet_task task,
                           const wh_head_change *change)
{
    WH_REQUIRE(edited->task == task, "the graph cannot be given the task '%s'",
               wh_task_of(task)->name);
    edited->preprocessing = model->preprocessing;
    edited->files = json_incref(model->files);
    edited->chosen_settings = model->chosen_settings;
    edited->preprocessing_assumed = model->preprocessing_assumed;
    wh_keep_whole_image(&edited->preprocessing, task);
    bool gains_boxes = wh_finds_boxes(task) && !wh_finds_boxes(model->task);
    bool gains_decoder = gains_boxes || wh_finds_anomalies(task) ||
                         (wh_labels_pixels(task) && wh_has_unet(edited) && !wh_has_unet(model));
    bool size_is_free = wh_document_of(gains_boxes ? edited : model)->size_is_free;
    edited->size_is_open =
        model->size_is_open || (gains_decoder && !model->chosen_settings && size_is_free);
    wh_settle_anomaly_size(edited, 1);
    bool same_head = has_head(model) && wh_is_task(model->task) && !gains_decoder;
    edited->fine_tuned = model->fine_tuned && same_head;
    if (change->classes)
        return WHET_OK;
    return same_head ? wh_model_set_classes(edited, model->classes, model->class_count)
                     : wh_model_unname_classes(edited);
}

static whet_status apply_edit(whet_model **out, const whet_model *model, whet_task task,
                              const wh_head_change *change)
{
    whet_model *merged;
    whet_model *edited = NULL;
    wh_onnx *document = NULL;
    wh_translation sample;
    WH_TRY(wh_refuse_if_quantized(model));
    WH_TRY(wh_model_merged(&merged, model));
    whet_status status = wh_imported_copy(&document, &sample, merged);
    if (status == WHET_OK)
        status = edit_head(document, &sample, merged, task, change);
    wh_translation_release(&sample);
    if (status == WHET_OK)
        status = wh_import_document(&edited, model->kind, document, &task,
                                    wh_pixels_shape(&merged->preprocessing, 1));
    if (status == WHET_OK)
        status = inherit(edited, merged, task, change);
    wh_onnx_release(document);
    whet_model_free(merged);
    WH_TRY(wh_model_finish(out, edited, status));
    return wh_model_restore_adapters(out, model->adapter_rank, change->seed);
}

whet_status wh_imported_like(whet_model **out, const whet_model *model, wh_onnx *document,
                             whet_task task)
{
    whet_model *edited;
    WH_TRY(wh_import_document(&edited, model->kind, document, &task,
                              wh_pixels_shape(&model->preprocessing, 1)));
    edited->preprocessing = model->preprocessing;
    edited->preprocessing_assumed = false;
    edited->fine_tuned = model->fine_tuned;
    edited->threshold = model->threshold;
    edited->novelty = task == model->task ? json_incref(model->novelty) : NULL;
    edited->files = json_incref(model->files);
    whet_status status =
        edited->task != task ? WH_FAIL(WHET_UNSUPPORTED, "the edited graph has lost the task '%s'",
                                       wh_task_of(task)->name)
        : wh_is_task(task)   ? wh_model_set_classes(edited, model->classes, model->class_count)
                             : WHET_OK;
    if (status == WHET_OK && task == model->task && model->scales &&
        !(edited->scales = wh_pool_copy(&edited->graph->pool, model->scales,
                                        model->class_count * sizeof *model->scales)))
        status = WHET_OUT_OF_MEMORY;
    return wh_model_finish(out, edited, status);
}

static whet_status retask(whet_model **out, const whet_model *model, whet_task task, uint64_t seed)
{
    if (model->task == task && has_head(model))
        return wh_model_copy(out, model, NULL, 0);
    if (!wh_finds_anomalies(task))
        WH_TRY(wh_check_keeps_boxes(model, task));
    return apply_edit(out, model, task, &(wh_head_change){.seed = seed});
}

static whet_status resize_head(whet_model **out, const whet_model *model,
                               const wh_head_change *change)
{
    return apply_edit(out, model, model->task, change);
}

/* ---- Outlines: a document without its weights, in hexadecimal so that JSON can hold it ---- */

static const char digits[] = "0123456789abcdef";

static json_t *outline(const whet_model *model)
{
    wh_wire_writer writer = {0};
    char *text = wh_onnx_write(&writer, wh_document_of(model), false) == WHET_OK
                     ? wh_allocate(2 * writer.size + 1, 1)
                     : NULL;
    for (size_t i = 0; text && i < 2 * writer.size; i++)
        text[i] = digits[writer.bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    json_t *json = json_string(text);
    free(text);
    free(writer.bytes);
    return json;
}

whet_status wh_outline_bytes(const json_t *text, char **bytes, size_t *size)
{
    const char *hex = json_string_value(text);
    if (!hex || hex[strspn(hex, digits)])
        return WH_FAIL(WHET_BAD_FILE, "the graph in its config is damaged");
    *size = strlen(hex) / 2;
    WH_NEW(*bytes, *size + 1);
    for (size_t i = 0; i < *size; i++)
        (*bytes)[i] = (char)((strchr(digits, hex[2 * i]) - digits) << 4 |
                             (strchr(digits, hex[2 * i + 1]) - digits));
    return WHET_OK;
}

/* ---- The kind ---- */

static void retain_source(void *document)
{
    wh_onnx_retain(document);
}

static void release_source(void *document)
{
    wh_onnx_release(document);
}

static wh_shape declared_shape(const whet_model *model, size_t input)
{
    return wh_onnx_input_at(wh_document_of(model), input)->shape;
}

static const wh_model_kind imported_kind = {
    .name = "onnx",
    .sized_graph = wh_imported_graph,
    .specialise = wh_imported_specialise,
    .backbone = wh_find_backbone,
    .has_head = has_head,
    .is_in_head = is_in_head,
    .head_input = head_input,
    .head_layer = head_layer,
    .resize_head = resize_head,
    .retask = retask,
    .retain_source = retain_source,
    .release_source = release_source,
    .declared_shape = declared_shape,
    .hides_output = wh_is_own_output,
    .outline = outline,
};

/* ---- Opening ---- */

static whet_status check_inputs(const wh_onnx *document)
{
    if (document->inputs.count > WH_ONNX_MAX_INPUTS)
        return WH_FAIL(WHET_UNSUPPORTED, "it has %zu inputs, over the limit of %d",
                       document->inputs.count, WH_ONNX_MAX_INPUTS);
    for (size_t i = 0; i < document->inputs.count; i++) {
        const wh_onnx_value *input = wh_onnx_input_at(document, i);
        size_t size = wh_onnx_type_size(input->type);
        if (input->type != WH_ONNX_FLOAT && size == 0)
            return WH_FAIL(
                WHET_UNSUPPORTED, "the input '%s' is %s; whet takes tensors of floats and integers",
                input->name, input->type ? wh_onnx_type_name(input->type) : "not a tensor");
        if (!input->has_shape)
            return WH_FAIL(WHET_UNSUPPORTED, "the input '%s' does not say how many axes it has",
                           input->name);
    }
    return WHET_OK;
}

static whet_status apply_config(whet_model *model, const wh_config *config)
{
    model->fine_tuned = config->fine_tuned;
    model->threshold = config->threshold;
    model->preprocessing = config->preprocessing;
    model->preprocessing_assumed = false;
    bool names_them = config->classes && config->class_count == model->class_count;
    if (names_them)
        WH_TRY(wh_model_set_classes(model, config->classes, config->class_count));
    WH_TRY(wh_read_novelty(model, config->novelty));
    /* Taking the scales out of a head that another tool quantized would move it off its grid. */
    const wh_onnx *document = wh_document_of(model);
    int weight = document->head.weight;
    return weight != WH_ABSENT && document->values.items[weight].grid
               ? WHET_OK
               : wh_read_scales(model, config->scales, config->scales_are_folded);
}

static whet_status adopt(whet_model **out, wh_onnx *document, const wh_config *config,
                         const char *head)
{
    whet_preprocessing usual;
    whet_preprocessing_init(&usual, sizeof usual);
    wh_shape images = wh_pixels_shape(config ? &config->preprocessing : &usual, 1);
    wh_onnx_expand_qlinear(document);
    wh_onnx_load_grids(document);
    WH_TRY(wh_onnx_tidy(document));
    if (head)
        WH_TRY(wh_onnx_cut(document, head));
    WH_TRY(wh_onnx_check(document));
    WH_TRY(check_inputs(document));
    WH_TRY(wh_onnx_find_weights(document));

    wh_translation sample;
    WH_TRY(wh_onnx_translate_sample(&sample, document, &images));
    whet_status status = wh_onnx_free_batch(document, &sample);
    wh_translation_release(&sample);
    WH_TRY(status);
    WH_TRY(wh_import_document(out, &imported_kind, document, config && !head ? &config->task : NULL,
                              images));
    return wh_model_finish(out, *out, config ? apply_config(*out, config) : WHET_OK);
}

static wh_onnx_elsewhere elsewhere_of(const wh_import_options *options)
{
    return (wh_onnx_elsewhere){
        .directory = options->directory, .weights = options->weights, .files = options->files};
}

whet_status wh_import_check(const void *bytes, size_t size)
{
    return wh_onnx_check_bytes(bytes, size, (wh_onnx_elsewhere){0});
}

whet_status wh_import_read(const char *path, const wh_import_options *options, char **bytes,
                           size_t *size)
{
    WH_TRY(wh_onnx_check_file(path, elsewhere_of(options)));
    return wh_file_read(path, WH_ONNX_MAX_FILE, bytes, size);
}

whet_status wh_import(whet_model **out, const void *bytes, size_t size,
                      const wh_import_options *options)
{
    wh_onnx_elsewhere elsewhere = elsewhere_of(options);
    wh_onnx *document;
    wh_config own = {0};
    whet_status status = wh_onnx_read(&document, bytes, size, &elsewhere);
    json_t *json = NULL;
    if (status == WHET_OK && !options->config)
        status = wh_metadata_config(&json, document);
    if (status == WHET_OK && json)
        status = wh_in_context(wh_config_read(&own, json, NULL), "its metadata");
    if (status == WHET_OK)
        status = adopt(out, document, json ? &own : options->config, options->head);
    free(own.classes);
    json_decref(json);
    wh_onnx_release(document);
    return status;
}
