/* Models of the built-in architectures, and other heads on their backbones. */
#include "model/kinds/built_in.h"

#include "model/adapt/adapters.h"
#include "model/kinds/native.h"

/* A new decoder has Pascal VOC's classes, and the size at which FCN is usually trained. */
enum { DECODER_CLASSES = 21, DECODER_SIDE = 480 };

static const wh_model_kind built_in_kind;

whet_status wh_model_build(whet_model **out, const wh_architecture *architecture,
                           const wh_variant *variant)
{
    whet_task task = !variant->classes       ? WHET_TASK_NONE
                     : architecture->decoder ? wh_decoder_task(architecture->decoder)
                                             : wh_task_for_head(WH_IMAGE_HEAD, false);
    whet_graph *graph;
    whet_model *model;
    *out = NULL;
    WH_TRY(whet_graph_create(&graph));
    wh_build_architecture(graph, architecture, variant);
    WH_TRY(wh_model_begin(&model, &built_in_kind, graph, task));
    model->architecture = wh_pool_copy(&graph->pool, architecture, sizeof *architecture);
    model->variant = *variant;
    if (architecture->plan.patch) {
        model->preprocessing.height = architecture->plan.patch * architecture->plan.grid[0];
        model->preprocessing.width = architecture->plan.patch * architecture->plan.grid[1];
    }
    if (architecture->decoder) {
        model->preprocessing.width = model->preprocessing.height = DECODER_SIDE;
        wh_keep_whole_image(&model->preprocessing, task);
        model->size_is_open = true;
        wh_settle_anomaly_size(model, WH_MAX(architecture->plan.patch, 1));
    }
    return wh_model_finish(out, model, model->architecture ? WHET_OK : WHET_OUT_OF_MEMORY);
}

whet_status wh_model_untrained(whet_model **out, const wh_architecture *architecture, uint64_t seed)
{
    wh_variant variant = {3, architecture->decoder ? DECODER_CLASSES : WH_IMAGENET_CLASS_COUNT,
                          (wh_naming)__builtin_ctz(architecture->namings), .auxiliary = true};
    whet_model *model;
    WH_TRY(wh_model_build(&model, architecture, &variant));
    return wh_model_finish(out, model, wh_model_initialise(model, seed));
}

/* ---- Another head on the same backbone ---- */

/* Gives a model the first `count` weights of another, and initial values for the rest. Under every
 * head, a backbone's weights come first and in one order, though their names may differ. */
static whet_status take_backbone(whet_model *model, const whet_model *source, size_t count,
                                 uint64_t seed)
{
    wh_blob_list_release(&model->tensors);
    model->tensors = (wh_blob_list){0};
    for (size_t i = 0; i < count; i++)
        WH_TRY(wh_blob_list_add(&model->tensors, model->graph->weights.items[i]->name,
                                wh_model_blob(source, source->graph->weights.items[i])));
    WH_TRY(wh_model_add_initial_tensors(model, count, seed));
    return wh_model_link(model);
}

static whet_status fill_decoder(whet_model *model, const whet_model *source, uint64_t seed)
{
    size_t count = 0;
    while (!wh_is_in_head(model, model->graph->weights.items[count]))
        count++;
    WH_TRY(take_backbone(model, source, count, seed));
    model->untrained = source->untrained;
    whet_preprocessing preprocessing = source->preprocessing;
    model->size_is_open =
        source->size_is_open || (!source->architecture->decoder && !source->chosen_settings);
    if (model->size_is_open)
        preprocessing.width = preprocessing.height = DECODER_SIDE;
    wh_keep_whole_image(&preprocessing, model->task);
    model->preprocessing = preprocessing;
    wh_settle_anomaly_size(model, WH_MAX(model->architecture->plan.patch, 1));
    model->chosen_settings = source->chosen_settings;
    model->preprocessing_assumed = source->preprocessing_assumed;
    model->warning = source->warning;
    model->files = json_incref(source->files);
    return wh_model_set_classes(model, NULL, DECODER_CLASSES);
}

whet_status wh_attach_decoder(whet_model **out, const whet_model *model, wh_decoder decoder,
                              uint64_t seed)
{
    *out = NULL;
    if (!model->architecture)
        return wh_refuse_decoder("a graph", wh_decoder_task(decoder));
    wh_architecture architecture = *model->architecture;
    if (!architecture.backbone)
        return wh_refuse_decoder(architecture.name, wh_decoder_task(decoder));
    if (!wh_set_decoder(&architecture, decoder))
        return WH_FAIL(
            WHET_UNSUPPORTED,
            "FCN and DeepLabV3 need a built-in CNN, and the model is %s; pass --arch unet",
            architecture.name);
    bool keeps_naming = architecture.namings >> model->variant.naming & 1;
    wh_variant variant = {model->graph->inputs.items[0]->shape.dim[1], DECODER_CLASSES,
                          keeps_naming ? model->variant.naming : WH_NAMING_TIMM, .auxiliary = true,
                          .epsilon = model->variant.epsilon};
    whet_model *source;
    whet_model *attached;
    WH_TRY(wh_model_merged(&source, model));
    whet_status status = wh_model_build(&attached, &architecture, &variant);
    if (status == WHET_OK)
        status = fill_decoder(attached, source, seed);
    whet_model_free(source);
    WH_TRY(wh_model_finish(out, attached, status));
    return wh_model_restore_adapters(out, model->adapter_rank, seed);
}

