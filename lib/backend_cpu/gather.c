/* Gathering and scattering on the CPU, a row at a time where an index picks one. */
#include "backend_cpu/kernels.h"

typedef struct index_kernel {
    wh_kernel base;
    wh_indexing how;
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

whet_status wh_cpu_prepare_indexing(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    const wh_group *group = request->group;
    WH_TRY(wh_kernel_create(out, sizeof(index_kernel),
                            wh_opcode_of(group) == WH_OP_GATHER ? run_gather : run_scatter));
    index_kernel *kernel = (index_kernel *)*out;
    kernel->how = *(const wh_indexing *)group->nodes[0]->attributes;
    kernel->element = wh_dtype_size(group->out[0]->dtype);
    kernel->has_start = group->in_count == 3;
    return WHET_OK;
}
