/* Times each launch of a step alone, and sets it against what the device could do at best. */
#include "train/profile.h"

#include "core/json.h"
#include "core/os/clock.h"
#include "core/random.h"
#include "ops/ops.h"

#include <stdlib.h>

enum { MOST_REPEATS = 10, COPIED_FLOATS = 1 << 26 };

static whet_status time_launch(wh_executor *executor, const wh_launch *launch, double *seconds)
{
    wh_launch_context context = {executor->queue, 0, launch->addresses, launch->workspace};
    double start = wh_seconds();
    WH_TRY(wh_launch_now(executor, launch));
    /* Many in a row hide the time that the host takes to start one and to see it end. */
    int repeats = (int)fmax(1, fmin(MOST_REPEATS, 0.01 / (wh_seconds() - start)));
    start = wh_seconds();
    for (int i = 0; i < repeats; i++)
        WH_TRY(launch->kernel->run(launch->kernel, &context));
    WH_TRY(wh_executor_wait(executor));
    *seconds = (wh_seconds() - start) / repeats;
    return WHET_OK;
}

/* Each operand once. */
static double count_bytes(const wh_group *group)
{
    double total = 0;
    for (int i = 0; i < group->in_count + group->out_count; i++) {
        const whet_value *value = wh_group_operand(group, i);
        double bytes = (double)wh_dtype_size(value->dtype);
        for (int axis = 0; axis < value->shape.rank; axis++)
            bytes *= value->strides[axis] ? (double)value->shape.dim[axis] : 1;
        total += bytes;
    }
    return total;
}

/* Those of convolutions and matrix products: two for each multiply-add. */
static double count_operations(const wh_group *group)
{
    const wh_node *node = group->nodes[0];
    const wh_shape *out = &node->out[0]->shape;
    if (node->op->code == WH_OP_MATMUL)
        return 2 * (double)wh_shape_count(&node->in[0]->shape) * (double)out->dim[out->rank - 1];
    if (node->op->code == WH_OP_ATTENTION_FORWARD)
        return 4 * (double)wh_shape_count(out) * (double)out->dim[1];
    if (node->op->code == WH_OP_ATTENTION_BACKWARD)
        return 10 * (double)wh_shape_count(&node->in[3]->shape) * (double)node->in[3]->shape.dim[1];
    return wh_is_conv(wh_opcode_of(group)) ? 2 * wh_conv_work(wh_producer(group)) : 0;
}

static whet_status raise_ceilings(void *user, wh_executor *executor, const wh_launch *launch)
{
    wh_profile *profile = user;
    double seconds;
    WH_TRY(time_launch(executor, launch, &seconds));
    profile->operations_per_s =
        fmax(profile->operations_per_s, count_operations(launch->group) / seconds);
    /* Anything smaller might stay in a cache. */
    if (count_bytes(launch->group) >= 8.0 * COPIED_FLOATS)
        profile->bytes_per_s = fmax(profile->bytes_per_s, count_bytes(launch->group) / seconds);
    return WHET_OK;
}

static whet_status run_probes(wh_executor *executor, float *noise)
{
    int64_t side = executor->device->info.host_memory ? 1024 : 4096;
    for (int64_t i = 0; i < side * side; i++)
        noise[i] = (float)wh_uniform(0, (uint64_t)i) - 0.5F;
    whet_tensor inputs[] = {wh_tensor_over(noise, WHET_F32, &WH_SHAPE(side, side)),
                            wh_tensor_over(NULL, WHET_F32, &WH_SHAPE(COPIED_FLOATS))};
    /* A GPU's vendor has the fastest matmul of this size. */
    executor->tuning = (wh_tuning){.untuned = true};
    whet_graph *graph = wh_executor_graph(executor);
    whet_value *matrix = wh_input_like(graph, &inputs[0]);
    whet_graph_output(graph, "product", whet_op_linear(graph, matrix, matrix, NULL));
    whet_graph_output(graph, "copy", wh_input_like(graph, &inputs[1]));
    wh_program *program;
    WH_TRY(wh_executor_compile(executor, graph, 0, &program));
    WH_TRY(wh_program_feed(program, inputs));
    WH_TRY(wh_program_run(program, NULL));
    return wh_program_run(program, NULL);
}

/* Whole numbers, since events that overlap by a rounding error are drawn one inside the other. */
static json_int_t microseconds(const wh_profile *profile)
{
    return (json_int_t)(1e6 * profile->elapsed_s);
}

static whet_status record(void *user, wh_executor *executor, const wh_launch *launch)
{
    wh_profile *profile = user;
    wh_launch alone = *launch;
    double seconds;
    alone.lane = 0;
    WH_TRY(time_launch(executor, &alone, &seconds));
    double bytes = count_bytes(launch->group);
    double operations = count_operations(launch->group);
    /* A multiplier takes four bytes in the place of one f32. */
    double rate = profile->operations_per_s;
    if (launch->group->nodes[0]->op->integer)
        rate *= executor->precision == WHET_PRECISION_F32 ? 4 : 2;
    double floor = fmax(bytes / profile->bytes_per_s, operations / rate);
    profile->floor_s += floor;
    json_int_t start = microseconds(profile);
    profile->elapsed_s += seconds;
    char name[256];
    wh_name_group(launch->group, name, sizeof name);
    json_t *figures = json_pack("{ss ss* sf sf sf sf}", "name", name, "kernel",
                                launch->kernel->algorithm, "ms", 1e3 * seconds, "bytes", bytes,
                                "operations", operations, "roofline", floor / seconds);
    wh_json_append(&profile->events,
                   json_pack("{ss ss ss sI sI si si sO}", "name", name, "cat",
                             launch->group->nodes[0]->op->name, "ph", "X", "ts", start, "dur",
                             microseconds(profile) - start, "pid", 1, "tid", 1, "args", figures));
    wh_json_append(&profile->kernels, figures);
    return WHET_OK;
}

whet_status wh_profile_start(wh_profile *profile, wh_executor *executor)
{
    wh_executor probe = {0};
    float *noise;
    WH_NEW(noise, (size_t)4096 * 4096);
    whet_status status = wh_executor_open(&probe, executor->device, false, NULL);
    probe.precision = executor->precision;
    probe.observer = raise_ceilings;
    probe.observer_user = profile;
    if (status == WHET_OK)
        status = run_probes(&probe, noise);
    wh_executor_close(&probe);
    free(noise);
    profile->kernels = json_array();
    profile->events = json_pack("[{ss ss si si s{ss}}]", "name", "thread_name", "ph", "M", "pid", 1,
                                "tid", 1, "args", "name", executor->device->name);
    executor->observer = record;
    executor->observer_user = profile;
    return status;
}
