/* Fails each allocation and each file operation of a job in turn. The job must give a status, or
 * else its usual result, and leave nothing behind. */
#include "core/os/file.h"
#include "faults.h"

#include <glob.h>
#include <math.h>

enum { CLASSES = 3, SAMPLES = 2 };

/* What jobs start from, which is made with no fault armed. */
static struct {
    whet_device *device;
    whet_model *model;
    whet_dataset *data;
    small_batch batch;
    path saved;
    path exported;
    path checkpoint;
    path images;
    path output;
} given;

/* What a job makes. Its `figure` must not depend on a fault that it survives. */
typedef struct made {
    whet_device *device;
    whet_model *models[2];
    whet_dataset *data;
    whet_trainer *trainer;
    whet_predictor *predictor;
    char *text;
    double figure;
} made;

typedef whet_status (*job)(made *work);

static void release(made *work)
{
    whet_text_free(work->text);
    whet_predictor_free(work->predictor);
    whet_trainer_free(work->trainer);
    whet_dataset_free(work->data);
    whet_model_free(work->models[0]);
    whet_model_free(work->models[1]);
    whet_device_free(work->device);
}

static whet_status read_figure(made *work, const whet_model *model)
{
    float weights[CLASSES * 16];
    WH_TRY(whet_model_read(model, "fc.weight", weights, WH_COUNT(weights)));
    work->figure = weights[5] + (double)whet_model_class_count(model);
    return WHET_OK;
}

static whet_status open_devices(made *work)
{
    whet_device_options options = test_device_options();
    return whet_device_open(&work->device, "cpu,ref", &options);
}

static whet_status open_saved(made *work)
{
    WH_TRY(whet_model_open(&work->models[0], given.saved.text, NULL));
    return read_figure(work, work->models[0]);
}

static whet_status open_onnx(made *work)
{
    WH_TRY(whet_model_open(&work->models[0], given.exported.text, NULL));
    return read_figure(work, work->models[0]);
}

static whet_status adapt_and_describe(made *work)
{
    static const char *const classes[] = {"cat", "dog"};
    WH_TRY(whet_model_adapt(&work->models[0], given.model, classes, 2, WHET_HEAD_NEW, 0));
    WH_TRY(whet_model_describe(&work->text, work->models[0]));
    work->figure = (double)strlen(work->text);
    return WHET_OK;
}

static whet_status open_data(made *work)
{
    WH_TRY(whet_dataset_open(&work->data, given.images.text, NULL));
    work->figure = (double)(whet_dataset_count(work->data, WHET_SPLIT_TRAIN) +
                            100 * whet_dataset_count(work->data, WHET_SPLIT_VALIDATION));
    return WHET_OK;
}

static whet_status open_and_describe(made *work, const char *name)
{
    whet_dataset_options options;
    whet_dataset_options_init(&options, sizeof options);
    options.threads = 1;
    path directory = given.images;
    snprintf(strrchr(directory.text, '/'), 16, "/%s", name);
    WH_TRY(whet_dataset_open(&work->data, directory.text, &options));
    WH_TRY(whet_dataset_describe(&work->text, work->data));
    /* The summary comes last, and goes without the size of an image that it cannot read. */
    work->figure = (double)(strstr(work->text, "summary") - work->text);
    return WHET_OK;
}

static whet_status open_lists(made *work)
{
    return open_and_describe(work, "lists");
}

static whet_status open_masks(made *work)
{
    return open_and_describe(work, "masks");
}

static whet_status predict(made *work)
{
    const whet_result *result;
    whet_prediction best;
    whet_image image = {given.batch.values, 20, 18, .dtype = WHET_U8};
    WH_TRY(whet_predictor_create(&work->predictor, given.model, given.device, NULL));
    WH_TRY(whet_predictor_run(work->predictor, &given.batch.input, 1, &result));
    WH_TRY(whet_predictor_run_images(work->predictor, &image, 1, &result));
    WH_TRY(whet_result_top(result, 0, &best, 1));
    work->figure = best.score;
    return WHET_OK;
}

static whet_status train_on(made *work, whet_device *device)
{
    whet_step step;
    whet_step_init(&step, sizeof step);
    WH_TRY(whet_trainer_create(&work->trainer, given.model, device, NULL));
    WH_TRY(whet_trainer_step(work->trainer, &given.batch.batch, &step));
    WH_TRY(whet_trainer_snapshot(&work->models[0], work->trainer));
    return read_figure(work, work->models[0]);
}

static whet_status train(made *work)
{
    return train_on(work, given.device);
}

/* A device keeps the kernels that it has loaded, so this opens its own. */
static whet_status open_gpu_and_train(made *work)
{
    path modules;
    whet_device_options options = test_device_options();
    snprintf(modules.text, sizeof modules.text, "%s/../tests/.libs", options.module_directory);
    path cache = scratch_path("cache");
    options.module_directory = modules.text;
    options.cache_directory = cache.text;
    options.deterministic = true;
    WH_TRY(whet_device_open(&work->device, "cuda", &options));
    return train_on(work, work->device);
}

