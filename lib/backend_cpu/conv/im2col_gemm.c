/* A convolution, or its input gradient, as im2col and a GEMM. A worker gathers the patches of a
 * block of 48 to 384 pixels, multiplies them by one 64-channel panel of the packed weight after
 * another, and runs the epilogue on each result. The gradient of a strided convolution is several
 * such GEMMs, called phases: one for each set of pixels that the same taps reach. */
#include "backend_cpu/conv/conv.h"

enum {
    DEPTH_STEP = 256,       /* words in one call of the microkernel */
    BLOCK_WORDS = 64 << 10, /* of patches, which stay in the second-level cache */
    LEAST_ROWS = 48,
    MOST_ROWS = 96,         /* of a whole panel */
    CACHED_WORDS = 96 << 10 /* a weight up to this size stays in that cache too */
};

typedef struct conv_phase {
    wh_patches patches;
    int origin[2];    /* of its pixels in the result */
    int first_tap[2]; /* the weight's tap for the first of a patch; the others come before it */
    int tap_step[2];
    int depth;      /* words */
    int64_t offset; /* of its panels in the packed weight */
} conv_phase;

typedef struct dense_kernel {
    wh_conv_kernel conv;
    wh_split split;
    int block_rows;
    bool distant; /* input 0 is unlikely to be cached */
    int phase_count;
    conv_phase phases[WH_MOST_PHASES];
} dense_kernel;

static float *find_panel(const wh_worker *worker, const conv_phase *phase, int64_t panel)
{
    return (float *)worker->shared + phase->offset + panel * WH_PANEL * phase->depth;
}

/* An integer weight's panels are followed by what each column's sums start from. */
static int32_t *find_starts(const wh_worker *worker, int64_t panel)
{
    const dense_kernel *kernel = (const dense_kernel *)worker->threaded;
    return (int32_t *)worker->shared +
           wh_padded(kernel->conv.task.outputs) * kernel->phases[0].depth + panel * WH_PANEL;
}

/* The sum of (x - zero) * w is that of x * w, less zero times that of w. */
static void pack_integers(const wh_worker *worker, const conv_phase *phase, int64_t panel)
{
    const wh_conv_task *task = &((const wh_conv_kernel *)worker->threaded)->task;
    int64_t count = (int64_t)wh_taps(&task->window) * task->inputs;
    int columns = wh_panel_columns(task->outputs, panel);
    int64_t pitch = wh_padded(columns);
    void *to =
        memset(find_panel(worker, phase, panel), 0, (size_t)(pitch * phase->depth) * WH_WORD);
    for (int64_t column = 0; column < pitch; column++) {
        int32_t sum = 0;
        for (int64_t i = 0; column < columns && i < count; i++) {
            int weight =
                ((const uint8_t *)worker->addresses[1])[(panel * WH_PANEL + column) * count + i] -
                WH_WEIGHT_ZERO;
            if (task->widens)
                ((int16_t *)to)[(i / 2 * pitch + column) * 2 + i % 2] = (int16_t)weight;
            else
                ((int8_t *)to)[(i / WH_WORD * pitch + column) * WH_WORD + i % WH_WORD] =
                    (int8_t)weight;
            sum += weight;
        }
        find_starts(worker, panel)[column] = -task->zero * sum;
    }
}

static void pack_panel(const wh_worker *worker, const conv_phase *phase, int64_t panel)
{
    const wh_conv_task *task = &((const wh_conv_kernel *)worker->threaded)->task;
    const wh_window *window = &phase->patches.window;
    float *to = find_panel(worker, phase, panel);
    if (task->direction == WH_CONV_FORWARD) {
        wh_pack_tap(worker, to, 0, 0, wh_taps(window) * task->inputs, panel, task->half);
        return;
    }
    int64_t pitch = wh_padded(wh_panel_columns(task->inputs, panel));
    for (int i = 0; i < wh_taps(window); i++) {
        int down = phase->first_tap[0] - i / window->size[1] * phase->tap_step[0];
        int across = phase->first_tap[1] - i % window->size[1] * phase->tap_step[1];
        wh_pack_tap(worker, to + pitch * i * (phase->depth / wh_taps(window)),
                    down * task->window.size[1] + across, 0, task->outputs, panel, task->half);
    }
}

