/* The options of a fine-tuning run. One table drives saving them and taking them up again. */
#include "train/options/recipe.h"

#include "core/json.h"
#include "core/random.h"
#include "runtime/device.h"

#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_EPOCHS = 1000000, MAX_MILESTONES = 1000 };

typedef enum field_type { INT, BOOL, DOUBLE, SEED, TEXT, INTS, FLOATS } field_type;

typedef struct field {
    const char *name;
    size_t offset;
    field_type type;
    bool may_change;
    const char *option; /* the command's name for it, or NULL */
} field;

/* clang-format off */
#define RUN(name, type, option) {#name, offsetof(wh_recipe, run.name), type, false, option}
#define FREE(name, type, option) {#name, offsetof(wh_recipe, run.name), type, true, option}
#define TRAINER(name, type, option) {#name, offsetof(wh_recipe, trainer.name), type, false, option}
/* clang-format on */

/* A list's count is the size_t that follows its pointer. */
static const field fields[] = {
    FREE(epochs, INT, "epochs"),
    FREE(patience, INT, "patience"),
    FREE(keep_last, BOOL, "keep-last"),
    FREE(checkpoint_epochs, INT, "checkpoint-epochs"),
    FREE(checkpoint_steps, INT, "checkpoint-steps"),
    RUN(batch_size, INT, "batch"),
    RUN(schedule, INT, "schedule"),
    RUN(warmup, DOUBLE, "warmup"),
    RUN(head, INT, "head"),
    RUN(random_crop, BOOL, "no-crop"),
    RUN(crop_area, DOUBLE, "crop-area"),
    RUN(random_flip, BOOL, "no-flip"),
    RUN(seed, SEED, "seed"),
    RUN(milestones, INTS, "milestones"),
    RUN(gamma, DOUBLE, "gamma"),
    RUN(power, DOUBLE, "power"),
    RUN(last_batch, INT, "last-batch"),
    RUN(accumulate, INT, "accumulate"),
    RUN(decoding, INT, "decode"),
    TRAINER(optimizer, INT, "optimizer"),
    TRAINER(rate, DOUBLE, "lr"),
    TRAINER(head_rate_factor, DOUBLE, "head-lr-factor"),
    TRAINER(weight_decay, DOUBLE, "weight-decay"),
    TRAINER(decay_vectors, BOOL, "decay-all"),
    TRAINER(momentum, DOUBLE, "momentum"),
    TRAINER(beta2, DOUBLE, NULL),
    TRAINER(epsilon, DOUBLE, NULL),
    TRAINER(loss_scale, DOUBLE, NULL),
    TRAINER(freeze, TEXT, "freeze"),
    TRAINER(nesterov, BOOL, "nesterov"),
    TRAINER(clip_norm, DOUBLE, "clip"),
    TRAINER(label_smoothing, DOUBLE, "label-smoothing"),
    TRAINER(class_weights, FLOATS, "class-weights"),
    TRAINER(aux_weight, DOUBLE, "aux-weight"),
    TRAINER(ema_decay, DOUBLE, "ema"),
    RUN(mosaic, DOUBLE, "mosaic"),
    RUN(colour_jitter, DOUBLE, "colour-jitter"),
    RUN(flip_vertical, BOOL, "flip-vertical"),
    RUN(quarter_turns, BOOL, "quarter-turns"),
    RUN(rotation, DOUBLE, "rotate"),
    RUN(shift, DOUBLE, "shift"),
    RUN(brightness, DOUBLE, "brightness"),
    RUN(contrast, DOUBLE, "contrast"),
    RUN(balanced_sampling, BOOL, "balance"),
    RUN(best_metric, TEXT, "best"),
    TRAINER(dice_weight, DOUBLE, "dice"),
    TRAINER(focal_gamma, DOUBLE, "focal"),
    {"class_weights_by_name", offsetof(wh_recipe, run.class_weights), TEXT, false, "class-weights"},
    {"sync_batch_norm", offsetof(wh_recipe, trainer.sync_batch_norm), BOOL, true, "sync-bn"},
    {"dropout_seed", offsetof(wh_recipe, trainer.seed), SEED, false, NULL}};

