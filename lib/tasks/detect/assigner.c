/* Task-aligned assignment (Feng et al., 2021), as a host node. Of the positions inside an object,
 * those whose score and box already suit it best are trained to find it, and each aims at a score
 * that reflects how well it does. */
#include "tasks/detect/assigner.h"

#include "tasks/detect/boxes.h"

#include <math.h>
#include <string.h>

enum { LOGITS, BOXES, ANCHORS, OBJECTS };

/* Positions for each object. */
enum { TOP_K = 10 };

/* An object's claim on a position. */
typedef struct claim {
    int64_t place; /* of the position in an object's list, and of the object in a position's */
    double iou;
    double alignment;
} claim;

typedef struct image {
    const float *logits;
    const float *boxes;
    const float *anchors;
    int64_t positions;
    int64_t classes;
    wh_object_rows objects;
    float reach[2]; /* the finest strides */
    claim *claims;  /* by position: the strongest so far */
    claim *best;    /* by object: the highest IoU and alignment of the positions that it kept */
} image;

/* An object that is smaller than the gaps between positions takes those around it. */
static bool covers(const image *at, const float *box, int64_t position)
{
    const float *centre = at->anchors + 4 * position;
    return fabsf(2 * centre[0] - box[0] - box[2]) < WH_MAX(box[2] - box[0], 2 * at->reach[0]) &&
           fabsf(2 * centre[1] - box[1] - box[3]) < WH_MAX(box[3] - box[1], 2 * at->reach[1]);
}

/* The score to the power 0.5, times the IoU to the power 6. */
static claim measure(const image *at, const float *object, int64_t position)
{
    double iou = wh_iou(object, at->boxes + 4 * position);
    double logit = at->logits[position * at->classes + (int64_t)object[WH_OBJECT_CLASS]];
    double cube = iou * iou * iou;
    return (claim){position, iou, cube * cube / sqrt(1 + exp(-logit))};
}

/* A position that several objects want goes to the one that its box overlaps most. */
static void claim_positions(const image *at, const float *object, int64_t index)
{
    claim top[TOP_K];
    int count = 0;
    for (int64_t position = 0; position < at->positions; position++) {
        claim next = covers(at, object, position) ? measure(at, object, position) : (claim){0};
        if (!(next.alignment > 0))
            continue;
        int place = count;
        for (; place > 0 && next.alignment > top[place - 1].alignment; place--)
            if (place < TOP_K)
                top[place] = top[place - 1];
        if (place < TOP_K)
            top[place] = next;
        count += count < TOP_K;
    }
    for (int i = 0; i < count; i++)
        if (top[i].iou > at->claims[top[i].place].iou)
            at->claims[top[i].place] = (claim){index, top[i].iou, top[i].alignment};
}

/* What lies in a crowd may well be an object of its class. */
static void excuse_positions(const image *at, const float *object, float *out)
{
    for (int64_t position = 0; position < at->positions; position++, out += WH_ASSIGNED_COLUMNS) {
        if (at->claims[position].iou == 0 && covers(at, object, position)) {
            out[WH_ASSIGNED_CLASS] = object[WH_OBJECT_CLASS];
            out[WH_ASSIGNED_QUALITY] = -1;
        }
    }
}

/* An object's best-aligned position aims at the highest IoU that any of them has. */
static void write_assignments(const image *at, float *out)
{
    for (int64_t position = 0; position < at->positions; position++) {
        const claim *held = &at->claims[position];
        at->best[held->place].iou = WH_MAX(at->best[held->place].iou, held->iou);
        at->best[held->place].alignment = WH_MAX(at->best[held->place].alignment, held->alignment);
    }
    for (int64_t position = 0; position < at->positions; position++, out += WH_ASSIGNED_COLUMNS) {
        const claim *held = &at->claims[position];
        const claim *best = &at->best[held->place];
        /* The background's box has an area, so that the loss which it does not count stays finite.
         */
        static const float background[] = {0, 0, 1, 1, -1};
        memcpy(out,
               held->iou > 0 ? wh_object_row(&at->objects, held->place, at->classes) : background,
               sizeof background);
        out[WH_ASSIGNED_QUALITY] =
            held->iou > 0 ? (float)(held->alignment / best->alignment * best->iou) : 0;
    }
}

static void assign_image(const image *at, float *out)
{
    memset(at->claims, 0, (size_t)(at->positions + at->objects.count) * sizeof(claim));
    for (int64_t i = 0; i < at->objects.count; i++) {
        const float *object = wh_object_row(&at->objects, i, at->classes);
        if (object && wh_is_ordinary(&at->objects, object))
            claim_positions(at, object, i);
    }
    write_assignments(at, out);
    for (int64_t i = 0; i < at->objects.count; i++) {
        const float *object = wh_object_row(&at->objects, i, at->classes);
        if (object && !wh_is_ordinary(&at->objects, object))
            excuse_positions(at, object, out);
    }
}

static void run(const wh_node *node, const float *const *in, float *const *out, void *workspace)
{
    const int64_t *dim = node->in[LOGITS]->shape.dim;
    image at = {.anchors = in[ANCHORS],
                .positions = dim[1],
                .classes = dim[2],
                .reach = {INFINITY, INFINITY},
                .claims = workspace,
                .best = (claim *)workspace + dim[1]};
    for (int64_t i = 0; i < 2 * at.positions; i++)
        at.reach[i % 2] = fminf(at.reach[i % 2], at.anchors[i / 2 * 4 + 2 + i % 2]);
    for (int64_t sample = 0; sample < dim[0]; sample++) {
        at.logits = in[LOGITS] + sample * at.positions * at.classes;
        at.boxes = in[BOXES] + sample * at.positions * 4;
        at.objects = wh_rows_of_sample(in[OBJECTS], &node->in[OBJECTS]->shape, sample);
        assign_image(&at, out[0] + sample * at.positions * WH_ASSIGNED_COLUMNS);
    }
}

static size_t workspace_size(const wh_node *node)
{
    return (size_t)(node->in[LOGITS]->shape.dim[1] + node->in[OBJECTS]->shape.dim[1]) *
           sizeof(claim);
}

static whet_status infer(wh_node *node)
{
    const wh_shape *logits = &node->in[LOGITS]->shape;
    const wh_shape *objects = &node->in[OBJECTS]->shape;
    WH_REQUIRE(objects->rank == 3 && objects->dim[0] == logits->dim[0] &&
                   objects->dim[2] > WH_OBJECT_CLASS,
               "the targets have shape %s, and the batch has %lld samples", wh_show(objects).text,
               (long long)logits->dim[0]);
    node->out[0]->shape = WH_SHAPE(logits->dim[0], logits->dim[1], WH_ASSIGNED_COLUMNS);
    return WHET_OK;
}

whet_value *wh_assign_objects(whet_graph *graph, whet_value *logits, whet_value *boxes,
                              whet_value *anchors, whet_value *objects)
{
    static const wh_op assign = {
        .name = "task_aligned_assigner",
        .output_count = 1,
        .infer = infer,
        .host = {run, workspace_size},
        .precision = WH_PRECISION_F32,
        .layout = WH_LAYOUT_PLAIN,
    };
    return wh_first_output(wh_emit_on_host(graph, &assign, NULL, 4,
                                           (whet_value *[]){logits, boxes, anchors, objects}));
}