static void pack(const wh_worker *worker)
{
    const dense_kernel *kernel = (const dense_kernel *)worker->threaded;
    wh_range panels = wh_share(wh_panel_count(wh_made_channels(&kernel->conv.task)), worker->index,
                               worker->threaded->workers);
    for (int i = 0; i < kernel->phase_count; i++)
        for (int64_t panel = panels.first; panel < panels.end; panel++)
            (kernel->conv.task.integer ? pack_integers : pack_panel)(worker, &kernel->phases[i],
                                                                     panel);
}

static bool gathers(const wh_patches *patches)
{
    return !wh_is_pointwise(patches) || patches->pixels.stride % WH_WORD;
}

/* A block of one phase's pixels. */
typedef struct dense_block {
    const conv_phase *phase;
    const wh_patches *source;
    wh_range panels;
    int64_t first;
    int rows;
    int next_rows; /* of the next block, to be fetched */
    bool fetches_weight;
    wh_rows patches;
} dense_block;

/* The result's pixels for a block's rows from `done` on, as far as they are evenly spaced. */
static wh_block find_pixels(const dense_kernel *kernel, const dense_block *block, int done, int end,
                            int64_t panel)
{
    const wh_conv_task *task = &kernel->conv.task;
    const wh_window *window = &task->window;
    wh_block found = {block->first + done, 1, end - done, panel * WH_PANEL,
                      wh_panel_columns(wh_made_channels(task), panel)};
    if (task->direction == WH_CONV_FORWARD || window->stride[0] * window->stride[1] == 1)
        return found;
    const int *grid = block->phase->patches.grid;
    int64_t column = found.first % grid[1];
    int64_t row = found.first / grid[1] % grid[0] * window->stride[0] + block->phase->origin[0];
    int64_t image = found.first / grid[1] / grid[0];
    found.first = (image * window->input[0] + row) * window->input[1] + column * window->stride[1] +
                  block->phase->origin[1];
    found.step = window->stride[1];
    found.rows = (int)WH_MIN(found.rows, grid[1] - column);
    return found;
}

static void prefetch_next_pixels(const wh_worker *worker, dense_block block, int64_t panel,
                                 int part, int parts)
{
    if (++panel == block.panels.end) {
        panel = block.panels.first;
        block.first += block.rows;
        block.rows = block.next_rows;
    }
    wh_range own = wh_share(block.rows, part, parts);
    for (int done = (int)own.first; done < own.end;) {
        wh_block pixels =
            find_pixels((const dense_kernel *)worker->threaded, &block, done, (int)own.end, panel);
        wh_interpreter_prefetch(&worker->interpreter, pixels, worker->prefetches);
        done += pixels.rows;
    }
}

/* Each of a panel's GEMMs fetches its share of the next block's patches. */
static void prefetch_next_patches(const wh_worker *worker, const dense_block *block, int64_t panel,
                                  int part, int parts)
{
    if (block->next_rows == 0 || !((const dense_kernel *)worker->threaded)->distant)
        return;
    wh_range next = wh_share(block->next_rows, (panel - block->panels.first) * parts + part,
                             (block->panels.end - block->panels.first) * parts);
    int64_t end = block->first + block->rows;
    if (gathers(block->source))
        wh_prefetch_patches(worker->prefetches, block->source,
                            (wh_range){end + next.first, end + next.end});
    else
        wh_prefetch(worker->prefetches, wh_rows_from(block->source->pixels, end + next.first, 0),
                    next.end - next.first, block->source->channels);
}