/* The words for the values of a choice, as the command has them. */
static const char *choice_name(const char *option, json_int_t value)
{
    static const struct {
        const char *option;
        const char *names[4];
    } choices[] = {{"schedule", {"cosine", "constant", "step", "poly"}},
                   {"head", {"auto", "new", "extend"}},
                   {"last-batch", {"keep", "drop", "roll", "auto"}},
                   {"decode", {"auto", "exact", "reduced"}},
                   {"optimizer", {"adamw", "sgd"}}};
    for (size_t i = 0; option && i < WH_COUNT(choices); i++)
        if (strcmp(option, choices[i].option) == 0 && value >= 0 && value < 4)
            return choices[i].names[value];
    return NULL;
}

typedef struct value_text {
    char text[80];
} value_text;

static value_text show_value(const field *which, const json_t *value)
{
    value_text shown = {""};
    const char *word = json_is_string(value)
                           ? json_string_value(value)
                           : choice_name(which->option, json_integer_value(value));
    if (word)
        snprintf(shown.text, sizeof shown.text, "%s", *word ? word : "none");
    else
        json_dumpb(value, shown.text, sizeof shown.text - 1,
                   JSON_ENCODE_ANY | JSON_REAL_PRECISION(json_is_array(value) ? 4 : 15));
    return shown;
}

typedef struct list {
    void *items;
    size_t count;
} list;

void whet_finetune_options_init(whet_finetune_options *options, size_t size)
{
    whet_finetune_options defaults = {.warmup = 0.1,
                                      .random_crop = true,
                                      .crop_area = 0.35,
                                      .random_flip = true,
                                      .gamma = 0.1,
                                      .power = 0.9,
                                      .last_batch = WHET_LAST_BATCH_AUTO,
                                      .accumulate = 1,
                                      .image_cache = 512 << 20,
                                      .mosaic = -1,
                                      .colour_jitter = -1,
                                      .brightness = -1,
                                      .contrast = -1,
                                      .false_alarm_rate = 0.05};
    wh_sized_write(options, size, &defaults, sizeof defaults);
}

whet_status wh_recipe_read(wh_recipe *recipe, const whet_finetune_options *callers)
{
    WH_READ_OPTIONS(whet_finetune_options, run, callers);
    WH_READ_OPTIONS(whet_trainer_options, trainer, run.trainer);
    *recipe = (wh_recipe){run, trainer};
    return WHET_OK;
}

whet_status wh_recipe_check(const wh_recipe *recipe)
{
    const whet_finetune_options *run = &recipe->run;
    WH_REQUIRE(run->epochs >= 0 && run->epochs <= MAX_EPOCHS,
               "the number of epochs is %d; it must be from 1 to %d, or 0 for the default",
               run->epochs, MAX_EPOCHS);
    WH_REQUIRE((unsigned)run->schedule <= WHET_SCHEDULE_POLYNOMIAL &&
                   (unsigned)run->last_batch <= WHET_LAST_BATCH_AUTO,
               "the schedule (%d) or the choice for the last batch (%d) is unknown",
               (int)run->schedule, (int)run->last_batch);
    WH_REQUIRE((unsigned)run->decoding <= WHET_DECODING_REDUCED, "the decoding %d is unknown",
               (int)run->decoding);
    WH_REQUIRE(run->warmup >= 0 && run->warmup <= 1,
               "the warm-up is %g; it must be a share from 0 to 1", run->warmup);
    WH_REQUIRE(run->crop_area > 0 && run->crop_area <= 1,
               "the crop area is %g; it must be above 0 and at most 1", run->crop_area);
    WH_REQUIRE(run->mosaic <= 1 && run->colour_jitter <= 2,
               "the share of mosaics is %g and the colour jitter %g; they must be at most 1 and 2",
               run->mosaic, run->colour_jitter);
    WH_REQUIRE(run->rotation >= 0 && run->rotation <= 180,
               "the rotation is %g; it must be from 0 to 180 degrees", run->rotation);
    WH_REQUIRE(run->shift >= 0 && run->shift <= 0.5,
               "the shift is %g; it must be a share of the input's size, from 0 to 0.5",
               run->shift);
    WH_REQUIRE(run->brightness <= 1 && run->contrast <= 1,
               "the brightness varies by %g and the contrast by %g; each must be at most 1",
               run->brightness, run->contrast);
    WH_REQUIRE(!run->best_metric || wh_json_can_hold(run->best_metric),
               "the name of the best epoch's metric is not UTF-8");
    WH_REQUIRE(run->gamma >= 0 && run->gamma <= 1 && run->power >= 0 && isfinite(run->power),
               "gamma is %g and the power %g; they must be from 0 to 1, and from 0 up", run->gamma,
               run->power);
    WH_REQUIRE(run->false_alarm_rate > 0 && run->false_alarm_rate < 1,
               "the rate of false alarms is %g; it must be a share above 0 and below 1",
               run->false_alarm_rate);
    WH_REQUIRE(run->accumulate >= 1, "a step accumulates %d batches; it needs at least 1",
               run->accumulate);
    WH_REQUIRE(run->patience >= 0 && run->checkpoint_epochs >= 0 && run->checkpoint_steps >= 0,
               "the patience and the intervals between checkpoints must be at least 0");
    WH_REQUIRE(!run->milestones || run->milestone_count <= MAX_MILESTONES,
               "%zu milestones are over the limit of %d", run->milestone_count, MAX_MILESTONES);
    for (size_t i = 0; run->milestones && i < run->milestone_count; i++)
        WH_REQUIRE(run->milestones[i] > 0,
                   "a milestone is %d; each must be a number of epochs from 1 up",
                   run->milestones[i]);
    WH_REQUIRE(run->directory ? *run->directory : !run->resume,
               "the directory is empty text, or there is none to resume from");
    WH_REQUIRE(!(run->resume && run->overwrite), "a run can resume or overwrite, not both");
    WH_REQUIRE(!run->class_weights || wh_json_can_hold(run->class_weights),
               "the names in the class weights are not UTF-8");
    return WHET_OK;
}

