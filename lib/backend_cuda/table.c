/* Which kernel runs which operator. */
#include "backend_cuda/vendor/vendor.h"
#include "backend_cuda/device/gpu.h"

enum { ALIGNMENT = 16 };

typedef whet_status (*preparer)(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);

static preparer find_preparer(const wh_op *op)
{
    static const struct {
        const char *op;
        preparer prepare;
    } kernels[] = {
        {"conv_forward", wh_gpu_prepare_conv},
        {"conv_input_gradient", wh_gpu_prepare_conv},
        {"conv_weight_gradient", wh_gpu_prepare_conv},
        {"matmul", wh_gpu_prepare_matmul},
        {"attention_forward", wh_gpu_prepare_attention},
        {"attention_backward", wh_gpu_prepare_attention},
        {"max_pool", wh_gpu_prepare_window},
        {"max_pool_gradient", wh_gpu_prepare_window},
        {"average_pool", wh_gpu_prepare_window},
        {"average_pool_gradient", wh_gpu_prepare_window},
        {"pad", wh_gpu_prepare_window},
        {"top_k", wh_gpu_prepare_top_k},
        {"concat", wh_gpu_prepare_concat},
        {"resample", wh_gpu_prepare_resample},
        {"random_mask", wh_gpu_prepare_random_mask},
        {"histogram", wh_gpu_prepare_histogram},
    };
    for (size_t i = 0; i < WH_COUNT(kernels); i++)
        if (strcmp(kernels[i].op, op->name) == 0)
            return kernels[i].prepare;
    return wh_fits_region(op) ? wh_gpu_prepare_region : NULL;
}

bool wh_gpu_accepts(const wh_node *node, wh_accepts *accepts)
{
    *accepts = (wh_accepts){.any_strides = wh_fits_region(node->op), .alignment = ALIGNMENT};
    return find_preparer(node->op) != NULL;
}

whet_status wh_gpu_prepare(void *device, const wh_prepare_request *request, wh_kernel **kernel)
{
    wh_gpu *gpu = device;
    if (gpu->rehearsing && !request->group->region)
        return wh_kernel_create(kernel, sizeof **kernel, NULL);
    return find_preparer(request->group->nodes[0]->op)(gpu, request, kernel);
}
