/* Between vectors of floats and bytes. */

typedef int32_t integers __attribute__((vector_size(sizeof(vec))));

/* Added to a small number, it rounds that to a whole one, and leaves it in the low bits. */
#define ROUNDER 0x1.8p23F

INLINE void store_bytes(char *to, vec whole, int count)
{
    store_low_bytes(to, whole + splat(ROUNDER), count);
}

INLINE vec load_any(wh_rows from, int count)
{
    return from.bytes ? load_bytes(from.at, count) : load_some(from.at, count, from.half);
}

/* Both bounds are small. A NaN gives the lower. */
INLINE vec round_between(vec a, vec low, vec high)
{
    return at_most(if_at_most(low, a, a, low), high) + splat(ROUNDER) - splat(ROUNDER);
}

INLINE vec quantize(vec a, vec inverse, vec zero)
{
    return round_between(a * inverse, -zero, splat(255) - zero) + zero;
}

TARGET static void widen_bytes(wh_rows to, wh_rows from, int rows, int columns)
{
    for (int row = 0; row < rows; row++, to.at += to.stride, from.at += from.stride) {
        int16_t *wide = (int16_t *)to.at;
        int column = 0;
        for (; column + 2 * LANES <= columns; column += 2 * LANES)
            store((float *)(wide + column), load_widened(from.at + column));
        for (; column < columns; column++)
            wide[column] = (uint8_t)from.at[column];
    }
}
