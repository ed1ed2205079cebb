/* Runs vector programs over blocks, and merges their totals. An interpreter's memory holds its
 * slots, and then its totals in f64. */
#include "backend_cpu/fused/interpreter.h"

enum { SLOT_FLOATS = (WH_MAX_REGISTERS + 1) * WH_INTERPRETER_ROWS * WH_LANES };

static int64_t kept_images(const wh_vector_program *program)
{
    return program->totals_by_image ? program->images : 1;
}

static int64_t total_stride(const wh_vector_program *program)
{
    return kept_images(program) * wh_padded(program->columns);
}

static size_t total_bytes(const wh_vector_program *program)
{
    return (size_t)(program->total_count * total_stride(program)) * sizeof(double);
}

static double *totals_in(void *memory)
{
    return (double *)memory + SLOT_FLOATS / 2;
}

void wh_mark_streamed_stores(wh_vector_program *program, int64_t least)
{
    int64_t bytes = 0;
    for (int i = 0; i < program->operand_count; i++)
        if (program->operands[i].varies)
            bytes += program->images * program->image_rows * program->operands[i].row_stride;
    program->distant = bytes >= WH_CACHED;
    for (int i = 0; i < program->bytecode.step_count; i++) {
        if (program->bytecode.steps[i].code != WH_CODE_STORE)
            continue;
        wh_vector_operand *store = &program->operands[program->bytecode.steps[i].named];
        int64_t row = program->columns * store->column_stride;
        /* A vector of bf16 is half a line, and streaming half lines is slower than storing. */
        store->large = store->dtype == WHET_F32 &&
                       program->images * program->image_rows * row >= least &&
                       (row | store->row_stride | store->image_stride) % WH_LINE == 0;
    }
}

static bool is_scalar(const wh_vector_program *program, int operand)
{
    return program->operands[operand].column_stride == 0;
}

void wh_plan_register_epilogue(wh_vector_program *program)
{
    const wh_instruction *step = program->bytecode.steps;
    const wh_instruction *last = step + program->bytecode.step_count - 1;
    wh_register_plan *plan = &program->in_registers;
    *plan = (wh_register_plan){.bias = -1, .added = -1, .to = -1};
    if (program->images > 1 || step >= last || last->code != WH_CODE_STORE ||
        step->code != WH_CODE_LOAD || program->operands[step->named].place >= 0)
        return;
    step++;
    plan->rounds = step->code == WH_CODE_ROUND;
    step += plan->rounds;
    if (step->code == WH_CODE_ADD && step->named && !is_scalar(program, step->in[1]))
        plan->bias = step++->in[1];
    if (step->code == WH_CODE_ADD_LOADED)
        plan->added = step++->named;
    if (step->code == WH_CODE_RELU || step->code == WH_CODE_SILU ||
        step->code == WH_CODE_HARD_SWISH ||
        (step->code == WH_CODE_CLAMP && is_scalar(program, step->in[1]) &&
         is_scalar(program, step->in[2])))
        plan->activation = *step++;
    bool has_bytes = program->operands[last->named].dtype == WHET_U8 ||
                     (plan->added >= 0 && program->operands[plan->added].dtype == WHET_U8);
    if (step == last && !has_bytes)
        plan->to = last->named;
}

/* Streaming saves reading each line first, which is no gain where the program reads it anyway. */
static bool bypasses(const wh_interpreter *interpreter, int index, wh_block block)
{
    const wh_vector_program *program = interpreter->program;
    if (!program->operands[index].large || (block.column | block.columns) % WH_LANES)
        return false;
    void *address = interpreter->addresses[program->operands[index].place];
    for (int i = 0; i < index; i++)
        if (program->operands[i].varies &&
            interpreter->addresses[program->operands[i].place] == address)
            return false;
    return (uintptr_t)address % WH_LINE == 0;
}

size_t wh_interpreter_size(const wh_vector_program *program)
{
    /* A block that starts inside a vector adds zeros beyond the last column. */
    return wh_align(SLOT_FLOATS * sizeof(float) + total_bytes(program) + WH_LANES * sizeof(double));
}

void wh_interpreter_start(const wh_interpreter *interpreter)
{
    memset(totals_in(interpreter->memory), 0, total_bytes(interpreter->program));
}

/* The block's first rows that lie in one image. */
typedef struct stretch {
    int64_t image;
    int64_t row;
    int rows;
} stretch;

static stretch first_stretch(const wh_vector_program *program, wh_block block)
{
    if (program->images == 1)
        return (stretch){0, block.first, block.rows};
    int64_t row = block.first % program->image_rows;
    return (stretch){block.first / program->image_rows, row,
                     (int)WH_MIN(block.rows, wh_divide_up(program->image_rows - row, block.step))};
}

static wh_rows locate(const wh_interpreter *interpreter, const wh_vector_operand *operand,
                      wh_block block, stretch part)
{
    return (wh_rows){
        (char *)interpreter->addresses[operand->place] + part.image * operand->image_stride +
            part.row * operand->row_stride + block.column * operand->column_stride,
        operand->row_stride * block.step, operand->dtype == WHET_BF16, operand->dtype == WHET_U8};
}

