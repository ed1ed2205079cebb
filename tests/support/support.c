/* What the C tests share. */
#include "support.h"

#include "core/os/file.h"
#include "core/random.h"
#include "layers.h"

#include <ftw.h>

static char scratch[] = "/tmp/whet-test-XXXXXX";

void fail_at(const char *file, int line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vprint_error(format, arguments);
    va_end(arguments);
    print_error("\n");
    _fail(file, line);
    abort();
}

void expect_failure(whet_status got, whet_status expected, const char *text, const char *file,
                    int line)
{
    if (got != expected || !strstr(whet_last_error(), text))
        fail_at(file, line, "expected %s with \"%s\", and got %s with \"%s\"",
                whet_status_name(expected), text, whet_status_name(got),
                got == WHET_OK ? "" : whet_last_error());
}

static atomic_int fallbacks;

static void watch_log(void *user, whet_log_level level, const char *message)
{
    if (level == WHET_LOG_WARNING && strstr(message, "the next algorithm is used")) {
        fprintf(stderr, "FAILED: %s\n", message);
        fallbacks++;
    }
}

int fallback_count(void)
{
    return fallbacks;
}

whet_device_options test_device_options(void)
{
    whet_device_options options;
    whet_device_options_init(&options, sizeof options);
    options.threads = 2;
    options.log = watch_log;
    options.cache_directory = getenv("WHET_TEST_CACHE") ? getenv("WHET_TEST_CACHE") : "";
    options.module_directory = getenv("WHET_MODULE_DIR");
    const char *capability = getenv("WHET_TEST_CAPABILITY");
    options.capability_limit = capability ? (int)strtol(capability, NULL, 10) : 0;
    return options;
}

whet_device *open_or_skip(const char *name, whet_precision precision, whet_layout layout)
{
    whet_device_options options = test_device_options();
    options.precision = precision;
    options.layout = layout;
    whet_device *device;
    whet_status status = whet_device_open(&device, name, &options);
    if (status == WHET_UNSUPPORTED && !(strcmp(name, "cuda") == 0 && getenv("WHET_REQUIRE_GPU"))) {
        print_message("skipped: %s\n", whet_last_error());
        skip();
    }
    OK(status);
    return device;
}

path data_path(const char *relative)
{
    path found;
    const char *root = getenv("WHET_TEST_DATA");
    snprintf(found.text, sizeof found.text, "%s/%s", root ? root : "../shared/data", relative);
    if (wh_is_file(found.text) || wh_is_directory(found.text))
        return found;
    if (getenv("CI"))
        FAIL("%s is missing", found.text);
    print_message("skipped: %s is missing; set WHET_TEST_DATA\n", found.text);
    skip();
    return found;
}

path scratch_path(const char *format, ...)
{
    path made;
    size_t used = (size_t)snprintf(made.text, sizeof made.text, "%s/", scratch);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(made.text + used, sizeof made.text - used, format, arguments);
    va_end(arguments);
    char *slash = strrchr(made.text, '/');
    *slash = '\0';
    OK(wh_make_directories(made.text));
    *slash = '/';
    return made;
}

void write_file(const char *name, const void *bytes, size_t size)
{
    FILE *stream = fopen(name, "wb");
    CHECK(stream && fwrite(bytes, 1, size, stream) == size && fclose(stream) == 0);
}

void write_image(const char *name, int width, int height, const uint8_t *rgb, uint64_t seed)
{
    FILE *stream = fopen(name, "wb");
    CHECK(stream);
    fprintf(stream, "P6 %d %d 255\n", width, height);
    for (int i = 0; i < 3 * width * height; i++)
        putc(rgb[i % 3] ^ (int)(wh_mix(seed, (uint64_t)i) % 32), stream);
    CHECK(fclose(stream) == 0);
}

float *random_floats(size_t count, uint64_t seed)
{
    float *values = calloc(count, sizeof *values);
    CHECK(values);
    for (size_t i = 0; i < count; i++)
        values[i] = wh_normal(seed, i);
    return values;
}

json_t *parse_report(char *text)
{
    json_t *report = json_loads(text, 0, NULL);
    CHECK(report);
    whet_text_free(text);
    return report;
}

whet_graph *small_graph(int64_t classes)
{
    whet_graph *graph;
    whet_window pool;
    OK(whet_graph_create(&graph));
    whet_window_init(&pool, sizeof pool, 2, 2, 0);
    whet_value *x = whet_graph_input(graph, "image", WHET_F32, 4,
                                     (int64_t[]){WHET_UNKNOWN, 3, WHET_UNKNOWN, WHET_UNKNOWN});
    x = whet_op_relu(graph,
                     wh_norm_layer(graph, "stem.norm",
                                   wh_conv_layer(graph, "stem.conv", x, (wh_conv){16, .size = 3})));
    x = whet_op_max_pool(graph, x, &pool);
    whet_value *y = wh_norm_layer(graph, "block.norm",
                                  wh_conv_layer(graph, "block.conv", x, (wh_conv){16, .size = 3}));
    x = whet_op_mean(graph, whet_op_relu(graph, whet_op_add(graph, y, x)), 2, (int[]){2, 3}, false);
    whet_graph_output(graph, "logits", wh_linear_layer(graph, "fc", x, classes));
    return graph;
}