static json_t *list_json(field_type type, const void *at)
{
    list given;
    memcpy(&given, at, sizeof given);
    json_t *items = json_array();
    for (size_t i = 0; given.items && i < given.count; i++)
        wh_json_append(&items, type == INTS ? json_integer(((int *)given.items)[i])
                                            : wh_json_number(((float *)given.items)[i]));
    return items;
}

static json_t *field_json(const wh_recipe *recipe, const field *which)
{
    const void *at = (const char *)recipe + which->offset;
    switch (which->type) {
    case INT:
        return json_integer(*(const int *)at);
    case BOOL:
        return json_boolean(*(const bool *)at);
    case DOUBLE:
        return wh_json_number(*(const double *)at);
    case SEED:
        return json_sprintf("%llu", (unsigned long long)*(const uint64_t *)at);
    case TEXT:
        return json_string(*(const char *const *)at ? *(const char *const *)at : "");
    default:
        return list_json(which->type, at);
    }
}

json_t *wh_recipe_json(const wh_recipe *recipe)
{
    json_t *object = json_object();
    for (size_t i = 0; i < WH_COUNT(fields); i++)
        wh_json_set(&object, fields[i].name, field_json(recipe, &fields[i]));
    return object;
}

static whet_status set_list(field_type type, void *at, const json_t *saved, wh_pool *pool)
{
    list kept = {NULL, json_array_size(saved)};
    if (kept.count && !(kept.items = wh_pool_allocate(pool, kept.count, sizeof(int))))
        return WHET_OUT_OF_MEMORY;
    for (size_t i = 0; i < kept.count; i++) {
        if (type == INTS)
            ((int *)kept.items)[i] = (int)json_integer_value(json_array_get(saved, i));
        else
            ((float *)kept.items)[i] = (float)json_number_value(json_array_get(saved, i));
    }
    memcpy(at, &kept, sizeof kept);
    return WHET_OK;
}

static whet_status set_field(wh_recipe *recipe, const field *which, const json_t *saved,
                             wh_pool *pool)
{
    void *at = (char *)recipe + which->offset;
    const char *text = json_is_string(saved) ? json_string_value(saved) : "";
    if (which->type == INT)
        *(int *)at = (int)json_integer_value(saved);
    else if (which->type == BOOL)
        *(bool *)at = json_is_true(saved);
    else if (which->type == DOUBLE)
        *(double *)at = json_number_value(saved);
    else if (which->type == SEED)
        *(uint64_t *)at = strtoull(text, NULL, 10);
    else if (which->type == TEXT)
        return (*(const char **)at = wh_pool_text(pool, text)) ? WHET_OK : WHET_OUT_OF_MEMORY;
    else
        return set_list(which->type, at, saved, pool);
    return WHET_OK;
}

static whet_status refuse_change(const field *which, const json_t *saved, const json_t *given)
{
    return WH_FAIL(WHET_INVALID_ARGUMENT,
                   "the checkpoint's run has %s %s, not %s; leave %s%s out to resume, or fine-tune "
                   "the checkpoint into a new directory",
                   which->name, show_value(which, saved).text, show_value(which, given).text,
                   which->option ? "--" : "", which->option ? which->option : "that option");
}

