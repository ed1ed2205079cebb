/* Makes a model and its graphs from an ONNX document, and a document from such a model again. */
#include "model/kinds/imported_document.h"

#include "core/text.h"
#include "heads.h"
#include "model/adapt/adapters.h"
#include "model/files/yolo.h"
#include "model/kinds/imported_decoder.h"
#include "onnx/edits/batch.h"
#include "onnx/edits/detector.h"
#include "onnx/edits/grids.h"
#include "onnx/edits/head.h"
#include "onnx/edits/tidy.h"
#include "onnx/translation/sizes.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_WEIGHTS = 1 << 14 };

/* The first input as [N, C, H, W], or all zeros if it is not an image. */
static wh_shape image_shape(const wh_translation *translation)
{
    const wh_value_list *inputs = &translation->graph->inputs;
    if (inputs->count == 0 || inputs->items[0]->shape.rank != 4)
        return WH_SHAPE(0, 0, 0, 0);
    const int64_t *dim = inputs->items[0]->shape.dim;
    return wh_onnx_is_channels_last(translation->document)
               ? WH_SHAPE(dim[0], dim[3], dim[1], dim[2])
               : inputs->items[0]->shape;
}

/* ---- From a translation to a model's graph ---- */

/* As [N, C], or as [N, C, H, W] at the size of the image. */
static whet_value *task_logits(wh_call *call, whet_task task)
{
    const wh_onnx_head *head = &call->translation->document->head;
    wh_term *logits = call->translation->terms[head->logits];
    int64_t samples = whet_value_size(call->graph->inputs.items[0], 0);
    if (!wh_labels_pixels(task))
        return wh_term_value(call, wh_term_reshape(call, logits, WH_SHAPE(samples, head->classes)));
    wh_shape image = image_shape(call->translation);
    whet_resizing how;
    whet_resizing_init(&how, sizeof how);
    how.size[0] = (int)image.dim[2];
    how.size[1] = (int)image.dim[3];
    if (logits->shape.rank == 3)
        logits = wh_term_reshape(call, logits,
                                 WH_SHAPE(samples, 1, logits->shape.dim[1], logits->shape.dim[2]));
    whet_value *x = wh_term_value(call, logits);
    return whet_op_resize(
        call->graph,
        head->channels_last ? whet_op_transpose(call->graph, x, 4, (int[]){0, 3, 1, 2}) : x, &how);
}

/* Two outputs may be the same value at one input size and differ at another. An alias keeps them
 * apart at every size, so that the outputs of any two translations correspond. */
static void add_output(whet_graph *graph, const char *name, whet_value *value)
{
    wh_graph_set_origin(graph, name);
    whet_graph_output(graph, name, wh_alias(graph, value));
}

/* Whether whet would take an output of this name for something that it is not. */
static bool misleads(const wh_onnx *document, int output, whet_task task)
{
    const char *name = document->values.items[output].name;
    if (wh_finds_boxes(task))
        return wh_is_own_output(name) ||
               wh_is_one_of(name, strlen(name), "loss aux_logits candidates detections");
    /* Programs read a single map by its own name, so its task's outputs have others too. */
    bool reserves_names =
        wh_is_task(task) && !(wh_labels_pixels(task) && document->head.classes == 1);
    if (wh_predicts_numbers(task) && strcmp(name, "values") == 0)
        return true;
    if (strcmp(name, "logits") == 0)
        return reserves_names && (output != document->head.logits || document->head.channels_last);
    return strcmp(name, "loss") == 0 || strcmp(name, "aux_logits") == 0 || wh_is_own_output(name) ||
           (reserves_names && (strcmp(name, "scores") == 0 || strcmp(name, "mask") == 0));
}

static void add_detector_outputs(wh_translation *translation)
{
    whet_graph *graph = translation->graph;
    wh_graph_set_origin(graph, WH_OWN_PREFIX "boxes");
    wh_dense_layers layers = wh_onnx_dense_layers(translation);
    wh_offer_dense_outputs(graph, &layers);
    const wh_onnx *document = translation->document;
    int last = document->detector.levels[layers.count - 1].classes;
    add_output(graph, WH_OWN_FEATURES,
               translation->terms[document->main.nodes.items[last].in[0]]->value);
}

