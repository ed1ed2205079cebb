/* Greedy k-centre selection (Gonzalez, 1985; Sener and Savarese, 2018) takes the row that is
 * farthest from those it has, again and again. Done plainly, each choice reads all the rows. Here a
 * round chooses many among the farthest few, on the host, and then one matrix product on the device
 * brings all rows up to date. When the rows outgrow their memory they are reduced, and those that
 * are left compete with what comes later. */
#include "train/memory/coreset.h"

#include "ops/ops.h"

#include <math.h>

enum { CANDIDATES = 1024, PER_ROUND = 128, MOST_FLOATS = 1 << 25, LANES = 16 };

/* Above any cosine, it marks a row that has been taken. */
static const float taken = 2;

typedef struct candidate {
    float cosine; /* with the nearest row that has been taken */
    uint32_t row;
} candidate;

typedef struct selection {
    wh_coreset *set;
    void *on_device; /* a copy of the rows */
    wh_program *program;
    float *cosines; /* by row */
    candidate *candidates;
    float *chosen;
    size_t chosen_count;
} selection;

whet_status wh_coreset_open(wh_coreset *set, whet_device *device, size_t wanted, size_t width)
{
    set->wanted = wanted;
    set->width = width;
    set->capacity = WH_MAX(MOST_FLOATS / width, 4 * wanted);
    WH_NEW(set->rows, set->capacity * width);
    WH_TRY(wh_executor_open(&set->executor, device, false, NULL));
    wh_executor_expect_few_runs(&set->executor);
    return WHET_OK;
}

void wh_coreset_release(wh_coreset *set)
{
    wh_executor_close(&set->executor);
    free(set->rows);
}

/* Sums in lanes, which a compiler may make one vector of. */
static float dot(const float *a, const float *b, size_t width)
{
    float sums[LANES] = {0};
    size_t i = 0;
    for (; i + LANES <= width; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    for (; i < width; i++)
        sums[0] += a[i] * b[i];
    for (size_t lane = 1; lane < LANES; lane++)
        sums[0] += sums[lane];
    return sums[0];
}

static int farthest_first(const void *left, const void *right)
{
    const candidate *a = left;
    const candidate *b = right;
    return a->cosine != b->cosine ? (a->cosine > b->cosine) - (a->cosine < b->cosine)
                                  : (a->row > b->row) - (a->row < b->row);
}

static void choose_round(selection *job, size_t count)
{
    const wh_coreset *set = job->set;
    candidate *list = job->candidates;
    for (size_t i = 0; i < set->count; i++)
        list[i] = (candidate){job->cosines[i], (uint32_t)i};
    qsort(list, set->count, sizeof *list, farthest_first);
    for (size_t farthest = 0; count-- > 0;) {
        const float *row = set->rows + list[farthest].row * set->width;
        memcpy(job->chosen + job->chosen_count++ * set->width, row, set->width * sizeof *row);
        job->cosines[list[farthest].row] = list[farthest].cosine = taken;
        for (size_t i = 0; i < WH_MIN(set->count, CANDIDATES); i++) {
            float cosine = dot(row, set->rows + list[i].row * set->width, set->width);
            list[i].cosine = WH_MAX(list[i].cosine, cosine);
            farthest = i == 0 || list[i].cosine < list[farthest].cosine ? i : farthest;
        }
    }
}

/* Gives each row's largest cosine with those of a round. */
static whet_graph *build_graph(const selection *job, const whet_tensor *round)
{
    wh_coreset *set = job->set;
    whet_graph *graph = wh_executor_graph(&set->executor);
    whet_value *rows =
        wh_state(graph, job->on_device, &WH_SHAPE((int64_t)set->count, (int64_t)set->width),
                 WHET_LAYOUT_PLAIN);
    whet_value *cosines = whet_op_linear(graph, rows, wh_input_like(graph, round), NULL);
    whet_graph_output(graph, "cosines", wh_max(graph, cosines, 1U << 1));
    return graph;
}

static whet_status update_cosines(selection *job)
{
    wh_coreset *set = job->set;
    whet_tensor round = wh_tensor_over(job->chosen + (job->chosen_count - PER_ROUND) * set->width,
                                       WHET_F32, &WH_SHAPE(PER_ROUND, (int64_t)set->width));
    if (!job->program)
        WH_TRY(wh_executor_compile(&set->executor, build_graph(job, &round), 0, &job->program));
    whet_tensor output;
    WH_TRY(wh_program_feed(job->program, &round));
    WH_TRY(wh_program_run(job->program, NULL));
    WH_TRY(wh_program_output(job->program, 0, WHET_MEMORY_HOST, &output));
    for (size_t i = 0; i < set->count; i++)
        job->cosines[i] = fmaxf(job->cosines[i], ((const float *)output.data)[i]);
    return WHET_OK;
}

static whet_status select_rows(selection *job, size_t bytes)
{
    wh_coreset *set = job->set;
    WH_NEW(job->cosines, set->count);
    WH_NEW(job->candidates, set->count);
    WH_NEW(job->chosen, set->wanted * set->width);
    WH_TRY(wh_device_allocate(set->executor.device, bytes, &job->on_device));
    WH_TRY(wh_executor_copy(&set->executor, WH_TO_DEVICE, job->on_device, set->rows, bytes));
    for (size_t i = 0; i < set->count; i++)
        job->cosines[i] = -taken;
    for (;;) {
        choose_round(job, WH_MIN(PER_ROUND, set->wanted - job->chosen_count));
        if (job->chosen_count == set->wanted)
            break;
        WH_TRY(update_cosines(job));
    }
    memcpy(set->rows, job->chosen, set->wanted * set->width * sizeof *set->rows);
    set->count = set->wanted;
    return WHET_OK;
}

static whet_status reduce(wh_coreset *set)
{
    selection job = {.set = set};
    size_t bytes = set->count * set->width * sizeof *set->rows;
    whet_status status = select_rows(&job, bytes);
    wh_executor_clear(&set->executor);
    wh_device_release(set->executor.device, job.on_device, bytes);
    free(job.cosines);
    free(job.candidates);
    free(job.chosen);
    return status;
}

whet_status wh_coreset_add(wh_coreset *set, const float *rows, size_t count)
{
    set->seen += count;
    while (count > 0) {
        if (set->count == set->capacity)
            WH_TRY(reduce(set));
        size_t fitting = WH_MIN(count, set->capacity - set->count);
        memcpy(set->rows + set->count * set->width, rows, fitting * set->width * sizeof *rows);
        set->count += fitting;
        rows += fitting * set->width;
        count -= fitting;
    }
    return WHET_OK;
}

whet_status wh_coreset_finish(wh_coreset *set)
{
    if (set->count > set->wanted)
        return reduce(set);
    for (size_t i = set->count * set->width; i < set->wanted * set->width; i++)
        set->rows[i] = set->rows[i - set->count * set->width];
    return WHET_OK;
}
