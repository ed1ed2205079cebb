/* The CPU's own kernels against `ref`: with each instruction set, with few threads and many, and at
 * sizes that end inside a vector, a panel and a tile. */
#include "backend_cpu/kernels.h"
#include "layers.h"
#include "operator_cases.h"
#include "runtime/program.h"
#include "train/step/trainer.h"

enum { BATCH = 3, DEPTHWISE = -1, OPERATOR_SEEDS = 2 };

typedef struct network {
    int side;            /* of the image; the width is 3 more */
    wh_conv layers[8];   /* after the stem */
    const char *reaches; /* a kernel that training it in f32 must run */
} network;

static const network networks[] = {
    {50, {{72, .size = 3}, {72, .size = 3}, {131, .size = 3}, {20, .size = 3}}, "Winograd 4x4"},
    {9, {{136, .size = 1}, {136, .size = 3}, {200, .size = 3}}, "Winograd 2x2"},
    {45,
     {{330, .size = 1},
      {570, .size = 1},
      {70, 3, .stride = 2},
      {38, 3, .dilation = 2},
      {66, 1, .stride = 2},
      {13, 4, .stride = 3},
      {9, .size = 3}},
     "im2col GEMM"},
    {61,
     {{75, .size = 1},
      {75, 3, .groups = DEPTHWISE},
      {75, 5, .stride = 2, .groups = DEPTHWISE},
      {75, 7, .groups = DEPTHWISE},
      {75, 3, .dilation = 2, .groups = DEPTHWISE},
      {75, 5, .groups = DEPTHWISE},
      {75, 3, .stride = 2, .groups = DEPTHWISE}},
     "depthwise"},
};

static whet_value *activate(whet_graph *graph, whet_value *x, int layer)
{
    if (layer % 4 == 2)
        return whet_op_clamp(graph, x, -0.5F, 1);
    return (layer % 4 == 0   ? whet_op_relu
            : layer % 4 == 1 ? whet_op_hard_swish
                             : whet_op_silu)(graph, x);
}

static whet_model *build(const network *plan)
{
    whet_graph *graph;
    whet_model *model;
    OK(whet_graph_create(&graph));
    whet_value *x = whet_graph_input(graph, "image", WHET_F32, 4,
                                     (int64_t[]){WHET_UNKNOWN, 3, plan->side, plan->side + 3});
    x = wh_conv_layer(graph, "stem", x, (wh_conv){19, .size = plan->side % 2 ? 3 : 7});
    x = wh_stem_pool(graph, whet_op_relu(graph, wh_norm_layer(graph, "stem.norm", x)));
    for (int i = 0; plan->layers[i].channels; i++) {
        wh_conv conv = plan->layers[i];
        conv.groups = conv.groups == DEPTHWISE ? (int)conv.channels : WH_MAX(1, conv.groups);
        whet_value *y = wh_norm_layer(graph, WH_NAME("%d.norm", i),
                                      wh_conv_layer(graph, WH_NAME("%d", i), x, conv));
        if (!conv.stride && conv.channels == whet_value_size(x, 1))
            y = whet_op_add(graph, y, x);
        x = activate(graph, y, i);
        if (conv.size == 5)
            x = whet_op_multiply(graph, x, whet_op_sigmoid(graph, wh_global_pool(graph, x, true)));
    }
    whet_graph_output(graph, "logits",
                      wh_linear_layer(graph, "fc", wh_global_pool(graph, x, false), 67));
    OK(whet_model_create(&model, graph, WHET_TASK_CLASSIFY, 0));
    whet_graph_free(graph);
    return model;
}