/* An integer that has passed 2^24 is a NaN by now. */
static whet_value *as_integers(whet_graph *graph, whet_value *x)
{
    graph->keep_f32 = true;
    x = WH_MAP(graph, select, WH_MAP(graph, is_finite, x), x, wh_number(graph, INT32_MIN));
    graph->keep_f32 = false;
    return wh_to_integers(graph, x);
}

/* A count has as many axes as its output has up to the counted one. */
static void add_count(whet_graph *graph, const char *output, const wh_term *term)
{
    char name[320];
    snprintf(name, sizeof name, "%s" WH_COUNT_SUFFIX, output);
    wh_shape ones =
        wh_shape_make(term->counted_axis + 1, (int64_t[WHET_MAX_RANK]){1, 1, 1, 1, 1, 1, 1, 1});
    whet_value *capacity = wh_number(graph, (double)term->shape.dim[term->counted_axis]);
    add_output(graph, name,
               wh_to_integers(
                   graph, wh_reshape(graph, WH_MAP(graph, minimum, term->count, capacity), ones)));
}

/* Adds the outputs to the translation's graph, and takes the graph from it. */
static whet_status finish(whet_graph **out, wh_translation *translation, whet_task task)
{
    const wh_onnx *document = translation->document;
    whet_graph *graph = translation->graph;
    wh_call call = wh_translation_call(translation);
    wh_graph_set_origin(graph, "the logits");
    bool has_logits = wh_is_task(task) && !wh_finds_boxes(task) && !wh_finds_anomalies(task);
    if (wh_finds_boxes(task))
        add_detector_outputs(translation);
    if (has_logits)
        add_output(graph, WH_OWN_LOGITS, task_logits(&call, task));
    if (has_logits && document->head.features != WH_ABSENT)
        add_output(graph, WH_OWN_FEATURES,
                   wh_term_value(&call, translation->terms[document->head.features]));
    for (size_t i = 0; i < document->main.outputs.count; i++) {
        int output = document->main.outputs.items[i];
        wh_term *term = translation->terms[output];
        char renamed[256];
        snprintf(renamed, sizeof renamed, "onnx/%s", document->values.items[output].name);
        const char *name =
            misleads(document, output, task) ? renamed : document->values.items[output].name;
        add_output(graph,
                   !wh_finds_anomalies(task) ? name
                   : i                       ? "score"
                                             : "heat_map",
                   term->type == WH_ONNX_FLOAT ? term->value : as_integers(graph, term->value));
    }
    size_t first = graph->outputs.count - document->main.outputs.count;
    for (size_t i = 0; wh_graph_ok(graph) && i < document->main.outputs.count; i++) {
        const wh_term *term = translation->terms[document->main.outputs.items[i]];
        if (term->count)
            add_count(graph, graph->outputs.items[first + i].name, term);
    }
    if (wh_finds_anomalies(task))
        add_output(graph, WH_OWN_PATCHES,
                   wh_term_value(&call, translation->terms[wh_find_patches(document)]));
    graph->origin = NULL;
    wh_prune(graph);
    WH_TRY(whet_graph_status(graph));
    *out = graph;
    translation->graph = NULL;
    return WHET_OK;
}

static whet_status translate_model(whet_graph **out, const whet_model *model,
                                   const wh_shape *inputs)
{
    wh_translation translation;
    whet_status status = wh_onnx_translate(&translation, wh_document_of(model), inputs);
    *out = NULL;
    if (status == WHET_OK)
        status = finish(out, &translation, model->task);
    wh_translation_release(&translation);
    if (status == WHET_OK && model->adapter_rank)
        status = wh_graph_add_adapters(out, model, model->adapter_rank);
    if (status == WHET_OK && (*out)->weights.count != model->graph->weights.count)
        status = WH_FAIL(WHET_UNSUPPORTED,
                         "other layers run at this size than those that have adapters");
    if (status == WHET_OK)
        return WHET_OK;
    whet_graph_free(*out);
    *out = NULL;
    /* The file was sound at the size that it was opened with. */
    return WH_FAIL(status == WHET_BAD_FILE ? WHET_INVALID_ARGUMENT : status,
                   "with an input of shape %s, %s", wh_show(&inputs[0]).text, whet_last_error());
}

