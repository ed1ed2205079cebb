/* Rewrites ONNX's and ONNX Runtime's QLinear operators in the QDQ form. */
#include "onnx/edits/qlinear.h"

#define CONTRIB "com.microsoft."

enum { NONE = 0xff, ALL = -1, TRIPLE = 3 };

/* Each input is three operands: its numbers, its scale and its zero point. */
typedef struct qlinear {
    const char *op;
    const char *becomes;
    int inputs; /* or ALL that follow the output's grid */
    int grid;   /* the place of the output's scale, before its zero point */
    int bias;
    int weight_axis;
} qlinear;

static const qlinear rows[] = {
    {"QLinearConv", "Conv", 2, 6, 8, 0},
    {"QLinearMatMul", "MatMul", 2, 6, NONE, -1},
    {CONTRIB "QGemm", "Gemm", 2, 7, 6, 1},
    {CONTRIB "QLinearAdd", "Add", 2, 6, NONE, 1},
    {CONTRIB "QLinearMul", "Mul", 2, 6, NONE, 1},
    {CONTRIB "QLinearSigmoid", "Sigmoid", 1, 3, NONE, 1},
    {CONTRIB "QLinearLeakyRelu", "LeakyRelu", 1, 3, NONE, 1},
    {CONTRIB "QLinearSoftmax", "Softmax", 1, 3, NONE, 1},
    {CONTRIB "QLinearAveragePool", "AveragePool", 1, 3, NONE, 1},
    {CONTRIB "QLinearGlobalAveragePool", "GlobalAveragePool", 1, 3, NONE, 1},
    {CONTRIB "QLinearConcat", "Concat", ALL, 0, NONE, 1},
};

static int dequantize(wh_onnx *document, int numbers, int scale, int zero, int axis)
{
    int floats = WH_ONNX_NODE(document, "DequantizeLinear", numbers, scale, zero);
    wh_onnx_put_int(document, "axis", axis);
    return floats;
}

/* A bias is in steps of the input's scale times the weight's, which must be constants. */
static int dequantize_bias(wh_onnx *document, const wh_onnx_node *node, int bias)
{
    const wh_blob *input = document->values.items[node->in[1]].blob;
    const wh_blob *weight = document->values.items[node->in[TRIPLE + 1]].blob;
    if (!input || !weight || input->dtype != WHET_F32 || weight->dtype != WHET_F32 ||
        wh_shape_count(&input->shape) != 1)
        return dequantize(document, bias,
                          WH_ONNX_NODE(document, "Mul", node->in[1], node->in[TRIPLE + 1]),
                          WH_ABSENT, -1);
    int scales =
        wh_onnx_add_tensor(document, "bias_scale", WH_ONNX_FLOAT, weight->shape, weight->data);
    float factor = *(const float *)input->data * wh_onnx_float(node, "alpha", 1);
    for (int64_t i = 0; scales != WH_ABSENT && i < wh_shape_count(&weight->shape); i++)
        ((float *)document->values.items[scales].blob->data)[i] *= factor;
    return dequantize(document, bias, scales, WH_ABSENT, -1);
}

/* Gives the latest node the attributes that the plain operator has too. */
static void hand_attributes_on(wh_onnx *document, const wh_onnx_node *old)
{
    wh_onnx_attribute *kept =
        wh_onnx_allocate(document, (size_t)old->attribute_count + 1, sizeof *kept);
    if (document->status != WHET_OK)
        return;
    wh_onnx_node *added = &document->main.nodes.items[document->main.nodes.count - 1];
    for (int i = 0; i < old->attribute_count; i++)
        if (strcmp(old->attributes[i].name, "opset") != 0 &&
            (strcmp(old->attributes[i].name, "channels_last") != 0 ||
             wh_onnx_int(old, "channels_last", 1)))
            kept[added->attribute_count++] = old->attributes[i];
    added->attributes = kept;
    added->name = old->name;
}

static bool has_operands(const wh_onnx_node *node, int first, int inputs)
{
    bool has = inputs > 0 && node->out_count == 1 && node->read_count == node->in_count;
    for (int i = 0; has && i < inputs; i++)
        has = wh_onnx_input(node, first + TRIPLE * i) != WH_ABSENT &&
              wh_onnx_input(node, first + TRIPLE * i + 1) != WH_ABSENT;
    return has;
}

static void expand(wh_onnx *document, int index, const qlinear *row)
{
    const wh_onnx_node old = document->main.nodes.items[index];
    int first = row->inputs == ALL ? 2 : 0;
    int count = row->inputs == ALL ? (old.in_count - first) / TRIPLE : row->inputs;
    int *in = has_operands(&old, first, count)
                  ? wh_onnx_allocate(document, (size_t)count + 1, sizeof *in)
                  : NULL;
    if (!in)
        return;
    for (int i = 0; i < count; i++) {
        int place = first + TRIPLE * i;
        in[i] =
            dequantize(document, old.in[place], old.in[place + 1], wh_onnx_input(&old, place + 2),
                       i == 0 || wh_onnx_int(&old, "transB", 0) ? 0 : row->weight_axis);
    }
    if (row->bias != NONE && wh_onnx_input(&old, row->bias) != WH_ABSENT)
        in[count++] = dequantize_bias(document, &old, old.in[row->bias]);
    int result = wh_onnx_add_node(document, row->becomes, count, in);
    hand_attributes_on(document, &old);
    int scale = wh_onnx_input(&old, row->grid);
    /* A QGemm without that gives floats. */
    wh_onnx_rewrite(document, index, scale == WH_ABSENT ? "Identity" : "QuantizeLinear",
                    scale == WH_ABSENT ? 1 : 3,
                    (int[]){result, scale, wh_onnx_input(&old, row->grid + 1)});
    document->main.nodes.items[index].name = "";
}

void wh_onnx_expand_qlinear(wh_onnx *document)
{
    for (size_t i = 0, count = document->main.nodes.count; i < count; i++)
        for (size_t row = 0; row < WH_COUNT(rows); row++)
            if (wh_onnx_is(&document->main.nodes.items[i], rows[row].op))
                expand(document, (int)i, &rows[row]);
}
