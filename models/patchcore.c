/* The head that finds anomalies: each patch's distance from the nearest in a memory bank of good
 * ones, as in PatchCore (Roth et al., 2022) and AnomalyDINO (Damm et al., 2025). Features have a
 * length of 1, so one matrix product gives all their cosines. */
#include "heads.h"

#include <math.h>
#include <stdlib.h>

/* Finer maps see too little of the part, and coarser ones know too much of ImageNet. */
enum { GRID_STRIDE = 16 };

static whet_value *filled(whet_graph *graph, int64_t count, float value)
{
    float *numbers = malloc((size_t)count * sizeof *numbers);
    for (int64_t i = 0; numbers && i < count; i++)
        numbers[i] = value;
    whet_value *constant = wh_numbers_along(graph, numbers, count, 0, 1);
    free(numbers);
    return constant;
}

/* Gives each token a mean of 0 and a length of 1. */
static whet_value *unit_tokens(whet_graph *graph, whet_value *rows, int64_t channels)
{
    return whet_op_layer_norm(graph, rows, filled(graph, channels, 1 / sqrtf((float)channels)),
                              filled(graph, channels, 0), 1e-8F);
}

static whet_value *resize_like(whet_graph *graph, whet_value *x, whet_value *like)
{
    whet_resizing how;
    whet_resizing_init(&how, sizeof how);
    how.like = like;
    return whet_op_resize(graph, x, &how);
}

/* The last tokens tell shapes apart, and early ones textures. They share one space, so they add. */
static whet_value *token_features(whet_graph *graph, const wh_feature_map *map)
{
    whet_value *x = unit_tokens(graph, map->value, map->channels);
    if (map->early_tokens)
        x = whet_op_add(graph, x, unit_tokens(graph, map->early_tokens, map->channels));
    x = whet_op_slice(graph, x, 1, map->extra_tokens, -1);
    return map->early_tokens ? unit_tokens(graph, x, map->channels) : x;
}

/* Rows of a convolutional map, with this length. They are not centred, since 0 means that a feature
 * is absent. Dividing by the largest first keeps their squares within fp16. */
static whet_value *unit_rows(whet_graph *graph, whet_value *map, double length)
{
    const int last[] = {2};
    whet_value *x = wh_as_rows(graph, map);
    whet_value *largest = whet_op_max(graph, whet_op_abs(graph, x), 1, last, true);
    x = whet_op_divide(graph, x, wh_plus(graph, largest, 1e-4));
    whet_value *squares = whet_op_sum(graph, whet_op_multiply(graph, x, x), 1, last, true);
    return whet_op_divide(graph, wh_times(graph, x, length),
                          whet_op_sqrt(graph, wh_plus(graph, squares, 1e-4)));
}

/* A map alone, or beside the one before it, which is shrunk to its grid. */
static whet_value *map_features(whet_graph *graph, const wh_feature_map *map,
                                const wh_feature_map *finer)
{
    if (!finer)
        return unit_rows(graph, map->value, 1);
    whet_value *shrunk = resize_like(graph, wh_read_map(graph, finer), map->value);
    return wh_joined(graph, unit_rows(graph, shrunk, sqrt(0.5)),
                     unit_rows(graph, map->value, sqrt(0.5)));
}

wh_patch_outputs wh_patchcore_head(whet_graph *graph, const wh_backbone *backbone,
                                   whet_value *image)
{
    int place = 0;
    while (place + 1 < backbone->count && backbone->maps[place].stride[0] < GRID_STRIDE)
        place++;
    const wh_feature_map *map = &backbone->maps[place];
    const wh_feature_map *finer = place > 0 && !map->patches ? map - 1 : NULL;
    whet_value *patches =
        map->patches ? token_features(graph, map) : map_features(graph, map, finer);
    int64_t shape[] = {WH_MEMORY_ROWS, map->channels + (finer ? finer->channels : 0)};
    whet_value *bank = whet_graph_parameter(graph, WH_MEMORY_BANK, WHET_INIT_UNIFORM, 2, shape);
    whet_value *cosine =
        whet_op_max(graph, whet_op_linear(graph, patches, bank, NULL), 1, (int[]){2}, false);
    /* Half the distance between the two vectors, and so from 0 to 1. */
    whet_value *distance = whet_op_sqrt(
        graph, whet_op_clamp(graph, wh_plus(graph, wh_times(graph, cosine, -0.5), 0.5), 0, 1));
    whet_value *grid = whet_op_slice(graph, map->patches ? map->patches : map->value, 1, 0, 1);
    return (wh_patch_outputs){
        resize_like(graph, whet_op_reshape_like(graph, distance, grid), image),
        whet_op_max(graph, distance, 1, (int[]){1}, false), patches};
}
