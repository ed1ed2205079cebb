/* Checking a sliding window, and the size of what it gives. */
#include "ops/ops.h"

/* Small enough that no position overflows an int. */
enum { MAX_WINDOW_FIELD = 1 << 14 };

void whet_window_init(whet_window *window, size_t struct_size, int size, int stride, int padding)
{
    whet_window square = {.size = {size, size},
                          .stride = {stride, stride},
                          .dilation = {1, 1},
                          .pad_before = {padding, padding},
                          .pad_after = {padding, padding},
                          .groups = 1};
    wh_sized_write(window, struct_size, &square, sizeof square);
}

static whet_status copy_pair(int *to, const int *from, int least, const char *field)
{
    for (int axis = 0; axis < 2; axis++) {
        WH_REQUIRE(from[axis] >= least && from[axis] <= MAX_WINDOW_FIELD,
                   "a window's %s is %d; it must be from %d to %d", field, from[axis], least,
                   MAX_WINDOW_FIELD);
        to[axis] = from[axis];
    }
    return WHET_OK;
}

static whet_status read_window(const whet_window *callers, wh_window *window)
{
    whet_window given;
    whet_window_init(&given, sizeof given, 1, 1, 0);
    WH_TRY(wh_sized_read(&given, sizeof given, callers, "whet_window"));
    *window = (wh_window){
        .groups = given.groups, .ceil_mode = given.ceil_mode, .count_padding = given.count_padding};
    WH_REQUIRE(given.groups > 0, "a window has %d groups; it needs at least 1", given.groups);
    WH_TRY(copy_pair(window->size, given.size, 0, "size"));
    WH_TRY(copy_pair(window->stride, given.stride, 1, "stride"));
    WH_TRY(copy_pair(window->dilation, given.dilation, 1, "dilation"));
    WH_TRY(copy_pair(window->before, given.pad_before, 0, "padding"));
    return copy_pair(window->after, given.pad_after, 0, "padding");
}

bool wh_read_window(whet_graph *graph, const whet_window *given, wh_window *window)
{
    wh_graph_record(graph, read_window(given, window));
    return wh_graph_ok(graph);
}

whet_status wh_infer_window(wh_node *node, int64_t channels, const int64_t *size)
{
    const wh_window *window = node->attributes;
    const wh_shape *in = &node->in[0]->shape;
    /* A quantized graph gives bytes to its convolutions, and to the maximum pools between. */
    if (!node->op->integer && !(node->op->code == WH_OP_MAX_POOL && node->in[0]->dtype == WHET_U8))
        WH_TRY(wh_require_floats(node));
    WH_REQUIRE(in->rank == 4, "the input has shape %s, and must be [N, C, H, W]", wh_show(in).text);
    wh_shape out = WH_SHAPE(in->dim[0], channels, WHET_UNKNOWN, WHET_UNKNOWN);
    for (int axis = 0; axis < 2; axis++) {
        int64_t length = in->dim[2 + axis];
        if (length == WHET_UNKNOWN)
            continue;
        int64_t reach = (size[axis] - 1) * window->dilation[axis] + 1;
        int64_t slack = length + window->before[axis] + window->after[axis] - reach;
        int64_t stride = window->stride[axis];
        if (window->ceil_mode)
            slack += stride - 1;
        WH_REQUIRE(slack >= 0, "the input %s is too small for a window that spans %lld",
                   wh_show(in).text, (long long)reach);
        int64_t last = slack / stride;
        /* Rounding up never adds a window that starts in the padding after the input. */
        if (window->ceil_mode && last * stride >= length + window->before[axis])
            last--;
        out.dim[2 + axis] = last + 1;
    }
    node->out[0]->shape = out;
    return WHET_OK;
}
