/* The epilogue of an integer product. */

enum { REQUANTIZED_ROWS = 6 }; /* at once, so that they share each decision */

#define EACH_ROW(statement) \
    do { \
        UNROLLED \
        for (int i = 0; i < REQUANTIZED_ROWS; i++) { \
            if (i < rows) { \
                statement; \
            } \
        } \
    } while (0)

INLINE void add_residual(vec *x, const wh_requantization *how, wh_rows from, int rows, int lanes)
{
    vec scale = splat(how->added_scale);
    vec zero = splat(how->added_zero);
    if (from.bytes)
        EACH_ROW(
            x[i] = multiply_add(load_bytes(from.at + i * from.stride, lanes) - zero, scale, x[i]));
    else
        EACH_ROW(x[i] += load_some(from.at + i * from.stride, lanes, false));
}

INLINE void store_requantized(const vec *x, const wh_requantization *how, wh_rows to, int rows,
                              int lanes)
{
    vec low = splat(how->low);
    vec high = splat(how->high);
    if (!to.bytes) {
        EACH_ROW(
            store_some(to.at + i * to.stride, at_most(at_least(x[i], low), high), lanes, false));
        return;
    }
    vec inverse = splat(how->inverse);
    vec zero = splat(how->zero);
    low = at_most(at_least(low * inverse, -zero), splat(255) - zero);
    high = at_most(at_least(high * inverse, -zero), splat(255) - zero);
    EACH_ROW(store_low_bytes(to.at + i * to.stride,
                             at_most(at_least(x[i] * inverse, low), high) + splat(ROUNDER) + zero,
                             lanes));
}

INLINE void requantize_rows(const wh_requantization *how, const float *sums, int64_t pitch, int row,
                            int rows, int columns)
{
    for (int column = 0; column < columns; column += LANES) {
        int lanes = lanes_at(column, columns);
        vec x[REQUANTIZED_ROWS] = {0};
        EACH_ROW(x[i] = multiply_add(load(sums + (row + i) * pitch + column),
                                     load(how->scale + column), load(how->bias + column)));
        if (how->rounding.is_used) {
            vec zero = splat(how->rounding.zero);
            EACH_ROW(x[i] = round_between(x[i] * splat(how->rounding.inverse), -zero,
                                          splat(255) - zero) *
                            splat(how->rounding.scale));
        }
        if (how->added.at)
            add_residual(x, how, wh_rows_from(how->added, row, column), rows, lanes);
        if (how->activation == WH_CODE_SILU)
            EACH_ROW(x[i] = silu(x[i]));
        else if (how->activation == WH_CODE_GELU)
            EACH_ROW(x[i] = gelu(x[i]));
        else if (how->activation == WH_CODE_HARD_SWISH)
            EACH_ROW(x[i] = hard_swish(x[i]));
        store_requantized(x, how, wh_rows_from(how->to, row, column), rows, lanes);
    }
}

/* The commonest case: whole vectors that are only clamped, and stored as bytes. With its decisions
 * made beforehand, all of its constants stay in registers. */
INLINE void requantize_plainly(const wh_requantization *how, const float *sums, int64_t pitch,
                               int rows, int columns, bool adds)
{
    wh_rows to = {how->to.at, how->to.stride, .bytes = true};
    wh_rows added = {how->added.at, how->added.stride, .bytes = true};
    for (int row = 0; row < rows; row++, sums += pitch) {
        for (int column = 0; column < columns; column += LANES) {
            vec x = multiply_add(load(sums + column), load(how->scale + column),
                                 load(how->bias + column));
            if (adds)
                add_residual(&x, how, wh_rows_from(added, row, column), 1, LANES);
            store_requantized(&x, how, wh_rows_from(to, row, column), 1, LANES);
        }
    }
}

TARGET static void requantize(const wh_requantization *given, const float *sums, int64_t pitch,
                              int rows, int columns)
{
    /* A copy, which no store of bytes can be taken to change. */
    const wh_requantization how = *given;
    bool is_plain = how.to.bytes && columns % LANES == 0 && !how.rounding.is_used &&
                    how.activation != WH_CODE_SILU && how.activation != WH_CODE_GELU &&
                    how.activation != WH_CODE_HARD_SWISH;
    if (is_plain && !how.added.at) {
        requantize_plainly(&how, sums, pitch, rows, columns, false);
        return;
    }
    if (is_plain && how.added.bytes) {
        requantize_plainly(&how, sums, pitch, rows, columns, true);
        return;
    }
    int row = 0;
    for (; row + REQUANTIZED_ROWS <= rows; row += REQUANTIZED_ROWS)
        requantize_rows(&how, sums, pitch, row, REQUANTIZED_ROWS, columns);
    if (row < rows)
        requantize_rows(&how, sums, pitch, row, rows - row, columns);
}
