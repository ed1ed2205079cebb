/* Runs a kernel's stages on the thread pool, and lays out its workspace. The simplest such kernel
 * only interprets a region. */
#include "backend_cpu/fused/threaded.h"

enum {
    LEAST_CYCLES = 6000, /* of work for which a thread is worth waking */
    /* Bytes from which a result is streamed. A GEMM hides the wait for the lines that it writes.
     */
    LARGE_ALONE = 4 << 20,
    LARGE_IN_EPILOGUE = 16 << 20,
    ROWS_AT_ONCE = 1 << 20 /* at a time, to keep counts small */
};

/* A worker's part of the workspace is its scratch memory, its interpreter's, and its prefetch
 * queue. */
static size_t worker_size(const wh_threaded_kernel *threaded)
{
    return wh_align(threaded->scratch_size) + wh_interpreter_size(&threaded->program) +
           wh_align(sizeof(wh_prefetch_queue));
}

static wh_worker find_worker(const wh_threaded_kernel *threaded, const wh_launch_context *context,
                             int index)
{
    char *own = (char *)context->workspace + (size_t)index * worker_size(threaded);
    char *slots = own + wh_align(threaded->scratch_size);
    void *prefetches = slots + wh_interpreter_size(&threaded->program);
    return (wh_worker){
        threaded,
        index,
        context->addresses,
        {&threaded->program, threaded->loops, context->addresses, slots},
        prefetches,
        own,
        threaded->packed
            ? threaded->packed->data
            : (char *)context->workspace + (size_t)threaded->workers * worker_size(threaded),
    };
}

typedef struct stage_run {
    const wh_threaded_kernel *threaded;
    const wh_launch_context *context;
    wh_stage stage;
} stage_run;

static void run_worker(void *user, int index)
{
    const stage_run *job = user;
    wh_worker worker = find_worker(job->threaded, job->context, index);
    if (job->stage == job->threaded->work) {
        wh_interpreter_start(&worker.interpreter);
        wh_prefetch_clear(worker.prefetches);
    }
    job->stage(&worker);
#ifdef __x86_64__
    /* Streamed stores are not ordered with the rest. */
    __builtin_ia32_sfence();
#endif
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    const wh_threaded_kernel *threaded = (wh_threaded_kernel *)base;
    wh_stage stages[] = {threaded->packed ? NULL : threaded->pack, threaded->work, threaded->merge};
    for (size_t i = 0; i < WH_COUNT(stages); i++)
        if (stages[i])
            wh_cpu_run_pieces(threaded->cpu, threaded->workers, run_worker,
                              &(stage_run){threaded, context, stages[i]});
    wh_worker first = find_worker(threaded, context, 0);
    wh_interpreter_finish(&first.interpreter, threaded->workers, worker_size(threaded));
    return WHET_OK;
}

static void release(wh_kernel *base)
{
    wh_threaded_kernel *threaded = (wh_threaded_kernel *)base;
    wh_packed_release(threaded->cpu, threaded->packed);
    free(threaded);
}

static whet_status create(wh_cpu *cpu, size_t size, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, size, run));
    wh_threaded_kernel *threaded = (wh_threaded_kernel *)*out;
    threaded->base.release = release;
    threaded->cpu = cpu;
    threaded->loops = cpu->loops;
    return WHET_OK;
}

whet_status wh_threaded_create(wh_cpu *cpu, const wh_group *group, size_t size, int64_t columns,
                               wh_kernel **out)
{
    WH_TRY(create(cpu, size, out));
    wh_threaded_kernel *threaded = (wh_threaded_kernel *)*out;
    if (!group->producer) {
        wh_compile_vector_store(&threaded->program, group, columns);
        return WHET_OK;
    }
    threaded->base.in_place = UINT64_MAX << group->producer->in_count;
    return wh_compile_vector_epilogue(&threaded->program, group, cpu->loops->halves)
               ? WHET_OK
               : WH_FAIL(WHET_INTERNAL_ERROR, "an epilogue was fused that cannot be interpreted");
}

static void pack_share(void *user, int index)
{
    wh_worker worker = *(const wh_worker *)user;
    worker.index = index;
    worker.threaded->pack(&worker);
}

static whet_status pack_once(wh_threaded_kernel *threaded, const wh_prepare_request *request,
                             uint64_t format)
{
    bool empty;
    WH_TRY(wh_packed_acquire(threaded->cpu, request->group->in[1], format, threaded->shared_size,
                             &threaded->packed, &empty));
    if (empty)
        wh_cpu_run_pieces(
            threaded->cpu, threaded->workers, pack_share,
            &(wh_worker){threaded, 0, request->addresses, .shared = threaded->packed->data});
    return WHET_OK;
}

whet_status wh_threaded_complete(wh_threaded_kernel *threaded, const wh_prepare_request *request,
                                 uint64_t format)
{
    wh_mark_streamed_stores(&threaded->program,
                            request->group->region ? LARGE_ALONE : LARGE_IN_EPILOGUE);
    wh_plan_register_epilogue(&threaded->program);
    wh_plan_requantization(&threaded->program);
    if (threaded->pack && request->group->in[1]->constant)
        WH_TRY(pack_once(threaded, request, format));
    threaded->base.workspace_size = (size_t)threaded->workers * worker_size(threaded) +
                                    (threaded->packed ? 0 : threaded->shared_size);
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

/* ---- A region on its own ---- */

static void interpret_share(const wh_worker *worker)
{
    const wh_vector_program *program = &worker->threaded->program;
    wh_range rows =
        wh_share(program->images * program->image_rows, worker->index, worker->threaded->workers);
    for (int64_t row = rows.first; row < rows.end; row += ROWS_AT_ONCE)
        wh_interpreter_run(
            &worker->interpreter,
            (wh_block){row, 1, (int)WH_MIN(ROWS_AT_ONCE, rows.end - row), 0, (int)program->columns},
            NULL, 0);
}

/* Few rows or columns would leave most of the accumulator idle. */
bool wh_cpu_suits_interpreter(const wh_cpu *cpu, const wh_group *group)
{
    wh_vector_program program;
    return wh_compile_vector_region(&program, group, cpu->loops->halves) &&
           program.image_rows >= WH_INTERPRETER_ROWS && program.columns >= WH_LANES / 2 &&
           program.columns <= 1 << 13;
}

whet_status wh_cpu_prepare_interpreted(wh_cpu *cpu, const wh_prepare_request *request,
                                       wh_kernel **out)
{
    WH_TRY(create(cpu, sizeof(wh_threaded_kernel), out));
    wh_threaded_kernel *threaded = (wh_threaded_kernel *)*out;
    wh_vector_program *program = &threaded->program;
    wh_compile_vector_region(program, request->group, cpu->loops->halves);
    double elements = (double)(program->images * program->image_rows * program->columns);
    threaded->workers = wh_useful_workers(cpu, elements / 2);
    threaded->work = interpret_share;
    threaded->base.in_place = UINT64_MAX;
    return wh_threaded_complete(threaded, request, 0);
}
