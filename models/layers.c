/* Layers with PyTorch's parameter names, from which the architectures are built. */
#include "layers.h"

#include <stdarg.h>
#include <stdio.h>

wh_name wh_make_name(const char *format, ...)
{
    wh_name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

whet_value *wh_image_input(whet_graph *graph, int64_t channels)
{
    int64_t shape[] = {WHET_UNKNOWN, channels, WHET_UNKNOWN, WHET_UNKNOWN};
    return whet_graph_input(graph, "image", WHET_F32, 4, shape);
}

whet_value *wh_conv_layer(whet_graph *graph, const char *name, whet_value *x, wh_conv conv)
{
    whet_window window;
    int dilation = conv.dilation ? conv.dilation : 1;
    whet_window_init(&window, sizeof window, conv.size,
                     conv.patches  ? conv.size
                     : conv.stride ? conv.stride
                                   : 1,
                     conv.patches ? 0 : conv.size / 2 * dilation);
    window.dilation[0] = window.dilation[1] = dilation;
    window.groups = conv.groups ? conv.groups : 1;
    int64_t shape[] = {conv.channels, whet_value_size(x, 1) / window.groups, conv.size, conv.size};
    whet_value *weight =
        whet_graph_parameter(graph, WH_NAME("%s.weight", name),
                             conv.in_head ? WHET_INIT_UNIFORM : WHET_INIT_HE, 4, shape);
    whet_value *bias =
        conv.bias ? whet_graph_parameter(graph, WH_NAME("%s.bias", name), WHET_INIT_ZEROS, 1, shape)
                  : NULL;
    return whet_op_conv(graph, x, weight, bias, &window);
}

whet_value *wh_norm_layer(whet_graph *graph, const char *name, whet_value *x)
{
    return wh_tuned_norm_layer(graph, name, x, 1e-5F, 0.1F);
}

/* Without momentum, it is frozen. */
whet_value *wh_tuned_norm_layer(whet_graph *graph, const char *name, whet_value *x, float epsilon,
                                float momentum)
{
    int64_t channels = whet_value_size(x, 1);
    whet_value *(*declare)(whet_graph *, const char *, whet_init, int, const int64_t *) =
        momentum > 0 ? whet_graph_parameter : whet_graph_buffer;
    whet_value *scale = declare(graph, WH_NAME("%s.weight", name), WHET_INIT_ONES, 1, &channels);
    whet_value *bias = declare(graph, WH_NAME("%s.bias", name), WHET_INIT_ZEROS, 1, &channels);
    whet_value *mean =
        whet_graph_buffer(graph, WH_NAME("%s.running_mean", name), WHET_INIT_ZEROS, 1, &channels);
    whet_value *variance =
        whet_graph_buffer(graph, WH_NAME("%s.running_var", name), WHET_INIT_ONES, 1, &channels);
    return whet_op_batch_norm(graph, x, scale, bias, mean, variance, epsilon, momentum);
}

whet_value *wh_freezable_norm_layer(whet_graph *graph, const char *name, whet_value *x, bool frozen)
{
    return frozen ? wh_tuned_norm_layer(graph, name, x, 1e-5F, 0) : wh_norm_layer(graph, name, x);
}

whet_value *wh_layer_norm_layer(whet_graph *graph, const char *name, whet_value *x, float epsilon)
{
    int64_t features = whet_value_size(x, -1);
    whet_value *scale =
        whet_graph_parameter(graph, WH_NAME("%s.weight", name), WHET_INIT_ONES, 1, &features);
    whet_value *bias =
        whet_graph_parameter(graph, WH_NAME("%s.bias", name), WHET_INIT_ZEROS, 1, &features);
    return whet_op_layer_norm(graph, x, scale, bias, epsilon);
}

whet_value *wh_linear_layer(whet_graph *graph, const char *name, whet_value *x, int64_t outputs)
{
    int64_t shape[] = {outputs, whet_value_size(x, -1)};
    whet_value *weight =
        whet_graph_parameter(graph, WH_NAME("%s.weight", name), WHET_INIT_UNIFORM, 2, shape);
    whet_value *bias =
        whet_graph_parameter(graph, WH_NAME("%s.bias", name), WHET_INIT_ZEROS, 1, shape);
    return whet_op_linear(graph, x, weight, bias);
}

whet_value *wh_global_pool(whet_graph *graph, whet_value *x, bool keep_axes)
{
    return whet_op_mean(graph, x, 2, (int[]){2, 3}, keep_axes);
}

whet_value *wh_stem_pool(whet_graph *graph, whet_value *x)
{
    whet_window pool;
    whet_window_init(&pool, sizeof pool, 3, 2, 1);
    return whet_op_max_pool(graph, x, &pool);
}

whet_value *wh_as_rows(whet_graph *graph, whet_value *map)
{
    map = whet_op_reshape(graph, map, 3, (int64_t[]){0, 0, -1});
    return whet_op_transpose(graph, map, 3, (int[]){0, 2, 1});
}

whet_value *wh_times(whet_graph *graph, whet_value *x, double factor)
{
    return whet_op_multiply(graph, x, whet_graph_scalar(graph, (float)factor));
}

whet_value *wh_plus(whet_graph *graph, whet_value *x, double term)
{
    return whet_op_add(graph, x, whet_graph_scalar(graph, (float)term));
}

whet_value *wh_joined(whet_graph *graph, whet_value *a, whet_value *b)
{
    return whet_op_concat(graph, 2, (whet_value *[]){a, b}, -1);
}

whet_value *wh_pair(whet_graph *graph, whet_value *x, int64_t which)
{
    return whet_op_slice(graph, x, -1, 2 * which, 2);
}

whet_value *wh_length_of(whet_graph *graph, whet_value *like, int axis)
{
    return wh_plus(graph, whet_op_max(graph, whet_op_positions(graph, like, axis), 1, &axis, true),
                   1);
}

whet_value *wh_numbers_along(whet_graph *graph, const float *numbers, int64_t count, int axis,
                             int rank)
{
    whet_tensor tensor = {
        .data = (void *)numbers, .dtype = WHET_F32, .layout = WHET_LAYOUT_PLAIN, .rank = rank};
    for (int i = 0; i < rank; i++)
        tensor.shape[i] = i == axis ? count : 1;
    return whet_graph_constant(graph, &tensor);
}
