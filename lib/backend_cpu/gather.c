/* Gathering and scattering on the CPU, a row at a time where an index picks one. */
#include "backend_cpu/kernels.h"

typedef struct index_kernel {
    wh_kernel base;
    wh_opcode code;
    wh_indexing how;
    whet_dtype dtype; /* of x */
    size_t element;
    bool has_start; /* a scatter's third input */
} index_kernel;

static void gather_rows(const wh_kernel *base, void *const *addresses, wh_range own)
{
    const index_kernel *kernel = (const index_kernel *)base;
    const wh_indexing *how = &kernel->how;
    size_t run = how->index_step ? 1 : (size_t)how->inner;
    size_t inner = (size_t)how->inner;
    for (int row = (int)own.first; row < own.end; row++) {
        for (size_t column = 0; column < inner; column += run) {
            int at = wh_index_at(how, addresses[1], row, (int)column);
            char *to = (char *)addresses[2] + ((size_t)row * inner + column) * kernel->element;
            size_t from = (size_t)(row / how->count * how->size + at) * inner + column;
            if (at < 0)
                memset(to, 0, run * kernel->element);
            else
                memcpy(to, (const char *)addresses[0] + from * kernel->element,
                       run * kernel->element);
        }
    }
}

WH_VECTORISED static void scatter_plane(const wh_indexing *how, float *out, const float *indices,
                                        const float *updates, int plane)
{
    ptrdiff_t run = how->index_step ? 1 : how->inner;
    for (int row = plane * how->count; row < (plane + 1) * how->count; row++) {
        for (ptrdiff_t column = 0; column < how->inner; column += run) {
            ptrdiff_t at = wh_index_at(how, indices, row, (int)column);
            const float *from = updates + (ptrdiff_t)row * how->inner + column;
            float *to = out + WH_MAX(at, 0) * how->inner + column;
            if (at >= 0 && how->reduction == WH_SCATTER_ADD)
                for (ptrdiff_t i = 0; i < run; i++)
                    to[i] += from[i];
            else if (at >= 0)
                for (ptrdiff_t i = 0; i < run; i++)
                    to[i] = wh_scattered(how->reduction, to[i], from[i]);
        }
    }
}

static void scatter_planes(const wh_kernel *base, void *const *addresses, wh_range own)
{
    const index_kernel *kernel = (const index_kernel *)base;
    const wh_indexing *how = &kernel->how;
    size_t size = (size_t)how->size * (size_t)how->inner;
    for (int plane = (int)own.first; plane < own.end; plane++) {
        float *out = (float *)addresses[2 + kernel->has_start] + (size_t)plane * size;
        if (kernel->has_start)
            memcpy(out, (const float *)addresses[2] + (size_t)plane * size, size * sizeof *out);
        else
            memset(out, 0, size * sizeof *out);
        scatter_plane(how, out, addresses[0], addresses[1], plane);
    }
}

enum { PIECE = 64 }; /* columns at a time */

/* Columns of a row of x, in place if they are f32. */
static const float *read_piece(const index_kernel *kernel, const void *x, int row, int first,
                               int count, float *room)
{
    int64_t start = (int64_t)row * kernel->how.inner + first;
    if (kernel->dtype == WHET_F32)
        return (const float *)x + start;
    wh_load_floats(room, x, kernel->dtype, start, 1, count);
    return room;
}

WH_VECTORISED static void sum_row(const index_kernel *kernel, void *const *addresses, int row)
{
    const wh_indexing *how = &kernel->how;
    const float *weights = (const float *)addresses[2] + (ptrdiff_t)row * how->taps;
    for (int first = 0; first < how->inner; first += PIECE) {
        int count = WH_MIN(how->inner - first, PIECE);
        float sums[PIECE] = {0};
        float room[PIECE];
        for (int tap = 0; tap < how->taps; tap++) {
            int at = wh_tapped_row(how, addresses[1], row, tap);
            if (at < 0)
                continue;
            const float *x = read_piece(kernel, addresses[0], at, first, count, room);
            for (int i = 0; i < count; i++)
                sums[i] += weights[tap] * x[i];
        }
        wh_store_floats(addresses[3], kernel->dtype, (int64_t)row * how->inner + first, 1, sums,
                        count);
    }
}

