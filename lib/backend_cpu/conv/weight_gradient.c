/* The gradient of a dense convolution's weight: a GEMM whose depth is the pixels, directly or on
 * Winograd's tiles. A block of up to 256 output by 320 input channels
 * stays in a worker's cache while chunks of dy and x are packed and multiplied. Where there are few
 * blocks, the pixels are cut into slices too, whose sums a last stage adds.
 *
 * A block is some panels of output channels by some strips. A strip is one tap of a panel of input
 * channels; with few channels, it is a panel of whole patches. */
#include "backend_cpu/conv/conv.h"

enum {
    CHUNK = 128, /* words of depth */
    CHUNK_FLOATS = CHUNK * WH_PANEL,
    MOST_PANELS = 4,
    MOST_STRIPS = 5,
    FEW_CHANNELS = 32,
    TILES = 48 /* a chunk, by Winograd's method */
};

typedef struct gradient_kernel {
    wh_conv_kernel conv;
    wh_patches source;
    int side; /* of Winograd's tiles, or 0. A block is then one panel by the nine taps of one */
    bool few_channels;
    int64_t strips;
    int64_t row_blocks;
    int64_t strip_blocks;
    int64_t block_floats;
    wh_split split; /* slices, by groups of blocks */
} gradient_kernel;

/* Its sums are [strips, rows, WH_PANEL]. */
typedef struct weight_block {
    wh_range panels;
    wh_range strips;
    int64_t first_row;
    int64_t rows;
} weight_block;

/* Some of a weight's row, which is [taps, input channels]. */
typedef struct weight_strip {
    int64_t start;
    int columns;
} weight_strip;

static weight_block find_block(const gradient_kernel *kernel, int64_t index)
{
    int outputs = kernel->conv.task.outputs;
    wh_range panels =
        wh_share(wh_panel_count(outputs), index / kernel->strip_blocks, kernel->row_blocks);
    return (weight_block){
        panels, wh_share(kernel->strips, index % kernel->strip_blocks, kernel->strip_blocks),
        panels.first * WH_PANEL, WH_MIN(outputs, panels.end * WH_PANEL) - panels.first * WH_PANEL};
}

static weight_strip find_strip(const gradient_kernel *kernel, int64_t index)
{
    int64_t inputs = kernel->conv.task.inputs;
    int taps = wh_taps(&kernel->conv.task.window);
    if (kernel->few_channels)
        return (weight_strip){index * WH_PANEL, wh_panel_columns(taps * inputs, index)};
    return (weight_strip){index % taps * inputs + index / taps * WH_PANEL,
                          wh_panel_columns(inputs, index / taps)};
}

static int64_t gathered_columns(const gradient_kernel *kernel)
{
    return kernel->few_channels
               ? wh_padded((int64_t)wh_taps(&kernel->source.window) * kernel->source.channels + 1)
               : WH_PANEL;
}

/* A strip's values for some pixels. Whole patches are gathered for the block's first strip. */
static wh_rows read_strip(const wh_worker *worker, weight_strip strip, bool first_strip,
                          wh_range pixels, void *room)
{
    const gradient_kernel *kernel = (const gradient_kernel *)worker->threaded;
    wh_patches source = kernel->source;
    wh_window *window = &source.window;
    source.pixels.at = worker->addresses[1];
    if (wh_is_pointwise(&source))
        return wh_rows_from(source.pixels, pixels.first, strip.start);
    if (!kernel->few_channels) {
        int tap = (int)(strip.start / source.channels);
        window->before[0] -= tap / window->size[1] * window->dilation[0];
        window->before[1] -= tap % window->size[1] * window->dilation[1];
        window->size[0] = window->size[1] = 1;
        source.pixels = wh_rows_from(source.pixels, 0, strip.start % source.channels);
        source.channels = strip.columns;
    }
    wh_rows gathered = wh_dense_rows(room, gathered_columns(kernel), source.pixels.half);
    if (first_strip || !kernel->few_channels)
        worker->threaded->loops->gather(gathered, &source, pixels.first,
                                        (int)(pixels.end - pixels.first));
    return wh_rows_from(gathered, 0, kernel->few_channels ? strip.start : 0);
}

