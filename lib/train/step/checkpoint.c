/* Checkpoints. Everything is stored by name and in plain layout, so that any device can go on. */
#include "train/step/checkpoint.h"

#include "model/files/config.h"
#include "model/files/open.h"
#include "model/scales.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#define SCALAR(field) \
    { \
#field, offsetof(wh_scalars, field) \
    }
static const struct {
    const char *name;
    size_t offset;
} scalars[] = {SCALAR(rate),          SCALAR(loss_scale),     SCALAR(steps),
               SCALAR(steady_steps),  SCALAR(skips),          SCALAR(weight),
               SCALAR(loss_sum),      SCALAR(last_loss),      SCALAR(gradient_norm),
               SCALAR(period_weight), SCALAR(period_loss_sum)};

static const char *const optimizer_names[] = {"adamw", "sgd"};

void wh_checkpoint_release(wh_checkpoint *checkpoint)
{
    wh_blob_list_release(&checkpoint->tensors);
    json_decref(checkpoint->note);
    checkpoint->note = NULL;
}

/* NULL for the weights themselves, which keep their bare names. */
static const char *plane_name(const whet_trainer *trainer, int plane)
{
    static const char *const names[] = {NULL, "gradient", "moment1", "moment2"};
    return plane == wh_average_plane(trainer) ? "average" : names[plane];
}

/* Gradients are all zero, and left out, except between an accumulation and its update. */
static bool is_stored(const whet_trainer *trainer, int plane, const whet_value *weight,
                      bool accumulating)
{
    if (plane == WH_PLANE_WEIGHTS)
        return true;
    if (wh_is_frozen(trainer, weight) || (plane == WH_PLANE_GRADIENTS && !accumulating))
        return false;
    return weight->kind == WH_PARAMETER || plane == wh_average_plane(trainer);
}

static char *stored_name(const char *kind, const char *name)
{
    return kind ? wh_format(WH_STATE_PREFIX "%s/%s", kind, name) : wh_format("%s", name);
}

/* Takes the blob. NULL stands for an allocation that failed. */
static whet_status add(wh_checkpoint *checkpoint, const char *kind, const char *name, wh_blob *blob)
{
    char *whole = blob ? stored_name(kind, name) : NULL;
    whet_status status =
        whole ? wh_blob_list_add(&checkpoint->tensors, whole, blob) : WHET_OUT_OF_MEMORY;
    free(whole);
    wh_blob_release(blob);
    return status;
}

static whet_status find(const wh_checkpoint *checkpoint, const char *kind, const char *name,
                        const wh_shape *shape, wh_blob **blob)
{
    char *whole = stored_name(kind, name);
    if (!whole)
        return WHET_OUT_OF_MEMORY;
    const wh_named_blob *found = wh_blob_list_find(&checkpoint->tensors, whole);
    *blob = found && found->blob->dtype == WHET_F32 && wh_shape_equal(&found->blob->shape, shape)
                ? found->blob
                : NULL;
    if (!*blob)
        wh_set_error("the checkpoint has no tensor '%s' of shape %s, so it is of another model, or "
                     "of other frozen layers",
                     whole, wh_show(shape).text);
    free(whole);
    return *blob ? WHET_OK : WHET_BAD_FILE;
}

whet_status wh_checkpoint_add_model(wh_checkpoint *checkpoint, const char *name,
                                    const whet_model *model)
{
    for (size_t i = 0; i < model->tensors.count; i++)
        WH_TRY(add(checkpoint, name, model->tensors.items[i].name,
                   wh_blob_retain(model->tensors.items[i].blob)));
    return WHET_OK;
}

whet_status wh_checkpoint_fill_model(const wh_checkpoint *checkpoint, const char *name,
                                     whet_model *model)
{
    for (size_t i = 0; i < model->graph->weights.count; i++) {
        const whet_value *weight = model->graph->weights.items[i];
        wh_blob *blob;
        WH_TRY(find(checkpoint, name, weight->name, &weight->shape, &blob));
        WH_TRY(wh_model_replace(model, weight, wh_blob_retain(blob)));
    }
    return WHET_OK;
}

