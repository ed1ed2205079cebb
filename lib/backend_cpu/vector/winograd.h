/* The transforms of Winograd's 3x3 convolution (Lavin and Gray, 2016), and their transposes. Each
 * is a map along one axis, applied down and then across.
 *
 * Tiles of 2 evaluate polynomials at 0, 1, -1 and infinity. Tiles of 4 do so at 0, +-NEAR, +-FAR
 * and infinity: points either side of 1 round several times less than the usual 1 and 2. */

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)
#define ZERO_SCALE (1 / (NEAR2 * FAR2))
#define NEAR_SCALE (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define FAR_SCALE (1 / (2 * FAR2 * (FAR2 - NEAR2)))

enum { MOST_POINTS = 6 };

typedef enum mapping { INPUT, OUTPUT, FILTER, TO_OUTPUT, TO_FILTER } mapping;

INLINE vec scaled_add(float scale, vec a, vec b)
{
    return multiply_add(splat(scale), a, b);
}

INLINE void set_pair(vec *to, vec even, vec odd)
{
    to[0] = even + odd;
    to[1] = even - odd;
}

INLINE void map_for_2(mapping kind, const vec *x, vec *y)
{
    switch (kind) {
    case INPUT:
        y[0] = x[0] - x[2];
        set_pair(y + 1, x[2], x[1]);
        y[3] = x[3] - x[1];
        break;
    case OUTPUT:
        y[0] = x[0];
        set_pair(y + 1, x[0], x[1]);
        y[3] = x[1];
        break;
    case FILTER:
        y[0] = x[0];
        set_pair(y + 1, 0.5F * (x[0] + x[2]), 0.5F * x[1]);
        y[3] = x[2];
        break;
    case TO_OUTPUT:
        y[0] = x[0] + (x[1] + x[2]);
        y[1] = x[3] + (x[1] - x[2]);
        break;
    case TO_FILTER:
        y[0] = scaled_add(0.5F, x[1] + x[2], x[0]);
        y[1] = 0.5F * (x[1] - x[2]);
        y[2] = scaled_add(0.5F, x[1] + x[2], x[3]);
        break;
    }
}

INLINE void map_for_4(mapping kind, const vec *x, vec *y)
{
    vec near[2];
    vec far[2];
    switch (kind) {
    case INPUT:
        y[0] = scaled_add(NEAR2 * FAR2, x[0], scaled_add(-NEAR2 - FAR2, x[2], x[4]));
        set_pair(y + 1, scaled_add(-FAR2, x[2], x[4]), NEAR * scaled_add(-FAR2, x[1], x[3]));
        set_pair(y + 3, scaled_add(-NEAR2, x[2], x[4]), FAR * scaled_add(-NEAR2, x[1], x[3]));
        y[5] = scaled_add(NEAR2 * FAR2, x[1], scaled_add(-NEAR2 - FAR2, x[3], x[5]));
        break;
    case OUTPUT:
        y[0] = x[0];
        set_pair(y + 1, scaled_add(NEAR2, x[2], x[0]), NEAR * scaled_add(NEAR2, x[3], x[1]));
        set_pair(y + 3, scaled_add(FAR2, x[2], x[0]), FAR * scaled_add(FAR2, x[3], x[1]));
        y[5] = x[3];
        break;
    case FILTER:
        y[0] = ZERO_SCALE * x[0];
        set_pair(y + 1, NEAR_SCALE * scaled_add(NEAR2, x[2], x[0]), NEAR_SCALE * NEAR * x[1]);
        set_pair(y + 3, FAR_SCALE * scaled_add(FAR2, x[2], x[0]), FAR_SCALE * FAR * x[1]);
        y[5] = x[2];
        break;
    case TO_OUTPUT:
        set_pair(near, x[1], x[2]);
        set_pair(far, x[3], x[4]);
        y[0] = x[0] + (near[0] + far[0]);
        y[1] = scaled_add(NEAR, near[1], FAR * far[1]);
        y[2] = scaled_add(NEAR2, near[0], FAR2 * far[0]);
        y[3] = scaled_add(NEAR2 * NEAR, near[1], scaled_add(FAR2 * FAR, far[1], x[5]));
        break;
    case TO_FILTER:
        set_pair(near, NEAR_SCALE * x[1], NEAR_SCALE * x[2]);
        set_pair(far, FAR_SCALE * x[3], FAR_SCALE * x[4]);
        y[0] = scaled_add(ZERO_SCALE, x[0], near[0] + far[0]);
        y[1] = scaled_add(NEAR, near[1], FAR * far[1]);
        y[2] = scaled_add(NEAR2, near[0], scaled_add(FAR2, far[0], x[5]));
        break;
    }
}

INLINE int taken_by(mapping kind, int side)
{
    return kind == OUTPUT ? side : kind == FILTER ? 3 : side + 2;
}

INLINE int given_by(mapping kind, int side)
{
    return kind == TO_OUTPUT ? side : kind == TO_FILTER ? 3 : side + 2;
}

/* A square of vectors, with strides in bytes. */
typedef struct square {
    char *at;
    int64_t down;
    int64_t across;
} square;

INLINE square square_of(const float *at, int size, int64_t stride)
{
    return (square){(char *)at, size * stride * 4, stride * 4};
}

