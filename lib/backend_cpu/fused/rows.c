/* Runs a region by row, such as LayerNorm or softmax, on tiles of whole rows. A register that is
 * the same all along a row is narrow: it has one float for each row, until a wider step reads it.
 * Rows that are short, or that lie across memory, stand upright in their tile, so that a vector
 * holds an element of each of several. */
#include "backend_cpu/fused/tile.h"

enum { TILE_FLOATS = 1024, SHORT_ROW = 64 };

typedef struct row_kernel {
    wh_kernel base;
    wh_tiles tiles;
    bool upright;
    int chunks;
    uint64_t narrow;                /* a bit for each register */
    uint8_t same[WH_MAX_REGISTERS]; /* the first register that holds what this one would */
} row_kernel;

typedef struct row_state {
    wh_tile_registers registers;
    const row_kernel *kernel;
    uint64_t is_spread; /* the second half of the storage has these, for this tile */
    wh_tile wide;
    wh_tile totals;
} row_state;

static int register_count(const wh_region *region)
{
    return region->load_count + region->step_count;
}

static size_t chunk_floats(const wh_tiles *tiles)
{
    return (size_t)(2 * tiles->floats * register_count(tiles->region));
}

static bool is_narrow(const row_state *state, int index)
{
    return state->kernel->narrow >> index & 1;
}

static const float *read_register(row_state *state, int index, bool narrow)
{
    const wh_tiles *tiles = state->registers.tiles;
    index = state->kernel->same[index];
    if (narrow || !is_narrow(state, index))
        return state->registers.values[index];
    float *spread =
        state->registers.storage + (register_count(tiles->region) + index) * tiles->floats;
    if (state->is_spread >> index & 1)
        return spread;
    const float *values = state->registers.values[index];
    int rows = (int)state->wide.rows;
    int columns = (int)state->wide.columns;
    if (state->kernel->upright)
        tiles->loops->copy_rows(wh_dense_rows(spread, columns, false),
                                wh_dense_rows((float *)values, 0, false), rows, columns);
    else
        tiles->loops->spread_rows(spread, values, rows, columns);
    state->is_spread |= (uint64_t)1 << index;
    return spread;
}

static void run_step(row_state *state, const wh_region_step *step, int index)
{
    const wh_tiles *tiles = state->registers.tiles;
    bool narrow = is_narrow(state, index) && !step->op->reduction;
    const float *in[WH_MAX_ARITY] = {NULL};
    for (int j = 0; j < WH_MAX_ARITY; j++)
        in[j] = j < step->arity ? read_register(state, step->in[j], narrow) : in[0];
    float *out = state->registers.storage + index * tiles->floats;
    const wh_tile *at = narrow ? &state->totals : &state->wide;
    if (step->op->reduction)
        (state->kernel->upright ? tiles->loops->reduce_columns : tiles->loops->reduce_rows)(
            out, in[0], (int)at->rows, (int)at->columns, step->op->reduction);
    else
        tiles->loops->formulas[step->op->function](out, in, at->rows * at->columns);
    state->registers.values[index] = out;
}

static void run_tile(row_state *state)
{
    const wh_region *region = state->registers.tiles->region;
    state->is_spread = 0;
    state->totals = state->wide;
    *(state->kernel->upright ? &state->totals.rows : &state->totals.columns) = 1;
    for (int i = 0; i < region->load_count; i++)
        wh_load_tile(&state->registers, i, is_narrow(state, i) ? &state->totals : &state->wide);
    for (int i = region->load_count; i < register_count(region); i++)
        if (state->kernel->same[i] == i)
            run_step(state, &region->steps[i - region->load_count], i);
    for (int i = 0; i < region->store_count; i++) {
        const wh_operand *store = &region->stores[i];
        bool narrow = store->strides[region->rank - 1] == 0;
        wh_store_tile(&state->registers, store, read_register(state, store->source, narrow),
                      narrow ? &state->totals : &state->wide);
    }
}

