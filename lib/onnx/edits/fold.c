/* Folds BatchNorms and transposes into weights. */
#include "onnx/edits/fold.h"

#include "onnx/edits/tidy.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

whet_status wh_onnx_count_readers(int **counts, const wh_onnx *document)
{
    WH_NEW(*counts, document->values.count);
    for (size_t i = 0; i < document->main.nodes.count; i++) {
        const wh_onnx_node *node = &document->main.nodes.items[i];
        for (int j = 0; j < node->read_count; j++)
            if (node->in[j] != WH_ABSENT)
                (*counts)[node->in[j]]++;
    }
    for (size_t i = 0; i < document->main.outputs.count; i++)
        (*counts)[document->main.outputs.items[i]]++;
    return WHET_OK;
}

int wh_onnx_set_bias(wh_onnx *document, int node, wh_blob *blob)
{
    char name[256];
    wh_onnx_node *layer = &document->main.nodes.items[node];
    snprintf(name, sizeof name, "%s_bias", document->values.items[layer->in[1]].name);
    int bias = wh_onnx_add_constant(document, wh_json_can_hold(name) ? name : "bias", blob);
    int *in = wh_onnx_allocate(document, 3, sizeof *in);
    if (document->status != WHET_OK)
        return WH_ABSENT;
    document->values.items[bias].role = WH_ROLE_PARAMETER;
    layer->in = memcpy(in, (int[]){layer->in[0], layer->in[1], bias}, 3 * sizeof *in);
    layer->in_count = layer->read_count = 3;
    return bias;
}

/* NULL unless the value is a constant of this many floats. */
static const float *list_of(const wh_onnx *document, int value, int64_t count)
{
    const wh_blob *blob = value == WH_ABSENT ? NULL : document->values.items[value].blob;
    return blob && blob->dtype == WHET_F32 && wh_shape_count(&blob->shape) == count ? blob->data
                                                                                    : NULL;
}

static void fold_batch_norm(wh_onnx *document, int index, const int *readers)
{
    enum { SCALE, SHIFT, MEAN, VARIANCE, PARTS };
    const wh_onnx_node *norm = &document->main.nodes.items[index];
    int producer = document->values.items[norm->in[0]].producer;
    wh_onnx_node *conv = producer < 0 ? NULL : &document->main.nodes.items[producer];
    if (!conv || !wh_onnx_is(conv, "Conv") || readers[norm->in[0]] > 1 ||
        readers[conv->in[1]] > 1 || norm->out_count > 1 || wh_onnx_int(norm, "training_mode", 0))
        return;
    const wh_blob *weight = document->values.items[conv->in[1]].blob;
    int64_t outputs = weight && weight->dtype == WHET_F32 ? weight->shape.dim[0] : -1;
    const float *old_bias = list_of(document, wh_onnx_input(conv, 2), outputs);
    const float *parts[PARTS];
    for (int i = 0; i < PARTS; i++)
        if (!(parts[i] = list_of(document, norm->in[1 + i], outputs)))
            return;
    if (!weight || (!old_bias && wh_onnx_input(conv, 2) != WH_ABSENT))
        return;
    wh_blob *folded = wh_blob_create(WHET_F32, &weight->shape);
    wh_blob *bias = wh_blob_create(WHET_F32, &WH_SHAPE(outputs));
    int64_t each = wh_shape_span(&weight->shape, 1, weight->shape.rank);
    double epsilon = wh_onnx_float(norm, "epsilon", 1e-5F);
    for (int64_t i = 0; folded && bias && i < outputs; i++) {
        double factor = parts[SCALE][i] / sqrt(parts[VARIANCE][i] + epsilon);
        for (int64_t j = i * each; j < (i + 1) * each; j++)
            ((float *)folded->data)[j] = (float)(((const float *)weight->data)[j] * factor);
        ((float *)bias->data)[i] =
            (float)(((old_bias ? old_bias[i] : 0) - parts[MEAN][i]) * factor + parts[SHIFT][i]);
    }
    wh_onnx_set_blob(document, conv->in[1], folded);
    wh_onnx_set_bias(document, producer, bias);
    /* The two swap their outputs, and nothing reads the norm's any more. */
    const int *out = conv->out;
    conv->out = norm->out;
    document->main.nodes.items[index].out = out;
    wh_onnx_rewrite(document, index, "Identity", 1, conv->out);
}

static void fold_transpose(wh_onnx *document, const wh_onnx_node *node, const char *spared)
{
    const wh_onnx_value *old = &document->values.items[node->in[0]];
    const wh_onnx_attribute *order = wh_onnx_attribute_of(node, "perm");
    if (old->role != WH_ROLE_PARAMETER || old->blob->shape.rank != 2 ||
        (order && order->ints[0] != 1) || strcmp(old->name, spared) == 0)
        return;
    int64_t rows = old->blob->shape.dim[0];
    int64_t columns = old->blob->shape.dim[1];
    wh_blob *turned = wh_blob_create(WHET_F32, &WH_SHAPE(columns, rows));
    for (int64_t i = 0; turned && i < rows * columns; i++)
        ((float *)turned->data)[i % columns * rows + i / columns] =
            ((const float *)old->blob->data)[i];
    wh_onnx_set_blob(document, node->out[0], turned);
    document->values.items[node->out[0]].type = WH_ONNX_FLOAT;
    document->values.items[node->out[0]].role = WH_ROLE_PARAMETER;
}

whet_status wh_onnx_fold_layers(wh_onnx *document, const char *spared)
{
    int *readers;
    WH_TRY(wh_onnx_tidy(document));
    WH_TRY(wh_onnx_count_readers(&readers, document));
    for (size_t i = 0; document->status == WHET_OK && i < document->main.nodes.count; i++) {
        const wh_onnx_node *node = &document->main.nodes.items[i];
        if (wh_onnx_is(node, "BatchNormalization"))
            fold_batch_norm(document, (int)i, readers);
        else if (wh_onnx_is(node, "Transpose"))
            fold_transpose(document, node, spared);
    }
    free(readers);
    return wh_onnx_tidy(document);
}
