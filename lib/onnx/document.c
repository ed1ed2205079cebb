/* Making, copying and editing ONNX documents. */
#include "onnx/document.h"

#include <stdio.h>
#include <stdlib.h>

static const struct {
    const char *name;
    size_t size;
} types[] = {{"undefined", 0},  {"float", 4},   {"uint8", 1},  {"int8", 1},   {"uint16", 2},
             {"int16", 2},      {"int32", 4},   {"int64", 8},  {"string", 0}, {"bool", 1},
             {"float16", 2},    {"double", 8},  {"uint32", 4}, {"uint64", 8}, {"complex64", 0},
             {"complex128", 0}, {"bfloat16", 0}};

size_t wh_onnx_type_size(int64_t type)
{
    return (uint64_t)type < WH_COUNT(types) ? types[type].size : 0;
}

const char *wh_onnx_type_name(int64_t type)
{
    return (uint64_t)type < WH_COUNT(types) ? types[type].name : "of 8 bits or fewer";
}

static bool is_ok(wh_onnx *document, bool allocated)
{
    if (!allocated && document->status == WHET_OK)
        document->status = WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    return allocated && document->status == WHET_OK;
}

whet_status wh_onnx_create(wh_onnx **out)
{
    WH_NEW(*out, 1);
    wh_onnx *document = *out;
    atomic_init(&document->references, 1);
    document->metadata = json_object();
    document->names = json_object();
    document->head = (wh_onnx_head){WH_ABSENT, WH_ABSENT, WH_ABSENT,   WH_ABSENT,
                                    WH_ABSENT, WH_ABSENT, .classes = 0};
    is_ok(document, document->metadata && document->names);
    return document->status;
}

whet_status wh_onnx_copy(wh_onnx **out, wh_onnx *document)
{
    WH_TRY(wh_onnx_create(out));
    wh_onnx *copy = *out;
    copy->original = wh_onnx_retain(document);
    copy->ir_version = document->ir_version;
    copy->opset = document->opset;
    copy->head = document->head;
    copy->detector = document->detector;
    copy->size_is_free = document->size_is_free;
    is_ok(copy, json_object_update(copy->metadata, document->metadata) == 0 &&
                    json_object_update(copy->names, document->names) == 0);
    for (size_t i = 0; copy->status == WHET_OK && i < document->values.count; i++)
        if (is_ok(copy, WH_PUSH(copy->values, document->values.items[i])))
            wh_blob_retain(document->values.items[i].blob);
    for (size_t i = 0; i < document->inputs.count; i++)
        is_ok(copy, WH_PUSH(copy->inputs, document->inputs.items[i]));
    for (size_t i = 0; i < document->main.nodes.count; i++)
        is_ok(copy, WH_PUSH(copy->main.nodes, document->main.nodes.items[i]));
    for (size_t i = 0; i < document->main.outputs.count; i++)
        is_ok(copy, WH_PUSH(copy->main.outputs, document->main.outputs.items[i]));
    return copy->status;
}

wh_onnx *wh_onnx_retain(wh_onnx *document)
{
    if (document)
        atomic_fetch_add(&document->references, 1);
    return document;
}

void wh_onnx_release(wh_onnx *document)
{
    while (document && atomic_fetch_sub(&document->references, 1) == 1) {
        wh_onnx *original = document->original;
        for (size_t i = 0; i < document->values.count; i++)
            wh_blob_release(document->values.items[i].blob);
        for (size_t i = 0; i < document->bodies.count; i++) {
            free(document->bodies.items[i]->nodes.items);
            free(document->bodies.items[i]->outputs.items);
        }
        free(document->bodies.items);
        free(document->values.items);
        free(document->inputs.items);
        free(document->main.nodes.items);
        free(document->main.outputs.items);
        json_decref(document->metadata);
        json_decref(document->names);
        wh_pool_release(&document->pool);
        free(document);
        document = original;
    }
}

void *wh_onnx_allocate(wh_onnx *document, size_t count, size_t size)
{
    void *memory = wh_pool_allocate(&document->pool, count, size);
    return is_ok(document, memory != NULL) ? memory : NULL;
}