static void prefetch_chunk(const wh_worker *worker, const weight_block *block, wh_range pixels)
{
    const gradient_kernel *kernel = (const gradient_kernel *)worker->threaded;
    const wh_conv_task *task = &kernel->conv.task;
    wh_rows dy = wh_dense_rows(worker->addresses[0], task->outputs, task->half);
    wh_patches x = kernel->source;
    x.pixels.at = worker->addresses[1];
    if (!kernel->few_channels) {
        int64_t first = block->strips.first / wh_taps(&x.window) * WH_PANEL;
        int64_t end = wh_divide_up(block->strips.end, wh_taps(&x.window)) * WH_PANEL;
        x.pixels = wh_rows_from(x.pixels, 0, first);
        x.channels = (int)(WH_MIN(x.channels, end) - first);
    }
    int64_t count = pixels.end - pixels.first;
    wh_prefetch(worker->prefetches, wh_rows_from(dy, pixels.first, block->first_row), count,
                block->rows);
    if (wh_is_pointwise(&x))
        wh_prefetch(worker->prefetches, wh_rows_from(x.pixels, pixels.first, 0), count, x.channels);
    else
        wh_prefetch_patches(worker->prefetches, &x, pixels);
}

/* Queues for prefetching what a block's epilogue will touch. */
static void prefetch_epilogue(const wh_worker *worker, const weight_block *block)
{
    const gradient_kernel *kernel = (const gradient_kernel *)worker->threaded;
    int64_t inputs = kernel->conv.task.inputs;
    int64_t taps = wh_taps(&kernel->conv.task.window);
    for (int64_t i = block->strips.first;
         !kernel->few_channels && kernel->split.rows == 1 && i < block->strips.end; i++) {
        weight_strip strip = find_strip(kernel, i);
        wh_interpreter_prefetch(&worker->interpreter,
                                (wh_block){block->first_row * taps + strip.start / inputs, taps,
                                           (int)block->rows, strip.start % inputs, strip.columns},
                                worker->prefetches);
    }
}

static void add_chunk(const wh_worker *worker, const weight_block *block, wh_range pixels,
                      float *sums, bool adds)
{
    const gradient_kernel *kernel = (const gradient_kernel *)worker->threaded;
    const wh_conv_task *task = &kernel->conv.task;
    const wh_loops *loops = worker->threaded->loops;
    int count = (int)(pixels.end - pixels.first);
    int products = (int)((block->strips.end - block->strips.first) *
                         (block->panels.end - block->panels.first));
    float *packed_x = (float *)worker->scratch + kernel->block_floats;
    float *packed_dy = packed_x + CHUNK_FLOATS;
    wh_rows dy = wh_dense_rows(worker->addresses[0], task->outputs, task->half);
    for (int64_t panel = block->panels.first; panel < block->panels.end; panel++)
        loops->pack(packed_dy + (panel - block->panels.first) * CHUNK_FLOATS,
                    wh_rows_from(dy, pixels.first, panel * WH_PANEL), count,
                    wh_panel_columns(task->outputs, panel), task->half);
    for (int64_t i = 0; i < block->strips.end - block->strips.first; i++) {
        weight_strip strip = find_strip(kernel, block->strips.first + i);
        loops->pack(packed_x,
                    read_strip(worker, strip, i == 0, pixels,
                               packed_dy + (ptrdiff_t)MOST_PANELS * CHUNK_FLOATS),
                    count, strip.columns, task->half);
        for (int64_t j = 0; j < block->panels.end - block->panels.first; j++) {
            int rows = wh_panel_columns(block->rows, j);
            loops->multiply(&(wh_gemm){
                .a = packed_dy + j * CHUNK_FLOATS,
                .a_row = 1,
                .a_step = wh_padded(rows),
                .b = packed_x,
                .c = sums + (i * block->rows + j * WH_PANEL) * WH_PANEL,
                .c_row = WH_PANEL,
                .rows = rows,
                .columns = strip.columns,
                .depth = (int)wh_divide_up(count, 1 + task->half),
                .pairs = task->half,
                .adds = adds,
                .prefetches = worker->prefetches,
                .followers = --products,
            });
        }
    }
}

static void sum_directly(const wh_worker *worker, const weight_block *block, wh_range pixels,
                         float *sums)
{
    const wh_conv_task *task = &((const wh_conv_kernel *)worker->threaded)->task;
    int64_t count = pixels.end - pixels.first;
    int64_t chunk = wh_divide_up(count, 2 * wh_divide_up(count, CHUNK << task->half)) * 2;
    for (int64_t first = pixels.first; first < pixels.end; first += chunk) {
        int64_t end = WH_MIN(pixels.end, first + chunk);
        wh_prefetch_clear(worker->prefetches);
        if (end < pixels.end)
            prefetch_chunk(worker, block, (wh_range){end, WH_MIN(pixels.end, end + chunk)});
        else
            prefetch_epilogue(worker, block);
        add_chunk(worker, block, (wh_range){first, end}, sums, first > pixels.first);
    }
}

