/* Decides when skipped updates mean that training has failed, and finds where it first goes wrong.
 */
#include "train/step/trainer.h"

#include <math.h>
#include <stdlib.h>

enum { PATIENCE = 3 };

typedef struct search {
    const whet_model *model;
    atomic_bool found;
} search;

static bool is_finite(const whet_model *model, size_t index)
{
    const whet_value *weight = model->graph->weights.items[index];
    return wh_all_finite(wh_model_blob(model, weight)->data,
                         (size_t)wh_shape_count(&weight->shape));
}

static void search_weight(void *user, int index)
{
    search *job = user;
    if (!is_finite(job->model, (size_t)index))
        job->found = true;
}

static const char *first_bad_weight(const whet_model *model, wh_thread_pool *pool)
{
    const wh_value_list *weights = &model->graph->weights;
    search job = {.model = model};
    wh_run_pieces(pool, (int)weights->count, search_weight, &job);
    for (size_t i = 0; job.found && i < weights->count; i++)
        if (!is_finite(model, i))
            return weights->items[i]->name;
    return NULL;
}

whet_status wh_check_weights(const whet_trainer *trainer, const whet_model *model)
{
    const char *name = first_bad_weight(model, &trainer->executor.device->pool);
    return name ? WH_FAIL(WHET_DIVERGED,
                          "the weight '%s' is not finite; if it was at the start, lower the rate "
                          "from %g",
                          name, trainer->options.rate)
                : WHET_OK;
}

/* Runs the latest batch again, then puts back the state that this changed. */
static whet_status find_node(whet_trainer *trainer, void *saved, char *name)
{
    wh_executor *executor = &trainer->executor;
    if (!trainer->latest || executor->observer)
        return WHET_OK;
    WH_TRY(wh_executor_copy(executor, WH_TO_HOST, saved, trainer->state, trainer->state_size));
    /* The other replicas are not running this. */
    wh_link *link = executor->link;
    if (link)
        link->muted = true;
    whet_status status = wh_find_first_not_finite(trainer->latest, name);
    if (link)
        link->muted = false;
    WH_TRY(status);
    return wh_executor_copy(executor, WH_TO_DEVICE, trainer->state, saved, trainer->state_size);
}

whet_status wh_explain_skips(whet_trainer *trainer)
{
    char node[WH_GROUP_NAME_SIZE] = "the gradient's norm";
    whet_model *now = NULL;
    void *saved = wh_allocate_aligned(trainer->state_size);
    whet_status status = saved ? find_node(trainer, saved, node) : WHET_OUT_OF_MEMORY;
    free(saved);
    WH_TRY(status);
    WH_TRY(wh_plane_snapshot(&now, trainer, WH_PLANE_WEIGHTS));
    if (wh_check_weights(trainer, now) == WHET_OK)
        wh_set_error("lower the rate from %g%s", trainer->options.rate,
                     trainer->executor.precision == WHET_PRECISION_FP16 ? ", or use bf16" : "");
    whet_model_free(now);
    return WH_FAIL(WHET_DIVERGED,
                   "training diverged: the first result that is not finite is that of %s; %s", node,
                   whet_last_error());
}

whet_status wh_check_skips(whet_trainer *trainer, const wh_scalars *now)
{
    /* A lower scale cures an overflow in the backward pass, and none in the forward pass. */
    bool curable = wh_scales_loss(trainer) && now->loss_scale > 1 && isfinite(now->last_loss);
    return now->skips < PATIENCE || curable ? WHET_OK : wh_explain_skips(trainer);
}
