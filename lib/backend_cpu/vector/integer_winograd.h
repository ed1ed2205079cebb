/* The transforms of Winograd's F(2x2, 3x3) on bytes. They only add and subtract, so they are exact:
 * inputs fit in i16, and the filters are four times their true size, which makes them whole. */

typedef int16_t shorts __attribute__((vector_size(sizeof(vec))));
/* Sums may wrap on their way, since each output fits. */
typedef uint32_t wrapping __attribute__((vector_size(sizeof(vec))));

INLINE void map_input(shorts *x, int64_t step)
{
    shorts second = x[step];
    x[0] -= x[2 * step];
    x[step] += x[2 * step];
    x[2 * step] -= second;
    x[3 * step] -= second;
}

TARGET static void transform_bytes(wh_transformed to, const wh_patches *from, int64_t first,
                                   int count)
{
    const int *before = from->window.before;
    shorts zero = (shorts){0} + (int16_t)from->zero;
    int64_t channels = from->channels;
    cell at = find_cell(from->grid, first);
    for (int tile = 0; tile < count; tile++, to.at += to.tile_stride, next_cell(from->grid, &at)) {
        const char *pixels[16];
        for (int i = 0; i < 16; i++)
            pixels[i] = find_pixel(from, at.image, 2 * at.row - before[0] + i / 4,
                                   2 * at.column - before[1] + i % 4);
        for (int64_t channel = 0; channel < channels; channel += sizeof(shorts) / 2) {
            shorts x[16];
            UNROLLED
            for (int i = 0; i < 16; i++)
                x[i] = pixels[i] ? (shorts)load_widened(pixels[i] + channel) - zero : (shorts){0};
            UNROLLED
            for (int i = 0; i < 16; i += 4)
                map_input(x + i, 1);
            UNROLLED
            for (int i = 0; i < 4; i++)
                map_input(x + i, 4);
            UNROLLED
            for (int i = 0; i < 16; i++)
                store(to.at + i * to.position_stride + channel / 2, (vec)x[i]);
        }
    }
}

/* The two outputs take the places of the first two sums. */
INLINE void map_sums(wrapping *x, int64_t step)
{
    x[0] += x[step] + x[2 * step];
    x[step] += x[3 * step] - x[2 * step];
}

TARGET static void untransform_integers(float *to, wh_transformed from, int rows, int width,
                                        int columns)
{
    for (int left = 0; left < width; left += 2, from.at += from.tile_stride) {
        for (int column = 0; column < columns; column += LANES) {
            wrapping x[16];
            UNROLLED
            for (int i = 0; i < 16; i++) {
                x[i] = (wrapping)load(from.at + i * from.position_stride + column);
                if (i % 4 == 3)
                    map_sums(x + i - 3, 1);
            }
            UNROLLED
            for (int across = 0; across < 2; across++) {
                map_sums(x + across, 4);
                UNROLLED
                for (int64_t down = 0; down < 2; down++)
                    if (left + across < width && down < rows)
                        store(to + (down * width + left + across) * WH_PANEL + column,
                              __builtin_convertvector((integers)x[4 * down + across] >> 2, vec));
            }
        }
    }
}
