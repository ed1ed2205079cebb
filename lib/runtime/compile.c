/* Turns a specialised graph into a program: runs the passes, prepares kernels and plans memory. */
#include "layout/layout.h"
#include "runtime/host_node.h"
#include "runtime/program.h"

#include <stdio.h>

void wh_name_group(const wh_group *group, char *name, size_t size)
{
    /* A region is known by its reduction or its widest node, not by whatever was fused in front. */
    const wh_node *principal = group->nodes[0];
    for (int i = 1; group->region && i < group->node_count; i++)
        if (group->nodes[i]->in_count > principal->in_count)
            principal = group->nodes[i];
    size_t used = (size_t)snprintf(name, size, "%s (", principal->name);
    for (int i = 0; i < group->node_count && used < size; i++)
        used += (size_t)snprintf(name + used, size - used, "%s%s", group->nodes[i]->op->name,
                                 i + 1 < group->node_count ? "+" : ")");
}

void *wh_value_address(const wh_program *program, const whet_value *value)
{
    const whet_value *buffer = value->base;
    char *start;
    if (buffer->kind == WH_STATE)
        start = buffer->address;
    else if (buffer->constant)
        start = program->constants[buffer->id]->memory;
    else if (!program->plan.offsets)
        return NULL;
    else
        start = (char *)(wh_is_boundary(buffer) ? program->boundary : program->executor->arena) +
                program->plan.offsets[buffer->id];
    return start + (size_t)value->offset * wh_dtype_size(value->dtype);
}

static void bind_addresses(const wh_program *program, wh_launch *launch)
{
    for (int i = 0; i < launch->group->in_count + launch->group->out_count; i++)
        launch->addresses[i] = wh_value_address(program, wh_group_operand(launch->group, i));
}

void wh_program_bind(wh_program *program)
{
    for (int i = 0; i < program->launch_count; i++) {
        wh_launch *launch = &program->launches[i];
        bind_addresses(program, launch);
        launch->workspace = (char *)program->executor->arena + launch->workspace_offset;
    }
}

whet_status wh_launch_prepare(wh_program *program, wh_launch *launch)
{
    const wh_group *group = launch->group;
    const wh_executor *executor = program->executor;
    launch->addresses = wh_graph_allocate(
        program->graph, (size_t)group->in_count + (size_t)group->out_count, sizeof(void *));
    if (!launch->addresses)
        return WHET_OUT_OF_MEMORY;
    bind_addresses(program, launch);
    wh_prepare_request request = {group, executor->precision, executor->tuning, executor->queue,
                                  launch->addresses};
    const whet_device *device = executor->device;
    const wh_op *op = group->nodes[0]->op;
    whet_status status =
        op->collective ? executor->prepare_collective(executor->link, &request, &launch->kernel)
        : op->host.run ? wh_prepare_host_node(device, group, &launch->kernel)
                       : device->backend->prepare(device->state, &request, &launch->kernel);
    return wh_in_context(status, group->nodes[0]->name);
}

/* Each output gets a copy of its own, which usually fuses into the node before it. */
static void convert_outputs(whet_graph *graph)
{
    for (size_t i = 0; wh_graph_ok(graph) && i < graph->outputs.count; i++) {
        wh_named_value *output = &graph->outputs.items[i];
        graph->origin = output->name;
        output->value =
            wh_convert(graph, output->value,
                       wh_is_float(output->value->dtype) ? WHET_F32 : WHET_I32, WHET_LAYOUT_PLAIN);
        if (output->value)
            output->value->constant = false;
    }
}

static whet_status precompile(const wh_program *program, wh_group_list groups)
{
    const wh_executor *executor = program->executor;
    const whet_device *device = executor->device;
    if (!device->backend->precompile)
        return WHET_OK;
    wh_prepare_request *requests =
        wh_graph_allocate(program->graph, groups.count, sizeof *requests);
    if (!requests)
        return WHET_OUT_OF_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < groups.count; i++)
        if (wh_has_device_kernel(groups.items[i].nodes[0]->op))
            requests[count++] = (wh_prepare_request){&groups.items[i], executor->precision,
                                                     executor->tuning, executor->queue, NULL};
    device->backend->precompile(device->state, requests, count);
    return WHET_OK;
}

