/* Launches of a region, alone or as the end of a chain. */
#ifndef WH_CUDA_REGION_H
#define WH_CUDA_REGION_H

#include "backend_cuda/jit/launch.h"
#include "backend_cuda/region/source.h"

/* With a maker, the launch's addresses are the group's, then the source's image and other operand;
 * `keep` has what is made stored at its own address. */
whet_status wh_prepare_region_as(wh_gpu *gpu, const wh_group *group, wh_region_form form,
                                 const wh_source *source, bool keep, wh_kernel **out);

/* A block with a thread for each of at most `most` of the packs, and as many walkers as then fit.
 */
void wh_shape_block(wh_grid *grid, int64_t packs, unsigned most, int64_t walkers);

#endif
