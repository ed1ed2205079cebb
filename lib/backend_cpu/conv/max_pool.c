/* Maximum pooling of channels-last images, and its gradient, in blocks of 48 pixels by 64 channels.
 */
#include "backend_cpu/conv/conv.h"

enum { BLOCK_ROWS = 48 };

typedef struct pool_kernel {
    wh_threaded_kernel threaded;
    wh_patches source; /* x under y's grid; or dy under x's, with y's size as the window's input */
    int64_t pixels;
    bool backward;
    int winners; /* their place among the addresses, or -1 */
} pool_kernel;

static void work(const wh_worker *worker)
{
    const pool_kernel *kernel = (const pool_kernel *)worker->threaded;
    const wh_loops *loops = worker->threaded->loops;
    int64_t channels = kernel->source.channels;
    wh_range own = wh_share(kernel->pixels, worker->index, worker->threaded->workers);
    for (int64_t first = own.first; first < own.end; first += BLOCK_ROWS) {
        for (int64_t panel = 0; panel < wh_panel_count(channels); panel++) {
            wh_block block = {first, 1, (int)WH_MIN(BLOCK_ROWS, own.end - first), panel * WH_PANEL,
                              wh_panel_columns(channels, panel)};
            wh_patches source = kernel->source;
            source.pixels.at = worker->addresses[0];
            source.pixels = wh_rows_from(source.pixels, 0, block.column);
            source.channels = block.columns;
            wh_rows winners = wh_typed_rows(NULL, channels, WHET_U8);
            if (kernel->winners >= 0)
                winners.at = (char *)worker->addresses[kernel->winners] + block.column;
            (kernel->backward ? loops->maximum_gradient : loops->maximum)(
                worker->scratch, winners, &source, first, block.rows);
            wh_interpreter_run(&worker->interpreter, block, worker->scratch, WH_PANEL);
        }
    }
}

static void work_on_bytes(const wh_worker *worker)
{
    const pool_kernel *kernel = (const pool_kernel *)worker->threaded;
    wh_range own = wh_share(kernel->pixels, worker->index, worker->threaded->workers);
    wh_patches source = kernel->source;
    source.pixels.at = worker->addresses[0];
    worker->threaded->loops->maximum_of_bytes(worker->addresses[1], &source, own.first, own.end);
}

bool wh_cpu_takes_max_pool(const wh_loops *loops, const wh_group *producer)
{
    const whet_value *out = producer->out[0];
    wh_opcode code = wh_opcode_of(producer);
    return (code == WH_OP_MAX_POOL || code == WH_OP_MAX_POOL_GRADIENT) &&
           out->layout == WHET_LAYOUT_CHANNELS_LAST &&
           (out->dtype == WHET_F32 || out->dtype == WHET_U8 ||
            (out->dtype == WHET_BF16 && loops->halves));
}

whet_status wh_cpu_prepare_max_pool(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    const wh_group *group = wh_producer(request->group);
    const int64_t *read = group->in[0]->shape.dim;
    const int64_t *made = group->out[0]->shape.dim;
    WH_TRY(wh_threaded_create(cpu, request->group, sizeof(pool_kernel), made[1], out));
    pool_kernel *kernel = (pool_kernel *)*out;
    kernel->source = (wh_patches){wh_typed_rows(NULL, read[1], group->in[0]->dtype),
                                  *(const wh_window *)group->nodes[0]->attributes,
                                  {(int)made[2], (int)made[3]},
                                  .channels = (int)read[1]};
    kernel->source.window.input[0] = (int)read[2];
    kernel->source.window.input[1] = (int)read[3];
    kernel->pixels = made[0] * made[2] * made[3];
    kernel->backward = group->in_count == 2;
    kernel->winners = kernel->backward ? 1 : group->out_count == 2 ? 2 : -1;
    kernel->threaded.workers = wh_useful_workers(cpu, (double)(kernel->pixels * made[1]));
    kernel->threaded.scratch_size = sizeof(float) * BLOCK_ROWS * WH_PANEL;
    bool moves_bytes = group == request->group && group->out[0]->dtype == WHET_U8;
    kernel->threaded.work = moves_bytes && made[1] % WH_PANEL == 0 ? work_on_bytes : work;
    return wh_threaded_complete(&kernel->threaded, request, 0);
}
