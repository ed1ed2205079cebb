/* Cutting a large image into overlapping tiles, and feeding them to a program a few at a time. */
#ifndef WH_MODEL_TILES_H
#define WH_MODEL_TILES_H

#include "model/predict/feed.h"

/* Tiles along one side. They are evenly spaced, and the last ends where the image does. */
typedef struct wh_tile_row {
    int length; /* the image's */
    int size;   /* a tile's */
    int count;
} wh_tile_row;

static inline int wh_tile_start(const wh_tile_row *side, int index)
{
    return side->count > 1 ? (int)((int64_t)index * (side->length - side->size) / (side->count - 1))
                           : 0;
}

/* The end of the part of the image that a tile shows. */
static inline int wh_tile_end(const wh_tile_row *side, int index)
{
    return WH_MIN(wh_tile_start(side, index) + side->size, side->length);
}

/* The least that neighbouring tiles overlap by. */
int wh_tile_overlap(whet_task task, int size);

/* A batch of neighbouring tiles in one row. Batches go left to right, and then down. */
typedef struct wh_tiling {
    wh_tile_row across;
    wh_tile_row down;
    int most;    /* tiles in a batch */
    int threads; /* for the host's share of the work */
    int row;
    int first;
    int count;
} wh_tiling;

/* It stands before the first batch. */
wh_tiling wh_plan_tiles(const whet_model *model, const whet_device *device,
                        const whet_image *image);

/* Moves to the next batch. False after the last. */
bool wh_next_tiles(wh_tiling *tiling);

/* The image has been through wh_feed_fetch. */
whet_status wh_feed_tiles(wh_feed *feed, const whet_model *model, const wh_tiling *tiling,
                          const whet_image *image);

#endif
