/* Translates a region's registers into the steps of a sweep, which has one accumulator. A value
 * goes to its slot only if something else must pass through the accumulator before its last use. */
#include "backend_cpu/fused/interpreter.h"

enum { NONE = -1 };

/* A store or a total. */
typedef struct sink {
    wh_sweep_code code;
    int named;
    int source;
    bool done;
} sink;

typedef struct translation {
    wh_sweep *sweep;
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
    wh_sweep_code code;
    unsigned uniform;
} special_steps[] = {
    {WH_FUNCTION_relu, WH_SWEEP_RELU, 0},
    {WH_FUNCTION_clamp, WH_SWEEP_CLAMP, 0x6},
    {WH_FUNCTION_hard_swish, WH_SWEEP_HARD_SWISH, 0},
    {WH_FUNCTION_hard_swish_backward, WH_SWEEP_HARD_SWISH_BACKWARD, 0},
    {WH_FUNCTION_select, WH_SWEEP_SELECT, 0},
    {WH_FUNCTION_where_positive, WH_SWEEP_WHERE_POSITIVE, 0},
    {WH_FUNCTION_where_between, WH_SWEEP_WHERE_BETWEEN, 0xc},
    {WH_FUNCTION_normalise, WH_SWEEP_NORMALISE, 0x1e},
    {WH_FUNCTION_normalise_batch, WH_SWEEP_NORMALISE, 0x1e},
    {WH_FUNCTION_normalise_shared, WH_SWEEP_NORMALISE, 0x3e},
    {WH_FUNCTION_centred_product, WH_SWEEP_CENTRED_PRODUCT, 0x4},
    {WH_FUNCTION_norm_backward, WH_SWEEP_NORM_BACKWARD, 0x3c},
};

/* A program that grows too long keeps counting, and is refused at the end. */
static void emit(translation *state, wh_sweep_code code, int named, const int *in, int arity)
{
    wh_sweep_program *program = &state->sweep->program;
    wh_sweep_step step = {.code = (uint8_t)code, .named = (uint8_t)named};
    for (int i = 0; i < WH_MAX_ARITY && arity > 0; i++)
        step.in[i] = (uint8_t)in[i < arity ? i : 0];
    if (program->step_count < (int)WH_COUNT(program->steps))
        program->steps[program->step_count] = step;
    program->step_count++;
}

