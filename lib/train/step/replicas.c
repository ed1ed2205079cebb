/* A trainer with several replicas: making sure that they agree, and sharing a batch among them. */
#include "train/options/recipe.h"
#include "train/step/trainer.h"

#include <stdio.h>

/* Devices that round differently would drift apart, so this often they take the first's state. */
enum { UPDATES_BETWEEN_BROADCASTS = 100 };

static uint64_t hash_model(const whet_model *model)
{
    uint64_t key = model->task;
    for (size_t i = 0; i < model->graph->nodes.count; i++) {
        const wh_node *node = model->graph->nodes.items[i];
        key = wh_hash_text(wh_hash_text(key, node->name), node->op->name);
    }
    for (size_t i = 0; i < model->graph->weights.count; i++) {
        const wh_blob *blob = wh_model_blob(model, model->graph->weights.items[i]);
        key = wh_hash(key, blob->data, wh_bytes(blob->dtype, &blob->shape));
    }
    for (size_t i = 0; i < model->class_count; i++)
        key = wh_hash_text(key, model->classes[i]);
    const whet_preprocessing *p = &model->preprocessing;
    double settings[] = {p->width,    p->height,  p->fit,     p->filter,  p->crop_fraction,
                         p->channels, p->mean[0], p->mean[1], p->mean[2], p->std[0],
                         p->std[1],   p->std[2],  p->padding};
    return wh_hash(key, settings, sizeof settings);
}

static whet_status fill_team(whet_team *team, const whet_model *model, whet_trainer_options options)
{
    team->free_replica = wh_replica_free;
    for (int i = 0; i < team->size; i++) {
        wh_member *member = &team->members[i];
        whet_trainer *replica;
        /* The first replica's copy cannot change while the others are made from it. */
        WH_TRY(wh_replica_create(
            &replica, i ? ((whet_trainer *)team->members[0].replica)->model : model, member->device,
            &options, member->link.any_plain ? WHET_LAYOUT_PLAIN : member->device->info.layout));
        member->replica = replica;
        replica->member = member;
        replica->chunk_floats = WH_PIECE_FLOATS;
        replica->executor.lowering.sync_batch_norm = options.sync_batch_norm;
        wh_link_attach(&member->link, &replica->executor);
        options.stream = NULL;
    }
    const whet_trainer *first = team->members[0].replica;
    if (team->size > 1)
        return WHET_OK;
    WH_TRY(wh_peers_agree(team->members[0].peers, "the model, its weights or its preprocessing",
                          hash_model(first->model)));
    return wh_recipe_agree(team->members[0].peers, &(wh_recipe){.trainer = first->options});
}

whet_status wh_replicas_create(whet_trainer **out, const whet_model *model, whet_device *device,
                               const whet_trainer_options *options)
{
    whet_team *team;
    WH_TRY(whet_team_create(&team, device));
    whet_status status = wh_peers_settle(&device->peers, fill_team(team, model, *options));
    if (status != WHET_OK) {
        char reason[WH_MESSAGE_SIZE];
        snprintf(reason, sizeof reason, "%s", whet_last_error());
        whet_team_free(team);
        return WH_FAIL(status, "%s", reason);
    }
    *out = team->members[0].replica;
    (*out)->team = team;
    return WHET_OK;
}

static whet_status run_order(wh_member *member)
{
    static const char *const purposes[] = {"", "accumulating", "an update", "a step"};
    whet_trainer *replica = member->replica;
    const wh_order *order = &replica->order;
    wh_peers *peers = member->peers;
    WH_TRY(wh_peers_meet(peers, purposes[order->accumulate + 2 * order->update],
                         order->accumulate && !order->absent ? wh_samples_in(&replica->feed) : 0));
    size_t before = 0;
    size_t all = 0;
    for (int rank = 0; rank < peers->calls.ranks; rank++) {
        before += rank < peers->calls.rank ? peers->values[rank] : 0;
        all += peers->values[rank];
    }
    WH_REQUIRE(all > 0 || !order->accumulate, "every replica's shard is empty");
    WH_TRY(wh_replica_run(replica, before, all));
    if (!order->update || !member->link.unlike || replica->updates % UPDATES_BETWEEN_BROADCASTS)
        return WHET_OK;
    return wh_link_broadcast(&member->link, &replica->executor, replica->state,
                             replica->state_size / sizeof(float));
}

/* An input without the batch's first axis goes whole to every replica. */
static whet_status split_feed(whet_trainer *trainer)
{
    const wh_feed *whole = &trainer->feed;
    int count = wh_local_replicas(trainer);
    int64_t samples = (int64_t)wh_samples_in(whole);
    for (int i = count - 1; i >= 0; i--) {
        whet_trainer *replica = wh_replica(trainer, i);
        replica->order.absent = i >= samples;
        replica->feed.count = whole->count;
        replica->feed.is_pixels = whole->is_pixels;
        for (size_t j = 0; j < whole->count; j++) {
            whet_tensor part = whole->tensors[j];
            if (part.memory == WHET_MEMORY_DEVICE && trainer->executor.device->info.host_memory)
                part.memory = WHET_MEMORY_HOST;
            WH_REQUIRE(part.memory == WHET_MEMORY_HOST ||
                           !replica->executor.device->info.host_memory,
                       "a batch for a CPU and a GPU together must be in host memory");
            if (part.memory == WHET_MEMORY_DEVICE && i == count - 1)
                WH_TRY(wh_executor_wait(&trainer->executor));
            if (part.rank > 0 && part.shape[0] == samples)
                part = wh_shard_of(&part, replica->order.absent ? (int)samples - 1 : i, count);
            if (replica->order.absent)
                part.data = NULL;
            replica->feed.tensors[j] = part;
        }
    }
    return WHET_OK;
}

whet_status wh_replicas_run(whet_trainer *trainer, wh_order order)
{
    WH_TRY(wh_team_check(trainer->team));
    for (int i = 0; i < wh_local_replicas(trainer); i++)
        wh_replica(trainer, i)->order = order;
    if (order.accumulate && wh_local_replicas(trainer) > 1)
        WH_TRY(split_feed(trainer));
    return wh_team_run(trainer->team, run_order);
}
