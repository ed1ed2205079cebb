/* A batch of matmuls. Threads share the rows of all the results, and each packs the right-hand
 * sides that it needs. */
#include "backend_cpu/matmul/product.h"

typedef struct batched_kernel {
    wh_threaded_kernel threaded;
    wh_matmul how;
    bool half;
    int64_t count;
    int rows;
    int columns;
    int depth;
} batched_kernel;

static wh_rows find_matrix(const wh_worker *worker, int place, int64_t index, int64_t rows,
                           int64_t columns)
{
    bool half = ((const batched_kernel *)worker->threaded)->half;
    return wh_rows_from(wh_dense_rows(worker->addresses[place], columns, half), index * rows, 0);
}

static wh_matrix find_left(const wh_worker *worker, int64_t index, float *widened)
{
    const batched_kernel *kernel = (const batched_kernel *)worker->threaded;
    int64_t size = (int64_t)kernel->rows * kernel->depth;
    wh_matrix a = {widened, kernel->rows, kernel->how.transpose_a ? 1 : kernel->depth,
                   kernel->how.transpose_a ? kernel->rows : 1};
    if (kernel->half)
        wh_load_floats(widened, worker->addresses[0], WHET_BF16, index * size, 1, size);
    else
        a.at = (const float *)worker->addresses[0] + index * size;
    return a;
}

static void work(const wh_worker *worker)
{
    const batched_kernel *kernel = (const batched_kernel *)worker->threaded;
    bool transposed = kernel->how.transpose_b;
    wh_panels b = {(float *)worker->scratch + WH_PRODUCT_SCRATCH, kernel->depth, kernel->columns};
    wh_range own = wh_share(kernel->count * kernel->rows, worker->index, kernel->threaded.workers);
    while (own.first < own.end) {
        int64_t index = own.first / kernel->rows;
        int64_t row = own.first % kernel->rows;
        wh_pack_panels(worker, b,
                       find_matrix(worker, 1, index, transposed ? b.columns : b.depth,
                                   transposed ? b.depth : b.columns),
                       transposed);
        wh_matrix a = find_left(worker, index, b.at + wh_panel_floats(b.depth, b.columns));
        a.at += row * a.row_stride;
        a.rows = (int)WH_MIN(a.rows - row, own.end - own.first);
        wh_multiply_panels(worker, find_matrix(worker, 2, own.first, 1, b.columns), a, b, false);
        own.first += a.rows;
    }
}

bool wh_cpu_takes_batched_matmul(const wh_loops *loops, const wh_group *group)
{
    static const wh_window pixel = {{1, 1}, {1, 1}, {1, 1}, .input = {1, 1}, .groups = 1};
    whet_dtype dtype = group->out[0]->dtype;
    return wh_opcode_of(group) == WH_OP_MATMUL && !group->nodes[0]->op->integer &&
           (dtype == WHET_F32 ||
            (dtype == WHET_BF16 && loops->halves && !wh_dnnl_uses_amx(&pixel, false)));
}

whet_status wh_cpu_prepare_batched_matmul(wh_cpu *cpu, const wh_prepare_request *request,
                                          wh_kernel **out)
{
    const wh_group *group = request->group;
    const whet_value *y = group->out[0];
    WH_TRY(wh_threaded_create(cpu, group, sizeof(batched_kernel), whet_value_size(y, -1), out));
    batched_kernel *kernel = (batched_kernel *)*out;
    kernel->how = *(const wh_matmul *)group->nodes[0]->attributes;
    kernel->half = y->dtype == WHET_BF16;
    kernel->count = wh_shape_span(&y->shape, 0, y->shape.rank - 2);
    kernel->rows = (int)whet_value_size(y, -2);
    kernel->columns = (int)whet_value_size(y, -1);
    kernel->depth = (int)whet_value_size(group->in[0], kernel->how.transpose_a ? -2 : -1);
    int64_t floats = wh_panel_floats(kernel->depth, kernel->columns);
    kernel->threaded.workers = wh_useful_workers(cpu, (double)kernel->count * (kernel->rows + 16) *
                                                          (double)floats / (2 * cpu->loops->lanes));
    floats += WH_PRODUCT_SCRATCH + (kernel->half ? (int64_t)kernel->rows * kernel->depth : 0);
    kernel->threaded.scratch_size = (size_t)floats * sizeof(float);
    kernel->threaded.work = work;
    return wh_threaded_complete(&kernel->threaded, request, 0);
}
