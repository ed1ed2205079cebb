/* Heat maps, which hold a number for each part of a model's input. */
#ifndef WH_TASKS_HEAT_H
#define WH_TASKS_HEAT_H

#include "core/affine.h"

/* It covers the input, with as many pixels or fewer. */
typedef struct wh_heat_map {
    const float *values;
    int64_t height;
    int64_t width;
} wh_heat_map;

/* Gives each pixel in the map's source window the heat where the map puts it, interpolated
 * bilinearly. One that the input does not show gets 0. */
void wh_unwarp_heat(float *out, const wh_heat_map *heat, const wh_affine *map);

#endif
