/* Random batches, for checking and timing. */
#include "train/synthetic.h"

#include "core/random.h"

/* Adds a tensor of whole numbers below `choices`, or of noise when that is 0. */
static whet_status add_random(wh_synthetic *synthetic, whet_dtype dtype, const wh_shape *shape,
                              size_t choices, uint64_t seed)
{
    int64_t count = wh_shape_count(shape);
    WH_REQUIRE(
        count > 0,
        "cannot make up data of shape %s: only the batch size and an image's size may be unknown",
        wh_show(shape).text);
    void *data = wh_pool_allocate(&synthetic->pool, (size_t)count, wh_dtype_size(dtype));
    if (!data)
        return WHET_OUT_OF_MEMORY;
    uint64_t key = wh_mix(seed, synthetic->count);
    for (int64_t i = 0; i < count; i++) {
        double draw = wh_uniform(key, (uint64_t)i);
        double value = choices ? floor(draw * (double)choices) : (2 * draw - 1) * sqrt(3);
        if (dtype == WHET_F32)
            ((float *)data)[i] = (float)value;
        else
            ((int32_t *)data)[i] = (int32_t)value;
    }
    synthetic->tensors[synthetic->count++] = wh_tensor_over(data, dtype, shape);
    return WHET_OK;
}

static whet_status add_tensors(wh_synthetic *synthetic, const whet_model *model,
                               const whet_graph *sized, uint64_t seed)
{
    whet_batch_init(&synthetic->batch, sizeof synthetic->batch);
    for (size_t i = 0; i < sized->inputs.count; i++) {
        const whet_value *input = sized->inputs.items[i];
        WH_TRY(add_random(synthetic, input->dtype, &input->shape, input->dtype == WHET_F32 ? 0 : 2,
                          seed));
    }
    synthetic->batch.inputs = synthetic->tensors;
    synthetic->batch.input_count = wh_model_input_count(model);
    if (synthetic->batch.input_count < synthetic->count)
        synthetic->batch.targets = &synthetic->tensors[synthetic->count - 1];
    if (model->task == WHET_TASK_NONE || wh_find_output(sized, "loss"))
        return WHET_OK;
    synthetic->batch.targets = &synthetic->tensors[synthetic->count];
    const wh_shape *logits = &sized->outputs.items[0].value->shape;
    if (model->task == WHET_TASK_MULTI_LABEL)
        return add_random(synthetic, WHET_F32, logits, 2, seed);
    wh_shape labels = wh_shape_make(logits->rank - 1, logits->dim + 1);
    labels.dim[0] = logits->dim[0];
    return add_random(synthetic, WHET_I32, &labels, model->class_count, seed);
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
