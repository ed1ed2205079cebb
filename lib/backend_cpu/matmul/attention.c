/* Fused attention, and its gradients. A worker packs a head's keys and values once, and then takes
 * its queries a block at a time, so that their scores never leave its caches. The backward pass
 * makes the scores again, as FlashAttention does (Dao et al., 2022). */
#include "backend_cpu/matmul/product.h"

enum { QUERY, KEY, VALUE, RESULT, STATISTICS, GRADIENT, INPUT_GRADIENTS };
enum { BLOCK = WH_PRODUCT_ROWS };

typedef struct attention_kernel {
    wh_threaded_kernel threaded;
    wh_attention how;
    bool half;
    int64_t samples;
    int tokens;
    int heads;
    int size;
} attention_kernel;

/* A worker's scratch memory. Rows of scores and of `size` floats are padded. */
typedef struct head_memory {
    wh_panels keys; /* transposed */
    wh_panels values;
    float *queries; /* times the scale */
    float *scores;
    float *results;
    /* Backward, where `values` is transposed too, and `results` holds their gradient. */
    wh_panels upright_keys;
    float *block_panels;
    float *slopes;
    float *sums[2]; /* of the keys' and the values' gradients */
    size_t floats;
} head_memory;

/* With no scratch, the memory is only measured. */
static float *take(head_memory *memory, float *scratch, int64_t rows, int64_t columns)
{
    static float nowhere;
    float *taken = scratch ? scratch + memory->floats : &nowhere;
    memory->floats += (size_t)wh_panel_floats(rows, columns);
    return taken;
}

static head_memory lay_out(const attention_kernel *kernel, float *scratch, bool backward)
{
    int tokens = kernel->tokens;
    int size = kernel->size;
    head_memory memory = {.floats = WH_PRODUCT_SCRATCH};
    memory.keys = (wh_panels){take(&memory, scratch, size, tokens), size, tokens};
    memory.queries = take(&memory, scratch, BLOCK, size);
    memory.scores = take(&memory, scratch, BLOCK, tokens);
    memory.results = take(&memory, scratch, BLOCK, size);
    wh_panels upright = {take(&memory, scratch, tokens, size), tokens, size};
    if (!backward) {
        memory.values = upright;
        return memory;
    }
    memory.upright_keys = upright;
    memory.values = (wh_panels){take(&memory, scratch, size, tokens), size, tokens};
    memory.block_panels = take(&memory, scratch, BLOCK, size);
    memory.slopes = take(&memory, scratch, BLOCK, tokens);
    for (int i = 0; i < 2; i++)
        memory.sums[i] = take(&memory, scratch, tokens, size);
    return memory;
}

/* A head's tokens, from `first` on. Heads are counted through all samples. `part` is QUERY, KEY or
 * VALUE in a tensor that is laid out as the inputs are, and otherwise RESULT. */
static wh_rows find_head(const attention_kernel *kernel, void *tensor, int part, int64_t head,
                         int first)
{
    bool packed = kernel->how.packed && part != RESULT;
    wh_rows all = wh_dense_rows(tensor, (int64_t)(packed ? 3 : 1) * kernel->heads * kernel->size,
                                kernel->half);
    return wh_rows_from(all, head / kernel->heads * kernel->tokens + first,
                        (head % kernel->heads + (packed ? part * kernel->heads : 0)) *
                            kernel->size);
}

static wh_rows padded_rows(float *at, int columns)
{
    return wh_dense_rows(at, wh_padded(columns), false);
}

static wh_matrix padded_matrix(const float *at, int rows, int depth)
{
    return (wh_matrix){at, rows, wh_padded(depth), 1};
}

WH_VECTORISED static void scale_row(float *row, int count, float factor)
{
    for (int i = 0; i < count; i++)
        row[i] *= factor;
}

static void load_block(const attention_kernel *kernel, float *to, wh_rows from, int rows,
                       float factor)
{
    for (int row = 0; row < rows; row++, to += wh_padded(kernel->size)) {
        wh_load_floats(to, wh_rows_from(from, row, 0).at, from.half ? WHET_BF16 : WHET_F32, 0, 1,
                       kernel->size);
        scale_row(to, kernel->size, factor);
    }
}

