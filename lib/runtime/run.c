/* Running a program: launch by launch the first time, and from its recording after that. */
#include "runtime/program.h"

typedef struct player {
    wh_executor *executor;
    wh_replay *replay; /* NULL: launch, and record nothing */
    bool capturing;
    int unjoined_mark; /* of the latest side launch, or WH_NO_LAUNCH */
    bool reported;     /* for the debug option */
} player;

static whet_status start_launch(const wh_executor *executor, const wh_launch *launch)
{
    wh_launch_context context = {executor->queue, launch->lane, launch->addresses,
                                 launch->workspace};
    whet_status status = launch->kernel->run(launch->kernel, &context);
    const wh_node *node = launch->group->nodes[0];
    return node->op->collective ? status : wh_in_context(status, node->name);
}

whet_status wh_launch_now(wh_executor *executor, const wh_launch *launch)
{
    WH_TRY(start_launch(executor, launch));
    return wh_in_context(wh_executor_wait(executor), launch->group->nodes[0]->name);
}

static whet_status join_lanes(player *play)
{
    int mark = play->unjoined_mark;
    play->unjoined_mark = WH_NO_LAUNCH;
    return mark == WH_NO_LAUNCH
               ? WHET_OK
               : play->executor->device->backend->await(play->executor->queue, 0, mark);
}

/* A host action may wait for a replica that needs the same GPU's lock. And a first run loads
 * kernels, which waits for the whole GPU with no deadline, so nothing may be left in flight. */
static whet_status act_unrecorded(wh_executor *executor, const wh_launch *launch)
{
    if (!executor->device->backend->capture_begin)
        return start_launch(executor, launch);
    wh_mutex_unlock(executor->device->lock);
    whet_status status = wh_launch_now(executor, launch);
    wh_mutex_lock(executor->device->lock);
    return status;
}

static whet_status end_segment(player *play, const wh_launch *host_action)
{
    const wh_backend *backend = play->executor->device->backend;
    WH_TRY(join_lanes(play));
    if (!play->replay)
        return host_action ? act_unrecorded(play->executor, host_action) : WHET_OK;
    if (!WH_PUSH(play->replay->segments, ((wh_segment){NULL, host_action})))
        return WHET_OUT_OF_MEMORY;
    if (!play->capturing)
        return WHET_OK;
    play->capturing = false;
    return backend->capture_end(
        play->executor->queue,
        &play->replay->segments.items[play->replay->segments.count - 1].recording);
}

static whet_status play_launch(player *play, const wh_program *program, int index)
{
    const wh_launch *launch = &program->launches[index];
    wh_executor *executor = play->executor;
    const wh_backend *backend = executor->device->backend;
    if (executor->observer)
        return executor->observer(executor->observer_user, executor, launch);
    if (launch->kernel->host_action)
        return end_segment(play, launch);
    if (executor->device->options.debug)
        return wh_debug_launch(program, launch, &play->reported);
    if (play->replay && !play->capturing) {
        WH_TRY(backend->capture_begin(executor->queue));
        play->capturing = true;
    }
    if (launch->waits_for != WH_NO_LAUNCH)
        WH_TRY(backend->await(executor->queue, launch->lane, launch->waits_for % WH_MARKS));
    WH_TRY(start_launch(executor, launch));
    if (launch->lane == 1)
        play->unjoined_mark = index % WH_MARKS;
    return launch->awaited ? backend->mark(executor->queue, launch->lane, index % WH_MARKS)
                           : WHET_OK;
}

static whet_status play_program(player *play, const wh_program *program)
{
    for (int i = 0; program && i < program->launch_count; i++)
        WH_TRY(play_launch(play, program, i));
    return join_lanes(play);
}

static whet_status play_both(player *play, const wh_program *program, const wh_program *then)
{
    WH_TRY(play_program(play, program));
    WH_TRY(play_program(play, then));
    return end_segment(play, NULL);
}

