/* A tally: what an evaluation counts over a split, and what its metrics are then worked out from.
 */
#ifndef WH_TASKS_TALLY_H
#define WH_TASKS_TALLY_H

#include "ops/ops.h"
#include "tasks/target.h"

/* A tally's parts are of two kinds. A sum adds up on the device, over all samples. A record has a
 * row for each sample, and comes back with each batch. A task numbers its own sums from
 * WH_TASK_SUMS, and its own records from WH_TASK_RECORDS, leaving no record unused between them. */
enum {
    WH_LOSS_SUM,
    WH_WEIGHT_SUM,
    WH_TASK_SUMS,
    WH_FIRST_RECORD = 10,
    WH_SAMPLE_LOSSES = WH_FIRST_RECORD,
    WH_TASK_RECORDS,
    WH_SECOND_PASS = 15, /* the part that a task's second look at its rows fills */
    WH_TALLY_PARTS = 16
};

typedef struct wh_tally {
    size_t samples;
    const wh_annotation *annotations; /* by sample, without masks */
    const wh_affine *fits; /* by sample, from its image to the input; only for a task with boxes */
    size_t classes;
    const char *const *class_names;
    double threshold;             /* the model's */
    size_t sizes[WH_TALLY_PARTS]; /* 0 for a part that is not used */
    size_t starts[WH_TALLY_PARTS + 1];
    double *values; /* one array, so that the tallies of shards add up to that of the whole */
    void *index;    /* the task's own, if it has any; freed with the values */
} wh_tally;

/* Makes room for parts of the sizes that are set. The caller frees `values`. */
whet_status wh_tally_allocate(wh_tally *tally);

static inline double *wh_tally_of(const wh_tally *tally, int part)
{
    return tally->values + tally->starts[part];
}

/* Adds to an image that is counted on the host. The `loss` is the sum over `weight` things. */
static inline void wh_count_loss(const wh_tally *tally, size_t sample, double loss, double weight)
{
    wh_tally_of(tally, WH_SAMPLE_LOSSES)[sample] += loss;
    *wh_tally_of(tally, WH_LOSS_SUM) += loss;
    *wh_tally_of(tally, WH_WEIGHT_SUM) += weight;
}

/* Builds the nodes that add a batch to a tally. */
typedef struct wh_counter {
    whet_graph *graph;
    const wh_tally *tally;
    float *sums; /* device memory, laid out as the tally's sums are */
} wh_counter;

void wh_count_sum(const wh_counter *counter, int part, whet_value *term);

/* Adds 1 to the sum's element `bins[i]`, wherever `counted[i]` is not 0. */
void wh_count_histogram(const wh_counter *counter, int part, whet_value *counted, whet_value *bins);

/* Gives the batch's f32 rows of the next record, as the graph's next output. */
void wh_count_record(const wh_counter *counter, const char *name, whet_value *rows);

#endif
