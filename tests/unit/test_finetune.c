/* Whole fine-tuning runs, on coloured squares and stripes. */
#include "core/os/file.h"
#include "data/dataset.h"
#include "layers.h"
#include "runtime/compare.h"
#include "support.h"
#include "train/step/checkpoint.h"
#include <stdlib.h>

typedef struct fixture {
    whet_device *device;
    whet_model *model;
    whet_dataset *data;
    whet_trainer_options training;
    whet_finetune_options options;
    whet_progress last;
    int calls_left; /* until the callback cancels */
} fixture;

static bool on_progress(void *user, const whet_progress *progress)
{
    fixture *test = user;
    test->last = *progress;
    return --test->calls_left != 0;
}

static void set_up(fixture *test, const char *device)
{
    static const char *const names[] = {"red", "green", "blue"};
    *test = (fixture){.device = open_or_skip(device, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO),
                      .model = small_model(7)};
    for (int i = 0; i < 30; i++) {
        uint8_t colour[3] = {64, 64, 64};
        colour[i % 3] = 192;
        write_image(
            scratch_path("colours/%s/%s/%d.ppm", i < 21 ? "train" : "val", names[i % 3], i).text,
            20, 24, colour, (uint64_t)i);
    }
    OK(whet_dataset_open(&test->data, scratch_path("colours").text, NULL));
    whet_trainer_options_init(&test->training, sizeof test->training);
    whet_finetune_options_init(&test->options, sizeof test->options);
    test->training.rate = 0.005;
    test->options.batch_size = 8;
    test->options.trainer = &test->training;
    test->options.progress = on_progress;
    test->options.progress_user = test;
}

static void tear_down(fixture *test)
{
    whet_dataset_free(test->data);
    whet_model_free(test->model);
    whet_device_free(test->device);
}

static whet_status finetune(whet_model **tuned, fixture *test)
{
    return whet_finetune(tuned, test->model, test->data, test->device, &test->options);
}

static void colours_are_learnt_and_evaluated(void **state)
{
    fixture test;
    whet_model *tuned;
    char *text;
    set_up(&test, *state);
    FAILS(whet_evaluate(&text, test.model, test.data, test.device, NULL), WHET_INVALID_ARGUMENT,
          "no class 'blue'");
    OK(finetune(&tuned, &test));
    CHECK(test.last.stage == WHET_STAGE_EPOCH_END && test.last.epoch == 10 && test.last.top1 == 1);
    assert_string_equal(whet_model_class_name(tuned, 2), "red");
    OK(whet_evaluate(&text, tuned, test.data, test.device, NULL));
    json_t *report = parse_report(text);
    assert_int_equal(json_integer_value(json_object_get(report, "count")), 9);
    CHECK(json_number_value(json_object_get(report, "top1")) == 1);
    json_decref(report);
    whet_model_free(tuned);
    tear_down(&test);
}

static void the_callback_can_cancel(void **state)
{
    fixture test;
    whet_model *tuned;
    set_up(&test, *state);
    for (int calls = 1; calls <= 6; calls++) {
        test.calls_left = calls;
        FAILS(finetune(&tuned, &test), WHET_CANCELLED, "cancelled");
        CHECK(!tuned && test.last.epoch == 1);
    }
    tear_down(&test);
}

static void a_rate_far_too_high_is_an_error_not_a_broken_model(void **state)
{
    fixture test;
    whet_model *tuned;
    set_up(&test, *state);
    test.training.optimizer = WHET_OPTIMIZER_SGD;
    test.training.rate = 1e12;
    FAILS(finetune(&tuned, &test), WHET_DIVERGED, "lower the rate");
    tear_down(&test);
}

static void use_stripes(fixture *test, whet_task task, size_t count)
{
    whet_dataset_free(test->data);
    OK(whet_dataset_synthetic(&test->data, task, count, 3, 0));
}

