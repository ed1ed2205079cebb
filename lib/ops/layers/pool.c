/* Maximum and average pooling, and their gradients. */
#include "ops/ops.h"

/* A maximum's gradient is routed by the tap that won, which is kept in one byte. */
enum { MAX_TAPS = 256 };

#define POOL_OP(label, outputs, infer_rule) \
    .name = (label), .attribute_size = sizeof(wh_window), .output_count = (outputs), \
    .infer = (infer_rule), .layout = WH_LAYOUT_IMAGE

static whet_status infer_pool(wh_node *node)
{
    const wh_window *window = node->attributes;
    for (int axis = 0; axis < 2; axis++)
        WH_REQUIRE(window->size[axis] > WH_MAX(window->before[axis], window->after[axis]),
                   "a window of size %d must be larger than its padding", window->size[axis]);
    WH_TRY(wh_infer_window(node, whet_value_size(node->in[0], 1),
                           (int64_t[]){window->size[0], window->size[1]}));
    if (node->op->output_count == 2) {
        node->out[1]->shape = node->out[0]->shape;
        node->out[1]->dtype = WHET_U8;
    }
    return WHET_OK;
}

static whet_status infer_gradient(wh_node *node)
{
    const wh_window *window = node->attributes;
    const wh_shape *dy = &node->in[0]->shape;
    node->out[0]->shape = WH_SHAPE(dy->dim[0], dy->dim[1], window->input[0], window->input[1]);
    return WHET_OK;
}

static const wh_op max_backward = {POOL_OP("max_pool_gradient", 1, infer_gradient),
                                   .code = WH_OP_MAX_POOL_GRADIENT};

static void average_backward_gradient(whet_graph *graph, const wh_node *node, whet_value *dy,
                                      whet_value **dx)
{
    dx[0] = WH_APPLY(graph, &wh_op_average_pool, node->attributes, dy);
}

static const wh_op average_backward = {POOL_OP("average_pool_gradient", 1, infer_gradient),
                                       .code = WH_OP_AVERAGE_POOL_GRADIENT,
                                       .gradient = average_backward_gradient};

/* That is the gradient of a strided pool of one pixel. */
whet_value *wh_insert_zeros(whet_graph *graph, whet_value *x, const int *stride, const int *sizes)
{
    wh_window window = {
        {1, 1}, {stride[0], stride[1]}, {1, 1}, .input = {sizes[0], sizes[1]}, .groups = 1};
    return WH_APPLY(graph, &average_backward, &window, x);
}

static void pool_gradient(whet_graph *graph, const wh_node *node, whet_value *dy, whet_value **dx)
{
    wh_window window = *(const wh_window *)node->attributes;
    window.input[0] = (int)node->in[0]->shape.dim[2];
    window.input[1] = (int)node->in[0]->shape.dim[3];
    if (node->op->output_count == 2)
        dx[0] = WH_APPLY(graph, &max_backward, &window, dy, node->out[1]);
    else
        dx[0] = WH_APPLY(graph, &average_backward, &window, dy);
}

/* The same kernel as max_pool, with the winning taps as a second output. */
static const wh_op max_pool_with_taps = {POOL_OP("max_pool", 2, infer_pool), .code = WH_OP_MAX_POOL,
                                         .gradient = pool_gradient};

static bool lower_max_pool(whet_graph *graph, const wh_node *node, whet_value **out)
{
    if (!node->in[0]->needs_gradient)
        return false;
    out[0] = WH_APPLY(graph, &max_pool_with_taps, node->attributes, node->in[0]);
    return true;
}

const wh_op wh_op_max_pool = {POOL_OP("max_pool", 1, infer_pool), .code = WH_OP_MAX_POOL,
                              .lower = lower_max_pool};
const wh_op wh_op_average_pool = {POOL_OP("average_pool", 1, infer_pool),
                                  .code = WH_OP_AVERAGE_POOL, .gradient = pool_gradient};

whet_value *whet_op_max_pool(whet_graph *graph, whet_value *x, const whet_window *window)
{
    wh_window checked;
    if (!wh_read_window(graph, window, &checked))
        return NULL;
    if (checked.size[0] * checked.size[1] > MAX_TAPS)
        return WH_GRAPH_FAIL(graph, WHET_UNSUPPORTED,
                             "max_pool: a window of %dx%d is over the limit of %d elements; "
                             "a reduction by max covers whole axes",
                             checked.size[0], checked.size[1], MAX_TAPS);
    return WH_APPLY(graph, &wh_op_max_pool, &checked, x);
}

whet_value *whet_op_average_pool(whet_graph *graph, whet_value *x, const whet_window *window)
{
    wh_window checked;
    if (!wh_read_window(graph, window, &checked))
        return NULL;
    if (checked.dilation[0] > 1 || checked.dilation[1] > 1)
        return WH_GRAPH_FAIL(graph, WHET_UNSUPPORTED, "average_pool takes no dilation");
    return WH_APPLY(graph, &wh_op_average_pool, &checked, x);
}
