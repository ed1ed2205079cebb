/* Making a region's CUDA source, and compiling it. None of this needs a GPU. */
#ifndef WH_BACKEND_CUDA_REGION_SOURCE_H
#define WH_BACKEND_CUDA_REGION_SOURCE_H

#include "backend.h"

/* The choices that region_kernel.cuh is compiled for. */
typedef struct wh_region_form {
    int width;
    int unroll;
    unsigned looped;
} wh_region_form;

/* The kernel numbers operands: loads, then stores, then totals. */
int wh_region_operand_count(const wh_region *region);
const wh_operand *wh_region_operand(const wh_region *region, int index);

wh_region_form wh_choose_region_form(const wh_group *group);

/* The definitions that go before the kernel, for the caller to free. NULL if memory ran out. */
char *wh_region_definitions(const wh_region *region, wh_region_form form);

/* What a cached image depends on besides its definitions: the kernel's text and NVRTC's version. */
uint64_t wh_region_compiler_hash(void);

/* Gives machine code for sm_<capability>, for the caller to free. */
whet_status wh_compile_region(const char *definitions, int capability, void **image, size_t *size);

#endif
