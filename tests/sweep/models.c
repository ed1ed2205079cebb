/* Draws a whole model, with its batch, size, precision and what is trained. A small one goes
 * through whet_check. One that is too large for the reference takes two steps, which must end well.
 */
#include "sweep.h"

#include "model/model.h"
#include "train/synthetic.h"

#include <math.h>

typedef enum depth_setting { STAGES, REPEATS, GROWTH } depth_setting;

typedef struct family {
    const char *name;
    depth_setting depth;
    int least_side;
    int checked_width; /* the most, in percent, whose weights the reference gets through quickly */
    float cost;        /* of a pixel at full width, where ResNet-18's is 1 */
    bool has_linear_layers;
} family;

static const family families[] = {
    {"resnet18", STAGES, 1, 50, 1, false},
    {"resnet18d", STAGES, 1, 50, 1.5F, false},
    {"resnet50", STAGES, 1, 38, 3, false},
    {"resnet50d", STAGES, 1, 38, 3, false},
    {"resnet50s", STAGES, 1, 38, 4, false},
    {"resnext50_32x4d", STAGES, 1, 38, 4, false},
    {"wide_resnet50_2", STAGES, 1, 25, 4, false},
    {"fcn_resnet18", STAGES, 1, 38, 4, false},
    {"fcn_resnet50", STAGES, 1, 20, 10, false},
    {"deeplabv3_resnet18d", STAGES, 1, 25, 6, false},
    {"deeplabv3_mobilenet_v3_small", REPEATS, 1, 100, 8, false},
    {"fcn_convnext_tiny", STAGES, 32, 38, 4, false},
    {"densenet121", GROWTH, 29, 100, 3, false},
    {"densenet121", GROWTH, 29, 100, 3, false},
    {"mobilenet_v2", REPEATS, 1, 110, 2.5F, false},
    {"mobilenetv2_100", REPEATS, 1, 110, 2.5F, false},
    {"mobilenet_v3_large", REPEATS, 1, 100, 2, true},
    {"mobilenetv3_large_100", REPEATS, 1, 100, 2, false},
    {"mobilenet_v3_small", REPEATS, 1, 125, 1, true},
    {"mobilenetv3_small_100", REPEATS, 1, 125, 1, false},
    {"efficientnet_b0", REPEATS, 1, 100, 3, false},
    {"efficientnet_b0", REPEATS, 1, 100, 3, false},
    {"convnext_tiny", STAGES, 32, 50, 3, true},
    {"vit_tiny_patch16_224", REPEATS, 16, 134, 1, true},
    {"vit_small_patch14_dinov2", REPEATS, 14, 67, 2, true},
};

typedef struct model_case {
    char name[96];
    image_batch images;
    whet_device_options device;
    uint64_t seed;
    bool is_checked;
    bool trains;
    bool rematerialises; /* as only a step with gigabytes of activations otherwise does */
    int lora;
    int frozen; /* 1 for the backbone, or 1 + the number of the weight whose layer is */
    char freeze[128];
    whet_optimizer optimizer;
} model_case;

/* Gives the cost of a pixel. */
static double draw_name(sweep_case *test, const family *kind, bool is_small, char *name,
                        size_t size)
{
    int most = is_small ? kind->checked_width : 150;
    int width = most >= 100 && draw_chance(test, 50) ? 100 : draw_between(test, most / 4, most);
    /* Whole eighths keep a ResNet's channels in the packs that a GPU's own kernels take. */
    if (kind->depth == STAGES && draw_chance(test, 70))
        width = (WH_MAX(width / 13, 1) * 25 + 1) / 2;
    int blocks[4];
    for (int i = 0; i < 4; i++)
        blocks[i] = draw_between(test, 1, kind->depth == GROWTH ? 5 : is_small && i > 1 ? 1 : 2);
    bool is_transformer = strncmp(kind->name, "vit", 3) == 0;
    int depth = is_transformer                          ? draw_between(test, 5, 20)
                : draw_chance(test, is_small ? 20 : 70) ? 100
                                                        : 30;
    if (kind->depth == REPEATS)
        snprintf(name, size, "%s:width=%d%%,depth=%d%%", kind->name, width, depth);
    else
        snprintf(name, size, "%s:%s=%d%s,depths=%d-%d-%d-%d", kind->name,
                 kind->depth == GROWTH ? "growth" : "width",
                 kind->depth == GROWTH ? 4 * draw_between(test, 1, 8) : width,
                 kind->depth == GROWTH ? "" : "%", blocks[0], blocks[1], blocks[2], blocks[3]);
    return (double)kind->cost * width / 100;
}

