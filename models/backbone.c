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
        wh_make_name("%s", name), {stride, stride}, whet_value_size(x, 1), x, NULL};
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
    int64_t height = whet_value_size(map->patches, 2);
    int64_t width = whet_value_size(map->patches, 3);
    /* A class token, and any others that stand for no patch, come first. */
    int64_t first = whet_value_size(map->value, 1) - height * width;
    whet_value *x = whet_op_slice(graph, map->value, 1, first, -1);
    x = whet_op_reshape(graph, x, 4, (int64_t[]){0, height, width, map->channels});
    return whet_op_transpose(graph, x, 4, (int[]){0, 3, 1, 2});
}
