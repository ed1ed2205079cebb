/* The latest batch's logits, for a caller who asks. Few do, so a step keeps a segmenter's logits
 * from before they are upsampled, with the tables that do so. */
#include "ops/ops.h"
#include "ops/sampling/resample.h"
#include "train/step/trainer.h"

static const char *const part_names[] = {"logits", "down", "across"};

enum { PARTS = WH_COUNT(part_names) };

void wh_keep_logits(whet_graph *graph, whet_value *logits)
{
    if (!wh_is_upsampled(logits)) {
        whet_graph_output(graph, part_names[0], logits);
        return;
    }
    for (int i = 0; i < PARTS; i++)
        whet_graph_output(graph, part_names[i], logits->producer->in[i]);
}

static whet_graph *upsampling_graph(wh_executor *executor, const whet_tensor *parts)
{
    whet_graph *graph = wh_executor_graph(executor);
    whet_value *in[PARTS];
    for (int i = 0; i < PARTS; i++)
        in[i] = wh_input_like(graph, &parts[i]);
    whet_graph_output(graph, "logits", WH_APPLY(graph, &wh_op_resample, NULL, in[0], in[1], in[2]));
    return graph;
}

static whet_status read_logits(whet_trainer *replica, whet_tensor *logits)
{
    wh_executor *executor = &replica->executor;
    if (replica->latest->graph->outputs.count < PARTS)
        return wh_program_output(replica->latest, 0, WHET_MEMORY_HOST, logits);
    whet_tensor parts[PARTS];
    for (size_t i = 0; i < PARTS; i++)
        WH_TRY(wh_program_output(replica->latest, i, WHET_MEMORY_DEVICE, &parts[i]));
    wh_program *program = wh_executor_find(executor, WH_LOGITS_TAG, parts, PARTS);
    whet_status status = program ? WHET_OK
                                 : wh_executor_compile(executor, upsampling_graph(executor, parts),
                                                       WH_LOGITS_TAG, &program);
    if (status != WHET_OK) {
        /* A failure may have freed every program. */
        replica->latest = NULL;
        return status;
    }
    WH_TRY(wh_program_feed(program, parts));
    WH_TRY(wh_program_run(program, NULL));
    return wh_program_output(program, 0, WHET_MEMORY_HOST, logits);
}

static whet_status join_replicas(whet_trainer *trainer, whet_tensor *logits)
{
    wh_shape shape = wh_tensor_shape(logits);
    WH_REQUIRE(shape.rank > 0, "the first output has no axis of samples to join the replicas' on");
    size_t row = (size_t)wh_shape_span(&shape, 1, shape.rank) * wh_dtype_size(logits->dtype);
    size_t rows = 0;
    WH_TRY(wh_scratch_reserve(&trainer->logits, (size_t)wh_local_replicas(trainer) *
                                                    wh_bytes(logits->dtype, &shape)));
    for (int i = 0; i < wh_local_replicas(trainer) && wh_replica(trainer, i)->latest; i++) {
        whet_tensor part = *logits;
        if (i > 0)
            WH_TRY(read_logits(wh_replica(trainer, i), &part));
        WH_REQUIRE(part.shape[0] <= shape.dim[0] &&
                       memcmp(part.shape + 1, shape.dim + 1,
                              (size_t)(shape.rank - 1) * sizeof *shape.dim) == 0,
                   "the first output's first axis is not that of the samples");
        memcpy((char *)trainer->logits.data + rows * row, part.data, (size_t)part.shape[0] * row);
        rows += (size_t)part.shape[0];
    }
    logits->data = trainer->logits.data;
    logits->shape[0] = (int64_t)rows;
    return WHET_OK;
}

whet_status whet_trainer_logits(whet_trainer *trainer, whet_tensor *logits)
{
    WH_NOT_NULL(trainer);
    WH_NOT_NULL(logits);
    WH_TRY(wh_trainer_check(trainer));
    WH_REQUIRE(trainer->latest, "there are no logits until a batch has run");
    WH_TRY(read_logits(trainer, logits));
    return wh_local_replicas(trainer) > 1 ? join_replicas(trainer, logits) : WHET_OK;
}