whet_status wh_imported_graph(whet_graph **out, const whet_model *model, const wh_shape *images)
{
    wh_shape inputs[WH_ONNX_MAX_INPUTS] = {0};
    for (size_t i = 0; i < wh_document_of(model)->inputs.count; i++)
        inputs[i] = wh_onnx_input_shape(wh_document_of(model), i, images);
    return translate_model(out, model, inputs);
}

static whet_status check_input(const whet_model *model, size_t index, const wh_shape *given)
{
    const wh_onnx_value *declared = wh_onnx_input_at(wh_document_of(model), index);
    wh_shape images = wh_pixels_shape(&model->preprocessing, (size_t)given->dim[0]);
    wh_shape chosen = wh_onnx_input_shape(wh_document_of(model), index, &images);
    bool fits = given->rank == declared->shape.rank;
    for (int axis = 0; fits && axis < given->rank; axis++)
        fits = wh_sizes_agree(declared->shape.dim[axis], given->dim[axis]);
    WH_REQUIRE(
        fits || wh_shape_equal(given, &chosen), "the input '%s' must have shape %s, and has %s%s",
        declared->name, wh_show(&declared->shape).text, wh_show(given).text,
        wh_sizes_agree(declared->shape.dim[0], given->dim[0]) || given->rank != declared->shape.rank
            ? ""
            : "; the batch size is built into the graph, so use that, or export the model with a "
              "dynamic one");
    return WHET_OK;
}

whet_value **wh_imported_specialise(whet_graph *graph, const whet_model *model,
                                    const wh_specialisation *given)
{
    wh_specialisation how = *given;
    wh_shape inputs[WH_ONNX_MAX_INPUTS] = {0};
    for (size_t i = 0; wh_graph_ok(graph) && i < wh_document_of(model)->inputs.count; i++) {
        inputs[i] = how.inputs[i]->shape;
        wh_graph_record(graph, check_input(model, i, &inputs[i]));
    }
    whet_graph *source = NULL;
    if (wh_graph_ok(graph))
        wh_graph_record(graph, translate_model(&source, model, inputs));
    how.source = source;
    whet_value **own = source ? wh_specialise(graph, &how) : NULL;
    whet_value **map =
        own ? wh_graph_allocate(graph, model->graph->values.count, sizeof(whet_value *)) : NULL;
    for (size_t i = 0; map && i < source->outputs.count; i++)
        map[model->graph->outputs.items[i].value->id] = own[source->outputs.items[i].value->id];
    whet_graph_free(source);
    return map;
}

/* ---- From a document to a model ---- */

/* An output per pixel is not taken for a mask if it has 3 channels and no softmax, or more pixels
 * than the input. Such a model more likely makes images, as in denoising or super-resolution. A
 * single map after a ReLU is a depth or a density, and many outputs are a detector's, unless the
 * first is a whole map of probabilities, as in U2-Net. */
static bool is_mask(const wh_translation *sample, const wh_shape *image)
{
    enum { COARSEST_MASK = 8 };
    const wh_onnx *document = sample->document;
    const wh_onnx_head *head = &document->head;
    const wh_shape *logits = &sample->terms[head->logits]->shape;
    int64_t height = logits->dim[head->channels_last || logits->rank == 3 ? 1 : 2];
    bool squashed = head->squash != WH_ABSENT;
    bool has_sigmoid = squashed && wh_onnx_is(&document->main.nodes.items[head->squash], "Sigmoid");
    if (height > image->dim[2] || height * COARSEST_MASK < image->dim[2])
        return false;
    bool has_few_outputs = document->main.outputs.count <= 2;
    if (head->classes == 1)
        return !head->is_rectified && squashed == has_sigmoid &&
               (has_few_outputs || (has_sigmoid && height == image->dim[2]));
    return has_few_outputs && (head->classes != 3 || (squashed && !has_sigmoid));
}

