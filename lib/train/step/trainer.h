/* A trainer: its state on the device, and the two programs that change it. */
#ifndef WH_TRAIN_TRAINER_H
#define WH_TRAIN_TRAINER_H

#include "core/random.h"
#include "model/predict/feed.h"
#include "parallel/team.h"

#include <whet/trainer.h>

/* The numbers that a step reads and writes on the device. Counts in f32 are exact to 2^24. */
typedef struct wh_scalars {
    float rate;
    float loss_scale;
    float steps;        /* updates that were applied */
    float steady_steps; /* since the loss scale last changed */
    float skips;        /* updates skipped in a row */
    float weight;       /* of what has been accumulated since the last update */
    float loss_sum;
    float last_loss;
    float gradient_norm;
    float period_weight; /* over the applied updates since wh_trainer_start_period */
    float period_loss_sum;
    float draws[WH_DRAW_FLOATS];
} wh_scalars;

/* Parameters that the optimizer treats alike lie together, so that one kernel updates them all. */
enum {
    WH_BUCKET_DECAYS = 1,
    WH_BUCKET_HEAD = 2,
    WH_PARAMETER_BUCKETS = 4,
    WH_BUFFER_BUCKET = 4,
    WH_BUCKETS = 5,
    WH_FROZEN = -1
};

/* A plane is a flat f32 array with one element for each trained weight, bucket after bucket. The
 * device holds the planes one after another. */
typedef enum wh_plane { WH_PLANE_WEIGHTS, WH_PLANE_GRADIENTS, WH_PLANE_MOMENTS } wh_plane;

typedef struct wh_weight_place {
    int bucket;
    size_t offset; /* floats into each plane */
} wh_weight_place;

/* What a replica is to do next with the batch in its feed. */
typedef struct wh_order {
    bool accumulate;
    bool update;
    bool absent; /* its shard is empty, and the feed only describes one sample */
    int64_t ignore_label;
} wh_order;

struct whet_trainer {
    whet_model *model;            /* a private copy. Only its frozen weights are current */
    whet_trainer_options options; /* with the defaults worked out, and lists in the model's pool */
    wh_executor executor;
    wh_feed feed;
    whet_layout layout; /* of convolution weights: the device's, unless replicas' devices differ */
    wh_weight_place *places; /* by slot */
    size_t bucket_starts[WH_BUCKETS + 1];
    void *state; /* wh_scalars, then the planes */
    size_t state_size;
    bool draws;         /* the model has dropout */
    uint64_t updates;   /* applied or skipped */
    size_t samples;     /* accumulated since the last update */
    wh_program *latest; /* the accumulate program that ran last, or NULL */

    /* With several replicas, the caller's handle is the first, and the team owns them all. */
    whet_team *team;
    wh_member *member;
    wh_order order;
    size_t chunk_floats; /* gradients travel once about this many are complete */

    wh_scratch logits;
};

static inline int wh_local_replicas(const whet_trainer *trainer)
{
    return trainer->team ? trainer->team->size : 1;
}

static inline whet_trainer *wh_replica(whet_trainer *trainer, int index)
{
    return index ? trainer->team->members[index].replica : trainer;
}

/* An error once a replica has failed: one that stalled may still be at work on the others' state.
 */
static inline whet_status wh_trainer_check(const whet_trainer *trainer)
{
    return trainer->team ? wh_team_check(trainer->team) : wh_refuse_if_forked();
}

static inline bool wh_scales_loss(const whet_trainer *trainer)
{
    return trainer->executor.precision == WHET_PRECISION_FP16 ||
           (trainer->member && trainer->member->link.any_fp16);
}

/* One replica. The options must have been settled. */
whet_status wh_replica_create(whet_trainer **out, const whet_model *model, whet_device *device,
                              const whet_trainer_options *options, whet_layout layout);
void wh_replica_free(void *replica);
/* Carries out its order. `before` and `all` count the samples of the earlier replicas, and of all.
 */
whet_status wh_replica_run(whet_trainer *trainer, size_t before, size_t all);

/* In replicas.c. */
whet_status wh_replicas_create(whet_trainer **out, const whet_model *model, whet_device *device,
                               const whet_trainer_options *options);
