/* The cache of decoded images: a table of pointers that are each set once, so it needs no lock. */
#include "data/loader/cache.h"

#include <stdatomic.h>

/* An image is kept only if it is within this many times its share of the limit. A set that is far
 * too large then costs no memory, and none of its images is decoded whole for nothing. */
enum { MOST_SHARES = 4 };

/* What an entry costs beside its pixels, generously. */
enum { OVERHEAD = 1024 };

typedef _Atomic(wh_cached *) place;

struct wh_image_cache {
    size_t limit;
    size_t largest;
    atomic_size_t used;
    size_t first_of[2]; /* by split */
    size_t count;
    place (*places)[WH_MAX_HALVINGS + 1];
};

whet_status wh_image_cache_create(wh_image_cache **out, const whet_dataset *data, size_t limit)
{
    /* The test split is never read twice. */
    size_t count = data->splits[0].count + data->splits[1].count;
    *out = NULL;
    /* Callbacks may give another image each time. */
    if (data->source.read || limit / WH_MAX(count, 1) < OVERHEAD)
        return WHET_OK;
    wh_image_cache *cache;
    WH_NEW(cache, 1);
    cache->limit = WH_MIN(limit, SIZE_MAX / 2 / MOST_SHARES);
    cache->largest = cache->limit / WH_MAX(count, 1) * MOST_SHARES;
    cache->used = count * sizeof *cache->places;
    cache->first_of[WHET_SPLIT_VALIDATION] = data->splits[WHET_SPLIT_TRAIN].count;
    cache->count = count;
    cache->places = wh_allocate(count, sizeof *cache->places);
    if (!cache->places) {
        free(cache);
        return WHET_OUT_OF_MEMORY;
    }
    *out = cache;
    return WHET_OK;
}

void wh_image_cache_free(wh_image_cache *cache)
{
    if (!cache)
        return;
    for (size_t i = 0; i < cache->count; i++) {
        for (int halvings = 0; halvings <= WH_MAX_HALVINGS; halvings++) {
            wh_cached *kept = cache->places[i][halvings];
            if (kept) {
                whet_image_free(kept->image);
                whet_image_free(kept->mask);
            }
            free(kept);
        }
    }
    free(cache->places);
    free(cache);
}

size_t wh_image_cache_size(const wh_image_cache *cache)
{
    return cache ? atomic_load(&cache->used) : 0;
}

bool wh_image_cache_wants(const wh_image_cache *cache, size_t bytes)
{
    return cache && bytes + OVERHEAD <= cache->largest &&
           wh_image_cache_size(cache) + bytes + OVERHEAD <= cache->limit;
}

const wh_cached *wh_image_cache_find(const wh_image_cache *cache, whet_split split, size_t sample,
                                     int halvings)
{
    return cache ? atomic_load(&cache->places[cache->first_of[split] + sample][halvings]) : NULL;
}

whet_status wh_image_cache_keep(wh_image_cache *cache, whet_split split, size_t sample,
                                wh_example *example, const wh_view *view)
{
    size_t bytes =
        wh_image_bytes(example->image) + (example->mask ? wh_image_bytes(example->mask) : 0);
    if (!wh_image_cache_wants(cache, bytes))
        return WHET_OK;
    size_t cost = bytes + OVERHEAD;
    wh_cached *kept;
    wh_cached *none = NULL;
    WH_NEW(kept, 1);
    *kept = (wh_cached){example->image, example->mask, *view};
    if (atomic_fetch_add(&cache->used, cost) + cost <= cache->limit &&
        atomic_compare_exchange_strong(
            &cache->places[cache->first_of[split] + sample][view->halvings], &none, kept)) {
        example->image = example->mask = NULL;
        return WHET_OK;
    }
    cache->used -= cost;
    free(kept);
    return WHET_OK;
}