/* More tokens than a block of attention, heads wider than a panel, and rows in both directions. */
static whet_model *build_transformer(whet_task task)
{
    enum { HEIGHT = 7, WIDTH = 15, TOKENS = HEIGHT * WIDTH, HEADS = 2, SIZE = 69 };
    const int64_t channels = (int64_t)HEADS * SIZE;
    whet_graph *graph;
    whet_model *model;
    OK(whet_graph_create(&graph));
    whet_value *x =
        whet_graph_input(graph, "image", WHET_F32, 4, (int64_t[]){WHET_UNKNOWN, 3, HEIGHT, WIDTH});
    whet_value *halves[] = {
        whet_op_relu(graph, wh_conv_layer(graph, "a", x, (wh_conv){SIZE, .size = 3})),
        whet_op_silu(graph, wh_conv_layer(graph, "b", x, (wh_conv){SIZE, .size = 1}))};
    x = whet_op_reshape(graph, whet_op_concat(graph, 2, halves, 1), 3, (int64_t[]){0, 0, TOKENS});
    x = whet_op_transpose(graph, x, 3, (int[]){0, 2, 1});
    whet_value *joint =
        wh_linear_layer(graph, "qkv", wh_layer_norm_layer(graph, "norm", x, 1e-5F), 3 * channels);
    whet_value *parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = whet_op_reshape(graph, whet_op_slice(graph, joint, 2, i * channels, channels), 4,
                                   (int64_t[]){0, TOKENS, HEADS, SIZE});
    whet_value *y = whet_op_attention(graph, parts[0], parts[1], parts[2], 0.1F);
    y = whet_op_reshape(graph, y, 3, (int64_t[]){0, TOKENS, channels});
    x = whet_op_add(graph, x, whet_op_gelu(graph, wh_linear_layer(graph, "out", y, channels)));
    whet_value *across =
        whet_op_transpose(graph, whet_op_softmax(graph, x, 1), 3, (int[]){0, 2, 1});
    x = wh_linear_layer(graph, "few", whet_op_matmul(graph, across, x), 5);
    whet_graph_output(graph, "logits",
                      whet_op_mean(graph, whet_op_softmax(graph, x, 2), 1, (int[]){1}, false));
    OK(whet_model_create(&model, graph, task, 0));
    whet_graph_free(graph);
    return model;
}

typedef struct trial {
    const wh_loops *loops;
    whet_precision precision;
    int threads;
} trial;

/* Each instruction set includes those with fewer lanes. */
static whet_device *open_with(const trial *how)
{
    whet_device_options options = test_device_options();
    whet_device *device = open_or_skip("cpu", how->precision, WHET_LAYOUT_AUTO);
    const wh_loops *best = ((wh_cpu *)device->state)->loops;
    whet_device_free(device);
    if (how->loops->lanes > best->lanes || how->loops->halves > best->halves) {
        print_message("skipped: this CPU lacks %s\n", how->loops->name);
        skip();
    }
    options.precision = how->precision;
    options.threads = how->threads;
    OK(whet_device_open(&device, "cpu", &options));
    ((wh_cpu *)device->state)->loops = how->loops;
    return device;
}

static void check_and_free(whet_model *model, whet_device *device, int batch, const char *name)
{
    expect_agreement(model, device, batch, name, NULL);
    whet_model_free(model);
}

/* With VNNI, and with the instructions that stand in for it. Frees the model. */
static void check_quantized(whet_model *model, whet_device *device, const char *name,
                            const char *reaches_without_vnni)
{
    whet_model *quantized = quantize_wholly(model, device);
    for (int avoids = 0; avoids < 2; avoids++) {
        ((wh_cpu *)device->state)->avoids_vnni = avoids;
        expect_inference_agreement(quantized, device, BATCH, name,
                                   avoids ? reaches_without_vnni : WH_CPU_INTEGER_GEMM);
    }
    whet_model_free(quantized);
    whet_model_free(model);
}

