/* whet's own convolution kernels and their fused epilogues, at sizes that reach each kind of tile.
 * `whet check` compares every launch with the reference, and says which algorithms ran. */
#include "layers.h"
#include "runtime/device.h"
#include "support.h"

#include <stdlib.h>

typedef struct network {
    int side;          /* of the image; the width is 3 more */
    int stem_channels; /* if not 16 */
    wh_conv layers[8]; /* after the stem. Groups of -1 mean depthwise */
    /* The algorithms that it must run: on any GPU, from Ampere on, on Hopper, and on the CPU. */
    const char *on_gpu[5];
    const char *from_ampere[2];
    const char *on_hopper[3];
    const char *on_cpu[3];
    const char *forced; /* an algorithm that otherwise only autotuning chooses */
} network;

static const network networks[] = {
    {170,
     .layers = {{24, .size = 1},
                {72, 3, .dilation = 2},
                {72, .size = 1},
                {136, .size = 1},
                {40, 3, .stride = 2},
                {16, 1, .stride = 2}},
     .on_gpu = {"pool gradient"}, .from_ampere = {"small-channel"}, .on_hopper = {"implicit GEMM"},
     .on_cpu = {"im2col GEMM"}},
    {37,
     .layers = {{72, .size = 1},
                {72, 3, .groups = -1},
                {72, 5, .stride = 2, .groups = -1},
                {200, .size = 3},
                {200, 5, .groups = -1},
                {200, 3, .stride = 2, .groups = -1},
                {8, .size = 1}},
     .on_gpu = {"depthwise", "depthwise weight gradient"}, .on_hopper = {"implicit GEMM"},
     .on_cpu = {"depthwise", "im2col GEMM"}},
    {72,
     .layers = {{264, .size = 1},
                {264, 7, .groups = -1},
                {264, 3, .dilation = 2, .groups = -1},
                {64, .size = 1},
                {64, .size = 3}},
     .on_gpu = {"depthwise", "depthwise weight gradient"}, .on_hopper = {"stem weight gradient"},
     .on_cpu = {"depthwise"}},
    {121,
     .layers = {{264, .size = 1},
                {136, .size = 1},
                {128, .size = 1},
                {64, .size = 1},
                {16, .size = 1},
                {16, .size = 1}},
     .from_ampere = {"small-channel"}, .on_hopper = {"implicit GEMM"}, .on_cpu = {"im2col GEMM"}},
    /* Large enough for TMA, with several tiles a block, and weights that stay in shared memory or
       not. */
    {230, 72, .layers = {{64, .size = 3}, {56, .size = 1}, {136, 3, .stride = 2}, {264, .size = 1}},
     .on_hopper = {"implicit GEMM with TMA", "implicit GEMM with a halo"}},
    {131, 64,
     .layers = {{192, .size = 1},
                {192, 3, .dilation = 2},
                {64, .size = 3},
                {520, 1, .stride = 2},
                {520, .size = 1}},
     .on_hopper = {"implicit GEMM with TMA"}},
    /* Few pixels and a deep GEMM, which clusters of 8, 4 and 2 blocks split. */
    {9, .layers = {{520, .size = 1}, {264, .size = 3}, {136, .size = 3}, {40, .size = 3}},
     .on_hopper = {"implicit GEMM"}},
    {190, 64, .layers = {{64, .size = 3}, {128, .size = 3}, {128, 3, .stride = 2}},
     .on_hopper = {"tall implicit GEMM with TMA"}, .forced = "tall implicit GEMM with TMA"},
};

static whet_model *build(const network *plan)
{
    whet_graph *graph;
    whet_model *model;
    OK(whet_graph_create(&graph));
    whet_value *x = whet_graph_input(graph, "image", WHET_F32, 4,
                                     (int64_t[]){WHET_UNKNOWN, 3, plan->side, plan->side + 3});
    x = wh_conv_layer(graph, "stem", x,
                      (wh_conv){plan->stem_channels ? plan->stem_channels : 16,
                                plan->side % 2 ? 3 : 7, .stride = 2});
    x = whet_op_relu(graph, wh_norm_layer(graph, "stem.norm", x));
    for (int i = 0; plan->layers[i].channels; i++) {
        wh_conv conv = plan->layers[i];
        conv.groups = conv.groups ? (int)conv.channels : 1;
        whet_value *y = wh_norm_layer(graph, WH_NAME("%d.norm", i),
                                      wh_conv_layer(graph, WH_NAME("%d", i), x, conv));
        if (!conv.stride && conv.groups == 1 && conv.channels == whet_value_size(x, 1))
            y = whet_op_add(graph, y, x);
        x = (i % 2 ? whet_op_hard_swish : whet_op_relu)(graph, y);
        if (conv.size == 5)
            x = whet_op_multiply(graph, x, whet_op_sigmoid(graph, wh_global_pool(graph, x, true)));
    }
    x = wh_global_pool(graph, wh_stem_pool(graph, x), false);
    whet_graph_output(graph, "logits", wh_linear_layer(graph, "fc", x, 5));
    OK(whet_model_create(&model, graph, WHET_TASK_CLASSIFY, 0));
    whet_graph_free(graph);
    return model;
}

typedef struct trial {
    const char *device;
    whet_precision precision;
    const network *plan;
} trial;

static void every_launch_agrees_with_ref(void **state)
{
    const trial *how = *state;
    whet_device_options options = test_device_options();
    whet_device *device;
    whet_device_free(open_or_skip(how->device, how->precision, WHET_LAYOUT_AUTO));
    /* Untimed, the choice falls on whet's kernels. */
    options.deterministic = options.always_tune = true;
    options.precision = how->precision;
    OK(whet_device_open(&device, how->device, &options));
    device->forced_algorithm = how->plan->forced;
    whet_model *model = build(how->plan);
    const char *algorithms[8] = {0};
    size_t count = 0;
    bool is_cpu = device->info.host_memory;
    bool is_hopper = !options.capability_limit && strstr(device->info.description, "sm_90");
    for (const char *const *name = is_cpu ? how->plan->on_cpu : how->plan->on_gpu; *name; name++)
        algorithms[count++] = *name;
    bool has_ampere = !is_cpu && device->info.precisions >> WHET_PRECISION_TF32 & 1;
    for (const char *const *name = how->plan->from_ampere; has_ampere && *name; name++)
        algorithms[count++] = *name;
    for (const char *const *name = how->plan->on_hopper; is_hopper && *name; name++)
        algorithms[count++] = *name;
    expect_agreement(model, device, 3, how->device, algorithms);
    whet_model_free(model);
    whet_device_free(device);
}

#define TRIAL(device, precision, index) \
    { \
        "network " #index " on " device " in " #precision, every_launch_agrees_with_ref, NULL, \
            NULL, &(trial) \
        { \
            device, WHET_PRECISION_##precision, &networks[index] \
        } \
    }
#define TRIALS(device, precision) \
    TRIAL(device, precision, 0), TRIAL(device, precision, 1), TRIAL(device, precision, 2), \
        TRIAL(device, precision, 3)

#define GPU_TRIALS(precision) \
    TRIALS("cuda", precision), TRIAL("cuda", precision, 4), TRIAL("cuda", precision, 5), \
        TRIAL("cuda", precision, 6), TRIAL("cuda", precision, 7)

TEST_MAIN(GPU_TRIALS(FP16), GPU_TRIALS(BF16), TRIALS("cpu", F32))
