/* Logits and heat are blended where tiles overlap, in a band of one tile's height whose rows are
 * finished as the tiles move down. A box comes from the tile that has its centre deepest inside. */
#include "model/predict/stitch.h"

#include "core/parallel.h"
#include "ops/ops.h"
#include "tasks/detect/select.h"

#include <math.h>

enum { ROWS_AT_ONCE = 16 };

/* Boxes that score less are dropped, so that an image's stay few. COCO's metrics do the same. */
static const float least_box_score = 0.001F;

typedef struct batch {
    wh_stitcher *stitcher;
    wh_stitched *image;
    const wh_tiling *tiling;
    const whet_tensor *output;
    /* Turns a row of the band, [channels, width], into that row of the result. */
    void (*finish_row)(void *out, float *row, int64_t channels, int width);
} batch;

static bool is_first(const wh_tiling *tiling)
{
    return tiling->row == 0 && tiling->first == 0;
}

static bool ends_row(const wh_tiling *tiling)
{
    return tiling->first + tiling->count == tiling->across.count;
}

/* ---- Planes ---- */

/* A tile knows least where it cuts the image, so its weight rises with the square of the distance
 * from there. */
static float edge_weight(const wh_tile_row *side, int tile, int position)
{
    int inside = position - wh_tile_start(side, tile);
    int depth = WH_MIN(tile > 0 ? inside + 1 : side->size,
                       tile + 1 < side->count ? side->size - inside : side->size);
    return inside >= 0 && inside < side->size ? (float)depth * (float)depth : 0;
}

/* Fills [tiles, size] with weights that add up to 1 at each position. */
static void share_side(float *shares, const wh_tile_row *side)
{
    for (int tile = 0; tile < side->count; tile++) {
        for (int i = 0; i < side->size; i++) {
            int position = wh_tile_start(side, tile) + i;
            float total = 0;
            for (int other = WH_MAX(tile - 2, 0); other < WH_MIN(tile + 3, side->count); other++)
                total += edge_weight(side, other, position);
            *shares++ = edge_weight(side, tile, position) / total;
        }
    }
}

static size_t share_count(const wh_tile_row *side)
{
    return (size_t)side->count * (size_t)side->size;
}

static whet_status start_planes(const batch *job)
{
    const wh_tiling *tiling = job->tiling;
    wh_stitcher *stitcher = job->stitcher;
    size_t width = (size_t)tiling->across.length;
    size_t band = (size_t)(job->output->shape[1] * tiling->down.size) * width * sizeof(float);
    WH_TRY(wh_scratch_reserve(&stitcher->band, band));
    WH_TRY(wh_scratch_reserve(&stitcher->weights,
                              (share_count(&tiling->across) + share_count(&tiling->down)) *
                                  sizeof(float)));
    share_side(stitcher->weights.data, &tiling->across);
    share_side((float *)stitcher->weights.data + share_count(&tiling->across), &tiling->down);
    return wh_scratch_reserve(&job->image->memory,
                              width * (size_t)tiling->down.length * sizeof(float));
}

static void add_tiles_to_row(const batch *job, float *row, int inside)
{
    const wh_tiling *tiling = job->tiling;
    const wh_tile_row *across = &tiling->across;
    const float *shares = job->stitcher->weights.data;
    int64_t channels = job->output->shape[1];
    float row_share =
        shares[share_count(across) + (size_t)(tiling->row * tiling->down.size + inside)];
    for (int64_t plane = 0; plane < tiling->count * channels; plane++) {
        int tile = tiling->first + (int)(plane / channels);
        int start = wh_tile_start(across, tile);
        const float *restrict from =
            (const float *)job->output->data + (plane * tiling->down.size + inside) * across->size;
        const float *restrict share = shares + (ptrdiff_t)tile * across->size;
        float *restrict to = row + plane % channels * across->length + start;
        for (int x = 0, count = wh_tile_end(across, tile) - start; x < count; x++)
            to[x] += row_share * share[x] * from[x];
    }
}

