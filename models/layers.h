/* Layers with PyTorch's parameter names, from which the architectures are built. */
#ifndef WH_MODELS_LAYERS_H
#define WH_MODELS_LAYERS_H

#include <whet/whet.h>

/* Returned by value, so that a name can be made inside an argument list. */
typedef struct wh_name {
    char text[128];
} wh_name;

wh_name wh_make_name(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define WH_NAME(...) (wh_make_name(__VA_ARGS__).text)

/* Starts the name of an output that only whet's tasks read, which users never see. */
#define WH_OWN_PREFIX "whet/"

/* A square convolution, padded to keep the size. Stride, dilation and groups may be left at 0. */
typedef struct wh_conv {
    int64_t channels;
    int size;
    int stride;
    int dilation;
    int groups;
    bool bias;
    bool patches; /* unpadded, with a stride of its size */
    bool in_head; /* starts with the smaller weights that PyTorch gives a new layer */
} wh_conv;

whet_value *wh_image_input(whet_graph *graph, int64_t channels);
whet_value *wh_conv_layer(whet_graph *graph, const char *name, whet_value *x, wh_conv conv);
whet_value *wh_norm_layer(whet_graph *graph, const char *name, whet_value *x);
whet_value *wh_tuned_norm_layer(whet_graph *graph, const char *name, whet_value *x, float epsilon,
                                float momentum);
/* A frozen one has buffers for its scale and bias too, so training leaves all of it alone. */
whet_value *wh_freezable_norm_layer(whet_graph *graph, const char *name, whet_value *x,
                                    bool frozen);
whet_value *wh_layer_norm_layer(whet_graph *graph, const char *name, whet_value *x, float epsilon);
whet_value *wh_linear_layer(whet_graph *graph, const char *name, whet_value *x, int64_t outputs);
whet_value *wh_global_pool(whet_graph *graph, whet_value *x, bool keep_axes);
/* The 3x3 maximum that halves a stem's output. */
whet_value *wh_stem_pool(whet_graph *graph, whet_value *x);

/* [N, C, H, W] as [N, H * W, C]. */
whet_value *wh_as_rows(whet_graph *graph, whet_value *map);
whet_value *wh_times(whet_graph *graph, whet_value *x, double factor);
whet_value *wh_plus(whet_graph *graph, whet_value *x, double term);
/* Along the last axis. */
whet_value *wh_joined(whet_graph *graph, whet_value *a, whet_value *b);
/* The first or the second two of four columns. */
whet_value *wh_pair(whet_graph *graph, whet_value *x, int64_t which);
/* The size of an axis, as a value with one element. */
whet_value *wh_length_of(whet_graph *graph, whet_value *like, int axis);
/* A constant with these numbers along one of its axes. */
whet_value *wh_numbers_along(whet_graph *graph, const float *numbers, int64_t count, int axis,
                             int rank);

#endif