static void *keep(wh_onnx *document, const void *items, size_t count, size_t spare, size_t size)
{
    void *copy = wh_onnx_allocate(document, count + spare, size);
    return copy && count ? memcpy(copy, items, count * size) : copy;
}

int wh_onnx_add_value(wh_onnx *document, const char *name)
{
    enum { ROOM_FOR_NUMBER = 24 };
    if (document->values.count >= WH_ONNX_MAX_VALUES && document->status == WHET_OK)
        document->status = WH_FAIL(WHET_UNSUPPORTED, "the graph is over the limit of %d values",
                                   WH_ONNX_MAX_VALUES);
    char *own = keep(document, name, strlen(name), ROOM_FOR_NUMBER, 1);
    for (size_t i = document->values.count; own && (!*own || json_object_get(document->names, own));
         i++)
        snprintf(own + strlen(name), ROOM_FOR_NUMBER, "_%zu", i);
    int index = (int)document->values.count;
    bool added =
        own && json_object_set_new(document->names, own, json_integer(index)) == 0 &&
        WH_PUSH(document->values,
                ((wh_onnx_value){.name = own, .type = WH_ONNX_FLOAT, .producer = WH_ABSENT}));
    return is_ok(document, added) ? index : WH_ABSENT;
}

void wh_onnx_set_blob(wh_onnx *document, int value, wh_blob *blob)
{
    if (!is_ok(document, blob != NULL)) {
        wh_blob_release(blob);
        return;
    }
    wh_blob_release(document->values.items[value].blob);
    document->values.items[value].blob = blob;
}

int wh_onnx_add_constant(wh_onnx *document, const char *name, wh_blob *blob)
{
    bool is_float = blob && blob->dtype == WHET_F32;
    int value = wh_onnx_add_value(document, name);
    wh_onnx_set_blob(document, value, blob);
    if (document->status != WHET_OK)
        return WH_ABSENT;
    document->values.items[value].type = is_float ? WH_ONNX_FLOAT : WH_ONNX_INT64;
    return value;
}

int wh_onnx_add_tensor(wh_onnx *document, const char *name, int type, wh_shape shape,
                       const void *data)
{
    wh_blob *blob = wh_blob_create(type == WH_ONNX_FLOAT ? WHET_F32 : WHET_I64, &shape);
    if (blob && data)
        memcpy(blob->data, data, wh_bytes(blob->dtype, &shape));
    int value = wh_onnx_add_constant(document, name, blob);
    if (value != WH_ABSENT)
        document->values.items[value].type = type;
    return value;
}

int wh_onnx_add_ints(wh_onnx *document, int count, const int64_t *numbers)
{
    return wh_onnx_add_tensor(document, "sizes", WH_ONNX_INT64, WH_SHAPE(count), numbers);
}

int wh_onnx_add_node(wh_onnx *document, const char *op, int count, const int *inputs)
{
    int output = wh_onnx_add_value(document, op);
    wh_onnx_node node = {.op = op,
                         .name = "",
                         .in = keep(document, inputs, (size_t)count, 0, sizeof(int)),
                         .in_count = count,
                         .read_count = count,
                         .out = keep(document, &output, 1, 0, sizeof(int)),
                         .out_count = 1};
    return node.out && is_ok(document, WH_PUSH(document->main.nodes, node)) ? output : WH_ABSENT;
}

static void put(wh_onnx *document, wh_onnx_attribute attribute)
{
    if (document->status != WHET_OK)
        return;
    wh_onnx_node *node = &document->main.nodes.items[document->main.nodes.count - 1];
    wh_onnx_attribute *all =
        keep(document, node->attributes, (size_t)node->attribute_count, 1, sizeof *all);
    if (all) {
        all[node->attribute_count++] = attribute;
        node->attributes = all;
    }
}

