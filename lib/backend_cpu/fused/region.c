/* Runs a region a tile at a time. A tile spans the two innermost axes, and each register is one
 * tile of floats that stays in the first-level cache, so memory is crossed once however many steps
 * there are. Each thread takes a fixed run of tiles, which makes its sums repeatable. */
#include "backend_cpu/kernels.h"

enum {
    TILE = 512,
    FEW_COLUMNS = 4,
    GRAIN = 1 << 15 /* elements below which another thread costs more than it saves */
};

typedef struct region_kernel {
    wh_kernel base;
    const wh_region *region;
    const wh_formula_loop *formulas;
    int chunks;
    size_t chunk_size; /* bytes of workspace per chunk: its registers, then its totals */
    int64_t tile_columns;
    int64_t tile_rows;
    int64_t tiles[WHET_MAX_RANK]; /* along each axis */
    int64_t tile_count;
    int64_t kept_count;
    int64_t kept_strides[WHET_MAX_RANK]; /* into an array of totals */
} region_kernel;

typedef struct tile {
    int64_t start[WHET_MAX_RANK];
    int64_t rows;
    int64_t columns;
} tile;

typedef struct worker {
    const region_kernel *kernel;
    void *const *addresses;
    float *storage;
    double *totals;
    const float *registers[WH_MAX_REGISTERS];
    /* What each load's storage holds, so that a per-channel operand is spread only once. */
    int64_t held_offset[WH_MAX_REGISTERS];
    int64_t held_count[WH_MAX_REGISTERS];
} worker;

static int64_t offset_of(const wh_region *region, const int64_t *strides, const tile *at)
{
    int64_t offset = 0;
    for (int axis = 0; axis < region->rank; axis++)
        offset += at->start[axis] * strides[axis];
    return offset;
}

static int64_t row_stride(const wh_region *region, const int64_t *strides)
{
    return region->rank > 1 ? strides[region->rank - 2] : 0;
}

/* Whether one stride leads through all of the tile's rows. */
static bool is_one_run(const wh_region *region, const wh_operand *operand, const tile *at)
{
    return at->rows == 1 ||
           row_stride(region, operand->strides) == at->columns * operand->strides[region->rank - 1];
}

WH_VECTORISED static void interleave_colours(float *to, float (*colours)[TILE], int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        to[3 * i] = colours[0][i];
        to[3 * i + 1] = colours[1][i];
        to[3 * i + 2] = colours[2][i];
    }
}

/* For rows as short as an image's colours, which would each cost more to start than to copy. */
static void load_by_columns(float *to, const void *memory, const wh_operand *operand,
                            const wh_region *region, int64_t offset, const tile *at)
{
    float values[FEW_COLUMNS][TILE];
    for (int64_t i = 0; i < at->columns; i++) {
        wh_load_floats(values[i], memory, operand->dtype,
                       offset + i * operand->strides[region->rank - 1],
                       row_stride(region, operand->strides), at->rows);
        for (int64_t row = 0; at->columns != 3 && row < at->rows; row++)
            to[row * at->columns + i] = values[i][row];
    }
    if (at->columns == 3)
        interleave_colours(to, values, at->rows);
}

static void load(worker *work, int index, const tile *at)
{
    const wh_region *region = work->kernel->region;
    const wh_operand *operand = &region->loads[index];
    const void *memory = work->addresses[operand->address];
    int64_t offset = operand->offset + offset_of(region, operand->strides, at);
    int64_t stride = operand->strides[region->rank - 1];
    int64_t count = at->rows * at->columns;
    bool one_run = is_one_run(region, operand, at);
    if (one_run && stride == 1 && operand->dtype == WHET_F32) {
        work->registers[index] = (const float *)memory + offset;
        return;
    }
    float *storage = work->storage + (ptrdiff_t)index * TILE;
    work->registers[index] = storage;
    if (work->held_offset[index] == offset && work->held_count[index] >= count)
        return;
    work->held_offset[index] = offset;
    work->held_count[index] = count;
    if (!one_run && at->columns <= FEW_COLUMNS) {
        load_by_columns(storage, memory, operand, region, offset, at);
        return;
    }
    int64_t run = one_run ? count : at->columns;
    for (int64_t done = 0; done < count;
         done += run, offset += row_stride(region, operand->strides))
        wh_load_floats(storage + done, memory, operand->dtype, offset, stride, run);
}

static void store(const worker *work, const wh_operand *operand, const tile *at)
{
    const wh_region *region = work->kernel->region;
    int64_t offset = offset_of(region, operand->strides, at);
    int64_t count = at->rows * at->columns;
    int64_t run = is_one_run(region, operand, at) ? count : at->columns;
    for (int64_t done = 0; done < count;
         done += run, offset += row_stride(region, operand->strides))
        wh_store_floats(work->addresses[operand->address], operand->dtype, offset,
                        operand->strides[region->rank - 1], work->registers[operand->source] + done,
                        run);
}

static inline double larger(double a, double b)
{
    return a > b || isnan(a) ? a : b;
}

WH_VECTORISED static void fold_tile(double *totals, int64_t row_step, int64_t column_step,
                                    bool maximum, const float *values, const tile *at)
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