static whet_status reload_checkpoint(made *work)
{
    WH_TRY(whet_trainer_create(&work->trainer, given.model, given.device, NULL));
    WH_TRY(whet_trainer_load(work->trainer, given.checkpoint.text));
    WH_TRY(whet_trainer_save(work->trainer, given.checkpoint.text));
    WH_TRY(whet_trainer_snapshot(&work->models[0], work->trainer));
    return read_figure(work, work->models[0]);
}

static whet_status save(made *work)
{
    WH_TRY(whet_model_save(given.model, given.saved.text));
    return whet_model_export(given.model, given.exported.text);
}

static whet_status finetune(made *work)
{
    whet_finetune_options options;
    whet_finetune_options_init(&options, sizeof options);
    options.epochs = 1;
    options.directory = given.output.text;
    options.overwrite = true;
    WH_TRY(whet_finetune(&work->models[0], given.model, given.data, given.device, &options));
    return read_figure(work, work->models[0]);
}

static whet_status quantize(made *work)
{
    whet_quantize_options options = {sizeof options, 1, .tolerance = INFINITY};
    WH_TRY(whet_quantize(&work->models[0], &work->text, given.model, given.data, given.device,
                         &options));
    return read_figure(work, work->models[0]);
}

static void write_text(const char *name, const char *text)
{
    write_file(scratch_path("%s", name).text, text, strlen(text));
}

static void write_layouts(void)
{
    static const char *const images[] = {"lists/pictures/0", "lists/pictures/1", "lists/pictures/2",
                                         "masks/images/0", "masks/images/1"};
    for (size_t i = 0; i < WH_COUNT(images); i++)
        write_image(scratch_path("%s.ppm", images[i]).text, 2, 2, (uint8_t[]){9, 9, 9}, i);
    write_text("lists/labels.csv", "id,labels,notes\n0,\"Cat,pet\",x\n1,cat,y\n1,pet,z\n2,dog,\n");
    write_text("masks/labels/0_mask.pgm", "P5 2 2 255\n  ~~");
    write_text("masks/labels/1_mask.pgm", "P5 2 2 255\n~~~ ");
    write_text("masks/classes.txt", "32 road\n126 car\n");
}

static void set_up(const char *device)
{
    static const uint8_t colours[CLASSES][3] = {{200, 0, 0}, {0, 200, 0}, {0, 0, 200}};
    whet_device_options options = test_device_options();
    whet_device_free(open_or_skip(device, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO));
    options.deterministic = true;
    options.threads = 1;
    OK(whet_device_open(&given.device, device, &options));
    watch_device(given.device);
    given.model = small_model(CLASSES);
    fill_small_batch(&given.batch, 0, SAMPLES);
    given.saved = scratch_path("files/saved");
    given.exported = scratch_path("files/model.onnx");
    given.checkpoint = scratch_path("files/checkpoint.safetensors");
    given.output = scratch_path("files/run");
    given.images = scratch_path("images");
    for (int i = 0; i < 2 * CLASSES; i++)
        write_image(scratch_path("images/%s/%c/1.ppm", i % 2 ? "val" : "train", 'a' + i / 2).text,
                    16, 16, colours[i / 2], (uint64_t)i);
    write_layouts();
    OK(whet_dataset_open(&given.data, given.images.text, NULL));
    made work = {0};
    OK(save(&work));
    OK(train(&work));
    OK(whet_trainer_save(work.trainer, given.checkpoint.text));
    release(&work);
}

static void tear_down(void)
{
    whet_dataset_free(given.data);
    whet_model_free(given.model);
    whet_device_free(given.device);
}

static double usual_figure(job run)
{
    made work = {0};
    OK(run(&work));
    release(&work);
    return work.figure;
}

static void expect_no_temporary_file(void)
{
    static const char *const patterns[] = {"*.part", "*/*.part"};
    for (size_t i = 0; i < WH_COUNT(patterns); i++) {
        char pattern[PATH_MAX + 16];
        glob_t found;
        snprintf(pattern, sizeof pattern, "%s/%s", scratch_path("files").text, patterns[i]);
        if (glob(pattern, 0, NULL, &found) == 0)
            FAIL("%s was left behind", found.gl_pathv[0]);
    }
}

/* Returns whether the fault was reached. */
static bool fail_once(const char *name, job run, fault_kind kind, long number, bool lasting,
                      double usual)
{
    made work = {0};
    long before = count_resources();
    wh_set_error("%s", "");
    arm_fault(kind, number, lasting);
    whet_status status = run(&work);
    release(&work);
    bool reached = disarm_fault();
    whet_status fitting = kind == FAULT_FILES ? WHET_IO_ERROR : WHET_OUT_OF_MEMORY;
    if (status == WHET_OK ? work.figure != usual
                          : !reached || status != fitting || !*whet_last_error())
        FAIL("%s, failing call %ld%s: %s, figure %g for %g: %s", name, number,
             lasting ? " and on" : "", whet_status_name(status), work.figure, usual,
             whet_last_error());
    if (count_resources() != before)
        FAIL("%s, failing call %ld: %ld blocks or files leak after: %s", name, number,
             count_resources() - before, whet_last_error());
    expect_no_temporary_file();
    return reached;
}

