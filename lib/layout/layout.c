/* Chooses each value's layout, resolves views to strides, and converts where a kernel needs it. */
#include "layout/layout.h"

#include "core/random.h"
#include "ops/ops.h"

typedef struct layout_pass {
    whet_graph *graph;
    const wh_backend *backend;
    whet_layout images;
    whet_value *(*converted)[WHET_LAYOUT_CHANNELS_LAST + 1]; /* by value id and layout */
} layout_pass;

static void make_dense(whet_value *value, whet_layout layout)
{
    value->layout =
        value->shape.rank > 2 && layout != WHET_LAYOUT_AUTO ? layout : WHET_LAYOUT_PLAIN;
    wh_dense_strides(&value->shape, value->layout, value->strides);
}

/* Hashes all that decides a constant's bytes. */
static void identify(const wh_node *node)
{
    uint64_t key =
        wh_hash(wh_hash_text(0, node->op->name), node->attributes, node->op->attribute_size);
    for (int i = 0; i < node->in_count; i++)
        key = wh_mix(key, node->in[i]->identity);
    for (int i = 0; i < node->op->output_count; i++) {
        whet_value *out = node->out[i];
        key = wh_hash(wh_mix(key, out->dtype), out->strides, sizeof out->strides);
        out->identity = out->constant ? key : 0;
    }
}

/* Whether the elements already lie where the layout would put them. Axes of size 1 have no say. */
static bool lies_as(const whet_value *value, whet_layout layout)
{
    int64_t dense[WHET_MAX_RANK];
    wh_dense_strides(&value->shape, layout, dense);
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (value->shape.dim[axis] > 1 && value->strides[axis] != dense[axis])
            return false;
    return true;
}

/* The same elements under a definite tag: a view if they lie right, else a copy. */
static whet_value *in_layout(layout_pass *pass, whet_value *value, whet_layout layout,
                             size_t alignment)
{
    if (value->layout == layout)
        return value;
    whet_value **known = &pass->converted[value->id][layout];
    if (*known)
        return *known;
    bool aligned = (size_t)value->offset * wh_dtype_size(value->dtype) % alignment == 0;
    if (aligned && lies_as(value, layout)) {
        *known = whet_op_reshape(pass->graph, value, value->shape.rank, value->shape.dim);
        if (*known) {
            (*known)->base = value->base;
            (*known)->offset = value->offset;
        }
    } else {
        *known = wh_convert(pass->graph, value, value->dtype, layout);
    }
    if (!*known)
        return value;
    make_dense(*known, layout);
    identify((*known)->producer);
    return *known;
}

static void place_view(layout_pass *pass, wh_node *node)
{
    whet_value *out = node->out[0];
    if (!node->op->view(node, out->strides)) {
        node->in[0] = in_layout(pass, node->in[0], WHET_LAYOUT_PLAIN, 1);
        node->op->view(node, out->strides);
    }
    out->base = node->in[0]->base;
    out->offset += node->in[0]->offset;
}

static void place_state_write(const wh_node *node)
{
    const whet_value *state = node->in[0];
    whet_value *out = node->out[0];
    out->layout = state->layout;
    out->base = state->base;
    out->offset = state->offset;
    memcpy(out->strides, state->strides, sizeof out->strides);
}

/* A view has no layout, but a slice of channels is still fastest to read with them innermost. */
static bool leans_channels_last(const layout_pass *pass, const whet_value *value)
{
    if (value->layout != WHET_LAYOUT_AUTO)
        return value->layout == WHET_LAYOUT_CHANNELS_LAST;
    return pass->images == WHET_LAYOUT_CHANNELS_LAST && value->shape.rank == 4 &&
           value->shape.dim[1] > 1 && value->strides[1] == 1;
}

static whet_layout chosen_layout(const layout_pass *pass, const wh_node *node)
{
    if (node->out[0]->layout != WHET_LAYOUT_AUTO)
        return node->out[0]->layout;
    if (node->op->layout != WH_LAYOUT_FOLLOW)
        return node->op->layout == WH_LAYOUT_IMAGE ? pass->images : WHET_LAYOUT_PLAIN;
    const wh_shape *out = &node->out[0]->shape;
    for (int i = 0; i < node->in_count; i++) {
        const whet_value *in = node->in[i];
        bool is_large =
            !wh_fits_region(node->op) || wh_shape_count(&in->shape) >= wh_shape_count(out);
        if (is_large && in->shape.rank == out->rank && leans_channels_last(pass, in))
            return WHET_LAYOUT_CHANNELS_LAST;
    }
    return WHET_LAYOUT_PLAIN;
}

static void place_kernel(layout_pass *pass, wh_node *node)
{
    wh_accepts accepts = {.any_strides = node->op->collective, .alignment = 1};
    if (wh_has_device_kernel(node->op) && !pass->backend->accepts(node, &accepts)) {
        wh_graph_record(pass->graph,
                        WH_FAIL(WHET_UNSUPPORTED, "%s: this device has no kernel for %s",
                                node->name, node->op->name));
        return;
    }
    whet_layout layout = chosen_layout(pass, node);
    /* Images follow the program's layout even where the kernel does not mind, so that it is the
     * layout under test. */
    bool convert = !accepts.any_strides || node->op->layout == WH_LAYOUT_IMAGE;
    for (int i = 0; convert && i < node->in_count; i++)
        node->in[i] = in_layout(pass, node->in[i], layout, accepts.alignment);
    for (int i = 0; i < node->op->output_count; i++)
        make_dense(node->out[i], layout);
    if (node->op->writes_state)
        place_state_write(node);
}

void wh_assign_layout(whet_graph *graph, const wh_backend *backend, whet_layout layout)
{
    layout_pass pass = {graph, backend, layout,
                        wh_graph_allocate(graph, graph->values.count, sizeof *pass.converted)};
    for (size_t i = 0; i < graph->values.count; i++)
        if (!graph->values.items[i]->producer)
            make_dense(graph->values.items[i], graph->values.items[i]->layout);
    wh_node_list nodes = wh_graph_take_nodes(graph);
    for (size_t i = 0; wh_graph_ok(graph) && i < nodes.count; i++) {
        wh_node *node = nodes.items[i];
        graph->origin = node->name;
        if (node->op->view)
            place_view(&pass, node);
        else
            place_kernel(&pass, node);
        identify(node);
        wh_graph_append(graph, node);
    }
    free(nodes.items);
}
