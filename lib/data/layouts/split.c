/* Holds out a seeded, stratified validation split. */
#include "data/layouts/split.h"

#include "core/random.h"
#include "tasks/anomaly.h"

#include <math.h>

/* The samples of one class, or for other tasks all, from which a share is still to be taken. */
typedef struct stratum {
    size_t left;
    size_t wanted;
    uint64_t key;
} stratum;

static size_t stratum_of(const whet_dataset *dataset, const wh_sample *sample)
{
    return wh_task_of(dataset->task)->one_label ? (size_t)wh_labels_of(dataset, sample)[0] : 0;
}

/* Knuth's selection sampling: each sample is taken with the odds `wanted` in `left`. */
whet_status wh_hold_out(whet_dataset *dataset, double fraction, uint64_t seed)
{
    wh_sample_list *all = &dataset->splits[WHET_SPLIT_TRAIN];
    stratum *strata = wh_pool_allocate(&dataset->pool, dataset->classes.count, sizeof *strata);
    if (!strata)
        return WHET_OUT_OF_MEMORY;
    for (size_t i = 0; i < all->count; i++)
        strata[stratum_of(dataset, &all->items[i])].left++;
    for (size_t i = 0; i < dataset->classes.count; i++) {
        strata[i].key = wh_hash_text(seed, dataset->classes.items[i]);
        strata[i].wanted = (size_t)lround(fraction * (double)strata[i].left);
        if (fraction < 1)
            strata[i].wanted = WH_MIN(strata[i].wanted, strata[i].left - 1);
    }
    size_t kept = 0;
    for (size_t i = 0; i < all->count; i++) {
        stratum *own = &strata[stratum_of(dataset, &all->items[i])];
        if (wh_mix(own->key, own->left) % own->left >= own->wanted)
            all->items[kept++] = all->items[i];
        else if (WH_PUSH(dataset->splits[WHET_SPLIT_VALIDATION], all->items[i]))
            own->wanted--;
        else
            return WHET_OUT_OF_MEMORY;
        own->left--;
    }
    dataset->held_out = kept < all->count;
    all->count = kept;
    return WHET_OK;
}

whet_status wh_hold_out_good(whet_dataset *dataset, double fraction, uint64_t seed)
{
    wh_sample_list *training = &dataset->splits[WHET_SPLIT_TRAIN];
    wh_sample_list *validation = &dataset->splits[WHET_SPLIT_VALIDATION];
    bool has_good = false;
    for (size_t i = 0; i < validation->count; i++)
        has_good |= stratum_of(dataset, &validation->items[i]) == WH_GOOD;
    size_t kept = 0;
    for (size_t i = 0; i < training->count; i++) {
        if (stratum_of(dataset, &training->items[i]) == WH_GOOD || (!has_good && fraction == 0))
            training->items[kept++] = training->items[i];
        else if (!WH_PUSH(*validation, training->items[i]))
            return WHET_OUT_OF_MEMORY;
    }
    training->count = kept;
    return has_good ? WHET_OK : wh_hold_out(dataset, fraction, seed);
}
