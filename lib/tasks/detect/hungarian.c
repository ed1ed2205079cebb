/* The Hungarian method by shortest augmenting paths (Jonker and Volgenant, 1987), as one host node
 * for all of a batch's sets. A pair costs its class's misfit, 5 times the boxes' L1 distance, and
 * -2 times their generalised IoU. */
#include "tasks/detect/hungarian.h"

#include "tasks/detect/boxes.h"

#include <math.h>

enum { LOGITS, BOXES, OBJECTS, NOBODY = -1 };

/* Stands in for a cost that is not finite, so that the method still ends. */
static const double largest_cost = 1e6;

/* The side with fewer members gives the rows, and each row gets one column. */
typedef struct column {
    double potential;
    double distance;
    int row;    /* that holds it */
    int before; /* the column that the shortest path came through */
    bool reached;
} column;

typedef struct problem {
    int rows;
    int columns;
    float *costs; /* [rows, columns] */
    double *row_potentials;
    column *all;
} problem;

/* Finds the shortest path from a row to a free column, and moves the potentials. */
static int find_free_column(const problem *job, int start)
{
    column *all = job->all;
    for (int j = 0; j < job->columns; j++) {
        all[j].distance = INFINITY;
        all[j].reached = false;
    }
    int last = NOBODY;
    double length = 0;
    for (int row = start; row != NOBODY; row = all[last].row) {
        int nearest = NOBODY;
        for (int j = 0; j < job->columns; j++) {
            if (all[j].reached)
                continue;
            double through = length + job->costs[(ptrdiff_t)row * job->columns + j] -
                             job->row_potentials[row] - all[j].potential;
            if (through < all[j].distance) {
                all[j].distance = through;
                all[j].before = last;
            }
            nearest = nearest == NOBODY || all[j].distance < all[nearest].distance ? j : nearest;
        }
        last = nearest;
        length = all[last].distance;
        all[last].reached = true;
    }
    job->row_potentials[start] += length;
    for (int j = 0; j < job->columns; j++) {
        if (all[j].reached && all[j].row != NOBODY) {
            job->row_potentials[all[j].row] += length - all[j].distance;
            all[j].potential -= length - all[j].distance;
        }
    }
    return last;
}

static void solve(const problem *job)
{
    column *all = job->all;
    for (int j = 0; j < job->columns; j++)
        all[j] = (column){.row = NOBODY};
    for (int row = 0; row < job->rows; row++) {
        job->row_potentials[row] = 0;
        for (int j = find_free_column(job, row); j != NOBODY; j = all[j].before)
            all[j].row = all[j].before == NOBODY ? row : all[all[j].before].row;
    }
}

typedef float matched[WH_MATCHED_COLUMNS];

static double box_cost(const float *a, const float *b)
{
    float corners[2][4];
    float hull[4];
    double distance = 0;
    for (int i = 0; i < 4; i++) {
        corners[0][i] = a[i % 2] + (i < 2 ? -0.5F : 0.5F) * a[2 + i % 2];
        corners[1][i] = b[i % 2] + (i < 2 ? -0.5F : 0.5F) * b[2 + i % 2];
        hull[i] = (corners[0][i] < corners[1][i]) == (i < 2) ? corners[0][i] : corners[1][i];
        distance += fabsf(a[i] - b[i]);
    }
    double shared = wh_intersection(corners[0], corners[1]);
    double either = wh_box_area(corners[0]) + wh_box_area(corners[1]) - shared;
    return 5 * distance - 2 * (shared / either - 1 + either / wh_box_area(hull));
}

/* The focal loss of calling it the class, less that of not. */
static double focal_cost(float logit)
{
    float score = 1 / (1 + expf(-logit));
    return 0.75F * score * score * logf(1 - score + 1e-8F) -
           0.25F * (1 - score) * (1 - score) * logf(score + 1e-8F);
}

static float log_partition(const float *logits, int64_t count)
{
    float largest = logits[0];
    float sum = 0;
    for (int64_t i = 1; i < count; i++)
        largest = WH_MAX(largest, logits[i]);
    for (int64_t i = 0; i < count; i++)
        sum += expf(logits[i] - largest);
    return largest + logf(sum);
}

typedef struct set {
    const wh_matching *how;
    const float *logits;
    const float *boxes;
    int queries;
    int64_t classes; /* with any for "no object" */
    matched *objects;
    int object_count;
} set;

