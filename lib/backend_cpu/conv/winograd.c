/* A 3x3 convolution, or its input gradient, by Winograd's F(2x2, 3x3) or F(4x4, 3x3), in f32
 * for f32 and bf16, and in exact integers for bytes. A worker transforms a block of up to 64 tiles.
 * Then, for each panel of 64 channels, it runs one GEMM per position in a tile, transforms the
 * results back a row of tiles at a time, and runs the epilogue on them. */
#include "backend_cpu/conv/conv.h"

enum {
    PACKED_DEPTH = 16,      /* channels whose filters are transformed together */
    BLOCK_WORDS = 80 << 10, /* of transformed tiles, to stay in the second-level cache */
    LEAST_TILES = 24,       /* that repay reading the filters */
    MOST_TILES = 64,
    LEAST_CHANNELS = 16,
    MOST_CHANNELS = 2048
};

typedef struct winograd_kernel {
    wh_conv_kernel conv;
    wh_patches source; /* its grid is one of tiles */
    int size[2];       /* of a resulting image */
    int side;
    int depth; /* of each GEMM, in words */
    int block_tiles;
    wh_split split;
} winograd_kernel;

static int count_positions(int side)
{
    return (side + 2) * (side + 2);
}

/* Positions are a cache line more than their size apart, so as not to compete for the same sets. */
static wh_transformed lay_out(float *at, int side, int64_t tiles, int64_t pitch)
{
    return (wh_transformed){at, pitch, tiles * pitch + WH_LANES, side};
}

static int64_t floats_in(wh_transformed transformed)
{
    return count_positions(transformed.side) * transformed.position_stride;
}

static wh_transformed find_filters(const winograd_kernel *kernel, float *packed, int64_t panel)
{
    int depth = kernel->depth;
    int columns = wh_panel_columns(wh_made_channels(&kernel->conv.task), panel);
    return lay_out(packed + panel * floats_in(lay_out(NULL, kernel->side, depth, WH_PANEL)),
                   kernel->side, depth, wh_padded(columns));
}

static void pack(const wh_worker *worker)
{
    const winograd_kernel *kernel = (const winograd_kernel *)worker->threaded;
    const wh_conv_task *task = &kernel->conv.task;
    float taps[9 * PACKED_DEPTH * WH_PANEL] __attribute__((aligned(WH_LINE)));
    int64_t parts = wh_divide_up(kernel->source.channels, PACKED_DEPTH);
    wh_range own = wh_share(wh_panel_count(wh_made_channels(task)) * parts, worker->index,
                            worker->threaded->workers);
    for (int64_t i = own.first; i < own.end; i++) {
        int first = (int)(i % parts) * PACKED_DEPTH;
        int depth = WH_MIN(PACKED_DEPTH, kernel->source.channels - first);
        wh_transformed to = find_filters(kernel, worker->shared, i / parts);
        int64_t count = depth * to.tile_stride;
        for (int tap = 0; tap < 9; tap++)
            wh_pack_tap(worker, taps + tap * count,
                        task->direction == WH_CONV_FORWARD ? tap : 8 - tap, first, depth, i / parts,
                        false);
        to.at += first * to.tile_stride;
        worker->threaded->loops->transform_filters(to, taps, count);
    }
}

/* From three taps to four points, at twice their size. */
static void map_taps(int *x, int64_t step)
{
    int ends = x[0] + x[2 * step];
    x[0] *= 2;
    x[3 * step] = 2 * x[2 * step];
    x[2 * step] = ends - x[step];
    x[step] += ends;
}

