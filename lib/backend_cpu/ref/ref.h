/* The reference kernels. Each sees plain f32 arrays, whatever the real types and layouts are,
 * and sums in f64. */
#ifndef WH_BACKEND_CPU_REF_REF_H
#define WH_BACKEND_CPU_REF_REF_H

#include "backend.h"

typedef struct wh_ref_call {
    const wh_node *node;
    const float *in[WH_MAX_ARITY]; /* those of a pointwise node are already broadcast */
    float *out[WH_MAX_NODE_OUTPUTS];
    double *scratch;
} wh_ref_call;

void wh_ref_pointwise(const wh_ref_call *call);
void wh_ref_reduce(const wh_ref_call *call);
void wh_ref_top_k(const wh_ref_call *call);
void wh_ref_pad(const wh_ref_call *call);
void wh_ref_concat(const wh_ref_call *call);
void wh_ref_resample(const wh_ref_call *call);
void wh_ref_upsampled_loss(const wh_ref_call *call);
void wh_ref_upsampled_loss_gradient(const wh_ref_call *call);
void wh_ref_gather(const wh_ref_call *call);
void wh_ref_scatter(const wh_ref_call *call);
void wh_ref_gather_sum(const wh_ref_call *call);
void wh_ref_scatter_sum(const wh_ref_call *call);
void wh_ref_gather_dot(const wh_ref_call *call);
void wh_ref_random_mask(const wh_ref_call *call);
void wh_ref_histogram(const wh_ref_call *call);
void wh_ref_max_pool(const wh_ref_call *call);
void wh_ref_max_pool_gradient(const wh_ref_call *call);
void wh_ref_average_pool(const wh_ref_call *call);
void wh_ref_average_pool_gradient(const wh_ref_call *call);
void wh_ref_conv_forward(const wh_ref_call *call);
void wh_ref_conv_input_gradient(const wh_ref_call *call);
void wh_ref_conv_weight_gradient(const wh_ref_call *call);
void wh_ref_matmul(const wh_ref_call *call);
void wh_ref_attention(const wh_ref_call *call);
void wh_ref_attention_gradient(const wh_ref_call *call);

/* How many doubles of scratch a convolution or either of its gradients needs. */
size_t wh_ref_conv_scratch(const wh_group *group);

#endif
