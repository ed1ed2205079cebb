/* Translates a region's registers into bytecode for the vector interpreter, which has one
 * accumulator. A value goes to its slot only if something else must pass through the accumulator
 * before its last use. */
#include "backend_cpu/fused/interpreter.h"

enum { NONE = -1 };

/* A store or a total. */
typedef struct sink {
    wh_instruction_code code;
    int named;
    int source;
    bool done;
} sink;

typedef struct translation {
    wh_vector_program *program;
    const wh_region *region;
    int result;   /* the register of the producer's block, or NONE */
    bool rounds;  /* that block, as storing it would */
    int held;     /* in the accumulator */
    int unloaded; /* operands that a store might still overwrite before they are read */
    int uses[WH_MAX_REGISTERS];
    bool saved[WH_MAX_REGISTERS];
    bool uniform[WH_MAX_REGISTERS];
    int sink_count;
    sink sinks[WH_MOST_OPERANDS];
} translation;

/* A function that has a step of its own, and which of its inputs that step takes as uniform. */
static const struct {
    int function;
    wh_instruction_code code;
    unsigned uniform;
} special_steps[] = {
    {WH_FUNCTION_relu, WH_CODE_RELU, 0},
    {WH_FUNCTION_clamp, WH_CODE_CLAMP, 0x6},
    {WH_FUNCTION_sigmoid, WH_CODE_SIGMOID, 0},
    {WH_FUNCTION_silu, WH_CODE_SILU, 0},
    {WH_FUNCTION_gelu, WH_CODE_GELU, 0},
    {WH_FUNCTION_hard_swish, WH_CODE_HARD_SWISH, 0},
    {WH_FUNCTION_hard_swish_backward, WH_CODE_HARD_SWISH_BACKWARD, 0},
    {WH_FUNCTION_quantize, WH_CODE_QUANTIZE, 0x6},
    {WH_FUNCTION_dequantize, WH_CODE_DEQUANTIZE, 0x6},
    {WH_FUNCTION_select, WH_CODE_SELECT, 0},
    {WH_FUNCTION_where_positive, WH_CODE_WHERE_POSITIVE, 0},
    {WH_FUNCTION_where_between, WH_CODE_WHERE_BETWEEN, 0xc},
    {WH_FUNCTION_normalise, WH_CODE_NORMALISE, 0x1e},
    {WH_FUNCTION_normalise_batch, WH_CODE_NORMALISE, 0x1e},
    {WH_FUNCTION_normalise_shared, WH_CODE_NORMALISE, 0x3e},
    {WH_FUNCTION_centred_product, WH_CODE_CENTRED_PRODUCT, 0x4},
    {WH_FUNCTION_norm_backward, WH_CODE_NORM_BACKWARD, 0x3c},
};

/* A program that grows too long keeps counting, and is refused at the end. */
static void emit(translation *state, wh_instruction_code code, int named, const int *in, int arity)
{
    wh_bytecode *bytecode = &state->program->bytecode;
    wh_instruction step = {.code = (uint8_t)code, .named = (uint8_t)named};
    for (int i = 0; i < WH_MAX_ARITY && arity > 0; i++)
        step.in[i] = (uint8_t)in[i < arity ? i : 0];
    if (bytecode->step_count < (int)WH_COUNT(bytecode->steps))
        bytecode->steps[bytecode->step_count] = step;
    bytecode->step_count++;
}

static void save(translation *state)
{
    emit(state, WH_CODE_SAVE, state->held, NULL, 0);
    state->saved[state->held] = true;
}

/* Makes way for another value in the accumulator. */
static void spill(translation *state)
{
    int held = state->held;
    if (held != NONE && state->uses[held] > 0 && !state->saved[held] && !state->uniform[held])
        save(state);
}

static bool is_unloaded(const translation *state, int index)
{
    return index < state->region->load_count && index != state->held && !state->saved[index] &&
           !state->uniform[index];
}

/* Runs the sinks of the value in the accumulator, as far as they are safe yet. */
static void drain(translation *state)
{
    for (int i = 0; i < state->sink_count; i++) {
        sink *next = &state->sinks[i];
        if (next->done || next->source != state->held ||
            (next->code == WH_CODE_STORE && state->unloaded > 0))
            continue;
        emit(state, next->code, next->named, NULL, 0);
        next->done = true;
        state->uses[next->source]--;
    }
}

