/* Connected regions of a mask: runs of one class in each row, joined by union-find. */
#include "core/memory.h"

#include <whet/predictor.h>

/* The most in an image. */
enum { MOST_PIXELS = 1 << 28 };

typedef struct pixel_run {
    int start;
    int end;
    uint32_t region;
} pixel_run;

/* A part of a region. The oldest part is the root, and holds the area and the box of all. */
typedef struct part {
    uint32_t parent;
    int32_t class;
    uint32_t area;
    int box[4];
} part;

typedef WH_LIST(part) part_list;

static uint32_t find_root(part *parts, uint32_t index)
{
    while (parts[index].parent != index)
        index = parts[index].parent = parts[parts[index].parent].parent;
    return index;
}

static void absorb(part *root, const part *other)
{
    root->area += other->area;
    for (int i = 0; i < 2; i++) {
        root->box[i] = WH_MIN(root->box[i], other->box[i]);
        root->box[i + 2] = WH_MAX(root->box[i + 2], other->box[i + 2]);
    }
}

static uint32_t unite(part *parts, uint32_t a, uint32_t b)
{
    uint32_t root = WH_MIN(a, b);
    uint32_t other = WH_MAX(a, b);
    if (root != other) {
        absorb(&parts[root], &parts[other]);
        parts[other].parent = root;
    }
    return root;
}

/* `above` are the runs of the row before, from the first that can touch this one. */
static whet_status add_run(part_list *parts, pixel_run *run, int32_t class, int y,
                           const pixel_run *above, const pixel_run *end)
{
    run->region = (uint32_t)parts->count;
    part own = {run->region, class, (uint32_t)(run->end - run->start),
                .box = {run->start, y, run->end, y + 1}};
    for (; above < end && above->start <= run->end; above++) {
        if (parts->items[above->region].class != class)
            continue;
        uint32_t root = find_root(parts->items, above->region);
        run->region = run->region == own.parent ? root : unite(parts->items, run->region, root);
    }
    if (run->region == own.parent)
        return WH_PUSH(*parts, own) ? WHET_OK : WHET_OUT_OF_MEMORY;
    absorb(&parts->items[run->region], &own);
    return WHET_OK;
}

/* `runs` has room for two rows of them. */
static whet_status find_parts(part_list *parts, pixel_run *runs, const int32_t *row, int width,
                              int height)
{
    const pixel_run *above = runs;
    const pixel_run *above_end = runs;
    for (int y = 0; y < height; y++, row += width) {
        pixel_run *first = runs + (y % 2 ? width : 0);
        pixel_run *run = first;
        for (int x = 0; x < width;) {
            int32_t class = row[run->start = x];
            while (x < width && row[x] == class)
                x++;
            run->end = x;
            while (above < above_end && above->end < run->start)
                above++;
            if (class >= 0)
                WH_TRY(add_run(parts, run, class, y, above, above_end));
            run += class >= 0;
        }
        above = first;
        above_end = run;
    }
    return WHET_OK;
}

/* Equal areas stay in the order of their first pixels. */
static int largest_first(const void *left, const void *right)
{
    const part *a = left;
    const part *b = right;
    return a->area != b->area ? (a->area < b->area) - (a->area > b->area)
                              : (a->parent > b->parent) - (a->parent < b->parent);
}

static size_t list_roots(whet_region *regions, size_t capacity, part_list *parts)
{
    size_t count = 0;
    for (size_t i = 0; i < parts->count; i++)
        if (parts->items[i].parent == i)
            parts->items[count++] = parts->items[i];
    if (count && capacity)
        qsort(parts->items, count, sizeof *parts->items, largest_first);
    for (size_t i = 0; i < WH_MIN(count, capacity); i++) {
        const part *root = &parts->items[i];
        regions[i] = (whet_region){(size_t)root->class, root->area,
                                   .box = {root->box[0], root->box[1], root->box[2], root->box[3]}};
    }
    return count;
}

whet_status whet_mask_regions(const int32_t *classes, int width, int height, whet_region *regions,
                              size_t capacity, size_t *count)
{
    WH_NOT_NULL(count);
    *count = 0;
    WH_NOT_NULL(classes);
    WH_REQUIRE(regions || capacity == 0, "the regions are NULL, and their capacity is not 0");
    WH_REQUIRE(width > 0 && height > 0 && (int64_t)width * height <= MOST_PIXELS,
               "the mask is %dx%d; it must have from 1 to %d pixels", width, height, MOST_PIXELS);
    pixel_run *runs;
    WH_NEW(runs, 2 * (size_t)width);
    part_list parts = {0};
    whet_status status = find_parts(&parts, runs, classes, width, height);
    if (status == WHET_OK)
        *count = list_roots(regions, capacity, &parts);
    free(parts.items);
    free(runs);
    return status;
}
