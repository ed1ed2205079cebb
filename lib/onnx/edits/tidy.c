/* Orders and prunes a document's nodes, and works out which of its constants are weights: ONNX
 * does not say. */
#include "onnx/edits/tidy.h"

#include "onnx/operators/operators.h"

#include <math.h>
#include <stdlib.h>

static wh_onnx_value *value_at(const wh_onnx *document, int index)
{
    return &document->values.items[index];
}

static void find_producers(wh_onnx *document)
{
    for (size_t i = 0; i < document->values.count; i++)
        document->values.items[i].producer = WH_MIN(document->values.items[i].producer, WH_ABSENT);
    for (size_t i = 0; i < document->main.nodes.count; i++) {
        const wh_onnx_node *node = &document->main.nodes.items[i];
        for (int j = 0; j < node->out_count; j++)
            if (node->out[j] != WH_ABSENT && !value_at(document, node->out[j])->blob)
                value_at(document, node->out[j])->producer = (int)i;
    }
}

typedef struct visit {
    int followed; /* how many of the node's inputs have been looked at */
    int caller;
    enum { UNSEEN, OPEN, DONE } state;
} visit;

/* A depth-first walk, which lists each node after those that it reads. */
static whet_status list_from(const wh_onnx *document, int root, visit *visits, wh_onnx_node *sorted,
                             size_t *count)
{
    visits[root] = (visit){0, WH_ABSENT, OPEN};
    for (int at = root; at != WH_ABSENT;) {
        const wh_onnx_node *node = &document->main.nodes.items[at];
        if (visits[at].followed == node->read_count) {
            visits[at].state = DONE;
            sorted[(*count)++] = *node;
            at = visits[at].caller;
            continue;
        }
        int value = node->in[visits[at].followed++];
        int next = value == WH_ABSENT ? WH_ABSENT : value_at(document, value)->producer;
        if (next < 0 || visits[next].state == DONE)
            continue;
        if (visits[next].state == OPEN)
            return WH_FAIL(WHET_BAD_FILE, "the graph has a cycle through '%s'",
                           value_at(document, value)->name);
        visits[next] = (visit){0, at, OPEN};
        at = next;
    }
    return WHET_OK;
}

static void prune(wh_onnx *document, const wh_onnx_node *sorted, bool *needed)
{
    wh_onnx_body *body = &document->main;
    size_t first = body->nodes.count;
    for (size_t i = 0; i < body->outputs.count; i++)
        needed[body->outputs.items[i]] = true;
    for (size_t i = body->nodes.count; i-- > 0;) {
        bool kept = false;
        for (int j = 0; j < sorted[i].out_count; j++)
            kept |= sorted[i].out[j] != WH_ABSENT && needed[sorted[i].out[j]] &&
                    !value_at(document, sorted[i].out[j])->blob;
        for (int j = 0; kept && j < sorted[i].read_count; j++)
            if (sorted[i].in[j] != WH_ABSENT)
                needed[sorted[i].in[j]] = true;
        if (kept)
            body->nodes.items[--first] = sorted[i];
    }
    body->nodes.count -= first;
    if (first > 0)
        memmove(body->nodes.items, body->nodes.items + first, body->nodes.count * sizeof *sorted);
    for (size_t i = 0; i < document->values.count; i++) {
        wh_onnx_value *value = &document->values.items[i];
        if (!needed[i] && value->producer != WH_IN_ATTRIBUTE) {
            wh_blob_release(value->blob);
            value->blob = NULL;
            value->role = WH_ROLE_NONE;
        }
    }
}

whet_status wh_onnx_tidy(wh_onnx *document)
{
    WH_TRY(document->status);
    size_t total = document->main.nodes.count;
    wh_pool pool = {0};
    visit *visits = wh_pool_allocate(&pool, total + 1, sizeof *visits);
    wh_onnx_node *sorted = wh_pool_allocate(&pool, total + 1, sizeof *sorted);
    bool *needed = wh_pool_allocate(&pool, document->values.count, sizeof *needed);
    whet_status status = visits && sorted && needed ? WHET_OK : WHET_OUT_OF_MEMORY;
    find_producers(document);
    for (size_t i = 0, count = 0; status == WHET_OK && i < total; i++)
        if (visits[i].state == UNSEEN)
            status = list_from(document, (int)i, visits, sorted, &count);
    if (status == WHET_OK)
        prune(document, sorted, needed);
    find_producers(document);
    wh_pool_release(&pool);
    return status;
}

/* ---- Weights ---- */

/* A constant under another name or shape, as its own tensor. PyTorch stores equal weights once and
 * names the others with Identity; they must train apart. NULL if the node gives no such thing. */
