/* Synthetic batches of random tensors, for checking and timing. */
#include "train/synthetic.h"

#include "core/random.h"

/* Zero mean and unit variance. */
static double noise(double draw, int64_t index, const wh_batch_sizes *sizes)
{
    return (2 * draw - 1) * sqrt(3);
}

static double zero_or_one(double draw, int64_t index, const wh_batch_sizes *sizes)
{
    return floor(draw * 2);
}

/* Adds a tensor whose elements `synthesise` makes from uniform draws. */
static whet_status add_random(wh_synthetic *synthetic, whet_dtype dtype, const wh_shape *shape,
                              double (*synthesise)(double, int64_t, const wh_batch_sizes *),
                              const wh_batch_sizes *sizes, uint64_t seed)
{
    int64_t count = wh_shape_count(shape);
    WH_REQUIRE(count > 0,
               "cannot make synthetic data of shape %s: only the batch size and an image's size "
               "may be unknown",
               wh_show(shape).text);
    void *data = wh_pool_allocate(&synthetic->pool, (size_t)count, wh_dtype_size(dtype));
    if (!data)
        return WHET_OUT_OF_MEMORY;
    uint64_t key = wh_mix(seed, synthetic->count);
    for (int64_t i = 0; i < count; i++) {
        double value = synthesise(wh_uniform(key, (uint64_t)i), i, sizes);
        if (dtype == WHET_F32)
            ((float *)data)[i] = (float)value;
        else
            ((int32_t *)data)[i] = (int32_t)value;
    }
    synthetic->tensors[synthetic->count++] = wh_tensor_over(data, dtype, shape);
    return WHET_OK;
}

static whet_status add_targets(wh_synthetic *synthetic, const whet_model *model,
                               const wh_shape *logits, uint64_t seed)
{
    enum { OBJECTS = 8 };
    const wh_task *task = wh_task_of(model->task);
    wh_batch_sizes sizes = {
        .samples = logits->dim[0],
        .classes = (int64_t)model->class_count,
        .height = logits->rank == 4 ? logits->dim[2] : model->preprocessing.height,
        .width = logits->rank == 4 ? logits->dim[3] : model->preprocessing.width,
        .objects = OBJECTS};
    for (size_t i = 0; i < wh_target_count(task); i++) {
        const wh_target *target = &task->targets[i];
        wh_shape shape = wh_target_shape(target, &sizes);
        WH_TRY(add_random(synthetic, target->dtype, &shape, target->synthesise, &sizes, seed));
    }
    return WHET_OK;
}

static whet_status add_tensors(wh_synthetic *synthetic, const whet_model *model,
                               const whet_graph *sized, uint64_t seed)
{
    whet_batch_init(&synthetic->batch, sizeof synthetic->batch);
    for (size_t i = 0; i < sized->inputs.count; i++) {
        const whet_value *input = sized->inputs.items[i];
        WH_TRY(add_random(synthetic, input->dtype, &input->shape,
                          input->dtype == WHET_F32 ? noise : zero_or_one, NULL, seed));
    }
    synthetic->batch.inputs = synthetic->tensors;
    synthetic->batch.input_count = wh_model_input_count(model);
    if (synthetic->batch.input_count < synthetic->count)
        synthetic->batch.targets = &synthetic->tensors[synthetic->count - 1];
    if (!wh_target_count(wh_task_of(model->task)) || wh_find_output(sized, "loss"))
        return WHET_OK;
    synthetic->batch.targets = &synthetic->tensors[synthetic->count];
    return add_targets(synthetic, model, &sized->outputs.items[0].value->shape, seed);
}

whet_status wh_synthetic_fill(wh_synthetic *synthetic, const whet_model *model, int batch_size,
                              uint64_t seed)
{
    WH_REQUIRE(batch_size > 0, "the batch size is %d; it must be at least 1", batch_size);
    whet_graph *sized;
    WH_TRY(wh_model_sized_graph(&sized, model, batch_size));
    whet_status status = add_tensors(synthetic, model, sized, seed);
    whet_graph_free(sized);
    return status;
}
