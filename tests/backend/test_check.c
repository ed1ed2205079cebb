/* whet_check must fail on faults planted in the CPU backend's kernels, and pass on every family. */
#include "backend_cpu/backends.h"
#include "core/random.h"
#include "layers.h"
#include "ops/ops.h"
#include "runtime/compare.h"
#include "support.h"

typedef struct planted {
    wh_kernel base;
    wh_kernel *inner;
    const wh_group *group;
} planted;

typedef struct fault {
    const char *op; /* of the launches that have it */
    whet_status (*run)(wh_kernel *base, const wh_launch_context *context);
    uint64_t in_place;
    bool train;
    const char *blamed;
    bool only_unstored; /* only where a fused epilogue is all that sees the convolution's result */
    bool only_untuned;
} fault;

static const fault *current;

static whet_status run_inner(wh_kernel *base, const wh_launch_context *context)
{
    wh_kernel *inner = ((planted *)base)->inner;
    return inner->run(inner, context);
}

static whet_status divide_variance_by_one_less(wh_kernel *base, const wh_launch_context *context)
{
    const wh_group *group = ((planted *)base)->group;
    WH_TRY(run_inner(base, context));
    int64_t channels = wh_shape_count(&group->out[1]->shape);
    float count = (float)wh_shape_count(&group->in[0]->shape) / (float)channels;
    for (int64_t i = 0; i < channels; i++)
        ((float *)context->addresses[group->in_count + 1])[i] *= count / (count - 1);
    return WHET_OK;
}

static whet_status drop_the_last_pixel(wh_kernel *base, const wh_launch_context *context)
{
    const wh_shape *dy = &((planted *)base)->group->in[0]->shape;
    float *pixel = (float *)context->addresses[0] + wh_shape_count(dy) - dy->dim[1];
    float kept[16];
    memcpy(kept, pixel, sizeof kept);
    memset(pixel, 0, sizeof kept);
    whet_status status = run_inner(base, context);
    memcpy(pixel, kept, sizeof kept);
    return status;
}

static whet_status leave_one_element(wh_kernel *base, const wh_launch_context *context)
{
    float *first = context->addresses[((planted *)base)->group->in_count];
    float before = *first;
    whet_status status = run_inner(base, context);
    *first = before;
    return status;
}

static whet_status move_one_element(wh_kernel *base, const wh_launch_context *context)
{
    WH_TRY(run_inner(base, context));
    *(float *)context->addresses[((planted *)base)->group->in_count] += 1;
    return WHET_OK;
}

static void release(wh_kernel *base)
{
    wh_kernel *inner = ((planted *)base)->inner;
    inner->release(inner);
    free(base);
}

static whet_status prepare_with_fault(void *device, const wh_prepare_request *request,
                                      wh_kernel **kernel)
{
    WH_TRY(wh_cpu_backend.prepare(device, request, kernel));
    const wh_group *group = request->group;
    if (strcmp(group->nodes[0]->op->name, current->op) != 0 ||
        (current->only_unstored &&
         (!group->epilogue || group->out[0] == group->producer->out[0])) ||
        (current->only_untuned && !request->tuning.untuned))
        return WHET_OK;
    planted *wrapper = malloc(sizeof *wrapper);
    CHECK(wrapper);
    *wrapper = (planted){**kernel, *kernel, request->group};
    wrapper->base.run = current->run;
    wrapper->base.release = release;
    wrapper->base.in_place |= current->in_place;
    *kernel = &wrapper->base;
    return WHET_OK;
}

static whet_model *model_with_a_same_size_pool(void)
{
    whet_graph *graph;
    whet_model *model;
    whet_window pool;
    whet_window_init(&pool, sizeof pool, 3, 1, 1);
    OK(whet_graph_create(&graph));
    whet_value *x =
        whet_graph_input(graph, "image", WHET_F32, 4, (int64_t[]){WHET_UNKNOWN, 3, 16, 16});
    x = wh_norm_layer(graph, "norm", wh_conv_layer(graph, "conv", x, (wh_conv){16, .size = 3}));
    x = whet_op_average_pool(graph, whet_op_relu(graph, x), &pool);
    x = whet_op_reshape(graph, x, 2, (int64_t[]){0, -1});
    whet_graph_output(graph, "logits", wh_linear_layer(graph, "fc", x, 3));
    OK(whet_model_create(&model, graph, WHET_TASK_CLASSIFY, 0));
    whet_graph_free(graph);
    return model;
}

static json_t *check(whet_device *device, bool train, const char *freeze)
{
    whet_model *model = model_with_a_same_size_pool();
    whet_check_options options;
    whet_check_options_init(&options, sizeof options);
    whet_trainer_options training;
    whet_trainer_options_init(&training, sizeof training);
    training.freeze = freeze;
    options.train = train;
    options.trainer = &training;
    char *text;
    OK(whet_check(&text, model, device, NULL, &options));
    whet_model_free(model);
    return parse_report(text);
}

static bool passes(whet_device *device, bool train, const char *freeze)
{
    json_t *report = check(device, train, freeze);
    bool ok = json_is_true(json_object_get(report, "ok"));
    json_decref(report);
    return ok;
}

