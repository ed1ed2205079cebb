/* Layers with PyTorch's parameter names, from which the architectures are built. */
#ifndef WH_MODELS_LAYERS_H
#define WH_MODELS_LAYERS_H

#include <whet/ops.h>

/* Returned by value, so that a name can be made inside an argument list. */
typedef struct wh_name {
    char text[128];
} wh_name;

wh_name wh_make_name(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A square convolution without bias, padded by half its size. */
whet_value *wh_conv_layer(whet_graph *graph, const char *name, whet_value *x, int64_t channels,
                          int size, int stride);
whet_value *wh_norm_layer(whet_graph *graph, const char *name, whet_value *x);
whet_value *wh_linear_layer(whet_graph *graph, const char *name, whet_value *x, int64_t outputs);

#endif