static void bring(translation *state, int index)
{
    if (state->held == index)
        return;
    spill(state);
    if (is_unloaded(state, index)) {
        emit(state, WH_CODE_LOAD, index, NULL, 0);
        if (index == state->result && state->rounds)
            emit(state, WH_CODE_ROUND, 0, NULL, 0);
        state->unloaded -= index != state->result;
    } else {
        emit(state, WH_CODE_RECALL, state->uniform[index], &index, 1);
    }
    state->held = index;
    drain(state);
}

static void fill_slot(translation *state, int index)
{
    if (state->saved[index])
        return;
    bring(state, index);
    save(state);
}

/* The accumulator takes the first input. The others come from slots, whole unless in `uniform`. */
static void apply(translation *state, wh_instruction_code code, int named, wh_region_step step,
                  unsigned uniform)
{
    bool from_slots = code == WH_CODE_FORMULA;
    for (int i = !from_slots; i < step.arity; i++)
        if (!(uniform >> i & 1) && step.in[i] == state->held)
            fill_slot(state, step.in[i]);
    for (int i = !from_slots; i < step.arity; i++)
        if (!(uniform >> i & 1))
            fill_slot(state, step.in[i]);
    if (!from_slots)
        bring(state, step.in[0]);
    for (int i = 0; i < step.arity; i++)
        state->uses[step.in[i]]--;
    spill(state);
    emit(state, code, named, step.in, step.arity);
}

static void take_input(translation *state, int index)
{
    bring(state, index);
    state->uses[index]--;
    spill(state);
}

static void translate_binary(translation *state, wh_instruction_code code, wh_region_step step)
{
    int *in = step.in;
    bool commutes = code == WH_CODE_ADD || code == WH_CODE_MULTIPLY;
    if (commutes && !state->uniform[in[1]] && in[0] != state->held &&
        (in[1] == state->held || in[1] == state->result || state->uniform[in[0]]))
        step = (wh_region_step){step.op, 2, {in[1], in[0]}};
    if (code == WH_CODE_ADD && is_unloaded(state, in[1]) && in[1] != state->result &&
        state->uses[in[1]] == 1) {
        take_input(state, in[0]);
        emit(state, WH_CODE_ADD_LOADED, in[1], NULL, 0);
        state->uses[in[1]]--;
        state->unloaded--;
        return;
    }
    bool uniform = state->uniform[in[1]];
    apply(state, code, uniform, step, uniform ? 0x2 : 0);
}

static void translate_function(translation *state, wh_region_step step)
{
    unsigned uniform = 0;
    for (int i = 0; i < WH_MAX_ARITY; i++)
        uniform |= (unsigned)(i < step.arity && state->uniform[step.in[i]]) << i;
    for (size_t i = 0; i < WH_COUNT(special_steps); i++) {
        if (special_steps[i].function == step.op->function &&
            !(special_steps[i].uniform & ~uniform)) {
            apply(state, special_steps[i].code, 0, step, special_steps[i].uniform);
            return;
        }
    }
    apply(state, WH_CODE_FORMULA, step.op->function, step, 0);
}

/* The only input of a function that just passes one on, or NONE. */
static int passed_input(const wh_region_step *step)
{
    int function = step->op->function;
    if (function == WH_FUNCTION_assign)
        return step->in[1];
    return function == WH_FUNCTION_copy || function == WH_FUNCTION_detach ? step->in[0] : NONE;
}

static void translate_step(translation *state, wh_region_step step)
{
    int function = step.op->function;
    if (passed_input(&step) != NONE)
        take_input(state, passed_input(&step));
    else if (function == WH_FUNCTION_add)
        translate_binary(state, WH_CODE_ADD, step);
    else if (function == WH_FUNCTION_subtract)
        translate_binary(state, WH_CODE_SUBTRACT, step);
    else if (function == WH_FUNCTION_multiply)
        translate_binary(state, WH_CODE_MULTIPLY, step);
    else if (function == WH_FUNCTION_divide)
        translate_binary(state, WH_CODE_DIVIDE, step);
    else
        translate_function(state, step);
}