static void pack_integers(const wh_worker *worker)
{
    const winograd_kernel *kernel = (const winograd_kernel *)worker->threaded;
    const wh_conv_task *task = &kernel->conv.task;
    const uint8_t *weight = worker->addresses[1];
    wh_range panels =
        wh_share(wh_panel_count(task->outputs), worker->index, worker->threaded->workers);
    for (int64_t panel = panels.first; panel < panels.end; panel++) {
        wh_transformed to = find_filters(kernel, worker->shared, panel);
        for (int64_t i = 0; i < task->inputs * to.tile_stride; i++) {
            int64_t input = i / (2 * to.tile_stride) * 2 + i % 2;
            int64_t output = panel * WH_PANEL + i / 2 % to.tile_stride;
            int x[16] = {0};
            for (int tap = 0; output < task->outputs && tap < 9; tap++)
                x[tap + tap / 3] =
                    weight[(output * 9 + tap) * task->inputs + input] - WH_WEIGHT_ZERO;
            for (int row = 0; row < 12; row += 4)
                map_taps(x + row, 1);
            for (int column = 0; column < 4; column++)
                map_taps(x + column, 4);
            for (int position = 0; position < 16; position++)
                ((int16_t *)(to.at + position * to.position_stride))[i] = (int16_t)x[position];
        }
    }
}

/* The scratch memory: transformed inputs, their products with one panel, and pixels. */
static wh_transformed find_inputs(const winograd_kernel *kernel, float *scratch)
{
    return lay_out(scratch, kernel->side, kernel->block_tiles, wh_padded(kernel->depth));
}

static wh_transformed find_products(const winograd_kernel *kernel, float *scratch)
{
    return lay_out(scratch + floats_in(find_inputs(kernel, scratch)), kernel->side,
                   kernel->block_tiles, WH_PANEL);
}

/* Tiles side by side, and the pixels that they make. */
typedef struct tile_run {
    int tiles;
    int lines;
    int width;
    int64_t pixel;
} tile_run;

static tile_run find_run(const winograd_kernel *kernel, int64_t first, int64_t end)
{
    const int *grid = kernel->source.grid;
    int left = (int)(first % grid[1]) * kernel->side;
    int top = (int)(first / grid[1] % grid[0]) * kernel->side;
    int tiles = (int)WH_MIN(end - first, grid[1] - first % grid[1]);
    return (tile_run){tiles, WH_MIN(kernel->side, kernel->size[0] - top),
                      WH_MIN(tiles * kernel->side, kernel->size[1] - left),
                      (first / grid[1] / grid[0] * kernel->size[0] + top) * kernel->size[1] + left};
}

static void finish_panel(const wh_worker *worker, wh_range tiles, int64_t panel, int columns)
{
    const winograd_kernel *kernel = (const winograd_kernel *)worker->threaded;
    wh_transformed products = find_products(kernel, worker->scratch);
    float *pixels = products.at + floats_in(products);
    const wh_loops *loops = worker->threaded->loops;
    bool integer = kernel->conv.task.integer;
    while (tiles.first < tiles.end) {
        tile_run run = find_run(kernel, tiles.first, tiles.end);
        (integer ? loops->untransform_integers
                 : loops->untransform_outputs)(pixels, products, run.lines, run.width, columns);
        int together = run.width == kernel->size[1] ? run.lines : 1;
        for (int64_t line = 0; line < run.lines; line += together)
            (integer ? wh_requantize : wh_interpreter_run)(
                &worker->interpreter,
                (wh_block){run.pixel + line * kernel->size[1], 1, together * run.width,
                           panel * WH_PANEL, columns},
                pixels + line * run.width * WH_PANEL, WH_PANEL);
        products.at += run.tiles * products.tile_stride;
        tiles.first += run.tiles;
    }
}

static void prefetch_pixels(const wh_worker *worker, wh_range tiles, int64_t panel, int columns)
{
    const winograd_kernel *kernel = (const winograd_kernel *)worker->threaded;
    while (tiles.first < tiles.end) {
        tile_run run = find_run(kernel, tiles.first, tiles.end);
        for (int64_t line = 0; line < run.lines; line++)
            wh_interpreter_prefetch(&worker->interpreter,
                                    (wh_block){run.pixel + line * kernel->size[1], 1, run.width,
                                               panel * WH_PANEL, columns},
                                    worker->prefetches);
        tiles.first += run.tiles;
    }
}

