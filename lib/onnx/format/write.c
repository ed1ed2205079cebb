/* Writes a document as an ONNX file. */
#include "onnx/format/file.h"
#include "onnx/format/schema.h"

#include <stdio.h>

/* The first version in which an initializer need not also be an input. */
enum { OLDEST_IR_VERSION = 4 };

static void put_tensor(wh_wire_writer *writer, int field, const wh_onnx_value *value,
                       bool with_data)
{
    const wh_blob *blob = value->blob;
    size_t tensor = wh_wire_begin(writer, field);
    for (int axis = 0; axis < blob->shape.rank; axis++)
        wh_wire_put_integer(writer, TENSOR_DIMS, blob->shape.dim[axis]);
    wh_wire_put_integer(writer, TENSOR_TYPE, value->type);
    wh_wire_put_text(writer, TENSOR_NAME, value->name);
    if (with_data) {
        size_t raw = wh_wire_begin(writer, TENSOR_RAW);
        if (blob->dtype == WHET_F32)
            wh_wire_put_raw(writer, blob->data, wh_bytes(WHET_F32, &blob->shape));
        for (int64_t i = 0; blob->dtype == WHET_I64 && i < wh_shape_count(&blob->shape); i++)
            wh_wire_put_raw(writer, (const int64_t *)blob->data + i,
                            wh_onnx_type_size(value->type));
        wh_wire_end(writer, raw);
    }
    wh_wire_end(writer, tensor);
}

static void put_shape(wh_wire_writer *writer, const wh_onnx_value *value)
{
    size_t shape = wh_wire_begin(writer, TENSOR_TYPE_SHAPE);
    for (int axis = 0; axis < value->shape.rank; axis++) {
        char name[96];
        snprintf(name, sizeof name, "%.64s_%d", value->name, axis);
        size_t dim = wh_wire_begin(writer, SHAPE_DIM);
        if (value->shape.dim[axis] >= 0)
            wh_wire_put_integer(writer, DIM_VALUE, value->shape.dim[axis]);
        else
            wh_wire_put_text(writer, DIM_NAME,
                             axis == 0                ? "batch"
                             : wh_json_can_hold(name) ? name
                                                      : "size");
        wh_wire_end(writer, dim);
    }
    wh_wire_end(writer, shape);
}

static void put_declaration(wh_wire_writer *writer, int field, const wh_onnx_value *value,
                            bool typed)
{
    size_t info = wh_wire_begin(writer, field);
    wh_wire_put_text(writer, INFO_NAME, value->name);
    if (typed) {
        size_t type = wh_wire_begin(writer, INFO_TYPE);
        size_t tensor = wh_wire_begin(writer, TYPE_TENSOR);
        wh_wire_put_integer(writer, TENSOR_TYPE_ELEMENT, value->type);
        if (value->has_shape)
            put_shape(writer, value);
        wh_wire_end(writer, tensor);
        wh_wire_end(writer, type);
    }
    wh_wire_end(writer, info);
}

static void put_body(wh_wire_writer *writer, const wh_onnx *document, const wh_onnx_body *body);

