/* The definitions from which kernels/region_parts.cuh makes a region's code. None of this needs a
 * GPU. */
#ifndef WH_BACKEND_CUDA_REGION_SOURCE_H
#define WH_BACKEND_CUDA_REGION_SOURCE_H

#include "backend.h"

/* In a fused epilogue, the address of a load that takes the convolution's result from registers. */
enum { WH_PRODUCED = -1 };

enum { WH_LONGEST_ROW = 1024 }; /* a warp holds it in 32 registers for each value */

/* How a kernel's threads walk over a region. */
typedef struct wh_region_form {
    int width;       /* elements in a pack, along the innermost axis */
    int unroll;      /* packs that a thread has in flight for each operand */
    unsigned looped; /* a bit for each axis that a thread loops over */
    int sharers;     /* by row: the threads that hold one */
} wh_region_form;

/* The kernel numbers operands: loads, then stores, then totals. */
int wh_region_operand_count(const wh_region *region);
const wh_operand *wh_region_operand(const wh_region *region, int index);

/* Whether every operand is either the same along the innermost axis, or in aligned packs there. */
bool wh_packs_fit(const wh_group *group, int width);

/* The reduced axes if there are any, and otherwise all but the innermost. */
unsigned wh_looped_axes(const wh_region *region);

/* For a region on its own. */
wh_region_form wh_choose_region_form(const wh_group *group);

/* How many of a region's loads from memory change as a thread loops. */
int wh_count_streams(const wh_region *region);

/* The region's definitions and then `more`, for the caller to free. */
whet_status wh_define_region(char **definitions, const wh_region *region, wh_region_form form,
                             const char *more);

#endif