static whet_status blend_rows(void *user, size_t index)
{
    const batch *job = user;
    const wh_tiling *tiling = job->tiling;
    const wh_tile_row *down = &tiling->down;
    int width = tiling->across.length;
    size_t row_size = (size_t)(job->output->shape[1] * width);
    int top = wh_tile_start(down, tiling->row);
    int first = top + (int)index * ROWS_AT_ONCE;
    int untouched = tiling->row > 0 ? wh_tile_end(down, tiling->row - 1) : 0;
    int unfinished =
        tiling->row + 1 < down->count ? wh_tile_start(down, tiling->row + 1) : down->length;
    for (int y = first; y < WH_MIN(first + ROWS_AT_ONCE, wh_tile_end(down, tiling->row)); y++) {
        float *row = (float *)job->stitcher->band.data + (size_t)(y % down->size) * row_size;
        if (y >= untouched && tiling->first == 0)
            memset(row, 0, row_size * sizeof *row);
        add_tiles_to_row(job, row, y - top);
        if (y >= unfinished || !ends_row(tiling))
            continue;
        if (!wh_all_finite(row, row_size))
            return wh_not_finite("a tile's result is not finite");
        job->finish_row((float *)job->image->memory.data + (ptrdiff_t)y * width, row,
                        job->output->shape[1], width);
    }
    return WHET_OK;
}

static whet_status blend(batch *job)
{
    if (is_first(job->tiling))
        WH_TRY(start_planes(job));
    return wh_parallel_for((size_t)wh_divide_up(job->tiling->down.size, ROWS_AT_ONCE),
                           job->tiling->threads, blend_rows, job);
}

/* The first class's logits become the highest so far. */
static void choose_classes(void *out, float *row, int64_t channels, int width)
{
    int32_t *restrict best = memset(out, 0, (size_t)width * sizeof(int32_t));
    for (int32_t class = 1; class < channels; class ++) {
        const float *restrict logits = row + (ptrdiff_t) class * width;
        for (int x = 0; x < width; x++) {
            best[x] = logits[x] > row[x] ? class : best[x];
            row[x] = WH_MAX(logits[x], row[x]);
        }
    }
}

static whet_status stitch_mask(batch *job)
{
    wh_stitched *image = job->image;
    job->finish_row = choose_classes;
    WH_TRY(blend(job));
    image->tensors[0] =
        wh_tensor_over(image->memory.data, WHET_I32, &WH_SHAPE(1, image->height, image->width));
    return WHET_OK;
}

static void copy_heat(void *out, float *row, int64_t channels, int width)
{
    memcpy(out, row, (size_t)width * sizeof *row);
}

static whet_status stitch_heat(batch *job)
{
    wh_stitched *image = job->image;
    job->finish_row = copy_heat;
    WH_TRY(blend(job));
    if (job->tiling->row + 1 < job->tiling->down.count || !ends_row(job->tiling))
        return WHET_OK;
    const float *heat = image->memory.data;
    float highest = 0;
    for (size_t i = 0; i < (size_t)image->width * (size_t)image->height; i++)
        highest = WH_MAX(heat[i], highest);
    image->score = highest;
    image->tensors[0] =
        wh_tensor_over(heat, WHET_F32, &WH_SHAPE(1, 1, image->height, image->width));
    image->tensors[1] = wh_tensor_over(&image->score, WHET_F32, &WH_SHAPE(1));
    return WHET_OK;
}

/* ---- Boxes ---- */

/* Tiles part in the middle of their overlap. Two of them may put one object's centre on opposite
 * sides of that line, so each reaches a little past it, and suppression drops the second box. */
static bool owns(const wh_tile_row *side, int tile, float low, float high)
{
    float centre = (low + high) / 2;
    float slack = fminf((high - low) / 8 + 1, (float)side->size / 32);
    float from = (float)(wh_tile_start(side, tile) + wh_tile_end(side, WH_MAX(tile - 1, 0))) / 2;
    float to = (float)(wh_tile_start(side, tile + 1) + wh_tile_end(side, tile)) / 2;
    return (tile == 0 || centre >= from - slack) &&
           (tile + 1 == side->count || centre < to + slack);
}

static whet_status keep_box(wh_stitched *image, const wh_detection *box)
{
    if ((image->box_count + 1) * sizeof *box > image->memory.size) {
        wh_scratch larger = {0};
        WH_TRY(wh_scratch_reserve(&larger, 2 * (image->box_count + 1) * sizeof *box));
        if (image->box_count)
            memcpy(larger.data, image->memory.data, image->box_count * sizeof *box);
        free(image->memory.data);
        image->memory = larger;
    }
    ((wh_detection *)image->memory.data)[image->box_count++] = *box;
    return WHET_OK;
}