INLINE void map_square(mapping kind, int side, square to, square from, int lanes, bool half)
{
    vec mapped[MOST_POINTS][MOST_POINTS];
    vec line[MOST_POINTS];
    vec out[MOST_POINTS];
    UNROLLED
    for (int i = 0; i < taken_by(kind, side); i++) {
        UNROLLED
        for (int j = 0; j < taken_by(kind, side); j++)
            line[j] = load_some(from.at + i * from.down + j * from.across, lanes, half);
        if (side == 2)
            map_for_2(kind, line, mapped[i]);
        else
            map_for_4(kind, line, mapped[i]);
    }
    UNROLLED
    for (int j = 0; j < given_by(kind, side); j++) {
        UNROLLED
        for (int i = 0; i < taken_by(kind, side); i++)
            line[i] = mapped[i][j];
        if (side == 2)
            map_for_2(kind, line, out);
        else
            map_for_4(kind, line, out);
        UNROLLED
        for (int i = 0; i < given_by(kind, side); i++)
            store((float *)(to.at + i * to.down + j * to.across), out[i]);
    }
}

/* Maps `count` columns, a vector at a time. */
INLINE void map_squares(mapping kind, int side, square to, square from, int64_t count, bool half)
{
    for (int64_t done = 0; done < count; done += LANES) {
        if (side == 2)
            map_square(kind, 2, to, from, lanes_at(done, count), half);
        else
            map_square(kind, 4, to, from, lanes_at(done, count), half);
        to.at += sizeof(vec);
        from.at += LANES * wh_element_bytes(half);
    }
}

/* Copies some channels of a tile that reaches into the padding. */
TARGET static void copy_edge(float *to, const wh_patches *from, cell corner, int size, int channel)
{
    int channels = WH_MIN(WH_PANEL, from->channels - channel);
    bool half = from->pixels.half;
    for (int i = 0; i < size; i++) {
        for (int j = 0; j < size; j++, to += WH_PANEL) {
            const char *pixel = find_pixel(from, corner.image, corner.row + i, corner.column + j);
            for (int done = 0; done < channels; done += LANES)
                store(to + done, pixel
                                     ? load_some(pixel + (channel + done) * wh_element_bytes(half),
                                                 lanes_at(done, channels), half)
                                     : splat(0));
        }
    }
}

INLINE void transform_tiles(mapping kind, wh_transformed to, const wh_patches *from, int64_t first,
                            int count)
{
    const wh_window *window = &from->window;
    int size = taken_by(kind, to.side);
    float edge[MOST_POINTS * MOST_POINTS * WH_PANEL] __attribute__((aligned(sizeof(vec))));
    cell at = find_cell(from->grid, first);
    for (int tile = 0; tile < count; tile++, to.at += to.tile_stride, next_cell(from->grid, &at)) {
        cell corner = {at.image, at.row * to.side - window->before[0],
                       at.column * to.side - window->before[1]};
        const char *pixel = find_pixel(from, at.image, corner.row, corner.column);
        bool inside = pixel && corner.row + size <= window->input[0] &&
                      corner.column + size <= window->input[1];
        for (int channel = 0; channel < from->channels; channel += WH_PANEL) {
            int channels = WH_MIN(WH_PANEL, from->channels - channel);
            square out = square_of(to.at + channel, to.side + 2, to.position_stride);
            square in = square_of(edge, size, WH_PANEL);
            if (inside)
                in = (square){(char *)pixel + channel * wh_element_bytes(from->pixels.half),
                              window->input[1] * from->pixels.stride, from->pixels.stride};
            else
                copy_edge(edge, from, corner, size, channel);
            if (HALVES && inside && from->pixels.half)
                map_squares(kind, to.side, out, in, channels, true);
            else
                map_squares(kind, to.side, out, in, channels, false);
        }
    }
}

TARGET static void transform_inputs(wh_transformed to, const wh_patches *from, int64_t first,
                                    int count)
{
    transform_tiles(INPUT, to, from, first, count);
}

TARGET static void transform_outputs(wh_transformed to, const wh_patches *from, int64_t first,
                                     int count)
{
    transform_tiles(OUTPUT, to, from, first, count);
}

TARGET static void untransform_outputs(float *to, wh_transformed from, int rows, int width,
                                       int columns)
{
    float edge[4 * 4 * WH_PANEL] __attribute__((aligned(sizeof(vec))));
    int side = from.side;
    for (int left = 0; left < width; left += side, from.at += from.tile_stride) {
        float *corner = to + (int64_t)left * WH_PANEL;
        bool inside = left + side <= width;
        map_squares(TO_OUTPUT, side,
                    inside ? square_of(corner, width, WH_PANEL) : square_of(edge, side, WH_PANEL),
                    square_of(from.at, side + 2, from.position_stride), columns, false);
        for (int64_t row = 0; !inside && row < rows; row++)
            copy_bytes((char *)(corner + row * width * WH_PANEL),
                       (char *)(edge + row * side * WH_PANEL), (width - left) * WH_PANEL * 4);
    }
}

TARGET static void transform_filters(wh_transformed to, const float *taps, int64_t count)
{
    map_squares(FILTER, to.side, square_of(to.at, to.side + 2, to.position_stride),
                square_of(taps, 3, count), count, false);
}

TARGET static void untransform_filters(float *taps, wh_transformed from, int64_t count)
{
    map_squares(TO_FILTER, from.side, square_of(taps, 3, count),
                square_of(from.at, from.side + 2, from.position_stride), count, false);
}
