/* Top-k with k = 1, as a detector takes each box's best class and a segmenter each pixel's. The
 * reference runs any other. */
#include "backend_cpu/kernels.h"

#include <math.h>

enum { PIECE = 256 }; /* elements at a time */

/* The input is [outer, size, inner]. */
typedef struct argmax_kernel {
    wh_kernel base;
    whet_dtype dtype;
    int64_t outer;
    int size;
    int64_t inner;
} argmax_kernel;

/* Integers in the order of the numbers, with a NaN above them all. Their maximum is vector code. */
static inline int32_t rank_of(float x)
{
    int32_t size = (int32_t)wh_float_bits(fabsf(x));
    return x < 0 ? -size : WH_MIN(size, 0x7f800001);
}

WH_VECTORISED static int first_largest(const float *x, int size)
{
    int32_t best = INT32_MIN;
    int first = size;
    for (int i = 0; i < size; i++)
        best = WH_MAX(best, rank_of(x[i]));
    for (int i = 0; i < size; i++) {
        int place = rank_of(x[i]) == best ? i : size;
        first = WH_MIN(first, place);
    }
    return first;
}

static void search_along(const wh_kernel *base, void *const *addresses, wh_range own)
{
    const argmax_kernel *kernel = (const argmax_kernel *)base;
    for (int64_t line = own.first; line < own.end; line++) {
        float *best = (float *)addresses[1] + line;
        for (int first = 0; first < kernel->size; first += PIECE) {
            float x[PIECE];
            int count = WH_MIN(PIECE, kernel->size - first);
            wh_load_floats(x, addresses[0], kernel->dtype, line * kernel->size + first, 1, count);
            int place = first_largest(x, count);
            if (first == 0 || rank_of(x[place]) > rank_of(*best)) {
                *best = x[place];
                ((int32_t *)addresses[2])[line] = first + place;
            }
        }
    }
}

WH_VECTORISED static void keep_larger(float *best, int32_t *places, const float *x, int32_t place,
                                      int count)
{
    for (int i = 0; i < count; i++) {
        bool wins = rank_of(x[i]) > rank_of(best[i]);
        best[i] = wins ? x[i] : best[i];
        places[i] = wins ? place : places[i];
    }
}

static void search_across(const wh_kernel *base, void *const *addresses, wh_range own)
{
    const argmax_kernel *kernel = (const argmax_kernel *)base;
    for (int64_t at = own.first, count; at < own.end; at += count) {
        int64_t column = at % kernel->inner;
        int64_t start = (at - column) * kernel->size + column;
        float *best = (float *)addresses[1] + at;
        int32_t *places = (int32_t *)addresses[2] + at;
        count = WH_MIN(WH_MIN(PIECE, own.end - at), kernel->inner - column);
        wh_load_floats(best, addresses[0], kernel->dtype, start, 1, count);
        memset(places, 0, (size_t)count * sizeof *places);
        for (int place = 1; place < kernel->size; place++) {
            float x[PIECE];
            wh_load_floats(x, addresses[0], kernel->dtype, start + place * kernel->inner, 1, count);
            keep_larger(best, places, x, place, (int)count);
        }
    }
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    const argmax_kernel *kernel = (argmax_kernel *)base;
    int64_t results = kernel->outer * kernel->inner;
    return wh_cpu_share(base, context, results, results * kernel->size,
                        kernel->inner == 1 ? search_along : search_across);
}

whet_status wh_cpu_prepare_top_k(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    const wh_group *group = request->group;
    const wh_top_k *top = group->nodes[0]->attributes;
    const wh_shape *shape = &group->in[0]->shape;
    if (top->k != 1)
        return wh_ref_prepare(cpu, request, out);
    WH_TRY(wh_kernel_create(out, sizeof(argmax_kernel), run));
    argmax_kernel *kernel = (argmax_kernel *)*out;
    kernel->dtype = group->in[0]->dtype;
    kernel->outer = wh_shape_span(shape, 0, top->axis);
    kernel->size = (int)shape->dim[top->axis];
    kernel->inner = wh_shape_span(shape, top->axis + 1, shape->rank);
    return WHET_OK;
}
