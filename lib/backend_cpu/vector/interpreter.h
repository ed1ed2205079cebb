/* The vector interpreter's inner loop. It runs bytecode on tiles of 12 rows by one vector, which
 * stay in registers from one instruction to the next. */

enum { SLOT = WH_INTERPRETER_ROWS * LANES };

/* `statement` for each row i of the accumulator. */
#define EACH(statement) \
    do { \
        UNROLLED \
        for (int i = 0; i < WH_INTERPRETER_ROWS; i++) { \
            statement; \
        } \
    } while (0)

/* The part of the index space that the accumulator holds. */
typedef struct strip {
    int row;
    int column;
    int rows;
    int lanes;
} strip;

INLINE void load_strip(vec *to, wh_rows from, strip at, bool fetches)
{
    const char *first = wh_rows_from(from, at.row, at.column).at;
    if (from.bytes)
        EACH(to[i] = i < at.rows ? load_bytes(first + i * from.stride, at.lanes) : splat(0));
    else if (HALVES && from.half)
        EACH(to[i] = i < at.rows ? load_some(first + i * from.stride, at.lanes, true) : splat(0));
    else
        EACH(to[i] = i < at.rows ? load_some(first + i * from.stride, at.lanes, false) : splat(0));
    if (fetches) {
        int64_t size = wh_element_size(from);
        const char *next =
            wh_rows_from(from, at.row + 2 * WH_INTERPRETER_ROWS, at.column * WH_INTERPRETER_ROWS)
                .at;
        for (int64_t done = 0; done < size * SLOT; done += WH_LINE)
            __builtin_prefetch(next + done, 0, 2);
    }
}

INLINE void store_strip(wh_rows to, const vec *from, strip at)
{
    char *first = wh_rows_from(to, at.row, at.column).at;
    if (to.bytes)
        EACH(if (i < at.rows) store_bytes(first + i * to.stride, from[i], at.lanes));
    else if (HALVES && to.half)
        EACH(if (i < at.rows) store_some(first + i * to.stride, from[i], at.lanes, true));
    else
        EACH(if (i < at.rows) store_some(first + i * to.stride, from[i], at.lanes, false));
}

INLINE void stream_strip(wh_rows to, const vec *from, strip at)
{
    char *first = wh_rows_from(to, at.row, at.column).at;
    EACH(if (i < at.rows) stream(first + i * to.stride, from[i]));
}

INLINE void add_sums(double *totals, const vec *values, int rows)
{
    vec sums[3] = {0};
    EACH(if (i < rows) sums[i % 3] += values[i]);
    float sum[LANES] __attribute__((aligned(sizeof(vec))));
    store(sum, sums[0] + sums[1] + sums[2]);
#pragma omp simd
    for (int i = 0; i < LANES; i++)
        totals[i] += sum[i];
}

/* In f32, squares are taken about the first row, so that a large mean costs no accuracy. */
INLINE void add_moments(double *totals, double *square_totals, const vec *values, int rows)
{
    vec sums[2] = {0};
    vec squares[2] = {0};
    UNROLLED
    for (int i = 1; i < WH_INTERPRETER_ROWS; i++) {
        vec apart = (i < rows ? values[i] : values[0]) - values[0];
        sums[i % 2] += apart;
        squares[i % 2] = multiply_add(apart, apart, squares[i % 2]);
    }
    float parts[3][LANES] __attribute__((aligned(sizeof(vec))));
    store(parts[0], values[0]);
    store(parts[1], sums[0] + sums[1]);
    store(parts[2], squares[0] + squares[1]);
#pragma omp simd
    for (int i = 0; i < LANES; i++) {
        double pivot = parts[0][i];
        double whole = parts[1][i] + rows * pivot;
        totals[i] += whole;
        square_totals[i] += parts[2][i] + pivot * (whole + parts[1][i]);
    }
}

INLINE vec hard_swish_backward(vec dy, vec x)
{
    vec between = dy * multiply_add(x, splat(1.0F / 3), splat(0.5F));
    return if_at_most(x, splat(-3), splat(0), if_at_most(splat(3), x, dy, between));
}

INLINE vec where_between(vec a, vec x, vec low, vec high)
{
    return if_at_most(x, low, splat(0), if_at_most(high, x, splat(0), a));
}

TARGET __attribute__((noinline)) static void run_formula(float *slots, const wh_instruction *step)
{
    const float *in[WH_MAX_ARITY];
    for (int i = 0; i < WH_MAX_ARITY; i++)
        in[i] = slots + step->in[i] * SLOT;
    formulas[step->named](slots + WH_MAX_REGISTERS * SLOT, in, SLOT);
}

/* Input j of the step: all of its slot, or a uniform one's only vector. */
#define ROW(j) load(slots + step->in[j] * SLOT + i * LANES)
#define UNIFORM(j) load(slots + step->in[j] * SLOT)

/* The second input is uniform if the step's `named` is set. */
#define BINARY(sign) \
    if (step->named) \
        EACH(held[i] = held[i] sign UNIFORM(1)); \
    else \
        EACH(held[i] = held[i] sign ROW(1)); \
    break;

