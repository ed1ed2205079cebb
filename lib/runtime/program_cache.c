/* The programs that an executor keeps, and the arena that they share. */
#include "runtime/program.h"

/* Frees all but the first `kept` programs. The device must be locked and entered. */
static void free_programs(wh_executor *executor, int kept)
{
    if (executor->program_count <= kept)
        return;
    /* Work in flight may still use their memory. If the device is lost, freeing goes on regardless.
     */
    executor->device->backend->wait(executor->queue);
    while (executor->program_count > kept) {
        wh_program *last = executor->programs[--executor->program_count];
        for (int i = 0; i < executor->program_count; i++)
            if (executor->programs[i]->replays[1].then == last)
                wh_replay_forget(executor->programs[i], &executor->programs[i]->replays[1]);
        wh_program_free(last);
    }
}

void wh_executor_clear(wh_executor *executor)
{
    whet_device *device = executor->device;
    if (wh_is_forked())
        return;
    wh_mutex_lock(device->lock);
    intptr_t saved = wh_device_enter(device);
    free_programs(executor, 0);
    wh_device_leave(device, saved, WHET_OK);
    wh_mutex_unlock(device->lock);
}

void wh_executor_close(wh_executor *executor)
{
    whet_device *device = executor->device;
    if (!device || wh_is_forked())
        return;
    wh_mutex_lock(device->lock);
    intptr_t saved = wh_device_enter(device);
    free_programs(executor, 0);
    if (executor->queue)
        device->backend->queue_free(executor->queue);
    wh_device_release(device, executor->arena, executor->arena_size);
    wh_device_leave(device, saved, WHET_OK);
    wh_mutex_unlock(device->lock);
    whet_device_free(device);
    *executor = (wh_executor){0};
}

static bool matches(const wh_program *program, uint64_t tag, const whet_tensor *inputs,
                    size_t count)
{
    bool same = program->tag == tag && program->graph->inputs.count == count;
    for (size_t i = 0; same && i < count; i++) {
        const whet_value *input = program->graph->inputs.items[i];
        wh_shape shape = wh_tensor_shape(&inputs[i]);
        same = input->dtype == inputs[i].dtype && input->layout == wh_tensor_layout(&inputs[i]) &&
               wh_shape_equal(&input->shape, &shape);
    }
    return same;
}

static wh_program *move_to_front(wh_executor *executor, int index)
{
    wh_program *program = executor->programs[index];
    memmove(&executor->programs[1], &executor->programs[0], (size_t)index * sizeof(wh_program *));
    executor->programs[0] = program;
    return program;
}

wh_program *wh_executor_find(wh_executor *executor, uint64_t tag, const whet_tensor *inputs,
                             size_t count)
{
    for (int i = 0; i < executor->program_count; i++)
        if (matches(executor->programs[i], tag, inputs, count))
            return move_to_front(executor, i);
    return NULL;
}

/* The old arena goes first, so that the two never have to fit at once. If the new one does not
 * fit either, every program goes too, and the executor is as good as new. */
static whet_status grow_arena(wh_executor *executor, size_t size)
{
    WH_TRY(wh_executor_wait(executor));
    wh_device_release(executor->device, executor->arena, executor->arena_size);
    whet_status status = wh_device_allocate(executor->device, size, &executor->arena);
    executor->arena_size = status == WHET_OK ? size : 0;
    for (int i = 0; status == WHET_OK && i < executor->program_count; i++)
        wh_program_bind(executor->programs[i]);
    for (int i = 0; status == WHET_OK && i < executor->program_count; i++) {
        wh_program *program = executor->programs[i];
        for (size_t j = 0; status == WHET_OK && j < WH_COUNT(program->replays); j++)
            if (program->replays[j].ready)
                status = wh_replay_record(program, &program->replays[j], program->replays[j].then);
    }
    if (status != WHET_OK)
        free_programs(executor, 0);
    return status;
}

static whet_status add_program(wh_executor *executor, wh_program *program)
{
    free_programs(executor, WH_MAX_PROGRAMS - 1);
    WH_TRY(wh_program_compile(program));
    if (!executor->arena || program->plan.arena_size > executor->arena_size)
        WH_TRY(grow_arena(executor, program->plan.arena_size));
    wh_program_bind(program);
    executor->programs[executor->program_count++] = program;
    move_to_front(executor, executor->program_count - 1);
    return WHET_OK;
}

whet_status wh_executor_compile(wh_executor *executor, whet_graph *graph, uint64_t tag,
                                wh_program **out)
{
    whet_device *device = executor->device;
    whet_status refusal = wh_refuse_if_forked();
    wh_program *program = graph && refusal == WHET_OK ? wh_allocate(1, sizeof *program) : NULL;
    *out = NULL;
    if (!program) {
        whet_graph_free(graph);
        return refusal == WHET_OK ? WHET_OUT_OF_MEMORY : refusal;
    }
    *program = (wh_program){.executor = executor, .graph = graph, .tag = tag};
    wh_mutex_lock(device->lock);
    intptr_t saved = wh_device_enter(device);
    whet_status status = add_program(executor, program);
    if (status == WHET_OK)
        *out = program;
    else
        wh_program_free(program);
    status = wh_device_leave(device, saved, status);
    wh_mutex_unlock(device->lock);
    return status;
}
