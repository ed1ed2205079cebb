/* Evaluation by a predictor, an image at a time: for tiled images, and for tasks that count on the
 * host. */
#ifndef WH_TRAIN_BY_IMAGE_H
#define WH_TRAIN_BY_IMAGE_H

#include "data/loader/plan.h"
#include "train/evaluation/progress.h"

#include <whet/predictor.h>

/* Predicts one image that has been read. The comparison lasts until the predictor's next call. */
whet_status wh_compare_image(wh_compared_image *out, whet_predictor *predictor,
                             const whet_image *image, const wh_annotation *truth,
                             wh_scratch *scratch);

/* Fills a tally that has been started. */
whet_status wh_count_by_image(const wh_tally *tally, whet_model *model, const wh_loader_plan *plan,
                              whet_device *device, wh_reporter *reporter);

#endif
