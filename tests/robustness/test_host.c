/* whet as a guest: what it leaves of the host program's memory and settings. */
#include "core/os/file.h"
#include "runtime/device.h"
#include "support.h"

#include <fenv.h>
#include <locale.h>
#include <malloc.h>
#include <math.h>
#include <omp.h>
#include <signal.h>
#include <sys/resource.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* Under a sanitizer, mallinfo2 sees nothing. */
size_t sanitizer_bytes(void) __asm__("__sanitizer_get_current_allocated_bytes")
    __attribute__((weak));

/* Blocks in glibc's cache for this thread count as in use, so it is filled first. */
static double host_bytes(void)
{
    for (size_t size = 24; size <= 1032; size += 16) {
        void *volatile blocks[16];
        for (size_t i = 0; i < WH_COUNT(blocks); i++)
            blocks[i] = malloc(size);
        for (size_t i = 0; i < WH_COUNT(blocks); i++)
            free(blocks[i]);
    }
    struct mallinfo2 heap = mallinfo2();
    return (double)(sanitizer_bytes ? sanitizer_bytes() : heap.uordblks + heap.hblkhd);
}

/* A leak of the smallest block, 32 bytes with its header, each time would be twice the limit. */
static void expect_flat(double before, int repeats)
{
    double growth = host_bytes() - before;
    print_message("the heap grew by %.0f bytes in %d\n", growth, repeats);
    CHECK(before > 0 && growth < 16.0 * repeats);
}

static void ten_thousand_steps_take_no_more_memory(void **state)
{
    enum { WARM_UP = 500, STEPS = 10000 };
    whet_device *device = open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    whet_model *model = small_model(3);
    whet_trainer *trainer;
    whet_step step;
    small_batch data;
    double before = 0;
    size_t on_device = 0;
    device->host.threads = 1;
    whet_step_init(&step, sizeof step);
    OK(whet_trainer_create(&trainer, model, device, NULL));
    fill_small_batch(&data, 0, 2);
    for (int i = -WARM_UP; i < STEPS; i++) {
        if (i == 0) {
            before = host_bytes();
            on_device = atomic_load(&device->used_bytes);
        }
        OK(whet_trainer_set_rate(trainer, 1e-4 * (1 + i % 2 * 0.5)));
        OK(whet_trainer_step(trainer, &data.batch, &step));
    }
    expect_flat(before, STEPS);
    assert_int_equal(atomic_load(&device->used_bytes), on_device);
    CHECK(step.loss < 0.1);
    whet_trainer_free(trainer);
    whet_model_free(model);
    whet_device_free(device);
}

static void a_thousand_openings_take_no_more_memory(void **state)
{
    enum { WARM_UP = 50, CYCLES = 1000 };
    path saved = scratch_path("saved");
    path cache = scratch_path("cache");
    whet_model *model = small_model(3);
    whet_device_options options = test_device_options();
    small_batch data;
    double before = 0;
    options.threads = 1;
    options.cache_directory = cache.text;
    fill_small_batch(&data, 0, 1);
    OK(whet_model_save(model, saved.text));
    whet_model_free(model);
    whet_device_free(open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO));
    for (int i = -WARM_UP; i < CYCLES; i++) {
        whet_device *device;
        float logits[3];
        before = i == 0 ? host_bytes() : before;
        OK(whet_device_open(&device, *state, &options));
        OK(whet_model_open(&model, saved.text, NULL));
        predict_logits(logits, model, device, &data.input);
        whet_model_free(model);
        assert_int_equal(atomic_load(&device->used_bytes), 0);
        whet_device_free(device);
    }
    expect_flat(before, CYCLES);
}

static whet_status run_job(whet_model **tuned, const whet_model *model, whet_device *device,
                           const char *directory)
{
    whet_dataset *data;
    whet_finetune_options options;
    whet_finetune_options_init(&options, sizeof options);
    options.epochs = 2;
    options.directory = directory;
    WH_TRY(whet_dataset_synthetic(&data, WHET_TASK_CLASSIFY, 64, 3, 0));
    whet_status status = whet_finetune(tuned, model, data, device, &options);
    whet_dataset_free(data);
    return status;
}

static unsigned vector_mode(void)
{
#ifdef __x86_64__
    return _mm_getcsr() & ~(unsigned)_MM_EXCEPT_MASK;
#else
    return 0;
#endif
}

/* The signal handlers, the stack's limit and the locale, as a hash. */
static uint64_t process_settings(void)
{
    struct rlimit stack;
    CHECK(getrlimit(RLIMIT_STACK, &stack) == 0);
    uint64_t hash = wh_hash_text(stack.rlim_cur, setlocale(LC_ALL, NULL));
    for (int number = 1; number <= SIGSYS; number++) {
        struct sigaction action;
        CHECK(sigaction(number, NULL, &action) == 0);
        hash = wh_mix(hash, (uintptr_t)action.sa_handler);
    }
    return hash;
}