static whet_task guess_task(const wh_translation *sample)
{
    const wh_onnx *document = sample->document;
    const wh_onnx_head *head = &document->head;
    wh_shape image = image_shape(sample);
    const wh_shape *logits = &sample->terms[head->logits]->shape;
    if (document->inputs.count != 1 || (image.dim[1] != 1 && image.dim[1] != 3))
        return WHET_TASK_NONE;
    if (document->detector.count > 0)
        return wh_task_for_head(WH_BOX_HEAD, true);
    if (logits->dim[0] != image.dim[0] || head->classes == 0 || head->classes > WH_MAX_CLASSES)
        return WHET_TASK_NONE;
    bool squashed = head->squash != WH_ABSENT;
    if (head->per_pixel)
        return is_mask(sample, &image) ? wh_task_for_head(WH_PIXEL_HEAD, false) : WHET_TASK_NONE;
    if (head->layer == WH_ABSENT && !squashed && head->classes != WH_IMAGENET_CLASS_COUNT)
        return WHET_TASK_NONE;
    bool each_alone =
        head->classes == 1 ||
        (squashed && wh_onnx_is(&document->main.nodes.items[head->squash], "Sigmoid"));
    return wh_task_for_head(WH_IMAGE_HEAD, each_alone);
}

static bool suits_task(const wh_translation *sample, whet_task task)
{
    const wh_onnx *document = sample->document;
    if (wh_finds_boxes(task))
        return document->detector.count > 0;
    if (wh_finds_anomalies(task))
        return wh_find_patches(document) != WH_ABSENT;
    return !wh_is_task(task) || (document->inputs.count > 0 && document->head.classes > 0 &&
                                 document->head.per_pixel == wh_labels_pixels(task));
}

static void assume_preprocessing(whet_model *model, const wh_shape *image)
{
    whet_preprocessing *preprocessing = &model->preprocessing;
    whet_preprocessing_init(preprocessing, sizeof *preprocessing);
    model->preprocessing_assumed = true;
    if (image->dim[1] != 1 && image->dim[1] != 3)
        return;
    preprocessing->channels = image->dim[1] == 1 ? WHET_PIXEL_GREY : WHET_PIXEL_RGB;
    preprocessing->height = (int)image->dim[2];
    preprocessing->width = (int)image->dim[3];
    if (wh_labels_pixels(model->task) || !wh_is_task(model->task))
        preprocessing->fit = WHET_FIT_STRETCH;
    if (wh_finds_boxes(model->task))
        wh_prepare_as_yolo(preprocessing, wh_document_of(model)->detector.form);
    for (int i = 0; i < 3 && wh_onnx_input_at(wh_document_of(model), 0)->type == WH_ONNX_UINT8;
         i++) {
        preprocessing->mean[i] = 0;
        preprocessing->std[i] = 1;
    }
}

static whet_status take_weights(whet_model *model)
{
    const wh_onnx *document = wh_document_of(model);
    if (model->graph->weights.count > MAX_WEIGHTS)
        return WH_FAIL(WHET_UNSUPPORTED, "it has %zu weights, over the limit of %d",
                       model->graph->weights.count, MAX_WEIGHTS);
    for (size_t i = 0; i < document->values.count; i++) {
        if (document->values.items[i].role) {
            model->places[model->tensors.count] = model->tensors.count;
            WH_TRY(wh_blob_list_add(&model->tensors, document->values.items[i].name,
                                    document->values.items[i].blob));
        }
    }
    if (wh_finds_boxes(model->task))
        return wh_name_detector_classes(
            model, (size_t)document->detector.classes,
            json_string_value(json_object_get(document->metadata, "names")));
    size_t count = wh_is_task(model->task) ? (size_t)document->head.classes : 0;
    return wh_model_set_default_classes(model,
                                        count == 1 && wh_labels_pixels(model->task) ? 2 : count);
}