/* ---- By Winograd's method ---- */

/* A cache line more than their size, so that positions do not compete for the same sets. */
enum { TILE_FLOATS = TILES * WH_PANEL + WH_LANES, SQUARE_FLOATS = WH_PANEL * WH_PANEL + WH_LANES };

static void sum_transformed(const wh_worker *worker, const weight_block *block, wh_range tiles,
                            float *sums)
{
    const gradient_kernel *kernel = (const gradient_kernel *)worker->threaded;
    const wh_conv_task *task = &kernel->conv.task;
    const wh_loops *loops = worker->threaded->loops;
    int side = kernel->side;
    int64_t positions = (int64_t)(side + 2) * (side + 2);
    weight_strip strip = find_strip(kernel, block->strips.first);
    wh_patches x = kernel->source;
    x.pixels.at = (char *)worker->addresses[1] + strip.start * wh_element_bytes(task->half);
    x.channels = strip.columns;
    wh_patches dy = {wh_rows_from(wh_dense_rows(worker->addresses[0], task->outputs, task->half), 0,
                                  block->first_row),
                     {{side, side}, {side, side}, {1, 1}, .input = {task->grid[0], task->grid[1]}},
                     {x.grid[0], x.grid[1]},
                     .channels = (int)block->rows};
    wh_transformed inputs = {(float *)worker->scratch + kernel->block_floats, WH_PANEL, TILE_FLOATS,
                             kernel->side};
    wh_transformed outputs = inputs;
    outputs.at += positions * TILE_FLOATS;
    wh_transformed squares = {outputs.at + positions * TILE_FLOATS, 0, SQUARE_FLOATS, kernel->side};
    inputs.tile_stride = wh_padded(strip.columns);
    int64_t chunks = wh_divide_up(tiles.end - tiles.first, TILES);
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        wh_range part = wh_part_of(tiles, chunk, chunks);
        int count = (int)(part.end - part.first);
        loops->transform_inputs(inputs, &x, part.first, count);
        loops->transform_outputs(outputs, &dy, part.first, count);
        wh_prefetch_clear(worker->prefetches);
        if (chunk + 1 < chunks) {
            wh_prefetch_patches(worker->prefetches, &x, wh_part_of(tiles, chunk + 1, chunks));
            wh_prefetch_patches(worker->prefetches, &dy, wh_part_of(tiles, chunk + 1, chunks));
        } else {
            prefetch_epilogue(worker, block);
        }
        for (int64_t i = 0; i < positions; i++)
            loops->multiply(&(wh_gemm){
                .a = outputs.at + i * TILE_FLOATS,
                .a_row = 1,
                .a_step = WH_PANEL,
                .b = inputs.at + i * TILE_FLOATS,
                .c = squares.at + i * SQUARE_FLOATS,
                .c_row = WH_PANEL,
                .rows = (int)block->rows,
                .columns = strip.columns,
                .depth = count,
                .adds = chunk > 0,
                .prefetches = worker->prefetches,
                .followers = (int)(positions - 1 - i),
            });
    }
    loops->untransform_filters(sums, squares, block->rows * WH_PANEL);
}

/* ---- Stages ---- */

static void finish_rows(const wh_worker *worker, const weight_block *block, wh_range rows,
                        const float *sums)
{
    const gradient_kernel *kernel = (const gradient_kernel *)worker->threaded;
    int64_t inputs = kernel->conv.task.inputs;
    int64_t taps = wh_taps(&kernel->conv.task.window);
    for (int64_t i = block->strips.first; i < block->strips.end;
         i++, sums += block->rows * WH_PANEL) {
        weight_strip strip = find_strip(kernel, i);
        for (int done = 0; done < strip.columns;) {
            int64_t start = strip.start + done;
            wh_block part = {(block->first_row + rows.first) * taps + start / inputs, taps,
                             (int)(rows.end - rows.first), start % inputs,
                             (int)WH_MIN(strip.columns - done, inputs - start % inputs)};
            wh_interpreter_run(&worker->interpreter, part, sums + rows.first * WH_PANEL + done,
                               WH_PANEL);
            done += part.columns;
        }
    }
}

static float *find_partial(const wh_worker *worker, int64_t block, int slice)
{
    const gradient_kernel *kernel = (const gradient_kernel *)worker->threaded;
    return (float *)worker->shared + (block * kernel->split.rows + slice) * kernel->block_floats;
}

