/* Runs a team's stages and lays out its workspace. A lone sweep is the simplest such kernel. */
#include "backend_cpu/fused/thread_pool.h"

enum {
    LEAST_CYCLES = 6000, /* of work for which a thread is worth waking */
    /* Bytes from which a result is streamed. A product hides the wait for the lines that it writes.
     */
    LARGE_ALONE = 4 << 20,
    LARGE_IN_CHAIN = 16 << 20,
    SWEPT_ROWS = 1 << 20 /* at a time, to keep counts small */
};

/* A worker's part of the workspace is its scratch memory, its sweeper's, and its wishes. */
static size_t worker_size(const wh_team *team)
{
    return wh_align(team->scratch_size) + wh_sweeper_size(&team->sweep) +
           wh_align(sizeof(wh_wishes));
}

static wh_worker find_worker(const wh_team *team, const wh_launch_context *context, int index)
{
    char *own = (char *)context->workspace + (size_t)index * worker_size(team);
    char *slots = own + wh_align(team->scratch_size);
    void *wishes = slots + wh_sweeper_size(&team->sweep);
    return (wh_worker){
        team,
        index,
        context->addresses,
        {&team->sweep, team->loops, context->addresses, slots},
        wishes,
        own,
        team->packed ? team->packed->data
                     : (char *)context->workspace + (size_t)team->workers * worker_size(team),
    };
}

static void run_stage(const wh_team *team, const wh_launch_context *context, wh_stage stage)
{
#pragma omp for schedule(static) nowait
    for (int i = 0; i < team->workers; i++) {
        wh_worker worker = find_worker(team, context, i);
        if (stage == team->work) {
            wh_sweeper_start(&worker.sweeper);
            wh_forget(worker.wishes);
        }
        stage(&worker);
    }
#ifdef __x86_64__
    /* Streamed stores are not ordered with the rest. */
    __builtin_ia32_sfence();
#endif
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    const wh_team *team = (wh_team *)base;
#pragma omp parallel if (team->workers > 1)
    {
        if (team->pack && !team->packed) {
            run_stage(team, context, team->pack);
#pragma omp barrier
        }
        run_stage(team, context, team->work);
        if (team->merge) {
#pragma omp barrier
            run_stage(team, context, team->merge);
        }
    }
    wh_worker first = find_worker(team, context, 0);
    wh_sweeper_finish(&first.sweeper, team->workers, worker_size(team));
    return WHET_OK;
}

static void release(wh_kernel *base)
{
    wh_team *team = (wh_team *)base;
    wh_packed_release(team->cpu, team->packed);
    free(team);
}

static whet_status create(wh_cpu *cpu, size_t size, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, size, run));
    wh_team *team = (wh_team *)*out;
    team->base.release = release;
    team->cpu = cpu;
    team->loops = cpu->loops;
    return WHET_OK;
}

whet_status wh_team_create(wh_cpu *cpu, const wh_group *group, size_t size, int64_t columns,
                           wh_kernel **out)
{
    WH_TRY(create(cpu, size, out));
    wh_team *team = (wh_team *)*out;
    if (!group->producer) {
        wh_sweep_result(&team->sweep, group, columns);
        return WHET_OK;
    }
    team->base.in_place = UINT64_MAX << group->producer->in_count;
    return wh_sweep_chain(&team->sweep, group, cpu->loops->halves)
               ? WHET_OK
               : WH_FAIL(WHET_INTERNAL_ERROR, "a chain was accepted that no sweep can run");
}

static whet_status pack_once(wh_team *team, const wh_prepare_request *request, uint64_t format)
{
    bool empty;
    WH_TRY(wh_packed_acquire(team->cpu, request->group->in[1], format, team->shared_size,
                             &team->packed, &empty));
    if (!empty)
        return WHET_OK;
#pragma omp parallel for if (team->workers > 1)
    for (int i = 0; i < team->workers; i++)
        team->pack(&(wh_worker){team, i, request->addresses, .shared = team->packed->data});
    return WHET_OK;
}

whet_status wh_team_complete(wh_team *team, const wh_prepare_request *request, uint64_t format)
{
    wh_sweep_mark_large(&team->sweep, request->group->region ? LARGE_ALONE : LARGE_IN_CHAIN);
    wh_sweep_find_ending(&team->sweep);
    if (team->pack && request->group->in[1]->constant)
        WH_TRY(pack_once(team, request, format));
    team->base.workspace_size =
        (size_t)team->workers * worker_size(team) + (team->packed ? 0 : team->shared_size);
    return WHET_OK;
}

int wh_useful_workers(const wh_cpu *cpu, double cycles)
{
    return (int)fmax(1, fmin(cpu->host->threads, cycles / LEAST_CYCLES));
}

static double largest_part(wh_extent side, int parts)
{
    int64_t steps = wh_divide_up(side.size, side.step);
    int64_t size = wh_divide_up(steps, parts) * side.step;
    /* If only one part has a step more than the others, it is the last, whose last step is short.
     */
    if (parts == 1 || steps % parts == 1)
        size -= steps * side.step - side.size;
    return (double)size + side.extra;
}

wh_split wh_choose_split(int workers, wh_extent rows, wh_extent columns)
{
    wh_split best = {1, 1};
    double least = INFINITY;
    for (int parts = 1; parts <= WH_MIN(workers, wh_divide_up(columns.size, columns.step));
         parts++) {
        wh_split split = {(int)WH_MIN(workers / parts, wh_divide_up(rows.size, rows.step)), parts};
        double cost = largest_part(rows, split.rows) * largest_part(columns, split.columns);
        if (cost < least) {
            least = cost;
            best = split;
        }
    }
    return best;
}

/* ---- A lone sweep ---- */

static void sweep_share(const wh_worker *worker)
{
    const wh_sweep *sweep = &worker->team->sweep;
    wh_range rows =
        wh_share(sweep->images * sweep->image_rows, worker->index, worker->team->workers);
    for (int64_t row = rows.first; row < rows.end; row += SWEPT_ROWS)
        wh_sweeper_run(
            &worker->sweeper,
            (wh_block){row, 1, (int)WH_MIN(SWEPT_ROWS, rows.end - row), 0, (int)sweep->columns},
            NULL, 0);
}

/* Few rows or columns would leave most of the accumulator idle. */
bool wh_cpu_suits_sweep(const wh_cpu *cpu, const wh_group *group)
{
    wh_sweep sweep;
    return wh_sweep_region(&sweep, group, cpu->loops->halves) &&
           sweep.image_rows >= WH_SWEEP_ROWS && sweep.columns >= WH_LANES / 2 &&
           sweep.columns <= 1 << 13;
}

whet_status wh_cpu_prepare_sweep(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    WH_TRY(create(cpu, sizeof(wh_team), out));
    wh_team *team = (wh_team *)*out;
    wh_sweep *sweep = &team->sweep;
    wh_sweep_region(sweep, request->group, cpu->loops->halves);
    double elements = (double)(sweep->images * sweep->image_rows * sweep->columns);
    team->workers = wh_useful_workers(cpu, elements / 2);
    team->work = sweep_share;
    team->base.variant = "sweep";
    team->base.in_place = UINT64_MAX;
    return wh_team_complete(team, request, 0);
}
