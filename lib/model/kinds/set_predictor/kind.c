/* DETR and D-FINE as models: their tensors' other names, and heads for other classes. */
#include "model/kinds/set_predictor/kind.h"

#include "model/adapt/adapters.h"
#include "model/adapt/feature_maps.h"
#include "model/adapt/head.h"
#include "model/files/unwrap.h"
#include "model/kinds/native.h"

enum { UNTRAINED_CLASSES = 80 };

static const wh_model_kind set_predictor_kind;

static whet_status build(whet_graph **out, wh_set_plan *plan, const json_t *config, size_t classes)
{
    const wh_set_family *family = wh_set_family_of(config);
    *plan = (wh_set_plan){.classes = (int64_t)classes};
    WH_TRY(wh_in_context(family->read(plan, config), "the config"));
    WH_TRY(whet_graph_create(out));
    family->build(*out, plan);
    return WHET_OK;
}

void wh_usual_set_preprocessing(whet_preprocessing *preprocessing, const wh_set_family *family)
{
    preprocessing->width = family->width;
    preprocessing->height = family->height;
    preprocessing->fit = family->fit;
    for (int i = 0; i < 3 && !family->normalises; i++) {
        preprocessing->mean[i] = 0;
        preprocessing->std[i] = 255;
    }
}

static whet_status begin(whet_model **out, wh_set_plan *plan, json_t *config, size_t classes)
{
    whet_graph *graph;
    whet_model *model;
    *out = NULL;
    WH_TRY(build(&graph, plan, config, classes));
    WH_TRY(wh_model_begin(&model, &set_predictor_kind, graph, wh_task_for_head(WH_BOX_HEAD, true)));
    wh_architecture named = {0};
    snprintf(named.name, sizeof named.name, "%s", wh_set_family_of(config)->name);
    model->architecture = wh_pool_copy(&graph->pool, &named, sizeof named);
    model->source_config = json_incref(config);
    wh_usual_set_preprocessing(&model->preprocessing, wh_set_family_of(config));
    return wh_model_finish(out, model, model->architecture ? WHET_OK : WHET_OUT_OF_MEMORY);
}

/* D-FINE has its last layers under two names. */
static bool is_repeated(const void *tensors, const wh_named_blob *tensor)
{
    return wh_starts_with(tensor->name, "class_embed.") ||
           wh_starts_with(tensor->name, "bbox_embed.");
}

static whet_status take_file_names(wh_blob_list *tensors, bool is_detr)
{
    /* transformers 5 has other names in a state_dict than in the files of save_pretrained. */
    static const wh_renaming modules[] = {
        {"model.backbone.model.", "model.backbone.model.", "model.backbone.conv_encoder.model."},
        {"model.", ".o_proj.", ".out_proj."},
        {"model.", ".mlp.fc", ".fc"},
        {"model.", ".mlp.layers.0.", ".fc1."},
        {"model.", ".mlp.layers.1.", ".fc2."},
        {"model.", ".aifi.", ".encoder."},
        {"class_embed.", "class_embed.", "model.decoder.class_embed."},
        {"bbox_embed.", "bbox_embed.", "model.decoder.bbox_embed."},
        {NULL, NULL, NULL}};
    if (wh_blob_list_find(tensors, "model.decoder.class_embed.0.weight"))
        WH_TRY(wh_blob_list_take(tensors, NULL, is_repeated, NULL));
    for (size_t i = 0; i < tensors->count; i++)
        WH_TRY(wh_restore_name(&tensors->items[i], modules + !is_detr));
    return WHET_OK;
}

/* The graph goes by the config, and transformers by these tensors. */
static whet_status check_settings(const wh_blob_list *tensors, const wh_set_plan *plan)
{
    for (const wh_named_blob *tensor = tensors->items; tensor < tensors->items + tensors->count;
         tensor++) {
        float wanted = wh_dfine_setting(plan, tensor->name, 0);
        if (wanted != 0 && tensor->blob->dtype == WHET_F32 &&
            wh_shape_count(&tensor->blob->shape) > 0 &&
            !(fabsf(*(const float *)tensor->blob->data - wanted) <= 0.01F * wanted))
            return WH_FAIL(WHET_BAD_FILE,
                           "the tensor '%s' starts with %g, and the config makes that %g",
                           tensor->name, *(const float *)tensor->blob->data, wanted);
    }
    return WHET_OK;
}

whet_status wh_begin_set_predictor(whet_model **out, json_t *config, wh_blob_list *tensors)
{
    const wh_set_family *family = wh_set_family_of(config);
    WH_TRY(take_file_names(tensors, family->build == wh_build_detr));
    const wh_named_blob *head = wh_blob_list_find(tensors, family->class_weight);
    int64_t classes = head ? head->blob->shape.dim[0] - family->extra_rows : 0;
    if (classes < 1 || classes > WH_MAX_CLASSES)
        return WH_FAIL(WHET_BAD_FILE,
                       "the tensor '%s' is missing, or has no classes; whet opens the "
                       "model for object detection",
                       family->class_weight);
    wh_set_plan plan;
    WH_TRY(begin(out, &plan, config, (size_t)classes));
    return wh_model_finish(out, *out, check_settings(tensors, &plan));
}

