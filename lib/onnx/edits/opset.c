/* Between opsets 7 and 13, a few operators took as operands what had been their attributes. */
#include "onnx/edits/opset.h"

#include <string.h>

enum { OLDEST = 7, FOR_DECODERS = 11, FOR_QUANTIZATION = 13, MOST_OPERANDS = 3 };

static const struct {
    int opset; /* that made the change */
    const char *op;
    const char *becomes;
    const char
        *operands[MOST_OPERANDS]; /* the attributes that follow its first input, if it has them */
    const char *dropped;
} changes[] = {{11, "Clip", "Clip", {"min", "max"}, ""},
               {11, "Pad", "Pad", {"pads", "value"}, ""},
               {10, "Slice", "Slice", {"starts", "ends", "axes"}, ""},
               {10, "TopK", "TopK", {"k"}, ""},
               {11, "Upsample Resize", "Resize", {"scales"}, ""},
               {11, "Scatter", "ScatterElements", {NULL}, ""},
               {9, "BatchNormalization", "BatchNormalization", {NULL}, "spatial"},
               {12, "Dropout", "Dropout", {"ratio"}, ""},
               {13, "Squeeze", "Squeeze", {"axes"}, ""},
               {13, "Unsqueeze", "Unsqueeze", {"axes"}, ""},
               {13, "ReduceSum", "ReduceSum", {"axes"}, ""},
               {13, "Split", "Split", {"split"}, ""}};

static int add_floats(wh_onnx *document, wh_shape shape, const float *numbers)
{
    return wh_onnx_add_tensor(document, "operand", WH_ONNX_FLOAT, shape, numbers);
}

static int as_operand(wh_onnx *document, const wh_onnx_attribute *attribute)
{
    if (attribute->kind == WH_KIND_INT || attribute->kind == WH_KIND_INTS)
        return wh_onnx_add_ints(document, (int)attribute->count, attribute->ints);
    return add_floats(document,
                      attribute->kind == WH_KIND_FLOAT ? (wh_shape){0}
                                                       : WH_SHAPE((int64_t)attribute->count),
                      attribute->floats);
}

static void change_node(wh_onnx *document, int index, size_t row)
{
    const wh_onnx_node old = document->main.nodes.items[index];
    wh_onnx_attribute *kept =
        wh_onnx_allocate(document, (size_t)old.attribute_count + 2, sizeof *kept);
    int *in = wh_onnx_allocate(document, (size_t)old.in_count + MOST_OPERANDS + 1, sizeof *in);
    if (!kept || !in)
        return;
    int count = old.in_count;
    int kept_count = 0;
    for (int i = 0; i <= old.in_count + MOST_OPERANDS; i++)
        in[i] = wh_onnx_input(&old, i);
    for (const wh_onnx_attribute *own = old.attributes; own < old.attributes + old.attribute_count;
         own++) {
        int place = 0;
        for (int i = 0; i < MOST_OPERANDS && changes[row].operands[i]; i++)
            place = strcmp(own->name, changes[row].operands[i]) == 0 ? i + 1 : place;
        if (place)
            in[place] = as_operand(document, own);
        else if (strcmp(own->name, changes[row].dropped) != 0)
            kept[kept_count++] = *own;
        count = WH_MAX(count, place + 1);
    }
    /* The scales now follow a region of interest, and the old coordinates have to be asked for. */
    if (strcmp(changes[row].becomes, "Resize") == 0) {
        in[count++] = in[1];
        in[1] = add_floats(document, WH_SHAPE(0), NULL);
        kept[kept_count++] = (wh_onnx_attribute){"coordinate_transformation_mode", WH_KIND_TEXT,
                                                 .text = "asymmetric"};
        kept[kept_count++] = (wh_onnx_attribute){"nearest_mode", WH_KIND_TEXT, .text = "floor"};
    }
    wh_onnx_rewrite(document, index, changes[row].becomes, count, in);
    document->main.nodes.items[index].out_count = old.out_count;
    document->main.nodes.items[index].attributes = kept;
    document->main.nodes.items[index].attribute_count = kept_count;
}

static whet_status raise_to(wh_onnx *document, int opset, const char *purpose)
{
    if (document->opset >= opset)
        return WHET_OK;
    bool has_subgraphs = false;
    for (size_t i = 0; i < document->main.nodes.count; i++)
        has_subgraphs |= wh_onnx_is(&document->main.nodes.items[i], "If");
    if (document->opset < OLDEST || has_subgraphs)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "the file has opset %d, and %s needs %d or later; export it "
                       "again, or convert it with onnx.version_converter",
                       document->opset, purpose, has_subgraphs ? opset : OLDEST);
    for (size_t i = 0; i < document->main.nodes.count; i++)
        for (size_t row = 0; row < WH_COUNT(changes); row++)
            if (document->opset < changes[row].opset && changes[row].opset <= opset &&
                wh_onnx_is(&document->main.nodes.items[i], changes[row].op))
                change_node(document, (int)i, row);
    document->opset = opset;
    document->ir_version = WH_MAX(document->ir_version, opset == FOR_DECODERS ? 6 : 7);
    return document->status;
}

whet_status wh_onnx_raise_opset(wh_onnx *document)
{
    return raise_to(document, FOR_DECODERS, "a new decoder");
}

/* Before opset 13, a softmax runs over all axes from its own on. */
static void change_softmax(wh_onnx *document, int index, const wh_shape *shape)
{
    const wh_onnx_node old = document->main.nodes.items[index];
    int64_t axis = wh_onnx_int(&old, "axis", 1);
    axis += axis < 0 ? shape->rank : 0;
    if (axis == shape->rank - 1) {
        wh_onnx_rewrite(document, index, old.op, 1, old.in);
        return;
    }
    int flat = WH_ONNX_NODE(document, "Flatten", old.in[0]);
    wh_onnx_put_int(document, "axis", axis);
    int shares = WH_ONNX_NODE(document, old.op, flat);
    wh_onnx_rewrite(document, index, "Reshape", 2,
                    (int[]){shares, WH_ONNX_NODE(document, "Shape", old.in[0])});
}

whet_status wh_onnx_raise_for_quantization(wh_onnx *document, const wh_translation *sample)
{
    size_t count = document->opset < FOR_QUANTIZATION ? document->main.nodes.count : 0;
    WH_TRY(raise_to(document, FOR_QUANTIZATION, "saving it quantized"));
    for (size_t i = 0; i < count; i++) {
        const wh_onnx_node *node = &document->main.nodes.items[i];
        if (wh_onnx_is(node, "Softmax LogSoftmax"))
            change_softmax(document, (int)i, &sample->terms[node->in[0]]->shape);
    }
    return document->status;
}
