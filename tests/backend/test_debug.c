/* The debug option, the doctor, and what follows a fault. The last test ruins the GPU's context. */
#include "model/predict/predictor.h"
#include "support.h"

#include <math.h>

typedef struct fixture {
    whet_device *device;
    whet_model *model;
    whet_predictor *predictor;
    small_batch data;
    int warnings;
    char warning[WH_MESSAGE_SIZE];
} fixture;

static void keep_warning(void *user, whet_log_level level, const char *message)
{
    fixture *test = user;
    if (level == WHET_LOG_WARNING && strstr(message, "finite")) {
        test->warnings++;
        snprintf(test->warning, sizeof test->warning, "%s", message);
    }
}

static void set_up(fixture *test, const char *device, bool debug)
{
    whet_device_free(open_or_skip(device, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO));
    whet_device_options options = test_device_options();
    options.debug = debug;
    options.deterministic = true;
    options.log = keep_warning;
    options.log_user = test;
    *test = (fixture){.model = small_model(3)};
    fill_small_batch(&test->data, 0, 4);
    OK(whet_device_open(&test->device, device, &options));
    OK(whet_predictor_create(&test->predictor, test->model, test->device, NULL));
    OK(whet_predictor_prepare(test->predictor, &test->data.input, 1));
}

static void tear_down(fixture *test)
{
    whet_predictor_free(test->predictor);
    whet_model_free(test->model);
    whet_device_free(test->device);
}

static whet_status predict(fixture *test)
{
    const whet_result *result;
    return whet_predictor_run(test->predictor, &test->data.input, 1, &result);
}

/* Where the kernel of the second convolution writes. To change it is to plant a faulty kernel. */
static char **result_of_block(fixture *test)
{
    const wh_program *program = test->predictor->executor.programs[0];
    for (int i = 0; i < program->launch_count; i++)
        if (strstr(program->launches[i].group->nodes[0]->name, "block.conv"))
            return (char **)&program->launches[i].addresses[program->launches[i].group->in_count];
    FAIL("no launch is of block.conv");
}

static void debugging_changes_no_result(void **state)
{
    double losses[2];
    for (int debug = 0; debug < 2; debug++) {
        fixture test;
        whet_trainer *trainer;
        whet_trainer_options options;
        whet_step step;
        set_up(&test, *state, debug);
        whet_step_init(&step, sizeof step);
        whet_trainer_options_init(&options, sizeof options);
        options.loss_scale = 128;
        OK(whet_trainer_create(&trainer, test.model, test.device, &options));
        for (int i = 0; i < 3; i++)
            OK(whet_trainer_step(trainer, &test.data.batch, &step));
        OK(predict(&test));
        losses[debug] = step.loss;
        assert_int_equal(test.warnings, 0);
        whet_trainer_free(trainer);
        tear_down(&test);
    }
    CHECK(losses[0] == losses[1]);
}

static void a_write_beside_a_buffer_names_its_node(void **state)
{
    fixture test;
    set_up(&test, *state, true);
    *result_of_block(&test) += 128;
    FAILS(predict(&test), WHET_INTERNAL_ERROR, "wrote past the end");
    CHECK(strstr(whet_last_error(), "block.conv"));
    *result_of_block(&test) -= 256;
    FAILS(predict(&test), WHET_INTERNAL_ERROR, "wrote before the start");
    *result_of_block(&test) += 128;
    OK(predict(&test));
    tear_down(&test);
}

static void the_first_value_that_is_not_finite_names_its_node(void **state)
{
    fixture test;
    float weights[3 * 16] = {[20] = NAN};
    set_up(&test, *state, true);
    OK(whet_model_write(test.model, "fc.weight", weights, WH_COUNT(weights)));
    OK(predict(&test));
    assert_int_equal(test.warnings, 1);
    CHECK(strstr(test.warning, "that of fc"));
    tear_down(&test);
}

static void the_doctor_tests_each_precision_and_layout(void **state)
{
    whet_device *device = open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    whet_device_options options = test_device_options();
    char *text;
    OK(whet_doctor(&text, &options));
    json_t *report = parse_report(text);
    size_t index;
    json_t *row;
    int passed = 0;
    json_array_foreach (json_object_get(report, "devices"), index, row) {
        if (strcmp(json_string_value(json_object_get(row, "name")), whet_device_name(device)) != 0)
            continue;
        const json_t *tests = json_object_get(row, "tests");
        for (size_t i = 0; i < json_array_size(tests); i++)
            passed += json_is_true(json_object_get(json_array_get(tests, i), "ok"));
    }
    assert_int_equal(passed, 2 * __builtin_popcount(device->info.precisions));
    CHECK(device->info.host_memory ||
          json_is_true(json_object_get(json_array_get(json_object_get(report, "peers"), 0), "ok")));
    json_decref(report);
    whet_device_free(device);
}

static whet_status fill_with_zeros(void *queue, wh_copy_kind kind, void *to, const void *from,
                                   size_t size)
{
    memset(to, 0, size);
    return WHET_OK;
}

static void the_self_test_fails_on_a_device_that_loses_data(void **state)
{
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    wh_backend broken = *device->backend;
    OK(wh_self_test(device, true));
    OK(wh_self_test(device, false));
    broken.copy = fill_with_zeros;
    device->backend = &broken;
    FAILS(wh_self_test(device, true), WHET_INTERNAL_ERROR, "a convolution gave 0");
    FAILS(wh_self_test(device, false), WHET_INTERNAL_ERROR, "a ReLU gave 0");
    whet_device_free(device);
}

static void after_a_fault_the_gpu_is_lost_and_the_cpu_works(void **state)
{
    fixture debugged;
    fixture plain;
    fixture host;
    whet_trainer *trainers[2];
    whet_step step;
    whet_step_init(&step, sizeof step);
    set_up(&debugged, "cuda", true);
    set_up(&plain, "cuda", false);
    OK(predict(&plain));
    OK(whet_trainer_create(&trainers[0], plain.model, plain.device, NULL));
    *result_of_block(&debugged) += (size_t)1 << 42;
    FAILS(predict(&debugged), WHET_DEVICE_LOST, "block.conv");
    FAILS(predict(&plain), WHET_DEVICE_LOST, "use the device cpu");
    FAILS(whet_trainer_step(trainers[0], &plain.data.batch, &step), WHET_DEVICE_LOST, "is lost");
    FAILS(whet_trainer_create(&trainers[1], plain.model, plain.device, NULL), WHET_DEVICE_LOST,
          "is lost");
    whet_trainer_free(trainers[0]);
    tear_down(&debugged);
    tear_down(&plain);
    set_up(&host, "auto", false);
    assert_string_equal(whet_device_name(host.device), "cpu");
    OK(predict(&host));
    tear_down(&host);
}

TEST_MAIN(ON_CPU_AND_CUDA(debugging_changes_no_result),
          ON_CPU_AND_CUDA(a_write_beside_a_buffer_names_its_node),
          ON_CPU_AND_CUDA(the_first_value_that_is_not_finite_names_its_node),
          ON_CPU_AND_CUDA(the_doctor_tests_each_precision_and_layout),
          cmocka_unit_test(the_self_test_fails_on_a_device_that_loses_data),
          cmocka_unit_test(after_a_fault_the_gpu_is_lost_and_the_cpu_works))
