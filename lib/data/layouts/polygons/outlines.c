/* Reads polygons, and COCO's two forms of run-length encoding. */
#include "data/layouts/polygons/outlines.h"

/* Far outside any image, and far from overflowing a float. */
static const double largest_coordinate = 1e9;

typedef WH_LIST(uint32_t) run_list;

whet_status wh_collect_polygon(wh_collection *all, float *box, const float *points, size_t count)
{
    if (count % 2 || count > UINT32_MAX)
        return WH_FAIL(WHET_BAD_FILE, "a polygon has %zu numbers; each corner needs an x and a y",
                       count);
    for (size_t i = 0; i < count; i++)
        wh_grow_box(box, i, points[i]);
    /* Fewer than three corners enclose nothing. */
    if (count < 6 || !all->wants_outlines)
        return WHET_OK;
    wh_outline polygon = {
        wh_pool_copy(&all->reading->dataset->pool, points, count * sizeof *points),
        .count = (uint32_t)count};
    return polygon.points && WH_PUSH(all->outlines, polygon) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

/* Some tools put numbers in quotes. */
static whet_status read_number(double *number, const wh_json_span *value)
{
    int quotes = *value->start == '"';
    const char *end = wh_read_number(number, value->start + quotes);
    if (end && end >= value->end - quotes && fabs(*number) <= largest_coordinate)
        return WHET_OK;
    return WH_FAIL(WHET_BAD_FILE, "'%.*s' is not a number of pixels",
                   (int)WH_MIN(value->end - value->start, 40), value->start);
}

whet_status wh_read_coordinates(wh_collection *all, wh_json_outline *json, const wh_json_span *list)
{
    for (wh_json_span element = {0};;) {
        double number;
        WH_TRY(wh_json_next(json, list, &element));
        if (!element.start)
            return WHET_OK;
        WH_TRY(read_number(&number, &element));
        if (!WH_PUSH(all->numbers, (float)number))
            return WHET_OUT_OF_MEMORY;
    }
}

static whet_status add_run(run_list *runs, double length)
{
    if (length < 0 || length > WH_MAX_IMAGE_PIXELS || length != floor(length))
        return WH_FAIL(WHET_BAD_FILE, "the RLE has a run of %g pixels", length);
    return WH_PUSH(*runs, (uint32_t)length) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static whet_status read_plain_runs(run_list *runs, wh_json_outline *json, const wh_json_span *list)
{
    for (wh_json_span element = {0};;) {
        double length;
        WH_TRY(wh_json_next(json, list, &element));
        if (!element.start)
            return WHET_OK;
        WH_TRY(read_number(&length, &element));
        WH_TRY(add_run(runs, length));
    }
}

/* Like signed LEB128, with five bits and a continuation bit in each character from '0' on. From the
 * fourth on, a number is the difference from the run two before. */
static whet_status read_compressed_runs(run_list *runs, const char *text)
{
    while (*text) {
        int64_t length = 0;
        int code = 0x20;
        int shift = 0;
        for (; code & 0x20; shift += 5) {
            code = *text++ - '0';
            if (code < 0 || code > 0x3f || shift > 30)
                return WH_FAIL(WHET_BAD_FILE, "the text of the RLE's 'counts' is damaged");
            length |= (int64_t)(code & 0x1f) << shift;
        }
        length -= code & 0x10 ? (int64_t)1 << shift : 0;
        length += runs->count > 2 ? runs->items[runs->count - 2] : 0;
        WH_TRY(add_run(runs, (double)length));
    }
    return WHET_OK;
}

static whet_status read_runs(run_list *runs, wh_json_outline *json, const wh_json_span *counts)
{
    if (*counts->start != '"')
        return read_plain_runs(runs, json, counts);
    json_t *text;
    WH_TRY(wh_json_read(&text, json, counts));
    whet_status status = read_compressed_runs(runs, json_string_value(text));
    json_decref(text);
    return status;
}

static whet_status collect_runs(wh_collection *all, float *box, const run_list *runs, int width,
                                int height)
{
    int64_t end = 0;
    for (size_t i = 0; i < runs->count; i++) {
        int64_t columns[2] = {end / height, (end + runs->items[i] - 1) / height};
        int64_t top = end % height;
        end += runs->items[i];
        if (i % 2 == 0 || runs->items[i] == 0)
            continue;
        bool wraps = columns[0] != columns[1];
        wh_grow_box(box, 0, (double)columns[0]);
        wh_grow_box(box, 0, (double)(columns[1] + 1));
        wh_grow_box(box, 1, wraps ? 0 : (double)top);
        wh_grow_box(box, 1, wraps ? height : (double)(top + runs->items[i]));
    }
    if (end != (int64_t)width * height || runs->count > UINT32_MAX)
        return WH_FAIL(WHET_BAD_FILE, "the RLE's runs add up to %lld pixels, and its size is %dx%d",
                       (long long)end, width, height);
    wh_outline rle = {.runs = wh_pool_copy(&all->reading->dataset->pool, runs->items,
                                           runs->count * sizeof *runs->items),
                      .count = (uint32_t)runs->count,
                      .size = {width, height}};
    return rle.runs && WH_PUSH(all->outlines, rle) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static whet_status read_rle(wh_collection *all, float *box, wh_json_outline *json,
                            const char *start)
{
    enum { SIZE, COUNTS, PARTS };
    static const char *const keys[PARTS] = {"size", "counts"};
    wh_json_span parts[PARTS];
    WH_TRY(wh_json_members(json, start, keys, PARTS, parts));
    all->numbers.count = 0;
    if (parts[SIZE].start)
        WH_TRY(wh_read_coordinates(all, json, &parts[SIZE]));
    const float *size = all->numbers.items;
    if (all->numbers.count != 2 || !parts[COUNTS].start || size[0] < 1 || size[1] < 1)
        return WH_FAIL(WHET_BAD_FILE, "an RLE needs 'counts', and a 'size' of height and width");
    run_list runs = {0};
    whet_status status = read_runs(&runs, json, &parts[COUNTS]);
    if (status == WHET_OK)
        status = collect_runs(all, box, &runs, (int)size[1], (int)size[0]);
    free(runs.items);
    return status;
}

static whet_status read_polygon(wh_collection *all, float *box, wh_json_outline *json,
                                const wh_json_span *list)
{
    all->numbers.count = 0;
    WH_TRY(wh_read_coordinates(all, json, list));
    return wh_collect_polygon(all, box, all->numbers.items, all->numbers.count);
}

whet_status wh_read_segmentation(wh_collection *all, float *box, wh_json_outline *json,
                                 const wh_json_span *value)
{
    if (*value->start == '{')
        return read_rle(all, box, json, value->start);
    for (wh_json_span polygon = {0};;) {
        bool is_first = !polygon.start;
        WH_TRY(wh_json_next(json, value, &polygon));
        if (!polygon.start)
            return WHET_OK;
        /* Some tools leave out the list around an only polygon. */
        if (is_first && *polygon.start != '[')
            return read_polygon(all, box, json, value);
        WH_TRY(read_polygon(all, box, json, &polygon));
    }
}