/* `witness`, unless it is NULL, reads what must survive each failure. */
static void fail_each(const char *name, job run, fault_kind kind, job witness)
{
    double usual = usual_figure(run);
    double witnessed = witness ? usual_figure(witness) : 0;
    long number = 0;
    for (; fail_once(name, run, kind, number, false, usual); number++) {
        /* A shortage that lasts meets the code that cleans up, too. */
        if (number % 4 == 0)
            fail_once(name, run, kind, number, true, usual);
        CHECK(!witness || usual_figure(witness) == witnessed);
    }
    CHECK(number > 0);
    print_message("%s: %ld calls\n", name, number);
}

#define FAIL_EACH(run, kind, witness) fail_each(#run, run, kind, witness)

static void each_host_allocation_in_opening_can_fail(void **state)
{
    set_up("cpu");
    FAIL_EACH(open_devices, FAULT_HOST_MEMORY, NULL);
    FAIL_EACH(open_saved, FAULT_HOST_MEMORY, NULL);
    FAIL_EACH(open_onnx, FAULT_HOST_MEMORY, NULL);
    FAIL_EACH(adapt_and_describe, FAULT_HOST_MEMORY, NULL);
    FAIL_EACH(open_data, FAULT_HOST_MEMORY, NULL);
    FAIL_EACH(open_lists, FAULT_HOST_MEMORY, NULL);
    FAIL_EACH(open_masks, FAULT_HOST_MEMORY, NULL);
    tear_down();
}

static void each_host_allocation_in_running_can_fail(void **state)
{
    set_up("cpu");
    FAIL_EACH(predict, FAULT_HOST_MEMORY, NULL);
    FAIL_EACH(train, FAULT_HOST_MEMORY, NULL);
    tear_down();
}

static void each_host_allocation_in_saving_can_fail(void **state)
{
    set_up("cpu");
    FAIL_EACH(save, FAULT_HOST_MEMORY, open_saved);
    FAIL_EACH(reload_checkpoint, FAULT_HOST_MEMORY, NULL);
    tear_down();
}

static void each_host_allocation_in_fine_tuning_can_fail(void **state)
{
    set_up("cpu");
    FAIL_EACH(finetune, FAULT_HOST_MEMORY, NULL);
    tear_down();
}

static void each_host_allocation_in_quantizing_can_fail(void **state)
{
    set_up("cpu");
    FAIL_EACH(quantize, FAULT_HOST_MEMORY, NULL);
    tear_down();
}

static void each_host_allocation_of_the_gpu_module_can_fail(void **state)
{
    /* This one keeps CUDA's context alive, which is slow to make. */
    whet_device *other = open_or_skip("cuda", WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    set_up("cpu");
    FAIL_EACH(open_gpu_and_train, FAULT_MODULE_MEMORY, NULL);
    tear_down();
    whet_device_free(other);
}

static void each_device_allocation_can_fail(void **state)
{
    set_up(*state);
    FAIL_EACH(predict, FAULT_DEVICE_MEMORY, NULL);
    FAIL_EACH(train, FAULT_DEVICE_MEMORY, NULL);
    FAIL_EACH(finetune, FAULT_DEVICE_MEMORY, NULL);
    tear_down();
}

static void each_read_and_write_can_fail(void **state)
{
    set_up("cpu");
    FAIL_EACH(open_saved, FAULT_FILES, NULL);
    FAIL_EACH(open_onnx, FAULT_FILES, NULL);
    FAIL_EACH(open_data, FAULT_FILES, NULL);
    FAIL_EACH(open_lists, FAULT_FILES, NULL);
    FAIL_EACH(open_masks, FAULT_FILES, NULL);
    FAIL_EACH(save, FAULT_FILES, open_saved);
    FAIL_EACH(reload_checkpoint, FAULT_FILES, reload_checkpoint);
    FAIL_EACH(finetune, FAULT_FILES, NULL);
    tear_down();
}

TEST_MAIN(cmocka_unit_test(each_host_allocation_in_opening_can_fail),
          cmocka_unit_test(each_host_allocation_in_running_can_fail),
          cmocka_unit_test(each_host_allocation_in_saving_can_fail),
          cmocka_unit_test(each_host_allocation_in_fine_tuning_can_fail),
          cmocka_unit_test(each_host_allocation_in_quantizing_can_fail),
          cmocka_unit_test(each_host_allocation_of_the_gpu_module_can_fail),
          ON_CPU_AND_CUDA(each_device_allocation_can_fail),
          cmocka_unit_test(each_read_and_write_can_fail))
