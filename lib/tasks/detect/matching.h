/* Matches an image's detections with its objects, by the rules of COCO's evaluation. */
#ifndef WH_TASKS_DETECT_MATCHING_H
#define WH_TASKS_DETECT_MATCHING_H

#include "tasks/detect/select.h"

/* The IoUs at which a match counts, from 0.5 to 0.95; and the sizes of object that are scored. */
enum { WH_IOU_LEVELS = 10, WH_LEVEL_75 = 5 };
enum { WH_ALL_SIZES, WH_SMALL, WH_MEDIUM, WH_LARGE, WH_SIZE_RANGES };

/* What became of a detection. Its masks have a bit for each size range and IoU level. All four are
 * doubles, so that they can lie in a tally. */
typedef struct wh_outcome {
    double score;
    double class;
    double counted; /* it is a true or a false positive, and not one to pass over */
    double matched;
} wh_outcome;

static inline uint64_t wh_outcome_bit(int range, int level)
{
    return (uint64_t)1 << (range * WH_IOU_LEVELS + level);
}

/* Whether an object is to be found when this range is scored. */
bool wh_counts_in_range(const wh_object *object, int range);

/* Gives each of the detections, which are best first, its outcome. */
whet_status wh_match_detections(wh_outcome *outcomes, const wh_detection *detections, size_t count,
                                const wh_annotation *truth);

#endif
