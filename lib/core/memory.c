/* Host allocation: single blocks, growing arrays and pools. */
#include "core/memory.h"

#include "core/os/process.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { POOL_BLOCK_SIZE = 1 << 16, HUGE_PAGE = 2 << 20 };

struct wh_pool_block {
    struct wh_pool_block *next;
    size_t used;
    size_t size;
    max_align_t data[];
};

static void *checked(void *memory, size_t size)
{
    if (!memory)
        wh_set_error("the host is out of memory: %zu bytes were needed", size);
    return memory;
}

void *wh_allocate(size_t count, size_t size)
{
    return checked(calloc(WH_MAX(count, 1), WH_MAX(size, 1)), count * size);
}

void *wh_allocate_aligned(size_t size)
{
    if (size > PTRDIFF_MAX)
        return checked(NULL, size);
    return checked(aligned_alloc(WH_ALIGNMENT, wh_align(WH_MAX(size, 1))), size);
}

void *wh_allocate_lasting(size_t size)
{
    if (size < HUGE_PAGE || size > PTRDIFF_MAX)
        return wh_allocate_aligned(size);
    void *memory = aligned_alloc(HUGE_PAGE, (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE);
    if (memory)
        wh_advise_huge_pages(memory, size / HUGE_PAGE * HUGE_PAGE);
    return checked(memory, size);
}

char *wh_format(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return checked(length < 0 ? NULL : text, strlen(format));
}

void whet_text_free(char *text)
{
    free(text);
}

whet_status wh_scratch_reserve(wh_scratch *scratch, size_t size)
{
    if (scratch->data && size <= scratch->size)
        return WHET_OK;
    free(scratch->data);
    scratch->data = wh_allocate_aligned(size);
    scratch->size = scratch->data ? size : 0;
    return scratch->data ? WHET_OK : WHET_OUT_OF_MEMORY;
}

bool wh_list_grow(void *items_address, size_t *capacity, size_t count, size_t item_size)
{
    if (count < *capacity)
        return true;
    void *items;
    memcpy(&items, items_address, sizeof items);
    size_t larger = WH_MAX(2 * *capacity, 8);
    items = checked(reallocarray(items, larger, item_size), larger * item_size);
    if (!items)
        return false;
    memcpy(items_address, &items, sizeof items);
    *capacity = larger;
    return true;
}

void *wh_pool_allocate(wh_pool *pool, size_t count, size_t size)
{
    if (size && count > PTRDIFF_MAX / 2 / size)
        return checked(NULL, SIZE_MAX);
    size_t bytes = (count * size / _Alignof(max_align_t) + 1) * _Alignof(max_align_t);
    struct wh_pool_block *block = pool->blocks;
    if (!block || block->size - block->used < bytes) {
        size_t block_size = WH_MAX(bytes, POOL_BLOCK_SIZE);
        block = wh_allocate(1, sizeof *block + block_size);
        if (!block)
            return NULL;
        block->size = block_size;
        block->next = pool->blocks;
        pool->blocks = block;
    }
    void *memory = (char *)block->data + block->used;
    block->used += bytes;
    return memory;
}

void *wh_pool_copy(wh_pool *pool, const void *data, size_t size)
{
    void *copy = wh_pool_allocate(pool, 1, size);
    if (copy && size)
        memcpy(copy, data, size);
    return copy;
}

char *wh_pool_text(wh_pool *pool, const char *text)
{
    return wh_pool_copy(pool, text, strlen(text) + 1);
}

void wh_pool_release(wh_pool *pool)
{
    while (pool->blocks) {
        struct wh_pool_block *block = pool->blocks;
        pool->blocks = block->next;
        free(block);
    }
}