WH_VECTORISED static void dot_row(const index_kernel *kernel, void *const *addresses, int row)
{
    const wh_indexing *how = &kernel->how;
    const float *dy = (const float *)addresses[2] + (ptrdiff_t)row * how->inner;
    for (int tap = 0; tap < how->taps; tap++) {
        int at = wh_tapped_row(how, addresses[1], row, tap);
        float sum = 0;
        for (int first = 0; at >= 0 && first < how->inner; first += PIECE) {
            int count = WH_MIN(how->inner - first, PIECE);
            float room[PIECE];
            const float *x = read_piece(kernel, addresses[0], at, first, count, room);
#pragma omp simd reduction(+ : sum)
            for (int i = 0; i < count; i++)
                sum += x[i] * dy[first + i];
        }
        ((float *)addresses[3])[row * how->taps + tap] = sum;
    }
}

static void sum_rows(const wh_kernel *base, void *const *addresses, wh_range own)
{
    for (int row = (int)own.first; row < own.end; row++)
        sum_row((const index_kernel *)base, addresses, row);
}

static void dot_rows(const wh_kernel *base, void *const *addresses, wh_range own)
{
    for (int row = (int)own.first; row < own.end; row++)
        dot_row((const index_kernel *)base, addresses, row);
}

WH_VECTORISED static void spread_plane(const wh_indexing *how, void *const *addresses, int plane)
{
    ptrdiff_t inner = how->inner;
    float *dx = addresses[3];
    memset(dx + plane * inner * how->size, 0, (size_t)(inner * how->size) * sizeof *dx);
    for (int row = plane * how->count; row < (plane + 1) * how->count; row++) {
        const float *dy = (const float *)addresses[0] + row * inner;
        for (int tap = 0; tap < how->taps; tap++) {
            int at = wh_tapped_row(how, addresses[1], row, tap);
            float weight = ((const float *)addresses[2])[row * how->taps + tap];
            for (ptrdiff_t i = 0; at >= 0 && i < inner; i++)
                dx[at * inner + i] += weight * dy[i];
        }
    }
}

static void spread_planes(const wh_kernel *base, void *const *addresses, wh_range own)
{
    for (int plane = (int)own.first; plane < own.end; plane++)
        spread_plane(&((const index_kernel *)base)->how, addresses, plane);
}

/* Threads share the rows, or where two rows may write one place, the planes. */
static const struct {
    wh_range_kernel run;
    bool by_plane;
} operators[WH_OP_COUNT] = {
    [WH_OP_GATHER] = {gather_rows, false},  [WH_OP_SCATTER] = {scatter_planes, true},
    [WH_OP_GATHER_SUM] = {sum_rows, false}, [WH_OP_SCATTER_SUM] = {spread_planes, true},
    [WH_OP_GATHER_DOT] = {dot_rows, false},
};

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    const index_kernel *kernel = (index_kernel *)base;
    const wh_indexing *how = &kernel->how;
    bool by_plane = operators[kernel->code].by_plane;
    int64_t rows = (int64_t)how->outer * how->count;
    int64_t touched = rows * WH_MAX(how->taps, 1) + (by_plane ? how->outer * how->size : 0);
    return wh_cpu_share(base, context, by_plane ? how->outer : rows, touched * how->inner,
                        operators[kernel->code].run);
}

whet_status wh_cpu_prepare_indexing(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    const wh_group *group = request->group;
    WH_TRY(wh_kernel_create(out, sizeof(index_kernel), run));
    index_kernel *kernel = (index_kernel *)*out;
    kernel->code = wh_opcode_of(group);
    kernel->how = *(const wh_indexing *)group->nodes[0]->attributes;
    kernel->dtype = group->in[0]->dtype;
    kernel->element = wh_dtype_size(group->out[0]->dtype);
    kernel->has_start = group->in_count == 3;
    return WHET_OK;
}
