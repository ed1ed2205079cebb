/* A trainer's options: their defaults, and what they may be. */
#include "train/options/options.h"

#include "core/text.h"
#include "model/model.h"
#include "ops/ops.h"

#include <math.h>

/* What decides how large a step a pretrained network can take. */
enum {
    WITH_BATCH_NORM,
    WITHOUT_BATCH_NORM,
    WITH_ATTENTION,
    WITH_ADAPTERS,
    WITH_QUERIES,
    KIND_COUNT
};

enum { USUAL_HEAD_FACTOR = 10 };

typedef struct rates {
    double rate;
    double head_factor;
} rates;

/* By whet_optimizer. They suit fine-tuning at a batch size of 32; bench/defaults.py measures them.
 * A new head needs much the same rate on any backbone, however gently that must be trained. A
 * frozen backbone has nothing to lose, so there the head alone decides; a transformer's features
 * are the larger, and need the smaller steps. */
static const struct {
    rates whole[KIND_COUNT];
    double frozen[KIND_COUNT];
    double weight_decay;
} optimizer_defaults[] = {{{{5e-4, 10}, {1e-4, 10}, {2e-5, 100}, {5e-4, 10}, {5e-5, 10}},
                           {1e-3, 1e-3, 5e-4, 5e-4, 5e-4},
                           0.05},
                          {{{0.02, 10}, {0.001, 10}, {0.001, 10}, {0.01, 10}, {0.001, 10}},
                           {0.01, 0.01, 0.001, 0.01, 0.001},
                           1e-4}};

static int kind_of(const whet_model *model)
{
    bool attends = false;
    bool normalises = false;
    for (size_t i = 0; i < model->graph->nodes.count; i++) {
        attends |= model->graph->nodes.items[i]->op == &wh_op_attention;
        normalises |= model->graph->nodes.items[i]->op == &wh_op_batch_norm;
    }
    if (model->adapter_rank)
        return WITH_ADAPTERS;
    if (wh_find_output(model->graph, WH_OWN_PREFIX "set_boxes"))
        return WITH_QUERIES;
    /* Random weights have nothing to lose. */
    if (model->untrained || model->kind->is_user_built)
        return WITH_BATCH_NORM;
    return attends ? WITH_ATTENTION : normalises ? WITH_BATCH_NORM : WITHOUT_BATCH_NORM;
}

static rates default_rates(const whet_trainer_options *options, const whet_model *model)
{
    bool frozen = false;
    for (const char *at = options->freeze; at && *(at += strspn(at, ", ")); at += strcspn(at, ", "))
        frozen |= wh_is_one_of(at, strcspn(at, ", "), "backbone") && wh_has_head(model);
    if (!frozen)
        return optimizer_defaults[options->optimizer].whole[kind_of(model)];
    /* A decoder is a small network with BatchNorm. */
    if (wh_task_of(model->task)->spatial_targets && kind_of(model) != WITH_QUERIES)
        return optimizer_defaults[options->optimizer].whole[WITH_BATCH_NORM];
    return (rates){optimizer_defaults[options->optimizer].frozen[kind_of(model)],
                   USUAL_HEAD_FACTOR};
}

void whet_trainer_options_init(whet_trainer_options *options, size_t size)
{
    whet_trainer_options defaults = {.rate = -1,
                                     .head_rate_factor = -1,
                                     .weight_decay = -1,
                                     .momentum = 0.9,
                                     .beta2 = 0.999,
                                     .epsilon = 1e-8,
                                     .loss_scale = 1024,
                                     .aux_weight = 0.5,
                                     .dice_weight = -1};
    wh_sized_write(options, size, &defaults, sizeof defaults);
}

static whet_status settle_losses(whet_trainer_options *options, const whet_model *model)
{
    const wh_task *task = wh_task_of(model->task);
    if (options->dice_weight < 0)
        options->dice_weight =
            task->masks && (wh_is_tiled(&model->preprocessing) || wh_has_unet(model));
    WH_REQUIRE(options->dice_weight <= 1000 && options->focal_gamma >= 0 &&
                   options->focal_gamma <= 10,
               "the Dice loss's weight (%g) must be at most 1000, and the focal loss's gamma (%g) "
               "from 0 to 10",
               options->dice_weight, options->focal_gamma);
    WH_REQUIRE(options->dice_weight == 0 || task->masks,
               "the Dice loss is for segmentation, and the task is '%s'", task->name);
    WH_REQUIRE(options->focal_gamma == 0 || task->masks || task->one_label,
               "the focal loss is for classification and segmentation, and the task is '%s'",
               task->name);
    return WHET_OK;
}

whet_status wh_settle_options(whet_trainer_options *options, const whet_model *model)
{
    WH_REQUIRE((size_t)options->optimizer < WH_COUNT(optimizer_defaults),
               "the optimizer %d is unknown", (int)options->optimizer);
    rates suited = default_rates(options, model);
    if (options->head_rate_factor < 0)
        options->head_rate_factor = options->rate < 0 ? suited.head_factor : USUAL_HEAD_FACTOR;
    if (options->rate < 0)
        options->rate = suited.rate;
    if (options->weight_decay < 0)
        options->weight_decay = optimizer_defaults[options->optimizer].weight_decay;
    WH_REQUIRE(
        isfinite(options->rate + options->weight_decay + options->head_rate_factor) &&
            options->head_rate_factor >= 0,
        "the rate (%g), weight decay (%g) and head rate factor (%g) must be finite and at least 0",
        options->rate, options->weight_decay, options->head_rate_factor);
    WH_REQUIRE(options->momentum >= 0 && options->momentum < 1 && options->beta2 >= 0 &&
                   options->beta2 < 1,
               "momentum (%g) and beta2 (%g) must be at least 0 and below 1", options->momentum,
               options->beta2);
    WH_REQUIRE(options->epsilon >= 1e-30 && options->epsilon <= 1,
               "epsilon is %g; it must be from 1e-30 to 1", options->epsilon);
    WH_REQUIRE(options->loss_scale >= 1 && options->loss_scale <= 0x1p24,
               "the loss scale is %g; it must be from 1 to 2^24", options->loss_scale);
    WH_REQUIRE(options->clip_norm >= 0 && options->aux_weight >= 0 &&
                   isfinite(options->clip_norm + options->aux_weight),
               "the clipping norm (%g) and auxiliary weight (%g) must be finite and at least 0",
               options->clip_norm, options->aux_weight);
    WH_REQUIRE(options->label_smoothing >= 0 && options->label_smoothing < 1 &&
                   options->ema_decay >= 0 && options->ema_decay < 1,
               "label smoothing (%g) and the average's decay (%g) must be at least 0 and below 1",
               options->label_smoothing, options->ema_decay);
    WH_REQUIRE(options->label_smoothing == 0 || !wh_predicts_numbers(model->task),
               "label smoothing is for classes, and regression has none");
    WH_REQUIRE(!options->nesterov || options->optimizer == WHET_OPTIMIZER_SGD,
               "Nesterov's momentum needs the optimizer SGD");
    return settle_losses(options, model);
}
