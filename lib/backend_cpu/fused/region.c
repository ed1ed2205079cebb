/* Runs any region, a tile at a time. Each thread takes a fixed run of tiles, which makes its sums
 * repeatable. */
#include "backend_cpu/fused/tile.h"

typedef struct region_kernel {
    wh_kernel base;
    const wh_region *region;
    wh_tiles tiles;
    int chunks;
    size_t chunk_size; /* bytes of workspace per chunk: its registers, then its totals */
    int64_t kept_count;
    int64_t kept_strides[WHET_MAX_RANK]; /* into an array of totals */
} region_kernel;

static inline double larger(double a, double b)
{
    return a > b || isnan(a) ? a : b;
}

WH_VECTORISED static void fold_tile(double *totals, int64_t row_step, int64_t column_step,
                                    bool maximum, const float *values, const wh_tile *at)
{
    int64_t columns = at->columns;
    for (int64_t row = 0; row < at->rows; row++, totals += row_step, values += columns) {
        if (maximum) {
            for (int64_t i = 0; i < columns; i++)
                totals[i * column_step] = larger(values[i], totals[i * column_step]);
        } else if (column_step) {
            for (int64_t i = 0; i < columns; i++)
                totals[i] += values[i];
        } else {
            double sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int64_t i = 0; i < columns; i++)
                sum += values[i];
            *totals += sum;
        }
    }
}

static void run_tile(const region_kernel *kernel, wh_tile_registers *work, double *totals,
                     const wh_tile *at)
{
    const wh_region *region = kernel->region;
    for (int i = 0; i < region->load_count; i++)
        wh_load_tile(work, i, at);
    for (int i = 0; i < region->step_count; i++) {
        const wh_region_step *step = &region->steps[i];
        const float *in[WH_MAX_ARITY];
        for (int j = 0; j < WH_MAX_ARITY; j++)
            in[j] = work->values[step->in[j < step->arity ? j : 0]];
        float *out = work->storage + (region->load_count + i) * kernel->tiles.floats;
        kernel->tiles.loops->formulas[step->op->function](out, in, at->rows * at->columns);
        work->values[region->load_count + i] = out;
    }
    /* Totals come first: a register may point straight at memory that a store overwrites. */
    for (int i = 0; i < region->total_count; i++) {
        const wh_region_total *total = &region->totals[i];
        fold_tile(totals + i * kernel->kept_count +
                      wh_tile_offset(region, kernel->kept_strides, at),
                  wh_row_stride(&kernel->tiles, kernel->kept_strides),
                  kernel->kept_strides[region->rank - 1], total->kind == WH_TOTAL_MAX,
                  work->values[total->result.source], at);
    }
    for (int i = 0; i < region->store_count; i++)
        wh_store_tile(work, &region->stores[i], work->values[region->stores[i].source], at);
}

static size_t register_bytes(const wh_region *region)
{
    return (size_t)(region->load_count + region->step_count) * WH_TILE * sizeof(float);
}

static double *totals_of(const region_kernel *kernel, void *workspace, int chunk)
{
    return (double *)workspace +
           ((size_t)chunk * kernel->chunk_size + register_bytes(kernel->region)) / sizeof(double);
}

static void run_chunk(void *user, int chunk)
{
    const region_kernel *kernel = (const region_kernel *)((wh_running *)user)->kernel;
    const wh_launch_context *context = ((wh_running *)user)->context;
    const wh_region *region = kernel->region;
    wh_tile_registers work = {
        .tiles = &kernel->tiles,
        .addresses = context->addresses,
        .storage = (float *)context->workspace + (size_t)chunk * kernel->chunk_size / sizeof(float),
    };
    double *totals = totals_of(kernel, context->workspace, chunk);
    for (int i = 0; i < region->total_count; i++)
        for (int64_t j = 0; j < kernel->kept_count; j++)
            totals[i * kernel->kept_count + j] =
                region->totals[i].kind == WH_TOTAL_MAX ? -INFINITY : 0;
    wh_range own = wh_share(kernel->tiles.count, chunk, kernel->chunks);
    for (int64_t index = own.first; index < own.end; index++) {
        wh_tile at = wh_find_tile(&kernel->tiles, index);
        run_tile(kernel, &work, totals, &at);
    }
}