static model_case draw_case(sweep_case *test)
{
    const family *kind = &DRAW_FROM(test, families);
    model_case drawn = {.device = test_device_options(), .seed = test->key % 1000};
    drawn.is_checked = draw_chance(test, 50) && !test->settings->launch_only;
    bool is_small = drawn.is_checked || !is_on_gpu(test);
    double cost = draw_name(test, kind, is_small, drawn.name, sizeof drawn.name);
    double budget = drawn.is_checked ? 2e4 : is_on_gpu(test) ? 1.5e7 : 4e5;
    drawn.images = draw_images(test, kind->least_side, budget / cost);
    drawn.device.precision = draw_precision(test);
    drawn.device.threads = is_on_gpu(test) ? 1 : draw_between(test, 1, 3);
    drawn.device.layout = draw_chance(test, 8) ? WHET_LAYOUT_PLAIN : WHET_LAYOUT_AUTO;
    drawn.device.deterministic = draw_chance(test, 20);
    drawn.device.always_tune = draw_chance(test, 70);
    drawn.trains = draw_chance(test, 70);
    drawn.rematerialises = drawn.trains && draw_chance(test, 25);
    drawn.optimizer = draw_chance(test, 50) ? WHET_OPTIMIZER_SGD : WHET_OPTIMIZER_ADAMW;
    if (kind->has_linear_layers && draw_chance(test, 30))
        drawn.lora = draw_scaled(test, 1, 16);
    else if (drawn.trains && draw_chance(test, 25))
        drawn.frozen = draw_chance(test, 40) ? 1 : draw_between(test, 2, 1000);
    return drawn;
}

static void describe(sweep_case *test, const model_case *drawn)
{
    const whet_device_options *device = &drawn->device;
    char lora[24] = "";
    if (drawn->lora)
        snprintf(lora, sizeof lora, " --lora %d", drawn->lora);
    snprintf(test->description, sizeof test->description,
             "%s %s --batch %d --size %dx%d --device %s --precision %s --threads %d --seed "
             "%d%s%s%s%s%s%s%s%s",
             drawn->is_checked ? "whet check" : "two steps of", drawn->name, drawn->images.count,
             drawn->images.width, drawn->images.height, test->settings->device,
             wh_precision_name(device->precision), device->threads, (int)drawn->seed,
             !drawn->trains                           ? ""
             : drawn->optimizer == WHET_OPTIMIZER_SGD ? " --train --optimizer sgd"
                                                      : " --train",
             drawn->freeze[0] ? " --freeze " : "", drawn->freeze, lora,
             device->layout == WHET_LAYOUT_PLAIN ? " --layout nchw" : "",
             device->deterministic ? " --deterministic" : "",
             device->always_tune ? " --always-tune" : "",
             drawn->rematerialises ? " (rematerialising)" : "");
}

static whet_status open_model(model_case *drawn, whet_model **model)
{
    whet_model_options options;
    whet_preprocessing preprocessing;
    whet_model_options_init(&options, sizeof options);
    whet_preprocessing_init(&preprocessing, sizeof preprocessing);
    options.seed = drawn->seed;
    WH_TRY(whet_model_open(model, drawn->name, &options));
    WH_TRY(whet_model_get_preprocessing(*model, &preprocessing));
    preprocessing.width = drawn->images.width;
    preprocessing.height = drawn->images.height;
    WH_TRY(whet_model_set_preprocessing(*model, &preprocessing));
    const wh_value_list *weights = &(*model)->graph->weights;
    const char *layer =
        drawn->frozen > 1 ? weights->items[drawn->frozen % weights->count]->name : "";
    const char *dot = strrchr(layer, '.');
    snprintf(drawn->freeze, sizeof drawn->freeze, "%.*s", dot ? (int)(dot - layer) : INT_MAX,
             drawn->frozen == 1 ? "backbone" : layer);
    if (!drawn->lora)
        return WHET_OK;
    whet_model *plain = *model;
    whet_status status = whet_model_add_lora(model, plain, drawn->lora, drawn->seed);
    whet_model_free(plain);
    return status;
}

