/* One fine-tuning run, as its loop and its directory see it. */
#ifndef WH_RUN_H
#define WH_RUN_H

#include "core/os/file.h"
#include "tasks/metrics.h"
#include "train/evaluation/findings.h"
#include "train/loop/roster.h"
#include "train/loop/upload.h"
#include "train/options/recipe.h"
#include "train/step/checkpoint.h"

typedef struct wh_run {
    wh_recipe recipe;
    wh_pool pool;
    const whet_dataset *data;
    whet_device *device;
    whet_trainer *trainer;
    wh_loader_plan plan;
    wh_kept_features features; /* of a frozen backbone, in the pool; or all zero */
    wh_loader *loader;
    wh_uploader uploader; /* open for a trainer that is alone on a GPU */
    wh_reporter reporter;
    wh_findings findings;
    wh_directory_lock lock;
    wh_criterion criterion; /* picks the best epoch */
    json_t *last_metrics;   /* of the latest validation in this call, */
    json_t *best_metrics;   /* and of the best */
    size_t steps;           /* of all epochs */
    double started;         /* these two times are wh_seconds' */
    double last_checkpoint;
    size_t first_batch; /* of this call */
    bool is_reading;    /* an error now is an image's, not the directory's */

    /* Where it stands: with the trainer's state, all that a checkpoint holds. */
    wh_roster roster;
    size_t batch;     /* the next, counted through all epochs */
    size_t images;    /* of the epoch so far */
    json_t *history;  /* an object for each epoch that has ended */
    whet_model *best; /* NULL before the first validation */
    int best_epoch;
} wh_run;

static inline int wh_epochs_done(const wh_run *run)
{
    return (int)json_array_size(run->history);
}

/* The plan for the epochs themselves, which need no pixels if the features have been kept. */
static inline wh_loader_plan wh_epoch_plan(const wh_run *run)
{
    wh_loader_plan plan = run->plan;
    plan.features = run->features.rows[WHET_SPLIT_TRAIN] ? &run->features : NULL;
    return plan;
}

static inline bool wh_keeps_best(const wh_run *run)
{
    return run->best && !run->recipe.run.keep_last;
}

/* ---- In directory.c. Each does nothing for a run with no directory, and only rank 0 writes. ----
 */

/* Locks it, makes sure that a run of this model may write there, and reads the checkpoint if it is
 * to resume. */
whet_status wh_run_claim(wh_run *run, const whet_model *model, wh_checkpoint *checkpoint);
/* Removes the files of the run that this one overwrites, but for those that the model came from. */
whet_status wh_run_clear(const wh_run *run, const whet_model *model);
/* Gives a model the checkpoint's preprocessing, and any scales. */
whet_status wh_run_recall_preprocessing(const wh_run *run, const wh_checkpoint *checkpoint,
                                        whet_model *model);
/* Takes up the trainer's state and the run's place. */
whet_status wh_run_resume(wh_run *run, const wh_checkpoint *checkpoint);
whet_status wh_run_save_checkpoint(wh_run *run);
whet_status wh_run_save_metrics(const wh_run *run);
/* Saves the model and the report of an evaluation that has been made. */
whet_status wh_run_save_evaluated(const wh_run *run, whet_model *model,
                                  const wh_evaluation *evaluation);
/* Saves the model, judges it and writes the report. */
whet_status wh_run_save_result(wh_run *run, whet_model *model);

/* ---- In start.c. ---- */

/* Plans the loading of the training images, for a model that has the data's task and classes. */
whet_status wh_run_plan(wh_run *run, const whet_model *model);

/* Leaves the run ready for its next step. The caller releases the checkpoint. */
whet_status wh_run_start(wh_run *run, const whet_model *model, wh_checkpoint *checkpoint);

/* ---- In frozen.c. Does nothing unless every epoch would give the same features. ---- */

whet_status wh_keep_features(wh_run *run);

/* ---- In priors.c. Does nothing but for a new U-Net. ---- */

whet_status wh_start_at_priors(whet_model *model, const whet_dataset *data, wh_pool *pool);

/* ---- In anomalies.c. ---- */

/* The whole run of an anomaly detector, which has no trainer. The caller frees the result. */
whet_status wh_learn_good_images(whet_model **result, wh_run *run, const whet_model *model);

/* ---- In prototypes.c. ---- */

/* Gives a classifier its novelty, if there are validation images. */
whet_status wh_learn_novelty(wh_run *run, whet_model *model);

/* ---- In shrinking.c. ---- */

whet_status wh_judge_shrinking(wh_run *run);

/* ---- In trust.c. ---- */

whet_status wh_judge_start(wh_run *run);
/* `metrics` are the result's, or NULL where there is no validation split. */
whet_status wh_judge_end(wh_run *run, const json_t *metrics);

#endif