static void run_chunk(void *user, int chunk)
{
    const wh_running *job = user;
    const row_kernel *kernel = (const row_kernel *)job->kernel;
    float *storage =
        (float *)job->context->workspace + (size_t)chunk * chunk_floats(&kernel->tiles);
    row_state state = {{&kernel->tiles, job->context->addresses, .storage = storage},
                       .kernel = kernel};
    wh_range own = wh_share(kernel->tiles.count, chunk, kernel->chunks);
    for (int64_t index = own.first; index < own.end; index++) {
        state.wide = wh_find_tile(&kernel->tiles, index);
        run_tile(&state);
    }
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    wh_cpu_run_pieces(context->queue, ((row_kernel *)base)->chunks, run_chunk,
                      &(wh_running){base, context});
    return WHET_OK;
}

static uint64_t find_narrow(const wh_region *region)
{
    uint64_t narrow = 0;
    uint64_t bit = 1;
    for (int i = 0; i < region->load_count; i++, bit <<= 1)
        narrow |= region->loads[i].strides[region->rank - 1] == 0 ? bit : 0;
    for (int i = 0; i < region->step_count; i++, bit <<= 1) {
        const wh_region_step *step = &region->steps[i];
        bool all = true;
        for (int j = 0; j < step->arity; j++)
            all &= narrow >> step->in[j] & 1;
        narrow |= all || step->op->reduction ? bit : 0;
    }
    return narrow;
}

static bool repeats(const wh_region_step *step, const wh_region_step *earlier, const uint8_t *same)
{
    bool equal = step->op == earlier->op && step->arity == earlier->arity;
    for (int i = 0; equal && i < step->arity; i++)
        equal = same[step->in[i]] == same[earlier->in[i]];
    return equal;
}

/* Recomputation has given a softmax its exponentials twice, which only pays across launches. */
static void find_repeats(const wh_region *region, uint8_t *same)
{
    const int loads = region->load_count;
    for (int i = 0; i < register_count(region); i++) {
        same[i] = (uint8_t)i;
        for (int j = loads; j < i && same[i] == i; j++)
            if (repeats(&region->steps[i - loads], &region->steps[j - loads], same))
                same[i] = (uint8_t)j;
    }
}

static void choose_tiles(row_kernel *kernel, const wh_region *region, const wh_loops *loops)
{
    int inner = region->rank - 1;
    int64_t length = region->size[inner];
    int transposed = wh_transposed_axis(region);
    int other = transposed < 0 ? inner - 1 : transposed;
    kernel->upright = inner > 0 && region->size[other] >= WH_LANES / 2 &&
                      length <= (transposed < 0 ? SHORT_ROW : WH_TILE);
    /* Upright rows are reached through as many runs of memory as they are long. */
    int64_t count = WH_MIN(WH_TILE, wh_divide_up((kernel->upright ? 4 : 1) * TILE_FLOATS, length));
    kernel->tiles =
        kernel->upright
            ? (wh_tiles){region, loops, inner, other, length, .columns = wh_padded(count)}
            : (wh_tiles){region, loops, inner - 1, inner, count, .columns = length};
    wh_count_tiles(&kernel->tiles);
}

whet_status wh_cpu_prepare_rows(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(row_kernel), run));
    row_kernel *kernel = (row_kernel *)*out;
    const wh_region *region = request->group->region;
    choose_tiles(kernel, region, cpu->loops);
    find_repeats(region, kernel->same);
    kernel->narrow = find_narrow(region);
    kernel->chunks =
        (int)WH_MAX(1, WH_MIN(2 * wh_region_elements(region) / WH_GRAIN, cpu->host->threads));
    kernel->base.workspace_size =
        (size_t)kernel->chunks * chunk_floats(&kernel->tiles) * sizeof(float);
    kernel->base.in_place = UINT64_MAX;
    return WHET_OK;
}
