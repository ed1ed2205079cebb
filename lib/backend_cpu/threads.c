/* Shares a kernel's work among the device's threads. */
#include "backend_cpu/kernels.h"

/* oneDNN's threads are OpenMP's, which spin for milliseconds after each of its kernels. A second
 * set would compete with them, so while a device has such kernels, its others use those too. */
void wh_cpu_run_pieces(const wh_cpu *cpu, int count, wh_piece run, void *user)
{
    if (count == 1 || cpu->dnnl_kernels == 0) {
        wh_run_pieces(cpu->host->pool, count, run, user);
        return;
    }
#pragma omp parallel for schedule(static)
    for (int i = 0; i < count; i++)
        run(user, i);
}

typedef struct shared_loop {
    const wh_kernel *kernel;
    void *const *addresses;
    wh_range_kernel run;
    int64_t count;
    int pieces;
} shared_loop;

static void run_range(void *user, int index)
{
    const shared_loop *loop = user;
    loop->run(loop->kernel, loop->addresses, wh_share(loop->count, index, loop->pieces));
}

whet_status wh_cpu_share(const wh_kernel *kernel, const wh_launch_context *context, int64_t count,
                         int64_t elements, wh_range_kernel run)
{
    enum { LEAST_ELEMENTS = 1 << 13 }; /* that repay a thread */
    const wh_cpu *cpu = context->queue;
    int64_t useful = WH_MIN(count, elements / LEAST_ELEMENTS);
    int pieces = (int)WH_MAX(1, WH_MIN(useful, cpu->host->threads));
    wh_cpu_run_pieces(cpu, pieces, run_range,
                      &(shared_loop){kernel, context->addresses, run, count, pieces});
    return WHET_OK;
}
