/* The usual epilogues of an integer product, which have a loop of their own. The arithmetic before
 * them is four times as fast as for floats, so the interpreter's overhead would show. */
#include "backend_cpu/fused/interpreter.h"

/* Whether a step has this code, and operands that are one number each. */
static bool takes_numbers(const wh_vector_program *program, const wh_instruction *step,
                          wh_instruction_code code)
{
    return step->code == code && program->operands[step->in[1]].column_stride == 0 &&
           program->operands[step->in[2]].column_stride == 0;
}

/* Beside a projection shortcut, the other branch comes first, and waits in a slot for the sums.
 * Returns that slot, or -1. */
static int plan_early_residual(wh_vector_program *program, const wh_instruction *step)
{
    if (step->code != WH_CODE_LOAD || program->operands[step->named].dtype != WHET_U8 ||
        !takes_numbers(program, &step[1], WH_CODE_DEQUANTIZE) || step[2].code != WH_CODE_SAVE)
        return -1;
    program->requantization.added = step->named;
    program->requantization.added_grid = step[1];
    return step[2].named;
}

/* Returns the step after any residual. Bytes are converted while the sums wait in their slot. */
static const wh_instruction *plan_residual(wh_vector_program *program, const wh_instruction *step,
                                           const wh_instruction *last)
{
    wh_requantization_plan *plan = &program->requantization;
    if (step->code == WH_CODE_ADD_LOADED && program->operands[step->named].dtype == WHET_F32) {
        plan->added = step->named;
        return step + 1;
    }
    if (last - step < 4 || step->code != WH_CODE_SAVE || step[1].code != WH_CODE_LOAD ||
        program->operands[step[1].named].dtype != WHET_U8 ||
        !takes_numbers(program, &step[2], WH_CODE_DEQUANTIZE) || step[3].code != WH_CODE_ADD ||
        step[3].named || step[3].in[1] != step->named)
        return step;
    plan->added = step[1].named;
    plan->added_grid = step[2];
    return step + 4;
}

void wh_plan_requantization(wh_vector_program *program)
{
    const wh_instruction *step = program->bytecode.steps;
    const wh_instruction *last = step + program->bytecode.step_count - 1;
    wh_requantization_plan *plan = &program->requantization;
    *plan = (wh_requantization_plan){.bias = -1, .added = -1, .to = -1};
    int waiting = last - step > 5 ? plan_early_residual(program, step) : -1;
    step += waiting < 0 ? 0 : 3;
    if (program->images > 1 || last - step < 2 || last->code != WH_CODE_STORE ||
        step->code != WH_CODE_LOAD || program->operands[step->named].place >= 0 ||
        step[1].code != WH_CODE_MULTIPLY || !step[1].named)
        return;
    plan->scale = step[1].in[1];
    step += 2;
    if (step->code == WH_CODE_ADD && step->named)
        plan->bias = step++->in[1];
    if (takes_numbers(program, step, WH_CODE_QUANTIZE) &&
        takes_numbers(program, step + 1, WH_CODE_DEQUANTIZE) && step->in[2] == step[1].in[2]) {
        plan->rounding[0] = *step++;
        plan->rounding[1] = *step++;
    }
    if (waiting >= 0 && (step->code != WH_CODE_ADD || step->named || step->in[1] != waiting))
        return;
    step = waiting < 0 ? plan_residual(program, step, last) : step + 1;
    if (step->code == WH_CODE_RELU || step->code == WH_CODE_SILU || step->code == WH_CODE_GELU ||
        step->code == WH_CODE_HARD_SWISH || takes_numbers(program, step, WH_CODE_CLAMP))
        plan->activation = *step++;
    bool quantizes = takes_numbers(program, step, WH_CODE_QUANTIZE);
    if (quantizes)
        plan->grid = *step++;
    if (step == last && program->operands[last->named].dtype == (quantizes ? WHET_U8 : WHET_F32))
        plan->to = last->named;
}

static void read_columns(float *to, const wh_interpreter *interpreter, int index, wh_block block)
{
    const wh_vector_operand *operand = &interpreter->program->operands[index];
    bool varies = operand->column_stride != 0;
    wh_load_floats(to, interpreter->addresses[operand->place], operand->dtype,
                   varies ? block.column : 0, varies, block.columns);
}

static float read_number(const wh_interpreter *interpreter, const wh_instruction *step, int input)
{
    if (step->code == WH_CODE_LOAD)
        return 0;
    const wh_vector_operand *operand = &interpreter->program->operands[step->in[input]];
    const void *address = interpreter->addresses[operand->place];
    return operand->dtype == WHET_F32 ? *(const float *)address
                                      : wh_bits_float((uint32_t) * (const uint16_t *)address << 16);
}

/* False if the program has to be interpreted. */
static bool describe(wh_requantization *how, const wh_interpreter *interpreter, wh_block block)
{
    const wh_requantization_plan *plan = &interpreter->program->requantization;
    if (plan->to < 0)
        return false;
    int code = plan->activation.code;
    bool clamps = code == WH_CODE_CLAMP;
    *how = (wh_requantization){
        .rounding = {plan->rounding[0].code != WH_CODE_LOAD,
                     read_number(interpreter, &plan->rounding[0], 1),
                     read_number(interpreter, &plan->rounding[1], 1),
                     read_number(interpreter, &plan->rounding[0], 2)},
        .added_scale = read_number(interpreter, &plan->added_grid, 1),
        .added_zero = read_number(interpreter, &plan->added_grid, 2),
        .activation = code,
        .low = clamps                 ? read_number(interpreter, &plan->activation, 1)
               : code == WH_CODE_RELU ? 0
                                      : -INFINITY,
        .high = clamps ? read_number(interpreter, &plan->activation, 2) : INFINITY,
        .to = wh_locate_operand(interpreter, plan->to, block),
        .inverse = read_number(interpreter, &plan->grid, 1),
        .zero = read_number(interpreter, &plan->grid, 2),
    };
    read_columns(how->scale, interpreter, plan->scale, block);
    if (plan->bias >= 0)
        read_columns(how->bias, interpreter, plan->bias, block);
    if (plan->added >= 0)
        how->added = wh_locate_operand(interpreter, plan->added, block);
    return how->low <= how->high && (!how->to.bytes || how->inverse > 0);
}

void wh_requantize(const wh_interpreter *interpreter, wh_block block, const float *sums,
                   int64_t pitch)
{
    wh_requantization how;
    if (describe(&how, interpreter, block))
        interpreter->loops->requantize(&how, sums, pitch, block.rows, block.columns);
    else
        wh_interpreter_run(interpreter, block, sums, pitch);
}
