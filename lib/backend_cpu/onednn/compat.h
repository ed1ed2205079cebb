/* One interface over oneDNN 2 and 3, whose C APIs differ in how descriptors are made. */
#ifndef WH_BACKEND_CPU_ONEDNN_COMPAT_H
#define WH_BACKEND_CPU_ONEDNN_COMPAT_H

#include "backend.h"
#include "backend_cpu/onednn/library.h"

#if DNNL_VERSION_MAJOR >= 3
typedef dnnl_memory_desc_t wh_dnnl_layout;
typedef const_dnnl_memory_desc_t wh_dnnl_const_layout;
#else
typedef dnnl_memory_desc_t *wh_dnnl_layout;
typedef const dnnl_memory_desc_t *wh_dnnl_const_layout;
#endif

/* NULL on failure. Freeing accepts NULL. */
wh_dnnl_layout wh_dnnl_layout_create(const wh_shape *shape, whet_dtype dtype,
                                     dnnl_format_tag_t tag);
void wh_dnnl_layout_free(wh_dnnl_layout layout);
/* Of where a blocked layout puts its elements. */
uint64_t wh_dnnl_layout_hash(wh_dnnl_const_layout layout);

typedef struct wh_dnnl_conv {
    wh_dnnl_layout x;
    wh_dnnl_layout weight;
    wh_dnnl_layout y;
    dnnl_dims_t stride;
    dnnl_dims_t gaps; /* the dilation, less 1 */
    dnnl_dims_t before;
    dnnl_dims_t after;
    bool is_ordinary;
    bool may_use_amx;
} wh_dnnl_conv;

/* Gradients take the forward descriptor as a hint. */
dnnl_status_t wh_dnnl_describe_forward(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                       const wh_dnnl_conv *conv,
                                       const_dnnl_primitive_attr_t attributes);
dnnl_status_t wh_dnnl_describe_gradient(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                        const wh_dnnl_conv *conv, bool of_weight,
                                        const_dnnl_primitive_desc_t hint,
                                        const_dnnl_primitive_attr_t attributes);
dnnl_status_t wh_dnnl_describe_matmul(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                      wh_dnnl_layout const *layouts,
                                      const_dnnl_primitive_attr_t attributes);

#endif