static whet_device *open_with_fault(const fault *planting)
{
    static wh_backend faulty;
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_CHANNELS_LAST);
    device->info.autotunes = planting->only_untuned;
    CHECK(passes(device, planting->train, NULL));
    current = planting;
    faulty = wh_cpu_backend;
    faulty.prepare = prepare_with_fault;
    if (!planting->only_unstored)
        faulty.fuses_epilogue = NULL; /* a fault is planted by the first node of a launch */
    device->backend = &faulty;
    return device;
}

static void a_planted_fault_is_found_and_named(void **state)
{
    whet_device *device = open_with_fault(*state);
    json_t *report = check(device, current->train, NULL);
    CHECK(json_is_false(json_object_get(report, "ok")));
    const json_t *first = json_array_get(json_object_get(report, "failures"), 0);
    const char *node = json_string_value(json_object_get(first, "node"));
    if (!strstr(node, current->blamed))
        FAIL("%s was blamed, not %s", node, current->blamed);
    json_decref(report);
    whet_device_free(device);
}

static void only_the_kernels_of_the_users_job_are_checked(void **state)
{
    static const fault faults[] = {
        {"conv_weight_gradient", move_one_element, .train = true},
        {"conv_forward", move_one_element, .only_untuned = true},
    };
    whet_device *device = open_with_fault(&faults[0]);
    CHECK(!passes(device, true, NULL) && passes(device, true, "conv"));
    whet_device_free(device);
    device = open_with_fault(&faults[1]);
    CHECK(!passes(device, false, NULL));
    device->options.always_tune = true;
    CHECK(passes(device, false, NULL));
    whet_device_free(device);
}

static void a_users_own_images_are_checked(void **state)
{
    whet_device *device = open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    whet_model *model = small_model(3);
    float *noise = random_floats(1024, 1);
    whet_image images[] = {{.data = noise, .width = 30, .height = 20, .dtype = WHET_U8},
                           {.data = noise + 512, .width = 17, .height = 33, .dtype = WHET_U8}};
    whet_check_options options;
    whet_check_options_init(&options, sizeof options);
    options.images = images;
    options.image_count = WH_COUNT(images);
    for (int train = 0; train < 2; train++) {
        char *text;
        options.train = train;
        OK(whet_check(&text, model, device, NULL, &options));
        if (!strstr(text, "\"ok\": true"))
            FAIL("%s", text);
        whet_text_free(text);
    }
    free(noise);
    whet_model_free(model);
    whet_device_free(device);
}

/* ---- Networks that must pass ---- */

static bool trains_like_ref(const whet_model *model, whet_device *device, int batch_size,
                            const char *name)
{
    whet_check_options options;
    whet_check_options_init(&options, sizeof options);
    options.train = true;
    options.batch_size = batch_size;
    char *text;
    whet_status status = whet_check(&text, model, device, NULL, &options);
    bool passed = status == WHET_OK && strstr(text, "\"ok\": true");
    if (!passed)
        print_error("%s: %.900s\n", name, text ? text : whet_last_error());
    whet_text_free(text);
    return passed;
}

static void every_family_trains_like_ref(const char *device_name, whet_precision precision)
{
    static const char *const members[] = {
        "resnext50_32x4d:width=25%,depths=1-1-1-1",  "resnet50s:width=25%,depths=1-1-1-1",
        "resnet18d:width=25%,depths=1-1-1-1",        "densenet121:growth=12,depths=2-2-2-2",
        "mobilenet_v2:width=35%,depth=50%",          "mobilenet_v3_small:width=50%",
        "mobilenetv3_small_100:width=50%,depth=50%", "efficientnet_b0:width=25%,depth=50%",
        "fcn_resnet50:width=25%,depths=1-1-1-1",     "deeplabv3_resnet18d:width=25%,depths=1-1-1-1",
    };
    whet_device *device = open_or_skip(device_name, precision, WHET_LAYOUT_AUTO);
    int failures = 0;
    for (size_t i = 0; i < WH_COUNT(members); i++) {
        whet_model *model = open_at_size(members[i], 67, 64);
        failures += !trains_like_ref(model, device, 4, members[i]);
        whet_model_free(model);
    }
    whet_device_free(device);
    assert_int_equal(failures, 0);
}

static void every_family_passes_in_f32(void **state)
{
    every_family_trains_like_ref(*state, WHET_PRECISION_F32);
}

static void every_family_passes_in_fp16(void **state)
{
    every_family_trains_like_ref(*state, WHET_PRECISION_FP16);
}

static void every_family_passes_in_bf16(void **state)
{
    every_family_trains_like_ref(*state, WHET_PRECISION_BF16);
}

/* The last of 5 images in batches of 4 leaves DeepLab's pooled branch one value per channel. */
static void a_batch_of_one_trains_batch_norm_after_a_global_pool(void **state)
{
    const char *name = "deeplabv3_resnet18:width=25%,depths=1-1-1-1";
    whet_device *device = open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    whet_model *model = open_at_size(name, 32, 32);
    CHECK(trains_like_ref(model, device, 1, name));
    whet_model_free(model);
    whet_device_free(device);
}

