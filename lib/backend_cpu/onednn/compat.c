/* One interface over oneDNN 2 and 3, whose C APIs differ in how descriptors are made. */
#include "backend_cpu/onednn/compat.h"

#include "core/random.h"

#define DIRECT dnnl_convolution_direct
#define GEOMETRY(conv) (conv)->stride, (conv)->gaps, (conv)->before, (conv)->after

static dnnl_data_type_t data_type(whet_dtype dtype)
{
    return dtype == WHET_BF16 ? dnnl_bf16 : dnnl_f32;
}

#if DNNL_VERSION_MAJOR >= 3

wh_dnnl_layout wh_dnnl_layout_create(const wh_shape *shape, whet_dtype dtype, dnnl_format_tag_t tag)
{
    wh_dnnl_layout layout = NULL;
    dnnl_dims_t dims = {0};
    memcpy(dims, shape->dim, sizeof shape->dim);
    wh_onednn.memory_desc_create_with_tag(&layout, shape->rank, dims, data_type(dtype), tag);
    return layout;
}

void wh_dnnl_layout_free(wh_dnnl_layout layout)
{
    wh_onednn.memory_desc_destroy(layout);
}

static uint64_t hash_list(uint64_t key, wh_dnnl_const_layout layout, dnnl_query_t length,
                          dnnl_query_t list)
{
    int32_t count = 0;
    const dnnl_dims_t *items = NULL;
    wh_onednn.memory_desc_query(layout, length, &count);
    wh_onednn.memory_desc_query(layout, list, (void *)&items);
    return items ? wh_hash(key, *items, (size_t)count * sizeof(dnnl_dim_t)) : key;
}

uint64_t wh_dnnl_layout_hash(wh_dnnl_const_layout layout)
{
    uint64_t key = wh_onednn.memory_desc_get_size(layout);
    key = hash_list(key, layout, dnnl_query_ndims_s32, dnnl_query_padded_dims);
    key = hash_list(key, layout, dnnl_query_ndims_s32, dnnl_query_strides);
    key = hash_list(key, layout, dnnl_query_inner_nblks_s32, dnnl_query_inner_blks);
    return hash_list(key, layout, dnnl_query_inner_nblks_s32, dnnl_query_inner_idxs);
}

dnnl_status_t wh_dnnl_describe_forward(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                       const wh_dnnl_conv *conv,
                                       const_dnnl_primitive_attr_t attributes)
{
    return wh_onednn.convolution_forward_primitive_desc_create(out, engine, dnnl_forward_training,
                                                               DIRECT, conv->x, conv->weight, NULL,
                                                               conv->y, GEOMETRY(conv), attributes);
}

dnnl_status_t wh_dnnl_describe_gradient(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                        const wh_dnnl_conv *conv, bool of_weight,
                                        const_dnnl_primitive_desc_t hint,
                                        const_dnnl_primitive_attr_t attributes)
{
    if (of_weight)
        return wh_onednn.convolution_backward_weights_primitive_desc_create(
            out, engine, DIRECT, conv->x, conv->weight, NULL, conv->y, GEOMETRY(conv), hint,
            attributes);
    return wh_onednn.convolution_backward_data_primitive_desc_create(
        out, engine, DIRECT, conv->x, conv->weight, conv->y, GEOMETRY(conv), hint, attributes);
}

dnnl_status_t wh_dnnl_describe_matmul(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                      wh_dnnl_layout const *layouts,
                                      const_dnnl_primitive_attr_t attributes)
{
    return wh_onednn.matmul_primitive_desc_create(out, engine, layouts[0], layouts[1], NULL,
                                                  layouts[2], attributes);
}

#else

wh_dnnl_layout wh_dnnl_layout_create(const wh_shape *shape, whet_dtype dtype, dnnl_format_tag_t tag)
{
    wh_dnnl_layout layout = wh_allocate(1, sizeof *layout);
    dnnl_dims_t dims = {0};
    memcpy(dims, shape->dim, sizeof shape->dim);
    if (layout && wh_onednn.memory_desc_init_by_tag(layout, shape->rank, dims, data_type(dtype),
                                                    tag) == dnnl_success)
        return layout;
    free(layout);
    return NULL;
}

void wh_dnnl_layout_free(wh_dnnl_layout layout)
{
    free(layout);
}

uint64_t wh_dnnl_layout_hash(wh_dnnl_const_layout layout)
{
    const dnnl_blocking_desc_t *blocking = &layout->format_desc.blocking;
    size_t axes = (size_t)layout->ndims * sizeof(dnnl_dim_t);
    size_t blocks = (size_t)blocking->inner_nblks * sizeof(dnnl_dim_t);
    uint64_t key = wh_hash(wh_onednn.memory_desc_get_size(layout), layout->padded_dims, axes);
    key = wh_hash(wh_hash(key, blocking->strides, axes), blocking->inner_blks, blocks);
    return wh_hash(key, blocking->inner_idxs, blocks);
}