/* Random weights need their BatchNorms to learn. */
whet_status wh_untrained_set_predictor(whet_model **out, json_t *config, uint64_t seed)
{
    wh_set_plan plan;
    if (json_object_set_new(config, "freeze_backbone_batch_norms", json_false()) != 0)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    WH_TRY(begin(out, &plan, config, UNTRAINED_CLASSES));
    whet_status status = wh_model_initialise(*out, seed);
    for (size_t i = 0; status == WHET_OK && i < (*out)->tensors.count; i++) {
        const wh_named_blob *tensor = &(*out)->tensors.items[i];
        for (int64_t j = 0; wh_dfine_setting(&plan, tensor->name, j) != 0 &&
                            j < wh_shape_count(&tensor->blob->shape);
             j++)
            ((float *)tensor->blob->data)[j] = wh_dfine_setting(&plan, tensor->name, j);
    }
    return wh_model_finish(out, *out, status);
}

/* ---- The head ---- */

static bool has_class_rows(const whet_value *weight)
{
    return strstr(weight->name, "class_") || strstr(weight->name, "enc_score_head");
}

static bool has_head(const whet_model *model)
{
    return true;
}

static bool is_in_head(const whet_model *model, const whet_value *weight)
{
    return has_class_rows(weight) || strstr(weight->name, "bbox_") || strstr(weight->name, "lqe_");
}

static const whet_value *head_input(const whet_model *model)
{
    return NULL;
}

/* A last row that stands for no class stays as it was. */
static wh_blob *resized_rows(const whet_value *weight, const wh_blob *old,
                             const wh_head_change *change)
{
    int64_t extra = weight->shape.dim[0] - (int64_t)change->classes;
    wh_blob classes = {.dtype = old->dtype, .shape = old->shape, .data = old->data};
    classes.shape.dim[0] -= extra;
    wh_blob *blob = wh_keep_classes(wh_initial_blob(weight, change->seed), &classes, 0,
                                    weight->shape.rank == 1, change);
    int64_t width = wh_shape_span(&old->shape, 1, old->shape.rank);
    if (blob)
        memcpy((float *)blob->data + (int64_t)change->classes * width,
               (const float *)old->data + classes.shape.dim[0] * width,
               (size_t)(extra * width) * sizeof(float));
    return blob;
}

static whet_status fill_head(whet_model *resized, const whet_model *source,
                             const wh_head_change *change)
{
    memcpy(resized->places, source->places, source->graph->weights.count * sizeof *source->places);
    for (size_t i = 0; i < resized->graph->weights.count; i++) {
        const whet_value *weight = resized->graph->weights.items[i];
        if (has_class_rows(weight))
            WH_TRY(wh_model_replace(resized, weight,
                                    resized_rows(weight, wh_model_blob(resized, weight), change)));
    }
    resized->untrained = source->untrained;
    return WHET_OK;
}

static whet_status resize_head(whet_model **out, const whet_model *model,
                               const wh_head_change *change)
{
    whet_model *source;
    whet_model *resized = NULL;
    whet_graph *graph;
    wh_set_plan plan;
    WH_TRY(wh_model_merged(&source, model));
    whet_status status = build(&graph, &plan, source->source_config, change->classes);
    if (status == WHET_OK)
        status = wh_model_rebuild(&resized, source, graph, source->task);
    if (status == WHET_OK)
        status = fill_head(resized, source, change);
    whet_model_free(source);
    WH_TRY(wh_model_finish(out, resized, status));
    return wh_model_restore_adapters(out, model->adapter_rank, change->seed);
}

static whet_status retask(whet_model **out, const whet_model *model, whet_task task, uint64_t seed)
{
    return wh_native_retask(out, model, task);
}

/* D-FINE picks its queries among the positions of its maps, whose strides halve from 32. */
static whet_status check_size(const whet_model *model, const wh_shape *images)
{
    wh_set_plan plan = {0};
    WH_TRY(wh_set_family_of(model->source_config)->read(&plan, model->source_config));
    int64_t positions = 0;
    for (int level = 0, stride = 32; level < plan.levels; level++, stride /= 2)
        positions +=
            ((images->dim[2] + stride - 1) / stride) * ((images->dim[3] + stride - 1) / stride);
    WH_REQUIRE(
        plan.levels == 0 || positions >= plan.queries,
        "an input of %lldx%lld gives %lld positions, fewer than the model's %d queries; pass "
        "a larger --size",
        (long long)images->dim[3], (long long)images->dim[2], (long long)positions, plan.queries);
    return WHET_OK;
}

static whet_status sized_graph(whet_graph **out, const whet_model *model, const wh_shape *images)
{
    WH_TRY(check_size(model, images));
    return wh_native_sized_graph(out, model, images);
}

static whet_value **specialise(whet_graph *graph, const whet_model *model,
                               const wh_specialisation *how)
{
    if (wh_graph_ok(graph) && how->inputs[0] && how->inputs[0]->shape.rank == 4)
        wh_graph_record(graph, check_size(model, &how->inputs[0]->shape));
    return wh_graph_ok(graph) ? wh_native_specialise(graph, model, how) : NULL;
}

static const wh_model_kind set_predictor_kind = {
    .sized_graph = sized_graph,
    .specialise = specialise,
    .backbone = wh_find_backbone,
    .has_head = has_head,
    .is_in_head = is_in_head,
    .head_input = head_input,
    .resize_head = resize_head,
    .retask = retask,
    .hides_output = wh_is_own_output,
};
