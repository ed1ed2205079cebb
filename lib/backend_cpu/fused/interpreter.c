/* Runs sweeps over blocks, and merges their totals. A sweeper's memory holds its slots, and then
 * its totals in f64. */
#include "backend_cpu/fused/interpreter.h"

enum { SLOT_FLOATS = (WH_MAX_REGISTERS + 1) * WH_SWEEP_ROWS * WH_LANES };

static int64_t kept_images(const wh_sweep *sweep)
{
    return sweep->totals_by_image ? sweep->images : 1;
}

static int64_t total_stride(const wh_sweep *sweep)
{
    return kept_images(sweep) * wh_padded(sweep->columns);
}

static size_t total_bytes(const wh_sweep *sweep)
{
    return (size_t)(sweep->total_count * total_stride(sweep)) * sizeof(double);
}

static double *totals_in(void *memory)
{
    return (double *)memory + SLOT_FLOATS / 2;
}

void wh_sweep_mark_large(wh_sweep *sweep, int64_t least)
{
    int64_t bytes = 0;
    for (int i = 0; i < sweep->operand_count; i++)
        if (sweep->operands[i].varies)
            bytes += sweep->images * sweep->image_rows * sweep->operands[i].row_stride;
    sweep->distant = bytes >= WH_CACHED;
    for (int i = 0; i < sweep->program.step_count; i++) {
        if (sweep->program.steps[i].code != WH_SWEEP_STORE)
            continue;
        wh_sweep_operand *store = &sweep->operands[sweep->program.steps[i].named];
        int64_t row = sweep->columns * store->column_stride;
        /* A vector of bf16 is half a line, and streaming half lines is slower than storing. */
        store->large = !store->half && sweep->images * sweep->image_rows * row >= least &&
                       (row | store->row_stride | store->image_stride) % WH_LINE == 0;
    }
}

static bool is_scalar(const wh_sweep *sweep, int operand)
{
    return sweep->operands[operand].column_stride == 0;
}

void wh_sweep_find_ending(wh_sweep *sweep)
{
    const wh_sweep_step *step = sweep->program.steps;
    const wh_sweep_step *last = step + sweep->program.step_count - 1;
    wh_ending_plan *plan = &sweep->ending;
    *plan = (wh_ending_plan){.bias = -1, .added = -1, .to = -1};
    if (sweep->images > 1 || step >= last || last->code != WH_SWEEP_STORE ||
        step->code != WH_SWEEP_LOAD || sweep->operands[step->named].place >= 0)
        return;
    step++;
    plan->rounds = step->code == WH_SWEEP_ROUND;
    step += plan->rounds;
    if (step->code == WH_SWEEP_ADD && step->named && !is_scalar(sweep, step->in[1]))
        plan->bias = step++->in[1];
    if (step->code == WH_SWEEP_ADD_LOADED)
        plan->added = step++->named;
    if (step->code == WH_SWEEP_RELU || step->code == WH_SWEEP_HARD_SWISH ||
        (step->code == WH_SWEEP_CLAMP && is_scalar(sweep, step->in[1]) &&
         is_scalar(sweep, step->in[2])))
        plan->activation = *step++;
    if (step == last)
        plan->to = last->named;
}

/* Streaming saves reading each line first, which is no gain where the sweep reads it anyway. */
static bool bypasses(const wh_sweeper *sweeper, int index, wh_block block)
{
    const wh_sweep *sweep = sweeper->sweep;
    if (!sweep->operands[index].large || (block.column | block.columns) % WH_LANES)
        return false;
    void *address = sweeper->addresses[sweep->operands[index].place];
    for (int i = 0; i < index; i++)
        if (sweep->operands[i].varies && sweeper->addresses[sweep->operands[i].place] == address)
            return false;
    return (uintptr_t)address % WH_LINE == 0;
}

size_t wh_sweeper_size(const wh_sweep *sweep)
{
    /* A block that starts inside a vector adds zeros beyond the last column. */
    return wh_align(SLOT_FLOATS * sizeof(float) + total_bytes(sweep) + WH_LANES * sizeof(double));
}

void wh_sweeper_start(const wh_sweeper *sweeper)
{
    memset(totals_in(sweeper->memory), 0, total_bytes(sweeper->sweep));
}

/* The block's first rows that lie in one image. */
typedef struct stretch {
    int64_t image;
    int64_t row;
    int rows;
} stretch;

static stretch first_stretch(const wh_sweep *sweep, wh_block block)
{
    if (sweep->images == 1)
        return (stretch){0, block.first, block.rows};
    int64_t row = block.first % sweep->image_rows;
    return (stretch){block.first / sweep->image_rows, row,
                     (int)WH_MIN(block.rows, wh_divide_up(sweep->image_rows - row, block.step))};
}

static wh_rows locate(const wh_sweeper *sweeper, const wh_sweep_operand *operand, wh_block block,
                      stretch part)
{
    return (wh_rows){(char *)sweeper->addresses[operand->place] +
                         part.image * operand->image_stride + part.row * operand->row_stride +
                         block.column * operand->column_stride,
                     operand->row_stride * block.step, operand->half};
}