/* NOLINTBEGIN(misc-no-recursion): subgraphs nest at most WH_ONNX_MAX_DEPTH deep */
static void put_attribute(wh_wire_writer *writer, const wh_onnx *document,
                          const wh_onnx_attribute *attribute)
{
    int kind = attribute->kind;
    size_t begun = wh_wire_begin(writer, NODE_ATTRIBUTE);
    wh_wire_put_text(writer, ATTRIBUTE_NAME, attribute->name);
    wh_wire_put_integer(writer, ATTRIBUTE_KIND, kind);
    for (size_t i = 0; i < attribute->count; i++) {
        if (kind == WH_KIND_INT || kind == WH_KIND_INTS)
            wh_wire_put_integer(writer, kind == WH_KIND_INT ? ATTRIBUTE_INT : ATTRIBUTE_INTS,
                                attribute->ints[i]);
        else
            wh_wire_put_float(writer, kind == WH_KIND_FLOAT ? ATTRIBUTE_FLOAT : ATTRIBUTE_FLOATS,
                              attribute->floats[i]);
    }
    if (kind == WH_KIND_TEXT)
        wh_wire_put_text(writer, ATTRIBUTE_TEXT, attribute->text);
    if (kind == WH_KIND_TENSOR)
        put_tensor(writer, ATTRIBUTE_TENSOR, &document->values.items[attribute->tensor], true);
    if (attribute->body) {
        size_t graph = wh_wire_begin(writer, ATTRIBUTE_GRAPH);
        put_body(writer, document, attribute->body);
        wh_wire_end(writer, graph);
    }
    wh_wire_end(writer, begun);
}

static const char *name_of(const wh_onnx *document, int value)
{
    return value == WH_ABSENT ? "" : document->values.items[value].name;
}

static void put_body(wh_wire_writer *writer, const wh_onnx *document, const wh_onnx_body *body)
{
    wh_wire_put_text(writer, GRAPH_NAME, body == &document->main ? "main" : "branch");
    for (size_t i = 0; i < body->nodes.count; i++) {
        const wh_onnx_node *node = &body->nodes.items[i];
        size_t begun = wh_wire_begin(writer, GRAPH_NODE);
        for (int j = 0; j < node->in_count; j++)
            wh_wire_put_text(writer, NODE_INPUT, name_of(document, node->in[j]));
        for (int j = 0; j < node->out_count; j++)
            wh_wire_put_text(writer, NODE_OUTPUT, name_of(document, node->out[j]));
        wh_wire_put_text(writer, NODE_NAME, node->name);
        wh_wire_put_text(writer, NODE_OP, node->op);
        for (int j = 0; j < node->attribute_count; j++)
            put_attribute(writer, document, &node->attributes[j]);
        wh_wire_end(writer, begun);
    }
    for (size_t i = 0; i < body->outputs.count; i++)
        put_declaration(writer, GRAPH_OUTPUT, &document->values.items[body->outputs.items[i]],
                        body == &document->main);
}
/* NOLINTEND(misc-no-recursion) */

whet_status wh_onnx_write(wh_wire_writer *writer, const wh_onnx *document, bool with_weights)
{
    wh_wire_put_integer(writer, MODEL_IR_VERSION, WH_MAX(document->ir_version, OLDEST_IR_VERSION));
    wh_wire_put_text(writer, MODEL_PRODUCER, "whet");
    wh_wire_put_text(writer, MODEL_PRODUCER_VERSION, PACKAGE_VERSION);
    size_t begun = wh_wire_begin(writer, MODEL_OPSET);
    wh_wire_put_integer(writer, OPSET_VERSION, document->opset);
    wh_wire_end(writer, begun);

    const char *key;
    json_t *text;
    json_object_foreach (document->metadata, key, text) {
        begun = wh_wire_begin(writer, MODEL_METADATA);
        wh_wire_put_text(writer, ENTRY_KEY, key);
        wh_wire_put_text(writer, ENTRY_VALUE, json_string_value(text));
        wh_wire_end(writer, begun);
    }

    begun = wh_wire_begin(writer, MODEL_GRAPH);
    for (size_t i = 0; i < document->inputs.count; i++)
        put_declaration(writer, GRAPH_INPUT, &document->values.items[document->inputs.items[i]],
                        true);
    put_body(writer, document, &document->main);
    for (size_t i = 0; i < document->values.count; i++) {
        const wh_onnx_value *value = &document->values.items[i];
        if (value->blob && value->producer != WH_IN_ATTRIBUTE)
            put_tensor(writer, GRAPH_INITIALIZER, value, with_weights || !value->role);
    }
    wh_wire_end(writer, begun);
    return writer->failed;
}