static whet_status prepare_launches(wh_program *program, wh_group_list groups)
{
    program->launches = wh_graph_allocate(program->graph, groups.count, sizeof *program->launches);
    if (!program->launches)
        return WHET_OUT_OF_MEMORY;
    for (size_t i = 0; i < groups.count; i++) {
        if (groups.items[i].out[0]->constant)
            continue;
        wh_launch *launch = &program->launches[program->launch_count++];
        launch->group = &groups.items[i];
        WH_TRY(wh_launch_prepare(program, launch));
    }
    return WHET_OK;
}

/* The passes that leave every value's computation as it is, which is then verified. */
static wh_group_list form_groups(whet_graph *graph, const wh_executor *executor)
{
    const whet_device *device = executor->device;
    const wh_numbering *before = wh_number_values(graph);
    bool fuses = executor->fuse && device->info.fuses;
    if (fuses) {
        wh_concat_in_place(graph, &device->info);
        wh_recompute(graph);
        wh_prune(graph);
        wh_rematerialise(graph, device->rematerialise_from);
    }
    wh_assign_layout(graph, device->backend, device->info.layout);
    wh_group_list groups = wh_fuse(graph, &device->info, executor->fuse);
    if (fuses && device->backend->fuses_epilogue)
        wh_fuse_epilogues(graph, &groups, device->backend);
    if (fuses && device->info.longest_row)
        wh_fuse_rows(graph, &groups, &device->info);
    wh_verify_rewrites(graph, before, groups);
    return groups;
}

/* The passes that choose types, and the rewrites that a backend's faster kernels need. */
static void suit_to_device(whet_graph *graph, const wh_executor *executor)
{
    const whet_device *device = executor->device;
    const wh_device_info *info = &device->info;
    bool own_kernels =
        executor->fuse && !(info->autotunes && wh_spares_compiling(&executor->tuning));
    bool matmul_epilogues = own_kernels && info->matmul_epilogues >> executor->precision & 1;
    if (own_kernels && info->integer_kernels)
        wh_fold_quantization(graph, device->backend, device->state, info->layout);
    if (executor->fuse && info->channel_multiple && executor->precision >= WHET_PRECISION_FP16)
        wh_pad_channels(graph, info->channel_multiple);
    wh_prune(graph);
    wh_assign_precision(graph, executor->precision);
    if (matmul_epilogues)
        wh_flatten_after_matmuls(graph);
    wh_prune(graph);
    if (executor->fuse && info->gemm_epilogues)
        wh_fuse_gemm_epilogues(graph, matmul_epilogues);
    if (executor->fuse && !info->host_memory)
        wh_merge_weight_casts(graph);
    wh_prune(graph);
}

whet_status wh_program_compile(wh_program *program)
{
    whet_graph *graph = program->graph;
    const wh_executor *executor = program->executor;
    whet_device *device = executor->device;

    convert_outputs(graph);
    wh_bypass_detaches(graph);
    suit_to_device(graph, executor);
    wh_group_list groups = form_groups(graph, executor);
    WH_TRY(whet_graph_status(graph));

    WH_TRY(precompile(program, groups));
    WH_TRY(wh_acquire_constants(program, groups));
    WH_TRY(prepare_launches(program, groups));

    wh_schedule(graph, program->launches, program->launch_count,
                executor->observer || device->options.debug ? 1 : device->info.lanes);
    program->plan = wh_plan_memory(graph, program->launches, program->launch_count,
                                   !executor->isolate, device->options.debug ? WH_GUARD_SIZE : 0);
    WH_TRY(whet_graph_status(graph));
    wh_log(device, WHET_LOG_DEBUG,
           "compiled %zu nodes into %d launches, with an arena of %zu bytes", graph->nodes.count,
           program->launch_count, program->plan.arena_size);
    return wh_device_allocate(device, program->plan.boundary_size, &program->boundary);
}

void wh_program_free(wh_program *program)
{
    for (size_t i = 0; i < WH_COUNT(program->replays); i++)
        wh_replay_forget(program, &program->replays[i]);
    for (int i = 0; i < program->launch_count; i++)
        if (program->launches[i].kernel)
            program->launches[i].kernel->release(program->launches[i].kernel);
    wh_release_constants(program);
    wh_device_release(program->executor->device, program->boundary, program->plan.boundary_size);
    whet_graph_free(program->graph);
    free(program->host_outputs.data);
    free(program);
}
