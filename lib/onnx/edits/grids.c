/* Turns a file's quantized constants into floats with a grid, and back. */
#include "onnx/edits/grids.h"

#include "onnx/edits/opset.h"
#include "onnx/edits/tidy.h"

#include <math.h>
#include <stdio.h>

static const wh_blob *blob_of(const wh_onnx *document, int value, whet_dtype dtype)
{
    const wh_blob *blob = value == WH_ABSENT ? NULL : document->values.items[value].blob;
    return blob && blob->dtype == dtype ? blob : NULL;
}

/* NULL unless the node dequantizes a constant, by scales above 0 along at most one axis. What is
 * wrong with any other is for its translation to say. */
static wh_onnx_grid *read_grid(wh_onnx *document, const wh_onnx_node *node)
{
    const wh_blob *numbers = blob_of(document, wh_onnx_input(node, 0), WHET_I64);
    const wh_blob *scales = blob_of(document, wh_onnx_input(node, 1), WHET_F32);
    const wh_blob *zeros = blob_of(document, wh_onnx_input(node, 2), WHET_I64);
    if (!numbers || !scales || (!zeros && wh_onnx_input(node, 2) != WH_ABSENT) ||
        node->out_count != 1 || node->out[0] == WH_ABSENT || wh_onnx_int(node, "block_size", 0))
        return NULL;
    int type = document->values.items[node->in[0]].type;
    int rank = numbers->shape.rank;
    int64_t count = wh_shape_count(&scales->shape);
    int64_t axis = count == 1 ? 0 : wh_onnx_int(node, "axis", 1);
    axis += axis < 0 ? rank : 0;
    if ((type != WH_ONNX_INT8 && type != WH_ONNX_UINT8 && type != WH_ONNX_INT32) || count < 1 ||
        (zeros && wh_shape_count(&zeros->shape) != count) ||
        (count > 1 && (axis < 0 || axis >= rank || numbers->shape.dim[axis] != count)))
        return NULL;
    wh_onnx_grid *grid = wh_onnx_allocate(document, 1, sizeof *grid);
    float *own_scales = wh_onnx_allocate(document, (size_t)count, sizeof(float));
    int64_t *own_zeros = wh_onnx_allocate(document, (size_t)count, sizeof(int64_t));
    if (!grid || !own_scales || !own_zeros)
        return NULL;
    *grid = (wh_onnx_grid){type, (int)axis, count, own_scales, own_zeros};
    for (int64_t i = 0; i < count; i++) {
        own_scales[i] = ((const float *)scales->data)[i];
        own_zeros[i] = zeros ? ((const int64_t *)zeros->data)[i] : 0;
        if (!isnormal(own_scales[i]) || own_scales[i] < 0 || llabs(own_zeros[i] / 2) > INT32_MAX)
            return NULL;
    }
    return grid;
}

void wh_onnx_load_grids(wh_onnx *document)
{
    for (size_t i = 0; i < document->main.nodes.count; i++) {
        const wh_onnx_node *node = &document->main.nodes.items[i];
        const wh_onnx_grid *grid =
            wh_onnx_is(node, "DequantizeLinear") ? read_grid(document, node) : NULL;
        if (!grid)
            continue;
        const wh_blob *numbers = document->values.items[node->in[0]].blob;
        wh_blob *floats = wh_blob_create(WHET_F32, &numbers->shape);
        int64_t inner = wh_grid_inner(grid, &numbers->shape);
        for (int64_t j = 0, count = wh_shape_count(&numbers->shape); floats && j < count; j++) {
            int64_t place = wh_grid_place(grid, inner, j);
            ((float *)floats->data)[j] =
                (float)(((const int64_t *)numbers->data)[j] - grid->zeros[place]) *
                grid->scales[place];
        }
        wh_onnx_set_blob(document, node->out[0], floats);
        document->values.items[node->out[0]].grid = grid;
    }
}

static void round_onto(int64_t *to, const wh_blob *floats, const wh_onnx_grid *grid)
{
    double high = grid->type == WH_ONNX_INT32 ? INT32_MAX : grid->type == WH_ONNX_INT8 ? 127 : 255;
    double low = grid->type == WH_ONNX_UINT8 ? 0 : -high - 1;
    int64_t inner = wh_grid_inner(grid, &floats->shape);
    for (int64_t i = 0, count = wh_shape_count(&floats->shape); i < count; i++) {
        int64_t place = wh_grid_place(grid, inner, i);
        double steps = rint((double)((const float *)floats->data)[i] / grid->scales[place]);
        to[i] = (int64_t)fmin(fmax(steps + (double)grid->zeros[place], low), high);
    }
}

static int add_part(wh_onnx *document, int value, const char *part, int type, wh_shape shape,
                    const void *data)
{
    char name[256];
    snprintf(name, sizeof name, "%s_%s", document->values.items[value].name, part);
    return wh_onnx_add_tensor(document, wh_json_can_hold(name) ? name : part, type, shape, data);
}

/* The constant's own name goes to the result of the new node. */
static void store_grid(wh_onnx *document, int value)
{
    const wh_onnx_value old = document->values.items[value];
    const wh_onnx_grid *grid = old.grid;
    wh_shape list = grid->count == 1 ? (wh_shape){0} : WH_SHAPE(grid->count);
    int numbers = add_part(document, value, "quantized", grid->type, old.blob->shape, NULL);
    int scales = add_part(document, value, "scale", WH_ONNX_FLOAT, list, grid->scales);
    int zeros = add_part(document, value, "zero_point", grid->type, list, grid->zeros);
    int *out = wh_onnx_allocate(document, 1, sizeof *out);
    WH_ONNX_NODE(document, "DequantizeLinear", numbers, scales, zeros);
    if (grid->count > 1)
        wh_onnx_put_int(document, "axis", grid->axis);
    if (document->status != WHET_OK)
        return;
    round_onto(document->values.items[numbers].blob->data, old.blob, grid);
    *out = value;
    document->main.nodes.items[document->main.nodes.count - 1].out = out;
    wh_blob_release(old.blob);
    document->values.items[value] =
        (wh_onnx_value){.name = old.name, .type = WH_ONNX_FLOAT, .producer = WH_ABSENT};
}

bool wh_onnx_is_quantized(const wh_onnx *document)
{
    bool is = false;
    for (size_t i = 0; i < document->values.count; i++)
        is |= document->values.items[i].grid && document->values.items[i].blob;
    for (size_t i = 0; i < document->main.nodes.count; i++)
        is |= wh_onnx_is(&document->main.nodes.items[i],
                         "QuantizeLinear DynamicQuantizeLinear DequantizeLinear");
    return is;
}

whet_status wh_onnx_store_grids(wh_onnx *document, const wh_translation *sample)
{
    if (!wh_onnx_is_quantized(document))
        return WHET_OK;
    size_t count = document->values.count;
    WH_TRY(wh_onnx_raise_for_quantization(document, sample));
    for (size_t i = 0; i < count; i++)
        if (document->values.items[i].grid && document->values.items[i].blob)
            store_grid(document, (int)i);
    return wh_onnx_tidy(document);
}
