/* Draws the point that a training tile must hold. */
#include "data/loader/focus.h"

#include "core/random.h"

#include <string.h>

enum { WHETHER, OBJECT, ACROSS, DOWN, CLASS_RANKS, PIXELS };

/* Most rows of an inspected image are one run. */
static int run_length(const uint16_t *values, int most)
{
    if (memcmp(values, values + 1, (size_t)(most - 1) * sizeof *values) == 0)
        return most;
    int length = 1;
    while (values[length] == values[0])
        length++;
    return length;
}

/* One pass of reservoir sampling. Each class has a random rank, and the lowest met so far is the
 * chosen one. A run of it replaces the point with odds of its share of the class's pixels so far.
 */
static void draw_from_mask(wh_point *point, const whet_image *mask, uint64_t key)
{
    uint64_t lowest = UINT64_MAX;
    double pixels = 0;
    uint64_t draws = 0;
    for (int y = 0; y < mask->height; y++) {
        const uint16_t *row = (const uint16_t *)mask->data + (ptrdiff_t)y * mask->width;
        for (int x = 0, length; x < mask->width; x += length) {
            length = run_length(row + x, mask->width - x);
            uint64_t rank = wh_mix(wh_mix(key, CLASS_RANKS), row[x]);
            if (row[x] == WH_IGNORED || rank > lowest)
                continue;
            pixels = (rank < lowest ? 0 : pixels) + length;
            lowest = rank;
            double place = wh_uniform(wh_mix(key, PIXELS), draws++) * pixels;
            if (place < length)
                *point = (wh_point){x + place, y};
        }
    }
}

wh_point wh_draw_focus(const wh_annotation *annotation, const wh_point *size, uint64_t key)
{
    wh_point point = {wh_uniform(key, ACROSS) * size->x, wh_uniform(key, DOWN) * size->y};
    if (annotation->mask) {
        draw_from_mask(&point, annotation->mask, key);
    } else if (annotation->object_count && wh_uniform(key, WHETHER) < 0.75) {
        const float *box = annotation->objects[wh_mix(key, OBJECT) % annotation->object_count].box;
        point = (wh_point){(box[0] + box[2]) / 2, (box[1] + box[3]) / 2};
    }
    return point;
}