static void run_panel(const wh_worker *worker, const dense_block *block, int64_t panel)
{
    const dense_kernel *kernel = (const dense_kernel *)worker->threaded;
    const wh_conv_task *task = &kernel->conv.task;
    const conv_phase *phase = block->phase;
    int columns = wh_panel_columns(wh_made_channels(task), panel);
    int64_t pitch = wh_padded(columns);
    float *result = worker->scratch;
    const float *weight = find_panel(worker, phase, panel);
    int parts =
        task->integer && !task->widens ? 1 : (int)WH_MAX(1, wh_divide_up(phase->depth, DEPTH_STEP));
    wh_block all = find_pixels(kernel, block, 0, block->rows, panel);
    wh_register_epilogue room;
    const wh_register_epilogue *epilogue =
        all.rows == block->rows && !task->integer
            ? wh_find_register_epilogue(&worker->interpreter, all, &room)
            : NULL;
    for (int part = 0; part < parts; part++) {
        wh_range depth = wh_share(phase->depth, part, parts);
        const float *next = part + 1 < parts || panel + 1 < block->panels.end
                                ? weight + depth.end * pitch
                                : find_panel(worker, phase, block->panels.first);
        wh_prefetch_clear(worker->prefetches);
        if (block->fetches_weight && block->rows > WH_FEW_ROWS)
            wh_prefetch_floats(worker->prefetches, next, (depth.end - depth.first) * pitch);
        prefetch_next_pixels(worker, *block, panel, part, parts);
        prefetch_next_patches(worker, block, panel, part, parts);
        worker->threaded->loops->multiply(&(wh_gemm){
            .a = block->patches.at + depth.first * WH_WORD,
            .a_row = block->patches.stride / WH_WORD,
            .a_step = 1,
            .b = weight + depth.first * pitch,
            .c = result,
            .c_row = pitch,
            .rows = block->rows,
            .columns = columns,
            .depth = (int)(depth.end - depth.first),
            .pairs = task->half || task->widens,
            .adds = part > 0,
            .starts = !task->integer ? NULL
                      : part > 0     ? (int32_t *)result
                                     : find_starts(worker, panel),
            .starts_row = part > 0 ? pitch : 0,
            .keeps_integers = part + 1 < parts,
            .epilogue = part + 1 == parts ? epilogue : NULL,
            .prefetches = worker->prefetches,
        });
    }
    for (int done = 0; !epilogue && done < block->rows;) {
        wh_block pixels = find_pixels(kernel, block, done, block->rows, panel);
        (task->integer ? wh_requantize : wh_interpreter_run)(&worker->interpreter, pixels,
                                                             result + done * pitch, pitch);
        done += pixels.rows;
    }
}

/* An odd number of cache lines, so that rows do not compete for the same sets. */
static int64_t gathered_stride(const conv_phase *phase)
{
    return (wh_padded(phase->depth) | WH_LANES) * WH_WORD;
}

static wh_rows read_patches(const wh_worker *worker, const dense_block *block)
{
    const wh_conv_task *task = &((const wh_conv_kernel *)worker->threaded)->task;
    const wh_loops *loops = worker->threaded->loops;
    int depth = block->phase->depth;
    wh_rows room = {(char *)worker->scratch + (size_t)2 * MOST_ROWS * WH_PANEL * WH_WORD,
                    gathered_stride(block->phase), task->half, task->integer};
    wh_rows patches = wh_rows_from(room, 0, task->widens ? 2 * depth : 0);
    if (!gathers(block->source))
        patches = wh_rows_from(block->source->pixels, block->first, 0);
    else if (depth > 0)
        loops->gather(patches, block->source, block->first, block->rows);
    if (!task->widens)
        return patches;
    loops->widen_bytes(room, patches, block->rows, 2 * depth);
    return room;
}

static void run_phase(const wh_worker *worker, const conv_phase *phase)
{
    const dense_kernel *kernel = (const dense_kernel *)worker->threaded;
    const wh_conv_task *task = &kernel->conv.task;
    wh_split split = kernel->split;
    wh_patches source = phase->patches;
    source.pixels.at = worker->addresses[0];
    wh_range rows = wh_own_pixels(task, source.grid, split, worker->index);
    dense_block block = {phase, &source, .panels = wh_own_panels(task, split, worker->index)};
    int64_t weights = (block.panels.end - block.panels.first) * WH_PANEL * phase->depth;
    for (block.first = rows.first; block.first < rows.end; block.first += block.rows) {
        int64_t left = rows.end - block.first;
        block.rows = (int)(left < kernel->block_rows * 3 / 2 ? left : kernel->block_rows);
        block.fetches_weight = block.first == rows.first || weights > CACHED_WORDS;
        block.patches = read_patches(worker, &block);
        block.next_rows = (int)WH_MIN(block.rows, left - block.rows);
        for (int64_t panel = block.panels.first; panel < block.panels.end; panel++)
            run_panel(worker, &block, panel);
    }
}

static void work(const wh_worker *worker)
{
    const dense_kernel *kernel = (const dense_kernel *)worker->threaded;
    for (int i = 0; i < kernel->phase_count; i++)
        run_phase(worker, &kernel->phases[i]);
}