bool wh_is_given(const wh_recipe *recipe, const char *name)
{
    size_t length;
    for (const char *at = recipe->run.given; at && name && *at;
         at += length + (at[length] == ',')) {
        length = strcspn(at, ",");
        if (length == strlen(name) && strncmp(at, name, length) == 0)
            return true;
    }
    return false;
}

/* A list or a text is given by being there, and a negative rate asks for whatever suits. */
static bool is_given_at_default(const wh_recipe *recipe, const field *which, const json_t *value)
{
    bool switches_off = which->option && strncmp(which->option, "no-", 3) == 0;
    return which->type != FLOATS && which->type != TEXT && json_number_value(value) >= 0 &&
           (wh_is_given(recipe, which->name) || wh_is_given(recipe, which->option) ||
            (switches_off && wh_is_given(recipe, which->option + 3)));
}

whet_status wh_recipe_resume(wh_recipe *recipe, const json_t *saved, wh_pool *pool,
                             whet_device *device)
{
    char taken[WH_MESSAGE_SIZE] = "";
    wh_recipe untouched;
    WH_TRY(wh_recipe_read(&untouched, NULL));
    json_t *defaults = wh_recipe_json(&untouched);
    json_t *given = wh_recipe_json(recipe);
    whet_status status =
        defaults && given ? WHET_OK : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    for (size_t i = 0; status == WHET_OK && i < WH_COUNT(fields); i++) {
        const char *name = fields[i].name;
        const json_t *now = json_object_get(given, name);
        /* An option that the checkpoint's release did not have was at its default. */
        const json_t *before =
            json_object_get(json_object_get(saved, name) ? saved : defaults, name);
        bool left_out = json_equal(now, json_object_get(defaults, name)) &&
                        !is_given_at_default(recipe, &fields[i], now);
        if (left_out)
            status = set_field(recipe, &fields[i], before, pool);
        else if (!fields[i].may_change && !json_equal(now, before))
            status = refuse_change(&fields[i], before, now);
        if (left_out && !json_equal(now, before))
            snprintf(taken + strlen(taken), sizeof taken - strlen(taken), "%s%s",
                     *taken ? ", " : "", name);
    }
    if (status == WHET_OK && *taken)
        wh_log(device, WHET_LOG_INFO, "keeping the checkpoint's %s", taken);
    json_decref(defaults);
    json_decref(given);
    return status;
}

json_t *wh_recipe_words(const wh_recipe *recipe)
{
    json_t *words = json_object();
    for (size_t i = 0; i < WH_COUNT(fields); i++) {
        json_t *value = field_json(recipe, &fields[i]);
        wh_json_set(&words, fields[i].name,
                    value ? wh_json_bytes(show_value(&fields[i], value).text) : NULL);
        json_decref(value);
    }
    return words;
}

whet_status wh_recipe_agree(wh_peers *peers, const wh_recipe *recipe)
{
    for (size_t i = 0; peers->calls.ranks > 1 && i < WH_COUNT(fields); i++) {
        json_t *value = field_json(recipe, &fields[i]);
        char *text = json_dumps(value, JSON_ENCODE_ANY);
        uint64_t hash = wh_hash_text(0, text ? text : "");
        free(text);
        json_decref(value);
        char what[64];
        snprintf(what, sizeof what, "the option %s", fields[i].name);
        WH_TRY(wh_peers_agree(peers, what, hash));
    }
    return WHET_OK;
}

static int milestones_passed(const whet_finetune_options *options, int epoch)
{
    if (!options->milestones)
        return (2 * epoch >= options->epochs) + (4 * epoch >= 3 * options->epochs);
    int passed = 0;
    for (size_t i = 0; i < options->milestone_count; i++)
        passed += epoch >= options->milestones[i];
    return passed;
}

double wh_schedule_factor(const whet_finetune_options *options, size_t step, size_t steps,
                          int epoch)
{
    double warmup = floor(options->warmup * (double)steps);
    if ((double)step < warmup)
        return (double)(step + 1) / warmup;
    double done = fmin(((double)step - warmup) / ((double)steps - warmup), 1);
    switch (options->schedule) {
    case WHET_SCHEDULE_COSINE:
        return 0.5 * (1 + cos(M_PI * done));
    case WHET_SCHEDULE_STEP:
        return pow(options->gamma, milestones_passed(options, epoch));
    case WHET_SCHEDULE_POLYNOMIAL:
        return pow(1 - done, options->power);
    default:
        return 1;
    }
}
