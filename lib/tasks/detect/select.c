/* Selects detections on the host, where their number may vary: a threshold on the score, and then
 * greedy non-maximum suppression within each class. */
#include "tasks/detect/select.h"

#include "tasks/detect/boxes.h"

#include <string.h>

/* Of two boxes of a class that overlap by more, the lower-scoring one is suppressed. */
static const double most_overlap = 0.6;

whet_status wh_find_candidates(wh_candidates *found, const wh_named_tensors *outputs, size_t sample)
{
    bool overlap = !outputs->graph || !wh_find_output(outputs->graph, wh_candidates_name(false));
    whet_tensor rows;
    WH_TRY(wh_tensor_named(outputs, wh_candidates_name(overlap), &rows));
    WH_REQUIRE(rows.rank == 3 && rows.shape[2] == WH_DETECTION_COLUMNS && rows.dtype == WHET_F32 &&
                   rows.memory == WHET_MEMORY_HOST,
               "boxes need a detector's result in host memory");
    WH_REQUIRE(sample < (size_t)rows.shape[0],
               "the batch has %lld samples, so there is no sample %zu", (long long)rows.shape[0],
               sample);
    size_t count = (size_t)rows.shape[1];
    *found = (wh_candidates){(const wh_detection *)rows.data + sample * count, count, overlap};
    return WHET_OK;
}

/* Equal scores go by the other columns, so that the order is the same with any qsort. */
static int best_first(const void *left, const void *right)
{
    const wh_detection *a = left;
    const wh_detection *b = right;
    float apart = a->score != b->score ? b->score - a->score : a->class - b->class;
    for (int i = 0; apart == 0 && i < 4; i++)
        apart = a->box[i] - b->box[i];
    return (apart > 0) - (apart < 0);
}

static bool is_suppressed(const wh_detection *candidate, const wh_detection *kept, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (kept[i].class == candidate->class && wh_iou(kept[i].box, candidate->box) > most_overlap)
            return true;
    return false;
}

whet_status wh_select_detections(wh_detection **out, size_t *count, const wh_candidates *from,
                                 double threshold, size_t limit, const wh_affine *fit)
{
    wh_detection *list;
    WH_NEW(list, from->count + 1);
    size_t passed = 0;
    for (size_t i = 0; i < from->count; i++) {
        if (!(from->rows[i].score >= threshold))
            continue;
        list[passed] = from->rows[i];
        wh_unmove_box(list[passed].box, fit);
        /* One that lies wholly in the padding has no area left. */
        const float *box = list[passed].box;
        passed += box[2] > box[0] && box[3] > box[1];
    }
    qsort(list, passed, sizeof *list, best_first);
    *count = 0;
    for (size_t i = 0; i < passed && *count < limit; i++)
        if (!from->overlap || !is_suppressed(&list[i], list, *count))
            list[(*count)++] = list[i];
    *out = list;
    return WHET_OK;
}
