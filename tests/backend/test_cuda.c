/* What is particular to the CUDA module. The first three tests need no GPU. */
#include "backend_cuda/jit/compiler.h"
#include "backend_cuda/region/source.h"
#include "core/os/file.h"
#include "operator_cases.h"
#include "runtime/executor.h"

#include <cuda_runtime_api.h>
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

static void on_signal(int number, siginfo_t *about, void *context)
{
}

/* This must be the process's first compilation. */
static void compiling_leaves_the_hosts_signal_handlers_whole(void **state)
{
    struct sigaction hosts = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    struct sigaction usual;
    void *image;
    size_t size;
    CHECK(sigaction(SIGTERM, &hosts, &usual) == 0);
    OK(wh_compile_kernel("", 90, &image, &size));
    CHECK(sigaction(SIGTERM, &usual, &hosts) == 0);
    CHECK(hosts.sa_sigaction == on_signal && hosts.sa_flags & SA_SIGINFO);
    free(image);
}

static void expect_to_compile(const char *definitions, int capability)
{
    void *image;
    size_t size;
    OK(wh_compile_kernel(definitions, capability, &image, &size));
    CHECK(size > 4 && memcmp(image, "\177ELF", 4) == 0);
    free(image);
}

/* The CPU backend fuses the same regions, so its programs supply them. */
static void run_observed(whet_device *device, const whet_tensor *x, wh_observer observer,
                         void *user)
{
    wh_executor executor = {0};
    wh_program *program;
    OK(wh_executor_open(&executor, device, true, NULL));
    executor.observer = observer;
    executor.observer_user = user;
    whet_graph *graph = wh_executor_graph(&executor);
    whet_value *input = wh_input_like(graph, x);
    whet_value *y = input;
    for (int function = WH_FUNCTION_detach; function < WH_FUNCTION_COUNT; function++)
        y = WH_APPLY(graph, &wh_pointwise_ops[function], NULL, y, input, input, input, input,
                     input);
    whet_graph_output(graph, "maximum",
                      wh_max(graph, wh_convert(graph, y, x->dtype, WHET_LAYOUT_AUTO), 2));
    whet_graph_output(graph, "variance", wh_statistics(graph, input, 13)->out[1]);
    OK(wh_executor_compile(&executor, graph, 0, &program));
    OK(wh_program_feed(program, x));
    OK(wh_program_run(program, NULL));
    wh_executor_close(&executor);
}

static whet_status compile_for_turing_and_hopper(void *seen, wh_executor *executor,
                                                 const wh_launch *launch)
{
    const wh_group *group = launch->group;
    char *definitions = NULL;
    if (group->region)
        OK(wh_define_region(&definitions, group->region, wh_choose_region_form(group), ""));
    if (definitions && !json_object_get(seen, definitions)) {
        json_object_set_new(seen, definitions, json_true());
        expect_to_compile(definitions, json_object_size(seen) % 2 ? 75 : 90);
    }
    free(definitions);
    return wh_launch_now(executor, launch);
}

static void every_formula_type_and_reduction_compiles(void **state)
{
    static const whet_dtype types[] = {WHET_F32, WHET_F16, WHET_BF16, WHET_U8, WHET_I64};
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    json_t *seen = json_object();
    for (size_t i = 0; i < WH_COUNT(types); i++) {
        whet_tensor x = wh_tensor_over(NULL, types[i], &WH_SHAPE(2, 16, 4, 4));
        x.layout = i % 2 ? WHET_LAYOUT_CHANNELS_LAST : WHET_LAYOUT_PLAIN;
        run_observed(device, &x, compile_for_turing_and_hopper, seen);
    }
    CHECK(json_object_size(seen) >= 2 * WH_COUNT(types));
    json_decref(seen);
    whet_device_free(device);
}

static void a_gpu_newer_than_nvrtc_is_told_what_to_install(void **state)
{
    void *image;
    size_t size;
    FAILS(wh_compile_kernel("", 990, &image, &size), WHET_UNSUPPORTED,
          "cannot compile for sm_990; install NVIDIA's latest CUDA toolkit");
}

