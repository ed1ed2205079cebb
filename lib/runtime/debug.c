/* The debug option: runs a launch alone, between guards, and looks through what it wrote. */
#include "runtime/program.h"

enum { GUARD_BYTE = 0xA5 };

/* Whether all that a launch has just written is finite. */
static whet_status launch_is_finite(wh_executor *executor, const wh_launch *launch, bool *finite)
{
    const wh_group *group = launch->group;
    const whet_value *parameters = group->out[0]->graph->parameters;
    *finite = true;
    /* The cast of all the weights would name no layer. The first to read a bad one does. */
    if (parameters && group->in_count == 1 && group->in[0] == parameters)
        return WHET_OK;
    for (int i = 0; *finite && i < group->out_count; i++) {
        const whet_value *out = group->out[i];
        int64_t count = wh_shape_count(&out->shape);
        float *values;
        WH_NEW(values, (size_t)count);
        whet_status status =
            wh_executor_read(executor, values, launch->addresses[group->in_count + i], out->dtype,
                             &out->shape, out->strides);
        *finite = wh_all_finite(values, (size_t)count);
        free(values);
        WH_TRY(status);
    }
    return WHET_OK;
}

static whet_status stop_if_not_finite(void *name, wh_executor *executor, const wh_launch *launch)
{
    bool finite;
    WH_TRY(wh_launch_now(executor, launch));
    WH_TRY(launch_is_finite(executor, launch, &finite));
    if (!finite)
        wh_name_group(launch->group, name, WH_GROUP_NAME_SIZE);
    return finite ? WHET_OK : WHET_DIVERGED;
}

whet_status wh_find_first_not_finite(wh_program *program, char name[WH_GROUP_NAME_SIZE])
{
    wh_executor *executor = program->executor;
    if (executor->observer)
        return WHET_OK;
    executor->observer = stop_if_not_finite;
    executor->observer_user = name;
    whet_status status = wh_program_run(program, NULL);
    executor->observer = NULL;
    return status == WHET_DIVERGED ? WHET_OK : status;
}

typedef whet_status (*guard_visitor)(wh_executor *executor, char *guard, const char *place);

static whet_status set_guard(wh_executor *executor, char *guard, const char *place)
{
    return wh_executor_fill(executor, guard, GUARD_BYTE, WH_GUARD_SIZE);
}

static whet_status check_guard(wh_executor *executor, char *guard, const char *place)
{
    unsigned char found[WH_GUARD_SIZE];
    WH_TRY(wh_executor_copy(executor, WH_TO_HOST, found, guard, sizeof found));
    for (size_t i = 0; i < sizeof found; i++)
        if (found[i] != GUARD_BYTE)
            return WH_FAIL(WHET_INTERNAL_ERROR, "its kernel wrote %s", place);
    return WHET_OK;
}

/* Slots are reused, so a guard is the launch's own only while that runs. */
static whet_status visit_guards(const wh_program *program, const wh_launch *launch,
                                guard_visitor visit)
{
    wh_executor *executor = program->executor;
    for (int i = 0; i < launch->group->out_count; i++) {
        const whet_value *buffer = launch->group->out[i]->base;
        if (buffer->kind != WH_COMPUTED || wh_is_boundary(buffer))
            continue;
        char *start = wh_value_address(program, buffer);
        WH_TRY(visit(executor, start - WH_GUARD_SIZE, "before the start of a result"));
        WH_TRY(visit(executor, start + wh_bytes(buffer->dtype, &buffer->shape),
                     "past the end of a result"));
    }
    char *workspace = (char *)executor->arena + launch->workspace_offset;
    WH_TRY(visit(executor, workspace - WH_GUARD_SIZE, "before the start of its workspace"));
    return visit(executor, workspace + launch->kernel->workspace_size,
                 "past the end of its workspace");
}

static whet_status run_guarded(const wh_program *program, const wh_launch *launch)
{
    wh_executor *executor = program->executor;
    wh_launch_context context = {executor->queue, 0, launch->addresses, launch->workspace};
    WH_TRY(visit_guards(program, launch, set_guard));
    WH_TRY(launch->kernel->run(launch->kernel, &context));
    WH_TRY(wh_executor_wait(executor));
    return visit_guards(program, launch, check_guard);
}

whet_status wh_debug_launch(const wh_program *program, const wh_launch *launch, bool *reported)
{
    char name[WH_GROUP_NAME_SIZE];
    bool finite = true;
    wh_name_group(launch->group, name, sizeof name);
    WH_TRY(wh_in_context(run_guarded(program, launch), name));
    if (!*reported)
        WH_TRY(launch_is_finite(program->executor, launch, &finite));
    if (!finite)
        wh_log(program->executor->device, WHET_LOG_WARNING,
               "the first result that is not finite is that of %s", name);
    *reported |= !finite;
    return WHET_OK;
}
