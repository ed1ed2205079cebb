/* Searching a sorted array in which a key may repeat, where bsearch would give any of the run. */
#ifndef WH_CORE_SEARCH_H
#define WH_CORE_SEARCH_H

#include <stdint.h>
#include <string.h>

/* The place of the first item whose key is not below `key`, or `count`. Each item has `size` bytes,
 * and starts with its key. */
static inline size_t wh_lower_bound(const void *items, size_t count, size_t size, uint64_t key)
{
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        uint64_t own;
        memcpy(&own, (const char *)items + middle * size, sizeof own);
        if (own < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

#endif