void wh_replay_forget(wh_program *program, wh_replay *replay)
{
    for (size_t i = 0; i < replay->segments.count; i++)
        if (replay->segments.items[i].recording)
            program->executor->device->backend->recording_free(replay->segments.items[i].recording);
    free(replay->segments.items);
    *replay = (wh_replay){0};
}

whet_status wh_replay_record(wh_program *program, wh_replay *replay, const wh_program *then)
{
    wh_replay_forget(program, replay);
    player play = {program->executor, replay, .unjoined_mark = WH_NO_LAUNCH};
    whet_status status = play_both(&play, program, then);
    if (play.capturing)
        program->executor->device->backend->capture_end(program->executor->queue, NULL);
    replay->ready = status == WHET_OK;
    replay->then = then;
    return status;
}

static whet_status run_replay(const wh_executor *executor, const wh_replay *replay)
{
    for (size_t i = 0; i < replay->segments.count; i++) {
        const wh_segment *segment = &replay->segments.items[i];
        if (segment->recording)
            WH_TRY(executor->device->backend->replay(executor->queue, segment->recording));
        if (segment->host_action)
            WH_TRY(start_launch(executor, segment->host_action));
    }
    return WHET_OK;
}

static whet_status run_entered(wh_program *program, wh_program *then)
{
    wh_executor *executor = program->executor;
    wh_replay *replay = &program->replays[then != NULL];
    if (replay->ready && replay->then == then && !executor->observer)
        return run_replay(executor, replay);
    player play = {executor, .unjoined_mark = WH_NO_LAUNCH};
    if (!executor->device->backend->capture_begin)
        return play_both(&play, program, then);
    /* Libraries set themselves up in a kernel's first run, which a capture would not allow. */
    wh_mutex_lock(executor->device->lock);
    whet_status status = play_both(&play, program, then);
    if (status == WHET_OK && !executor->observer && !executor->device->options.debug)
        status = wh_replay_record(program, replay, then);
    wh_mutex_unlock(executor->device->lock);
    return status;
}

whet_status wh_program_run(wh_program *program, wh_program *then)
{
    whet_device *device = program->executor->device;
    WH_TRY(wh_refuse_if_forked());
    intptr_t saved = wh_device_enter(device);
    return wh_device_leave(device, saved, run_entered(program, then));
}

whet_status wh_program_feed(wh_program *program, const whet_tensor *inputs)
{
    for (size_t i = 0; i < program->graph->inputs.count; i++) {
        const whet_value *input = program->graph->inputs.items[i];
        void *memory = wh_value_address(program, input);
        size_t size = wh_bytes(input->dtype, &input->shape);
        wh_copy_kind kind =
            inputs[i].memory == WHET_MEMORY_DEVICE ? WH_WITHIN_DEVICE : WH_TO_DEVICE;
        WH_TRY(inputs[i].data
                   ? wh_executor_copy(program->executor, kind, memory, inputs[i].data, size)
                   : wh_executor_fill(program->executor, memory, 0, size));
    }
    return WHET_OK;
}

whet_status wh_program_output(wh_program *program, size_t index, whet_memory memory,
                              whet_tensor *tensor)
{
    const whet_graph *graph = program->graph;
    const whet_value *output = graph->outputs.items[index].value;
    *tensor = wh_tensor_over(wh_value_address(program, output), output->dtype, &output->shape);
    tensor->memory = memory;
    if (memory == WHET_MEMORY_DEVICE || program->executor->device->info.host_memory)
        return WHET_OK;
    /* Outputs are the last values in the boundary, and the host copy mirrors that part of it. */
    size_t start = program->plan.offsets[graph->outputs.items[0].value->id];
    WH_TRY(wh_scratch_reserve(&program->host_outputs, program->plan.boundary_size - start));
    char *host = (char *)program->host_outputs.data + (program->plan.offsets[output->id] - start);
    WH_TRY(wh_executor_copy(program->executor, WH_TO_HOST, host, tensor->data,
                            wh_bytes(output->dtype, &output->shape)));
    tensor->data = host;
    return WHET_OK;
}
