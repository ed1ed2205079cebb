/* Grids for kernels/stem_gradient.cuh, a folded stem's weight gradient on Hopper. cuDNN's reaches a
 * sixth of the memory's speed. */
#include "backend_cuda/conv/algorithm.h"
#include "backend_cuda/conv/tma.h"

enum { SLOTS = 3, THREADS = 160, FILTERS = 64 };

typedef struct stem_gradient {
    wh_kernel base;
    wh_source source;
    int64_t images;
    int length; /* of a tile, in pixels */
    unsigned tiles;
    wh_jit_kernel main;
    wh_partial_sums sums;
} stem_gradient;

static whet_status map_operands(stem_gradient *kernel, CUtensorMap maps[2], const void *dy,
                                const void *image)
{
    wh_source *source = &kernel->source;
    int64_t lines = kernel->images * source->result_size[0].value;
    source->image = image;
    WH_TRY(wh_map_lines(&maps[0], dy,
                        (int64_t[]){source->result_channels, source->result_size[1].value, lines},
                        kernel->length, 1));
    return wh_map_stem(&maps[1], source, kernel->images, kernel->length);
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    stem_gradient *kernel = (stem_gradient *)base;
    void *partials = context->workspace;
    CUtensorMap maps[2];
    WH_TRY(map_operands(kernel, maps, context->addresses[0], context->addresses[1]));
    WH_TRY(
        wh_jit_launch(&kernel->main, context,
                      (void *[]){&maps[0], &maps[1], &kernel->source, &kernel->tiles, &partials}));
    return wh_partial_sums_add_up(&kernel->sums, context);
}

static wh_rating rate(const wh_conv_task *task)
{
    return task->kind == WH_KIND_DENSE_WEIGHTS && task->gpu->capability == WH_HOPPER &&
                   wh_tma_is_stem(&task->source)
               ? WH_WINS
               : WH_REFUSES;
}

static whet_status define(const wh_conv_task *task, char **definitions)
{
    wh_source source = task->source;
    int length = wh_cut_stem(&source);
    *definitions = wh_format(
        "#define TYPE %s\n#define STRIP_PIXELS %d\n#define STEM_DOWN %d\n#define STEM_ACROSS "
        "%d\n#define STEM_PITCH %d\n#define SLOTS %d\n%s",
        wh_dtype_name(task->dtype), length, source.taps[0], source.taps[1], wh_stem_pitch(length),
        SLOTS, wh_define_wgmma(task->dtype, 8 * source.taps[0], true, true).text);
    return *definitions ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static whet_status prepare(const wh_conv_task *task, CUmodule module, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(stem_gradient), run));
    stem_gradient *kernel = (stem_gradient *)*out;
    wh_source *source = &kernel->source;
    *source = task->source;
    kernel->images = task->conv->in[0]->shape.dim[0];
    kernel->length = wh_cut_stem(source);
    kernel->tiles = (unsigned)(task->pixels / source->result_size[1].value) * source->strips.value;

    int64_t copied = kernel->length * 128 + source->taps[0] * wh_stem_pitch(kernel->length);
    wh_grid grid = {{wh_divide_up(source->result_channels, FILTERS), 1, 1},
                    {THREADS, 1},
                    .shared_bytes = (SLOTS * wh_divide_up(copied, 1024) + 2) * 1024};
    WH_TRY(wh_jit_prepare(&kernel->main, task->gpu, module, "region", grid));
    grid.blocks[1] =
        WH_MAX(1, WH_MIN(kernel->main.capacity / grid.blocks[0], kernel->tiles / SLOTS));
    WH_TRY(wh_jit_prepare(&kernel->main, task->gpu, module, "region", grid));
    CUtensorMap maps[2];
    WH_TRY(map_operands(kernel, maps, WH_TRIAL_ADDRESS, WH_TRIAL_ADDRESS));
    kernel->sums = (wh_partial_sums){.blocks = (unsigned)grid.blocks[1],
                                     .taps = 1,
                                     .channels = (unsigned)(task->depth * source->result_channels)};
    return wh_partial_sums_prepare(&kernel->sums, task->gpu, module, &kernel->base.workspace_size);
}

const wh_conv_algorithm wh_stem_gradient = {"stem weight gradient", true, rate, define,
                                            .prepare = prepare};
