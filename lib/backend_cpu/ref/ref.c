/* Runs a reference kernel: gathers its inputs to plain f32, calls it, and scatters its outputs. */
#include "backend_cpu/ref/ref.h"

#include "backend_cpu/kernels.h"
#include "ops/layers/integer.h"

typedef struct ref_entry {
    void (*compute)(const wh_ref_call *call);
    size_t (*scratch)(const wh_group *group); /* in doubles */
} ref_entry;

typedef struct ref_kernel {
    wh_kernel base;
    const ref_entry *entry;
    const wh_group *group;
    size_t offsets[WH_MAX_ARITY +
                   WH_MAX_NODE_OUTPUTS]; /* of each operand's plain copy in the workspace */
} ref_kernel;

static size_t one_per_output(const wh_group *group)
{
    return (size_t)wh_shape_count(&group->out[0]->shape);
}

static size_t one_per_element(const wh_group *group)
{
    return one_per_output(group) + (size_t)wh_shape_count(&group->in[0]->shape) +
           (size_t)wh_shape_count(&group->in[1]->shape);
}

static const ref_entry *find_entry(const wh_op *op)
{
    static const ref_entry pointwise = {wh_ref_pointwise, NULL};
    static const ref_entry reduce = {wh_ref_reduce, one_per_output};
    static const ref_entry entries[WH_OP_COUNT] = {
        [WH_OP_CONV_FORWARD] = {wh_ref_conv_forward, wh_ref_conv_scratch},
        [WH_OP_CONV_INPUT_GRADIENT] = {wh_ref_conv_input_gradient, wh_ref_conv_scratch},
        [WH_OP_CONV_WEIGHT_GRADIENT] = {wh_ref_conv_weight_gradient, wh_ref_conv_scratch},
        [WH_OP_MATMUL] = {wh_ref_matmul, one_per_element},
        [WH_OP_ATTENTION_FORWARD] = {wh_ref_attention, one_per_output},
        [WH_OP_ATTENTION_BACKWARD] = {wh_ref_attention_gradient, one_per_output},
        [WH_OP_MAX_POOL] = {wh_ref_max_pool, NULL},
        [WH_OP_MAX_POOL_GRADIENT] = {wh_ref_max_pool_gradient, NULL},
        [WH_OP_AVERAGE_POOL] = {wh_ref_average_pool, NULL},
        [WH_OP_AVERAGE_POOL_GRADIENT] = {wh_ref_average_pool_gradient, NULL},
        [WH_OP_PAD] = {wh_ref_pad, NULL},
        [WH_OP_TOP_K] = {wh_ref_top_k, NULL},
        [WH_OP_GATHER] = {wh_ref_gather, NULL},
        [WH_OP_SCATTER] = {wh_ref_scatter, NULL},
        [WH_OP_GATHER_SUM] = {wh_ref_gather_sum, NULL},
        [WH_OP_SCATTER_SUM] = {wh_ref_scatter_sum, one_per_output},
        [WH_OP_GATHER_DOT] = {wh_ref_gather_dot, NULL},
        [WH_OP_CONCAT] = {wh_ref_concat, NULL},
        [WH_OP_RESAMPLE] = {wh_ref_resample, NULL},
        [WH_OP_UPSAMPLED_LOSS] = {wh_ref_upsampled_loss, NULL},
        [WH_OP_UPSAMPLED_LOSS_GRADIENT] = {wh_ref_upsampled_loss_gradient, one_per_output},
        [WH_OP_RANDOM_MASK] = {wh_ref_random_mask, NULL},
        [WH_OP_HISTOGRAM] = {wh_ref_histogram, NULL},
    };
    if (wh_fits_region(op))
        return op->formula ? &pointwise : &reduce;
    return entries[op->code].compute ? &entries[op->code] : NULL;
}

bool wh_ref_has_kernel(const wh_node *node)
{
    return find_entry(node->op) != NULL;
}

/* The shape in which a kernel sees an operand. */
static const wh_shape *seen_shape(const wh_group *group, int place)
{
    return &(group->nodes[0]->op->formula ? group->out[0] : wh_group_operand(group, place))->shape;
}

static void gather_input(float *plain, const void *memory, const whet_value *in,
                         const wh_shape *shape)
{
    int64_t strides[WHET_MAX_RANK] = {0};
    for (int axis = 0; axis < in->shape.rank; axis++)
        if (in->shape.dim[axis] > 1)
            strides[shape->rank - in->shape.rank + axis] = in->strides[axis];
    wh_gather(plain, memory, in->dtype, shape, strides);
}

/* Sums in f64 are then exact. */
static void remove_zero(float *plain, const wh_node *node, int place)
{
    int zero = place == 0 ? wh_input_zero(node) : WH_WEIGHT_ZERO;
    for (int64_t i = 0, count = wh_shape_count(&node->in[place]->shape); i < count; i++)
        plain[i] -= (float)zero;
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    const ref_kernel *kernel = (ref_kernel *)base;
    const wh_group *group = kernel->group;
    wh_ref_call call = {.node = group->nodes[0], .scratch = context->workspace};
    for (int i = 0; i < group->in_count + group->out_count; i++) {
        float *plain = (float *)context->workspace + kernel->offsets[i] / sizeof(float);
        if (i < group->in_count) {
            gather_input(plain, context->addresses[i], group->in[i], seen_shape(group, i));
            if (call.node->op->integer)
                remove_zero(plain, call.node, i);
            call.in[i] = plain;
        } else {
            call.out[i - group->in_count] = plain;
        }
    }
    kernel->entry->compute(&call);
    for (int i = 0; i < group->out_count; i++) {
        const whet_value *out = group->out[i];
        wh_scatter(context->addresses[group->in_count + i], out->dtype, &out->shape, out->strides,
                   call.out[i]);
    }
    return WHET_OK;
}

whet_status wh_ref_prepare(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    WH_TRY(wh_kernel_create(out, sizeof(ref_kernel), run));
    ref_kernel *kernel = (ref_kernel *)*out;
    const wh_group *group = request->group;
    kernel->group = group;
    kernel->entry = find_entry(group->nodes[0]->op);
    size_t size =
        kernel->entry->scratch ? wh_align(kernel->entry->scratch(group) * sizeof(double)) : 0;
    for (int i = 0; i < group->in_count + group->out_count; i++) {
        kernel->offsets[i] = size;
        size += wh_align(wh_bytes(WHET_F32, seen_shape(group, i)));
    }
    kernel->base.workspace_size = size;
    return WHET_OK;
}