static void *to_device(const void *data, size_t size)
{
    void *memory;
    CHECK(cudaMalloc(&memory, size) == cudaSuccess &&
          cudaMemcpy(memory, data, size, cudaMemcpyHostToDevice) == cudaSuccess);
    CHECK(cudaDeviceSynchronize() == cudaSuccess);
    return memory;
}

static void copy_logits(float *logits, const whet_result *result, size_t count)
{
    whet_tensor tensor;
    OK(whet_result_get(result, "logits", &tensor));
    CHECK(cudaMemcpy(logits, tensor.data, count * sizeof *logits, cudaMemcpyDefault) ==
          cudaSuccess);
}

static void a_hosts_own_stream_and_memory_give_the_same_logits(void **state)
{
    enum { SIZE = 2 * 3 * 16 * 16 };
    whet_device *device = open_or_skip("cuda", WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    whet_model *model = small_model(4);
    float *values = random_floats(SIZE, 1);
    whet_tensor input = wh_tensor_over(values, WHET_F32, &WH_SHAPE(2, 3, 16, 16));
    whet_image image = {
        .data = values, .width = 20, .height = 18, .row_stride = 64, .dtype = WHET_U8};
    whet_predictor_options options;
    whet_predictor_options_init(&options, sizeof options);
    float logits[2][12];
    for (int on_device = 0; on_device < 2; on_device++) {
        whet_predictor *predictor;
        const whet_result *result;
        if (on_device) {
            CHECK(cudaStreamCreate((cudaStream_t *)&options.stream) == cudaSuccess);
            options.output_memory = input.memory = image.memory = WHET_MEMORY_DEVICE;
        }
        OK(whet_predictor_create(&predictor, model, device, &options));
        if (on_device) {
            FAILS(whet_predictor_run(predictor, &input, 1, &result), WHET_INVALID_ARGUMENT,
                  "not memory that the GPU knows");
            input.data = image.data = to_device(values, SIZE * sizeof *values);
        }
        OK(whet_predictor_prepare(predictor, &input, 1));
        OK(whet_predictor_run(predictor, &input, 1, &result));
        copy_logits(logits[on_device], result, 8);
        OK(whet_predictor_run_images(predictor, &image, 1, &result));
        copy_logits(logits[on_device] + 8, result, 4);
        whet_predictor_free(predictor);
    }
    assert_memory_equal(logits[0], logits[1], sizeof logits[0]);
    CHECK(logits[0][0] != logits[0][4]);
    CHECK(cudaStreamDestroy(options.stream) == cudaSuccess &&
          cudaFree((void *)input.data) == cudaSuccess);
    free(values);
    whet_model_free(model);
    whet_device_free(device);
}

static void count_tuning(void *count, whet_log_level level, const char *message)
{
    *(int *)count += strncmp(message, "tuned ", 6) == 0;
}

static int convolutions_tuned(const char *cache, bool deterministic)
{
    int tuned = 0;
    whet_device_options options = test_device_options();
    options.cache_directory = cache;
    options.deterministic = deterministic;
    options.log = count_tuning;
    options.log_user = &tuned;
    whet_device *device;
    whet_predictor *predictor;
    whet_model *model = small_model(4);
    whet_tensor input = wh_tensor_over(NULL, WHET_F32, &WH_SHAPE(64, 3, 64, 64));
    OK(whet_device_open(&device, "auto", &options));
    assert_string_equal(whet_device_name(device), "cuda:0");
    OK(whet_predictor_create(&predictor, model, device, NULL));
    OK(whet_predictor_prepare(predictor, &input, 1));
    whet_predictor_free(predictor);
    whet_model_free(model);
    whet_device_free(device);
    return tuned;
}

static void tuning_is_cached_and_a_damaged_cache_is_ignored(void **state)
{
    whet_device_free(open_or_skip("cuda", WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO));
    path cache = scratch_path("cache");
    assert_int_equal(convolutions_tuned(cache.text, true), 0);
    int cold = convolutions_tuned(cache.text, false);
    CHECK(cold > 0);
    assert_int_equal(convolutions_tuned(cache.text, false), 0);
    DIR *directory = opendir(cache.text);
    CHECK(directory);
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (entry->d_name[0] != '.')
            write_file(scratch_path("cache/%s", entry->d_name).text, "twelve bytes", 12);
    closedir(directory);
    assert_int_equal(convolutions_tuned(cache.text, false), cold);
}

static void a_full_gpu_is_a_status_and_then_works_again(void **state)
{
    whet_device *device = open_or_skip("cuda", WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    whet_model *model = small_model(4);
    whet_predictor *predictor;
    whet_tensor small = wh_tensor_over(NULL, WHET_F32, &WH_SHAPE(2, 3, 16, 16));
    whet_tensor large = wh_tensor_over(NULL, WHET_F32, &WH_SHAPE(1500, 3, 256, 256));
    OK(whet_predictor_create(&predictor, model, device, NULL));
    OK(whet_predictor_prepare(predictor, &small, 1));
    size_t free_bytes;
    size_t total_bytes;
    void *ballast;
    CHECK(cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess &&
          cudaMalloc(&ballast, free_bytes - ((size_t)2 << 30)) == cudaSuccess);
    FAILS(whet_predictor_prepare(predictor, &large, 1), WHET_OUT_OF_MEMORY, "are free");
    OK(whet_predictor_prepare(predictor, &small, 1));
    CHECK(cudaFree(ballast) == cudaSuccess);
    whet_predictor_free(predictor);
    whet_model_free(model);
    whet_device_free(device);
}

static size_t free_on_gpu(void)
{
    size_t free_bytes;
    size_t total_bytes;
    CHECK(cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess);
    return free_bytes;
}

static void train_and_predict(const char *cache, int steps)
{
    whet_device_options options = test_device_options();
    whet_device *device;
    whet_trainer *trainer;
    whet_model *model = small_model(3);
    small_batch data;
    float logits[2 * 3];
    options.cache_directory = cache;
    fill_small_batch(&data, 0, 2);
    OK(whet_device_open(&device, "cuda", &options));
    OK(whet_trainer_create(&trainer, model, device, NULL));
    for (int i = 0; i < steps; i++)
        OK(whet_trainer_step(trainer, &data.batch, NULL));
    predict_logits(logits, model, device, &data.input);
    whet_trainer_free(trainer);
    whet_model_free(model);
    whet_device_free(device);
}

/* As the driver counts it, which takes in cuDNN's memory, modules and graphs. Nothing else may use
 * the GPU meanwhile. */
static void the_gpu_gets_all_its_memory_back(void **state)
{
    whet_device_free(open_or_skip("cuda", WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO));
    path cache = scratch_path("cycles");
    for (int i = 0; i < 3; i++)
        train_and_predict(cache.text, 100);
    size_t before = free_on_gpu();
    train_and_predict(cache.text, 10000);
    for (int i = 0; i < 50; i++)
        train_and_predict(cache.text, 3);
    assert_in_range(free_on_gpu(), before, SIZE_MAX);
}

static void *work_with_no_context(void *context)
{
    int (*get_current)(void **);
    *(void **)&get_current =
        dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), "cuCtxGetCurrent");
    train_and_predict(test_device_options().cache_directory, 3);
    get_current(context);
    return NULL;
}

/* A context is what makes a device current, and a new thread has none. */
static void the_hosts_current_device_stays(void **state)
{
    whet_device_free(open_or_skip("cuda", WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO));
    pthread_t thread;
    void *context = &thread;
    CHECK(pthread_create(&thread, NULL, work_with_no_context, &context) == 0);
    pthread_join(thread, NULL);
    CHECK(context == NULL);
}

TEST_MAIN(cmocka_unit_test(compiling_leaves_the_hosts_signal_handlers_whole),
          cmocka_unit_test(every_formula_type_and_reduction_compiles),
          cmocka_unit_test(a_gpu_newer_than_nvrtc_is_told_what_to_install),
          cmocka_unit_test(a_hosts_own_stream_and_memory_give_the_same_logits),
          cmocka_unit_test(tuning_is_cached_and_a_damaged_cache_is_ignored),
          cmocka_unit_test(a_full_gpu_is_a_status_and_then_works_again),
          cmocka_unit_test(the_gpu_gets_all_its_memory_back),
          cmocka_unit_test(the_hosts_current_device_stays))
