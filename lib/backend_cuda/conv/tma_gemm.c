/* Tiles, shared memory and tensor maps for kernels/implicit_gemm_tma.cuh. It is three algorithms:
 * the tall one has longer tiles and fewer warps for the epilogue, and one copies tiles with a halo.
 */
#include "backend_cuda/conv/algorithm.h"
#include "backend_cuda/conv/signed_weights.h"
#include "backend_cuda/conv/tma.h"
#include "ops/layers/integer.h"

#include <stdio.h>

enum {
    LINE = 128,
    PANEL_BYTES = 64 * LINE,
    SPARE_BYTES = 1024 + 256, /* for alignment, and barriers */
    LEAST_SLOTS = 3,
    MAX_SLOTS = 8,
    DEEP = 512,
    HALO_LINES = 8,
    MANY_WEIGHTS = 1 << 18
};

typedef enum variant { PLAIN, TALL, HALO } variant;

typedef struct tiling {
    wh_region_form form;
    wh_source source;
    int rows; /* pixels */
    int columns;
    int taps_at_once;
    int64_t images;
    int epilogue_warps; /* for each of the two consumers */
    int staged_size;    /* of an element */
    bool is_stem;
} tiling;

/* The kernel's Plan, less the alignment, which only the kernel needs. */
typedef struct tma_plan {
    unsigned char image[sizeof(CUtensorMap)];
    unsigned char weights[sizeof(CUtensorMap)];
    uint32_t tiles;
    int slices;
    int slots;
    int slot_bytes;
    int stages;
    int staying_bytes;
    const int *offsets;
    unsigned char padding[32];
} tma_plan;

typedef struct tma_kernel {
    wh_conv_kernel conv;
    tma_plan plan;
    int64_t images;
    int rows; /* that are copied */
    bool is_stem;
    bool is_forward;
    bool is_pointwise;
    wh_signed_weights weights; /* for bytes */
} tma_kernel;

/* Few channels leave most of a tile empty, and only a deep GEMM has time to spare for a tall tile's
 * epilogue. */
static bool fills_tiles(const wh_conv_task *task, bool tall)
{
    const wh_source *source = &task->source;
    if (task->kind == WH_KIND_DENSE && wh_tma_is_stem(source))
        return !tall && task->is_forward && source->result_channels >= 32;
    if (tall)
        return source->channels >= 32 && source->result_channels >= 128 && task->depth >= DEEP;
    return source->channels >= 32 && source->result_channels >= (task->depth >= DEEP ? 32 : 48);
}

static int reach_of(const wh_source *source)
{
    return (source->taps[1] - 1) * abs(source->step[1]);
}

/* The source of a kernel with a halo. */
static wh_source widen(wh_source source)
{
    source.result_size[1] = wh_make_divisor(source.result_size[1].value + reach_of(&source));
    return source;
}

static bool can_have_halo(const wh_source *source)
{
    wh_source wider = widen(*source);
    return source->taps[1] == 3 && source->stride[1] == 1 && reach_of(source) <= HALO_LINES &&
           source->channels >= 32 && wh_tma_can_copy(&wider);
}

/* Its tiles are large, and half of the multiprocessors should get one. A halo pays where there are
 * few filters to share a copy of the image, and long lines to share the added pixels. */
static wh_rating rate(const wh_conv_task *task, variant kind)
{
    const wh_source *source = &task->source;
    bool tall = kind == TALL;
    if ((task->kind != WH_KIND_DENSE && task->kind != WH_KIND_INTEGER) ||
        task->gpu->capability != WH_HOPPER || !wh_tma_can_copy(source) ||
        !fills_tiles(task, tall) || (kind == HALO && !can_have_halo(source)))
        return WH_REFUSES;
    int64_t tiles = task->pixels * wh_divide_up(source->result_channels, 64) / (tall ? 512 : 256);
    if (tiles < task->gpu->multiprocessors / 2)
        return WH_ACCEPTS;
    if (kind == HALO)
        return source->result_channels > 128 ||
                       6 * reach_of(source) > (int)source->result_size[1].value
                   ? WH_ACCEPTS
               : source->result_channels > 64 ? WH_MAY_WIN
                                              : WH_LIKELY;
    /* With nothing to fuse, this wins a short timing, but cuBLASLt is faster in a long step. */
    if (task->kind == WH_KIND_DENSE && wh_opcode_of(task->conv) == WH_OP_MATMUL &&
        !task->request->group->epilogue)
        return WH_ACCEPTS;
    return !tall || task->depth * source->result_channels > MANY_WEIGHTS ? WH_LIKELY : WH_MAY_WIN;
}

/* Shorter tiles can leave fewer multiprocessors idle in the last turn. */
static int choose_length(int64_t pixels, int64_t takers, int longest)
{
    enum { COST_OF_A_TURN = 24 }; /* in pixels */
    int best = longest;
    int64_t least = INT64_MAX;
    for (int length = longest; 2 * length > longest; length -= 32) {
        int64_t cost = wh_divide_up(pixels, takers * length) * (length + COST_OF_A_TURN);
        best = cost < least ? length : best;
        least = WH_MIN(cost, least);
    }
    return best;
}

