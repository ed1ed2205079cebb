/* Greedy non-maximum suppression inside a graph, as a host node with a fixed capacity. */
#include "ops/ops.h"

enum { BOXES, SCORES, COLUMNS = 3 };

typedef struct candidate {
    float score;
    int index;
    float low[2];
    float high[2];
} candidate;

static int by_score(const void *left, const void *right)
{
    const candidate *a = left;
    const candidate *b = right;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score)
                                : a->index - b->index;
}

static candidate candidate_at(const float *box, int index, float score, bool centred)
{
    candidate made = {.score = score, .index = index};
    for (int i = 0; i < 2; i++) {
        float first = centred ? box[i] - box[i + 2] / 2 : box[i];
        float second = centred ? box[i] + box[i + 2] / 2 : box[i + 2];
        made.low[i] = fminf(first, second);
        made.high[i] = fmaxf(first, second);
    }
    return made;
}

static bool overlap(const candidate *a, const candidate *b, float iou)
{
    float shared = 1;
    float areas[2] = {1, 1};
    for (int i = 0; i < 2; i++) {
        shared *= fmaxf(fminf(a->high[i], b->high[i]) - fmaxf(a->low[i], b->low[i]), 0);
        areas[0] *= a->high[i] - a->low[i];
        areas[1] *= b->high[i] - b->low[i];
    }
    return shared > 0 && shared / (areas[0] + areas[1] - shared) > iou;
}

/* Moves those that are kept to the front, and counts them. */
static int suppress(candidate *all, int count, const wh_suppression *how)
{
    qsort(all, (size_t)count, sizeof *all, by_score);
    int kept = 0;
    for (int i = 0; i < count && kept < how->most; i++) {
        int rival = 0;
        while (rival < kept && !overlap(&all[rival], &all[i], how->iou))
            rival++;
        if (rival == kept)
            all[kept++] = all[i];
    }
    return kept;
}

static void run(const wh_node *node, const float *const *in, float *const *out, void *workspace)
{
    const wh_suppression *how = node->attributes;
    const int64_t *dim = node->in[SCORES]->shape.dim;
    candidate *all = workspace;
    float *row = memset(out[0], 0, wh_bytes(WHET_F32, &node->out[0]->shape));
    for (int64_t list = 0; list < dim[0] * dim[1]; list++) {
        const float *scores = in[SCORES] + list * dim[2];
        int64_t image = list / dim[1];
        int count = 0;
        for (int i = 0; i < dim[2]; i++)
            if (scores[i] > how->least_score)
                all[count++] =
                    candidate_at(in[BOXES] + 4 * (image * dim[2] + i), i, scores[i], how->centred);
        count = suppress(all, count, how);
        for (int i = 0; i < count; i++, row += COLUMNS)
            memcpy(row, (float[]){(float)image, (float)(list % dim[1]), (float)all[i].index},
                   COLUMNS * sizeof *row);
    }
    *out[1] = (float)(row - out[0]) / COLUMNS;
}

static size_t workspace_size(const wh_node *node)
{
    return (size_t)node->in[SCORES]->shape.dim[2] * sizeof(candidate);
}

static whet_status infer(wh_node *node)
{
    const wh_shape *boxes = &node->in[BOXES]->shape;
    const wh_shape *scores = &node->in[SCORES]->shape;
    WH_REQUIRE(boxes->rank == 3 && scores->rank == 3 && boxes->dim[2] == 4 &&
                   boxes->dim[0] == scores->dim[0] && boxes->dim[1] == scores->dim[2],
               "the boxes %s must be [N, count, 4], and the scores %s [N, classes, count]",
               wh_show(boxes).text, wh_show(scores).text);
    int64_t rows = scores->dim[0] * scores->dim[1] *
                   WH_MIN(((const wh_suppression *)node->attributes)->most, scores->dim[2]);
    if (rows > 1 << 22)
        return WH_FAIL(WHET_UNSUPPORTED, "it may keep %lld boxes, which is over the limit of 2^22",
                       (long long)rows);
    node->out[0]->shape = WH_SHAPE(rows, COLUMNS);
    node->out[1]->shape = WH_SHAPE(1);
    return WHET_OK;
}

#define SUPPRESSION(label) \
    .name = (label), .attribute_size = sizeof(wh_suppression), .output_count = 2, .infer = infer

static bool lower(whet_graph *graph, const wh_node *node, whet_value **out)
{
    static const wh_op on_host = {SUPPRESSION("suppress_on_host"), .host = {run, workspace_size},
                                  .precision = WH_PRECISION_F32, .layout = WH_LAYOUT_PLAIN};
    const wh_node *made = wh_emit_on_host(graph, &on_host, node->attributes, 2, node->in);
    for (int i = 0; made && i < 2; i++)
        out[i] = made->out[i];
    return true;
}

wh_node *wh_suppress(whet_graph *graph, whet_value *boxes, whet_value *scores,
                     const wh_suppression *how)
{
    static const wh_op suppression = {SUPPRESSION("non_maximum_suppression"), .lower = lower};
    return WH_EMIT(graph, &suppression, how, boxes, scores);
}