static whet_status check(sweep_case *test, const model_case *drawn, const whet_model *model,
                         whet_device *device, const whet_trainer_options *training)
{
    whet_check_options options = {sizeof options, drawn->trains, drawn->images.count,
                                  .seed = drawn->seed, .trainer = training};
    char *text;
    WH_TRY(whet_check(&text, model, device, NULL, &options));
    json_t *report = parse_report(text);
    const json_t *failures = json_object_get(report, "failures");
    whet_status status = judge_report(test, json_object_get(report, "algorithms"), failures);
    if (json_is_true(json_object_get(report, "overflow")) && json_array_size(failures) == 1)
        status = WHET_DIVERGED;
    json_decref(report);
    return status;
}

static whet_status train(const whet_model *model, whet_device *device,
                         const whet_trainer_options *training, const whet_batch *batch)
{
    whet_trainer *trainer;
    whet_step step;
    whet_step_init(&step, sizeof step);
    WH_TRY(whet_trainer_create(&trainer, model, device, training));
    whet_status status = WHET_OK;
    for (int i = 0; status == WHET_OK && i < 2; i++) {
        status = whet_trainer_step(trainer, batch, &step);
        /* Only fp16 may skip an update, while it finds its loss scale. */
        if (status == WHET_OK &&
            (!isfinite(step.loss) ||
             (step.skipped && device->options.precision != WHET_PRECISION_FP16)))
            status =
                WH_FAIL(WHET_INTERNAL_ERROR, "step %d has a loss of %g and a gradient's norm of %g",
                        i + 1, step.loss, step.gradient_norm);
    }
    whet_trainer_free(trainer);
    return status;
}

/* The second run is a replay of the first's recording, and must give the same bits. */
static whet_status infer(whet_model *model, whet_device *device, const whet_batch *batch)
{
    whet_predictor *predictor;
    WH_TRY(whet_predictor_create(&predictor, model, device, NULL));
    whet_status status = WHET_OK;
    uint64_t hashes[2] = {0};
    for (int i = 0; status == WHET_OK && i < 2; i++) {
        const whet_result *result;
        whet_tensor first;
        status = whet_predictor_run(predictor, batch->inputs, batch->input_count, &result);
        if (status == WHET_OK)
            status = whet_result_get(result, whet_result_name(result, 0), &first);
        if (status == WHET_OK) {
            wh_shape shape = wh_tensor_shape(&first);
            hashes[i] = wh_hash(0, first.data, wh_bytes(first.dtype, &shape));
        }
    }
    whet_predictor_free(predictor);
    return status == WHET_OK && hashes[0] != hashes[1]
               ? WH_FAIL(WHET_INTERNAL_ERROR, "two runs gave different results")
               : status;
}

static whet_status run(sweep_case *test, const model_case *drawn, whet_model *model)
{
    whet_trainer_options training;
    whet_trainer_options_init(&training, sizeof training);
    training.optimizer = drawn->optimizer;
    training.freeze = drawn->freeze;
    training.rate = 1e-6;
    describe(test, drawn);
    whet_device *device;
    WH_TRY(whet_device_open(&device, test->settings->device, &drawn->device));
    if (drawn->rematerialises)
        device->rematerialise_from = 0;
    wh_synthetic data = {0};
    whet_status status = drawn->is_checked
                             ? check(test, drawn, model, device, &training)
                             : wh_synthetic_fill(&data, model, drawn->images.count, drawn->seed);
    if (status == WHET_OK && !drawn->is_checked)
        status = drawn->trains ? train(model, device, &training, &data.batch)
                               : infer(model, device, &data.batch);
    wh_pool_release(&data.pool);
    whet_device_free(device);
    return status;
}

whet_status sweep_model(sweep_case *test)
{
    model_case drawn = draw_case(test);
    whet_model *model = NULL;
    describe(test, &drawn);
    whet_status status = open_model(&drawn, &model);
    if (status == WHET_OK)
        status = run(test, &drawn, model);
    /* Random weights and two values to a channel can make gradients that no loss scale brings into
     * fp16's range. The check has then named the overflow, which is all that it can do. */
    if (status == WHET_DIVERGED && drawn.device.precision == WHET_PRECISION_FP16 &&
        test->device->info.precisions >> WHET_PRECISION_BF16 & 1) {
        test->overflowed = true;
        drawn.device.precision = WHET_PRECISION_BF16;
        status = run(test, &drawn, model);
    }
    whet_model_free(model);
    return status;
}