/* `later` is this panel's share of the next block, to be fetched. */
static void run_panel(const wh_worker *worker, const wh_patches *source, wh_range tiles,
                      wh_range later, int64_t panel, int64_t next_panel)
{
    const winograd_kernel *kernel = (const winograd_kernel *)worker->threaded;
    wh_transformed inputs = find_inputs(kernel, worker->scratch);
    wh_transformed products = find_products(kernel, worker->scratch);
    wh_transformed filters = find_filters(kernel, worker->shared, panel);
    int columns = wh_panel_columns(wh_made_channels(&kernel->conv.task), panel);
    int positions = count_positions(kernel->side);
    static const _Alignas(WH_LINE) int32_t zeros[WH_PANEL];
    bool integer = kernel->conv.task.integer;
    for (int i = 0; i < positions; i++) {
        const float *weight = filters.at + i * filters.position_stride;

        wh_prefetch_clear(worker->prefetches);
        wh_prefetch_floats(worker->prefetches,
                           i + 1 < positions ? weight + filters.position_stride
                                             : find_filters(kernel, worker->shared, next_panel).at,
                           filters.position_stride);
        prefetch_pixels(worker, wh_part_of(tiles, i, positions), panel, columns);
        wh_prefetch_patches(worker->prefetches, source, wh_part_of(later, i, positions));
        worker->threaded->loops->multiply(&(wh_gemm){
            .a = inputs.at + i * inputs.position_stride,
            .a_row = inputs.tile_stride,
            .a_step = 1,
            .b = weight,
            .c = products.at + i * products.position_stride,
            .c_row = products.tile_stride,
            .rows = (int)(tiles.end - tiles.first),
            .columns = columns,
            .depth = kernel->depth,
            .pairs = integer,
            .starts = integer ? zeros : NULL,
            .keeps_integers = true,
            .prefetches = worker->prefetches,
        });
    }
    finish_panel(worker, tiles, panel, columns);
}

static void work(const wh_worker *worker)
{
    const winograd_kernel *kernel = (const winograd_kernel *)worker->threaded;
    const wh_conv_task *task = &kernel->conv.task;
    const wh_loops *loops = worker->threaded->loops;
    wh_split split = kernel->split;
    wh_patches source = kernel->source;
    source.pixels.at = worker->addresses[0];
    wh_range own = wh_own_pixels(task, source.grid, split, worker->index);
    wh_range panels = wh_own_panels(task, split, worker->index);
    for (int64_t first = own.first; first < own.end; first += kernel->block_tiles) {
        wh_range tiles = {first, WH_MIN(own.end, first + kernel->block_tiles)};
        (task->integer ? loops->transform_bytes : loops->transform_inputs)(
            find_inputs(kernel, worker->scratch), &source, first, (int)(tiles.end - first));
        wh_range next = {tiles.end, WH_MIN(own.end, tiles.end + kernel->block_tiles)};
        for (int64_t panel = panels.first; panel < panels.end; panel++)
            run_panel(worker, &source, tiles,
                      wh_part_of(next, panel - panels.first, panels.end - panels.first), panel,
                      panel + 1 < panels.end ? panel + 1 : panels.first);
    }
}

/* ---- Choosing ---- */

static int64_t count_tiles(const wh_conv_task *task, int side)
{
    const int *size = task->direction == WH_CONV_INPUT_GRADIENT ? task->window.input : task->grid;
    return task->images * wh_divide_up(size[0], side) * wh_divide_up(size[1], side);
}

/* An estimate for one core, from rates measured on Zen 5: two multiply-adds of vectors in a cycle,
 * and three words of weights from beyond the second-level cache. A side of 0 is the direct method.
 */
static double estimate_cycles(const wh_cpu *cpu, const wh_conv_task *task, int side,
                              bool packs_once)
{
    double lanes = cpu->loops->lanes;
    double tiles = (double)count_tiles(task, side ? side : 1);
    double weights = (double)task->inputs * task->outputs;
    double words = weights *
                   (side         ? count_positions(side)
                    : task->half ? 4.5
                                 : 9) /
                   (task->integer ? 2 : 1);
    double products = tiles * words / (2 * lanes);
    double reading = words / 3;
    double transformed = task->inputs + task->outputs;
    if (task->direction == WH_CONV_WEIGHT_GRADIENT)
        transformed = 2 * weights / WH_PANEL;
    double transforms = side ? 6 * tiles * count_positions(side) * transformed / lanes : 0;
    return fmax(products, reading) + transforms + (packs_once ? 0.3 : 1.3) * reading;
}