/* Two of oneDNN 2.6's AVX-512 kernels for bf16 give wrong sums. That for 1x1 convolutions does at
 * some image sizes, when it has an odd number of channels to add up. That for the weight's gradient
 * does for unusual windows, and with dilation when its input channels do not fill blocks of 16.
 * With a stride and such channels, the 1x1 weight gradient gives wrong sums or hangs, on AVX2 too.
 */
static bool is_faulty(const_dnnl_primitive_desc_t candidate, const wh_dnnl_conv *conv,
                      bool for_weights)
{
    const char *name = "";
    const dnnl_dim_t *channels = &conv->weight->dims[conv->weight->ndims - 4];
    bool is_dilated = conv->gaps[0] || conv->gaps[1];
    bool is_strided = conv->stride[0] > 1 || conv->stride[1] > 1;
    wh_onednn.primitive_desc_query(candidate, dnnl_query_impl_info_str, 0, (void *)&name);
    return (strstr(name, "bf16_1x1") && (channels[0] % 2 || channels[1] % 2)) ||
           (strstr(name, "jit_bf16:") && conv->x->dims[3] < conv->stride[1]) ||
           (strstr(name, "jit_bf16:") && for_weights &&
            (!conv->is_ordinary || (is_dilated && channels[1] % 16))) ||
           (strstr(name, "1x1") && for_weights && is_strided && channels[1] % 16) ||
           (strstr(name, "amx") && !conv->may_use_amx);
}

static dnnl_status_t first_sound(dnnl_primitive_desc_t *out,
                                 const dnnl_convolution_desc_t *operation, const wh_dnnl_conv *conv,
                                 const_dnnl_primitive_attr_t attributes, dnnl_engine_t engine,
                                 const_dnnl_primitive_desc_t hint)
{
    dnnl_primitive_desc_iterator_t candidates = NULL;
    dnnl_status_t status =
        wh_onednn.primitive_desc_iterator_create(&candidates, operation, attributes, engine, hint);
    while (status == dnnl_success) {
        *out = wh_onednn.primitive_desc_iterator_fetch(candidates);
        if (!*out)
            status = dnnl_out_of_memory;
        if (!*out || !is_faulty(*out, conv, operation->prop_kind == dnnl_backward_weights))
            break;
        wh_onednn.primitive_desc_destroy(*out);
        status = wh_onednn.primitive_desc_iterator_next(candidates);
    }
    wh_onednn.primitive_desc_iterator_destroy(candidates);
    return status == dnnl_iterator_ends ? dnnl_unimplemented : status;
}

dnnl_status_t wh_dnnl_describe_forward(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                       const wh_dnnl_conv *conv,
                                       const_dnnl_primitive_attr_t attributes)
{
    dnnl_convolution_desc_t operation;
    dnnl_status_t status = wh_onednn.dilated_convolution_forward_desc_init(
        &operation, dnnl_forward_training, DIRECT, conv->x, conv->weight, NULL, conv->y,
        GEOMETRY(conv));
    return status == dnnl_success ? first_sound(out, &operation, conv, attributes, engine, NULL)
                                  : status;
}

dnnl_status_t wh_dnnl_describe_gradient(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                        const wh_dnnl_conv *conv, bool of_weight,
                                        const_dnnl_primitive_desc_t hint,
                                        const_dnnl_primitive_attr_t attributes)
{
    dnnl_convolution_desc_t operation;
    dnnl_status_t status =
        of_weight ? wh_onednn.dilated_convolution_backward_weights_desc_init(
                        &operation, DIRECT, conv->x, conv->weight, NULL, conv->y, GEOMETRY(conv))
                  : wh_onednn.dilated_convolution_backward_data_desc_init(
                        &operation, DIRECT, conv->x, conv->weight, conv->y, GEOMETRY(conv));
    return status == dnnl_success ? first_sound(out, &operation, conv, attributes, engine, hint)
                                  : status;
}

dnnl_status_t wh_dnnl_describe_matmul(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                      wh_dnnl_layout const *layouts,
                                      const_dnnl_primitive_attr_t attributes)
{
    dnnl_matmul_desc_t operation;
    dnnl_status_t status =
        wh_onednn.matmul_desc_init(&operation, layouts[0], layouts[1], NULL, layouts[2]);
    return status == dnnl_success
               ? wh_onednn.primitive_desc_create(out, &operation, attributes, engine, NULL)
               : status;
}

#endif
