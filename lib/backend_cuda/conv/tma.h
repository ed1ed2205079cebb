/* The host's side of the kernels that Hopper's bulk copy engine feeds. */
#ifndef WH_CUDA_BULK_H
#define WH_CUDA_BULK_H

#include "backend_cuda/jit/launch.h"
#include "backend_cuda/region/source.h"

/* bulk_kernel.cuh's Plan, less the alignment, which only the kernel needs. */
typedef struct wh_bulk_plan {
    unsigned char image[sizeof(CUtensorMap)];
    unsigned char weights[sizeof(CUtensorMap)];
    uint32_t tiles;
    int slices;
    int slots;
    int slot_bytes;
    int stages;
    int staying_bytes;
    unsigned char padding[40];
} wh_bulk_plan;

/* Whether the copy engine can follow the source's window. */
bool wh_bulk_can_copy(const wh_source *source);

/* Whether it is a folded stem, whose lines the tensor cores can read in place. */
bool wh_bulk_is_stem(const wh_source *source);

/* Chooses the tiles, and puts the source's window in the terms of the copy engine. */
void wh_choose_bulk_form(const wh_gpu *gpu, int64_t pixels, int streams, wh_region_form *form,
                         wh_source *source);

/* Shares out shared memory. Sets all but the grid's height, and gives the greatest with work. */
int64_t wh_plan_bulk(const wh_source *source, wh_region_form form, int64_t pixels,
                     wh_bulk_plan *plan, wh_grid *grid);

/* Describes the source's operands, which must have their addresses, in the plan. */
whet_status wh_map_bulk(const wh_source *source, wh_region_form form, int64_t pixels,
                        wh_bulk_plan *plan);

/* In stem_gradient.c, for a weight gradient with 16 bits and its channels last. */
bool wh_has_stem_gradient(const wh_gpu *gpu, const wh_group *group);
whet_status wh_prepare_stem_gradient(wh_gpu *gpu, const wh_prepare_request *request,
                                     wh_kernel **out);

/* Cuts a stem's lines into tiles, and gives their length. */
int wh_cut_stem(wh_source *source);

/* Maps of a stem's image, and of 16-bit elements in boxes of 64 by `middle` by `outer`. */
whet_status wh_map_stem(void *map, const wh_source *source, int64_t images, int tile_pixels);
whet_status wh_map_lines(void *map, const void *address, const int64_t size[3], int middle,
                         int outer);

#endif