static void every_launch_agrees_with_ref(void **state)
{
    whet_device *device = open_with(*state);
    for (size_t i = 0; i < WH_COUNT(networks); i++)
        check_and_free(build(&networks[i]), device, BATCH, networks[i].reaches);
    check_and_free(build_transformer(WHET_TASK_CLASSIFY), device, BATCH, "transformer");
    for (size_t i = 2; i < WH_COUNT(networks); i++)
        check_quantized(build(&networks[i]), device, networks[i].reaches, WH_CPU_INTEGER_GEMM);
    static const network square = {37,
                                   .layers = {{96, .size = 1}, {96, .size = 3}, {75, .size = 3}}};
    check_quantized(build(&square), device, "quantized 3x3", WH_CPU_INTEGER_WINOGRAD);
    check_quantized(open_at_size("resnet18:depths=1-1-1-1", 35, 33), device, "quantized ResNet",
                    WH_CPU_INTEGER_GEMM);
    check_quantized(build_transformer(WHET_TASK_NONE), device, "quantized transformer",
                    WH_CPU_INTEGER_GEMM);
    /* test_operators has the best instruction set, and threads would only wait here. */
    for (size_t i = 0; ((const trial *)*state)->threads == 1 && i < operator_case_count; i++)
        for (uint64_t seed = 0; seed < OPERATOR_SEEDS; seed++)
            check_and_free(case_model(&operator_cases[i], seed), device, 2, operator_cases[i].name);
    whet_device_free(device);
}

/* A bit for each direction in which the trainer's programs run a kernel. */
static unsigned directions_of(const whet_trainer *trainer, const char *algorithm)
{
    unsigned directions = 0;
    for (int i = 0; i < trainer->executor.program_count; i++) {
        const wh_program *program = trainer->executor.programs[i];
        for (int j = 0; j < program->launch_count; j++) {
            const wh_launch *launch = &program->launches[j];
            if (launch->kernel->algorithm && strcmp(launch->kernel->algorithm, algorithm) == 0)
                directions |= 1U << wh_find_conv_roles(launch->group).direction;
        }
    }
    return directions;
}

static void each_network_reaches_its_kernel_in_all_directions(void **state)
{
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    ((wh_cpu *)device->state)->loops = &wh_portable_loops;
    for (size_t i = 0; i < WH_COUNT(networks); i++) {
        wh_shape shape = WH_SHAPE(BATCH, 3, networks[i].side, networks[i].side + 3);
        float *pixels = random_floats((size_t)wh_shape_count(&shape), 0);
        whet_tensor images = wh_tensor_over(pixels, WHET_F32, &shape);
        whet_tensor labels = wh_tensor_over((int32_t[BATCH]){0}, WHET_I32, &WH_SHAPE(BATCH));
        whet_model *model = build(&networks[i]);
        whet_trainer *trainer;
        whet_batch batch;
        whet_batch_init(&batch, sizeof batch);
        batch.inputs = &images;
        batch.input_count = 1;
        batch.targets = &labels;
        OK(whet_trainer_create(&trainer, model, device, NULL));
        OK(whet_trainer_accumulate(trainer, &batch, NULL));
        if (directions_of(trainer, networks[i].reaches) != 0x7)
            FAIL("network %zu no longer tests \"%s\"", i, networks[i].reaches);
        whet_trainer_free(trainer);
        whet_model_free(model);
        free(pixels);
    }
    whet_device_free(device);
}

static void expect_last_places(int function, double (*exact)(double), const wh_loops *loops)
{
    enum { COUNT = 1 << 18 };
    static float x[COUNT];
    static float y[COUNT];
    /* Every exponent with both signs, and so both zeros, both infinities and NaNs. */
    for (uint32_t i = 0; i < COUNT; i++)
        x[i] = wh_bits_float(i << 14);
    loops->formulas[function](y, (const float *[WH_MAX_ARITY]){x, x, x, x, x, x}, COUNT);
    for (int i = 0; i < COUNT; i++) {
        float wanted = (float)exact(x[i]);
        float place = nextafterf(fabsf(wanted), INFINITY) - fabsf(wanted);
        if (!(isnan(wanted) ? isnan(y[i]) : y[i] == wanted || fabsf(y[i] - wanted) <= 3 * place))
            FAIL("%a gives %a, not %a", x[i], y[i], wanted);
    }
}