/* Counts back from the sinks, so that what leads to none of them has no uses. */
static void count_uses(translation *state)
{
    const wh_region *region = state->region;
    for (int i = 0; i < state->sink_count; i++)
        state->uses[state->sinks[i].source]++;
    for (int i = region->step_count - 1; i >= 0; i--) {
        const wh_region_step *step = &region->steps[i];
        if (state->uses[region->load_count + i] == 0)
            continue;
        if (passed_input(step) != NONE)
            state->uses[passed_input(step)]++;
        for (int j = 0; passed_input(step) == NONE && j < step->arity; j++)
            state->uses[step->in[j]]++;
    }
}

static bool translate(translation *state)
{
    const wh_region *region = state->region;
    for (int i = 0; i < region->step_count; i++) {
        if (state->uses[region->load_count + i] == 0)
            continue;
        translate_step(state, region->steps[i]);
        state->held = region->load_count + i;
        drain(state);
    }
    /* A load that only a sink reads must still come before the first store. */
    for (int i = 0; i < region->load_count; i++)
        if (state->uses[i] > 0 && is_unloaded(state, i))
            bring(state, i);
    drain(state);
    for (int i = 0; i < state->sink_count; i++)
        if (!state->sinks[i].done)
            bring(state, state->sinks[i].source);
    return state->program->bytecode.step_count <= (int)WH_COUNT(state->program->bytecode.steps);
}

/* ---- Operands ---- */

static int place_of(const wh_group *group, const whet_value *value)
{
    for (int i = 0; i < group->in_count + group->out_count; i++)
        if (wh_group_operand(group, i) == value)
            return i;
    return NONE;
}

static int64_t stride_from_end(const wh_region *region, const wh_operand *operand, int back)
{
    return back < region->rank ? operand->strides[region->rank - 1 - back] : 0;
}

/* A region of one axis is cut into rows of the program's columns. */
static wh_vector_operand describe(const translation *state, const wh_operand *operand, int place)
{
    const wh_region *region = state->region;
    int64_t size = (int64_t)wh_dtype_size(operand->dtype);
    int64_t column = stride_from_end(region, operand, 0);
    int64_t row =
        region->rank == 1 ? column * state->program->columns : stride_from_end(region, operand, 1);
    return (wh_vector_operand){place,
                               operand->dtype,
                               row != 0,
                               false,
                               column * size,
                               row * size,
                               stride_from_end(region, operand, 2) * size};
}

static bool is_readable(const wh_operand *operand, bool halves)
{
    return operand->dtype == WHET_F32 || operand->dtype == WHET_U8 ||
           (operand->dtype == WHET_BF16 && halves);
}

static bool is_dense(const translation *state, const wh_operand *operand)
{
    return stride_from_end(state->region, operand, 0) == 1;
}

static void add_store(translation *state, wh_vector_operand operand, int source)
{
    wh_vector_program *program = state->program;
    state->sinks[state->sink_count++] =
        (sink){WH_CODE_STORE, program->operand_count, source, false};
    program->operands[program->operand_count++] = operand;
}

/* Sums go down the rows. Moments need no pivot, so they take the value from before that. */
static bool add_totals(translation *state, const wh_group *launch, const wh_group *pointwise)
{
    const wh_region *region = state->region;
    wh_vector_program *program = state->program;
    if (region->total_count && (region->rank < 2 || region->reduced >> (region->rank - 2) != 1))
        return false;
    program->total_count = region->total_count;
    program->totals_by_image = region->rank == 3 && !(region->reduced & 1);
    for (int i = 0; i < region->total_count; i++) {
        const wh_region_total *total = &region->totals[i];
        int source = total->result.source;
        if (total->kind == WH_TOTAL_MAX || !is_dense(state, &total->result))
            return false;
        program->totals[i] = (wh_vector_total){
            total->kind, place_of(launch, wh_group_operand(pointwise, total->result.address)),
            stride_from_end(region, &total->result, 2)};
        if (total->kind == WH_TOTAL_SUM)
            state->sinks[state->sink_count++] = (sink){WH_CODE_SUM, i, source, false};
        else if (total->kind == WH_TOTAL_MEAN)
            state->sinks[state->sink_count++] =
                (sink){WH_CODE_MOMENTS, i, region->steps[source - region->load_count].in[0], false};
    }
    return true;
}

