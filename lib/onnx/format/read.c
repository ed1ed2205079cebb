/* Reads an ONNX file into a document. Constant nodes become constants, like initializers. */
#include "onnx/format/file.h"
#include "onnx/format/schema.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define BAD(...) WH_FAIL(WHET_BAD_FILE, __VA_ARGS__)

enum { MAX_NAME = 4096, MAX_ATTRIBUTES = 64, MAX_OPERANDS = 4096, MAX_LIST = 1 << 20 };

typedef struct reader {
    wh_onnx *document;
    const wh_onnx_elsewhere *elsewhere;
    json_t *scopes[WH_ONNX_MAX_DEPTH + 1]; /* the values that each open graph defines, by name */
    int depth;
    size_t nodes;
    WH_LIST(int) captured; /* what the subgraphs of the main graph's current node read from it */
} reader;

/* Text that is not UTF-8 counts as damage. */
static const char *keep_text(reader *from, wh_message bytes, size_t limit)
{
    size_t size = wh_message_size(bytes);
    char *text = size <= limit ? wh_onnx_allocate(from->document, size + 1, 1) : NULL;
    if (text && size)
        memcpy(text, bytes.at, size);
    if (text && strlen(text) == size && wh_json_can_hold(text))
        return text;
    *bytes.damaged = true;
    return "";
}

static const char *text_of(reader *from, wh_message message, int field)
{
    return keep_text(from, wh_wire_find(message, field).bytes, MAX_NAME);
}

static wh_onnx_value *value_at(const reader *from, int index)
{
    return &from->document->values.items[index];
}

static whet_status define(reader *from, const char *name, int *value)
{
    json_t *scope = from->scopes[from->depth];
    if (!*name || json_object_get(scope, name))
        return BAD("the name '%s' is empty, or is defined twice", name);
    *value = wh_onnx_add_value(from->document, name);
    WH_TRY(from->document->status);
    return json_object_set_new(scope, name, json_integer(*value)) == 0
               ? WHET_OK
               : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
}

static whet_status look_up(reader *from, const char *name, int *value)
{
    *value = WH_ABSENT;
    for (int depth = from->depth; *name && depth >= 0; depth--) {
        json_t *found = json_object_get(from->scopes[depth], name);
        if (!found)
            continue;
        *value = (int)json_integer_value(found);
        bool captures = from->depth > 0 && (depth == 0 || value_at(from, *value)->blob);
        return !captures || WH_PUSH(from->captured, *value) ? WHET_OK : WHET_OUT_OF_MEMORY;
    }
    return *name ? BAD("nothing in the graph gives the value '%s'", name) : WHET_OK;
}

/* ---- Nodes ---- */

static whet_status read_numbers(reader *from, wh_message message, int field, bool floats,
                                wh_onnx_attribute *attribute)
{
    size_t count = wh_wire_numbers(message, field, floats ? 4 : 0, NULL);
    if (count > MAX_LIST)
        return BAD("the attribute '%s' is over the limit of %d numbers", attribute->name, MAX_LIST);
    /* A single number that is left out is 0. */
    attribute->count = attribute->kind <= WH_KIND_INT ? 1 : count;
    attribute->ints = wh_onnx_allocate(from->document, count + 1, sizeof(int64_t));
    attribute->floats = wh_onnx_allocate(from->document, count + 1, sizeof(float));
    if (!attribute->ints || !attribute->floats)
        return WHET_OUT_OF_MEMORY;
    wh_wire_numbers(message, field, floats ? 4 : 0, (uint64_t *)attribute->ints);
    for (size_t i = 0; floats && i < count; i++)
        attribute->floats[i] = wh_bits_float((uint32_t)attribute->ints[i]);
    return WHET_OK;
}

static whet_status read_graph(reader *from, wh_message graph, wh_onnx_body *body);

/* NOLINTBEGIN(misc-no-recursion): subgraphs nest at most WH_ONNX_MAX_DEPTH deep */
static whet_status read_subgraph(reader *from, wh_message graph, wh_onnx_attribute *attribute)
{
    if (from->depth == WH_ONNX_MAX_DEPTH)
        return WH_FAIL(WHET_UNSUPPORTED, "its graphs are nested over the limit of %d deep",
                       WH_ONNX_MAX_DEPTH);
    attribute->body = wh_onnx_allocate(from->document, 1, sizeof(wh_onnx_body));
    if (!attribute->body || !WH_PUSH(from->document->bodies, attribute->body))
        return WHET_OUT_OF_MEMORY;
    from->depth++;
    whet_status status = read_graph(from, graph, attribute->body);
    from->depth--;
    return status;
}

