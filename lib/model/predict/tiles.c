/* Lays tiles over an image, and copies batches of them into a feed. */
#include "model/predict/tiles.h"

#include "core/parallel.h"

/* A GPU needs about this many pixels at once to be busy. A CPU is fastest with one tile. */
enum { GPU_PIXELS = 1 << 22 };

/* A box is taken from one tile, so it must fit in the overlap. Masks only need context. */
int wh_tile_overlap(whet_task task, int size)
{
    return size / (wh_finds_boxes(task) ? 4 : 8);
}

static wh_tile_row lay_tiles(whet_task task, int length, int size)
{
    int step = size - wh_tile_overlap(task, size);
    return (wh_tile_row){length, size, 1 + (int)wh_divide_up(WH_MAX(length - size, 0), step)};
}

wh_tiling wh_plan_tiles(const whet_model *model, const whet_device *device, const whet_image *image)
{
    const whet_preprocessing *tile = &model->preprocessing;
    wh_tiling tiling = {lay_tiles(model->task, image->width, tile->width),
                        lay_tiles(model->task, image->height, tile->height), .most = 1,
                        .threads = 1};
    if (device->info.host_memory)
        return tiling;
    int64_t batches =
        wh_divide_up(tiling.across.count, WH_MAX(GPU_PIXELS / tile->width / tile->height, 1));
    tiling.most = (int)wh_divide_up(tiling.across.count, batches);
    tiling.threads = device->host.threads;
    return tiling;
}

bool wh_next_tiles(wh_tiling *tiling)
{
    tiling->first += tiling->count;
    if (tiling->first == tiling->across.count) {
        tiling->first = 0;
        tiling->row++;
    }
    tiling->count = WH_MIN(tiling->most, tiling->across.count - tiling->first);
    return tiling->row < tiling->down.count;
}

typedef struct cutting {
    const wh_tiling *tiling;
    const whet_image *image;
    whet_preprocessing input;
    whet_dtype dtype;
    char *pixels;
    size_t tile_bytes;
} cutting;

static whet_status cut_tile(void *user, size_t index)
{
    const cutting *job = user;
    const wh_tile_row *across = &job->tiling->across;
    const wh_tile_row *down = &job->tiling->down;
    wh_affine map = {
        .x = wh_tile_axis(wh_tile_start(across, job->tiling->first + (int)index), across->length,
                          across->size),
        .y = wh_tile_axis(wh_tile_start(down, job->tiling->row), down->length, down->size)};
    wh_scratch scratch = {0};
    whet_status status = wh_resample(job->pixels + index * job->tile_bytes, job->dtype, job->image,
                                     &map, &job->input, &scratch);
    free(scratch.data);
    return status;
}

whet_status wh_feed_tiles(wh_feed *feed, const whet_model *model, const wh_tiling *tiling,
                          const whet_image *image)
{
    cutting job = {tiling, image, model->preprocessing,
                   .dtype = image->dtype == WHET_U8 ? WHET_U8 : WHET_F32};
    /* Normalising spreads one channel over three. Padding has a colour, and so needs them all. */
    if (image->format == WHET_PIXEL_GREY && image->width >= job.input.width &&
        image->height >= job.input.height)
        job.input.channels = WHET_PIXEL_GREY;
    wh_shape one = wh_pixels_shape(&job.input, 1);
    job.tile_bytes = wh_bytes(job.dtype, &one);
    WH_TRY(wh_scratch_reserve(&feed->pixels, (size_t)tiling->count * job.tile_bytes));
    job.pixels = feed->pixels.data;
    WH_TRY(wh_feed_pixels(feed, model, job.pixels, job.dtype, (size_t)tiling->count));
    feed->tensors[0].shape[1] = one.dim[1];
    return wh_parallel_for((size_t)tiling->count, tiling->threads, cut_tile, &job);
}