/* Splits the first replica's feed, and gives every replica the order. */
whet_status wh_replicas_run(whet_trainer *trainer, wh_order order);

/* The tags of its programs. Those that accumulate have odd ones. */
enum { WH_UPDATE_TAG = 0, WH_LOGITS_TAG = 2 };

/* In logits.c: adds the outputs that whet_trainer_logits reads. */
void wh_keep_logits(whet_graph *graph, whet_value *logits);

/* In buckets.c: decides what is frozen, and fills `places` and `bucket_starts`. */
whet_status wh_place_weights(whet_trainer *trainer, const char *freeze);

/* The optimizer's moments start at WH_PLANE_MOMENTS. Any average of the weights comes next. */
static inline int wh_average_plane(const whet_trainer *trainer)
{
    return WH_PLANE_MOMENTS + (trainer->options.optimizer == WHET_OPTIMIZER_SGD ? 1 : 2);
}

static inline int wh_plane_count(const whet_trainer *trainer)
{
    return wh_average_plane(trainer) + (trainer->options.ema_decay > 0);
}

static inline bool wh_is_frozen(const whet_trainer *trainer, const whet_value *weight)
{
    return trainer->places[weight->slot].bucket == WH_FROZEN;
}

static inline float *wh_plane_address(const whet_trainer *trainer, int plane, size_t offset)
{
    return (float *)trainer->state + wh_align(sizeof(wh_scalars)) / sizeof(float) +
           (size_t)plane * trainer->bucket_starts[WH_BUCKETS] + offset;
}

/* Convolution weights are kept in the device's layout, so that no step transposes them. */
static inline whet_layout wh_weight_layout(const whet_trainer *trainer, const whet_value *weight)
{
    return weight->shape.rank == 4 ? trainer->layout : WHET_LAYOUT_PLAIN;
}

#define WH_SCALAR_ADDRESS(trainer, field) (&((wh_scalars *)(trainer)->state)->field)

/* In step_graphs.c. The accumulate graph is for the trainer's feed and order. */
whet_graph *wh_accumulate_graph(whet_trainer *trainer);
/* The shape of one image's features, if training changes nothing that goes into them; else it has
 * no axes. */
whet_status wh_fixed_features(wh_shape *shape, whet_trainer *trainer);
whet_graph *wh_update_graph(whet_trainer *trainer);

/* Adds the targets to the feed and accumulates it; then updates too, if asked. */
whet_status wh_trainer_run_feed(whet_trainer *trainer, const wh_targets *targets,
                                int64_t ignore_label, bool update);

/* The same for a process whose shard is empty. The batch and the targets only describe what it
 * would hold, and the batch's own targets are not read. */
whet_status wh_trainer_run_empty(whet_trainer *trainer, const whet_batch *batch,
                                 const wh_targets *targets, bool update);

static inline size_t wh_samples_in(const wh_feed *feed)
{
    return feed->count > 0 && feed->tensors[0].rank > 0 ? (size_t)feed->tensors[0].shape[0] : 1;
}

/* Waits for the device. The weight and loss since the last update are those of this process. */
whet_status wh_trainer_scalars(whet_trainer *trainer, wh_scalars *scalars);
whet_status wh_trainer_start_period(whet_trainer *trainer);

/* In weights.c: one weight's part of a plane, in plain layout. */
whet_status wh_plane_write(whet_trainer *trainer, int plane, const whet_value *weight,
                           const float *plain);
whet_status wh_plane_read(whet_trainer *trainer, int plane, const whet_value *weight, float *plain);

/* Sets one replica's weight, and any average of it. */
whet_status wh_replica_write(whet_trainer *trainer, const whet_value *weight, const float *values);

/* A model with the weights of one plane. */
whet_status wh_plane_snapshot(whet_model **out, whet_trainer *trainer, int plane);

/* In divergence.c. Each gives WHET_DIVERGED, with the cause, unless training can go on. */
whet_status wh_check_skips(whet_trainer *trainer, const wh_scalars *now);
whet_status wh_check_weights(const whet_trainer *trainer, const whet_model *model);
/* For skips that the caller has found to be too many. */
whet_status wh_explain_skips(whet_trainer *trainer);

#endif
