/* The options of a fine-tuning run: checking them, the rate that they give, and their record in a
 * checkpoint. */
#ifndef WH_RECIPE_H
#define WH_RECIPE_H

#include "core/memory.h"
#include "runtime/peers.h"

#include <whet/finetune.h>

#include <jansson.h>

typedef struct wh_recipe {
    whet_finetune_options run;
    whet_trainer_options trainer;
} wh_recipe;

whet_status wh_recipe_read(wh_recipe *recipe, const whet_finetune_options *callers);
whet_status wh_recipe_check(const wh_recipe *recipe);

/* NULL if memory ran out. */
json_t *wh_recipe_json(const wh_recipe *recipe);

/* The same with each value as short text, for people to read. */
json_t *wh_recipe_words(const wh_recipe *recipe);

/* Whether the caller has named an option as given. */
bool wh_is_given(const wh_recipe *recipe, const char *name);

/* Gives the options that were left out their saved values, with lists in the pool. It logs those
 * that this changes, since a caller may have meant the default. */
whet_status wh_recipe_resume(wh_recipe *recipe, const json_t *saved, wh_pool *pool,
                             whet_device *device);

/* An error, naming an option, unless every rank has the same ones. */
whet_status wh_recipe_agree(wh_peers *peers, const wh_recipe *recipe);

/* The share of the peak rate at a step and in an epoch, both from 0. */
double wh_schedule_factor(const whet_finetune_options *options, size_t step, size_t steps,
                          int epoch);

#endif
