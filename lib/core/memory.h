/* Host allocation. Each function that returns NULL has set the error message. */
#ifndef WH_CORE_MEMORY_H
#define WH_CORE_MEMORY_H

#include "core/error.h"

#include <stdlib.h>

/* Enough for any vector load, on a CPU or a GPU. */
#define WH_ALIGNMENT 256

static inline size_t wh_align(size_t size)
{
    return (size + WH_ALIGNMENT - 1) / WH_ALIGNMENT * WH_ALIGNMENT;
}

/* Zeroed. Like all memory from here, it is released with free. */
void *wh_allocate(size_t count, size_t size);

/* Aligned to WH_ALIGNMENT, and not zeroed. */
void *wh_allocate_aligned(size_t size);
/* The same in huge pages where it fills some, which are faster both to touch first and to read. */
void *wh_allocate_lasting(size_t size);

char *wh_format(const char *format, ...) WH_PRINTF(1, 2);

#define WH_NEW(pointer, count) \
    do { \
        (pointer) = wh_allocate(count, sizeof(*(pointer))); \
        if (!(pointer)) \
            return WHET_OUT_OF_MEMORY; \
    } while (0)

/* Scratch memory that only grows. Growing discards its contents. */
typedef struct wh_scratch {
    void *data;
    size_t size;
} wh_scratch;

whet_status wh_scratch_reserve(wh_scratch *scratch, size_t size);

/* A growing array of `type`. Zero it to start, and free `items` to end. */
#define WH_LIST(type) \
    struct { \
        type *items; \
        size_t count; \
        size_t capacity; \
    }

bool wh_list_grow(void *items_address, size_t *capacity, size_t count, size_t item_size);

/* False when memory ran out. */
#define WH_PUSH(list, item) \
    (wh_list_grow(&(list).items, &(list).capacity, (list).count, sizeof(*(list).items)) && \
     ((list).items[(list).count++] = (item), true))

/* Many small allocations that end together. */
typedef struct wh_pool {
    struct wh_pool_block *blocks;
} wh_pool;

void *wh_pool_allocate(wh_pool *pool, size_t count, size_t size);
void *wh_pool_copy(wh_pool *pool, const void *data, size_t size);
char *wh_pool_text(wh_pool *pool, const char *text);
void wh_pool_release(wh_pool *pool);

#endif
