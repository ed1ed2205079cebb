/* Between opsets 7 and 11, a few operators took as operands what had been their attributes. */
#include "onnx/edits/opset.h"

#include <string.h>

enum { OLDEST = 7, RAISED = 11, RAISED_IR_VERSION = 6, MOST_OPERANDS = 3 };

static const struct {
    const char *op;
    const char *becomes;
    const char
        *operands[MOST_OPERANDS]; /* the attributes that follow its first input, if it has them */
    const char *dropped;
} changes[] = {{"Clip", "Clip", {"min", "max"}, ""},
               {"Pad", "Pad", {"pads", "value"}, ""},
               {"Slice", "Slice", {"starts", "ends", "axes"}, ""},
               {"TopK", "TopK", {"k"}, ""},
               {"Upsample Resize", "Resize", {"scales"}, ""},
               {"Scatter", "ScatterElements", {NULL}, ""},
               {"BatchNormalization", "BatchNormalization", {NULL}, "spatial"}};

static int add_floats(wh_onnx *document, wh_shape shape, const float *numbers)
{
    wh_blob *blob = wh_blob_create(WHET_F32, &shape);
    if (blob && numbers)
        memcpy(blob->data, numbers, wh_bytes(WHET_F32, &shape));
    return wh_onnx_add_constant(document, "operand", blob);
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
    document->main.nodes.items[index].attributes = kept;
    document->main.nodes.items[index].attribute_count = kept_count;
}

whet_status wh_onnx_raise_opset(wh_onnx *document)
{
    if (document->opset >= RAISED)
        return WHET_OK;
    bool has_subgraphs = false;
    for (size_t i = 0; i < document->main.nodes.count; i++)
        has_subgraphs |= wh_onnx_is(&document->main.nodes.items[i], "If");
    if (document->opset < OLDEST || has_subgraphs)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "the file has opset %d, and a new decoder needs %d or later; export it "
                       "again, or convert it with onnx.version_converter",
                       document->opset, has_subgraphs ? RAISED : OLDEST);
    for (size_t i = 0; i < document->main.nodes.count; i++)
        for (size_t row = 0; row < WH_COUNT(changes); row++)
            if (wh_onnx_is(&document->main.nodes.items[i], changes[row].op))
                change_node(document, (int)i, row);
    document->opset = RAISED;
    document->ir_version = WH_MAX(document->ir_version, RAISED_IR_VERSION);
    return document->status;
}
