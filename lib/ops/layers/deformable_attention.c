/* Multi-scale deformable attention (Zhu et al., 2021), as one weighted sum over the four pixels
 * around every point on every level. */
#include "ops/ops.h"

enum { TOKENS, GRID, WEIGHTS, MAPS = WH_DEFORMABLE_MAPS };
enum { CORNERS = 4 };

static whet_status infer(wh_node *node)
{
    const wh_deformable *how = node->attributes;
    const wh_shape *tokens = &node->in[TOKENS]->shape;
    const wh_shape *grid = &node->in[GRID]->shape;
    const wh_shape *weights = &node->in[WEIGHTS]->shape;
    int64_t points = 0;
    int64_t positions = 0;
    for (int i = MAPS; i < node->in_count; i++) {
        const wh_shape *map = &node->in[i]->shape;
        WH_REQUIRE(map->rank == 4, "the map %s must be [N, C, H, W]", wh_show(map).text);
        points += how->points[i - MAPS];
        positions = WH_MIN(positions, WH_MIN(map->dim[2], map->dim[3])) < 0
                        ? WHET_UNKNOWN
                        : positions + map->dim[2] * map->dim[3];
    }
    bool fits = tokens->rank == 3 && grid->rank == 5 && weights->rank == 4 && grid->dim[2] > 0 &&
                grid->dim[3] == points && grid->dim[4] == 2 &&
                wh_sizes_agree(tokens->dim[0], grid->dim[0]) &&
                wh_sizes_agree(tokens->dim[1], positions) && tokens->dim[2] > 0 &&
                tokens->dim[2] % grid->dim[2] == 0;
    for (int axis = 0; fits && axis < 4; axis++)
        fits = wh_sizes_agree(grid->dim[axis], weights->dim[axis]);
    WH_REQUIRE(fits,
               "the tokens %s must be [N, all maps' positions, heads * size], the grid %s [N, "
               "queries, heads, %lld, 2], and the weights %s the same without the last axis",
               wh_show(tokens).text, wh_show(grid).text, (long long)points, wh_show(weights).text);
    node->out[0]->shape = WH_SHAPE(tokens->dim[0], grid->dim[1], tokens->dim[2]);
    return wh_require_floats(node);
}

static whet_value *listed(whet_graph *graph, const float *numbers, wh_shape shape)
{
    whet_tensor tensor = wh_tensor_over(numbers, WHET_F32, &shape);
    return whet_graph_constant(graph, &tensor);
}

/* Each is [N, queries, heads, points, corners]. */
typedef struct taps {
    whet_value *places;
    whet_value *weights;
    whet_value *is_inside;
} taps;

/* `sizes` has the length of each point's map, across for axis 0 and down for axis 1. */
static taps taps_along(whet_graph *graph, whet_value *grid, int axis, const float *sizes)
{
    static const float steps[2][CORNERS] = {{0, 1, 0, 1}, {0, 0, 1, 1}};
    wh_shape all = grid->shape;
    all.dim[4] = CORNERS;
    whet_value *half = wh_number(graph, 0.5);
    whet_value *one = wh_number(graph, 1);
    whet_value *size = listed(graph, sizes, WH_SHAPE(all.dim[3], 1));
    whet_value *step = listed(graph, steps[axis], WH_SHAPE(CORNERS));
    whet_value *last = WH_MAP(graph, subtract, size, one);
    whet_value *at = wh_broadcast(graph, wh_slice(graph, grid, 4, axis, 1), all);
    at = WH_MAP(graph, multiply, WH_MAP(graph, add, WH_MAP(graph, multiply, at, size), last), half);
    whet_value *base = WH_MAP(graph, floor, at);
    whet_value *past = WH_MAP(graph, subtract, at, base);
    taps found = {WH_MAP(graph, add, base, step),
                  WH_MAP(graph, select, step, past, WH_MAP(graph, subtract, one, past)), NULL};
    found.is_inside =
        WH_MAP(graph, multiply, WH_MAP(graph, less, wh_number(graph, -1), found.places),
               WH_MAP(graph, less, found.places, size));
    return found;
}

