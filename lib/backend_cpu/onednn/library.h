/* oneDNN's functions. The library is loaded when a layer first needs it, which few do. */
#ifndef WH_BACKEND_CPU_ONEDNN_LIBRARY_H
#define WH_BACKEND_CPU_ONEDNN_LIBRARY_H

#include "core/os/library.h"

#include <dnnl.h>
#include <dnnl_debug.h>

#if DNNL_VERSION_MAJOR >= 3
#define WH_DNNL_VERSIONED_FUNCTIONS(X) \
    X(dnnl_, memory_desc_create_with_tag) \
    X(dnnl_, memory_desc_destroy) \
    X(dnnl_, memory_desc_query) \
    X(dnnl_, convolution_forward_primitive_desc_create) \
    X(dnnl_, convolution_backward_weights_primitive_desc_create) \
    X(dnnl_, convolution_backward_data_primitive_desc_create) \
    X(dnnl_, matmul_primitive_desc_create) \
    X(dnnl_, set_verbose)
#else
#define WH_DNNL_VERSIONED_FUNCTIONS(X) \
    X(dnnl_, memory_desc_init_by_tag) \
    X(dnnl_, primitive_desc_create) \
    X(dnnl_, primitive_desc_query) \
    X(dnnl_, primitive_desc_iterator_create) \
    X(dnnl_, primitive_desc_iterator_fetch) \
    X(dnnl_, primitive_desc_iterator_next) \
    X(dnnl_, primitive_desc_iterator_destroy) \
    X(dnnl_, dilated_convolution_forward_desc_init) \
    X(dnnl_, dilated_convolution_backward_weights_desc_init) \
    X(dnnl_, dilated_convolution_backward_data_desc_init) \
    X(dnnl_, matmul_desc_init)
#endif

#define WH_DNNL_FUNCTIONS(X) \
    X(dnnl_, version) \
    X(dnnl_, status2str) \
    X(dnnl_, engine_create) \
    X(dnnl_, engine_destroy) \
    X(dnnl_, stream_create) \
    X(dnnl_, stream_destroy) \
    X(dnnl_, stream_wait) \
    X(dnnl_, memory_create) \
    X(dnnl_, memory_destroy) \
    X(dnnl_, memory_set_data_handle) \
    X(dnnl_, memory_desc_equal) \
    X(dnnl_, memory_desc_get_size) \
    X(dnnl_, primitive_attr_create) \
    X(dnnl_, primitive_attr_destroy) \
    X(dnnl_, primitive_attr_set_scratchpad_mode) \
    X(dnnl_, primitive_create) \
    X(dnnl_, primitive_destroy) \
    X(dnnl_, primitive_execute) \
    X(dnnl_, primitive_desc_destroy) \
    X(dnnl_, primitive_desc_query_md) \
    X(dnnl_, reorder_primitive_desc_create) \
    X(dnnl_, get_effective_cpu_isa) \
    WH_DNNL_VERSIONED_FUNCTIONS(X)

/* Filled by wh_dnnl_load. */
extern struct wh_dnnl_functions {
    WH_DNNL_FUNCTIONS(WH_FUNCTION_POINTER)
} wh_onednn;

#endif
