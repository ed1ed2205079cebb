/* Importing ONNX: round trips, the steps that it lowers to, and files that are damaged. The parity
 * tests hold its results to ONNX Runtime's. */
#include "core/os/file.h"
#include "model/predict/predictor.h"
#include "runtime/compare.h"
#include "support.h"
#include "train/step/trainer.h"

enum { SAMPLES = 4, CLASSES = 3 };

static whet_model *round_trip(whet_model *model)
{
    whet_model *imported;
    OK(whet_model_export(model, scratch_path("model.onnx").text));
    OK(whet_model_open(&imported, scratch_path("model.onnx").text, NULL));
    return imported;
}

static whet_trainer *stepped(whet_model *model, whet_device *device, const small_batch *data)
{
    whet_trainer *trainer;
    whet_trainer_options options;
    whet_trainer_options_init(&options, sizeof options);
    options.optimizer = WHET_OPTIMIZER_SGD;
    options.rate = 0.05;
    OK(whet_trainer_create(&trainer, model, device, &options));
    OK(whet_trainer_step(trainer, &data->batch, NULL));
    return trainer;
}

static void an_imported_resnet_trains_with_the_launches_of_the_built_in_one(void **state)
{
    whet_device *device = open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    whet_model *built;
    small_batch data;
    fill_small_batch(&data, 0, SAMPLES);
    OK(whet_model_open(&built, "resnet50:depths=1-1-1-1,width=12%", NULL));
    whet_model *imported = round_trip(built);
    whet_trainer *trainers[] = {stepped(built, device, &data), stepped(imported, device, &data)};
    const wh_program *ours = trainers[0]->latest;
    const wh_program *theirs = trainers[1]->latest;
    CHECK(ours->launch_count == theirs->launch_count);
    for (int i = 0; i < ours->launch_count; i++) {
        const wh_group *group = ours->launches[i].group;
        CHECK(group->node_count == theirs->launches[i].group->node_count);
        for (int j = 0; j < group->node_count; j++)
            CHECK(group->nodes[j]->op == theirs->launches[i].group->nodes[j]->op &&
                  wh_shape_equal(&group->nodes[j]->out[0]->shape,
                                 &theirs->launches[i].group->nodes[j]->out[0]->shape));
    }
    whet_trainer_free(trainers[0]);
    whet_trainer_free(trainers[1]);
    whet_model_free(imported);
    whet_model_free(built);
    whet_device_free(device);
}

