/* A folded stem's weight gradient on Hopper. cuDNN's reaches a sixth of the memory's speed. */
#include "backend_cuda/conv/tma.h"

#include <stdio.h>
#include <stdlib.h>

enum { SLOTS = 3, THREADS = 160 };

typedef struct stem_gradient {
    wh_kernel base;
    const wh_gpu *gpu;
    wh_source source;
    int64_t images;
    int length; /* of a tile, in pixels */
    unsigned weights;
    wh_grid grid;
    CUfunction main;
    CUfunction finish;
} stem_gradient;

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    stem_gradient *kernel = (stem_gradient *)base;
    wh_source *source = &kernel->source;
    int64_t lines = kernel->images * source->result_size[0].value;
    unsigned tiles = (unsigned)lines * source->strips.value;
    void *partials = context->workspace;
    CUtensorMap maps[2];
    source->image = context->addresses[1];
    WH_TRY(wh_map_lines(&maps[0], context->addresses[0],
                        (int64_t[]){source->result_channels, source->result_size[1].value, lines},
                        kernel->length, 1));
    WH_TRY(wh_map_stem(&maps[1], source, kernel->images, kernel->length));
    WH_TRY(wh_jit_launch(kernel->gpu, kernel->main, &kernel->grid, context,
                         (void *[]){&maps[0], &maps[1], source, &tiles, &partials}));
    return wh_finish_gradient(kernel->gpu, kernel->finish, context, kernel->grid.blocks[1], 1,
                              kernel->weights);
}

static whet_status find_functions(wh_gpu *gpu, stem_gradient *kernel, whet_dtype dtype)
{
    const int *taps = kernel->source.taps;
    char definitions[200 + WH_PRODUCT_TEXT];
    int used = snprintf(definitions, sizeof definitions,
                        "#define TYPE %s\n#define STRIP_PIXELS %d\n#define STEM_DOWN %d\n#define "
                        "STEM_ACROSS %d\n#define STEM_PITCH %d\n#define SLOTS %d\n",
                        wh_dtype_name(dtype), kernel->length, taps[0], taps[1],
                        wh_stem_pitch(kernel->length), SLOTS);
    wh_define_product(definitions + used, dtype, 8 * taps[0], true, true);
    WH_TRY(wh_jit_function(gpu, definitions, "region", &kernel->main));
    return wh_jit_function(gpu, definitions, "finish", &kernel->finish);
}

bool wh_has_stem_gradient(const wh_gpu *gpu, const wh_group *group)
{
    const wh_window *window = group->nodes[0]->attributes;
    wh_source source = wh_make_source(window, group->in[1], group->in[0], false);
    return gpu->capability == WH_HOPPER && window->groups == 1 && source.result_channels % 8 == 0 &&
           wh_bulk_is_stem(&source);
}

whet_status wh_prepare_stem_gradient(wh_gpu *gpu, const wh_prepare_request *request,
                                     wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(stem_gradient), run));
    stem_gradient *kernel = (stem_gradient *)*out;
    const wh_group *group = request->group;
    const whet_value *dy = group->in[0];
    kernel->gpu = gpu;
    kernel->source = wh_make_source(group->nodes[0]->attributes, group->in[1], dy, false);
    kernel->images = dy->shape.dim[0];
    kernel->length = wh_cut_stem(&kernel->source);
    kernel->weights = (unsigned)wh_shape_count(&group->out[0]->shape);
    WH_TRY(find_functions(gpu, kernel, dy->dtype));

    int64_t copied = kernel->length * 128 + kernel->source.taps[0] * wh_stem_pitch(kernel->length);
    int64_t tiles = kernel->images * dy->shape.dim[2] * kernel->source.strips.value;
    int64_t capacity;
    kernel->grid = (wh_grid){{(unsigned)wh_divide_up(dy->shape.dim[1], 64), 1, 1},
                             {THREADS, 1},
                             (unsigned)(SLOTS * wh_divide_up(copied, 1024) + 2) * 1024};
    WH_TRY(wh_jit_capacity(gpu, kernel->main, &kernel->grid, &capacity));
    kernel->grid.blocks[1] =
        (unsigned)WH_MAX(1, WH_MIN(capacity / kernel->grid.blocks[0], tiles / SLOTS));
    kernel->base.workspace_size = (size_t)kernel->grid.blocks[1] * kernel->weights * sizeof(float);
    kernel->base.variant = "bulk";
    return WHET_OK;
}