static void the_hosts_settings_are_as_it_left_them(void **state)
{
    whet_device_free(open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO));
    fenv_t usual;
    fegetenv(&usual);
    fesetround(FE_TOWARDZERO);
    omp_set_num_threads(5);
    omp_set_max_active_levels(3);
    omp_set_dynamic(1);
    CHECK(setlocale(LC_ALL, "C.UTF-8"));
    unsigned mode = vector_mode();
    uint64_t settings = process_settings();
    whet_device *device = open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    whet_model *model = small_model(3);
    whet_model *tuned;
    OK(run_job(&tuned, model, device, NULL));
    whet_model_free(tuned);
    whet_model_free(model);
    whet_device_free(device);
    assert_int_equal(fegetround(), FE_TOWARDZERO);
    assert_int_equal(vector_mode(), mode);
    assert_int_equal(omp_get_max_threads(), 5);
    assert_int_equal(omp_get_max_active_levels(), 3);
    CHECK(omp_get_dynamic() && uselocale((locale_t)0) == LC_GLOBAL_LOCALE);
    assert_string_equal(setlocale(LC_ALL, NULL), "C.UTF-8");
    CHECK(process_settings() == settings);
    setlocale(LC_ALL, "C");
    omp_set_dynamic(0);
    fesetenv(&usual);
}

static void write_everything(const char *name, whet_device *device)
{
    whet_model *model = small_model(3);
    whet_model *tuned;
    OK(run_job(&tuned, model, device, scratch_path("%s/run", name).text));
    whet_model_free(tuned);
    OK(whet_model_open(&tuned, scratch_path("%s/run", name).text, NULL));
    OK(whet_model_export(tuned, scratch_path("%s/model.onnx", name).text));
    whet_model_free(tuned);
    OK(whet_model_open(&tuned, scratch_path("%s/model.onnx", name).text, NULL));
    OK(whet_model_save(tuned, scratch_path("%s/again", name).text));
    whet_model_free(tuned);
    whet_model_free(model);
}

static char *read_whole(const char *name, const char *file, size_t *size)
{
    char *bytes;
    OK(wh_file_read(scratch_path("%s/%s", name, file).text, SIZE_MAX / 2, &bytes, size));
    return bytes;
}

/* Timings differ from run to run, so in files that hold them the punctuation must agree. */
static size_t count_commas(const char *name, const char *file)
{
    size_t size;
    size_t commas = 0;
    char *text = read_whole(name, file, &size);
    for (size_t i = 0; i < size; i++)
        commas += text[i] == ',';
    free(text);
    return commas;
}

static void decimal_commas_change_no_file(void **state)
{
    static const char *const same[] = {"run/config.json", "run/model.safetensors", "model.onnx",
                                       "again/config.json"};
    static const char *const timed[] = {"run/metrics.jsonl", "run/report.html"};
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    write_everything("points", device);
    if (!setlocale(LC_ALL, "de_DE")) {
        whet_device_free(device);
        CHECK(!getenv("CI"));
        print_message("skipped: there is no German locale; install the package locales\n");
        skip();
    }
    write_everything("commas", device);
    assert_string_equal(localeconv()->decimal_point, ",");
    setlocale(LC_ALL, "C");
    for (size_t i = 0; i < WH_COUNT(same); i++) {
        size_t sizes[2];
        char *points = read_whole("points", same[i], &sizes[0]);
        char *commas = read_whole("commas", same[i], &sizes[1]);
        if (sizes[0] != sizes[1] || memcmp(points, commas, sizes[0]) != 0)
            FAIL("%s differs", same[i]);
        free(points);
        free(commas);
    }
    for (size_t i = 0; i < WH_COUNT(timed); i++)
        assert_int_equal(count_commas("points", timed[i]), count_commas("commas", timed[i]));
    whet_device_free(device);
}

typedef struct background {
    whet_model *model;
    whet_device *device;
    whet_model *tuned;
    whet_status status;
    atomic_bool done;
} background;

static void *finetune_in_background(void *argument)
{
    background *work = argument;
    work->status = run_job(&work->tuned, work->model, work->device, NULL);
    atomic_store(&work->done, true);
    return NULL;
}

static void predicting_goes_on_while_a_thread_fine_tunes(void **state)
{
    background work = {.device = open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO)};
    whet_predictor *predictor;
    const whet_result *result;
    whet_tensor logits;
    small_batch data;
    float before[3];
    float after[3];
    pthread_t thread;
    work.model = small_model(3);
    fill_small_batch(&data, 0, 1);
    predict_logits(before, work.model, work.device, &data.input);
    OK(whet_predictor_create(&predictor, work.model, work.device, NULL));
    CHECK(pthread_create(&thread, NULL, finetune_in_background, &work) == 0);
    bool unchanged = true;
    do {
        unchanged &= whet_predictor_run(predictor, &data.input, 1, &result) == WHET_OK &&
                     whet_result_get(result, "logits", &logits) == WHET_OK &&
                     memcmp(logits.data, (const char *)before, sizeof before) == 0;
    } while (!atomic_load(&work.done));
    pthread_join(thread, NULL);
    CHECK(unchanged && work.status == WHET_OK);
    whet_predictor_free(predictor);
    whet_model_free(work.model);
    predict_logits(after, work.tuned, work.device, &data.input);
    CHECK(isfinite(after[0]) && after[0] != before[0]);
    whet_model_free(work.tuned);
    whet_device_free(work.device);
}

TEST_MAIN(ON_CPU_AND_CUDA(ten_thousand_steps_take_no_more_memory),
          ON_CPU_AND_CUDA(a_thousand_openings_take_no_more_memory),
          cmocka_unit_test(decimal_commas_change_no_file),
          ON_CPU_AND_CUDA(predicting_goes_on_while_a_thread_fine_tunes),
          ON_CPU_AND_CUDA(the_hosts_settings_are_as_it_left_them))
