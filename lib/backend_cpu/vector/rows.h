/* Loops over rows: their totals, copies and transposes, and the exponentials of attention. */

/* A NaN in either wins. */
INLINE vec larger(vec a, vec b)
{
    return if_at_most(a, a, at_least(b, a), a);
}

INLINE vec combine(vec a, vec b, bool maximum)
{
    if (maximum)
        return larger(a, b);
    return a + b;
}

INLINE float combine_lanes(vec a, bool maximum)
{
    UNROLLED
    for (int left = LANES; left > 1; left /= 2)
        a = combine(zip(a, a, 0), zip(a, a, 1), maximum);
    return a[0];
}

/* The first `count` floats, and `rest` in the other lanes. */
INLINE vec load_among(const float *from, int count, float rest)
{
    static const float places[WH_LANES] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
    return if_at_most(load_some(places, LANES, false), splat((float)count),
                      load_some(from, count, false), splat(rest));
}

INLINE float reduce_row(const float *from, int columns, bool maximum)
{
    float start = maximum ? -INFINITY : 0;
    vec totals[2] = {splat(start), splat(start)};
    int done = 0;
    for (; done + 2 * LANES <= columns; done += 2 * LANES) {
        totals[0] = combine(load_some(from + done, LANES, false), totals[0], maximum);
        totals[1] = combine(load_some(from + done + LANES, LANES, false), totals[1], maximum);
    }
    for (; done < columns; done += LANES)
        totals[0] =
            combine(load_among(from + done, lanes_at(done, columns), start), totals[0], maximum);
    return combine_lanes(combine(totals[0], totals[1], maximum), maximum);
}

TARGET static void reduce_rows(float *totals, const float *from, int rows, int columns,
                               wh_reduction kind)
{
    float count = kind == WH_REDUCE_STATISTICS ? (float)columns : 1;
    for (int row = 0; row < rows; row++, from += columns)
        totals[row] = kind == WH_REDUCE_MAX ? reduce_row(from, columns, true)
                                            : reduce_row(from, columns, false) / count;
}

TARGET static void reduce_columns(float *totals, const float *from, int rows, int columns,
                                  wh_reduction kind)
{
    for (int column = 0; column < columns; column += LANES) {
        int lanes = lanes_at(column, columns);
        vec total = load_some(from + column, lanes, false);
        for (int64_t row = 1; row < rows; row++)
            total = combine(load_some(from + row * columns + column, lanes, false), total,
                            kind == WH_REDUCE_MAX);
        store(totals + column, total / splat(kind == WH_REDUCE_STATISTICS ? (float)rows : 1));
    }
}

TARGET static void copy_rows(wh_rows to, wh_rows from, int rows, int columns)
{
    int plain = to.half || from.half ? 0 : columns / LANES * LANES;
    for (int row = 0; row < rows; row++) {
        float *out = (float *)(to.at + row * to.stride);
        const float *in = (const float *)(from.at + row * from.stride);
        for (int column = 0; column < plain; column += LANES)
            store_some(out + column, load_some(in + column, LANES, false), LANES, false);
        for (int column = plain; column < columns; column += LANES) {
            int lanes = lanes_at(column, columns);
            store_some(wh_rows_from(to, row, column).at,
                       load_some(wh_rows_from(from, row, column).at, lanes, from.half), lanes,
                       to.half);
        }
    }
}

TARGET static void transpose_rows(wh_rows to, wh_rows from, int rows, int columns)
{
    for (int row = 0; row < rows; row += LANES) {
        for (int column = 0; column < columns; column += LANES) {
            int height = lanes_at(row, rows);
            int width = lanes_at(column, columns);
            vec square[LANES];
            UNROLLED
            for (int i = 0; i < LANES; i++)
                square[i] =
                    i < width ? load_some(wh_rows_from(from, column + i, row).at, height, from.half)
                              : splat(0);
            transpose(square);
            UNROLLED
            for (int i = 0; i < LANES; i++)
                if (i < height)
                    store_some(wh_rows_from(to, row + i, column).at, square[i], width, to.half);
        }
    }
}

TARGET static void spread_rows(float *to, const float *from, int rows, int columns)
{
    for (int row = 0; row < rows; row++, to += columns) {
        vec same = splat(from[row]);
        int done = 0;
        for (; done + LANES <= columns; done += LANES)
            store_some(to + done, same, LANES, false);
        if (done < columns)
            store_some(to + done, same, columns - done, false);
    }
}

/* A tap of no weight is not read: it may lie outside the row, or be infinite. */
TARGET static void blend_pixels(float *to, const float *from, const float *table, int taps,
                                int64_t pixels, int64_t channels)
{
    for (int64_t pixel = 0; pixel < pixels; pixel++, table += 1 + taps, to += channels) {
        int64_t first = (int64_t)table[0] * channels;
        for (int64_t channel = 0; channel < channels; channel += LANES) {
            int lanes = lanes_at(channel, channels);
            vec sum = splat(0);
            for (int tap = 0; tap < taps; tap++)
                if (table[1 + tap] != 0)
                    sum = multiply_add(
                        load_some(from + first + tap * channels + channel, lanes, false),
                        splat(table[1 + tap]), sum);
            store_some(to + channel, sum, lanes, false);
        }
    }
}

/* Results under 2^-90 become 0, so that no product with them is a slow denormal. */
TARGET static float exponentiate(float *row, int columns, float shift)
{
    vec sum = splat(0);
    for (int i = columns; i % LANES; i++)
        row[i] = -INFINITY;
    for (int i = 0; i < columns; i += LANES) {
        vec power = (load(row + i) - splat(shift)) * splat(1.44269504F);
        vec share = if_at_most(power, splat(-90), splat(0), two_to_the(power));
        store(row + i, share);
        sum += share;
    }
    return combine_lanes(sum, false);
}