static void match_set(const set *at, problem job, matched *out)
{
    bool by_object = at->object_count <= at->queries;
    job.rows = WH_MIN(at->object_count, at->queries);
    job.columns = WH_MAX(at->object_count, at->queries);
    for (ptrdiff_t query = 0; query < at->queries; query++) {
        const float *logits = at->logits + query * at->classes;
        float partition = at->how->softmax ? log_partition(logits, at->classes) : 0;
        for (ptrdiff_t i = 0; i < at->object_count; i++) {
            float logit = logits[(int)at->objects[i][WH_MATCHED_CLASS]];
            double cost = box_cost(at->boxes + 4 * query, at->objects[i]) +
                          (at->how->softmax ? -expf(logit - partition) : 2 * focal_cost(logit));
            job.costs[by_object ? i * job.columns + query : query * job.columns + i] =
                (float)(fabs(cost) < largest_cost ? cost : largest_cost);
        }
        /* This box has an area, so that the loss which it does not count stays finite. */
        memcpy(out[query], (matched){0.5F, 0.5F, 1, 1, NOBODY}, sizeof *out);
    }
    solve(&job);
    for (int j = 0; j < job.columns; j++)
        if (job.all[j].row != NOBODY)
            memcpy(out[by_object ? j : job.all[j].row], at->objects[by_object ? job.all[j].row : j],
                   sizeof *out);
}

/* Crowds and difficult objects are left out. */
static void list_objects(set *at, const wh_object_rows *rows)
{
    at->object_count = 0;
    for (int64_t i = 0; i < rows->count; i++) {
        const float *row = wh_object_row(rows, i, at->classes - at->how->softmax);
        if (!row || !wh_is_ordinary(rows, row))
            continue;
        float *object = at->objects[at->object_count++];
        for (int axis = 0; axis < 2; axis++) {
            float side = (float)(axis ? at->how->height : at->how->width);
            object[axis] = (row[axis] + row[axis + 2]) / (2 * side);
            object[axis + 2] = (row[axis + 2] - row[axis]) / side;
        }
        object[WH_MATCHED_CLASS] = row[WH_OBJECT_CLASS];
    }
}

static size_t longest_side(const wh_node *node)
{
    return (size_t)WH_MAX(node->in[LOGITS]->shape.dim[2], node->in[OBJECTS]->shape.dim[1]);
}

static size_t workspace_size(const wh_node *node)
{
    return longest_side(node) * (sizeof(column) + sizeof(double) + sizeof(matched)) +
           (size_t)(node->in[LOGITS]->shape.dim[2] * node->in[OBJECTS]->shape.dim[1]) *
               sizeof(float);
}

static void run(const wh_node *node, const float *const *in, float *const *out, void *workspace)
{
    const int64_t *dim = node->in[LOGITS]->shape.dim;
    problem job = {.all = workspace};
    job.row_potentials = (double *)(job.all + longest_side(node));
    set at = {node->attributes, .queries = (int)dim[2], .classes = dim[3],
              .objects = (matched *)(job.row_potentials + longest_side(node))};
    job.costs = (float *)(at.objects + longest_side(node));
    for (int64_t i = 0; i < dim[0] * dim[1]; i++) {
        wh_object_rows rows = wh_rows_of_sample(in[OBJECTS], &node->in[OBJECTS]->shape, i / dim[1]);
        list_objects(&at, &rows);
        at.logits = in[LOGITS] + i * dim[2] * dim[3];
        at.boxes = in[BOXES] + i * dim[2] * 4;
        match_set(&at, job, (matched *)out[0] + i * dim[2]);
    }
}

static whet_status infer(wh_node *node)
{
    const wh_shape *objects = &node->in[OBJECTS]->shape;
    wh_shape *out = &node->out[0]->shape;
    *out = node->in[BOXES]->shape;
    out->dim[3] = WH_MATCHED_COLUMNS;
    WH_REQUIRE(objects->rank == 3 && objects->dim[0] == out->dim[0] &&
                   objects->dim[2] > WH_OBJECT_CLASS,
               "the targets have shape %s, and the batch has %lld samples", wh_show(objects).text,
               (long long)out->dim[0]);
    return WHET_OK;
}

whet_value *wh_match_objects(whet_graph *graph, whet_value *logits, whet_value *boxes,
                             whet_value *objects, const wh_matching *how)
{
    static const wh_op match = {
        .name = "hungarian_matcher",
        .attribute_size = sizeof(wh_matching),
        .output_count = 1,
        .infer = infer,
        .host = {run, workspace_size},
        .precision = WH_PRECISION_F32,
        .layout = WH_LAYOUT_PLAIN,
    };
    return wh_first_output(
        wh_emit_on_host(graph, &match, how, 3, (whet_value *[]){logits, boxes, objects}));
}