static whet_status read_attribute(reader *from, wh_message message, const wh_onnx_node *node,
                                  wh_onnx_attribute *attribute)
{
    *attribute = (wh_onnx_attribute){
        .name = text_of(from, message, ATTRIBUTE_NAME),
        .kind = (int)WH_MIN(wh_wire_find(message, ATTRIBUTE_KIND).bits, INT_MAX)};
    switch (attribute->kind) {
    case WH_KIND_FLOAT:
        return read_numbers(from, message, ATTRIBUTE_FLOAT, true, attribute);
    case WH_KIND_FLOATS:
        return read_numbers(from, message, ATTRIBUTE_FLOATS, true, attribute);
    case WH_KIND_INT:
        return read_numbers(from, message, ATTRIBUTE_INT, false, attribute);
    case WH_KIND_INTS:
        return read_numbers(from, message, ATTRIBUTE_INTS, false, attribute);
    case WH_KIND_TEXT:
        attribute->text = text_of(from, message, ATTRIBUTE_TEXT);
        return WHET_OK;
    case WH_KIND_TENSOR:
        attribute->tensor = wh_onnx_add_value(from->document, "value");
        WH_TRY(from->document->status);
        value_at(from, attribute->tensor)->producer = WH_IN_ATTRIBUTE;
        return wh_onnx_read_tensor(value_at(from, attribute->tensor),
                                   wh_wire_find(message, ATTRIBUTE_TENSOR).bytes,
                                   &(wh_onnx_elsewhere){.directory = from->elsewhere->directory,
                                                        .files = from->elsewhere->files,
                                                        .stand_in = from->elsewhere->stand_in});
    default:
        /* The other operators with graphs are refused by name, whatever those hold. */
        return attribute->kind == WH_KIND_GRAPH && wh_onnx_is(node, "If")
                   ? read_subgraph(from, wh_wire_find(message, ATTRIBUTE_GRAPH).bytes, attribute)
                   : WHET_OK;
    }
}

/* The operands, with room after them for `spare` more. */
static whet_status read_operands(reader *from, wh_message message, int field, size_t spare,
                                 int **operands, int *count)
{
    size_t found = wh_wire_count(message, field);
    if (found > MAX_OPERANDS)
        return WH_FAIL(WHET_UNSUPPORTED, "a node is over the limit of %d inputs or outputs",
                       MAX_OPERANDS);
    *operands = wh_onnx_allocate(from->document, found + spare + 1, sizeof(int));
    if (!*operands)
        return WHET_OUT_OF_MEMORY;
    for (wh_field name; wh_wire_next(&message, field, &name);)
        WH_TRY(look_up(from, keep_text(from, name.bytes, MAX_NAME), &(*operands)[(*count)++]));
    return WHET_OK;
}

static const char *read_op(reader *from, wh_message message)
{
    const char *op = text_of(from, message, NODE_OP);
    const char *domain = text_of(from, message, NODE_DOMAIN);
    size_t size = strlen(domain) + strlen(op) + 2;
    char *whole = *domain && strcmp(domain, "ai.onnx") != 0
                      ? wh_onnx_allocate(from->document, size, 1)
                      : NULL;
    if (whole)
        snprintf(whole, size, "%s.%s", domain, op);
    return whole ? whole : op;
}

/* Whether the node was a constant that whet can hold, which its output now is. */
static bool take_constant(reader *from, const wh_onnx_node *node)
{
    if (!wh_onnx_is(node, "Constant") || node->attribute_count != 1 || node->out_count != 1 ||
        node->out[0] == WH_ABSENT)
        return false;
    const wh_onnx_attribute *given = node->attributes;
    wh_onnx_value *value = value_at(from, node->out[0]);
    if (given->kind == WH_KIND_TENSOR) {
        value->type = value_at(from, given->tensor)->type;
        value->blob = value_at(from, given->tensor)->blob;
        value_at(from, given->tensor)->blob = NULL;
    } else if (given->ints) {
        bool floats = given->kind == WH_KIND_FLOAT || given->kind == WH_KIND_FLOATS;
        wh_shape shape = {given->kind > WH_KIND_INT, {(int64_t)given->count}};
        value->type = floats ? WH_ONNX_FLOAT : WH_ONNX_INT64;
        wh_onnx_set_blob(from->document, node->out[0],
                         wh_blob_create(floats ? WHET_F32 : WHET_I64, &shape));
        if (value->blob)
            memcpy(value->blob->data, floats ? (void *)given->floats : given->ints,
                   wh_bytes(value->blob->dtype, &shape));
    }
    return value->blob != NULL;
}

