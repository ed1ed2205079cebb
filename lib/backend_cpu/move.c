/* Concatenation and resampling on the CPU. */
#include "backend_cpu/copy.h"
#include "backend_cpu/kernels.h"

typedef struct move_kernel {
    wh_kernel base;
    const wh_group *group;
    int chunks;
} move_kernel;

static void concat_rows(const wh_kernel *base, void *const *addresses, wh_range own)
{
    const wh_group *group = ((const move_kernel *)base)->group;
    size_t element = wh_dtype_size(group->out[0]->dtype);
    size_t first = (size_t)wh_concat_run(group, 0) * element;
    size_t second = (size_t)wh_concat_run(group, 1) * element;
    for (size_t row = (size_t)own.first; row < (size_t)own.end; row++) {
        char *out = (char *)addresses[2] + row * (first + second);
        wh_copy_run(out, (const char *)addresses[0] + row * first, first);
        wh_copy_run(out + first, (const char *)addresses[1] + row * second, second);
    }
}

static whet_status run_concat(wh_kernel *base, const wh_launch_context *context)
{
    const wh_group *group = ((move_kernel *)base)->group;
    int64_t count = wh_shape_count(&group->out[0]->shape);
    return wh_cpu_share(base, context, count / (wh_concat_run(group, 0) + wh_concat_run(group, 1)),
                        count / 2, concat_rows);
}

static inline void add_scaled(float *sum, const float *values, float weight, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        sum[i] += values[i] * weight;
}

/* Floats for a source row, its blend with its neighbours, and an output row. */
static size_t row_floats(const wh_group *group)
{
    return wh_align((size_t)(wh_interleaved(group->out[0]) *
                             (2 * group->in[0]->shape.dim[3] + group->out[0]->shape.dim[3])));
}

/* Blends source rows into one, then resamples along it. */
WH_VECTORISED static void resample_line(const wh_loops *loops, const wh_group *group,
                                        void *const *addresses, int64_t line, float *scratch)
{
    const whet_value *x = group->in[0];
    const whet_value *y = group->out[0];
    int64_t channels = wh_interleaved(y);
    int64_t read = x->shape.dim[3] * channels;
    int64_t written = y->shape.dim[3] * channels;
    float *blended = scratch + read;
    float *out = blended + read;
    memset(blended, 0, (size_t)read * sizeof(float));

    int64_t width = group->in[1]->shape.dim[1];
    const float *weights = (const float *)addresses[1] + line % y->shape.dim[2] * width;
    for (int64_t tap = 1; tap < width; tap++) {
        int64_t row = line / y->shape.dim[2] * x->shape.dim[2] + (int64_t)weights[0] + tap - 1;
        if (weights[tap] != 0) {
            wh_load_floats(scratch, addresses[0], x->dtype, row * read, 1, read);
            add_scaled(blended, scratch, weights[tap], read);
        }
    }
    loops->blend_pixels(out, blended, addresses[2], (int)group->in[2]->shape.dim[1] - 1,
                        y->shape.dim[3], channels);
    wh_store_floats(addresses[3], y->dtype, line * written, 1, out, written);
}

static void resample_chunk(void *user, int chunk)
{
    const wh_running *job = user;
    const move_kernel *kernel = (const move_kernel *)job->kernel;
    const whet_value *y = kernel->group->out[0];
    wh_range own =
        wh_share(wh_shape_span(&y->shape, 0, 3) / wh_interleaved(y), chunk, kernel->chunks);
    for (int64_t line = own.first; line < own.end; line++)
        resample_line(((const wh_cpu *)job->context->queue)->loops, kernel->group,
                      job->context->addresses, line,
                      (float *)job->context->workspace + (size_t)chunk * row_floats(kernel->group));
}

static whet_status run_resample(wh_kernel *base, const wh_launch_context *context)
{
    wh_cpu_run_pieces(context->queue, ((move_kernel *)base)->chunks, resample_chunk,
                      &(wh_running){base, context});
    return WHET_OK;
}

whet_status wh_cpu_prepare_concat(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(move_kernel), run_concat));
    ((move_kernel *)*out)->group = request->group;
    return WHET_OK;
}

whet_status wh_cpu_prepare_resample(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(move_kernel), run_resample));
    move_kernel *kernel = (move_kernel *)*out;
    kernel->group = request->group;
    kernel->chunks = cpu->host->threads;
    kernel->base.workspace_size =
        (size_t)kernel->chunks * row_floats(request->group) * sizeof(float);
    return WHET_OK;
}