static void score_block(const wh_worker *worker, const head_memory *memory, int64_t head, int first,
                        int rows)
{
    const attention_kernel *kernel = (const attention_kernel *)worker->threaded;
    load_block(kernel, memory->queries,
               find_head(kernel, worker->addresses[QUERY], QUERY, head, first), rows,
               kernel->how.scale);
    wh_multiply_panels(worker, padded_rows(memory->scores, kernel->tokens),
                       padded_matrix(memory->queries, rows, kernel->size), memory->keys, false);
}

static void pack_input(const wh_worker *worker, wh_panels to, int part, int64_t head,
                       bool transposed)
{
    const attention_kernel *kernel = (const attention_kernel *)worker->threaded;
    wh_pack_panels(worker, to, find_head(kernel, worker->addresses[part], part, head, 0),
                   transposed);
}

static void attend_block(const wh_worker *worker, const head_memory *memory, int64_t head,
                         int first, int rows)
{
    const attention_kernel *kernel = (const attention_kernel *)worker->threaded;
    const wh_loops *loops = kernel->threaded.loops;
    float *statistics = (float *)worker->addresses[STATISTICS] + head * kernel->tokens + first;
    float totals[BLOCK];
    score_block(worker, memory, head, first, rows);
    for (int row = 0; row < rows; row++) {
        float *scores = memory->scores + row * wh_padded(kernel->tokens);
        loops->reduce_rows(&statistics[row], scores, 1, kernel->tokens, WH_REDUCE_MAX);
        totals[row] = loops->exponentiate(scores, kernel->tokens, statistics[row]);
        statistics[row] += logf(totals[row]);
    }
    wh_multiply_panels(worker, padded_rows(memory->results, kernel->size),
                       padded_matrix(memory->scores, rows, kernel->tokens), memory->values, false);
    for (int row = 0; row < rows; row++) {
        float *result = memory->results + row * wh_padded(kernel->size);
        scale_row(result, kernel->size, 1 / totals[row]);
        loops->store_row(find_head(kernel, worker->addresses[RESULT], RESULT, head, first + row),
                         result, kernel->size);
    }
}

static void forward(const wh_worker *worker)
{
    const attention_kernel *kernel = (const attention_kernel *)worker->threaded;
    head_memory memory = lay_out(kernel, worker->scratch, false);
    wh_range own = wh_share(kernel->samples * kernel->heads * kernel->tokens, worker->index,
                            kernel->threaded.workers);
    for (int64_t query = own.first, rows; query < own.end; query += rows) {
        int64_t head = query / kernel->tokens;
        int first = (int)(query % kernel->tokens);
        if (first == 0 || query == own.first) {
            pack_input(worker, memory.keys, KEY, head, true);
            pack_input(worker, memory.values, VALUE, head, false);
        }
        rows = WH_MIN(WH_MIN(BLOCK, kernel->tokens - first), own.end - query);
        attend_block(worker, &memory, head, first, (int)rows);
    }
}

/* ---- Backward ---- */

static wh_rows find_gradient(const wh_worker *worker, int part, int64_t head, int first)
{
    const attention_kernel *kernel = (const attention_kernel *)worker->threaded;
    int64_t before = kernel->how.packed ? 0 : part * kernel->samples * kernel->heads;
    return find_head(kernel, worker->addresses[INPUT_GRADIENTS], part, before + head, first);
}

/* Turns the gradient of a row's shares into that of its scores. */
WH_VECTORISED static void through_softmax(float *slopes, const float *shares, int count)
{
    float expected = 0;
#pragma omp simd reduction(+ : expected)
    for (int i = 0; i < count; i++)
        expected += slopes[i] * shares[i];
    for (int i = 0; i < count; i++)
        slopes[i] = shares[i] * (slopes[i] - expected);
}

/* sums += weights' block */
static void add_transposed(const wh_worker *worker, const head_memory *memory, float *sums,
                           const float *weights, float *block, int rows, bool adds)
{
    const attention_kernel *kernel = (const attention_kernel *)worker->threaded;
    wh_panels panels = {memory->block_panels, rows, kernel->size};
    wh_pack_panels(worker, panels, padded_rows(block, kernel->size), false);
    wh_multiply_panels(worker, padded_rows(sums, kernel->size),
                       (wh_matrix){weights, kernel->tokens, 1, wh_padded(kernel->tokens)}, panels,
                       adds);
}

