/* Copies runs as short as a pixel's channels, for which calling memcpy costs more than copying. */
#ifndef WH_BACKEND_CPU_COPY_H
#define WH_BACKEND_CPU_COPY_H

#include <string.h>

/* In pieces of a constant size, at most `size`. The last may overlap the one before it. */
__attribute__((always_inline)) static inline void wh_copy_pieces(char *to, const char *from,
                                                                 size_t size, size_t piece)
{
    for (size_t done = 0; done + piece < size; done += piece) {
        memcpy(to + done, from + done, piece);
        __asm__(""); /* keeps the compiler from turning the loop back into one call */
    }
    memcpy(to + size - piece, from + size - piece, piece);
}

__attribute__((always_inline)) static inline void wh_copy_run(char *to, const char *from,
                                                              size_t size)
{
    if (size < 4 || size > 256)
        memcpy(to, from, size);
    else if (size >= 16)
        wh_copy_pieces(to, from, size, 16);
    else if (size >= 8)
        wh_copy_pieces(to, from, size, 8);
    else
        wh_copy_pieces(to, from, size, 4);
}

#endif
