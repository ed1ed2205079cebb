/* Moves a heat map from a model's input back out to its image. */
#include "tasks/heat.h"

#include "tasks/mask.h"

static bool is_shown(double position, const wh_axis_map *axis)
{
    return position >= 0 && position <= axis->size;
}

void wh_unwarp_heat(float *out, const wh_heat_map *heat, const wh_affine *map)
{
    for (int row = map->y.start; row < map->y.start + map->y.length; row++) {
        double down = wh_axis_apply(&map->y, row + 0.5);
        wh_between y = wh_locate(down, map->y.size, heat->height);
        for (int column = map->x.start; column < map->x.start + map->x.length; column++) {
            double across = wh_axis_apply(&map->x, column + 0.5);
            wh_between x = wh_locate(across, map->x.size, heat->width);
            *out++ = is_shown(down, &map->y) && is_shown(across, &map->x)
                         ? wh_interpolate(heat->values, heat->width, y, x)
                         : 0;
        }
    }
}