static whet_status take_state(wh_checkpoint *checkpoint, whet_trainer *trainer)
{
    wh_scalars now;
    WH_TRY(wh_trainer_scalars(trainer, &now));
    for (size_t i = 0; i < WH_COUNT(scalars); i++) {
        wh_blob *blob = wh_blob_create(WHET_F32, &(wh_shape){0});
        if (blob)
            memcpy(blob->data, (char *)&now + scalars[i].offset, sizeof(float));
        WH_TRY(add(checkpoint, "scalar", scalars[i].name, blob));
    }
    const wh_value_list *weights = &trainer->model->graph->weights;
    for (int plane = WH_PLANE_GRADIENTS; plane < wh_plane_count(trainer); plane++) {
        for (size_t i = 0; i < weights->count; i++) {
            const whet_value *weight = weights->items[i];
            if (!is_stored(trainer, plane, weight, trainer->samples > 0))
                continue;
            WH_TRY(add(checkpoint, plane_name(trainer, plane), weight->name,
                       wh_blob_create(WHET_F32, &weight->shape)));
            WH_TRY(
                wh_plane_read(trainer, plane, weight,
                              checkpoint->tensors.items[checkpoint->tensors.count - 1].blob->data));
        }
    }
    return WHET_OK;
}

whet_status wh_checkpoint_take(wh_checkpoint *checkpoint, whet_trainer *trainer)
{
    whet_model *model;
    WH_REQUIRE(trainer->samples == 0 || !trainer->team,
               "with several replicas, a checkpoint must follow an update");
    WH_TRY(wh_plane_snapshot(&model, trainer, WH_PLANE_WEIGHTS));
    whet_status status = wh_check_weights(trainer, model);
    if (status == WHET_OK)
        status = wh_checkpoint_add_model(checkpoint, NULL, model);
    checkpoint->note = json_pack(
        "{si so s{ss sI sI}}", "checkpoint_version", WH_FORMAT_VERSION, "config",
        wh_config_json(model), "trainer", "optimizer", optimizer_names[trainer->options.optimizer],
        "updates", (json_int_t)trainer->updates, "samples", (json_int_t)trainer->samples);
    whet_model_free(model);
    WH_TRY(status);
    if (!checkpoint->note)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for a checkpoint");
    return take_state(checkpoint, trainer);
}

/* Finds each tensor that the trainer needs, and, if `load` is set, gives it to the trainer. */
static whet_status visit(const wh_checkpoint *checkpoint, whet_trainer *trainer, bool accumulating,
                         bool load)
{
    wh_scalars now = {0};
    wh_blob *blob;
    for (size_t i = 0; i < WH_COUNT(scalars); i++) {
        WH_TRY(find(checkpoint, "scalar", scalars[i].name, &(wh_shape){0}, &blob));
        memcpy((char *)&now + scalars[i].offset, blob->data, sizeof(float));
    }
    if (!(now.loss_scale >= 1 && now.loss_scale <= 0x1p24F && now.steps >= 0 && now.rate >= 0))
        return WH_FAIL(WHET_BAD_FILE, "the checkpoint's loss scale, step count or rate is damaged");
    if (load) {
        WH_TRY(wh_executor_fill(&trainer->executor, trainer->state, 0, trainer->state_size));
        WH_TRY(
            wh_executor_copy(&trainer->executor, WH_TO_DEVICE, trainer->state, &now, sizeof now));
    }
    const wh_value_list *weights = &trainer->model->graph->weights;
    for (int plane = 0; plane < wh_plane_count(trainer); plane++) {
        for (size_t i = 0; i < weights->count; i++) {
            const whet_value *weight = weights->items[i];
            if (!is_stored(trainer, plane, weight, accumulating))
                continue;
            WH_TRY(
                find(checkpoint, plane_name(trainer, plane), weight->name, &weight->shape, &blob));
            if (load && wh_is_frozen(trainer, weight))
                WH_TRY(wh_replica_write(trainer, weight, blob->data));
            else if (load)
                WH_TRY(wh_plane_write(trainer, plane, weight, blob->data));
        }
    }
    return WHET_OK;
}

