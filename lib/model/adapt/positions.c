/* A ViT's learnt positions, and the grid of patches that they stand for. */
#include "model/adapt/positions.h"

#include "ops/sampling/resample.h"

#include <math.h>

/* They are [1, 1 + patches, features], with the class token's first. NULL if there are none. */
static wh_named_blob *find_positions(const wh_blob_list *tensors)
{
    static const char *const names[] = {
        "pos_embed", "embeddings.position_embeddings", "vit.embeddings.position_embeddings",
        WH_BACKBONE_PREFIX "pos_embed", WH_BACKBONE_PREFIX "vit.embeddings.position_embeddings"};
    for (size_t i = 0; i < WH_COUNT(names); i++) {
        wh_named_blob *tensor = wh_blob_list_find(tensors, names[i]);
        if (tensor && tensor->blob->shape.rank == 3)
            return tensor;
    }
    return NULL;
}

whet_status wh_find_grid(wh_architecture *architecture, const wh_blob_list *tensors,
                         const int *image_size)
{
    wh_plan *plan = &architecture->plan;
    const wh_named_blob *positions = plan->patch ? find_positions(tensors) : NULL;
    if (!positions)
        return WHET_OK;
    int64_t patches = positions->blob->shape.dim[1] - 1;
    int side = (int)sqrt((double)patches);
    const int grids[][2] = {{image_size[0] / plan->patch, image_size[1] / plan->patch},
                            {plan->grid[0], plan->grid[1]},
                            {side, side}};
    for (size_t i = 0; patches > 0 && i < WH_COUNT(grids); i++) {
        if ((int64_t)grids[i][0] * grids[i][1] == patches) {
            memcpy(plan->grid, grids[i], sizeof plan->grid);
            return WHET_OK;
        }
    }
    return WH_FAIL(
        WHET_UNSUPPORTED,
        "'%s' is for a class token and %lld patches, which make no square; if the "
        "images were not square, give the patches across and down: pass --arch "
        "%s:grid=WxH (in C, architecture). If it has other tokens too, export it as ONNX",
        positions->name, (long long)patches, architecture->name);
}

/* One of the four positions along an axis that a bicubic resize mixes, and its weight. */
static int64_t tap(double *weight, int index, int64_t output, int inputs, int outputs)
{
    double position = ((double)output + 0.5) * inputs / outputs - 0.5;
    int64_t at = (int64_t)floor(position) - 1 + index;
    *weight = wh_cubic_weight(position - (double)at, -0.75);
    return WH_MIN(WH_MAX(at, 0), inputs - 1);
}

static void resize_positions(wh_blob *out, const int *to, const wh_blob *old, const int *from)
{
    int64_t features = old->shape.dim[2];
    memset(out->data, 0, wh_bytes(WHET_F32, &out->shape));
    memcpy(out->data, old->data, (size_t)features * sizeof(float));
    for (int64_t patch = 0; patch < (int64_t)to[0] * to[1]; patch++) {
        float *sum = (float *)out->data + (1 + patch) * features;
        for (int i = 0; i < 16; i++) {
            double down;
            double across;
            int64_t row = tap(&down, i / 4, patch / to[1], from[0], to[0]);
            int64_t column = tap(&across, i % 4, patch % to[1], from[1], to[1]);
            const float *term = (const float *)old->data + (1 + row * from[1] + column) * features;
            for (int64_t j = 0; j < features; j++)
                sum[j] += (float)(down * across) * term[j];
        }
    }
}

whet_status wh_fix_positions(whet_model *model)
{
    const wh_plan *plan =
        model->source_config && model->architecture ? &model->architecture->plan : NULL;
    wh_named_blob *positions =
        plan && plan->patch && !plan->layer_scale ? find_positions(&model->tensors) : NULL;
    if (!positions)
        return WHET_OK;
    int grid[] = {model->preprocessing.height / plan->patch,
                  model->preprocessing.width / plan->patch};
    if (!grid[0] || !grid[1] || memcmp(grid, plan->grid, sizeof grid) == 0)
        return WHET_OK;
    wh_architecture *resized =
        wh_pool_copy(&model->graph->pool, model->architecture, sizeof *resized);
    wh_shape shape = WH_SHAPE(1, 1 + (int64_t)grid[0] * grid[1], positions->blob->shape.dim[2]);
    wh_blob *blob = resized ? wh_blob_create(WHET_F32, &shape) : NULL;
    if (!blob)
        return WHET_OUT_OF_MEMORY;
    resize_positions(blob, grid, positions->blob, plan->grid);
    wh_blob_release(positions->blob);
    positions->blob = blob;
    memcpy(resized->plan.grid, grid, sizeof grid);
    model->architecture = resized;
    return WHET_OK;
}