static void several_labels_and_masks_are_learnt(void **state)
{
    fixture test;
    whet_model *tuned;
    set_up(&test, *state);
    use_stripes(&test, WHET_TASK_MULTI_LABEL, 64);
    test.options.random_crop = false;
    OK(finetune(&tuned, &test));
    CHECK(whet_model_task(tuned) == WHET_TASK_MULTI_LABEL && test.last.map > 0.99);
    whet_model_free(tuned);

    use_stripes(&test, WHET_TASK_SEGMENT, 32);
    FAILS(finetune(&tuned, &test), WHET_UNSUPPORTED, "a built-in or imported backbone");
    whet_model_free(test.model);
    OK(whet_model_open(&test.model, "resnet18:width=12%,depths=1-1-1-1", NULL));
    OK(finetune(&tuned, &test));
    CHECK(whet_model_task(tuned) == WHET_TASK_SEGMENT && test.last.miou > 0.9);
    whet_model_free(tuned);
    tear_down(&test);
}

/* A pool, then BatchNorm and dropout. With `own_loss`, the graph has its own. */
static void use_pooled_model(fixture *test, bool own_loss)
{
    whet_graph *graph;
    OK(whet_graph_create(&graph));
    whet_value *x =
        whet_graph_input(graph, "image", WHET_F32, 4, (int64_t[]){WHET_UNKNOWN, 3, 16, 16});
    x = wh_global_pool(graph, wh_conv_layer(graph, "conv", x, (wh_conv){16, .size = 3}), true);
    x = whet_op_dropout(graph, wh_norm_layer(graph, "norm", x), 0.2F);
    x = wh_linear_layer(graph, "fc", whet_op_reshape(graph, x, 2, (int64_t[]){0, -1}), 3);
    whet_graph_output(graph, "logits", x);
    if (own_loss) {
        whet_value *targets =
            whet_graph_input(graph, "targets", WHET_I32, 1, (int64_t[]){WHET_UNKNOWN});
        whet_graph_output(graph, "loss",
                          whet_op_add(graph, whet_op_cross_entropy(graph, x, targets),
                                      whet_graph_scalar(graph, 100)));
    }
    whet_model_free(test->model);
    OK(whet_model_create(&test->model, graph, WHET_TASK_CLASSIFY, 0));
    whet_graph_free(graph);
}

static void a_graph_trains_by_its_own_loss(void **state)
{
    fixture test;
    whet_model *tuned;
    set_up(&test, *state);
    use_pooled_model(&test, true);
    OK(finetune(&tuned, &test));
    CHECK(test.last.top1 == 1 && test.last.loss > 100 && test.last.loss < 100.5);
    whet_model_free(tuned);
    tear_down(&test);
}

static void five_images_in_fours_train_with_batch_norm_after_a_pool(void **state)
{
    fixture test;
    whet_model *tuned;
    set_up(&test, *state);
    use_pooled_model(&test, false);
    use_stripes(&test, WHET_TASK_CLASSIFY, 5);
    test.options.batch_size = 4;
    test.options.epochs = 30;
    OK(finetune(&tuned, &test));
    CHECK(test.last.done == 5 && test.last.loss < 0.5);
    whet_model_free(tuned);
    tear_down(&test);
}

static uint64_t hash_file(const char *directory, const char *name)
{
    char *bytes;
    size_t size;
    OK(wh_file_read(scratch_path("%s/%s", directory, name).text, SIZE_MAX, &bytes, &size));
    uint64_t hash = wh_hash(0, bytes, size);
    free(bytes);
    return hash;
}

static void open_again(fixture *test, const char *name, whet_precision precision)
{
    whet_device_options options = test_device_options();
    options.precision = precision;
    options.deterministic = true;
    whet_device_free(test->device);
    OK(whet_device_open(&test->device, name, &options));
}

/* The callback cancels after every step, every validation batch and every epoch. The first steps
 * overflow wherever there is fp16. */