static void save(translation *state)
{
    emit(state, WH_SWEEP_SAVE, state->held, NULL, 0);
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
            (next->code == WH_SWEEP_STORE && state->unloaded > 0))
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
        emit(state, WH_SWEEP_LOAD, index, NULL, 0);
        if (index == state->result && state->rounds)
            emit(state, WH_SWEEP_ROUND, 0, NULL, 0);
        state->unloaded -= index != state->result;
    } else {
        emit(state, WH_SWEEP_RECALL, state->uniform[index], &index, 1);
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
static void apply(translation *state, wh_sweep_code code, int named, wh_region_step step,
                  unsigned uniform)
{
    bool from_slots = code == WH_SWEEP_FORMULA;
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

static void translate_binary(translation *state, wh_sweep_code code, wh_region_step step)
{
    int *in = step.in;
    bool commutes = code == WH_SWEEP_ADD || code == WH_SWEEP_MULTIPLY;
    if (commutes && !state->uniform[in[1]] && in[0] != state->held &&
        (in[1] == state->held || in[1] == state->result || state->uniform[in[0]]))
        step = (wh_region_step){step.op, 2, {in[1], in[0]}};
    if (code == WH_SWEEP_ADD && is_unloaded(state, in[1]) && in[1] != state->result &&
        state->uses[in[1]] == 1) {
        take_input(state, in[0]);
        emit(state, WH_SWEEP_ADD_LOADED, in[1], NULL, 0);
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
    apply(state, WH_SWEEP_FORMULA, step.op->function, step, 0);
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
        translate_binary(state, WH_SWEEP_ADD, step);
    else if (function == WH_FUNCTION_subtract)
        translate_binary(state, WH_SWEEP_SUBTRACT, step);
    else if (function == WH_FUNCTION_multiply)
        translate_binary(state, WH_SWEEP_MULTIPLY, step);
    else if (function == WH_FUNCTION_divide)
        translate_binary(state, WH_SWEEP_DIVIDE, step);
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
    return state->sweep->program.step_count <= (int)WH_COUNT(state->sweep->program.steps);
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

/* A region of one axis is cut into rows of the sweep's columns. */
static wh_sweep_operand describe(const translation *state, const wh_operand *operand, int place)
{
    const wh_region *region = state->region;
    int64_t size = wh_element_bytes(operand->dtype == WHET_BF16);
    int64_t column = stride_from_end(region, operand, 0);
    int64_t row =
        region->rank == 1 ? column * state->sweep->columns : stride_from_end(region, operand, 1);
    return (wh_sweep_operand){place,
                              operand->dtype == WHET_BF16,
                              row != 0,
                              false,
                              column * size,
                              row * size,
                              stride_from_end(region, operand, 2) * size};
}

static bool is_readable(const wh_operand *operand, bool halves)
{
    return operand->dtype == WHET_F32 || (operand->dtype == WHET_BF16 && halves);
}

static bool is_dense(const translation *state, const wh_operand *operand)
{
    return stride_from_end(state->region, operand, 0) == 1;
}

static void add_store(translation *state, wh_sweep_operand operand, int source)
{
    wh_sweep *sweep = state->sweep;
    state->sinks[state->sink_count++] = (sink){WH_SWEEP_STORE, sweep->operand_count, source, false};
    sweep->operands[sweep->operand_count++] = operand;
}

/* Sums go down the rows. Moments need no pivot, so they take the value from before that. */
static bool add_totals(translation *state, const wh_group *launch, const wh_group *consumer)
{
    const wh_region *region = state->region;
    wh_sweep *sweep = state->sweep;
    if (region->total_count && (region->rank < 2 || region->reduced >> (region->rank - 2) != 1))
        return false;
    sweep->total_count = region->total_count;
    sweep->totals_by_image = region->rank == 3 && !(region->reduced & 1);
    for (int i = 0; i < region->total_count; i++) {
        const wh_region_total *total = &region->totals[i];
        int source = total->result.source;
        if (total->kind == WH_TOTAL_MAX || !is_dense(state, &total->result))
            return false;
        sweep->totals[i] = (wh_sweep_total){
            total->kind, place_of(launch, wh_group_operand(consumer, total->result.address)),
            stride_from_end(region, &total->result, 2)};
        if (total->kind == WH_TOTAL_SUM)
            state->sinks[state->sink_count++] = (sink){WH_SWEEP_SUM, i, source, false};
        else if (total->kind == WH_TOTAL_MEAN)
            state->sinks[state->sink_count++] = (sink){
                WH_SWEEP_MOMENTS, i, region->steps[source - region->load_count].in[0], false};
    }
    return true;
}

static bool add_loads(translation *state, const wh_group *launch, const wh_group *consumer,
                      bool halves)
{
    wh_sweep *sweep = state->sweep;
    wh_sweep_program *program = &sweep->program;
    for (int i = 0; i < state->region->load_count; i++) {
        const wh_operand *load = &state->region->loads[i];
        sweep->operands[i] = (wh_sweep_operand){.place = NONE};
        if (i == state->result || state->uses[i] == 0)
            continue;
        wh_sweep_operand operand =
            describe(state, load, place_of(launch, consumer->in[load->address]));
        bool scalar = operand.column_stride == 0 && !operand.varies;
        if (!is_readable(load, halves) || !(is_dense(state, load) || scalar))
            return false;
        sweep->operands[i] = operand;
        state->uniform[i] = !operand.varies;
        state->unloaded += operand.varies;
        if (!operand.varies)
            program->uniforms[program->uniform_count++] = (wh_uniform_load){(uint8_t)i, scalar};
    }
    return true;
}

static bool add_stores(translation *state, const wh_group *launch, const wh_group *consumer,
                       bool halves)
{
    for (int i = 0; i < state->region->store_count; i++) {
        const wh_operand *store = &state->region->stores[i];
        if (!is_readable(store, halves) || !is_dense(state, store))
            return false;
        int place = place_of(launch, wh_group_operand(consumer, store->address));
        add_store(state, describe(state, store, place), store->source);
    }
    return true;
}

/* `y` is the producer's result, or NULL. */
static bool compile(wh_sweep *sweep, const wh_group *launch, const wh_group *consumer,
                    const whet_value *y, bool halves)
{
    const wh_region *region = consumer->region;
    translation state = {sweep, region, .result = NONE, .held = NONE};
    int64_t inner = region->size[region->rank - 1];
    bool cut = region->rank == 1 && !y;
    if (region->rank > 3 || (cut && inner % WH_LANES))
        return false;
    *sweep = (wh_sweep){.images = region->rank == 3 ? region->size[0] : 1,
                        .image_rows = region->rank > 1 ? region->size[region->rank - 2]
                                      : cut            ? inner / WH_LANES
                                                       : 1,
                        .columns = cut ? WH_LANES : inner,
                        .operand_count = region->load_count};
    if (y) {
        state.result = place_of(consumer, y);
        state.rounds = y->dtype == WHET_BF16;
        if (place_of(launch, y) != NONE)
            add_store(&state, describe(&state, &region->loads[state.result], place_of(launch, y)),
                      state.result);
    }
    if (!add_stores(&state, launch, consumer, halves) || !add_totals(&state, launch, consumer))
        return false;
    count_uses(&state);
    return add_loads(&state, launch, consumer, halves) && translate(&state);
}

bool wh_sweep_region(wh_sweep *sweep, const wh_group *group, bool halves)
{
    return compile(sweep, group, group, NULL, halves);
}

bool wh_sweep_chain(wh_sweep *sweep, const wh_group *chain, bool halves)
{
    return compile(sweep, chain, chain->consumer, chain->producer->out[0], halves);
}

void wh_sweep_result(wh_sweep *sweep, const wh_group *producer, int64_t columns)
{
    const whet_value *y = producer->out[0];
    bool half = y->dtype == WHET_BF16;
    int64_t size = wh_element_bytes(half);
    *sweep = (wh_sweep){
        .program = {.step_count = 2,
                    .steps = {{.code = WH_SWEEP_LOAD}, {WH_SWEEP_STORE, .named = 1}}},
        .images = 1,
        .image_rows = wh_shape_count(&y->shape) / columns,
        .columns = columns,
        .operand_count = 2,
        .operands = {{.place = NONE},
                     {producer->in_count, half, true, false, size, columns * size, 0}},
    };
}
