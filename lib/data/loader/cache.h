/* Decoded images, kept from epoch to epoch. Any thread may find and keep. Nothing is evicted: every
 * image is as likely to be next as any other. */
#ifndef WH_DATA_CACHE_H
#define WH_DATA_CACHE_H

#include "data/dataset.h"

typedef struct wh_image_cache wh_image_cache;

typedef struct wh_cached {
    whet_image *image; /* whole, at the view's reduction */
    whet_image *mask;
    wh_view view;
} wh_cached;

/* Gives NULL, which the other functions accept, where a cache of `limit` bytes could not help. */
whet_status wh_image_cache_create(wh_image_cache **out, const whet_dataset *data, size_t limit);
void wh_image_cache_free(wh_image_cache *cache);
size_t wh_image_cache_size(const wh_image_cache *cache);

/* Whether it would keep an image and mask of this many bytes just now. */
bool wh_image_cache_wants(const wh_image_cache *cache, size_t bytes);

const wh_cached *wh_image_cache_find(const wh_image_cache *cache, whet_split split, size_t sample,
                                     int halvings);

/* Takes the example's image and mask, if it has room for them. */
whet_status wh_image_cache_keep(wh_image_cache *cache, whet_split split, size_t sample,
                                wh_example *example, const wh_view *view);

#endif