static void a_run_that_is_interrupted_everywhere_gives_the_same_bits(void **state)
{
    fixture test;
    whet_model *tuned;
    set_up(&test, *state);
    open_again(&test, *state, strcmp(*state, "cpu") ? WHET_PRECISION_FP16 : WHET_PRECISION_AUTO);
    use_pooled_model(&test, false);
    test.options.epochs = 5;
    test.options.batch_size = 4;
    test.options.accumulate = 2;
    test.options.last_batch = WHET_LAST_BATCH_ROLL;
    test.options.overwrite = true;
    test.training.ema_decay = 0.9;
    test.training.loss_scale = 0x1p22;
    path whole = scratch_path("whole");
    path pieces = scratch_path("pieces");
    test.options.directory = whole.text;
    OK(finetune(&tuned, &test));
    whet_model_free(tuned);

    test.options.directory = pieces.text;
    int interruptions = 0;
    for (test.calls_left = 1; finetune(&tuned, &test) == WHET_CANCELLED; interruptions++) {
        /* A validation that is cancelled starts again, so some calls must let one end. */
        test.calls_left = 1 + interruptions % 4;
        whet_finetune_options_init(&test.options, sizeof test.options);
        test.options.directory = pieces.text;
        test.options.resume = true;
        test.options.progress = on_progress;
        test.options.progress_user = &test;
    }
    OK(tuned ? WHET_OK : WHET_INTERNAL_ERROR);
    CHECK(interruptions >= 10 &&
          hash_file("whole", "model.safetensors") == hash_file("pieces", "model.safetensors"));
    whet_model_free(tuned);
    test.options.batch_size = 5;
    FAILS(finetune(&tuned, &test), WHET_INVALID_ARGUMENT, "has batch_size 4, not 5");
    tear_down(&test);
}

static void a_run_goes_on_for_more_epochs_on_another_device(void **state)
{
    fixture test;
    whet_model *tuned;
    set_up(&test, *state);
    path directory = scratch_path("moved from %s", (const char *)*state);
    test.options.directory = directory.text;
    test.options.epochs = 1;
    OK(finetune(&tuned, &test));
    whet_model_free(tuned);
    FAILS(finetune(&tuned, &test), WHET_INVALID_ARGUMENT, "already exists");
    open_again(&test, "ref", WHET_PRECISION_F32);
    test.options.resume = true;
    /* As many as a new run takes by default, which must not count as left out. */
    test.options.epochs = 10;
    test.calls_left = 1;
    FAILS(finetune(&tuned, &test), WHET_CANCELLED, "after 4 steps");
    OK(finetune(&tuned, &test));
    CHECK(test.last.epoch == 10 && test.last.top1 == 1);
    whet_model_free(tuned);
    use_stripes(&test, WHET_TASK_CLASSIFY, 21);
    FAILS(finetune(&tuned, &test), WHET_INVALID_ARGUMENT, "other training images");
    tear_down(&test);
}

static void a_checkpoint_that_has_lost_its_class_names_is_refused(void **state)
{
    fixture test;
    whet_model *tuned;
    wh_checkpoint checkpoint = {0};
    set_up(&test, *state);
    path directory = scratch_path("nameless");
    path file = scratch_path("nameless/checkpoint.safetensors");
    test.options.directory = directory.text;
    test.options.epochs = 1;
    OK(finetune(&tuned, &test));
    whet_model_free(tuned);
    OK(wh_checkpoint_read(&checkpoint, file.text));
    /* Without whet's own section, the config is read as timm's, which may only count its classes.
     */
    json_t *config = json_object_get(checkpoint.note, "config");
    CHECK(json_object_del(config, "whet") == 0 && json_object_del(config, "label_names") == 0);
    OK(wh_checkpoint_write(&checkpoint, file.text));
    wh_checkpoint_release(&checkpoint);
    test.options.resume = true;
    FAILS(finetune(&tuned, &test), WHET_BAD_FILE, "has no 'label_names'");
    tear_down(&test);
}