static void run_tile(worker *work, const tile *at)
{
    const region_kernel *kernel = work->kernel;
    const wh_region *region = kernel->region;
    for (int i = 0; i < region->load_count; i++)
        load(work, i, at);
    for (int i = 0; i < region->step_count; i++) {
        const wh_region_step *step = &region->steps[i];
        const float *in[WH_MAX_ARITY];
        for (int j = 0; j < WH_MAX_ARITY; j++)
            in[j] = work->registers[step->in[j < step->arity ? j : 0]];
        float *out = work->storage + (ptrdiff_t)(region->load_count + i) * TILE;
        kernel->formulas[step->op->function](out, in, at->rows * at->columns);
        work->registers[region->load_count + i] = out;
    }
    /* Totals come first: a register may point straight at memory that a store overwrites. */
    for (int i = 0; i < region->total_count; i++) {
        const wh_region_total *total = &region->totals[i];
        fold_tile(work->totals + i * kernel->kept_count +
                      offset_of(region, kernel->kept_strides, at),
                  row_stride(region, kernel->kept_strides), kernel->kept_strides[region->rank - 1],
                  total->kind == WH_TOTAL_MAX, work->registers[total->result.source], at);
    }
    for (int i = 0; i < region->store_count; i++)
        store(work, &region->stores[i], at);
}

static tile locate(const region_kernel *kernel, int64_t index)
{
    const wh_region *region = kernel->region;
    tile at = {.rows = 1};
    for (int axis = region->rank - 1; axis >= 0; axis--) {
        at.start[axis] = index % kernel->tiles[axis];
        index /= kernel->tiles[axis];
        if (axis == region->rank - 1) {
            at.start[axis] *= kernel->tile_columns;
            at.columns = WH_MIN(kernel->tile_columns, region->size[axis] - at.start[axis]);
        } else if (axis == region->rank - 2) {
            at.start[axis] *= kernel->tile_rows;
            at.rows = WH_MIN(kernel->tile_rows, region->size[axis] - at.start[axis]);
        }
    }
    return at;
}

static size_t register_bytes(const wh_region *region)
{
    return (size_t)(region->load_count + region->step_count) * TILE * sizeof(float);
}

static double *totals_of(const region_kernel *kernel, void *workspace, int chunk)
{
    return (double *)workspace +
           ((size_t)chunk * kernel->chunk_size + register_bytes(kernel->region)) / sizeof(double);
}

static void run_chunk(const region_kernel *kernel, const wh_launch_context *context, int chunk)
{
    const wh_region *region = kernel->region;
    worker work = {
        .kernel = kernel,
        .addresses = context->addresses,
        .storage = (float *)context->workspace + (size_t)chunk * kernel->chunk_size / sizeof(float),
        .totals = totals_of(kernel, context->workspace, chunk),
    };
    for (int i = 0; i < region->total_count; i++)
        for (int64_t j = 0; j < kernel->kept_count; j++)
            work.totals[i * kernel->kept_count + j] =
                region->totals[i].kind == WH_TOTAL_MAX ? -INFINITY : 0;
    int64_t end = kernel->tile_count * (chunk + 1) / kernel->chunks;
    for (int64_t index = kernel->tile_count * chunk / kernel->chunks; index < end; index++) {
        tile at = locate(kernel, index);
        run_tile(&work, &at);
    }
}

/* Merges the chunks' totals for one kept element, and writes them out. */
static void finish_totals(const region_kernel *kernel, const wh_launch_context *context,
                          int64_t kept, double count)
{
    const wh_region *region = kernel->region;
    tile at = {0};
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
                           pivot->offset + offset_of(region, pivot->strides, &at), 1, 1);
            result = centre + merged / count;
        } else if (total->kind == WH_TOTAL_VARIANCE) {
            result = larger(merged / count - (previous / count) * (previous / count), 0);
        }
        ((float *)context
             ->addresses[total->result.address])[offset_of(region, total->result.strides, &at)] =
            (float)result;
        previous = merged;
    }
}

static int64_t element_count(const wh_region *region)
{
    wh_shape shape = wh_shape_make(region->rank, region->size);
    return wh_shape_count(&shape);
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    const region_kernel *kernel = (region_kernel *)base;
#pragma omp parallel for if (kernel->chunks > 1)
    for (int chunk = 0; chunk < kernel->chunks; chunk++)
        run_chunk(kernel, context, chunk);
    double count = (double)element_count(kernel->region) / (double)kernel->kept_count;
    for (int64_t kept = 0; kernel->region->total_count && kept < kernel->kept_count; kept++)
        finish_totals(kernel, context, kept, count);
    return WHET_OK;
}

whet_status wh_cpu_prepare_region(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(region_kernel), run));
    region_kernel *kernel = (region_kernel *)*out;
    const wh_region *region = request->group->region;
    int inner = region->rank - 1;
    kernel->region = region;
    kernel->formulas = cpu->loops->formulas;
    kernel->tile_columns = WH_MIN(region->size[inner], TILE);
    kernel->tile_rows = TILE / kernel->tile_columns;
    kernel->tile_count = 1;
    kernel->kept_count = 1;
    for (int axis = inner; axis >= 0; axis--) {
        int64_t extent = axis == inner       ? kernel->tile_columns
                         : axis == inner - 1 ? kernel->tile_rows
                                             : 1;
        kernel->tiles[axis] = wh_divide_up(region->size[axis], extent);
        kernel->tile_count *= kernel->tiles[axis];
        if (!(region->reduced >> axis & 1)) {
            kernel->kept_strides[axis] = kernel->kept_count;
            kernel->kept_count *= region->size[axis];
        }
    }
    int64_t worthwhile = element_count(region) / GRAIN;
    /* Every chunk has totals of its own, which must stay small beside the input. */
    if (region->total_count)
        worthwhile = WH_MIN(worthwhile, element_count(region) / kernel->kept_count / 4);
    kernel->chunks = (int)WH_MAX(1, WH_MIN(worthwhile, cpu->host->threads));
    kernel->chunk_size =
        wh_align(register_bytes(region) +
                 (size_t)(region->total_count * kernel->kept_count) * sizeof(double));
    kernel->base.workspace_size = kernel->chunk_size * (size_t)kernel->chunks;
    kernel->base.in_place = wh_region_in_place(region);
    return WHET_OK;
}