static whet_status read_node(reader *from, wh_message message, wh_onnx_body *body)
{
    wh_onnx_node node = {.op = read_op(from, message), .name = text_of(from, message, NODE_NAME)};
    size_t count = wh_wire_count(message, NODE_ATTRIBUTE);
    if (count > MAX_ATTRIBUTES)
        return BAD("the node '%s' is over the limit of %d attributes", node.name, MAX_ATTRIBUTES);
    wh_onnx_attribute *attributes = wh_onnx_allocate(from->document, count + 1, sizeof *attributes);
    if (!attributes)
        return WHET_OUT_OF_MEMORY;
    node.attributes = attributes;
    wh_message rest = message;
    for (wh_field field; wh_wire_next(&rest, NODE_ATTRIBUTE, &field);) {
        wh_onnx_attribute *attribute = &attributes[node.attribute_count++];
        WH_TRY(read_attribute(from, field.bytes, &node, attribute));
        if (attribute->kind == WH_KIND_INT && strcmp(attribute->name, "to") == 0 &&
            wh_onnx_type_size(attribute->ints[0]))
            attribute->ints[0] = wh_onnx_held_type((int)attribute->ints[0]);
    }

    int *in;
    int *out;
    size_t captures = from->depth == 0 ? from->captured.count : 0;
    WH_TRY(read_operands(from, message, NODE_INPUT, captures, &in, &node.in_count));
    for (node.read_count = node.in_count; captures > 0; captures--)
        in[node.read_count++] = from->captured.items[--from->captured.count];
    WH_TRY(read_operands(from, message, NODE_OUTPUT, 0, &out, &node.out_count));
    /* An LSTM may leave out its first output, by which whet knows a node. */
    if (node.out_count > 1 && out[0] == WH_ABSENT)
        out[0] = wh_onnx_add_value(from->document, "unused");
    node.in = in;
    node.out = out;
    return take_constant(from, &node) || WH_PUSH(body->nodes, node) ? from->document->status
                                                                    : WHET_OUT_OF_MEMORY;
}

/* ---- Graphs ---- */

static whet_status read_declaration(wh_onnx_value *value, wh_message info, bool is_input)
{
    wh_field type = wh_wire_find(wh_wire_find(info, INFO_TYPE).bytes, TYPE_TENSOR);
    wh_field shape = wh_wire_find(type.bytes, TENSOR_TYPE_SHAPE);
    if (value->blob || value->has_shape)
        return WHET_OK;
    if (is_input)
        value->type = wh_onnx_held_type(
            (int)WH_MIN(wh_wire_find(type.bytes, TENSOR_TYPE_ELEMENT).bits, INT_MAX));
    value->has_shape = shape.number != 0;
    for (wh_field dim; wh_wire_next(&shape.bytes, SHAPE_DIM, &dim);) {
        if (value->shape.rank == WHET_MAX_RANK)
            return WH_FAIL(WHET_UNSUPPORTED, "'%s' has more than %d axes", value->name,
                           WHET_MAX_RANK);
        int64_t size = (int64_t)wh_wire_find(dim.bytes, DIM_VALUE).bits;
        value->shape.dim[value->shape.rank++] = size > 0 ? size : -1;
    }
    return WHET_OK;
}

/* Every value is defined first, since some exporters do not sort their nodes. */
static whet_status define_values(reader *from, wh_message graph)
{
    int value;
    wh_field field;
    for (wh_message rest = graph; wh_wire_next(&rest, GRAPH_INITIALIZER, &field);) {
        WH_TRY(define(from, text_of(from, field.bytes, TENSOR_NAME), &value));
        WH_TRY(wh_onnx_read_tensor(value_at(from, value), field.bytes, from->elsewhere));
    }
    for (wh_message rest = graph; from->depth == 0 && wh_wire_next(&rest, GRAPH_INPUT, &field);) {
        const char *name = text_of(from, field.bytes, INFO_NAME);
        if (json_object_get(from->scopes[0], name))
            continue;
        WH_TRY(define(from, name, &value));
        WH_TRY(read_declaration(value_at(from, value), field.bytes, true));
        if (!WH_PUSH(from->document->inputs, value))
            return WHET_OUT_OF_MEMORY;
    }
    for (wh_message rest = graph; wh_wire_next(&rest, GRAPH_NODE, &field);)
        for (wh_field name; wh_wire_next(&field.bytes, NODE_OUTPUT, &name);)
            if (wh_message_size(name.bytes) > 0)
                WH_TRY(define(from, keep_text(from, name.bytes, MAX_NAME), &value));
    return WHET_OK;
}

