/* Runs a node whose work suits no device, such as matching boxes to objects. On a device with
 * memory of its own it ends a segment: the inputs are fetched, and the results are sent back. */
#include "runtime/host_node.h"

typedef struct host_kernel {
    wh_kernel base;
    const whet_device *device;
    const wh_group *group;
    void *workspace;
    void *copies[WH_MAX_HOST_OPERANDS]; /* NULL where the device's memory is the host's */
} host_kernel;

static size_t size_of(const wh_group *group, int place)
{
    const whet_value *operand = wh_group_operand(group, place);
    return wh_bytes(operand->dtype, &operand->shape);
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    const host_kernel *kernel = (host_kernel *)base;
    const wh_backend *backend = kernel->device->backend;
    const wh_group *group = kernel->group;
    bool copies = kernel->copies[0] != NULL;
    void *const *operands = copies ? kernel->copies : context->addresses;
    for (int i = 0; copies && i < group->in_count; i++)
        WH_TRY(backend->copy(context->queue, WH_TO_HOST, operands[i], context->addresses[i],
                             size_of(group, i)));
    group->nodes[0]->op->host.run(group->nodes[0], (const float *const *)operands,
                                  (float *const *)operands + group->in_count, kernel->workspace);
    for (int i = group->in_count; copies && i < group->in_count + group->out_count; i++)
        WH_TRY(backend->copy(context->queue, WH_TO_DEVICE, context->addresses[i], operands[i],
                             size_of(group, i)));
    return WHET_OK;
}

static void release(wh_kernel *base)
{
    host_kernel *kernel = (host_kernel *)base;
    for (size_t i = 0; i < WH_COUNT(kernel->copies); i++)
        free(kernel->copies[i]);
    free(kernel->workspace);
    free(kernel);
}

whet_status wh_prepare_host_node(const whet_device *device, const wh_group *group, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(host_kernel), run));
    host_kernel *kernel = (host_kernel *)*out;
    kernel->base.release = release;
    kernel->base.host_action = !device->info.host_memory;
    kernel->device = device;
    kernel->group = group;
    for (int i = 0; kernel->base.host_action && i < group->in_count + group->out_count; i++)
        if (!(kernel->copies[i] = wh_allocate_aligned(size_of(group, i))))
            return WHET_OUT_OF_MEMORY;
    const wh_node *node = group->nodes[0];
    kernel->workspace = wh_allocate_aligned(node->op->host.workspace_size(node));
    return kernel->workspace ? WHET_OK : WHET_OUT_OF_MEMORY;
}
