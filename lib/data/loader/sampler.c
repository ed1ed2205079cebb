/* Shuffling, and balanced sampling. There each image belongs to the group of its rarest class, or
 * to that of images without one, and each group gets an equal share of the epoch. Within a group no
 * image is drawn again before all have been. */
#include "data/loader/sampler.h"

typedef struct wh_sample_group {
    size_t size;
    size_t share; /* of this epoch */
    size_t seen;
} wh_sample_group;

static const wh_sample_list *samples_of(const wh_sampler *sampler)
{
    return &sampler->plan->data->splits[sampler->plan->split];
}

static void form_groups(wh_sampler *sampler)
{
    const whet_dataset *data = sampler->plan->data;
    const wh_sample_list *samples = samples_of(sampler);
    wh_sample_group *groups = sampler->groups;
    /* Until the first epoch, `seen` counts the images that have each class. */
    for (size_t i = 0; i < samples->count; i++)
        for (uint32_t j = 0; j < samples->items[i].label_count; j++)
            groups[wh_labels_of(data, &samples->items[i])[j]].seen++;
    groups[data->classes.count].seen = SIZE_MAX;
    for (size_t i = 0; i < samples->count; i++) {
        uint32_t rarest = (uint32_t)data->classes.count;
        for (uint32_t j = 0; j < samples->items[i].label_count; j++) {
            uint32_t label = (uint32_t)wh_labels_of(data, &samples->items[i])[j];
            if (groups[label].seen < groups[rarest].seen ||
                (groups[label].seen == groups[rarest].seen && label < rarest))
                rarest = label;
        }
        sampler->group_of[i] = rarest;
        sampler->group_count += groups[rarest].size++ == 0;
    }
}

whet_status wh_sampler_open(wh_sampler *sampler, const wh_loader_plan *plan)
{
    *sampler = (wh_sampler){.plan = plan, .epoch = SIZE_MAX};
    WH_NEW(sampler->order, wh_epoch_size(plan));
    if (!plan->balanced)
        return WHET_OK;
    WH_NEW(sampler->shuffled, samples_of(sampler)->count);
    WH_NEW(sampler->group_of, samples_of(sampler)->count);
    WH_NEW(sampler->groups, plan->data->classes.count + 1);
    form_groups(sampler);
    return WHET_OK;
}

void wh_sampler_release(wh_sampler *sampler)
{
    free(sampler->order);
    free(sampler->shuffled);
    free(sampler->group_of);
    free(sampler->groups);
}

/* The part of `total` that the one at `place` gets, of `count` that share it evenly. */
static size_t part_of(size_t total, size_t place, size_t count)
{
    return total / count + (place % count < total % count);
}

static void draw_balanced(const wh_sampler *sampler, uint64_t key)
{
    size_t count = samples_of(sampler)->count;
    /* What is left over goes to other groups in each epoch. */
    for (size_t i = 0, place = sampler->epoch; i <= sampler->plan->data->classes.count; i++) {
        wh_sample_group *group = &sampler->groups[i];
        group->seen = 0;
        group->share =
            group->size ? part_of(wh_epoch_size(sampler->plan), place++, sampler->group_count) : 0;
    }
    wh_shuffle(wh_mix(key, count), sampler->shuffled, count);
    /* Each draw goes to a random place among those so far, as in wh_shuffle. */
    size_t *drawn = sampler->order;
    size_t made = 0;
    for (size_t i = 0; i < count; i++) {
        size_t sample = sampler->shuffled[i];
        wh_sample_group *group = &sampler->groups[sampler->group_of[sample]];
        size_t times = part_of(group->share, group->seen++, group->size);
        for (size_t repeat = 0; repeat < times; repeat++, made++) {
            size_t other = wh_mix(key, made) % (made + 1);
            drawn[made] = drawn[other];
            drawn[other] = sample + repeat * count;
        }
    }
}

size_t wh_sampler_draw(wh_sampler *sampler, size_t epoch, size_t place)
{
    if (!sampler->plan->shuffle)
        return place;
    if (sampler->epoch != epoch) {
        uint64_t key = wh_stream_key(sampler->plan->seed, WH_STREAM_ORDER, epoch);
        sampler->epoch = epoch;
        if (sampler->plan->balanced)
            draw_balanced(sampler, key);
        else
            wh_shuffle(key, sampler->order, wh_epoch_size(sampler->plan));
    }
    return sampler->order[place];
}
