/* The Hungarian method by shortest augmenting paths (Jonker and Volgenant, 1987), as one host node
 * for all of a batch's sets. */
#include "tasks/detect/hungarian.h"

#include "tasks/detect/boxes.h"

#include <math.h>

enum { COSTS, OBJECTS, NOBODY = -1 };

typedef struct matching {
    int width; /* of the input */
    int height;
    int classes;
} matching;

/* Stands in for a cost that is not finite, so that the method still ends. */
static const float largest_cost = 1e6F;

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

/* An object as a query's row will hold it, and its place in the target. */
typedef struct object {
    matched row;
    int64_t place;
} object;

typedef struct set {
    const matching *how;
    const float *costs; /* [places, queries] */
    int queries;
    object *objects;
    int object_count;
} set;

static void match_set(const set *at, problem job, matched *out)
{
    bool by_object = at->object_count <= at->queries;
    job.rows = WH_MIN(at->object_count, at->queries);
    job.columns = WH_MAX(at->object_count, at->queries);
    for (ptrdiff_t i = 0; i < at->object_count; i++) {
        const float *costs = at->costs + at->objects[i].place * at->queries;
        for (ptrdiff_t query = 0; query < at->queries; query++)
            job.costs[by_object ? i * job.columns + query : query * job.columns + i] =
                fabsf(costs[query]) < largest_cost ? costs[query] : largest_cost;
    }
    /* This box has an area, so that the loss which it does not count stays finite. */
    for (int query = 0; query < at->queries; query++)
        memcpy(out[query], (matched){0.5F, 0.5F, 1, 1, NOBODY}, sizeof *out);
    solve(&job);
    for (int j = 0; j < job.columns; j++)
        if (job.all[j].row != NOBODY)
            memcpy(out[by_object ? j : job.all[j].row],
                   at->objects[by_object ? job.all[j].row : j].row, sizeof *out);
}

/* Crowds and difficult objects are left out. */
static void list_objects(set *at, const wh_object_rows *rows)
{
    at->object_count = 0;
    for (int64_t i = 0; i < rows->count; i++) {
        const float *row = wh_object_row(rows, i, at->how->classes);
        if (!row || !wh_is_ordinary(rows, row))
            continue;
        at->objects[at->object_count].place = i;
        float *listed = at->objects[at->object_count++].row;
        for (int axis = 0; axis < 2; axis++) {
            float side = (float)(axis ? at->how->height : at->how->width);
            listed[axis] = (row[axis] + row[axis + 2]) / (2 * side);
            listed[axis + 2] = (row[axis + 2] - row[axis]) / side;
        }
        listed[WH_MATCHED_CLASS] = row[WH_OBJECT_CLASS];
    }
}

static size_t longest_side(const wh_node *node)
{
    return (size_t)WH_MAX(node->in[COSTS]->shape.dim[2], node->in[COSTS]->shape.dim[3]);
}

static size_t workspace_size(const wh_node *node)
{
    return longest_side(node) * (sizeof(column) + sizeof(double) + sizeof(object)) +
           (size_t)wh_shape_span(&node->in[COSTS]->shape, 2, 4) * sizeof(float);
}

static void run(const wh_node *node, const float *const *in, float *const *out, void *workspace)
{
    const int64_t *dim = node->in[COSTS]->shape.dim;
    problem job = {.all = workspace};
    job.row_potentials = (double *)(job.all + longest_side(node));
    set at = {node->attributes, .queries = (int)dim[3],
              .objects = (object *)(job.row_potentials + longest_side(node))};
    job.costs = (float *)(at.objects + longest_side(node));
    for (int64_t i = 0; i < dim[0] * dim[1]; i++) {
        wh_object_rows rows = wh_rows_of_sample(in[OBJECTS], &node->in[OBJECTS]->shape, i / dim[1]);
        list_objects(&at, &rows);
        at.costs = in[COSTS] + i * dim[2] * dim[3];
        match_set(&at, job, (matched *)out[0] + i * dim[3]);
    }
}

static whet_status infer(wh_node *node)
{
    const int64_t *dim = node->in[COSTS]->shape.dim;
    node->out[0]->shape = WH_SHAPE(dim[0], dim[1], dim[3], WH_MATCHED_COLUMNS);
    return WHET_OK;
}

whet_value *wh_match_objects(whet_graph *graph, whet_value *logits, whet_value *boxes,
                             whet_value *objects, const wh_matching *how)
{
    static const wh_op match = {
        .name = "hungarian_matcher",
        .attribute_size = sizeof(matching),
        .output_count = 1,
        .infer = infer,
        .host = {run, workspace_size},
        .precision = WH_PRECISION_F32,
        .layout = WH_LAYOUT_PLAIN,
    };
    if (!wh_graph_ok(graph))
        return NULL;
    const wh_shape *given = &objects->shape;
    if (given->rank != 3 || given->dim[0] != boxes->shape.dim[0] ||
        given->dim[2] <= WH_OBJECT_CLASS)
        return WH_GRAPH_FAIL(graph, WHET_INVALID_ARGUMENT,
                             "the targets have shape %s, and the batch has %lld samples",
                             wh_show(given).text, (long long)boxes->shape.dim[0]);
    matching known = {how->width, how->height, (int)logits->shape.dim[3] - how->softmax};
    whet_value *costs = wh_matching_costs(graph, logits, boxes, objects, how);
    return wh_first_output(
        wh_emit_on_host(graph, &match, &known, 2, (whet_value *[]){costs, objects}));
}