/* A regression's weights mean something else under other scales. */
static whet_status check_scales(const wh_checkpoint *checkpoint, const whet_model *model)
{
    const json_t *own = json_object_get(json_object_get(checkpoint->note, "config"), "whet");
    const json_t *saved = json_object_get(own, "scales");
    json_t *scales = wh_scales_json(model);
    if (!scales)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    bool same = json_equal(scales, saved ? saved : json_null());
    json_decref(scales);
    WH_REQUIRE(same, "the checkpoint's model scales its values otherwise; open the checkpoint as "
                     "the trainer's model");
    return WHET_OK;
}

whet_status wh_checkpoint_restore(const wh_checkpoint *checkpoint, whet_trainer *trainer)
{
    const char *optimizer;
    json_int_t updates;
    json_int_t samples;
    const char *complaint = "the checkpoint's record of its trainer is damaged";
    WH_TRY(wh_json_unpack(checkpoint->note, complaint, "{s{ss sI sI}}", "trainer", "optimizer",
                          &optimizer, "updates", &updates, "samples", &samples));
    if (updates < 0 || samples < 0)
        return WH_FAIL(WHET_BAD_FILE, "%s", complaint);
    WH_REQUIRE(strcmp(optimizer, optimizer_names[trainer->options.optimizer]) == 0,
               "the checkpoint is of the optimizer %s, not %s", optimizer,
               optimizer_names[trainer->options.optimizer]);
    WH_TRY(visit(checkpoint, trainer, samples > 0, false));
    WH_TRY(check_scales(checkpoint, trainer->model));
    WH_REQUIRE(
        samples == 0 || !trainer->team,
        "the checkpoint is from the middle of a step, which only one replica can go on with");
    WH_TRY(wh_trainer_check(trainer));
    for (int i = 0; i < wh_local_replicas(trainer); i++) {
        whet_trainer *replica = wh_replica(trainer, i);
        WH_TRY(visit(checkpoint, replica, samples > 0, true));
        replica->updates = (uint64_t)updates;
        replica->samples = (size_t)samples;
    }
    return WHET_OK;
}

whet_status wh_checkpoint_write(const wh_checkpoint *checkpoint, const char *path)
{
    char *note = wh_json_text(checkpoint->note, JSON_COMPACT);
    wh_output output = {0};
    whet_status status =
        note ? wh_output_open(&output, path)
             : WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for %s", path);
    if (status == WHET_OK)
        status = wh_safetensors_write(&output, &checkpoint->tensors, note);
    free(note);
    return wh_output_close(&output, status);
}

whet_status wh_checkpoint_read(wh_checkpoint *checkpoint, const char *path)
{
    WH_TRY(wh_read_weights(path, &checkpoint->tensors, &checkpoint->note));
    json_int_t version =
        json_integer_value(json_object_get(checkpoint->note, "checkpoint_version"));
    if (version < 1)
        return WH_FAIL(WHET_BAD_FILE, "%s holds weights, and is not a checkpoint", path);
    if (version > WH_FORMAT_VERSION)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "%s is a checkpoint of version %lld, and whet %s reads %d; upgrade whet",
                       path, version, PACKAGE_VERSION, WH_FORMAT_VERSION);
    return WHET_OK;
}

whet_status whet_trainer_save(whet_trainer *trainer, const char *path)
{
    WH_NOT_NULL(trainer);
    WH_NOT_NULL(path);
    wh_checkpoint checkpoint = {0};
    whet_status status = wh_checkpoint_take(&checkpoint, trainer);
    if (status == WHET_OK)
        status = wh_checkpoint_write(&checkpoint, path);
    wh_checkpoint_release(&checkpoint);
    return status;
}

whet_status whet_trainer_load(whet_trainer *trainer, const char *path)
{
    WH_NOT_NULL(trainer);
    WH_NOT_NULL(path);
    wh_checkpoint checkpoint = {0};
    whet_status status = wh_checkpoint_read(&checkpoint, path);
    if (status == WHET_OK)
        status = wh_in_context(wh_checkpoint_restore(&checkpoint, trainer), path);
    wh_checkpoint_release(&checkpoint);
    return status;
}