/* The validation labels are all wrong, so learning makes the score worse. */
static void training_stops_early_and_keeps_the_best_model(void **state)
{
    fixture test;
    whet_model *tuned;
    char *text;
    set_up(&test, *state);
    for (size_t i = 0; i < test.data->splits[WHET_SPLIT_VALIDATION].count; i++)
        test.data->labels.items[test.data->splits[WHET_SPLIT_VALIDATION].items[i].first_label] =
            (int32_t)(i / 3 + 1) % 3;
    test.options.epochs = 50;
    test.options.patience = 4;
    OK(finetune(&tuned, &test));
    OK(whet_evaluate(&text, tuned, test.data, test.device, NULL));
    json_t *report = parse_report(text);
    CHECK(test.last.epoch >= 5 && test.last.epoch < 10 && test.last.top1 == 0);
    CHECK(json_number_value(json_object_get(report, "loss")) < 0.9 * test.last.validation_loss);
    json_decref(report);
    whet_model_free(tuned);
    tear_down(&test);
}

static bool cancel_in_epoch_five(void *user, const whet_progress *progress)
{
    double *best = user;
    if (progress->stage == WHET_STAGE_EPOCH_END && progress->top1 >= best[1] &&
        (progress->top1 > best[1] || progress->validation_loss < best[0])) {
        best[0] = progress->validation_loss;
        best[1] = progress->top1;
    }
    return progress->epoch < 5;
}

static void a_cancelled_run_hands_over_its_best_model(void **state)
{
    fixture test;
    whet_model *tuned;
    char *text;
    double best[2] = {INFINITY, -1}; /* its loss and its score */
    set_up(&test, "cpu");
    test.options.progress = cancel_in_epoch_five;
    test.options.progress_user = best;
    FAILS(finetune(&tuned, &test), WHET_CANCELLED, "cancelled");
    CHECK(!tuned);
    test.options.model_on_cancel = true;
    FAILS(finetune(&tuned, &test), WHET_CANCELLED, "cancelled");
    OK(whet_evaluate(&text, tuned, test.data, test.device,
                     &(whet_evaluate_options){sizeof(whet_evaluate_options), WHET_SPLIT_VALIDATION,
                                              .batch_size = 8}));
    json_t *report = parse_report(text);
    CHECK(fabs(wh_json_get(report, "loss") - best[0]) < 1e-6);
    json_decref(report);
    whet_model_free(tuned);
    tear_down(&test);
}

/* A program may retrain the model that it serves, in place. A kill must then leave it that model.
 */
static void overwriting_spares_the_source_until_the_end(void **state)
{
    fixture test;
    whet_model *tuned;
    set_up(&test, "cpu");
    path directory = scratch_path("in place");
    test.options.directory = directory.text;
    test.options.epochs = 1;
    whet_model_free(test.model);
    test.model = open_at_size("resnet18:depths=1-1-1-1,width=6%", 16, 16);
    OK(finetune(&tuned, &test));
    whet_model_free(tuned);
    whet_model_free(test.model);
    OK(whet_model_open(&test.model, directory.text, NULL));
    uint64_t before = hash_file("in place", "model.safetensors");
    test.options.overwrite = true;
    test.calls_left = 1;
    FAILS(finetune(&tuned, &test), WHET_CANCELLED, "cancelled");
    CHECK(hash_file("in place", "model.safetensors") == before &&
          wh_is_file(scratch_path("in place/config.json").text) &&
          !wh_is_file(scratch_path("in place/report.html").text));
    OK(finetune(&tuned, &test));
    CHECK(hash_file("in place", "model.safetensors") != before);
    whet_model_free(tuned);
    tear_down(&test);
}

static bool note_batch(void *user, const whet_progress *progress)
{
    size_t *ends = user;
    if (progress->stage == WHET_STAGE_TRAINING)
        ends[++ends[0]] = progress->done;
    return true;
}

