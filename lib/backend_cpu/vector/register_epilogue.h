/* Runs an ending on sums that are still in registers. */

INLINE vec hard_swish(vec a)
{
    vec gate = multiply_add(a, splat(1.0F / 6), splat(0.5F));
    return at_least(a, splat(-3)) * at_most(at_least(gate, splat(0)), splat(1));
}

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

INLINE void run_ending(const wh_ending *ending, vec *sums, patch at)
{
    const float *bias = ending->bias + at.column;
    if (HALVES && ending->rounds)
        EACH_SUM(at, sums[i] = round_to_half(sums[i]));
    EACH_SUM(at, sums[i] += load(bias + column));
    if (HALVES && ending->added.at && ending->added.half)
        add_rows(sums, at, ending->added, true);
    else if (ending->added.at)
        add_rows(sums, at, ending->added, false);
    if (ending->activation == WH_SWEEP_HARD_SWISH)
        EACH_SUM(at, sums[i] = hard_swish(sums[i]));
    else if (ending->activation == WH_SWEEP_RELU || ending->activation == WH_SWEEP_CLAMP)
        EACH_SUM(at, sums[i] = at_least(sums[i], splat(ending->low)));
    if (ending->activation == WH_SWEEP_CLAMP)
        EACH_SUM(at, sums[i] = at_most(sums[i], splat(ending->high)));
    if (HALVES && ending->to.half)
        store_rows(sums, at, ending->to, true);
    else
        store_rows(sums, at, ending->to, false);
}