bool wh_is_step_counter(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && strcmp(dot, ".num_batches_tracked") == 0;
}

/* They get any prefix that the weights have gained with the head. */
static whet_status take_step_counters(whet_model *model, const whet_model *source)
{
    const char *first = model->graph->weights.items[0]->name;
    int gained = (int)(strlen(first) - strlen(source->graph->weights.items[0]->name));
    for (size_t i = 0; i < source->tensors.count; i++) {
        const wh_named_blob *tensor = &source->tensors.items[i];
        if (wh_is_step_counter(tensor->name))
            WH_TRY(wh_blob_list_add(&model->tensors, WH_NAME("%.*s%s", gained, first, tensor->name),
                                    tensor->blob));
    }
    return WHET_OK;
}

static whet_status fill_classifier(whet_model *classifier, const whet_model *source, uint64_t seed)
{
    size_t count = 0;
    while (count < source->graph->weights.count &&
           !wh_is_in_head(source, source->graph->weights.items[count]))
        count++;
    WH_TRY(take_backbone(classifier, source, count, seed));
    WH_TRY(take_step_counters(classifier, source));
    classifier->variant.plain_head &= wh_has_head(source);
    classifier->fine_tuned = false;
    classifier->variant.classes = (int64_t)wh_output_classes(classifier->graph);
    return wh_model_unname_classes(classifier);
}

/* A classifier with a placeholder head, on a network that has none, or one that gives no classes. A
 * head that is wholly new is the family's own, so that its library can load the result. */
static whet_status attach_classifier(whet_model **out, const whet_model *model, whet_task task,
                                     uint64_t seed)
{
    wh_variant variant = model->variant;
    variant.classes = 2;
    variant.plain_head &= wh_has_head(model);
    whet_model *source;
    whet_model *attached = NULL;
    whet_graph *graph;
    WH_TRY(wh_model_merged(&source, model));
    whet_status status = whet_graph_create(&graph);
    if (status == WHET_OK) {
        wh_build_architecture(graph, model->architecture, &variant);
        status = wh_model_rebuild(&attached, source, graph, task);
    }
    if (status == WHET_OK)
        status = fill_classifier(attached, source, seed);
    whet_model_free(source);
    WH_TRY(wh_model_finish(out, attached, status));
    return wh_model_restore_adapters(out, model->adapter_rank, seed);
}

/* ---- The kind ---- */

static whet_status retask(whet_model **out, const whet_model *model, whet_task task, uint64_t seed)
{
    bool is_light = model->architecture->plan.patch || wh_is_tiled(&model->preprocessing);
    if (wh_labels_pixels(task) && !wh_labels_pixels(model->task))
        return wh_attach_decoder(out, model, is_light ? WH_UNET : WH_FCN, seed);
    if (wh_finds_anomalies(task))
        return wh_attach_decoder(out, model, WH_PATCHCORE, seed);
    if (wh_finds_boxes(task) && !wh_finds_boxes(model->task))
        return wh_attach_decoder(out, model, WH_PYRAMID, seed);
    if (!wh_is_task(model->task))
        return attach_classifier(out, model, task, seed);
    return wh_native_retask(out, model, task);
}

static whet_status build_backbone(whet_graph **out, wh_backbone *backbone, const whet_model *model,
                                  const wh_shape *images)
{
    WH_TRY(whet_graph_create(out));
    whet_value *image = whet_graph_input(*out, model->graph->inputs.items[0]->name, WHET_F32,
                                         images->rank, images->dim);
    wh_build_backbone(backbone, *out, image, model->architecture, &model->variant);
    return whet_graph_status(*out);
}

static const wh_model_kind built_in_kind = {
    .sized_graph = wh_native_sized_graph,
    .specialise = wh_native_specialise,
    .backbone = build_backbone,
    .has_head = wh_native_has_head,
    .is_in_head = wh_native_is_in_head,
    .head_input = wh_native_head_input,
    .head_layer = wh_native_head_layer,
    .resize_head = wh_native_resize_head,
    .retask = retask,
    .hides_output = wh_is_own_output,
};
