/* The public builder's inputs, weights, constants and outputs. */
#include "core/random.h"
#include "graph/graph.h"

static whet_status check_declaration(const whet_graph *graph, wh_value_kind kind, const char *name,
                                     int rank, const int64_t *dims)
{
    WH_REQUIRE(name && *name, "an input, parameter or buffer needs a name");
    bool taken = wh_find_weight(graph, name) != NULL;
    for (size_t i = 0; i < graph->inputs.count; i++)
        taken |= strcmp(graph->inputs.items[i]->name, name) == 0;
    WH_REQUIRE(!taken, "the name '%s' is used twice", name);
    WH_REQUIRE(rank >= 0 && rank <= WHET_MAX_RANK, "'%s' has rank %d; it must be 0 to %d", name,
               rank, WHET_MAX_RANK);
    WH_REQUIRE(dims || rank == 0, "the shape of '%s' is NULL", name);
    wh_shape shape = wh_shape_make(rank, dims);
    for (int axis = 0; axis < rank; axis++)
        WH_REQUIRE(
            (dims[axis] > 0 && dims[axis] <= WH_MAX_ELEMENTS) ||
                (kind == WH_INPUT && dims[axis] == WHET_UNKNOWN),
            "'%s' has shape %s; dimensions run from 1 to %d, and only an input's may be unknown",
            name, wh_show(&shape).text, WH_MAX_ELEMENTS);
    return WHET_OK;
}

static whet_value *declare(whet_graph *graph, wh_value_kind kind, const char *name,
                           whet_dtype dtype, int rank, const int64_t *dims)
{
    if (wh_graph_ok(graph))
        wh_graph_record(graph, check_declaration(graph, kind, name, rank, dims));
    if (!wh_graph_ok(graph))
        return NULL;
    if (dtype != WHET_F32 && dtype != WHET_I32)
        return WH_GRAPH_FAIL(graph, WHET_UNSUPPORTED, "'%s' must be declared f32 or i32", name);
    wh_shape shape = wh_shape_make(rank, dims);
    return wh_leaf(graph, kind, name, dtype, &shape);
}

static whet_value *declare_weight(whet_graph *graph, wh_value_kind kind, const char *name,
                                  whet_init init, int rank, const int64_t *dims)
{
    whet_value *value = declare(graph, kind, name, WHET_F32, rank, dims);
    if (!value)
        return NULL;
    if ((unsigned)init > WHET_INIT_UNIFORM)
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT, "'%s' has the unknown initialiser %d",
                             name, (int)init);
    value->init = init;
    return value;
}

whet_value *whet_graph_input(whet_graph *graph, const char *name, whet_dtype dtype, int rank,
                             const int64_t *shape)
{
    return declare(graph, WH_INPUT, name, dtype, rank, shape);
}

whet_value *whet_graph_parameter(whet_graph *graph, const char *name, whet_init init, int rank,
                                 const int64_t *shape)
{
    return declare_weight(graph, WH_PARAMETER, name, init, rank, shape);
}

whet_value *whet_graph_buffer(whet_graph *graph, const char *name, whet_init init, int rank,
                              const int64_t *shape)
{
    return declare_weight(graph, WH_BUFFER, name, init, rank, shape);
}

static whet_status copy_constant(wh_blob **out, const whet_tensor *tensor)
{
    WH_REQUIRE(tensor && tensor->data, "a constant's tensor or data is NULL");
    WH_TRY(wh_tensor_validate(tensor, "a constant"));
    WH_REQUIRE((tensor->dtype == WHET_F32 || tensor->dtype == WHET_I32) &&
                   tensor->memory == WHET_MEMORY_HOST &&
                   wh_tensor_layout(tensor) == WHET_LAYOUT_PLAIN,
               "a constant must be a plain f32 or i32 tensor in host memory");
    wh_shape shape = wh_tensor_shape(tensor);
    wh_blob *blob = wh_blob_create(tensor->dtype, &shape);
    if (!blob)
        return WHET_OUT_OF_MEMORY;
    size_t size = wh_bytes(blob->dtype, &shape);
    memcpy(blob->data, tensor->data, size);
    /* Known by content, so that every program shares one copy of each small number. */
    blob->identity = wh_hash(wh_hash(blob->dtype, shape.dim, sizeof shape.dim), blob->data, size);
    *out = blob;
    return WHET_OK;
}

whet_value *whet_graph_constant(whet_graph *graph, const whet_tensor *tensor)
{
    wh_blob *blob = NULL;
    if (wh_graph_ok(graph))
        wh_graph_record(graph, copy_constant(&blob, tensor));
    whet_value *value = blob ? wh_constant(graph, blob) : NULL;
    wh_blob_release(blob);
    return value;
}

whet_value *whet_graph_scalar(whet_graph *graph, float number)
{
    return whet_graph_constant(graph, &(whet_tensor){.data = &number, .dtype = WHET_F32});
}

static whet_status add_output(whet_graph *graph, const char *name, whet_value *value)
{
    WH_REQUIRE(name && *name, "an output needs a name");
    WH_REQUIRE(value && value->graph == graph, "the output '%s' is NULL, or from another graph",
               name);
    WH_REQUIRE(!wh_find_output(graph, name), "two outputs are named '%s'", name);
    wh_named_value output = {wh_pool_text(&graph->pool, name), value};
    return output.name && WH_PUSH(graph->outputs, output) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

bool whet_graph_keep_f32(whet_graph *graph, bool on)
{
    bool was_on = graph && graph->keep_f32;
    if (graph)
        graph->keep_f32 = on;
    return was_on;
}

void whet_graph_output(whet_graph *graph, const char *name, whet_value *value)
{
    if (wh_graph_ok(graph))
        wh_graph_record(graph, add_output(graph, name, value));
}

int64_t whet_value_size(const whet_value *value, int axis)
{
    if (!value || axis < -value->shape.rank || axis >= value->shape.rank)
        return 0;
    return value->shape.dim[axis < 0 ? axis + value->shape.rank : axis];
}
