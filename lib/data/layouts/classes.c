/* Collecting a data set's classes from the names in its labels. */
#include "data/layouts/classes.h"

#include "core/text.h"

enum { DROPPED = -1, ALL_SPLITS = (1 << WH_SPLITS) - 1, TEST_SPLIT = 1 << WHET_SPLIT_TEST };

whet_status wh_class_named(int32_t *class, whet_dataset *dataset, json_t *known, const char *name)
{
    if (!json_object_get(known, name)) {
        if (!wh_json_can_hold(name))
            return WH_FAIL(WHET_BAD_FILE, "the name of the class '%s' is not UTF-8; rename it",
                           name);
        if (json_object_set_new(known, name, json_integer((json_int_t)dataset->classes.count)) != 0)
            return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
        WH_TRY(wh_add_class(dataset, name));
    }
    *class = (int32_t)json_integer_value(json_object_get(known, name));
    return WHET_OK;
}

whet_status wh_add_named_label(whet_dataset *dataset, json_t *known, wh_sample *sample,
                               const char *name)
{
    int32_t class;
    WH_TRY(wh_class_named(&class, dataset, known, name));
    return wh_add_label(dataset, sample, class);
}

/* For each class, a bit for each split that has it. */
static uint8_t *find_splits(whet_dataset *dataset)
{
    uint8_t *splits = wh_pool_allocate(&dataset->pool, dataset->classes.count, 1);
    for (int split = 0; splits && split < WH_SPLITS; split++) {
        const wh_sample_list *samples = &dataset->splits[split];
        for (size_t i = 0; i < samples->count; i++)
            for (uint32_t j = 0; j < samples->items[i].label_count; j++)
                splits[wh_labels_of(dataset, &samples->items[i])[j]] |= (uint8_t)(1 << split);
    }
    return splits;
}

static void relabel_objects(whet_dataset *dataset, wh_sample *sample, const int32_t *becomes)
{
    uint32_t count = sample->object_count;
    sample->object_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        wh_object object = dataset->objects.items[sample->first_object + i];
        object.label = becomes[object.label];
        if (object.label != DROPPED)
            dataset->objects.items[sample->first_object + sample->object_count++] = object;
    }
}

/* Returns false if the sample has lost its last label, and needs one. */
static bool relabel_sample(whet_dataset *dataset, wh_sample *sample, const int32_t *becomes)
{
    uint32_t count = sample->label_count;
    sample->label_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        int32_t *labels = dataset->labels.items + sample->first_label;
        int32_t label = becomes[labels[i]];
        bool wanted = label != DROPPED;
        for (uint32_t j = 0; j < sample->label_count; j++)
            wanted &= labels[j] != label;
        if (wanted)
            labels[sample->label_count++] = label;
    }
    relabel_objects(dataset, sample, becomes);
    return count == 0 || sample->label_count > 0 || wh_task_of(dataset->task)->boxes;
}

static void relabel(whet_dataset *dataset, const int32_t *becomes)
{
    for (int split = 0; split < WH_SPLITS; split++) {
        wh_sample_list *samples = &dataset->splits[split];
        size_t kept = 0;
        for (size_t i = 0; i < samples->count; i++)
            if (relabel_sample(dataset, &samples->items[i], becomes))
                samples->items[kept++] = samples->items[i];
        samples->count = kept;
    }
}

/* Keeps the classes that one of the `wanted` splits has, and names those that another had. */
static whet_status keep_classes(whet_dataset *dataset, int wanted, wh_name_list *lost)
{
    const uint8_t *splits = find_splits(dataset);
    int32_t *becomes = wh_pool_allocate(&dataset->pool, dataset->classes.count, sizeof *becomes);
    if (!splits || !becomes)
        return WHET_OUT_OF_MEMORY;
    size_t kept = 0;
    for (size_t i = 0; i < dataset->classes.count; i++) {
        becomes[i] = splits[i] & wanted ? (int32_t)kept : DROPPED;
        if (becomes[i] != DROPPED)
            dataset->classes.items[kept++] = dataset->classes.items[i];
        else if (splits[i])
            wh_list_name(lost, dataset->classes.items[i]);
    }
    dataset->classes.count = kept;
    relabel(dataset, becomes);
    return WHET_OK;
}

