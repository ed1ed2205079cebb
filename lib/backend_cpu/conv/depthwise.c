/* Depthwise convolution and its gradients, computed directly. The unit of work is a band of one
 * image's rows, about 224 pixels, by one panel of 64 channels. Bytes are multiplied as floats,
 * which hold their sums exactly. */
#include "backend_cpu/conv/conv.h"

enum {
    BAND_PIXELS = 224, /* that are read for one band, roughly */
    LEAST_SHARE = 7    /* rows that repay reading those above and below them */
};

typedef struct depthwise_kernel {
    wh_conv_kernel conv;
    wh_band whole; /* all of the first image, with no addresses */
    int band_rows;
    int64_t bands; /* in an image */
    int64_t staged_floats;
    wh_split split; /* bands, by panels */
} depthwise_kernel;

static wh_band find_band(const wh_worker *worker, int input, int64_t index, int64_t panel)
{
    const depthwise_kernel *kernel = (const depthwise_kernel *)worker->threaded;
    wh_band band = kernel->whole;
    wh_patches *source = &band.source;
    const int *size = source->window.input;
    source->pixels.at = worker->addresses[input];
    source->pixels =
        wh_rows_from(source->pixels, index / kernel->bands * size[0] * size[1], panel * WH_PANEL);
    source->channels = wh_panel_columns(source->channels, panel);
    band.first_row = (int)(index % kernel->bands) * kernel->band_rows;
    band.rows = WH_MIN(kernel->band_rows, source->grid[0] - band.first_row);
    band.staging = worker->scratch;
    return band;
}

static int64_t first_pixel(const depthwise_kernel *kernel, const wh_band *band, int64_t index)
{
    const int *grid = band->source.grid;
    return (index / kernel->bands * grid[0] + band->first_row) * grid[1];
}

static wh_range own_bands(const wh_worker *worker)
{
    const depthwise_kernel *kernel = (const depthwise_kernel *)worker->threaded;
    return wh_share(kernel->conv.task.images * kernel->bands, worker->index / kernel->split.columns,
                    kernel->split.rows);
}

static wh_range own_panels(const wh_worker *worker)
{
    const depthwise_kernel *kernel = (const depthwise_kernel *)worker->threaded;
    return wh_share(wh_panel_count(kernel->conv.task.inputs), worker->index % kernel->split.columns,
                    kernel->split.columns);
}

static void pack(const wh_worker *worker)
{
    const wh_conv_task *task = &((const wh_conv_kernel *)worker->threaded)->task;
    int taps = wh_taps(&task->window);
    wh_range panels =
        wh_share(wh_panel_count(task->inputs), worker->index, worker->threaded->workers);
    for (int64_t panel = panels.first; panel < panels.end; panel++) {
        int columns = wh_panel_columns(task->inputs, panel);
        float *to = (float *)worker->shared + panel * WH_PANEL * taps;
        memset(to, 0, (size_t)(wh_padded(columns) * taps) * sizeof(float));
        for (int tap = 0; tap < taps; tap++, to += wh_padded(columns)) {
            wh_load_floats(to, worker->addresses[1], wh_operand_type(task),
                           panel * WH_PANEL * taps +
                               (task->direction == WH_CONV_FORWARD ? tap : taps - 1 - tap),
                           taps, columns);
            for (int i = 0; task->integer && i < columns; i++)
                to[i] -= WH_WEIGHT_ZERO;
        }
    }
}

static void filter(const wh_worker *worker)
{
    const depthwise_kernel *kernel = (const depthwise_kernel *)worker->threaded;
    int taps = wh_taps(&kernel->conv.task.window);
    bool integer = kernel->conv.task.integer;
    float *result = (float *)worker->scratch + kernel->staged_floats;
    wh_range bands = own_bands(worker);
    wh_range panels = own_panels(worker);
    for (int64_t i = bands.first; i < bands.end; i++) {
        for (int64_t panel = panels.first; panel < panels.end; panel++) {
            wh_band band = find_band(worker, 0, i, panel);
            wh_block block = {first_pixel(kernel, &band, i), 1, band.rows * band.source.grid[1],
                              panel * WH_PANEL, band.source.channels};
            wh_prefetch_clear(worker->prefetches);
            wh_interpreter_prefetch(&worker->interpreter, block, worker->prefetches);
            wh_register_epilogue room;
            band.prefetches = worker->prefetches;
            band.epilogue =
                integer ? NULL : wh_find_register_epilogue(&worker->interpreter, block, &room);
            worker->threaded->loops->depthwise(result, &band,
                                               (float *)worker->shared + panel * WH_PANEL * taps);
            if (!band.epilogue)
                (integer ? wh_requantize : wh_interpreter_run)(&worker->interpreter, block, result,
                                                               wh_padded(block.columns));
        }
    }
}

/* The shared memory has sums in f64 for each slice of the bands: [slices, panels, taps, pitch]. */
static double *find_totals(const wh_worker *worker, int slice, int64_t panel)
{
    const wh_conv_task *task = &((const wh_conv_kernel *)worker->threaded)->task;
    return (double *)worker->shared +
           (slice * wh_panel_count(task->inputs) + panel) * WH_PANEL * wh_taps(&task->window);
}

WH_VECTORISED static void add_to_totals(double *totals, const float *sums, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        totals[i] += sums[i];
}

