/* The algorithms that take any shape: cuDNN's convolutions, cuBLASLt's matmuls, and the prebuilt
 * gradient of a maximum pool. None carries an epilogue, so that runs afterwards as a region of its
 * own. */
#include "backend_cuda/conv/algorithm.h"
#include "backend_cuda/prebuilt/prebuilt.h"
#include "backend_cuda/vendor/vendor.h"

enum { PRODUCER_OPERANDS = 3, MAX_PLACES = PRODUCER_OPERANDS + WH_MAX_REGION_OPERANDS };

typedef struct pair_kernel {
    wh_kernel base;
    wh_kernel *producer;
    wh_kernel *epilogue;
    /* The operands of each in turn, as places among the launch's addresses. A result that is not
     * one of the launch's outputs lies at the start of the workspace. */
    int places[MAX_PLACES];
    int place_count;
    size_t result_size;
} pair_kernel;

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    const pair_kernel *kernel = (pair_kernel *)base;
    void *addresses[MAX_PLACES];
    for (int i = 0; i < kernel->place_count; i++)
        addresses[i] = kernel->places[i] == WH_PRODUCED ? context->workspace
                                                        : context->addresses[kernel->places[i]];
    wh_launch_context part = {context->queue, context->lane, addresses,
                              (char *)context->workspace + kernel->result_size};
    WH_TRY(kernel->producer->run(kernel->producer, &part));
    part.addresses = addresses + PRODUCER_OPERANDS;
    return kernel->epilogue->run(kernel->epilogue, &part);
}

static void release(wh_kernel *base)
{
    pair_kernel *kernel = (pair_kernel *)base;
    if (kernel->producer)
        kernel->producer->release(kernel->producer);
    if (kernel->epilogue)
        kernel->epilogue->release(kernel->epilogue);
    free(kernel);
}

static whet_status prepare_producer(const wh_conv_task *task, wh_kernel **out)
{
    wh_prepare_request part = *task->request;
    part.group = task->conv;
    wh_opcode code = wh_opcode_of(task->conv);
    return (code == WH_OP_MATMUL ? wh_cublas_prepare_matmul
            : wh_is_conv(code)   ? wh_cudnn_prepare_conv
                                 : wh_gpu_prepare_window)(task->gpu, &part, out);
}

static whet_status prepare(const wh_conv_task *task, CUmodule module, wh_kernel **out)
{
    const wh_group *group = task->request->group;
    const wh_group *epilogue = group->epilogue;
    if (!epilogue)
        return prepare_producer(task, out);
    WH_TRY(wh_kernel_create(out, sizeof(pair_kernel), run));
    pair_kernel *kernel = (pair_kernel *)*out;
    kernel->base.release = release;
    wh_prepare_request part = *task->request;
    part.group = epilogue;
    WH_TRY(prepare_producer(task, &kernel->producer));
    WH_TRY(wh_gpu_prepare_region(task->gpu, &part, &kernel->epilogue));

    const whet_value *result = task->conv->out[0];
    int *places = kernel->places;
    places[0] = 0;
    places[1] = 1;
    places[2] = wh_place_of(group, result);
    kernel->place_count = PRODUCER_OPERANDS;
    for (int i = 0; i < epilogue->in_count + epilogue->out_count; i++)
        places[kernel->place_count++] = wh_place_of(group, wh_group_operand(epilogue, i));
    /* A result that is an output must not overwrite an input, which the epilogue has yet to read.
     */
    if (places[2] == WH_PRODUCED) {
        kernel->result_size = wh_align(wh_bytes(result->dtype, &result->shape));
        kernel->base.in_place = wh_launch_in_place(group, kernel->epilogue->in_place);
    }
    kernel->base.workspace_size = kernel->result_size + WH_MAX(kernel->producer->workspace_size,
                                                               kernel->epilogue->workspace_size);
    return WHET_OK;
}

static whet_status define(const wh_conv_task *task, char **definitions)
{
    const wh_group *epilogue = task->request->group->epilogue;
    *definitions = NULL;
    return epilogue ? wh_define_region(definitions, epilogue->region,
                                       wh_choose_region_form(epilogue), "")
                    : WHET_OK;
}

static wh_rating likely_if(const wh_conv_task *task, bool applies)
{
    return applies && task->kind != WH_KIND_INTEGER ? WH_LIKELY : WH_REFUSES;
}

static wh_rating rate_conv(const wh_conv_task *task)
{
    return likely_if(task, wh_is_conv(wh_opcode_of(task->conv)));
}

static wh_rating rate_matmul(const wh_conv_task *task)
{
    return likely_if(task, wh_opcode_of(task->conv) == WH_OP_MATMUL);
}

static wh_rating rate_pool_gradient(const wh_conv_task *task)
{
    return likely_if(task, wh_opcode_of(task->conv) == WH_OP_MAX_POOL_GRADIENT);
}

const wh_conv_algorithm wh_cudnn_conv = {"cuDNN", false, rate_conv, define, prepare, wh_load_cudnn};
const wh_conv_algorithm wh_cublas_matmul = {"cuBLASLt", false,   rate_matmul,
                                            define,     prepare, wh_load_cublas};
const wh_conv_algorithm wh_unfused_pool_gradient = {"unfused pool gradient", false,
                                                    rate_pool_gradient, define, .prepare = prepare};