wh_rows wh_locate_operand(const wh_interpreter *interpreter, int index, wh_block block)
{
    const wh_vector_program *program = interpreter->program;
    return locate(interpreter, &program->operands[index], block, first_stretch(program, block));
}

static void advance(wh_block *block, int rows)
{
    block->first += rows * block->step;
    block->rows -= rows;
}

void wh_interpreter_run(const wh_interpreter *interpreter, wh_block block, const float *result,
                        int64_t pitch)
{
    const wh_vector_program *program = interpreter->program;
    wh_rows operands[WH_MOST_OPERANDS];
    wh_rows made = wh_dense_rows((float *)result, pitch, false);
    bool bypassed[WH_MOST_OPERANDS];
    for (int i = 0; i < program->operand_count; i++)
        bypassed[i] = bypasses(interpreter, i, block);
    while (block.rows > 0) {
        stretch part = first_stretch(program, block);
        for (int i = 0; i < program->operand_count; i++)
            operands[i] = program->operands[i].place < 0
                              ? made
                              : locate(interpreter, &program->operands[i], block, part);
        int64_t kept = program->totals_by_image ? part.image * wh_padded(program->columns) : 0;
        interpreter->loops->interpret(&(wh_interpreter_job){
            &program->bytecode, operands, interpreter->memory,
            totals_in(interpreter->memory) + (program->total_count ? kept + block.column : 0),
            total_stride(program), part.rows, block.columns, .fetches = !result,
            .bypasses = bypassed});
        if (result)
            made = wh_rows_from(made, part.rows, 0);
        advance(&block, part.rows);
    }
}

static void read_uniform(float *to, const wh_interpreter *interpreter, int index, int64_t column,
                         int count)
{
    const wh_vector_operand *operand = &interpreter->program->operands[index];
    wh_load_floats(to, interpreter->addresses[operand->place], operand->dtype, column, 1, count);
}

const wh_register_epilogue *wh_find_register_epilogue(const wh_interpreter *interpreter,
                                                      wh_block block,
                                                      wh_register_epilogue *epilogue)
{
    const wh_vector_program *program = interpreter->program;
    const wh_register_plan *plan = &program->in_registers;
    if (plan->to < 0 || bypasses(interpreter, plan->to, block))
        return NULL;
    stretch all = first_stretch(program, block);
    *epilogue =
        (wh_register_epilogue){.rounds = plan->rounds,
                               .activation = plan->activation.code,
                               .to = locate(interpreter, &program->operands[plan->to], block, all)};
    if (plan->bias >= 0)
        read_uniform(epilogue->bias, interpreter, plan->bias, block.column, block.columns);
    if (plan->added >= 0)
        epilogue->added = locate(interpreter, &program->operands[plan->added], block, all);
    if (epilogue->activation != WH_CODE_CLAMP)
        return epilogue;
    read_uniform(&epilogue->low, interpreter, plan->activation.in[1], 0, 1);
    read_uniform(&epilogue->high, interpreter, plan->activation.in[2], 0, 1);
    return epilogue->low <= epilogue->high ? epilogue : NULL;
}

void wh_interpreter_prefetch(const wh_interpreter *interpreter, wh_block block,
                             wh_prefetch_queue *prefetches)
{
    const wh_vector_program *program = interpreter->program;
    while (program->distant && block.rows > 0) {
        stretch part = first_stretch(program, block);
        for (int i = 0; i < program->operand_count; i++)
            if (program->operands[i].varies && !bypasses(interpreter, i, block))
                wh_prefetch(prefetches, locate(interpreter, &program->operands[i], block, part),
                            part.rows, block.columns);
        advance(&block, part.rows);
    }
}

/* A variance's total is the sum of squares, and follows that of its mean. */
static void write_totals(const wh_interpreter *interpreter, int index, int64_t image)
{
    const wh_vector_program *program = interpreter->program;
    const wh_vector_total *total = &program->totals[index];
    const double *sums = totals_in(interpreter->memory) + index * total_stride(program) +
                         image * wh_padded(program->columns);
    float *out = (float *)interpreter->addresses[total->place] + image * total->image_stride;
    int64_t count = program->image_rows * (program->totals_by_image ? 1 : program->images);
    double share = total->kind == WH_TOTAL_SUM ? 1 : 1 / (double)count;
    for (int64_t i = 0; total->kind != WH_TOTAL_VARIANCE && i < program->columns; i++)
        out[i] = (float)(sums[i] * share);
    for (int64_t i = 0; total->kind == WH_TOTAL_VARIANCE && i < program->columns; i++) {
        double mean = sums[i - total_stride(program)] * share;
        double variance = sums[i] * share - mean * mean;
        out[i] = variance < 0 ? 0 : (float)variance;
    }
}

void wh_interpreter_finish(const wh_interpreter *first, int count, size_t stride)
{
    const wh_vector_program *program = first->program;
    double *merged = totals_in(first->memory);
    int64_t size = program->total_count * total_stride(program);
    for (int i = 1; i < count; i++) {
        const double *more = totals_in((char *)first->memory + (size_t)i * stride);
        for (int64_t j = 0; j < size; j++)
            merged[j] += more[j];
    }
    for (int i = 0; i < program->total_count; i++)
        for (int64_t image = 0; image < kept_images(program); image++)
            write_totals(first, i, image);
}
