/* Making a region's CUDA source, and compiling it. None of this needs a GPU. */
#ifndef WH_BACKEND_CUDA_REGION_SOURCE_H
#define WH_BACKEND_CUDA_REGION_SOURCE_H

#include "backend.h"

/* What makes a chain's first value. */
typedef enum wh_maker {
    WH_MAKER_NONE,
    WH_MAKER_DEPTHWISE,
    WH_MAKER_POOL_GRADIENT,
    WH_MAKER_GEMM,
    /* These are other ways to make some of the products. */
    WH_MAKER_THIN,
    WH_MAKER_BULK,
    WH_MAKER_BULK_TALL /* with longer tiles, and fewer warps for the region */
} wh_maker;

/* The choices that a region's kernel is compiled for. */
typedef struct wh_region_form {
    int width;
    int unroll;
    unsigned looped;

    wh_maker maker;
    int made; /* the address of what it makes, or -1 */
    whet_dtype dtype;
    int taps[2]; /* of a gather */
    int spread;
    int stride;
    int origin;
    int step;
    int warpgroups; /* of a product */
    int columns;
    int stages;
    int resident; /* blocks on a multiprocessor */
    int splits;   /* blocks that share a tile */
    int slices;   /* of a thin product: 32 each of its inner axis */
    bool transposed;
    bool pointwise;
    int rows; /* of a bulk product */
    int finishers;
    bool stem;
} wh_region_form;

static inline bool wh_is_bulk(wh_maker maker)
{
    return maker >= WH_MAKER_BULK;
}

/* The bytes of a stem's line that a tile reads: 16 a pixel, and 8 more pixels for the last window.
 */
static inline int wh_stem_pitch(int tile_pixels)
{
    return (tile_pixels + 8) * 16;
}

/* The kernel numbers operands: loads, then stores, then totals. */
int wh_region_operand_count(const wh_region *region);
const wh_operand *wh_region_operand(const wh_region *region, int index);

/* Whether every operand is either the same along the innermost axis, or in aligned packs there. */
bool wh_packs_fit(const wh_group *group, int width);

/* For a region on its own. */
wh_region_form wh_choose_region_form(const wh_group *group);

/* How many of a region's loads change as a thread loops. */
int wh_count_streams(const wh_region *region, wh_region_form form);

/* The definitions that go before the kernel, for the caller to free. NULL if memory ran out. */
char *wh_region_definitions(const wh_region *region, wh_region_form form);

/* Writes hopper.cuh's MULTIPLY, for a right matrix of up to 256 columns. */
enum { WH_PRODUCT_TEXT = 3000 };
void wh_define_product(char text[WH_PRODUCT_TEXT], whet_dtype dtype, int columns,
                       bool left_transposed, bool right_transposed);

/* What a cached image depends on besides its definitions: the kernel's text and NVRTC's version. */
uint64_t wh_region_compiler_hash(void);

/* Gives machine code for sm_<capability>, for the caller to free. */
whet_status wh_compile_region(const char *definitions, int capability, void **image, size_t *size);

#endif
