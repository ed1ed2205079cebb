/* Top-k with k = 1 along the last axis, as a detector takes each box's best class. The reference
 * runs any other. */
#include "backend_cpu/kernels.h"

#include <math.h>

typedef struct argmax_kernel {
    wh_kernel base;
    int lines;
    int size;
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

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    const argmax_kernel *kernel = (argmax_kernel *)base;
#pragma omp parallel for if (kernel->lines * kernel->size > WH_LEAST_SHARED)
    for (int line = 0; line < kernel->lines; line++) {
        const float *x = (const float *)context->addresses[0] + (ptrdiff_t)line * kernel->size;
        int first = first_largest(x, kernel->size);
        ((float *)context->addresses[1])[line] = x[first];
        ((int32_t *)context->addresses[2])[line] = first;
    }
    return WHET_OK;
}

whet_status wh_cpu_prepare_top_k(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    const wh_group *group = request->group;
    const wh_top_k *top = group->nodes[0]->attributes;
    const wh_shape *shape = &group->in[0]->shape;
    if (top->k != 1 || top->axis != shape->rank - 1)
        return wh_ref_prepare(cpu, request, out);
    WH_TRY(wh_kernel_create(out, sizeof(argmax_kernel), run));
    argmax_kernel *kernel = (argmax_kernel *)*out;
    kernel->size = (int)shape->dim[top->axis];
    kernel->lines = (int)(wh_shape_count(shape) / kernel->size);
    return WHET_OK;
}
