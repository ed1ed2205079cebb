/* Moves weights, gradients and moments between a trainer's planes and the host. */
#include "train/step/trainer.h"

#include <stdlib.h>

whet_status wh_plane_write(whet_trainer *trainer, int plane, const whet_value *weight,
                           const float *plain)
{
    WH_TRY(wh_trainer_check(trainer));
    size_t size = wh_bytes(WHET_F32, &weight->shape);
    int64_t strides[WHET_MAX_RANK];
    wh_dense_strides(&weight->shape, wh_weight_layout(trainer, weight), strides);
    float *ordered = wh_allocate_aligned(size);
    if (!ordered)
        return WHET_OUT_OF_MEMORY;
    wh_scatter(ordered, WHET_F32, &weight->shape, strides, plain);
    whet_status status = wh_executor_copy(
        &trainer->executor, WH_TO_DEVICE,
        wh_plane_address(trainer, plane, trainer->places[weight->slot].offset), ordered, size);
    free(ordered);
    return status;
}

whet_status wh_plane_read(whet_trainer *trainer, int plane, const whet_value *weight, float *plain)
{
    WH_TRY(wh_trainer_check(trainer));
    int64_t strides[WHET_MAX_RANK];
    wh_dense_strides(&weight->shape, wh_weight_layout(trainer, weight), strides);
    return wh_executor_read(&trainer->executor, plain,
                            wh_plane_address(trainer, plane, trainer->places[weight->slot].offset),
                            WHET_F32, &weight->shape, strides);
}

whet_status whet_trainer_read(whet_trainer *trainer, const char *name, float *values, size_t count)
{
    WH_NOT_NULL(trainer);
    const whet_value *weight;
    WH_TRY(wh_model_find_sized(trainer->model, name, values, count, &weight));
    return wh_is_frozen(trainer, weight) ? whet_model_read(trainer->model, name, values, count)
                                         : wh_plane_read(trainer, WH_PLANE_WEIGHTS, weight, values);
}

whet_status wh_replica_write(whet_trainer *trainer, const whet_value *weight, const float *values)
{
    if (wh_is_frozen(trainer, weight)) {
        /* Programs hold frozen weights as folded constants. */
        trainer->latest = NULL;
        wh_executor_clear(&trainer->executor);
        return whet_model_write(trainer->model, weight->name, values,
                                (size_t)wh_shape_count(&weight->shape));
    }
    if (trainer->options.ema_decay > 0)
        WH_TRY(wh_plane_write(trainer, wh_average_plane(trainer), weight, values));
    return wh_plane_write(trainer, WH_PLANE_WEIGHTS, weight, values);
}

whet_status whet_trainer_write(whet_trainer *trainer, const char *name, const float *values,
                               size_t count)
{
    WH_NOT_NULL(trainer);
    const whet_value *weight;
    WH_TRY(wh_model_find_sized(trainer->model, name, values, count, &weight));
    WH_TRY(wh_trainer_check(trainer));
    for (int i = 0; i < wh_local_replicas(trainer); i++)
        WH_TRY(wh_replica_write(wh_replica(trainer, i), weight, values));
    return WHET_OK;
}

static whet_status add_gradient(whet_trainer *replica, const whet_value *weight, float *sum,
                                size_t count)
{
    float *own;
    WH_NEW(own, count);
    whet_status status = wh_plane_read(replica, WH_PLANE_GRADIENTS, weight, own);
    for (size_t i = 0; i < count; i++)
        sum[i] += own[i];
    free(own);
    return status;
}

whet_status whet_trainer_read_gradient(whet_trainer *trainer, const char *name, float *values,
                                       size_t count)
{
    WH_NOT_NULL(trainer);
    const whet_value *weight;
    wh_scalars now;
    WH_TRY(wh_model_find_sized(trainer->model, name, values, count, &weight));
    WH_REQUIRE(weight->kind == WH_PARAMETER && !wh_is_frozen(trainer, weight),
               "'%s' is frozen or a buffer, so it has no gradient", name);
    WH_TRY(wh_trainer_scalars(trainer, &now));
    WH_TRY(wh_plane_read(trainer, WH_PLANE_GRADIENTS, weight, values));
    for (int i = 1; i < wh_local_replicas(trainer); i++)
        WH_TRY(add_gradient(wh_replica(trainer, i), weight, values, count));
    for (size_t i = 0; i < count && now.weight > 0; i++)
        values[i] /= now.weight;
    return WHET_OK;
}

static whet_status fetch_weights(whet_trainer *trainer, int plane, whet_model *model)
{
    for (size_t i = 0; i < model->graph->weights.count; i++) {
        const whet_value *weight = model->graph->weights.items[i];
        if (wh_is_frozen(trainer, weight))
            continue;
        WH_TRY(wh_model_replace(model, weight, wh_blob_create(WHET_F32, &weight->shape)));
        WH_TRY(wh_plane_read(trainer, plane, weight, wh_model_blob(model, weight)->data));
    }
    model->fine_tuned = true;
    model->size_is_open = false;
    return WHET_OK;
}

whet_status wh_plane_snapshot(whet_model **out, whet_trainer *trainer, int plane)
{
    whet_model *model;
    *out = NULL;
    WH_TRY(wh_model_copy(&model, trainer->model, NULL, 0));
    return wh_model_finish(out, model, fetch_weights(trainer, plane, model));
}

whet_status whet_trainer_snapshot(whet_model **out, whet_trainer *trainer)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(trainer);
    return wh_plane_snapshot(out, trainer,
                             trainer->options.ema_decay > 0 ? wh_average_plane(trainer)
                                                            : WH_PLANE_WEIGHTS);
}
