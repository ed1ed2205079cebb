/* Constant folding. What depends on constants alone (folded BatchNorm, cast and transposed weights)
 * is computed once, on the device, and shared under its identity by every program there. */
#include "runtime/program.h"

static wh_shared_constant **bucket_of(whet_device *device, uint64_t identity)
{
    return &device->constants[identity % WH_CONSTANT_BUCKETS];
}

static bool find_shared(wh_program *program, const whet_value *value)
{
    wh_shared_constant **held = &program->constants[value->id];
    if (*held || (program->executor->isolate && value->producer))
        return *held != NULL;
    *held = *bucket_of(program->executor->device, value->identity);
    while (*held && (*held)->identity != value->identity)
        *held = (*held)->next;
    if (*held)
        (*held)->references++;
    return *held != NULL;
}

static void drop(wh_program *program, size_t id)
{
    whet_device *device = program->executor->device;
    wh_shared_constant *constant = program->constants[id];
    program->constants[id] = NULL;
    if (!constant || --constant->references > 0)
        return;
    wh_shared_constant **link = bucket_of(device, constant->identity);
    while (*link != constant)
        link = &(*link)->next;
    *link = constant->next;
    if (constant->blob)
        wh_blob_release(constant->blob);
    else
        wh_device_release(device, constant->memory, constant->size);
    free(constant);
}

/* Makes room for a value, and fills it if it is a leaf. */
static whet_status add_shared(wh_program *program, const whet_value *value)
{
    whet_device *device = program->executor->device;
    drop(program, value->id);
    wh_shared_constant *constant;
    WH_NEW(constant, 1);
    wh_shared_constant **bucket = bucket_of(device, value->identity);
    *constant = (wh_shared_constant){.next = *bucket,
                                     .identity = value->identity,
                                     .references = 1,
                                     .size = wh_bytes(value->dtype, &value->shape)};
    *bucket = constant;
    program->constants[value->id] = constant;
    if (value->blob && device->info.host_memory) {
        constant->blob = wh_blob_retain(value->blob);
        constant->memory = value->blob->data;
        return WHET_OK;
    }
    WH_TRY(wh_device_allocate(device, constant->size, &constant->memory));
    return value->blob ? wh_executor_copy(program->executor, WH_TO_DEVICE, constant->memory,
                                          value->blob->data, constant->size)
                       : WHET_OK;
}

static whet_status add_leaves(wh_program *program, const wh_group *group)
{
    for (int i = 0; i < group->in_count; i++) {
        const whet_value *buffer = group->in[i]->base;
        if (buffer->blob && !find_shared(program, buffer))
            WH_TRY(add_shared(program, buffer));
    }
    return WHET_OK;
}

static whet_status evaluate(wh_program *program, const wh_group *group)
{
    wh_executor *executor = program->executor;
    for (int i = 0; i < group->out_count; i++)
        WH_TRY(add_shared(program, group->out[i]));
    wh_launch launch = {.group = group};
    whet_status status = wh_launch_prepare(program, &launch);
    if (!launch.kernel)
        return status;
    if (status == WHET_OK && launch.kernel->workspace_size)
        status =
            wh_device_allocate(executor->device, launch.kernel->workspace_size, &launch.workspace);
    if (status == WHET_OK)
        status = executor->isolate && executor->observer
                     ? executor->observer(executor->observer_user, executor, &launch)
                     : wh_launch_now(executor, &launch);
    wh_device_release(executor->device, launch.workspace, launch.kernel->workspace_size);
    launch.kernel->release(launch.kernel);
    return status;
}

/* Marks the groups that must run, and gives each constant the last of them that reads it, plus 1.
 */
static void find_missing(wh_program *program, wh_group_list groups, bool *runs, size_t *read_until)
{
    for (size_t i = groups.count; i-- > 0;) {
        const wh_group *group = &groups.items[i];
        bool folded = group->out[0]->constant;
        runs[i] = !folded;
        for (int j = 0; folded && j < group->out_count; j++)
            runs[i] |= read_until[group->out[j]->id] && !find_shared(program, group->out[j]);
        for (int j = 0; runs[i] && j < group->in_count; j++) {
            size_t *until = &read_until[group->in[j]->base->id];
            *until = WH_MAX(*until, folded ? i + 1 : SIZE_MAX);
        }
    }
}

whet_status wh_acquire_constants(wh_program *program, wh_group_list groups)
{
    whet_graph *graph = program->graph;
    bool *runs = wh_graph_allocate(graph, groups.count, sizeof *runs);
    size_t *read_until = wh_graph_allocate(graph, graph->values.count, sizeof *read_until);
    program->constants =
        wh_graph_allocate(graph, graph->values.count, sizeof(wh_shared_constant *));
    if (!runs || !read_until || !program->constants)
        return WHET_OUT_OF_MEMORY;
    find_missing(program, groups, runs, read_until);
    for (size_t i = 0; i < groups.count; i++) {
        const wh_group *group = &groups.items[i];
        if (!runs[i])
            continue;
        WH_TRY(add_leaves(program, group));
        if (!group->out[0]->constant)
            continue;
        WH_TRY(evaluate(program, group));
        for (int j = 0; j < group->in_count; j++)
            if (read_until[group->in[j]->base->id] == i + 1)
                drop(program, group->in[j]->base->id);
    }
    /* Another executor may use these at once, on a queue that is not ordered after this one. */
    return wh_executor_wait(program->executor);
}

void wh_release_constants(wh_program *program)
{
    for (size_t id = 0; program->constants && id < program->graph->values.count; id++)
        drop(program, id);
}