whet_status wh_drop_empty_classes(whet_dataset *dataset)
{
    return keep_classes(dataset, ALL_SPLITS, &(wh_name_list){0});
}

/* Each class joins the first of its name. Short names that one split has in two cases stay apart.
 */
static whet_status join_spellings(whet_dataset *dataset, json_t *firsts, bool any_case)
{
    const char *const *names = dataset->classes.items;
    const uint8_t *splits = find_splits(dataset);
    int32_t *becomes = wh_pool_allocate(&dataset->pool, dataset->classes.count, sizeof *becomes);
    if (!splits || !becomes)
        return WHET_OUT_OF_MEMORY;
    wh_name_list joined = {0};
    for (size_t i = 0; i < dataset->classes.count; i++) {
        char *key = wh_fold_name(names[i], any_case);
        if (key && !json_object_get(firsts, key))
            json_object_set_new(firsts, key, json_integer((json_int_t)i));
        const json_t *first = json_object_get(firsts, key);
        free(key);
        if (!first)
            return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
        becomes[i] = (int32_t)json_integer_value(first);
        if (any_case && wh_case_matters(names[i]) && (splits[i] & splits[becomes[i]]))
            becomes[i] = (int32_t)i;
        char pair[160];
        snprintf(pair, sizeof pair, "'%.64s' as '%.64s'", names[i], names[becomes[i]]);
        if ((size_t)becomes[i] != i && splits[i])
            wh_list_name(&joined, pair);
    }
    if (joined.count == 0)
        return WHET_OK;
    relabel(dataset, becomes);
    return any_case ? wh_warn(dataset,
                              "names that differ only in letter case are one class: %s; rename "
                              "them if they are not",
                              joined.text)
                    : wh_note(dataset, "names in two Unicode forms are one class: %s", joined.text);
}

typedef struct ranked {
    const char *name;
    size_t digits; /* 0 unless every name is a number */
    int32_t was;
} ranked;

static int by_rank(const void *left, const void *right)
{
    const ranked *a = left;
    const ranked *b = right;
    return a->digits != b->digits ? (a->digits > b->digits) - (a->digits < b->digits)
                                  : strcmp(a->name, b->name);
}

static whet_status sort_classes(whet_dataset *dataset)
{
    size_t count = dataset->classes.count;
    const char **names = dataset->classes.items;
    ranked *order = wh_pool_allocate(&dataset->pool, count, sizeof *order);
    int32_t *becomes = wh_pool_allocate(&dataset->pool, count, sizeof *becomes);
    if (!order || !becomes)
        return WHET_OUT_OF_MEMORY;
    bool numbers = true;
    for (size_t i = 0; i < count; i++)
        numbers &= strspn(names[i], "0123456789") == strlen(names[i]);
    for (size_t i = 0; i < count; i++)
        order[i] = (ranked){names[i], numbers ? strlen(names[i]) : 0, (int32_t)i};
    qsort(order, count, sizeof *order, by_rank);
    for (size_t i = 0; i < count; i++) {
        names[i] = order[i].name;
        becomes[order[i].was] = (int32_t)i;
    }
    relabel(dataset, becomes);
    return WHET_OK;
}

whet_status wh_settle_classes(whet_dataset *dataset)
{
    for (int any_case = 0; any_case < 2; any_case++) {
        json_t *firsts = json_object();
        whet_status status = join_spellings(dataset, firsts, any_case);
        json_decref(firsts);
        WH_TRY(status);
    }
    bool only_test = wh_sample_count(dataset) == dataset->splits[WHET_SPLIT_TEST].count;
    wh_name_list lost = {0};
    WH_TRY(keep_classes(dataset, only_test ? ALL_SPLITS : ALL_SPLITS & ~TEST_SPLIT, &lost));
    if (lost.count)
        WH_TRY(wh_warn(dataset, "only the test split has these classes, which are left out: %s",
                       lost.text));
    return sort_classes(dataset);
}