static whet_status stitch_boxes(batch *job)
{
    const wh_tiling *tiling = job->tiling;
    wh_stitched *image = job->image;
    int64_t each = job->output->shape[1];
    const wh_detection *rows = job->output->data;
    if (is_first(tiling))
        image->box_count = 0;
    if (!wh_all_finite(job->output->data, (size_t)(tiling->count * each * WH_DETECTION_COLUMNS)))
        return wh_not_finite("a tile's boxes or their scores are not all finite");
    for (int64_t i = 0; i < tiling->count * each; i++) {
        if (rows[i].score < least_box_score)
            continue;
        wh_detection found = rows[i];
        int tile = tiling->first + (int)(i / each);
        for (int corner = 0; corner < 4; corner++)
            found.box[corner] += (float)(corner % 2 ? wh_tile_start(&tiling->down, tiling->row)
                                                    : wh_tile_start(&tiling->across, tile));
        if (owns(&tiling->across, tile, found.box[0], found.box[2]) &&
            owns(&tiling->down, tiling->row, found.box[1], found.box[3]))
            WH_TRY(keep_box(image, &found));
    }
    image->tensors[0] =
        wh_tensor_over(image->memory.data, WHET_F32,
                       &WH_SHAPE(1, (int64_t)image->box_count, WH_DETECTION_COLUMNS));
    return WHET_OK;
}

/* ---- The table ---- */

static const struct {
    const char *sources[2]; /* a tile's output is the first of these that the predictor has */
    const char *outputs[WH_STITCHED_OUTPUTS];
    whet_status (*stitch)(batch *job);
} ways[] = {[WH_PIXEL_HEAD] = {{"class_logits", "logits"}, {"mask"}, stitch_mask},
            [WH_BOX_HEAD] = {{"detections", "candidates"}, {"candidates"}, stitch_boxes},
            [WH_PATCH_HEAD] = {{"heat_map", "heat_map"}, {"heat_map", "score"}, stitch_heat}};

whet_value *wh_tile_output(whet_graph *graph, const whet_model *model)
{
    const char *const *sources = ways[wh_task_of(model->task)->head].sources;
    whet_value *output = wh_find_output(graph, sources[!wh_find_output(graph, sources[0])]);
    whet_resizing how;
    whet_resizing_init(&how, sizeof how);
    how.size[0] = model->preprocessing.height;
    how.size[1] = model->preprocessing.width;
    bool is_coarse = output && output->shape.rank == 4 &&
                     (output->shape.dim[2] != how.size[0] || output->shape.dim[3] != how.size[1]);
    return is_coarse ? whet_op_resize(graph, output, &how) : output;
}

whet_status wh_stitch(wh_stitcher *stitcher, wh_stitched *image, whet_task task,
                      const wh_tiling *tiling, const whet_tensor *output)
{
    image->width = tiling->across.length;
    image->height = tiling->down.length;
    return ways[wh_task_of(task)->head].stitch(&(batch){stitcher, image, tiling, output, NULL});
}

whet_status wh_stitcher_prepare(wh_stitcher *stitcher, whet_task task, size_t count)
{
    while (stitcher->images.count < count)
        if (!WH_PUSH(stitcher->images, (wh_stitched){0}))
            return WHET_OUT_OF_MEMORY;
    if (stitcher->names)
        return whet_graph_status(stitcher->names);
    const char *const *names = ways[wh_task_of(task)->head].outputs;
    WH_TRY(whet_graph_create(&stitcher->names));
    for (int i = 0; i < WH_STITCHED_OUTPUTS && names[i]; i++)
        whet_graph_output(stitcher->names, names[i], wh_number(stitcher->names, i));
    return whet_graph_status(stitcher->names);
}

void wh_stitcher_release(wh_stitcher *stitcher)
{
    for (size_t i = 0; i < stitcher->images.count; i++)
        free(stitcher->images.items[i].memory.data);
    free(stitcher->images.items);
    free(stitcher->band.data);
    free(stitcher->weights.data);
    whet_graph_free(stitcher->names);
}
