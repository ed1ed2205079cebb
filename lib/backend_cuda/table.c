/* Which kernel runs which operator. */
#include "backend_cuda/table.h"

#include "backend_cuda/attention/attention.h"
#include "backend_cuda/conv/conv.h"
#include "backend_cuda/prebuilt/prebuilt.h"
#include "backend_cuda/region/region.h"

enum { ALIGNMENT = 16 };

typedef struct kernel_row {
    whet_status (*prepare)(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);
    /* For kernels that are compiled at run time: adds the sources that preparing would need. */
    void (*list_sources)(wh_gpu *gpu, const wh_prepare_request *request, wh_jit_batch *batch);
} kernel_row;

static const kernel_row *find_row(const wh_op *op)
{
    static const kernel_row region = {wh_gpu_prepare_region, wh_list_region_source};
    static const kernel_row rows[WH_OP_COUNT] = {
        [WH_OP_CONV_FORWARD] = {wh_gpu_prepare_conv, wh_list_conv_sources},
        [WH_OP_CONV_INPUT_GRADIENT] = {wh_gpu_prepare_conv, wh_list_conv_sources},
        [WH_OP_CONV_WEIGHT_GRADIENT] = {wh_gpu_prepare_conv, wh_list_conv_sources},
        [WH_OP_MAX_POOL_GRADIENT] = {wh_gpu_prepare_conv, wh_list_conv_sources},
        [WH_OP_MATMUL] = {wh_gpu_prepare_conv, wh_list_conv_sources},
        [WH_OP_ATTENTION_FORWARD] = {wh_gpu_prepare_attention, wh_list_attention_source},
        [WH_OP_ATTENTION_BACKWARD] = {wh_gpu_prepare_attention, wh_list_attention_source},
        [WH_OP_MAX_POOL] = {.prepare = wh_gpu_prepare_window},
        [WH_OP_AVERAGE_POOL] = {.prepare = wh_gpu_prepare_window},
        [WH_OP_AVERAGE_POOL_GRADIENT] = {.prepare = wh_gpu_prepare_window},
        [WH_OP_PAD] = {.prepare = wh_gpu_prepare_window},
        [WH_OP_TOP_K] = {.prepare = wh_gpu_prepare_top_k},
        [WH_OP_GATHER] = {.prepare = wh_gpu_prepare_gather},
        [WH_OP_SCATTER] = {.prepare = wh_gpu_prepare_scatter},
        [WH_OP_GATHER_SUM] = {.prepare = wh_gpu_prepare_tapped},
        [WH_OP_SCATTER_SUM] = {.prepare = wh_gpu_prepare_scatter_sum},
        [WH_OP_GATHER_DOT] = {.prepare = wh_gpu_prepare_tapped},
        [WH_OP_CONCAT] = {.prepare = wh_gpu_prepare_concat},
        [WH_OP_RESAMPLE] = {.prepare = wh_gpu_prepare_resample},
        [WH_OP_UPSAMPLED_LOSS] = {.prepare = wh_gpu_prepare_upsampled_loss},
        [WH_OP_UPSAMPLED_LOSS_GRADIENT] = {.prepare = wh_gpu_prepare_upsampled_loss},
        [WH_OP_RANDOM_MASK] = {.prepare = wh_gpu_prepare_random_mask},
        [WH_OP_HISTOGRAM] = {.prepare = wh_gpu_prepare_histogram},
    };
    return wh_fits_region(op) ? &region : &rows[op->code];
}

bool wh_gpu_accepts(const wh_node *node, wh_accepts *accepts)
{
    *accepts = (wh_accepts){.any_strides = wh_fits_region(node->op), .alignment = ALIGNMENT};
    return find_row(node->op)->prepare != NULL;
}

typedef struct request_list {
    wh_gpu *gpu;
    const wh_prepare_request *items;
    size_t count;
} request_list;

static void plan_vendor_kernels(void *user)
{
    const request_list *requests = user;
    for (size_t i = 0; i < requests->count; i++)
        if (find_row(requests->items[i].group->nodes[0]->op)->prepare == wh_gpu_prepare_conv)
            wh_plan_vendor_conv(requests->gpu, &requests->items[i]);
}

void wh_gpu_precompile(void *device, const wh_prepare_request *requests, size_t count)
{
    wh_jit_batch batch = {.gpu = device};
    for (size_t i = 0; i < count; i++) {
        const kernel_row *row = find_row(requests[i].group->nodes[0]->op);
        if (row->list_sources)
            row->list_sources(device, &requests[i], &batch);
    }
    wh_jit_batch_finish(&batch, plan_vendor_kernels, &(request_list){device, requests, count});
}

whet_status wh_gpu_prepare(void *device, const wh_prepare_request *request, wh_kernel **kernel)
{
    const wh_op *op = request->group->nodes[0]->op;
    const kernel_row *row = find_row(op);
    return row->prepare ? row->prepare(device, request, kernel)
                        : WH_FAIL(WHET_INTERNAL_ERROR, "the GPU has no kernel for %s", op->name);
}