static void exp_and_erf_are_within_three_last_places(void **state)
{
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    expect_last_places(WH_FUNCTION_exp, exp, ((wh_cpu *)device->state)->loops);
    expect_last_places(WH_FUNCTION_erf, erf, ((wh_cpu *)device->state)->loops);
    whet_device_free(device);
}

/* oneDNN 2.6's first choice of kernel gives NaN for this weight gradient. */
static void a_grouped_convolution_may_stride_past_its_image(void **state)
{
    static const network narrow = {
        1, .layers = {{32, 3, .stride = 2}, {32, 3, .stride = 2, .groups = 2}}};
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_BF16, WHET_LAYOUT_AUTO);
    check_and_free(build(&narrow), device, 12, "narrow");
    whet_device_free(device);
}

/* Results of over 16 MB are stored past the caches. */
static void streamed_results_agree_with_ref(void **state)
{
    static const network wide = {73, .layers = {{1024, .size = 1}}};
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    check_and_free(build(&wide), device, BATCH, "wide");
    whet_device_free(device);
}

/* Every input is near 255 and every weight is 127, in the deepest layer that Winograd's method
 * takes and in one that is too deep for it. */
static void the_largest_integer_sums_do_not_wrap(void **state)
{
    enum { OUTPUTS = 64, DEEPEST = 1792, TOO_DEEP = 1920 };
    static float ones[OUTPUTS * TOO_DEEP * 9];
    for (size_t i = 0; i < WH_COUNT(ones); i++)
        ones[i] = 1;
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    for (int depth = DEEPEST; depth <= TOO_DEEP; depth += TOO_DEEP - DEEPEST) {
        whet_graph *graph;
        whet_model *model;
        OK(whet_graph_create(&graph));
        whet_value *x =
            whet_graph_input(graph, "image", WHET_F32, 4, (int64_t[]){WHET_UNKNOWN, 3, 8, 8});
        x = wh_conv_layer(graph, "spread", x, (wh_conv){depth, .size = 3});
        x = whet_op_add(graph, x, wh_number(graph, 1000));
        whet_tensor weight = wh_tensor_over(ones, WHET_F32, &WH_SHAPE(OUTPUTS, depth, 3, 3));
        whet_graph_output(graph, "sums",
                          whet_op_conv(graph, x, whet_graph_constant(graph, &weight), NULL, NULL));
        OK(whet_model_create(&model, graph, WHET_TASK_NONE, 0));
        whet_graph_free(graph);
        check_quantized(model, device, "deep",
                        depth == DEEPEST ? WH_CPU_INTEGER_WINOGRAD : WH_CPU_INTEGER_GEMM);
    }
    whet_device_free(device);
}

/* clang-format off */
#define TRIAL(set, precision, threads) \
    {#set " in " #precision " on " #threads " threads", every_launch_agrees_with_ref, NULL, NULL, \
     &(trial){&wh_##set##_loops, WHET_PRECISION_##precision, threads}}
/* clang-format on */

#ifdef __x86_64__
#define OTHER_TRIALS TRIAL(avx2, F32, 1), TRIAL(avx512, F32, 16), TRIAL(avx512_bf16, BF16, 5),
#else
#define OTHER_TRIALS TRIAL(portable, F32, 16),
#endif

TEST_MAIN(OTHER_TRIALS TRIAL(portable, F32, 1),
          cmocka_unit_test(each_network_reaches_its_kernel_in_all_directions),
          cmocka_unit_test(exp_and_erf_are_within_three_last_places),
          cmocka_unit_test(a_grouped_convolution_may_stride_past_its_image),
          cmocka_unit_test(streamed_results_agree_with_ref),
          cmocka_unit_test(the_largest_integer_sums_do_not_wrap))