bool wh_winograd_accepts(const wh_cpu *cpu, const wh_conv_task *task)
{
    const wh_window *window = &task->window;
    /* Integer sums are four times their size. VNNI is faster without the method. */
    if (task->integer && (!task->widens || task->inputs % (2 * cpu->loops->lanes) ||
                          4 * 9 * task->inputs > WH_MOST_PRODUCTS))
        return false;
    for (int axis = 0; axis < 2; axis++)
        if (window->size[axis] != 3 || window->stride[axis] != 1 || window->dilation[axis] != 1)
            return false;
    return WH_MIN(task->inputs, task->outputs) >= LEAST_CHANNELS &&
           WH_MAX(task->inputs, task->outputs) <= MOST_CHANNELS;
}

int wh_fastest_winograd_side(const wh_cpu *cpu, const wh_conv_task *task, bool packs_once)
{
    int best = 0;
    for (int side = 2; side <= (task->integer ? 2 : 4); side += 2)
        if (estimate_cycles(cpu, task, side, packs_once) <
            estimate_cycles(cpu, task, best, packs_once))
            best = side;
    return best;
}

/* Blocks are even, and whole tiles of the microkernel where they can be. */
static int choose_block(const winograd_kernel *kernel, int64_t tiles)
{
    int64_t fitting = BLOCK_WORDS / count_positions(kernel->side) / kernel->depth;
    int64_t blocks = WH_MAX(1, tiles / WH_MAX(LEAST_TILES, WH_MIN(MOST_TILES, fitting)));
    return (int)WH_MIN(tiles, wh_divide_up(wh_divide_up(tiles, blocks), 6) * 6);
}

whet_status wh_prepare_winograd(wh_cpu *cpu, const wh_prepare_request *request,
                                const wh_conv_task *task, wh_kernel **out)
{
    WH_TRY(wh_conv_kernel_create(cpu, request->group, task, sizeof(winograd_kernel), out));
    winograd_kernel *kernel = (winograd_kernel *)*out;
    wh_threaded_kernel *threaded = &kernel->conv.threaded;
    int side = task->winograd_side == 2 ? 2 : 4;
    kernel->side = side;
    wh_patches pixels =
        task->direction == WH_CONV_FORWARD ? wh_forward_patches(task) : wh_backward_patches(task);
    kernel->source = wh_tile_patches(pixels, side);
    kernel->depth = kernel->source.channels / (task->integer ? 2 : 1);
    memcpy(kernel->size, pixels.grid, sizeof kernel->size);
    int64_t tiles = count_tiles(task, side);
    int64_t columns = wh_made_channels(task);
    kernel->split = wh_choose_split(wh_useful_workers(cpu, estimate_cycles(cpu, task, side, true)),
                                    (wh_extent){tiles, 1, 8}, (wh_extent){columns, WH_PANEL, 16});
    kernel->block_tiles = choose_block(kernel, wh_divide_up(tiles, kernel->split.rows));
    int64_t filters = floats_in(lay_out(NULL, side, kernel->depth, WH_PANEL));
    int64_t scratch = floats_in(find_inputs(kernel, NULL)) +
                      floats_in(lay_out(NULL, side, kernel->block_tiles, WH_PANEL)) +
                      (int64_t)kernel->block_tiles * side * side * WH_PANEL;
    threaded->workers = kernel->split.rows * kernel->split.columns;
    threaded->shared_size = (size_t)(wh_panel_count(columns) * filters) * sizeof(float);
    threaded->scratch_size = (size_t)scratch * sizeof(float);
    threaded->pack = task->integer ? pack_integers : pack;
    threaded->work = work;
    return wh_threaded_complete(threaded, request, wh_conv_format(&kernel->conv));
}
