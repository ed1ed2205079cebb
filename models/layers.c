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

whet_value *wh_conv_layer(whet_graph *graph, const char *name, whet_value *x, int64_t channels,
                          int size, int stride)
{
    whet_window window;
    whet_window_init(&window, sizeof window, size, stride, size / 2);
    int64_t shape[] = {channels, whet_value_size(x, 1), size, size};
    whet_value *weight =
        whet_graph_parameter(graph, wh_make_name("%s.weight", name).text, WHET_INIT_HE, 4, shape);
    return whet_op_conv(graph, x, weight, NULL, &window);
}

whet_value *wh_norm_layer(whet_graph *graph, const char *name, whet_value *x)
{
    int64_t channels = whet_value_size(x, 1);
    whet_value *scale = whet_graph_parameter(graph, wh_make_name("%s.weight", name).text,
                                             WHET_INIT_ONES, 1, &channels);
    whet_value *bias = whet_graph_parameter(graph, wh_make_name("%s.bias", name).text,
                                            WHET_INIT_ZEROS, 1, &channels);
    whet_value *mean = whet_graph_buffer(graph, wh_make_name("%s.running_mean", name).text,
                                         WHET_INIT_ZEROS, 1, &channels);
    whet_value *variance = whet_graph_buffer(graph, wh_make_name("%s.running_var", name).text,
                                             WHET_INIT_ONES, 1, &channels);
    return whet_op_batch_norm(graph, x, scale, bias, mean, variance, 1e-5F, 0.1F);
}

whet_value *wh_linear_layer(whet_graph *graph, const char *name, whet_value *x, int64_t outputs)
{
    int64_t shape[] = {outputs, whet_value_size(x, -1)};
    whet_value *weight = whet_graph_parameter(graph, wh_make_name("%s.weight", name).text,
                                              WHET_INIT_UNIFORM, 2, shape);
    whet_value *bias =
        whet_graph_parameter(graph, wh_make_name("%s.bias", name).text, WHET_INIT_ZEROS, 1, shape);
    return whet_op_linear(graph, x, weight, bias);
}