INLINE void run_step(const wh_interpreter_job *job, const wh_instruction *step, strip at, vec *held)
{
    float *slots = job->slots;
    vec loaded[WH_INTERPRETER_ROWS];
    switch ((wh_instruction_code)step->code) {
    case WH_CODE_LOAD:
        load_strip(held, job->operands[step->named], at, job->fetches);
        break;
    case WH_CODE_ADD_LOADED:
        load_strip(loaded, job->operands[step->named], at, job->fetches);
        EACH(held[i] += loaded[i]);
        break;
    case WH_CODE_STORE:
        if (job->bypasses[step->named])
            stream_strip(job->operands[step->named], held, at);
        else
            store_strip(job->operands[step->named], held, at);
        break;
    case WH_CODE_SAVE:
        slots += step->named * SLOT;
        EACH(store(slots + i * LANES, held[i]));
        break;
    case WH_CODE_RECALL:
        if (step->named)
            EACH(held[i] = UNIFORM(0));
        else
            EACH(held[i] = ROW(0));
        break;
    case WH_CODE_SUM:
        add_sums(job->totals + step->named * job->total_stride + at.column, held, at.rows);
        break;
    case WH_CODE_MOMENTS:
        add_moments(job->totals + step->named * job->total_stride + at.column,
                    job->totals + (step->named + 1) * job->total_stride + at.column, held, at.rows);
        break;
    case WH_CODE_ROUND:
        EACH(held[i] = round_to_half(held[i]));
        break;
    case WH_CODE_FORMULA:
        run_formula(slots, step);
        EACH(held[i] = load(slots + WH_MAX_REGISTERS * SLOT + i * LANES));
        break;
    case WH_CODE_ADD:
        BINARY(+)
    case WH_CODE_SUBTRACT:
        BINARY(-)
    case WH_CODE_MULTIPLY:
        BINARY(*)
    case WH_CODE_DIVIDE:
        BINARY(/)
    case WH_CODE_RELU:
        EACH(held[i] = at_least(held[i], splat(0)));
        break;
    case WH_CODE_CLAMP:
        EACH(held[i] = if_at_most(UNIFORM(1), held[i], at_most(held[i], UNIFORM(2)),
                                  at_least(held[i], UNIFORM(1))));
        break;
    case WH_CODE_SIGMOID:
        EACH(held[i] = sigmoid(held[i]));
        break;
    case WH_CODE_SILU:
        EACH(held[i] = silu(held[i]));
        break;
    case WH_CODE_GELU:
        EACH(held[i] = gelu(held[i]));
        break;
    case WH_CODE_HARD_SWISH:
        EACH(held[i] = hard_swish(held[i]));
        break;
    case WH_CODE_HARD_SWISH_BACKWARD:
        EACH(held[i] = hard_swish_backward(held[i], ROW(1)));
        break;
    case WH_CODE_QUANTIZE:
        EACH(held[i] = quantize(held[i], UNIFORM(1), UNIFORM(2)));
        break;
    case WH_CODE_DEQUANTIZE:
        EACH(held[i] = (held[i] - UNIFORM(2)) * UNIFORM(1));
        break;
    case WH_CODE_SELECT:
        EACH(held[i] = if_at_most(held[i], splat(0), if_at_most(splat(0), held[i], ROW(2), ROW(1)),
                                  ROW(1)));
        break;
    case WH_CODE_WHERE_POSITIVE:
        EACH(held[i] = if_at_most(ROW(1), splat(0), splat(0), held[i]));
        break;
    case WH_CODE_WHERE_BETWEEN:
        EACH(held[i] = where_between(held[i], ROW(1), UNIFORM(2), UNIFORM(3)));
        break;
    case WH_CODE_NORMALISE:
        /* Rounded as the formula is, since a ReLU's mask hangs on its sign. */
        EACH(held[i] = (held[i] - UNIFORM(1)) * (UNIFORM(2) * UNIFORM(3)));
        EACH(held[i] += UNIFORM(4));
        break;
    case WH_CODE_CENTRED_PRODUCT:
        EACH(held[i] *= ROW(1) - UNIFORM(2));
        break;
    case WH_CODE_NORM_BACKWARD:
        EACH(held[i] = multiply_add(held[i], UNIFORM(3),
                                    multiply_add(ROW(1) - UNIFORM(2), UNIFORM(4), UNIFORM(5))));
        break;
    default:
        __builtin_unreachable();
    }
}

INLINE void interpret_rows(const wh_interpreter_job *job, int row, int rows)
{
    const wh_bytecode *bytecode = job->bytecode;
    const wh_instruction *end = bytecode->steps + bytecode->step_count;
    vec held[WH_INTERPRETER_ROWS];
    EACH(held[i] = splat(0));
    for (int column = 0; column < job->columns; column += LANES) {
        strip at = {row, column, rows, WH_MIN(LANES, job->columns - column)};
        for (int i = 0; i < bytecode->uniform_count && (row == 0 || job->columns > LANES); i++) {
            wh_uniform_load uniform = bytecode->uniforms[i];
            wh_rows from = job->operands[uniform.operand];
            store(job->slots + uniform.operand * SLOT,
                  uniform.scalar
                      ? splat(load_some(from.at, 1, from.half)[0])
                      : load_some(wh_rows_from(from, 0, column).at, at.lanes, from.half));
        }
        for (const wh_instruction *step = bytecode->steps; step < end; step++)
            run_step(job, step, at, held);
    }
}

TARGET static void interpret(const wh_interpreter_job *given)
{
    const wh_interpreter_job job = *given;
    int row = 0;
    for (; row + WH_INTERPRETER_ROWS <= job.rows; row += WH_INTERPRETER_ROWS)
        interpret_rows(&job, row, WH_INTERPRETER_ROWS);
    if (row < job.rows)
        interpret_rows(&job, row, job.rows - row);
}