static void a_tiny_last_batch_is_evened_out(void **state)
{
    static const struct {
        whet_last_batch choice;
        int size;
        size_t ends[4]; /* how many batches, and the images done after each */
    } cases[] = {{WHET_LAST_BATCH_AUTO, 10, {3, 10, 16, 21}},
                 {WHET_LAST_BATCH_AUTO, 20, {2, 11, 21}},
                 {WHET_LAST_BATCH_AUTO, 8, {3, 8, 16, 21}},
                 {WHET_LAST_BATCH_KEEP, 10, {3, 10, 20, 21}}};
    fixture test;
    whet_model *tuned;
    set_up(&test, "cpu");
    CHECK(test.options.last_batch == WHET_LAST_BATCH_AUTO);
    for (size_t i = 0; i < WH_COUNT(cases); i++) {
        size_t ends[4] = {0};
        test.options.epochs = 1;
        test.options.batch_size = cases[i].size;
        test.options.last_batch = cases[i].choice;
        test.options.progress = note_batch;
        test.options.progress_user = ends;
        OK(finetune(&tuned, &test));
        assert_memory_equal(ends, cases[i].ends, sizeof ends);
        whet_model_free(tuned);
    }
    tear_down(&test);
}

static bool note_first_stage(void *user, const whet_progress *progress)
{
    int *first = user;
    *first = *first < 0 ? (int)progress->stage : *first;
    return true;
}

/* A shift of far less than a pixel changes no image, but makes the backbone run in every step. */
static void kept_features_train_the_head_as_the_backbone_would(void **state)
{
    enum { WEIGHTS = 3 * 1280 };
    static float heads[2][WEIGHTS];
    fixture test;
    set_up(&test, *state);
    whet_device_free(test.device);
    whet_model_free(test.model);
    test.device = open_or_skip(*state, WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    /* It has dropout between its features and its head. */
    test.model = open_at_size("mobilenet_v2:width=25%,depth=10%", 32, 32);
    test.training.freeze = "backbone";
    test.options.random_crop = test.options.random_flip = false;
    test.options.keep_last = true;
    test.options.progress = note_first_stage;
    for (int shifts = 0; shifts < 2; shifts++) {
        whet_model *tuned;
        int first = -1;
        test.options.shift = shifts * 1e-9;
        test.options.progress_user = &first;
        OK(finetune(&tuned, &test));
        assert_int_equal(first, shifts ? WHET_STAGE_TRAINING : WHET_STAGE_EVALUATING);
        OK(whet_model_read(tuned, "classifier.1.weight", heads[shifts], WEIGHTS));
        whet_model_free(tuned);
    }
    /* Thirty steps of f32's rounding. Another sample's features would be off by tenths. */
    CHECK(wh_relative_error(heads[0], heads[1], WEIGHTS) < 1e-4);
    tear_down(&test);
}

TEST_MAIN(ON_CPU_AND_CUDA(kept_features_train_the_head_as_the_backbone_would),
          cmocka_unit_test(a_cancelled_run_hands_over_its_best_model),
          cmocka_unit_test(overwriting_spares_the_source_until_the_end),
          cmocka_unit_test(a_tiny_last_batch_is_evened_out),
          ON_CPU_AND_CUDA(several_labels_and_masks_are_learnt),
          ON_CPU_AND_CUDA(a_graph_trains_by_its_own_loss),
          ON_CPU_AND_CUDA(five_images_in_fours_train_with_batch_norm_after_a_pool),
          ON_CPU_AND_CUDA(a_run_that_is_interrupted_everywhere_gives_the_same_bits),
          ON_DEVICE(a_run_that_is_interrupted_everywhere_gives_the_same_bits, "ref"),
          ON_CPU_AND_CUDA(a_run_goes_on_for_more_epochs_on_another_device),
          ON_DEVICE(a_checkpoint_that_has_lost_its_class_names_is_refused, "cpu"),
          ON_DEVICE(training_stops_early_and_keeps_the_best_model, "cpu"),
          ON_CPU_AND_CUDA(colours_are_learnt_and_evaluated),
          ON_DEVICE(the_callback_can_cancel, "cpu"),
          ON_CPU_AND_CUDA(a_rate_far_too_high_is_an_error_not_a_broken_model))
