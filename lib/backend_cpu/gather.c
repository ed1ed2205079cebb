/* Gathering and scattering on the CPU, a row at a time where an index picks one. */
#include "backend_cpu/kernels.h"

typedef struct index_kernel {
    wh_kernel base;
    wh_indexing how;
    whet_dtype dtype; /* of x */
    size_t element;
    bool has_start; /* a scatter's third input */
} index_kernel;

static whet_status run_gather(wh_kernel *base, const wh_launch_context *context)
{
    const index_kernel *kernel = (index_kernel *)base;
    const wh_indexing *how = &kernel->how;
    size_t run = how->index_step ? 1 : (size_t)how->inner;
    size_t inner = (size_t)how->inner;
#pragma omp parallel for if (how->outer * how->count * how->inner > WH_LEAST_SHARED)
    for (int row = 0; row < how->outer * how->count; row++) {
        for (size_t column = 0; column < inner; column += run) {
            int at = wh_index_at(how, context->addresses[1], row, (int)column);
            char *to =
                (char *)context->addresses[2] + ((size_t)row * inner + column) * kernel->element;
            size_t from = (size_t)(row / how->count * how->size + at) * inner + column;
            if (at < 0)
                memset(to, 0, run * kernel->element);
            else
                memcpy(to, (const char *)context->addresses[0] + from * kernel->element,
                       run * kernel->element);
        }
    }
    return WHET_OK;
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

static whet_status run_scatter(wh_kernel *base, const wh_launch_context *context)
{
    const index_kernel *kernel = (index_kernel *)base;
    const wh_indexing *how = &kernel->how;
    size_t size = (size_t)how->size * (size_t)how->inner;
#pragma omp parallel for if ((size_t)how->outer * size > WH_LEAST_SHARED)
    for (int plane = 0; plane < how->outer; plane++) {
        float *out = (float *)context->addresses[2 + kernel->has_start] + (size_t)plane * size;
        if (kernel->has_start)
            memcpy(out, (const float *)context->addresses[2] + (size_t)plane * size,
                   size * sizeof *out);
        else
            memset(out, 0, size * sizeof *out);
        scatter_plane(how, out, context->addresses[0], context->addresses[1], plane);
    }
    return WHET_OK;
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

static whet_status run_by_row(const index_kernel *kernel, void *const *addresses,
                              void (*run)(const index_kernel *, void *const *, int))
{
    const wh_indexing *how = &kernel->how;
    int rows = how->outer * how->count;
#pragma omp parallel for if ((int64_t)rows * how->taps * how->inner > WH_LEAST_SHARED)
    for (int row = 0; row < rows; row++)
        run(kernel, addresses, row);
    return WHET_OK;
}

static whet_status run_gather_sum(wh_kernel *base, const wh_launch_context *context)
{
    return run_by_row((index_kernel *)base, context->addresses, sum_row);
}

static whet_status run_gather_dot(wh_kernel *base, const wh_launch_context *context)
{
    return run_by_row((index_kernel *)base, context->addresses, dot_row);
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

static whet_status run_scatter_sum(wh_kernel *base, const wh_launch_context *context)
{
    const wh_indexing *how = &((index_kernel *)base)->how;
#pragma omp parallel for if (how->outer * how->size * how->inner > WH_LEAST_SHARED)
    for (int plane = 0; plane < how->outer; plane++)
        spread_plane(how, context->addresses, plane);
    return WHET_OK;
}

whet_status wh_cpu_prepare_indexing(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    static whet_status (*const runs[WH_OP_COUNT])(wh_kernel *, const wh_launch_context *) = {
        [WH_OP_GATHER] = run_gather,         [WH_OP_SCATTER] = run_scatter,
        [WH_OP_GATHER_SUM] = run_gather_sum, [WH_OP_SCATTER_SUM] = run_scatter_sum,
        [WH_OP_GATHER_DOT] = run_gather_dot,
    };
    const wh_group *group = request->group;
    WH_TRY(wh_kernel_create(out, sizeof(index_kernel), runs[wh_opcode_of(group)]));
    index_kernel *kernel = (index_kernel *)*out;
    kernel->how = *(const wh_indexing *)group->nodes[0]->attributes;
    kernel->dtype = group->in[0]->dtype;
    kernel->element = wh_dtype_size(group->out[0]->dtype);
    kernel->has_start = group->in_count == 3;
    return WHET_OK;
}
