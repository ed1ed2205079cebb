/* whet's own convolution kernels, and the choice between them and cuDNN's. */
#ifndef WH_CUDA_CHAIN_H
#define WH_CUDA_CHAIN_H

#include "backend_cuda/region/region.h"

/* In chain.c: the backend's functions. What is none of its business it hands on to the table. */
bool wh_gpu_chains(const wh_group *producer, const wh_group *consumer);
whet_status wh_gpu_prepare_any(void *device, const wh_prepare_request *request, wh_kernel **out);

/* In makers.c. Which of whet's kernels can make a node's result on any GPU, or on Hopper. */
wh_maker wh_find_maker(const wh_group *producer);
bool wh_can_make(const wh_gpu *gpu, const wh_group *producer, wh_maker maker);
wh_region_form wh_choose_chain_form(const wh_gpu *gpu, const wh_group *producer,
                                    const wh_group *consumer, wh_maker maker, wh_source *source);
/* Whether all of a convolution's operands have 16 bits and are channels-last. */
bool wh_is_half_image_work(const wh_group *group);
bool wh_is_depthwise(const wh_group *group);

/* In depthwise.c. */
whet_status wh_prepare_depthwise_gradient(wh_gpu *gpu, const wh_prepare_request *request,
                                          wh_kernel **out);

/* In stem.c: a convolution, chain or weight gradient over at most 4 channels, with a stride of 2 or
 * patches.
 */
bool wh_is_stem(const wh_group *group);
whet_status wh_prepare_stem(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel **out);

/* In race.c: the milliseconds that each kernel of a group takes, on made-up operands. */
whet_status wh_race(wh_gpu *gpu, const wh_prepare_request *request, wh_kernel *const *kernels,
                    int count, float *milliseconds);

#endif