whet_status wh_import_document(whet_model **out, const wh_model_kind *kind, wh_onnx *document,
                               const whet_task *task, wh_shape images)
{
    wh_translation sample;
    whet_graph *graph;
    *out = NULL;
    WH_TRY(wh_onnx_tidy(document));
    WH_TRY(wh_onnx_translate_sample(&sample, document, &images));
    document->head = wh_onnx_find_head(&sample);
    document->detector = wh_onnx_find_detector(&sample);
    document->size_is_free = document->detector.count > 0 ? wh_onnx_detector_scales(&sample)
                                                          : wh_onnx_size_is_free(&sample);
    images = image_shape(&sample);
    whet_task chosen = task && suits_task(&sample, *task) ? *task : guess_task(&sample);
    if (wh_finds_boxes(chosen) && wh_onnx_fix_decoding(document)) {
        wh_translation_release(&sample);
        WH_TRY(wh_onnx_translate_sample(&sample, document, &images));
    }
    wh_graph_record(sample.graph, document->status);
    whet_status status = finish(&graph, &sample, chosen);
    wh_translation_release(&sample);
    WH_TRY(status);

    whet_model *model;
    WH_TRY(wh_model_begin(&model, kind, graph, chosen));
    model->source = wh_onnx_retain(document);
    model->quantized = wh_onnx_is_quantized(document);
    model->channels_last = wh_onnx_is_channels_last(document);
    assume_preprocessing(model, &images);
    return wh_model_finish(out, model, take_weights(model));
}

/* ---- From a model to a document ---- */

whet_status wh_imported_copy(wh_onnx **out, wh_translation *sample, const whet_model *model)
{
    *sample = (wh_translation){0};
    WH_TRY(wh_onnx_copy(out, wh_document_of(model)));
    for (size_t i = 0, slot = 0; i < (*out)->values.count; i++)
        if ((*out)->values.items[i].role)
            wh_onnx_set_blob(
                *out, (int)i,
                wh_blob_retain(wh_model_blob(model, model->graph->weights.items[slot++])));
    wh_shape images = wh_pixels_shape(&model->preprocessing, 1);
    return wh_onnx_translate_sample(sample, *out, &images);
}

/* Fills in what the file, or an edit, left undeclared. */
static void declare_output(wh_onnx_value *output, const wh_term *term, const wh_shape *input)
{
    bool declared = output->has_shape && output->shape.rank == term->shape.rank;
    bool size_varies = false;
    for (int axis = 1; axis < input->rank; axis++)
        size_varies |= input->dim[axis] < 0;
    for (int axis = 0; axis < term->shape.rank; axis++) {
        bool varies = declared    ? output->shape.dim[axis] < 0
                      : axis == 0 ? input->dim[0] < 0
                                  : size_varies && term->shape.rank > 2;
        output->shape.dim[axis] = varies ? WHET_UNKNOWN : term->shape.dim[axis];
    }
    output->shape.rank = term->shape.rank;
    output->has_shape = true;
    output->type = term->type;
}

whet_status wh_imported_document(wh_onnx **out, const whet_model *model)
{
    wh_translation sample;
    whet_status status = wh_imported_copy(out, &sample, model);
    wh_onnx *document = *out;
    wh_shape none = {0};
    if (status == WHET_OK) {
        wh_shape *input = document->inputs.count
                              ? &document->values.items[document->inputs.items[0]].shape
                              : &none;
        for (int axis = 1; axis < input->rank; axis++)
            if (input->dim[axis] > 0)
                input->dim[axis] = sample.graph->inputs.items[0]->shape.dim[axis];
        for (size_t i = 0; i < document->main.outputs.count; i++)
            declare_output(&document->values.items[document->main.outputs.items[i]],
                           sample.terms[document->main.outputs.items[i]], input);
        status = wh_onnx_store_grids(document, &sample);
    }
    wh_translation_release(&sample);
    return status;
}
