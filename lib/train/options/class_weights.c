/* Class weights that are given by name, or as "balanced". */
#include "train/options/class_weights.h"

#include "core/text.h"

#include <locale.h>
#include <math.h>

/* As scikit-learn has it, each class counts for as much in all. With several labels, a class's
 * positives count for as much as its negatives, as PyTorch's pos_weight is meant. */
static void balance(float *weights, const double *counts, const int32_t *places,
                    const whet_dataset *data)
{
    double total = 0;
    double present = 0;
    for (size_t i = 0; i < data->classes.count; i++) {
        total += counts[i];
        present += counts[i] > 0;
    }
    const wh_task *task = wh_task_of(data->task);
    double images = (double)data->splits[WHET_SPLIT_TRAIN].count;
    for (size_t i = 0; i < data->classes.count; i++)
        if (counts[i] > 0)
            weights[places[i]] = (float)(task->independent_classes && !task->boxes
                                             ? fmax(images - counts[i], 1) / counts[i]
                                             : total / present / counts[i]);
}

static whet_status count_and_balance(float *weights, wh_pool *pool, const whet_model *model,
                                     const whet_dataset *data)
{
    const wh_sample_list *samples = &data->splits[WHET_SPLIT_TRAIN];
    WH_REQUIRE(!wh_task_of(data->task)->masks || !data->source.read,
               "masks from callbacks are not counted, so their classes cannot be balanced; give "
               "weights by name");
    WH_REQUIRE(!wh_predicts_numbers(data->task),
               "regression has no classes to balance; give its values weights by name");
    double *counts = wh_pool_allocate(pool, data->classes.count, sizeof *counts);
    int32_t *places = wh_pool_allocate(pool, data->classes.count, sizeof *places);
    if (!counts || !places)
        return WHET_OUT_OF_MEMORY;
    for (size_t i = 0; i < samples->count; i++) {
        wh_annotation annotation = wh_annotation_of(data, &samples->items[i], NULL, NULL);
        for (size_t j = 0; annotation.objects && j < annotation.object_count; j++)
            counts[annotation.objects[j].label]++;
        for (size_t j = 0; !annotation.objects && j < annotation.label_count; j++)
            counts[annotation.labels[j]]++;
    }
    WH_TRY(wh_match_names(places, data->classes.items, data->classes.count, model->classes,
                          model->class_count));
    balance(weights, data->class_pixels ? data->class_pixels : counts, places, data);
    return WHET_OK;
}

/* A name may hold commas and equals signs, so it ends only at "=NUMBER" before a comma or the end.
 */
static char *cut_pair(char *text, float *weight, locale_t plain)
{
    for (char *sign = text; (sign = strchr(sign, '=')); sign++) {
        char *end;
        *weight = strtof_l(sign + 1, &end, plain);
        if (end > sign + 1 && (!*end || *end == ',')) {
            *sign = '\0';
            return end + (*end == ',');
        }
    }
    return NULL;
}

static whet_status read_pairs(float *weights, char *text, const whet_model *model, locale_t plain)
{
    for (char *next; *text; text = next) {
        float weight;
        int32_t place;
        next = cut_pair(text, &weight, plain);
        WH_REQUIRE(next && weight >= 0 && isfinite(weight),
                   "--class-weights must be 'balanced', or weights from 0 up as in "
                   "'scratch=5,dent=2', not '%s'",
                   text);
        WH_TRY(
            wh_match_names(&place, (const char *[]){text}, 1, model->classes, model->class_count));
        wh_name_list names = {0};
        for (size_t i = 0; (size_t)place == model->class_count && i < model->class_count; i++)
            wh_list_name(&names, model->classes[i]);
        WH_REQUIRE(!names.count, "--class-weights names '%s', and the classes are %s", text,
                   names.text);
        weights[place] = weight;
    }
    return WHET_OK;
}

whet_status wh_read_class_weights(float *weights, const char *text, const whet_model *model,
                                  const whet_dataset *data)
{
    for (size_t i = 0; i < model->class_count; i++)
        weights[i] = 1;
    wh_pool pool = {0};
    char *copy = wh_pool_text(&pool, text);
    /* The host's locale may have decimal commas. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    whet_status status = !copy || !plain ? WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory")
                         : strcmp(text, "balanced") == 0
                             ? count_and_balance(weights, &pool, model, data)
                             : read_pairs(weights, copy, model, plain);
    if (plain)
        freelocale(plain);
    wh_pool_release(&pool);
    return status;
}