static bool add_loads(translation *state, const wh_group *launch, const wh_group *pointwise,
                      bool halves)
{
    wh_vector_program *program = state->program;
    wh_bytecode *bytecode = &program->bytecode;
    for (int i = 0; i < state->region->load_count; i++) {
        const wh_operand *load = &state->region->loads[i];
        program->operands[i] = (wh_vector_operand){.place = NONE};
        if (i == state->result || state->uses[i] == 0)
            continue;
        wh_vector_operand operand =
            describe(state, load, place_of(launch, pointwise->in[load->address]));
        bool scalar = operand.column_stride == 0 && !operand.varies;
        if (!is_readable(load, halves) || (load->dtype == WHET_U8 && !operand.varies) ||
            !(is_dense(state, load) || scalar))
            return false;
        program->operands[i] = operand;
        state->uniform[i] = !operand.varies;
        state->unloaded += operand.varies;
        if (!operand.varies)
            bytecode->uniforms[bytecode->uniform_count++] = (wh_uniform_load){(uint8_t)i, scalar};
    }
    return true;
}

static bool add_stores(translation *state, const wh_group *launch, const wh_group *pointwise,
                       bool halves)
{
    for (int i = 0; i < state->region->store_count; i++) {
        const wh_operand *store = &state->region->stores[i];
        if (!is_readable(store, halves) || !is_dense(state, store))
            return false;
        int place = place_of(launch, wh_group_operand(pointwise, store->address));
        add_store(state, describe(state, store, place), store->source);
    }
    return true;
}

/* `y` is the producer's result, or NULL. */
static bool compile(wh_vector_program *program, const wh_group *launch, const wh_group *pointwise,
                    const whet_value *y, bool halves)
{
    const wh_region *region = pointwise->region;
    translation state = {program, region, .result = NONE, .held = NONE};
    int64_t inner = region->size[region->rank - 1];
    bool cut = region->rank == 1 && !y;
    if (region->rank > 3 || (cut && inner % WH_LANES))
        return false;
    *program = (wh_vector_program){.images = region->rank == 3 ? region->size[0] : 1,
                                   .image_rows = region->rank > 1 ? region->size[region->rank - 2]
                                                 : cut            ? inner / WH_LANES
                                                                  : 1,
                                   .columns = cut ? WH_LANES : inner,
                                   .operand_count = region->load_count};
    if (y) {
        state.result = place_of(pointwise, y);
        state.rounds = y->dtype == WHET_BF16;
        if (place_of(launch, y) != NONE)
            add_store(&state, describe(&state, &region->loads[state.result], place_of(launch, y)),
                      state.result);
    }
    if (!add_stores(&state, launch, pointwise, halves) || !add_totals(&state, launch, pointwise))
        return false;
    count_uses(&state);
    return add_loads(&state, launch, pointwise, halves) && translate(&state);
}

bool wh_compile_vector_region(wh_vector_program *program, const wh_group *group, bool halves)
{
    return compile(program, group, group, NULL, halves);
}

bool wh_compile_vector_epilogue(wh_vector_program *program, const wh_group *fused, bool halves)
{
    return compile(program, fused, fused->epilogue, fused->producer->out[0], halves);
}

void wh_compile_vector_store(wh_vector_program *program, const wh_group *producer, int64_t columns)
{
    const whet_value *y = producer->out[0];
    int64_t size = (int64_t)wh_dtype_size(y->dtype);
    *program = (wh_vector_program){
        .bytecode = {.step_count = 2,
                     .steps = {{.code = WH_CODE_LOAD}, {WH_CODE_STORE, .named = 1}}},
        .images = 1,
        .image_rows = wh_shape_count(&y->shape) / columns,
        .columns = columns,
        .operand_count = 2,
        .operands = {{.place = NONE},
                     {producer->in_count, y->dtype, true, false, size, columns * size, 0}},
    };
}
