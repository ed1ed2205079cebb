/* Adds a bias and a residual to sums that are still in registers, activates them, and stores them.
 */

/* Sums in rows of `vectors`, and their place. Both counts are constants once this is inlined. */
typedef struct patch {
    int rows;
    int vectors;
    int64_t row;
    int column;
    int kept_rows;
    int last_lanes;
} patch;

/* `statement` for each sum i, with its `row`, `column` and `lanes` in the patch. */
#define EACH_SUM(at, statement) \
    do { \
        UNROLLED \
        for (int i = 0; i < (at).rows * (at).vectors; i++) { \
            __attribute__((unused)) int row = i / (at).vectors, column = i % (at).vectors * LANES, \
                                        lanes = (i + 1) % (at).vectors ? LANES : (at).last_lanes; \
            statement; \
        } \
    } while (0)

INLINE void add_rows(vec *sums, patch at, wh_rows from, bool half)
{
    from.half = half;
    from = wh_rows_from(from, at.row, at.column);
    EACH_SUM(at, if (row < at.kept_rows) sums[i] +=
                 load_some(wh_rows_from(from, row, column).at, lanes, half));
}

INLINE void store_rows(const vec *sums, patch at, wh_rows to, bool half)
{
    to.half = half;
    to = wh_rows_from(to, at.row, at.column);
    EACH_SUM(at, if (row < at.kept_rows)
                     store_some(wh_rows_from(to, row, column).at, sums[i], lanes, half));
}

INLINE void run_epilogue(const wh_register_epilogue *epilogue, vec *sums, patch at)
{
    const float *bias = epilogue->bias + at.column;
    if (HALVES && epilogue->rounds)
        EACH_SUM(at, sums[i] = round_to_half(sums[i]));
    EACH_SUM(at, sums[i] += load(bias + column));
    if (HALVES && epilogue->added.at && epilogue->added.half)
        add_rows(sums, at, epilogue->added, true);
    else if (epilogue->added.at)
        add_rows(sums, at, epilogue->added, false);
    if (epilogue->activation == WH_CODE_HARD_SWISH)
        EACH_SUM(at, sums[i] = hard_swish(sums[i]));
    else if (epilogue->activation == WH_CODE_SILU)
        EACH_SUM(at, sums[i] = silu(sums[i]));
    else if (epilogue->activation == WH_CODE_RELU || epilogue->activation == WH_CODE_CLAMP)
        EACH_SUM(at, sums[i] = at_least(sums[i], splat(epilogue->low)));
    if (epilogue->activation == WH_CODE_CLAMP)
        EACH_SUM(at, sums[i] = at_most(sums[i], splat(epilogue->high)));
    if (HALVES && epilogue->to.half)
        store_rows(sums, at, epilogue->to, true);
    else
        store_rows(sums, at, epilogue->to, false);
}