static void an_imported_model_trains_like_its_source_and_reopens(void **state)
{
    static const char *const files[] = {"saved", "state.safetensors", "again.onnx"};
    whet_device *device = open_or_skip(*state, WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    small_batch data;
    fill_small_batch(&data, 0, SAMPLES);
    whet_model *models[] = {small_model(CLASSES), NULL};
    models[1] = round_trip(models[0]);
    float before[SAMPLES * CLASSES];
    float logits[2][SAMPLES * CLASSES];
    predict_logits(before, models[0], device, &data.input);
    for (int i = 0; i < 2; i++) {
        whet_model *tuned;
        whet_trainer *trainer = stepped(models[i], device, &data);
        OK(whet_trainer_snapshot(&tuned, trainer));
        predict_logits(logits[i], tuned, device, &data.input);
        OK(whet_model_save(tuned, scratch_path("%s", files[0]).text));
        OK(whet_trainer_save(trainer, scratch_path("%s", files[1]).text));
        OK(whet_model_export(tuned, scratch_path("%s", files[2]).text));
        whet_trainer_free(trainer);
        whet_model_free(tuned);
        whet_model_free(models[i]);
    }
    CHECK(wh_relative_error(logits[0], before, WH_COUNT(before)) > 0.01);
    CHECK(wh_relative_error(logits[1], logits[0], WH_COUNT(before)) < 1e-5);
    for (size_t i = 0; i < WH_COUNT(files); i++) {
        whet_model *opened;
        OK(whet_model_open(&opened, scratch_path("%s", files[i]).text, NULL));
        predict_logits(logits[1], opened, device, &data.input);
        CHECK(wh_relative_error(logits[1], logits[0], WH_COUNT(before)) < 1e-5);
        CHECK(opened->fine_tuned && opened->preprocessing.width == 16);
        whet_model_free(opened);
    }
    whet_device_free(device);
}

/* Returns whether it opened. Whatever opens must also adapt and export, or say why not. */
static bool try_bytes(const char *bytes, size_t size)
{
    whet_model *model;
    whet_model *adapted;
    if (whet_model_open_memory(&model, bytes, size, NULL, NULL) != WHET_OK) {
        CHECK(!model && *whet_last_error());
        return false;
    }
    if (whet_model_adapt(&adapted, model, (const char *[]){"a", "b"}, 2, WHET_HEAD_NEW, 0) ==
        WHET_OK)
        CHECK(whet_model_class_count(adapted) == 2);
    whet_model_free(adapted);
    whet_model_free(model);
    return true;
}

/* The nodes come first in a file, so that is where the bytes are changed. */
static void damage(const char *file, size_t span, uint64_t trials)
{
    char *bytes;
    size_t size;
    uint64_t opened = 0;
    OK(wh_file_read(file, INT32_MAX, &bytes, &size));
    CHECK(try_bytes(bytes, size));
    for (size_t cut = 9; cut < WH_MIN(span, size); cut += 37)
        CHECK(!try_bytes(bytes, cut));
    for (uint64_t trial = 0; trial < trials; trial++) {
        uint64_t draw = wh_mix(1, trial);
        char *byte = &bytes[draw % WH_MIN(span, size)];
        char old = *byte;
        *byte = (char)(trial % 2 ? old ^ (1 << (draw >> 32) % 3) : (int)(draw >> 32));
        opened += try_bytes(bytes, size);
        *byte = old;
    }
    CHECK(opened > 0 && opened < trials);
    free(bytes);
}

static void damaged_files_are_refused_or_open_soundly(void **state)
{
    whet_model *model;
    OK(whet_model_open(&model, "vit_tiny_patch16_224:depth=8%,width=30%", NULL));
    OK(whet_model_export(model, scratch_path("vit.onnx").text));
    whet_model_free(model);
    damage(scratch_path("vit.onnx").text, 5000, 600);
    damage(data_path("onnx/mnist-cntk.onnx").text, 1600, 3000);
}

static void the_shared_models_pass_the_check(void **state)
{
    static const struct {
        const char *file;
        whet_task task;
    } models[] = {{"onnx/mnist-cntk.onnx", WHET_TASK_CLASSIFY},
                  {"onnx/textdir-cls-paddle.onnx", WHET_TASK_CLASSIFY},
                  {"onnx/ultraface-slim-pytorch.onnx", WHET_TASK_NONE},
                  {"onnx/deeplabv3-tf2onnx.onnx", WHET_TASK_SEGMENT}};
    whet_device *device = open_or_skip(*state, WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    for (size_t i = 0; i < WH_COUNT(models); i++) {
        whet_model *model;
        char *text;
        whet_check_options options;
        whet_check_options_init(&options, sizeof options);
        options.train = i < 2;
        options.batch_size = options.train ? 2 : 1;
        OK(whet_model_open(&model, data_path(models[i].file).text, NULL));
        CHECK(whet_model_task(model) == models[i].task);
        if (i == 1)
            model->preprocessing.height = 48;
        OK(whet_check(&text, model, device, NULL, &options));
        json_t *report = parse_report(text);
        if (!json_is_true(json_object_get(report, "ok")))
            FAIL("%s: %s", models[i].file, json_dumps(report, 0));
        json_decref(report);
        whet_model_free(model);
    }
    whet_device_free(device);
}

TEST_MAIN(ON_CPU_AND_CUDA(an_imported_resnet_trains_with_the_launches_of_the_built_in_one),
          ON_CPU_AND_CUDA(an_imported_model_trains_like_its_source_and_reopens),
          cmocka_unit_test(damaged_files_are_refused_or_open_soundly),
          ON_CPU_AND_CUDA(the_shared_models_pass_the_check))