static void differentiate_block(const wh_worker *worker, const head_memory *memory, int64_t head,
                                int first, int rows)
{
    const attention_kernel *kernel = (const attention_kernel *)worker->threaded;
    const wh_loops *loops = kernel->threaded.loops;
    const float *statistics =
        (const float *)worker->addresses[STATISTICS] + head * kernel->tokens + first;
    score_block(worker, memory, head, first, rows);
    load_block(kernel, memory->results,
               find_head(kernel, worker->addresses[GRADIENT], RESULT, head, first), rows, 1);
    wh_multiply_panels(worker, padded_rows(memory->slopes, kernel->tokens),
                       padded_matrix(memory->results, rows, kernel->size), memory->values, false);
    for (int row = 0; row < rows; row++) {
        int64_t start = row * wh_padded(kernel->tokens);
        loops->exponentiate(memory->scores + start, kernel->tokens, statistics[row]);
        through_softmax(memory->slopes + start, memory->scores + start, kernel->tokens);
    }
    add_transposed(worker, memory, memory->sums[0], memory->slopes, memory->queries, rows, first);
    add_transposed(worker, memory, memory->sums[1], memory->scores, memory->results, rows, first);
    wh_multiply_panels(worker, padded_rows(memory->results, kernel->size),
                       padded_matrix(memory->slopes, rows, kernel->tokens), memory->upright_keys,
                       false);
    for (int row = 0; row < rows; row++) {
        float *slope = memory->results + row * wh_padded(kernel->size);
        scale_row(slope, kernel->size, kernel->how.scale);
        loops->store_row(find_gradient(worker, QUERY, head, first + row), slope, kernel->size);
    }
}

static void backward(const wh_worker *worker)
{
    const attention_kernel *kernel = (const attention_kernel *)worker->threaded;
    head_memory memory = lay_out(kernel, worker->scratch, true);
    wh_range own =
        wh_share(kernel->samples * kernel->heads, worker->index, kernel->threaded.workers);
    for (int64_t head = own.first; head < own.end; head++) {
        pack_input(worker, memory.keys, KEY, head, true);
        pack_input(worker, memory.upright_keys, KEY, head, false);
        pack_input(worker, memory.values, VALUE, head, true);
        for (int first = 0; first < kernel->tokens; first += BLOCK)
            differentiate_block(worker, &memory, head, first,
                                WH_MIN(BLOCK, kernel->tokens - first));
        for (int part = KEY; part <= VALUE; part++)
            for (int token = 0; token < kernel->tokens; token++)
                kernel->threaded.loops->store_row(
                    find_gradient(worker, part, head, token),
                    memory.sums[part - KEY] + token * wh_padded(kernel->size), kernel->size);
    }
}

whet_status wh_cpu_prepare_attention(wh_cpu *cpu, const wh_prepare_request *request,
                                     wh_kernel **out)
{
    const wh_group *group = request->group;
    const int64_t *dim = group->in[QUERY]->shape.dim;
    bool is_backward = wh_opcode_of(group) == WH_OP_ATTENTION_BACKWARD;
    WH_TRY(wh_threaded_create(cpu, group, sizeof(attention_kernel), dim[3], out));
    attention_kernel *kernel = (attention_kernel *)*out;
    kernel->how = *(const wh_attention *)group->nodes[0]->attributes;
    kernel->half = group->out[0]->dtype == WHET_BF16;
    kernel->samples = dim[0];
    kernel->tokens = (int)dim[1];
    kernel->heads = (int)(kernel->how.packed ? dim[2] / 3 : dim[2]);
    kernel->size = (int)dim[3];
    double scores = (double)(dim[0] * kernel->heads) * (double)(dim[1] * dim[1]);
    kernel->threaded.workers = wh_useful_workers(cpu, scores * kernel->size / cpu->loops->lanes);
    kernel->threaded.scratch_size = lay_out(kernel, NULL, is_backward).floats * sizeof(float);
    kernel->threaded.work = is_backward ? backward : forward;
    return wh_threaded_complete(&kernel->threaded, request, 0);
}