static wh_blob *renamed_constant(wh_onnx *document, const wh_onnx_node *node)
{
    wh_blob *blob = value_at(document, node->in[0])->blob;
    if (!blob || blob->dtype != WHET_F32)
        return NULL;
    if (wh_onnx_is(node, "Identity") ||
        (wh_onnx_is(node, "Cast") && wh_onnx_int(node, "to", 0) == WH_ONNX_FLOAT))
        return wh_blob_retain(blob);
    const wh_blob *sizes =
        wh_onnx_is(node, "Reshape") ? value_at(document, node->in[1])->blob : NULL;
    if (!sizes || sizes->dtype != WHET_I64 || wh_shape_count(&sizes->shape) > WHET_MAX_RANK)
        return NULL;
    wh_shape shape = wh_shape_make((int)wh_shape_count(&sizes->shape), sizes->data);
    wh_blob *reshaped = wh_shape_count(&shape) == WH_MAX(wh_shape_count(&blob->shape), 1) &&
                                wh_shape_count(&blob->shape) > 0
                            ? wh_blob_create(WHET_F32, &shape)
                            : NULL;
    if (reshaped)
        memcpy(reshaped->data, blob->data, wh_bytes(WHET_F32, &shape));
    return reshaped;
}

typedef struct facts {
    bool is_data;    /* depends on what an input holds, not only on its shape */
    bool is_learnt;  /* data that has been through a layer */
    bool in_layer;   /* a layer takes it, or what is moved out of it, as a weight */
    bool in_sum;     /* likewise an addition, a product or a concatenation of learnt data */
    bool is_setting; /* a size or the like is worked out from it */
    int readers;
} facts;

static void follow_data(const wh_onnx_node *node, facts *known)
{
    const wh_onnx_operator *op = wh_onnx_find_operator(node->op);
    facts result = {0};
    for (int i = 0; i < node->read_count; i++) {
        if (node->in[i] == WH_ABSENT)
            continue;
        known[node->in[i]].readers++;
        result.is_data |= known[node->in[i]].is_data && op->family != WH_FAMILY_SHAPE;
        result.is_learnt |= known[node->in[i]].is_learnt || (op->traits & WH_HAS_WEIGHTS);
    }
    result.is_learnt &= result.is_data;
    for (int i = 0; i < node->out_count; i++)
        if (node->out[i] != WH_ABSENT)
            known[node->out[i]] = result;
}

static void follow_uses(const wh_onnx_node *node, facts *known)
{
    const wh_onnx_operator *op = wh_onnx_find_operator(node->op);
    bool moves = (op->traits & WH_MOVES) != 0;
    for (int i = 0; i < node->in_count && op->family != WH_FAMILY_SHAPE; i++) {
        for (int j = 0; j < node->out_count && node->in[i] != WH_ABSENT; j++) {
            if (node->out[j] == WH_ABSENT)
                continue;
            const facts *out = &known[node->out[j]];
            facts *in = &known[node->in[i]];
            in->is_setting |= wh_is_setting(op, i) || out->is_setting;
            in->in_layer |=
                out->is_data ? (op->traits & WH_HAS_WEIGHTS) != 0 : moves && out->in_layer;
            in->in_sum |= out->is_data ? out->is_learnt && wh_onnx_is(node, "Add Mul Sum Concat")
                                       : moves && out->in_sum;
        }
    }
}

/* A lone number is more likely part of a formula than a weight, and huge ones an attention mask. */
static bool looks_learnt(const wh_blob *blob)
{
    int64_t count = wh_shape_count(&blob->shape);
    for (int64_t i = 0; i < count; i++)
        if (!(fabsf(((const float *)blob->data)[i]) < 1e4F))
            return false;
    return count > 1;
}

/* Training overwrites a BatchNorm's statistics, so nothing else may read them. */
static void claim_statistics(wh_onnx *document, int index, const facts *known)
{
    for (int place = 3; place < 5; place++) {
        int value = document->main.nodes.items[index].in[place];
        if (!value_at(document, value)->role)
            continue;
        if (known[value].readers > 1) {
            value = wh_onnx_add_constant(document, value_at(document, value)->name,
                                         wh_blob_retain(value_at(document, value)->blob));
            wh_onnx_set_input(document, index, place, value);
        }
        if (value != WH_ABSENT)
            value_at(document, value)->role = WH_ROLE_BUFFER;
    }
}

whet_status wh_onnx_find_weights(wh_onnx *document)
{
    const wh_onnx_node *nodes = document->main.nodes.items;
    for (size_t i = 0; i < document->main.nodes.count; i++) {
        wh_blob *blob = renamed_constant(document, &nodes[i]);
        if (blob)
            wh_onnx_set_blob(document, nodes[i].out[0], blob);
    }
    WH_TRY(wh_onnx_tidy(document));

    facts *known;
    WH_NEW(known, document->values.count);
    for (size_t i = 0; i < document->inputs.count; i++)
        known[document->inputs.items[i]].is_data = true;
    for (size_t i = 0; i < document->main.nodes.count; i++)
        follow_data(&nodes[i], known);
    for (size_t i = document->main.nodes.count; i-- > 0;)
        follow_uses(&nodes[i], known);
    for (size_t i = 0; i < document->values.count; i++) {
        const wh_blob *blob = document->values.items[i].blob;
        if (blob && blob->dtype == WHET_F32 && wh_shape_count(&blob->shape) > 0 &&
            !known[i].is_setting && (known[i].in_layer || (known[i].in_sum && looks_learnt(blob))))
            document->values.items[i].role = WH_ROLE_PARAMETER;
    }
    for (size_t i = 0; i < document->main.nodes.count; i++)
        if (wh_onnx_is(&nodes[i], "BatchNormalization"))
            claim_statistics(document, (int)i, known);
    free(known);
    return wh_onnx_tidy(document);
}