static void correlate(const wh_worker *worker)
{
    const depthwise_kernel *kernel = (const depthwise_kernel *)worker->threaded;
    const wh_conv_task *task = &kernel->conv.task;
    int slice = worker->index / kernel->split.columns;
    float *sums = (float *)worker->scratch + kernel->staged_floats;
    wh_rows dy = wh_dense_rows(worker->addresses[0], task->outputs, task->half);
    wh_range bands = own_bands(worker);
    wh_range panels = own_panels(worker);
    for (int64_t i = bands.first; i < bands.end; i++) {
        for (int64_t panel = panels.first; panel < panels.end; panel++) {
            wh_band band = find_band(worker, 1, i, panel);
            size_t count = (size_t)(wh_taps(&task->window) * wh_padded(band.source.channels));
            double *totals = find_totals(worker, slice, panel);
            if (i == bands.first)
                memset(totals, 0, count * sizeof *totals);
            memset(sums, 0, count * sizeof *sums);
            worker->threaded->loops->depthwise_gradient(
                sums, &band, wh_rows_from(dy, first_pixel(kernel, &band, i), panel * WH_PANEL));
            add_to_totals(totals, sums, (int64_t)count);
        }
    }
}

static void merge(const wh_worker *worker)
{
    const depthwise_kernel *kernel = (const depthwise_kernel *)worker->threaded;
    const wh_conv_task *task = &kernel->conv.task;
    int taps = wh_taps(&task->window);
    wh_range own =
        wh_share(wh_panel_count(task->inputs) * taps, worker->index, worker->threaded->workers);
    for (int64_t i = own.first; i < own.end; i++) {
        int64_t panel = i / taps;
        int columns = wh_panel_columns(task->inputs, panel);
        double totals[WH_PANEL] = {0};
        float rounded[WH_PANEL];
        for (int slice = 0; slice < kernel->split.rows; slice++) {
            const double *more = find_totals(worker, slice, panel) + i % taps * wh_padded(columns);
            for (int j = 0; j < columns; j++)
                totals[j] += more[j];
        }
        wh_load_floats(rounded, totals, WHET_F64, 0, 1, columns);
        wh_store_floats(worker->addresses[2], task->half ? WHET_BF16 : WHET_F32,
                        panel * WH_PANEL * taps + i % taps, taps, rounded, columns);
    }
}

static whet_status create(wh_cpu *cpu, const wh_group *group, const wh_conv_task *task,
                          wh_kernel **out)
{
    WH_TRY(wh_conv_kernel_create(cpu, group, task, sizeof(depthwise_kernel), out));
    depthwise_kernel *kernel = (depthwise_kernel *)*out;
    wh_threaded_kernel *threaded = &kernel->conv.threaded;
    const int *stride = task->window.stride;
    kernel->whole = task->direction == WH_CONV_INPUT_GRADIENT
                        ? (wh_band){wh_backward_patches(task), .spread = {stride[0], stride[1]}}
                        : (wh_band){wh_forward_patches(task), .spread = {1, 1}};
    const wh_patches *source = &kernel->whole.source;
    int width = wh_staged_size(&source->window, 1, source->grid[1]);
    int rows = WH_MAX(source->window.size[0] - 1,
                      BAND_PIXELS / source->grid[1] / source->window.stride[0]);
    /* Threads then keep the rows that they have in the layers either side. */
    int64_t share = wh_divide_up(source->grid[0], wh_divide_up(cpu->host->threads, task->images));
    rows = (int)WH_MIN(rows, WH_MAX(LEAST_SHARE, share));
    kernel->band_rows =
        (int)wh_divide_up(source->grid[0], wh_divide_up(source->grid[0], WH_MAX(1, rows)));
    kernel->bands = wh_divide_up(source->grid[0], kernel->band_rows);
    /* The next band is fetched ahead, or if that is near anyway, the next channels. */
    int64_t line = source->pixels.stride * source->window.input[1];
    kernel->whole.ahead =
        task->images * source->window.input[0] * line < WH_CACHED / 2
            ? WH_LINE
            : line * (kernel->band_rows * source->window.stride[0] / kernel->whole.spread[0]);
    kernel->staged_floats =
        (int64_t)wh_staged_size(&source->window, 0, kernel->band_rows) * width * WH_LANES;

    int taps = wh_taps(&task->window);
    double cycles = (double)wh_pixels(task, source->grid) * task->inputs * (taps + 16) /
                    (2 * cpu->loops->lanes);
    kernel->split = wh_choose_split(wh_useful_workers(cpu, cycles),
                                    (wh_extent){task->images * kernel->bands, 1, 0},
                                    (wh_extent){task->inputs, WH_PANEL, 8});
    int64_t results = WH_MAX(taps, (int64_t)kernel->band_rows * source->grid[1]);
    threaded->workers = kernel->split.rows * kernel->split.columns;
    threaded->scratch_size = (size_t)(kernel->staged_floats + results * WH_PANEL) * sizeof(float);
    threaded->shared_size =
        (size_t)(wh_panel_count(task->inputs) * WH_PANEL * taps) * sizeof(float);
    return WHET_OK;
}

whet_status wh_prepare_depthwise(wh_cpu *cpu, const wh_prepare_request *request,
                                 const wh_conv_task *task, wh_kernel **out)
{
    WH_TRY(create(cpu, request->group, task, out));
    wh_conv_kernel *kernel = (wh_conv_kernel *)*out;
    kernel->threaded.pack = pack;
    kernel->threaded.work = filter;
    return wh_threaded_complete(&kernel->threaded, request, wh_conv_format(kernel));
}

whet_status wh_prepare_depthwise_gradient(wh_cpu *cpu, const wh_prepare_request *request,
                                          const wh_conv_task *task, wh_kernel **out)
{
    WH_TRY(create(cpu, request->group, task, out));
    depthwise_kernel *kernel = (depthwise_kernel *)*out;
    wh_threaded_kernel *threaded = &kernel->conv.threaded;
    threaded->shared_size *= (size_t)kernel->split.rows * (sizeof(double) / sizeof(float));
    threaded->work = correlate;
    threaded->merge = merge;
    return wh_threaded_complete(threaded, request, 0);
}
