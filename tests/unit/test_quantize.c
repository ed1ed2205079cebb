/* whet_quantize from C. tests/parity/test_quantization.py compares its results with ONNX Runtime.
 */
#include "layers.h"
#include "support.h"
#include "train/quantize/range.h"

enum { SIDE = 32, CLASSES = 3, PIXELS = 3 * SIDE * SIDE };

static whet_model *build(void)
{
    whet_graph *graph;
    whet_model *model;
    OK(whet_graph_create(&graph));
    whet_value *x =
        whet_graph_input(graph, "image", WHET_F32, 4, (int64_t[]){WHET_UNKNOWN, 3, SIDE, SIDE});
    x = wh_norm_layer(graph, "norm", wh_conv_layer(graph, "stem", x, (wh_conv){24, .size = 3}));
    x = wh_stem_pool(graph, whet_op_relu(graph, x));
    whet_value *parts[] = {
        whet_op_add(graph, x, wh_conv_layer(graph, "a", x, (wh_conv){24, 3, .groups = 24})),
        whet_op_silu(graph, wh_conv_layer(graph, "b", x, (wh_conv){16, .size = 1}))};
    x = wh_conv_layer(graph, "c", whet_op_concat(graph, 2, parts, 1), (wh_conv){32, .size = 3});
    x = wh_global_pool(graph, whet_op_relu(graph, x), false);
    whet_graph_output(graph, "logits", wh_linear_layer(graph, "fc", x, CLASSES));
    OK(whet_model_create(&model, graph, WHET_TASK_CLASSIFY, 0));
    whet_graph_free(graph);
    return model;
}

static void find_logits(float *logits, whet_model *model, whet_device *device)
{
    float *pixels = random_floats(PIXELS, 1);
    whet_tensor image = {pixels, .rank = 4, .shape = {1, 3, SIDE, SIDE}};
    whet_predictor *predictor;
    const whet_result *result;
    whet_tensor output;
    OK(whet_predictor_create(&predictor, model, device, NULL));
    OK(whet_predictor_run(predictor, &image, 1, &result));
    OK(whet_result_get(result, "logits", &output));
    memcpy(logits, output.data, CLASSES * sizeof *logits);
    whet_predictor_free(predictor);
    free(pixels);
}

static void a_trained_model_keeps_its_score_and_is_saved_whole(void **state)
{
    whet_device *device = open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    whet_model *models[4] = {build()};
    whet_dataset *data;
    char *text;
    OK(whet_dataset_synthetic(&data, WHET_TASK_CLASSIFY, 192, CLASSES, 0));
    OK(whet_finetune(&models[1], models[0], data, device, NULL));
    OK(whet_quantize(&models[2], &text, models[1], data, device, NULL));
    json_t *report = parse_report(text);
    assert_int_equal(wh_json_get(report, "layers"), 5);
    CHECK(wh_json_get(report, "quantized_layers") >= 3);
    CHECK(wh_json_get(report, "change") > 0 && wh_json_get(report, "change") <= 0.05);
    CHECK(wh_json_get(report, "before") > 0.8);
    CHECK(wh_json_get(report, "after") >= wh_json_get(report, "before") - 0.05);
    json_decref(report);
    expect_inference_agreement(models[2], device, 2, "quantized", NULL);

    path directory = scratch_path("quantized");
    float logits[2][CLASSES];
    OK(whet_model_save(models[2], directory.text));
    OK(whet_model_open(&models[3], directory.text, NULL));
    find_logits(logits[0], models[2], device);
    find_logits(logits[1], models[3], device);
    for (int i = 0; i < CLASSES; i++)
        assert_float_equal(logits[0][i], logits[1][i], 1e-3);
    assert_string_equal(whet_model_class_name(models[3], 1), whet_model_class_name(models[1], 1));

    whet_model *refused;
    whet_trainer *trainer;
    FAILS(whet_finetune(&refused, models[3], data, device, NULL), WHET_UNSUPPORTED, "quantized");
    FAILS(whet_trainer_create(&trainer, models[3], device, NULL), WHET_UNSUPPORTED, "quantized");
    FAILS(whet_quantize(&refused, NULL, models[3], data, device, NULL), WHET_INVALID_ARGUMENT,
          "already quantized");
    for (size_t i = 0; i < WH_COUNT(models); i++)
        whet_model_free(models[i]);
    whet_dataset_free(data);
    whet_device_free(device);
}

static bool runs_until(void *stage, const whet_progress *progress)
{
    return progress->stage != *(const whet_stage *)stage;
}

static void it_can_be_cancelled_and_refuses_a_tolerance_that_no_layer_meets(void **state)
{
    static whet_stage stages[] = {WHET_STAGE_CALIBRATING, WHET_STAGE_TRYING_LAYERS};
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    whet_model *model = build();
    whet_model *quantized;
    whet_dataset *data;
    whet_quantize_options options;
    whet_quantize_options_init(&options, sizeof options);
    options.tolerance = 1e-9;
    OK(whet_dataset_synthetic(&data, WHET_TASK_CLASSIFY, 8, CLASSES, 0));
    FAILS(whet_quantize(&quantized, NULL, model, data, device, &options), WHET_INVALID_ARGUMENT,
          "even one layer");
    options.progress = runs_until;
    for (size_t i = 0; i < WH_COUNT(stages); i++) {
        options.progress_user = &stages[i];
        assert_int_equal(whet_quantize(&quantized, NULL, model, data, device, &options),
                         WHET_CANCELLED);
        assert_null(quantized);
    }
    whet_model_free(model);
    whet_dataset_free(data);
    whet_device_free(device);
}

/* For n values of 1 and one of m, a range to r has the error n (r/255)^2 / 12 + (m - r)^2. That is
 * least at r = m / (1 + n / 780300). */
static void a_rare_large_value_is_clipped_as_far_as_it_pays(void **state)
{
    enum { COUNT = 780300, LARGEST = 64 };
    static wh_range_counts counts;
    static float values[COUNT + 1] = {LARGEST};
    float low;
    float high;
    for (int i = 1; i <= COUNT; i++)
        values[i] = 1;
    wh_count_values(&counts, values, COUNT + 1);
    wh_choose_range(&low, &high, &counts);
    assert_float_equal(low, 0, 0);
    assert_float_equal(high, LARGEST / 2.0, 0.04 * LARGEST / 2);
}

TEST_MAIN(ON_CPU_AND_CUDA(a_trained_model_keeps_its_score_and_is_saved_whole),
          cmocka_unit_test(it_can_be_cancelled_and_refuses_a_tolerance_that_no_layer_meets),
          cmocka_unit_test(a_rare_large_value_is_clipped_as_far_as_it_pays))