whet_model *small_model(int64_t classes)
{
    whet_graph *graph = small_graph(classes);
    whet_model *model;
    whet_preprocessing preprocessing;
    OK(whet_model_create(&model, graph, WHET_TASK_CLASSIFY, 1));
    whet_graph_free(graph);
    whet_preprocessing_init(&preprocessing, sizeof preprocessing);
    preprocessing.width = 16;
    preprocessing.height = 16;
    OK(whet_model_set_preprocessing(model, &preprocessing));
    return model;
}

void fill_small_batch(small_batch *made, int first, int count)
{
    const int size = 3 * 16 * 16;
    for (int i = 0; i < count * size; i++)
        made->values[i] = wh_normal(5, (uint64_t)first * size + (uint64_t)i);
    for (int i = 0; i < count; i++)
        made->labels[i] = (first + i) % 3;
    made->input = wh_tensor_over(made->values, WHET_F32, &WH_SHAPE(count, 3, 16, 16));
    made->targets = wh_tensor_over(made->labels, WHET_I32, &WH_SHAPE(count));
    whet_batch_init(&made->batch, sizeof made->batch);
    made->batch.inputs = &made->input;
    made->batch.input_count = 1;
    made->batch.targets = &made->targets;
}

void predict_logits(float *logits, whet_model *model, whet_device *device, const whet_tensor *input)
{
    whet_predictor *predictor;
    const whet_result *result;
    whet_tensor output;
    OK(whet_predictor_create(&predictor, model, device, NULL));
    OK(whet_predictor_run(predictor, input, 1, &result));
    OK(whet_result_get(result, "logits", &output));
    wh_shape shape = wh_tensor_shape(&output);
    memcpy(logits, output.data, wh_bytes(WHET_F32, &shape));
    whet_predictor_free(predictor);
}

static int remove_entry(const char *name, const struct stat *about, int kind, struct FTW *walk)
{
    return remove(name);
}

whet_model *open_at_size(const char *name, int width, int height)
{
    whet_model *model;
    whet_preprocessing preprocessing;
    whet_preprocessing_init(&preprocessing, sizeof preprocessing);
    preprocessing.width = width;
    preprocessing.height = height;
    OK(whet_model_open(&model, name, NULL));
    OK(whet_model_set_preprocessing(model, &preprocessing));
    return model;
}

/* Adds the algorithms that ran to `ran`. */
static void check_once(json_t *ran, const whet_model *model, whet_device *device, bool train,
                       int batch, const char *name)
{
    char *text;
    OK(whet_check(&text, model, device, NULL,
                  &(whet_check_options){sizeof(whet_check_options), train, .batch_size = batch}));
    if (!strstr(text, "\"ok\": true"))
        FAIL("%s: %.1000s", name, text);
    json_t *report = parse_report(text);
    json_object_update(ran, json_object_get(report, "algorithms"));
    json_decref(report);
}

void expect_agreement(const whet_model *model, whet_device *device, int batch, const char *name,
                      const char *const *algorithms)
{
    json_t *ran = json_object();
    for (int train = 0; train < 2; train++)
        check_once(ran, model, device, train, batch, name);
    for (; algorithms && *algorithms; algorithms++)
        if (!json_object_get(ran, *algorithms))
            FAIL("%s never ran '%s', only %s", name, *algorithms, json_dumps(ran, 0));
    json_decref(ran);
}

void expect_inference_agreement(const whet_model *model, whet_device *device, int batch,
                                const char *name, const char *algorithm)
{
    json_t *ran = json_object();
    check_once(ran, model, device, false, batch, name);
    if (algorithm && !json_object_get(ran, algorithm))
        FAIL("%s never ran '%s', only %s", name, algorithm, json_dumps(ran, 0));
    json_decref(ran);
}

whet_model *quantize_wholly(const whet_model *model, whet_device *device)
{
    whet_dataset *data;
    whet_model *quantized;
    OK(whet_dataset_synthetic(&data, WHET_TASK_CLASSIFY, 4, 2, 0));
    OK(whet_quantize(
        &quantized, NULL, model, data, device,
        &(whet_quantize_options){sizeof(whet_quantize_options), 4, INFINITY, .seed = 0}));
    whet_dataset_free(data);
    return quantized;
}

int run_selected(const struct CMUnitTest *tests, size_t count, int argc, char **argv)
{
    if (!mkdtemp(scratch))
        return 1;
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    int failed = _cmocka_run_group_tests(argv[0], tests, count, NULL, NULL);
    nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return failed != 0 || fallbacks > 0;
}
