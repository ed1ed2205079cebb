/* Adds host nodes, whose operands are plain f32 at any precision and layout. */
#include "ops/ops.h"

wh_node *wh_emit_on_host(whet_graph *graph, const wh_op *op, const void *attributes, int count,
                         whet_value *const *inputs)
{
    whet_value *plain[WH_MAX_HOST_OPERANDS];
    if (count + op->output_count > WH_MAX_HOST_OPERANDS)
        return WH_GRAPH_FAIL(graph, WHET_UNSUPPORTED, "%s has too many operands", op->name);
    bool keep_f32 = whet_graph_keep_f32(graph, true);
    for (int i = 0; i < count; i++)
        plain[i] = wh_convert(graph, inputs[i], WHET_F32, WHET_LAYOUT_PLAIN);
    whet_graph_keep_f32(graph, keep_f32);
    return wh_emit(graph, op, attributes, count, plain);
}