void wh_onnx_put_ints(wh_onnx *document, const char *name, int count, const int64_t *numbers)
{
    put(document,
        (wh_onnx_attribute){name, WH_KIND_INTS, (size_t)count,
                            .ints = keep(document, numbers, (size_t)count, 0, sizeof *numbers)});
}

void wh_onnx_put_int(wh_onnx *document, const char *name, int64_t number)
{
    put(document, (wh_onnx_attribute){name, WH_KIND_INT, 1,
                                      .ints = keep(document, &number, 1, 0, sizeof number)});
}

void wh_onnx_put_float(wh_onnx *document, const char *name, float number)
{
    put(document, (wh_onnx_attribute){name, WH_KIND_FLOAT, 1,
                                      .floats = keep(document, &number, 1, 0, sizeof number)});
}

void wh_onnx_put_text(wh_onnx *document, const char *name, const char *text)
{
    put(document, (wh_onnx_attribute){name, WH_KIND_TEXT, .text = text});
}

void wh_onnx_set_input(wh_onnx *document, int node, int place, int value)
{
    wh_onnx_node *changed = &document->main.nodes.items[node];
    int *inputs = keep(document, changed->in, (size_t)changed->read_count, 0, sizeof(int));
    if (inputs) {
        inputs[place] = value;
        changed->in = inputs;
    }
}

void wh_onnx_rewrite(wh_onnx *document, int node, const char *op, int count, const int *inputs)
{
    wh_onnx_node *old = &document->main.nodes.items[node];
    const int *kept = keep(document, inputs, (size_t)count, 0, sizeof(int));
    if (kept)
        *old = (wh_onnx_node){op, old->name, kept, count, count, old->out, .out_count = 1};
}

int wh_onnx_mix_sizes(wh_onnx *document, int list, int count, const int64_t *keep,
                      const int64_t *add)
{
    const wh_blob *blob = list == WH_ABSENT ? NULL : document->values.items[list].blob;
    if (blob && blob->dtype == WHET_I64 && wh_shape_count(&blob->shape) == count) {
        int64_t sizes[WHET_MAX_RANK];
        for (int i = 0; i < count; i++)
            sizes[i] = keep[i] ? ((const int64_t *)blob->data)[i] : add[i];
        return wh_onnx_add_ints(document, count, sizes);
    }
    int factors = wh_onnx_add_ints(document, count, keep);
    int kept = WH_ONNX_NODE(document, "Mul", list, factors);
    int terms = wh_onnx_add_ints(document, count, add);
    return WH_ONNX_NODE(document, "Add", kept, terms);
}

const wh_onnx_attribute *wh_onnx_attribute_of(const wh_onnx_node *node, const char *name)
{
    for (int i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return &node->attributes[i];
    return NULL;
}

int64_t wh_onnx_int(const wh_onnx_node *node, const char *name, int64_t otherwise)
{
    const wh_onnx_attribute *found = wh_onnx_attribute_of(node, name);
    return found && found->kind == WH_KIND_INT ? found->ints[0] : otherwise;
}

float wh_onnx_float(const wh_onnx_node *node, const char *name, float otherwise)
{
    const wh_onnx_attribute *found = wh_onnx_attribute_of(node, name);
    return found && found->kind == WH_KIND_FLOAT ? found->floats[0] : otherwise;
}

const char *wh_onnx_text(const wh_onnx_node *node, const char *name, const char *otherwise)
{
    const wh_onnx_attribute *found = wh_onnx_attribute_of(node, name);
    return found && found->kind == WH_KIND_TEXT ? found->text : otherwise;
}

const char *wh_onnx_label(const wh_onnx *document, const wh_onnx_node *node)
{
    bool by_output = !*node->name && node->out_count > 0 && node->out[0] != WH_ABSENT;
    return by_output ? document->values.items[node->out[0]].name : node->name;
}

bool wh_onnx_is(const wh_onnx_node *node, const char *names)
{
    for (const char *at = names; *at; at += strspn(at, " ")) {
        size_t length = strcspn(at, " ");
        if (strncmp(node->op, at, length) == 0 && !node->op[length])
            return true;
        at += length;
    }
    return false;
}
