/* Convolutions and matmuls through oneDNN. Images stay in their own layout. Weights go to
 * whatever blocked format the primitive prefers: once if they are constant, else in every run. */
#include "backend_cpu/onednn/kernel.h"

/* oneDNN's names for x, the weight and y, by direction. */
static const int argument_roles[][3] = {
    [WH_CONV_FORWARD] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST},
    [WH_CONV_INPUT_GRADIENT] = {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST},
    [WH_CONV_WEIGHT_GRADIENT] = {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST},
};

static wh_dnnl_layout image_layout(wh_dnnl_kernel *kernel, const whet_value *image)
{
    return wh_dnnl_add_layout(kernel, &image->shape, image->dtype,
                              image->layout == WHET_LAYOUT_CHANNELS_LAST ? dnnl_nhwc : dnnl_nchw);
}

static wh_dnnl_layout weight_layout(wh_dnnl_kernel *kernel, const whet_value *weight, int groups,
                                    bool any)
{
    const int64_t *dim = weight->shape.dim;
    bool channels_last = weight->layout == WHET_LAYOUT_CHANNELS_LAST;
    if (groups == 1)
        return wh_dnnl_add_layout(kernel, &weight->shape, weight->dtype,
                                  any             ? dnnl_format_tag_any
                                  : channels_last ? dnnl_ohwi
                                                  : dnnl_oihw);
    wh_shape grouped = WH_SHAPE(groups, dim[0] / groups, dim[1], dim[2], dim[3]);
    return wh_dnnl_add_layout(kernel, &grouped, weight->dtype,
                              any             ? dnnl_format_tag_any
                              : channels_last ? dnnl_gohwi
                                              : dnnl_goihw);
}

static wh_dnnl_conv describe(wh_dnnl_kernel *kernel, wh_conv_roles roles)
{
    const wh_group *group = kernel->group;
    wh_window window = *(const wh_window *)group->nodes[0]->attributes;
    const whet_value *x = wh_group_operand(group, roles.x);
    const whet_value *weight = wh_group_operand(group, roles.weight);
    wh_dnnl_conv conv = {0};
    conv.x = image_layout(kernel, x);
    conv.y = image_layout(kernel, wh_group_operand(group, roles.y));
    conv.weight = weight_layout(kernel, weight, window.groups, true);
    for (int axis = 0; axis < 2; axis++) {
        conv.stride[axis] = window.stride[axis];
        conv.gaps[axis] = window.dilation[axis] - 1;
        conv.before[axis] = window.before[axis];
        conv.after[axis] = window.after[axis];
        window.size[axis] = (int)weight->shape.dim[2 + axis];
        window.input[axis] = (int)x->shape.dim[2 + axis];
    }
    conv.is_ordinary = wh_dnnl_is_ordinary(&window);
    conv.may_use_amx = wh_dnnl_uses_amx(&window, roles.direction == WH_CONV_WEIGHT_GRADIENT);
    return conv;
}

static dnnl_primitive_desc_t choose_primitive(wh_dnnl_kernel *kernel, const wh_dnnl_conv *conv,
                                              wh_conv_roles roles)
{
    dnnl_engine_t engine = kernel->cpu->dnnl->engine;
    dnnl_primitive_desc_t forward = NULL;
    dnnl_primitive_desc_t gradient = NULL;
    if (!WH_DNNL(kernel, wh_dnnl_describe_forward(&forward, engine, conv, kernel->attributes)))
        return NULL;
    if (roles.direction == WH_CONV_FORWARD)
        return forward;
    kernel->status = wh_dnnl_describe_gradient(&gradient, engine, conv,
                                               roles.direction == WH_CONV_WEIGHT_GRADIENT, forward,
                                               kernel->attributes);
    wh_onednn.primitive_desc_destroy(forward);
    return kernel->status == dnnl_success ? gradient : NULL;
}