static void work(const wh_worker *worker)
{
    const gradient_kernel *kernel = (const gradient_kernel *)worker->threaded;
    wh_split split = kernel->split;
    int slice = worker->index / split.columns;
    wh_range depth =
        wh_share(wh_pixels(&kernel->conv.task, kernel->source.grid), slice, split.rows);
    wh_range blocks = wh_share(kernel->row_blocks * kernel->strip_blocks,
                               worker->index % split.columns, split.columns);
    for (int64_t i = blocks.first; i < blocks.end; i++) {
        weight_block block = find_block(kernel, i);
        float *sums = split.rows > 1 ? find_partial(worker, i, slice) : worker->scratch;
        (kernel->side ? sum_transformed : sum_directly)(worker, &block, depth, sums);
        if (split.rows == 1)
            finish_rows(worker, &block, (wh_range){0, block.rows}, sums);
    }
}

static void merge(const wh_worker *worker)
{
    const gradient_kernel *kernel = (const gradient_kernel *)worker->threaded;
    for (int64_t i = 0; i < kernel->row_blocks * kernel->strip_blocks; i++) {
        weight_block block = find_block(kernel, i);
        wh_range rows = wh_share(block.rows, worker->index, worker->threaded->workers);
        float *sums = find_partial(worker, i, 0);
        for (int slice = 1; slice < kernel->split.rows; slice++) {
            const float *more = find_partial(worker, i, slice);
            for (int64_t strip = 0; strip < block.strips.end - block.strips.first; strip++)
                for (int64_t j = (strip * block.rows + rows.first) * WH_PANEL;
                     j < (strip * block.rows + rows.end) * WH_PANEL; j++)
                    sums[j] += more[j];
        }
        finish_rows(worker, &block, rows, sums);
    }
}

/* Returns the floats of scratch memory that a block needs beside its sums. */
static int64_t choose_blocks(gradient_kernel *kernel)
{
    const wh_conv_task *task = &kernel->conv.task;
    int64_t taps = wh_taps(&task->window);
    int64_t panels = wh_panel_count(task->outputs);
    int side = kernel->side;
    kernel->few_channels = !side && task->inputs < FEW_CHANNELS;
    kernel->strips = kernel->few_channels ? wh_panel_count(taps * task->inputs)
                                          : taps * wh_panel_count(task->inputs);
    kernel->row_blocks = wh_divide_up(panels, side ? 1 : MOST_PANELS);
    kernel->strip_blocks = wh_divide_up(kernel->strips, side ? taps : MOST_STRIPS);
    kernel->block_floats =
        wh_divide_up(kernel->strips, kernel->strip_blocks) * WH_PANEL *
        WH_MIN(task->outputs, wh_divide_up(panels, kernel->row_blocks) * WH_PANEL);
    if (!side)
        return (int64_t)(1 + MOST_PANELS) * CHUNK_FLOATS + CHUNK * gathered_columns(kernel);
    kernel->source = wh_tile_patches(kernel->source, side);
    return (int64_t)(side + 2) * (side + 2) * (2 * TILE_FLOATS + SQUARE_FLOATS);
}

whet_status wh_prepare_weight_gradient(wh_cpu *cpu, const wh_prepare_request *request,
                                       const wh_conv_task *task, wh_kernel **out)
{
    WH_TRY(wh_conv_kernel_create(cpu, request->group, task, sizeof(gradient_kernel), out));
    gradient_kernel *kernel = (gradient_kernel *)*out;
    wh_threaded_kernel *threaded = &kernel->conv.threaded;
    kernel->source = wh_forward_patches(task);
    kernel->side = task->winograd_side;
    threaded->scratch_size = (size_t)choose_blocks(kernel) * sizeof(float);
    threaded->scratch_size += (size_t)kernel->block_floats * sizeof(float);

    int64_t blocks = kernel->row_blocks * kernel->strip_blocks;
    double cycles = (double)(wh_pixels(task, task->grid) + 16) *
                    (double)(blocks * kernel->block_floats) / (2 * cpu->loops->lanes);
    /* A slice's sums cost as much to write and add as so much depth does to multiply. */
    wh_extent depth = {wh_pixels(task, kernel->source.grid), 1, kernel->side ? 16 : 32};
    kernel->split =
        wh_choose_split(wh_useful_workers(cpu, cycles), depth, (wh_extent){blocks, 1, 0});
    threaded->workers = kernel->split.rows * kernel->split.columns;
    threaded->work = work;
    if (kernel->split.rows > 1) {
        threaded->shared_size =
            (size_t)(blocks * kernel->split.rows * kernel->block_floats) * sizeof(float);
        threaded->merge = merge;
    }
    WH_TRY(wh_threaded_complete(threaded, request, 0));
    threaded->program.distant = true; /* a whole step has passed since a gradient was touched */
    return WHET_OK;
}