static whet_status read_in_scope(reader *from, wh_message graph, wh_onnx_body *body)
{
    wh_field field;
    from->nodes += wh_wire_count(graph, GRAPH_NODE);
    if (from->nodes > WH_ONNX_MAX_NODES)
        return WH_FAIL(WHET_UNSUPPORTED, "the graph is over the limit of %d nodes",
                       WH_ONNX_MAX_NODES);
    if (wh_wire_count(graph, GRAPH_INITIALIZER) > WH_ONNX_MAX_VALUES)
        return WH_FAIL(WHET_UNSUPPORTED, "the graph is over the limit of %d values",
                       WH_ONNX_MAX_VALUES);
    if (wh_wire_count(graph, GRAPH_SPARSE_INITIALIZER) > 0)
        return WH_FAIL(WHET_UNSUPPORTED, "it has sparse initializers, which whet does not support");
    WH_TRY(define_values(from, graph));
    for (wh_message rest = graph; wh_wire_next(&rest, GRAPH_NODE, &field);)
        WH_TRY(read_node(from, field.bytes, body));
    for (wh_message rest = graph; wh_wire_next(&rest, GRAPH_OUTPUT, &field);) {
        int value;
        WH_TRY(look_up(from, text_of(from, field.bytes, INFO_NAME), &value));
        if (value == WH_ABSENT || body->outputs.count == MAX_OPERANDS)
            return BAD("an output has no name, or there are over %d", MAX_OPERANDS);
        WH_TRY(read_declaration(value_at(from, value), field.bytes, false));
        if (!WH_PUSH(body->outputs, value))
            return WHET_OUT_OF_MEMORY;
    }
    return body->outputs.count ? WHET_OK : BAD("a graph has no outputs");
}

static whet_status read_graph(reader *from, wh_message graph, wh_onnx_body *body)
{
    from->scopes[from->depth] = json_object();
    whet_status status = read_in_scope(from, graph, body);
    json_decref(from->scopes[from->depth]);
    return status;
}
/* NOLINTEND(misc-no-recursion) */

static whet_status read_model(reader *from, wh_message model)
{
    wh_onnx *document = from->document;
    wh_field field;
    wh_field graph = wh_wire_find(model, MODEL_GRAPH);
    int64_t opset = 1;
    document->ir_version = (int64_t)wh_wire_find(model, MODEL_IR_VERSION).bits;
    if (!graph.is_bytes)
        return BAD("it holds no graph, so it is not an ONNX model");
    for (wh_message rest = model; wh_wire_next(&rest, MODEL_OPSET, &field);) {
        const char *domain = text_of(from, field.bytes, OPSET_DOMAIN);
        if (!*domain || strcmp(domain, "ai.onnx") == 0)
            opset = (int64_t)wh_wire_find(field.bytes, OPSET_VERSION).bits;
    }
    if (opset < 1 || opset > WH_ONNX_NEWEST_OPSET)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "its opset is %lld, and whet %s reads up to %d; export it with an older one",
                       (long long)opset, PACKAGE_VERSION, WH_ONNX_NEWEST_OPSET);
    document->opset = (int)opset;
    /* An entry that is not text is of no use here, and does no harm. */
    for (wh_message rest = model; wh_wire_next(&rest, MODEL_METADATA, &field);) {
        wh_message text = wh_wire_find(field.bytes, ENTRY_VALUE).bytes;
        json_object_set_new(document->metadata, text_of(from, field.bytes, ENTRY_KEY),
                            json_stringn((const char *)text.at, wh_message_size(text)));
    }
    return read_graph(from, graph.bytes, &document->main);
}

whet_status wh_onnx_read(wh_onnx **out, const void *bytes, size_t size,
                         const wh_onnx_elsewhere *elsewhere)
{
    WH_TRY(wh_onnx_create(out));
    bool damaged = false;
    reader from = {.document = *out, .elsewhere = elsewhere};
    whet_status status =
        read_model(&from, (wh_message){bytes, (const uint8_t *)bytes + size, &damaged});
    free(from.captured.items);
    WH_TRY((*out)->status);
    return damaged ? BAD(WH_ONNX_DAMAGED) : status;
}

whet_status wh_onnx_check_bytes(const void *bytes, size_t size, wh_onnx_elsewhere elsewhere)
{
    wh_onnx *document;
    elsewhere.stand_in = wh_blob_create(WHET_F32, &(wh_shape){0});
    if (!elsewhere.stand_in)
        return WHET_OUT_OF_MEMORY;
    whet_status status = wh_onnx_read(&document, bytes, size, &elsewhere);
    wh_onnx_release(document);
    wh_blob_release(elsewhere.stand_in);
    return status;
}