/* Merges the chunks' totals for one kept element, and writes them out. */
static void finish_totals(const region_kernel *kernel, const wh_launch_context *context,
                          int64_t kept, double count)
{
    const wh_region *region = kernel->region;
    wh_tile at = {0};
    for (int axis = 0; axis < region->rank; axis++)
        if (kernel->kept_strides[axis])
            at.start[axis] = kept / kernel->kept_strides[axis] % region->size[axis];
    double previous = 0;
    for (int i = 0; i < region->total_count; i++) {
        const wh_region_total *total = &region->totals[i];
        double merged = totals_of(kernel, context->workspace, 0)[i * kernel->kept_count + kept];
        for (int chunk = 1; chunk < kernel->chunks; chunk++) {
            double part =
                totals_of(kernel, context->workspace, chunk)[i * kernel->kept_count + kept];
            merged = total->kind == WH_TOTAL_MAX ? larger(merged, part) : merged + part;
        }
        double result = merged;
        if (total->kind == WH_TOTAL_MEAN) {
            const wh_operand *pivot = &region->loads[total->pivot];
            float centre;
            wh_load_floats(&centre, context->addresses[pivot->address], pivot->dtype,
                           pivot->offset + wh_tile_offset(region, pivot->strides, &at), 1, 1);
            result = centre + merged / count;
        } else if (total->kind == WH_TOTAL_VARIANCE) {
            result = larger(merged / count - (previous / count) * (previous / count), 0);
        }
        ((float *)context->addresses[total->result.address])[wh_tile_offset(
            region, total->result.strides, &at)] = (float)result;
        previous = merged;
    }
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    const region_kernel *kernel = (region_kernel *)base;
    wh_cpu_run_pieces(context->queue, kernel->chunks, run_chunk, &(wh_running){base, context});
    double count = (double)wh_region_elements(kernel->region) / (double)kernel->kept_count;
    for (int64_t kept = 0; kernel->region->total_count && kept < kernel->kept_count; kept++)
        finish_totals(kernel, context, kept, count);
    return WHET_OK;
}

static wh_tiles choose_tiles(const wh_region *region, const wh_loops *loops)
{
    int inner = region->rank - 1;
    int transposed = wh_transposed_axis(region);
    wh_tiles tiles = {region, loops, transposed < 0 ? inner - 1 : transposed, .column_axis = inner};
    int64_t least_rows = transposed < 0 ? 1 : WH_MIN(region->size[transposed], WH_LANES);
    /* Starting a very small tile costs more than jumping along the longest axis. */
    if (inner > 1 && !region->total_count &&
        region->size[inner] * region->size[tiles.row_axis] < 2 * WH_LANES) {
        for (int axis = 0; axis < inner; axis++)
            if (region->size[axis] > region->size[tiles.column_axis])
                tiles.column_axis = axis;
        tiles.row_axis = tiles.column_axis == inner ? tiles.row_axis : inner;
        least_rows = region->size[tiles.row_axis];
    }
    tiles.columns =
        WH_MIN(region->size[tiles.column_axis], WH_TILE / least_rows / WH_LANES * WH_LANES);
    tiles.rows = WH_TILE / tiles.columns;
    wh_count_tiles(&tiles);
    return tiles;
}

whet_status wh_cpu_prepare_region(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(region_kernel), run));
    region_kernel *kernel = (region_kernel *)*out;
    const wh_region *region = request->group->region;
    int inner = region->rank - 1;
    kernel->region = region;
    kernel->tiles = choose_tiles(region, cpu->loops);
    kernel->kept_count = 1;
    for (int axis = inner; axis >= 0; axis--) {
        if (!(region->reduced >> axis & 1)) {
            kernel->kept_strides[axis] = kernel->kept_count;
            kernel->kept_count *= region->size[axis];
        }
    }
    int64_t worthwhile = wh_region_elements(region) / WH_GRAIN;
    /* Every chunk has totals of its own, which must stay small beside the input. */
    if (region->total_count)
        worthwhile = WH_MIN(worthwhile, wh_region_elements(region) / kernel->kept_count / 4);
    kernel->chunks = (int)WH_MAX(1, WH_MIN(worthwhile, cpu->host->threads));
    kernel->chunk_size =
        wh_align(register_bytes(region) +
                 (size_t)(region->total_count * kernel->kept_count) * sizeof(double));
    kernel->base.workspace_size = kernel->chunk_size * (size_t)kernel->chunks;
    kernel->base.in_place = wh_region_in_place(region);
    return WHET_OK;
}