static int64_t count_pixels(const tiling *tiles)
{
    return tiles->images * tiles->source.result_size[0].value * tiles->source.result_size[1].value;
}

static int copied_rows(const tiling *tiles)
{
    return tiles->rows + (tiles->taps_at_once > 1 ? HALO_LINES : 0);
}

/* Shares out shared memory among staged tiles, weights that stay, and the ring of slots. */
static tma_plan plan_memory(const tiling *tiles)
{
    const wh_source *source = &tiles->source;
    int64_t pixels = count_pixels(tiles);
    bool stem = tiles->is_stem;
    int taps = source->taps[0] * source->taps[1] / tiles->taps_at_once;
    int64_t slices = stem ? wh_divide_up(taps, 8) : taps * wh_divide_up(source->channels, 64);
    int slice_bytes = tiles->taps_at_once * tiles->columns / 64 * PANEL_BYTES;
    int image_bytes =
        128 / tiles->columns *
        (stem ? source->taps[0] * wh_stem_pitch(tiles->rows) : copied_rows(tiles) * LINE);
    int stage_bytes = 2 * tiles->rows * 64 * tiles->staged_size;
    int room = WH_TMA_SHARED_BYTES - SPARE_BYTES - stage_bytes;
    bool stay = stem || slices * slice_bytes <= room - LEAST_SLOTS * image_bytes;
    tma_plan plan = {
        .tiles = (uint32_t)(stem ? pixels / source->result_size[1].value * source->strips.value
                                 : wh_divide_up(pixels, tiles->rows)),
        .slices = stem ? 1 : (int)slices,
        .slot_bytes = image_bytes + (stay ? 0 : slice_bytes),
        .staying_bytes = stay ? (int)slices * slice_bytes : 0};
    room -= plan.staying_bytes;
    plan.stages = room - stage_bytes >= (LEAST_SLOTS + 1) * plan.slot_bytes ? 2 : 1;
    room -= (plan.stages - 1) * stage_bytes;
    plan.slots = WH_MIN(room / plan.slot_bytes, MAX_SLOTS);
    return plan;
}

static tiling choose_tiling(const wh_conv_task *task, variant kind)
{
    const wh_divisor *size = task->source.result_size;
    bool tall = kind == TALL;
    tiling tiles = {.source = kind == HALO ? widen(task->source) : task->source,
                    .taps_at_once = kind == HALO ? task->source.taps[1] : 1,
                    .images = task->pixels / size[0].value / size[1].value,
                    .columns = task->source.result_channels > 64 ? 128 : 64,
                    .epilogue_warps = tall ? 2 : 4,
                    .staged_size = (int)wh_dtype_size(task->dtype),
                    .is_stem = wh_tma_is_stem(&task->source)};
    int64_t takers = WH_MAX(
        task->gpu->multiprocessors / wh_divide_up(task->source.result_channels, tiles.columns), 1);
    tiles.rows = tiles.is_stem ? wh_cut_stem(&tiles.source)
                               : choose_length(count_pixels(&tiles), takers * 128 / tiles.columns,
                                               tall ? 192 : 128);
    while (kind == HALO && tiles.rows > 64 && plan_memory(&tiles).slots < LEAST_SLOTS)
        tiles.rows -= 32;
    /* A thread of the epilogue takes its rows in equal rounds, of as many as its registers hold. */
    int each = tiles.rows / 4 / tiles.epilogue_warps;
    int streams = WH_MAX(wh_count_streams(&task->region), 1);
    int most = WH_MAX(WH_MIN((tall ? 18 : 12) / streams, 8), 1);
    tiles.form = (wh_region_form){WH_PACK, (int)wh_divide_up(each, wh_divide_up(each, most)),
                                  .looped = wh_looped_axes(&task->region)};
    wh_tma_normalise(&tiles.source);
    return tiles;
}

static whet_status define(const wh_conv_task *task, variant kind, char **definitions)
{
    tiling tiles = choose_tiling(task, kind);
    bool is_integer = task->kind == WH_KIND_INTEGER;
    char own[400 + sizeof(wh_wgmma)];
    snprintf(
        own, sizeof own,
        "#define TILE_PIXELS %d\n#define WIDE %d\n#define EPILOGUE_WARPS %d\n#define STEM_DOWN "
        "%d\n#define STEM_ACROSS %d\n#define STEM_PITCH %d\n#define TRANSPOSED %d\n#define "
        "POINTWISE %d\n#define DEPTH_STEPS %d\n#define FOR_BYTES %d\n#define TAPS_AT_ONCE "
        "%d\n#define HALO_STEP %d\n%s",
        tiles.rows, tiles.columns == 128, tiles.epilogue_warps,
        tiles.is_stem * task->source.taps[0], tiles.is_stem * task->source.taps[1],
        wh_stem_pitch(tiles.rows), !task->is_forward, task->is_pointwise,
        task->source.channels <= 32 ? 2 : 4,
        is_integer ? 1 + (wh_input_zero(task->conv->nodes[0]) != 0) : 0, tiles.taps_at_once,
        kind == HALO ? tiles.source.step[1] : 0,
        wh_define_wgmma(is_integer ? WHET_U8 : task->dtype, tiles.rows, !task->is_forward, false)
            .text);
    return wh_define_region(definitions, &task->region, tiles.form, own);
}

