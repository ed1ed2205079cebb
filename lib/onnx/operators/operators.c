/* Finds an operator's row, and holds a document's nodes to their rows. */
#include "onnx/operators/operators.h"

#include <stdio.h>

enum { NODES_NAMED = 3 };

const wh_onnx_operator *wh_onnx_find_operator(const char *name)
{
    static const wh_onnx_operator *const tables[] = {
        wh_onnx_windows,    wh_onnx_layers,    wh_onnx_arithmetic, wh_onnx_movements,
        wh_onnx_reductions, wh_onnx_resizings, wh_onnx_indexings,  wh_onnx_regions,
        wh_onnx_einsums,    wh_onnx_recurrent, wh_onnx_quantized,  wh_onnx_branches};
    for (size_t i = 0; i < WH_COUNT(tables); i++)
        for (const wh_onnx_operator *op = tables[i]; op->name; op++)
            if (strcmp(op->name, name) == 0)
                return op;
    return NULL;
}

/* Finds "KIND" or "KIND=VALUES" in a row's list. */
static const char *find_rule(const char *rules, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = rules; *at; at += strspn(at, " ")) {
        if (strncmp(at, name, length) == 0 && at[length] == ':')
            return at + length + 1;
        at += strcspn(at, " ");
    }
    return NULL;
}

/* Leaves the attribute's value in `shown`, if it has a short one. */
static bool is_supported(const wh_onnx_operator *op, const wh_onnx_attribute *attribute,
                         char *shown, size_t size)
{
    static const char kinds[] = "?fistgFI";
    const char *rule = find_rule(op->attributes, attribute->name);
    *shown = '\0';
    if (attribute->kind == WH_KIND_INT)
        snprintf(shown, size, "=%lld", (long long)attribute->ints[0]);
    if (attribute->kind == WH_KIND_FLOAT)
        snprintf(shown, size, "=%g", attribute->floats[0]);
    if (attribute->kind == WH_KIND_TEXT)
        snprintf(shown, size, "=%s", attribute->text);
    if (!rule || attribute->kind > WH_KIND_INTS || *rule != kinds[attribute->kind])
        return false;
    const char *at = rule + 1;
    for (size_t length; *at == '=' || *at == '|'; at += 1 + length) {
        length = strcspn(at + 1, "| ");
        if (length + 1 == strlen(shown) && strncmp(at + 1, shown + 1, length) == 0)
            return true;
    }
    return at == rule + 1;
}

/* `found` has a list of nodes for each thing that is not supported. */
static void note(json_t *found, const char *thing, const char *node)
{
    if (!wh_json_can_hold(thing))
        thing = "an operator with a long name";
    if (!json_object_get(found, thing))
        json_object_set_new(found, thing, json_array());
    json_array_append_new(json_object_get(found, thing), json_string(node));
}

static bool has_operands(const wh_onnx_operator *op, const wh_onnx_node *node)
{
    bool has = node->in_count >= op->least && node->out_count > 0 && node->out[0] != WH_ABSENT;
    for (int i = 0; has && i < (op->most == WH_MANY ? node->in_count : op->least); i++)
        has = node->in[i] != WH_ABSENT;
    return has;
}

/* Returns whether the node is supported. */
static bool check_node(const wh_onnx *document, const wh_onnx_node *node, json_t *found)
{
    const wh_onnx_operator *op = wh_onnx_find_operator(node->op);
    const char *label = wh_onnx_label(document, node);
    char thing[256];
    char value[64];
    bool supported = op != NULL;
    if (!op)
        note(found, node->op, label);
    for (int i = 0; op && i < node->attribute_count; i++) {
        if (!is_supported(op, &node->attributes[i], value, sizeof value)) {
            snprintf(thing, sizeof thing, "%s with %.64s%s", node->op, node->attributes[i].name,
                     value);
            note(found, thing, label);
            supported = false;
        }
    }
    if (op && (node->in_count > op->most || !has_operands(op, node))) {
        snprintf(thing, sizeof thing, "%s with %d inputs and %d outputs", node->op, node->in_count,
                 node->out_count);
        note(found, thing, label);
        supported = false;
    }
    return supported;
}

/* Returns how long the whole list is, which may be more than fits. */
static size_t list_findings(json_t *found, size_t named, char *text, size_t size)
{
    size_t used = 0;
    const char *thing;
    json_t *nodes;
#define ADD(...) \
    (used += \
     (size_t)snprintf(text + WH_MIN(used, size - 1), size - WH_MIN(used, size - 1), __VA_ARGS__))
    json_object_foreach (found, thing, nodes) {
        size_t count = json_array_size(nodes);
        ADD("%s%s", used ? "; " : "", thing);
        for (size_t i = 0; i < WH_MIN(count, named); i++)
            ADD("%s'%s'", i ? ", " : " at ", json_string_value(json_array_get(nodes, i)));
        if (count > named && named > 0)
            ADD(" and %zu more", count - named);
    }
#undef ADD
    return used;
}

whet_status wh_onnx_check(const wh_onnx *document)
{
    json_t *found = json_object();
    bool supported = true;
    for (size_t i = 0; i <= document->bodies.count; i++) {
        const wh_onnx_body *body = i ? document->bodies.items[i - 1] : &document->main;
        for (size_t j = 0; j < body->nodes.count; j++)
            supported &= check_node(document, &body->nodes.items[j], found);
    }
    /* Where the message would be cut short, naming every operator comes before naming every node.
     */
    char text[WH_MESSAGE_SIZE * 3 / 4] = "";
    size_t named = NODES_NAMED;
    while (list_findings(found, named, text, sizeof text) >= sizeof text && named > 0)
        named--;
    json_decref(found);
    return supported ? WHET_OK : WH_FAIL(WHET_UNSUPPORTED, "whet does not support %s", text);
}
