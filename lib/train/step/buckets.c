/* Decides which weights are frozen, and lays the others out in flat buckets. */
#include "model/adapt/adapters.h"
#include "train/step/trainer.h"

static bool is_named_by(const whet_model *model, const whet_value *weight, const char *pattern,
                        size_t length)
{
    if (length == strlen("backbone") && strncmp(pattern, "backbone", length) == 0 &&
        wh_has_head(model))
        return !wh_is_in_head(model, weight);
    return strncmp(weight->name, pattern, length) == 0 &&
           (weight->name[length] == '\0' || weight->name[length] == '.');
}

static whet_status freeze_named(whet_trainer *trainer, const char *list)
{
    const whet_graph *graph = trainer->model->graph;
    for (const char *pattern = list + strspn(list, ", "); *pattern;
         pattern += strspn(pattern, ", ")) {
        size_t length = strcspn(pattern, ", ");
        bool found = false;
        for (size_t i = 0; i < graph->weights.count; i++) {
            if (is_named_by(trainer->model, graph->weights.items[i], pattern, length)) {
                trainer->places[i].bucket = WH_FROZEN;
                found = true;
            }
        }
        WH_REQUIRE(found,
                   "cannot freeze '%.*s': no layer or tensor has that name; use 'backbone', or "
                   "names that 'whet info' lists",
                   (int)length, pattern);
        pattern += length;
    }
    return WHET_OK;
}

/* Statistics that moved under a frozen scale would change the layer all the same. A built-in
 * network freezes a layer for good by giving it a buffer as its scale. */
static void freeze_statistics(whet_trainer *trainer)
{
    const wh_node_list *nodes = &trainer->model->graph->nodes;
    for (size_t i = 0; i < nodes->count; i++) {
        const wh_node *node = nodes->items[i];
        const whet_value *scale = node->op == &wh_op_batch_norm ? node->in[1] : NULL;
        bool is_frozen =
            scale && (scale->kind == WH_PARAMETER ? trainer->places[scale->slot].bucket == WH_FROZEN
                                                  : trainer->model->architecture != NULL);
        for (int j = 1; is_frozen && j < node->in_count; j++)
            if (node->in[j]->kind == WH_BUFFER)
                trainer->places[node->in[j]->slot].bucket = WH_FROZEN;
    }
}

static int bucket_for(const whet_trainer *trainer, const whet_value *weight)
{
    if (trainer->model->adapter_rank && !wh_is_adapter(weight->name) &&
        !wh_is_in_head(trainer->model, weight))
        return WH_FROZEN;
    if (weight->kind == WH_BUFFER)
        return WH_BUFFER_BUCKET;
    bool decays = weight->shape.rank > 1 || trainer->options.decay_vectors;
    return (decays ? WH_BUCKET_DECAYS : 0) |
           (wh_is_in_head(trainer->model, weight) ? WH_BUCKET_HEAD : 0);
}

whet_status wh_place_weights(whet_trainer *trainer, const char *freeze)
{
    const wh_value_list *weights = &trainer->model->graph->weights;
    WH_NEW(trainer->places, weights->count);
    for (size_t i = 0; i < weights->count; i++)
        trainer->places[i].bucket = bucket_for(trainer, weights->items[i]);
    WH_TRY(freeze_named(trainer, freeze ? freeze : ""));
    freeze_statistics(trainer);
    size_t offset = 0;
    for (int bucket = 0; bucket < WH_BUCKETS; bucket++) {
        for (size_t i = 0; i < weights->count; i++) {
            if (trainer->places[i].bucket == bucket) {
                trainer->places[i].offset = offset;
                offset += wh_align(wh_bytes(WHET_F32, &weights->items[i]->shape)) / sizeof(float);
            }
        }
        trainer->bucket_starts[bucket + 1] = offset;
    }
    WH_REQUIRE(trainer->bucket_starts[WH_PARAMETER_BUCKETS] > 0,
               "there is nothing to train: the model has no parameter that is not frozen");
    return WHET_OK;
}