static whet_status add_steps(wh_dnnl_kernel *kernel, const wh_prepare_request *request,
                             const wh_dnnl_conv *conv, wh_conv_roles roles,
                             const_dnnl_primitive_desc_t primitive)
{
    const wh_window *window = kernel->group->nodes[0]->attributes;
    const whet_value *weight = wh_group_operand(kernel->group, roles.weight);
    bool writes_weight = roles.direction == WH_CONV_WEIGHT_GRADIENT;
    wh_dnnl_const_layout own = weight_layout(kernel, weight, window->groups, false);
    wh_dnnl_const_layout blocked = wh_onednn.primitive_desc_query_md(
        primitive, writes_weight ? dnnl_query_diff_weights_md : dnnl_query_weights_md, 0);
    WH_TRY(wh_dnnl_kernel_status(kernel));
    bool reorders = !wh_onednn.memory_desc_equal(own, blocked);
    wh_dnnl_place place = wh_dnnl_address(roles.weight);
    if (reorders && !writes_weight && weight->constant) {
        WH_TRY(wh_dnnl_pack(kernel, request, roles.weight, own, blocked));
        place.kind = WH_PACKED;
    } else if (reorders) {
        place = wh_dnnl_reserve(kernel, blocked);
        if (!writes_weight)
            wh_dnnl_add_reorder(kernel, own, wh_dnnl_address(roles.weight), blocked, place);
    }
    const int *names = argument_roles[roles.direction];
    wh_dnnl_add_step(kernel, primitive);
    wh_dnnl_add_argument(kernel, names[0], conv->x, wh_dnnl_address(roles.x));
    wh_dnnl_add_argument(kernel, names[1], blocked, place);
    wh_dnnl_add_argument(kernel, names[2], conv->y, wh_dnnl_address(roles.y));
    if (reorders && writes_weight)
        wh_dnnl_add_reorder(kernel, blocked, place, own, wh_dnnl_address(roles.weight));
    return wh_dnnl_kernel_status(kernel);
}

whet_status wh_dnnl_prepare_conv(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    WH_TRY(wh_dnnl_kernel_create(cpu, request->group, out));
    wh_dnnl_kernel *kernel = (wh_dnnl_kernel *)*out;
    kernel->base.algorithm = WH_CPU_ONEDNN;
    wh_conv_roles roles = wh_find_conv_roles(request->group);
    wh_dnnl_conv conv = describe(kernel, roles);
    dnnl_primitive_desc_t primitive = choose_primitive(kernel, &conv, roles);
    if (!primitive)
        return wh_dnnl_kernel_status(kernel);
    whet_status status = add_steps(kernel, request, &conv, roles, primitive);
    wh_onednn.primitive_desc_destroy(primitive);
    return status;
}

whet_status wh_dnnl_prepare_matmul(wh_cpu *cpu, const wh_prepare_request *request, wh_kernel **out)
{
    static const int names[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
    static const dnnl_format_tag_t tags[2][2] = {{dnnl_ab, dnnl_ba}, {dnnl_abc, dnnl_acb}};
    WH_TRY(wh_dnnl_kernel_create(cpu, request->group, out));
    wh_dnnl_kernel *kernel = (wh_dnnl_kernel *)*out;
    const wh_matmul *how = request->group->nodes[0]->attributes;
    int transposed[] = {how->transpose_a, how->transpose_b, 0};
    wh_dnnl_layout layouts[3];
    for (int i = 0; i < 3; i++) {
        const whet_value *matrix = wh_group_operand(request->group, i);
        wh_shape shape = matrix->shape;
        int rows = shape.rank - 2;
        shape.dim[rows] = matrix->shape.dim[rows + transposed[i]];
        shape.dim[rows + 1] = matrix->shape.dim[rows + !transposed[i]];
        layouts[i] = wh_dnnl_add_layout(kernel, &shape, matrix->dtype, tags[rows][transposed[i]]);
    }
    dnnl_primitive_desc_t primitive;
    if (WH_DNNL(kernel, wh_dnnl_describe_matmul(&primitive, cpu->dnnl->engine, layouts,
                                                kernel->attributes))) {
        wh_dnnl_add_step(kernel, primitive);
        for (int i = 0; i < 3; i++)
            wh_dnnl_add_argument(kernel, names[i], layouts[i], wh_dnnl_address(i));
        wh_onednn.primitive_desc_destroy(primitive);
    }
    return wh_dnnl_kernel_status(kernel);
}
