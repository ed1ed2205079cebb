/* Lists a backbone's feature maps, and reads them for a head. */
#include "backbone.h"

#include <string.h>

void wh_add_map(wh_backbone *backbone, const wh_feature_map *map)
{
    if (backbone->count == WH_MAX_FEATURE_MAPS)
        memmove(backbone->maps, backbone->maps + 1,
                (size_t)--backbone->count * sizeof *backbone->maps);
    backbone->maps[backbone->count++] = *map;
}

void wh_offer_map(wh_backbone *backbone, const char *name, whet_value *x, int stride)
{
    wh_feature_map map = {
        wh_make_name("%s", name), {stride, stride}, whet_value_size(x, 1), .value = x};
    wh_add_map(backbone, &map);
}

const wh_feature_map *wh_map_from_end(const wh_backbone *backbone, int place)
{
    return place < backbone->count ? &backbone->maps[backbone->count - 1 - place] : NULL;
}

whet_value *wh_read_map(whet_graph *graph, const wh_feature_map *map)
{
    if (!map->patches)
        return map->value;
    whet_value *x = whet_op_slice(graph, map->value, 1, map->extra_tokens, -1);
    x = whet_op_transpose(graph, x, 3, (int[]){0, 2, 1});
    return whet_op_reshape_like(graph, x, map->patches);
}