static whet_status map_operands(tma_kernel *kernel, const void *image, const void *weights)
{
    wh_source *source = &kernel->conv.source;
    source->image = image;
    source->other = weights;
    int64_t pixels = kernel->conv.region.geometry.looped_count;
    int64_t taps = (int64_t)source->taps[0] * source->taps[1];
    int64_t filters = kernel->is_forward ? source->result_channels : source->channels;
    int64_t channels = kernel->is_forward ? source->channels : source->result_channels;
    bool stem = kernel->is_stem;
    WH_TRY(wh_map_lines(kernel->plan.weights, weights,
                        (int64_t[]){stem ? taps * channels : channels, stem ? 1 : taps, filters}, 1,
                        64));
    if (kernel->is_pointwise)
        return wh_map_lines(kernel->plan.image, image, (int64_t[]){source->channels, pixels, 1},
                            kernel->rows, 1);
    return (stem ? wh_map_stem : wh_map_windows)(kernel->plan.image, source, kernel->images,
                                                 kernel->rows);
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    tma_kernel *kernel = (tma_kernel *)base;
    const void *weights = context->addresses[1];
    if (kernel->weights.memory) {
        WH_TRY(wh_signed_weights_refresh(&kernel->weights, context));
        weights = kernel->weights.memory;
    }
    WH_TRY(map_operands(kernel, context->addresses[0], weights));
    return wh_region_kernel_launch(&kernel->conv.region, context, &kernel->conv.source,
                                   &kernel->plan);
}

static void release(wh_kernel *base)
{
    wh_signed_weights_release(&((tma_kernel *)base)->weights);
    free(base);
}

/* Either lack would leave warps waiting for ever: a consumer frees a slot only once it has the
 * next, and the epilogue's warps wait for the registers that the producer's give up. */
static whet_status check_progress(const tma_kernel *kernel, int epilogue_warps)
{
    int given_up = 128 * (kernel->conv.region.main.registers - 32);
    int taken = 64 * epilogue_warps *
                ((epilogue_warps == 4 ? 128 : 224) - kernel->conv.region.main.registers);
    if (kernel->plan.slots < 2)
        return WH_FAIL(WHET_UNSUPPORTED, "its tiles leave shared memory no room for two slots");
    return taken <= given_up
               ? WHET_OK
               : WH_FAIL(WHET_UNSUPPORTED, "it was compiled with too few registers, %d a thread",
                         kernel->conv.region.main.registers);
}

static whet_status prepare(const wh_conv_task *task, variant kind, CUmodule module, wh_kernel **out)
{
    tiling tiles = choose_tiling(task, kind);
    WH_TRY(wh_conv_kernel_create(out, sizeof(tma_kernel), task, tiles.form));
    tma_kernel *kernel = (tma_kernel *)*out;
    (*out)->run = run;
    (*out)->release = release;
    kernel->conv.source = tiles.source;
    kernel->plan = plan_memory(&tiles);
    kernel->images = tiles.images;
    kernel->rows = copied_rows(&tiles);
    kernel->is_stem = tiles.is_stem;
    kernel->is_forward = task->is_forward;
    kernel->is_pointwise = task->is_pointwise;
    wh_grid grid = {{wh_divide_up(task->source.result_channels, tiles.columns),
                     wh_divide_up(kernel->plan.tiles, 128 / tiles.columns), 1},
                    {384 + 64 * tiles.epilogue_warps, 1},
                    .shared_bytes = WH_TMA_SHARED_BYTES};
    WH_TRY(wh_region_kernel_complete(&kernel->conv.region, task->gpu, module, grid, 1));
    WH_TRY(check_progress(kernel, tiles.epilogue_warps));
    if (task->kind == WH_KIND_INTEGER) {
        WH_TRY(wh_signed_weights_prepare(&kernel->weights, task, module));
        kernel->plan.offsets = kernel->weights.offsets;
    }
    return map_operands(kernel, WH_TRIAL_ADDRESS, WH_TRIAL_ADDRESS);
}

#define ALGORITHM(symbol, label, kind) \
    static wh_rating rate_##symbol(const wh_conv_task *task) \
    { \
        return rate(task, kind); \
    } \
    static whet_status define_##symbol(const wh_conv_task *task, char **definitions) \
    { \
        return define(task, kind, definitions); \
    } \
    static whet_status prepare_##symbol(const wh_conv_task *task, CUmodule module, \
                                        wh_kernel **out) \
    { \
        return prepare(task, kind, module, out); \
    } \
    const wh_conv_algorithm symbol = {label, true, rate_##symbol, define_##symbol, \
                                      .prepare = prepare_##symbol}

ALGORITHM(wh_tma_gemm, "implicit GEMM with TMA", PLAIN);
ALGORITHM(wh_tall_tma_gemm, "tall implicit GEMM with TMA", TALL);
ALGORITHM(wh_halo_tma_gemm, "implicit GEMM with a halo", HALO);