/* Finds the taps that reach the phase's pixels along an axis. They are evenly spaced. */
static void find_taps(const wh_window *whole, conv_phase *phase, int axis)
{
    wh_window *window = &phase->patches.window;
    int stride = whole->stride[axis];
    int count = 0;
    for (int tap = whole->size[axis] - 1; tap >= 0; tap--) {
        int start = phase->origin[axis] + whole->before[axis] - tap * whole->dilation[axis];
        if (start % stride)
            continue;
        if (count == 0) {
            phase->first_tap[axis] = tap;
            window->before[axis] = -start / stride;
        } else if (count == 1) {
            phase->tap_step[axis] = phase->first_tap[axis] - tap;
            window->dilation[axis] = start / stride + window->before[axis];
        }
        count++;
    }
    window->size[axis] = count;
    phase->patches.grid[axis] = (whole->input[axis] - phase->origin[axis] + stride - 1) / stride;
}

/* Returns the depth of all phases together. */
static int64_t find_phases(dense_kernel *kernel)
{
    const wh_conv_task *task = &kernel->conv.task;
    const int *stride = task->window.stride;
    bool forward = task->direction == WH_CONV_FORWARD;
    int64_t depth = 0;
    kernel->phase_count = forward ? 1 : stride[0] * stride[1];
    for (int i = 0; i < kernel->phase_count; i++) {
        conv_phase *phase = &kernel->phases[i];
        *phase = (conv_phase){forward ? wh_forward_patches(task) : wh_backward_patches(task),
                              .origin = {i / stride[1], i % stride[1]}};
        for (int axis = 0; !forward && axis < 2; axis++)
            find_taps(&task->window, phase, axis);
        phase->depth = (int)wh_divide_up(
            (int64_t)wh_taps(&phase->patches.window) * phase->patches.channels, wh_per_word(task));
        phase->offset = depth * wh_padded(wh_made_channels(task));
        depth += phase->depth;
    }
    return depth;
}

whet_status wh_prepare_im2col_gemm(wh_cpu *cpu, const wh_prepare_request *request,
                                   const wh_conv_task *task, wh_kernel **out)
{
    WH_TRY(wh_conv_kernel_create(cpu, request->group, task, sizeof(dense_kernel), out));
    dense_kernel *kernel = (dense_kernel *)*out;
    wh_threaded_kernel *threaded = &kernel->conv.threaded;
    int64_t depth = find_phases(kernel);
    int64_t columns = wh_made_channels(task);
    const conv_phase *deepest = kernel->phases;
    bool gathered = false;
    for (int i = 0; i < kernel->phase_count; i++) {
        deepest = kernel->phases[i].depth > deepest->depth ? &kernel->phases[i] : deepest;
        gathered |= gathers(&kernel->phases[i].patches);
    }
    int fitting =
        BLOCK_WORDS / WH_MAX(1, deepest->depth) / WH_INTERPRETER_ROWS * WH_INTERPRETER_ROWS;
    int most = MOST_ROWS * (WH_PANEL / (int)wh_padded(wh_panel_columns(columns, 0)));
    kernel->block_rows = WH_MAX(LEAST_ROWS, WH_MIN(most, fitting));

    /* Reading a weight costs as much as multiplying it by some rows, and a patch likewise. */
    wh_extent rows = {wh_pixels(task, kernel->phases[0].patches.grid), 1, 8};
    double cycles = ((double)rows.size + rows.extra) * (double)(wh_padded(columns) * (depth + 16)) /
                    (2 * cpu->loops->lanes);
    kernel->split = wh_choose_split(wh_useful_workers(cpu, cycles), rows,
                                    (wh_extent){columns, WH_PANEL, gathered ? 12 : 6});
    threaded->workers = kernel->split.rows * kernel->split.columns;
    threaded->shared_size = (size_t)((depth + task->integer) * wh_padded(columns)) * WH_WORD;
    threaded->scratch_size = (size_t)2 * MOST_ROWS * WH_PANEL * WH_WORD;
    if (gathered || task->widens)
        threaded->scratch_size +=
            (size_t)(WH_MIN(rows.size, kernel->block_rows * 3 / 2) * gathered_stride(deepest));
    const int *read = task->direction == WH_CONV_FORWARD ? task->window.input : task->grid;
    kernel->distant = wh_pixels(task, read) * deepest->patches.pixels.stride >= WH_CACHED / 2;
    threaded->pack = pack;
    threaded->work = work;
    return wh_threaded_complete(threaded, request, wh_conv_format(&kernel->conv));
}
