/* Translates a document's nodes, one after another, into a source graph with known shapes. */
#include "onnx/translation/translate.h"

#include "onnx/operators/quantized.h"
#include "onnx/translation/counts.h"

#include <stdio.h>

static wh_term *find_term(wh_call *call, int index)
{
    wh_translation *translation = call->translation;
    const wh_onnx_value *value = &translation->document->values.items[index];
    if (!translation->terms[index] && value->blob)
        translation->terms[index] = wh_term_of_blob(call, value->type, value->blob);
    if (translation->terms[index])
        return translation->terms[index];
    return WH_REFUSE(call, "'%s' is an optional output that whet does not compute", value->name);
}

static wh_term *convert(wh_call *call, const wh_onnx_operator *op)
{
    const wh_onnx_node *node = call->node;
    call->in =
        wh_pool_allocate(&call->translation->pool, (size_t)WH_MAX(node->in_count, WH_MOST_OPERANDS),
                         sizeof(wh_term *));
    if (!call->in)
        wh_graph_record(call->graph, WHET_OUT_OF_MEMORY);
    for (int i = 0; call->in && i < node->in_count; i++) {
        if (node->in[i] == WH_ABSENT)
            continue;
        call->in[i] = find_term(call, node->in[i]);
        if (!call->in[i]->numbers && wh_is_setting(op, i))
            return WH_REFUSE(
                call,
                "its input '%s' must be a constant or follow from shapes, and depends on the data",
                call->translation->document->values.items[node->in[i]].name);
    }
    if (!wh_graph_ok(call->graph))
        return &call->translation->failed;
    wh_term *result = op->convert(call);
    if (!result->numbers && result->type != WH_ONNX_FLOAT && !(op->traits & WH_INTEGERS)) {
        if (!(op->traits & WH_GROWS_INTEGERS) ||
            (result->type != WH_ONNX_INT32 && result->type != WH_ONNX_INT64))
            return WH_REFUSE(call, "whet does this arithmetic on %s only for shapes and constants",
                             wh_onnx_type_name(result->type));
        result = wh_term_exact(call, result);
    }
    for (int i = 1; i < node->out_count; i++)
        if (node->out[i] != WH_ABSENT && call->translation->terms[node->out[i]])
            wh_term_give(call, i,
                         wh_follow_count(call, op, call->translation->terms[node->out[i]]));
    return wh_follow_count(call, op, result);
}

static void translate_body(wh_translation *translation, const wh_onnx_body *body)
{
    whet_graph *graph = translation->graph;
    for (size_t i = 0; wh_graph_ok(graph) && i < body->nodes.count; i++) {
        const wh_onnx_node *node = &body->nodes.items[i];
        const wh_onnx_operator *op = wh_onnx_find_operator(node->op);
        const char *label = wh_onnx_label(translation->document, node);
        wh_call call = wh_translation_call(translation);
        call.node = node;
        call.variant = op->variant;
        call.opset = translation->document->opset;
        wh_graph_set_origin(graph, label);
        wh_term_give(&call, 0, convert(&call, op));
        if (body == &translation->document->main)
            translation->touched[i] = call.touched;
        if (wh_graph_ok(graph))
            continue;
        /* The graph's own messages start with the node's name. */
        bool named = strncmp(graph->message, label, strlen(label)) == 0 &&
                     graph->message[strlen(label)] == ':';
        wh_set_error("the %s node '%s': %s", node->op, label,
                     graph->message +
                         (named ? WH_MIN(strlen(label) + 2, strlen(graph->message)) : 0));
        snprintf(graph->message, sizeof graph->message, "%s", whet_last_error());
    }
}

/* The branch is chosen here, once, so its condition must follow from shapes. */
static wh_term *choose_branch(wh_call *call)
{
    WH_NEED(call, wh_term_count(call->in[0]) == 1, "its condition is not one value");
    const wh_onnx_attribute *branch = wh_onnx_attribute_of(
        call->node, call->in[0]->numbers[0] != 0 ? "then_branch" : "else_branch");
    WH_NEED(call, branch && branch->body->outputs.count == (size_t)call->node->out_count,
            "a branch is missing, or has other outputs than the node");
    translate_body(call->translation, branch->body);
    for (int i = 1; i < call->node->out_count; i++)
        wh_term_give(call, i, find_term(call, branch->body->outputs.items[i]));
    return find_term(call, branch->body->outputs.items[0]);
}

const wh_onnx_operator wh_onnx_branches[] = {
    {"If", choose_branch, 1, 1, "then_branch:g else_branch:g", WH_FAMILY_OTHER, WH_INTEGERS,
     .settings = 1},
    {.name = NULL},
};

static void declare_leaves(wh_call *call, const wh_shape *inputs)
{
    const wh_onnx *document = call->translation->document;
    wh_term **terms = call->translation->terms;
    for (size_t i = 0; i < document->inputs.count; i++) {
        const wh_onnx_value *input = &document->values.items[document->inputs.items[i]];
        terms[document->inputs.items[i]] = wh_term_of(
            call, input->type, wh_leaf(call->graph, WH_INPUT, input->name, WHET_F32, &inputs[i]));
        if (input->type != WH_ONNX_FLOAT && wh_onnx_type_size(input->type) > 2)
            terms[document->inputs.items[i]] =
                wh_term_exact(call, terms[document->inputs.items[i]]);
    }
    for (size_t i = 0; i < document->values.count; i++) {
        const wh_onnx_value *weight = &document->values.items[i];
        if (weight->role)
            terms[i] = wh_term_of(call, WH_ONNX_FLOAT,
                                  wh_leaf(call->graph,
                                          weight->role == WH_ROLE_BUFFER ? WH_BUFFER : WH_PARAMETER,
                                          weight->name, WHET_F32, &weight->blob->shape));
    }
    for (size_t i = 0; i < document->values.count; i++) {
        const wh_onnx_value *weight = &document->values.items[i];
        if (weight->role == WH_ROLE_PARAMETER && weight->grid) {
            wh_graph_set_origin(call->graph, weight->name);
            terms[i] = wh_term_on_grid(call, terms[i], weight->grid);
        }
    }
}

whet_status wh_onnx_translate(wh_translation *translation, const wh_onnx *document,
                              const wh_shape *inputs)
{
    *translation = (wh_translation){
        .document = document, .failed = {.type = WH_ONNX_FLOAT, .numbers = &translation->zero}};
    WH_TRY(whet_graph_create(&translation->graph));
    translation->terms =
        wh_pool_allocate(&translation->pool, document->values.count, sizeof(wh_term *));
    translation->touched =
        wh_pool_allocate(&translation->pool, document->main.nodes.count, sizeof(unsigned));
    if (!translation->terms || !translation->touched)
        return WHET_OUT_OF_MEMORY;
    wh_call call = wh_translation_call(translation);
    declare_leaves(&call, inputs);
    translate_body(translation, &document->main);
    for (size_t i = 0; wh_graph_ok(call.graph) && i < document->main.outputs.count; i++) {
        int output = document->main.outputs.items[i];
        wh_term *term = find_term(&call, output);
        wh_term_value(&call, term);
        if (term->has_capacity)
            return WH_FAIL(WHET_UNSUPPORTED,
                           "the output '%s' is worked out from how many boxes a suppression kept, "
                           "which depends on the data; end the model before it with --head",
                           document->values.items[output].name);
    }
    return whet_graph_status(translation->graph);
}

void wh_translation_release(wh_translation *translation)
{
    whet_graph_free(translation->graph);
    wh_pool_release(&translation->pool);
    translation->graph = NULL;
}