static void advance(wh_block *block, int rows)
{
    block->first += rows * block->step;
    block->rows -= rows;
}

void wh_sweeper_run(const wh_sweeper *sweeper, wh_block block, const float *result, int64_t pitch)
{
    const wh_sweep *sweep = sweeper->sweep;
    wh_rows operands[WH_MOST_OPERANDS];
    wh_rows made = {(char *)result, pitch * (int64_t)sizeof(float), false};
    bool bypassed[WH_MOST_OPERANDS];
    for (int i = 0; i < sweep->operand_count; i++)
        bypassed[i] = bypasses(sweeper, i, block);
    while (block.rows > 0) {
        stretch part = first_stretch(sweep, block);
        for (int i = 0; i < sweep->operand_count; i++)
            operands[i] = sweep->operands[i].place < 0
                              ? made
                              : locate(sweeper, &sweep->operands[i], block, part);
        int64_t kept = sweep->totals_by_image ? part.image * wh_padded(sweep->columns) : 0;
        sweeper->loops->sweep(&(wh_sweep_job){&sweep->program, operands, sweeper->memory,
                                              totals_in(sweeper->memory) +
                                                  (sweep->total_count ? kept + block.column : 0),
                                              total_stride(sweep), part.rows, block.columns,
                                              .fetches = !result, .bypasses = bypassed});
        if (result)
            made = wh_rows_from(made, part.rows, 0);
        advance(&block, part.rows);
    }
}

static void read_uniform(float *to, const wh_sweeper *sweeper, int index, int64_t column, int count)
{
    const wh_sweep_operand *operand = &sweeper->sweep->operands[index];
    wh_load_floats(to, sweeper->addresses[operand->place], operand->half ? WHET_BF16 : WHET_F32,
                   column, 1, count);
}

const wh_ending *wh_sweeper_ending(const wh_sweeper *sweeper, wh_block block, wh_ending *ending)
{
    const wh_sweep *sweep = sweeper->sweep;
    const wh_ending_plan *plan = &sweep->ending;
    if (plan->to < 0 || bypasses(sweeper, plan->to, block))
        return NULL;
    stretch all = first_stretch(sweep, block);
    *ending = (wh_ending){.rounds = plan->rounds,
                          .activation = plan->activation.code,
                          .to = locate(sweeper, &sweep->operands[plan->to], block, all)};
    if (plan->bias >= 0)
        read_uniform(ending->bias, sweeper, plan->bias, block.column, block.columns);
    if (plan->added >= 0)
        ending->added = locate(sweeper, &sweep->operands[plan->added], block, all);
    if (ending->activation != WH_SWEEP_CLAMP)
        return ending;
    read_uniform(&ending->low, sweeper, plan->activation.in[1], 0, 1);
    read_uniform(&ending->high, sweeper, plan->activation.in[2], 0, 1);
    return ending->low <= ending->high ? ending : NULL;
}

void wh_sweeper_wish(const wh_sweeper *sweeper, wh_block block, wh_wishes *wishes)
{
    const wh_sweep *sweep = sweeper->sweep;
    while (sweep->distant && block.rows > 0) {
        stretch part = first_stretch(sweep, block);
        for (int i = 0; i < sweep->operand_count; i++)
            if (sweep->operands[i].varies && !bypasses(sweeper, i, block))
                wh_wish(wishes, locate(sweeper, &sweep->operands[i], block, part), part.rows,
                        block.columns);
        advance(&block, part.rows);
    }
}

/* A variance's total is the sum of squares, and follows that of its mean. */
static void write_totals(const wh_sweeper *sweeper, int index, int64_t image)
{
    const wh_sweep *sweep = sweeper->sweep;
    const wh_sweep_total *total = &sweep->totals[index];
    const double *sums = totals_in(sweeper->memory) + index * total_stride(sweep) +
                         image * wh_padded(sweep->columns);
    float *out = (float *)sweeper->addresses[total->place] + image * total->image_stride;
    int64_t count = sweep->image_rows * (sweep->totals_by_image ? 1 : sweep->images);
    double share = total->kind == WH_TOTAL_SUM ? 1 : 1 / (double)count;
    for (int64_t i = 0; total->kind != WH_TOTAL_VARIANCE && i < sweep->columns; i++)
        out[i] = (float)(sums[i] * share);
    for (int64_t i = 0; total->kind == WH_TOTAL_VARIANCE && i < sweep->columns; i++) {
        double mean = sums[i - total_stride(sweep)] * share;
        double variance = sums[i] * share - mean * mean;
        out[i] = variance < 0 ? 0 : (float)variance;
    }
}

void wh_sweeper_finish(const wh_sweeper *first, int count, size_t stride)
{
    const wh_sweep *sweep = first->sweep;
    double *merged = totals_in(first->memory);
    int64_t size = sweep->total_count * total_stride(sweep);
    for (int i = 1; i < count; i++) {
        const double *more = totals_in((char *)first->memory + (size_t)i * stride);
        for (int64_t j = 0; j < size; j++)
            merged[j] += more[j];
    }
    for (int i = 0; i < sweep->total_count; i++)
        for (int64_t image = 0; image < kept_images(sweep); image++)
            write_totals(first, i, image);
}