static bool lower(whet_graph *graph, const wh_node *node, whet_value **out)
{
    const wh_deformable *how = node->attributes;
    float sizes[2][WH_MAX_DEFORMABLE_POINTS];
    float starts[WH_MAX_DEFORMABLE_POINTS];
    int64_t points = 0;
    int64_t positions = 0;
    for (int i = MAPS; i < node->in_count; i++) {
        const int64_t *map = node->in[i]->shape.dim;
        for (int j = 0; j < how->points[i - MAPS]; j++, points++) {
            sizes[0][points] = (float)map[3];
            sizes[1][points] = (float)map[2];
            starts[points] = (float)positions;
        }
        positions += map[2] * map[3];
    }
    const int64_t *dim = node->in[GRID]->shape.dim;
    int64_t heads = dim[2];
    bool keep_f32 = whet_graph_keep_f32(graph, true);
    whet_value *shares =
        wh_reshape(graph, node->in[WEIGHTS], WH_SHAPE(dim[0], dim[1], heads, points, 1));
    taps across = taps_along(graph, node->in[GRID], 0, sizes[0]);
    taps down = taps_along(graph, node->in[GRID], 1, sizes[1]);
    whet_value *places =
        WH_MAP(graph, multiply, down.places, listed(graph, sizes[0], WH_SHAPE(points, 1)));
    places = WH_MAP(graph, add, WH_MAP(graph, add, places, across.places),
                    listed(graph, starts, WH_SHAPE(points, 1)));
    /* A row is one head's part of a token. */
    places = WH_MAP(graph, add, WH_MAP(graph, multiply, places, wh_number(graph, (double)heads)),
                    wh_positions(graph, heads, 2, 5));
    places = WH_MAP(graph, select, WH_MAP(graph, multiply, across.is_inside, down.is_inside),
                    places, wh_number(graph, -1));
    shares = WH_MAP(graph, multiply, WH_MAP(graph, multiply, across.weights, down.weights), shares);
    whet_graph_keep_f32(graph, keep_f32);
    wh_shape by_row = WH_SHAPE(dim[0], dim[1] * heads, points * CORNERS);
    whet_value *rows =
        wh_reshape(graph, node->in[TOKENS],
                   WH_SHAPE(dim[0], positions * heads, node->out[0]->shape.dim[2] / heads));
    places = wh_reshape(graph, places, by_row);
    out[0] =
        wh_reshape(graph, wh_gather_sum(graph, rows, places, wh_reshape(graph, shares, by_row)),
                   node->out[0]->shape);
    return true;
}

const wh_op wh_op_deformable_attention = {
    .name = "deformable_attention",
    .attribute_size = sizeof(wh_deformable),
    .output_count = 1,
    .infer = infer,
    .lower = lower,
};

whet_value *whet_op_deformable_attention(whet_graph *graph, whet_value *tokens, whet_value *grid,
                                         whet_value *weights, int levels, whet_value *const *maps,
                                         const int *points)
{
    whet_value *in[MAPS + WH_MAX_DEFORMABLE_LEVELS] = {tokens, grid, weights};
    wh_deformable how = {0};
    bool fits = maps && points && levels > 0 && levels <= WH_MAX_DEFORMABLE_LEVELS;
    for (int i = 0, left = WH_MAX_DEFORMABLE_POINTS; fits && i < levels; i++) {
        in[MAPS + i] = maps[i];
        how.points[i] = points[i];
        fits = points[i] > 0 && (left -= points[i]) >= 0;
    }
    if (!fits)
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT,
                             "deformable_attention needs 1 to %d maps, each with a point or more, "
                             "and at most %d points in all",
                             WH_MAX_DEFORMABLE_LEVELS, WH_MAX_DEFORMABLE_POINTS);
    return wh_first_output(wh_emit(graph, &wh_op_deformable_attention, &how, MAPS + levels, in));
}