/* For this dilated weight gradient, cuDNN 9.14's first choice on sm_90 keeps its sums in bf16. */
static void split_k_adds_up_in_f32(void **state)
{
    const char *name = "deeplabv3_mobilenet_v3_small:width=87%,depth=30%";
    whet_device *device = open_or_skip(*state, WHET_PRECISION_BF16, WHET_LAYOUT_AUTO);
    whet_model *model = open_at_size(name, 11, 12);
    CHECK(trains_like_ref(model, device, 21, name));
    whet_model_free(model);
    whet_device_free(device);
}

/* On sm_90, cuBLASLt 13.0's first choice for this weight gradient leaves out the last two rows. */
static void split_k_keeps_a_short_last_block(void **state)
{
    whet_device *device = open_or_skip(*state, WHET_PRECISION_FP16, WHET_LAYOUT_AUTO);
    whet_graph *graph;
    whet_model *model;
    OK(whet_graph_create(&graph));
    whet_value *x = whet_graph_input(graph, "x", WHET_F32, 2, (int64_t[]){WHET_UNKNOWN, 8});
    whet_graph_output(graph, "logits", wh_linear_layer(graph, "fc", x, 72));
    OK(whet_model_create(&model, graph, WHET_TASK_CLASSIFY, 0));
    CHECK(trains_like_ref(model, device, 75 * 64 + 2, "a linear layer"));
    whet_graph_free(graph);
    whet_model_free(model);
    whet_device_free(device);
}

/* Statistics are summed about the middle value, which here is far larger than the mean. */
static void a_mean_near_zero_is_judged_by_its_spread(void **state)
{
    enum { COUNT = 20001 };
    static float values[COUNT];
    for (int i = 0; i < COUNT / 2; i += 7) {
        values[i] = (float)wh_uniform(5, (uint64_t)i);
        values[COUNT - 1 - i] = -values[i];
    }
    values[COUNT / 2] = 0.99F;
    whet_tensor input = wh_tensor_over(values, WHET_F32, &WH_SHAPE(1, 1, COUNT, 1));
    whet_device *device = open_or_skip(*state, WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    whet_device *ref = open_or_skip("ref", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    wh_executor executor = {0};
    wh_comparison comparison = {0};
    wh_program *program;
    OK(wh_executor_open(&executor, device, false, NULL));
    OK(wh_comparison_open(&comparison, ref));
    wh_comparison_watch(&comparison, &executor);
    whet_graph *graph = wh_executor_graph(&executor);
    whet_value *x = wh_input_like(graph, &input);
    wh_node *moments = wh_statistics(graph, x, wh_all_axes(x) & ~2U);
    whet_graph_output(graph, "mean", moments->out[0]);
    whet_graph_output(graph, "variance", moments->out[1]);
    OK(wh_executor_compile(&executor, graph, 0, &program));
    OK(wh_program_feed(program, &input));
    OK(wh_program_run(program, NULL));
    if (comparison.failed || !comparison.checked)
        FAIL("%s is off by %g", comparison.worst_node, comparison.worst_error);
    wh_comparison_close(&comparison);
    wh_executor_close(&executor);
    whet_device_free(ref);
    whet_device_free(device);
}

#define PLANT(name, ...) \
    { \
        name " is found", a_planted_fault_is_found_and_named, NULL, NULL, &(fault) \
        { \
            __VA_ARGS__ \
        } \
    }

TEST_MAIN(PLANT("a wrong variance divisor", "statistics", divide_variance_by_one_less, 0, true,
                .blamed = "norm (statistics)"),
          PLANT("a weight gradient that drops one pixel", "conv_weight_gradient",
                drop_the_last_pixel, 0, true, .blamed = "conv (conv_weight_gradient)"),
          PLANT("an element left unwritten", "average_pool", leave_one_element, 0, false,
                .blamed = "(average_pool)"),
          PLANT("a bad memory plan", "average_pool", run_inner, 1, false,
                .blamed = "planned against launch by launch"),
          PLANT("a fused epilogue whose input is never stored", "conv_forward", move_one_element, 0,
                false, "conv (conv_forward+", .only_unstored = true),
          PLANT("a fault that only a short job meets", "conv_forward", move_one_element, 0, false,
                "untuned: conv", .only_untuned = true),
          cmocka_unit_test(only_the_kernels_of_the_users_job_are_checked),
          ON_CPU_AND_CUDA(a_users_own_images_are_checked),
          ON_DEVICE(a_mean_near_zero_is_judged_by_its_spread, "cuda"),
          ON_CPU_AND_CUDA(every_family_passes_in_f32),
          ON_DEVICE(split_k_keeps_a_short_last_block, "cuda"),
          ON_DEVICE(every_family_passes_in_fp16, "cuda"),
          ON_CPU_AND_CUDA(every_family_passes_in_bf16),
          ON_DEVICE(every_family_passes_in_bf16, "ref"), ON_DEVICE(split_k_adds_up_in_f32, "cuda"),
          ON_CPU_AND_CUDA(a_batch_of_one_trains_batch_norm_after_a_global_pool))
