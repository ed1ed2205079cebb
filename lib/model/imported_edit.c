/* Edits an imported model's document: for another task, for other classes, and for export. */
#include "model/imported.h"

#include "data/preprocess.h"
#include "onnx/translate.h"

/* A copy of a private model's document with its current weights, and a sample of that. */
static whet_status begin_edit(wh_onnx **out, wh_translation *sample, const whet_model *model)
{
    *sample = (wh_translation){0};
    WH_TRY(wh_onnx_copy(out, model->onnx));
    for (size_t i = 0, slot = 0; i < (*out)->values.count; i++)
        if ((*out)->values.items[i].role)
            wh_onnx_set_blob(
                *out, (int)i,
                wh_blob_retain(wh_model_blob(model, model->graph->weights.items[slot++])));
    wh_shape images = wh_pixels_shape(&model->preprocessing, 1);
    return wh_onnx_translate_sample(sample, *out, &images);
}

typedef struct edit {
    whet_task task;
    size_t classes; /* 0: the head is only made to suit the task */
    size_t kept;
    uint64_t seed;
} edit;

static whet_status inherit(whet_model *edited, const whet_model *model, const edit *how)
{
    WH_REQUIRE(edited->task == how->task, "the graph cannot be given the task '%s'",
               wh_task_name(how->task));
    edited->preprocessing = model->preprocessing;
    edited->chosen_settings = model->chosen_settings;
    edited->preprocessing_assumed = model->preprocessing_assumed;
    if (how->task == WHET_TASK_SEGMENT && edited->preprocessing.fit == WHET_FIT_CROP)
        edited->preprocessing.fit = WHET_FIT_STRETCH;
    bool same_head = model->onnx->head.layer != WH_ABSENT && model->task != WHET_TASK_NONE;
    edited->fine_tuned = model->fine_tuned && same_head;
    if (how->classes)
        return WHET_OK;
    return same_head ? wh_model_set_classes(edited, model->classes, model->class_count)
                     : wh_model_unname_classes(edited);
}

static whet_status apply_edit(whet_model **out, const whet_model *model, edit how)
{
    whet_model *merged;
    whet_model *edited = NULL;
    wh_onnx *document = NULL;
    wh_translation sample;
    WH_TRY(wh_model_merged(&merged, model));
    whet_status status = begin_edit(&document, &sample, merged);
    if (status == WHET_OK)
        status = how.classes ? wh_onnx_resize_head(document, &sample, (int64_t)how.classes,
                                                   (int64_t)how.kept, how.seed)
                             : wh_onnx_suit_task(document, &sample, how.task);
    wh_translation_release(&sample);
    if (status == WHET_OK)
        status = wh_import_document(&edited, document, &how.task,
                                    wh_pixels_shape(&merged->preprocessing, 1));
    if (status == WHET_OK)
        status = inherit(edited, merged, &how);
    wh_onnx_release(document);
    whet_model_free(merged);
    WH_TRY(wh_model_finish(out, edited, status));
    return wh_model_restore_adapters(out, model->adapter_rank, how.seed);
}

whet_status wh_imported_retask(whet_model **out, const whet_model *model, whet_task task,
                               uint64_t seed)
{
    if (model->task == task && model->onnx->head.layer != WH_ABSENT)
        return wh_model_copy(out, model, NULL, 0);
    return apply_edit(out, model, (edit){.task = task, .seed = seed});
}

whet_status wh_imported_resize_head(whet_model **out, const whet_model *model, size_t classes,
                                    size_t kept, uint64_t seed)
{
    return apply_edit(out, model, (edit){model->task, classes, kept, seed});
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
    whet_status status = begin_edit(out, &sample, model);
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
    }
    wh_translation_release(&sample);
    return status;
}
