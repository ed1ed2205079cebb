/* Attention's fused kernels, whole transformers against the reference, and LoRA. */
#include "layers.h"
#include "model/model.h"
#include "runtime/compare.h"
#include "runtime/device.h"
#include "support.h"

#define TINY_VIT "vit_tiny_patch16_224:depth=10%,width=60%"
enum { SIDE = 48, BATCH = 3, CLASSES = 3, QKV = 3 * 128 * 128 };

static whet_model *open_small(const char *name)
{
    static const char *const classes[CLASSES] = {"a", "b", "c"};
    whet_model *whole;
    whet_model *model;
    whet_preprocessing preprocessing;
    whet_preprocessing_init(&preprocessing, sizeof preprocessing);
    preprocessing.width = preprocessing.height = SIDE;
    OK(whet_model_open(&whole, name, NULL));
    OK(whet_model_set_preprocessing(whole, &preprocessing));
    OK(whet_model_adapt(&model, whole, classes, CLASSES, WHET_HEAD_NEW, 0));
    whet_model_free(whole);
    return model;
}

typedef struct images {
    float *pixels;
    whet_tensor input;
    whet_tensor targets;
    whet_batch batch;
} images;

static void fill_images(images *made)
{
    static const int32_t labels[BATCH] = {0, 1, 2};
    made->pixels = random_floats(BATCH * 3 * SIDE * SIDE, 1);
    made->input = wh_tensor_over(made->pixels, WHET_F32, &WH_SHAPE(BATCH, 3, SIDE, SIDE));
    made->targets = wh_tensor_over(labels, WHET_I32, &WH_SHAPE(BATCH));
    whet_batch_init(&made->batch, sizeof made->batch);
    made->batch.inputs = &made->input;
    made->batch.input_count = 1;
    made->batch.targets = &made->targets;
}

static void read_gradient(float *gradient, whet_model *model, whet_device *device)
{
    images data;
    whet_trainer *trainer;
    fill_images(&data);
    OK(whet_trainer_create(&trainer, model, device, NULL));
    OK(whet_trainer_accumulate(trainer, &data.batch, NULL));
    OK(whet_trainer_read_gradient(trainer, "blocks.0.attn.qkv.weight", gradient, QKV));
    whet_trainer_free(trainer);
    free(data.pixels);
}

static void fused_kernels_give_the_gradients_of_the_unfused(void **state)
{
    static float fused[QKV];
    static float apart[QKV];
    whet_device *device = open_or_skip(*state, WHET_PRECISION_FP16, WHET_LAYOUT_AUTO);
    whet_model *model = open_small(TINY_VIT);
    device->info.fused_attention = 1U << WHET_PRECISION_FP16;
    device->info.gemm_epilogues = true;
    read_gradient(fused, model, device);
    device->info.fused_attention = device->info.gemm_epilogues = false;
    read_gradient(apart, model, device);
    /* The query's, key's and value's, in turn. Both sides round to fp16 at a dozen places, which
     * gives about 1e-3; equal bits would mean that one way ran twice. */
    for (size_t start = 0; start < QKV; start += QKV / 3) {
        double error = wh_relative_error(fused + start, apart + start, QKV / 3);
        if (!(error > 0 && error < 5e-3))
            FAIL("the gradients from %zu differ by %g", start, error);
    }
    whet_model_free(model);
    whet_device_free(device);
}

/* Lengths on each side of a tile's edges, with the three operands apart and in one tensor. */
static void attention_agrees_with_ref_at_every_length(void **state)
{
    static const struct {
        int batch, tokens, heads;
    } shapes[] = {{3, 2, 1},   {2, 31, 2},  {1, 33, 3},  {2, 64, 2},  {1, 65, 1},
                  {12, 97, 6}, {9, 197, 4}, {7, 257, 4}, {1, 256, 2}, {4, 450, 5}};
    bool is_cpu = strcmp(*state, "cpu") == 0;
    for (size_t i = 0; i < (is_cpu ? 10 : 2 * WH_COUNT(shapes)); i++) {
        int64_t tokens = shapes[i / 2].tokens;
        int64_t width = (int64_t)64 * shapes[i / 2].heads;
        whet_device *device = open_or_skip(*state,
                                           is_cpu       ? WHET_PRECISION_F32
                                           : i % 4 == 1 ? WHET_PRECISION_BF16
                                                        : WHET_PRECISION_FP16,
                                           WHET_LAYOUT_AUTO);
        whet_graph *graph;
        whet_model *model;
        OK(whet_graph_create(&graph));
        whet_value *x =
            whet_graph_input(graph, "image", WHET_F32, 4, (int64_t[]){WHET_UNKNOWN, 3, tokens, 8});
        x = whet_op_reshape(graph, x, 3, (int64_t[]){0, tokens, 24});
        whet_value *joint = wh_linear_layer(graph, "qkv", x, 3 * width);
        whet_value *parts[3];
        for (int part = 0; part < 3; part++) {
            parts[part] = whet_op_slice(graph, joint, 2, part * width, width);
            parts[part] =
                whet_op_reshape(graph, i % 2 ? whet_op_tanh(graph, parts[part]) : parts[part], 4,
                                (int64_t[]){0, tokens, width / 64, 64});
        }
        x = whet_op_attention(graph, parts[0], parts[1], parts[2], 0.7F);
        x = whet_op_reshape(graph, x, 2, (int64_t[]){0, tokens * width});
        whet_graph_output(graph, "logits", wh_linear_layer(graph, "fc", x, CLASSES));
        OK(whet_model_create(&model, graph, WHET_TASK_CLASSIFY, 0));
        bool is_hopper = strstr(device->info.description, "sm_90") != NULL;
        device->options.always_tune = true;
        expect_agreement(model, device, shapes[i / 2].batch, WH_NAME("%d tokens", (int)tokens),
                         (const char *[]){is_hopper ? "flash attention" : NULL, NULL});
        whet_model_free(model);
        whet_graph_free(graph);
        whet_device_free(device);
    }
}

static void check_families(const char *name, whet_precision precision)
{
    static const char *const families[] = {TINY_VIT, "vit_small_patch14_dinov2:depth=8%,width=10%",
                                           "convnext_tiny:depths=1-1-1-1,width=25%"};
    whet_device *device = open_or_skip(name, precision, WHET_LAYOUT_AUTO);
    for (size_t i = 0; i < 2 * WH_COUNT(families); i++) {
        whet_model *model = open_small(families[i / 2]);
        whet_check_options options;
        whet_check_options_init(&options, sizeof options);
        options.train = i % 2;
        char *text;
        OK(whet_check(&text, model, device, NULL, &options));
        if (!strstr(text, "\"ok\": true") && !strstr(text, "\"ok\":true"))
            FAIL("%s: %s", families[i / 2], text);
        whet_text_free(text);
        whet_model_free(model);
    }
    whet_device_free(device);
}

static void every_family_passes_the_check_in_f32(void **state)
{
    check_families(*state, WHET_PRECISION_F32);
}

static void every_family_passes_the_check_in_fp16(void **state)
{
    check_families(*state, WHET_PRECISION_FP16);
}

static void every_family_passes_the_check_in_bf16(void **state)
{
    check_families(*state, WHET_PRECISION_BF16);
}

static void expect_logits(const float *expected, const char *source, whet_device *device,
                          const whet_tensor *input, bool has_adapters)
{
    float logits[BATCH * CLASSES];
    whet_model *model;
    OK(whet_model_open(&model, source, NULL));
    CHECK((model->adapter_rank > 0) == has_adapters);
    predict_logits(logits, model, device, input);
    CHECK(wh_relative_error(logits, expected, WH_COUNT(logits)) < 1e-5);
    whet_model_free(model);
}

static void train_adapters(whet_model *plain, whet_device *device, const char *frozen,
                           const char *name)
{
    static float before[QKV];
    static float after[QKV];
    images data;
    whet_model *adapted;
    whet_model *tuned;
    whet_trainer *trainer;
    float start[BATCH * CLASSES];
    float logits[BATCH * CLASSES];
    fill_images(&data);
    OK(whet_model_add_lora(&adapted, plain, 4, 0));
    predict_logits(start, plain, device, &data.input);
    predict_logits(logits, adapted, device, &data.input);
    CHECK(wh_relative_error(logits, start, WH_COUNT(logits)) < 1e-5);

    /* With the head held still, only the adapters can change the logits. */
    whet_trainer_options options;
    whet_trainer_options_init(&options, sizeof options);
    options.head_rate_factor = 0;
    options.rate = 0.01;
    OK(whet_trainer_create(&trainer, adapted, device, &options));
    for (int i = 0; i < 3; i++)
        OK(whet_trainer_step(trainer, &data.batch, NULL));
    OK(whet_trainer_snapshot(&tuned, trainer));
    predict_logits(logits, tuned, device, &data.input);
    CHECK(wh_relative_error(logits, start, WH_COUNT(logits)) > 0.1);
    OK(whet_model_read(plain, frozen, before, QKV));
    OK(whet_model_read(tuned, frozen, after, QKV));
    CHECK(wh_relative_error(after, before, QKV) == 0);

    OK(whet_model_save(tuned, scratch_path("%s/saved", name).text));
    OK(whet_model_export(tuned, scratch_path("%s/model.onnx", name).text));
    OK(whet_trainer_save(trainer, scratch_path("%s/state.safetensors", name).text));
    expect_logits(logits, scratch_path("%s/saved", name).text, device, &data.input, false);
    expect_logits(logits, scratch_path("%s/model.onnx", name).text, device, &data.input, false);
    expect_logits(logits, scratch_path("%s/state.safetensors", name).text, device, &data.input,
                  true);
    whet_trainer_free(trainer);
    whet_model_free(tuned);
    whet_model_free(adapted);
    free(data.pixels);
}

static void adapters_train_alone_and_merge_on_saving(void **state)
{
    whet_device *device = open_or_skip(*state, WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    whet_model *built = open_small(TINY_VIT);
    whet_model *imported;
    train_adapters(built, device, "blocks.0.attn.qkv.weight", "built");
    OK(whet_model_export(built, scratch_path("plain.onnx").text));
    OK(whet_model_open(&imported, scratch_path("plain.onnx").text, NULL));
    train_adapters(imported, device, "blocks.0.attn.qkv.weight", "imported");
    whet_model_free(imported);
    whet_model_free(built);
    whet_device_free(device);
}

static void adapters_need_a_rank_and_a_linear_layer(void **state)
{
    whet_model *model = small_model(3);
    whet_model *adapted;
    FAILS(whet_model_add_lora(&adapted, model, 0, 0), WHET_INVALID_ARGUMENT, "from 1 to");
    FAILS(whet_model_add_lora(&adapted, model, 4, 0), WHET_UNSUPPORTED, "no linear layer outside");
    whet_model_free(model);
}

TEST_MAIN(ON_CPU_AND_CUDA(attention_agrees_with_ref_at_every_length),
          ON_DEVICE(fused_kernels_give_the_gradients_of_the_unfused, "ref"),
          ON_DEVICE(fused_kernels_give_the_gradients_of_the_unfused, "cuda"),
          ON_CPU_AND_CUDA(every_family_passes_the_check_in_f32),
          ON_DEVICE(every_family_passes_the_check_in_fp16, "cuda"),
          ON_DEVICE(every_family_passes_the_check_in_bf16, "cuda"),
          ON_CPU_AND_CUDA(adapters_train_alone_and_merge_on_saving),
          cmocka_unit_test(adapters_need_a_rank_and_a_linear_layer))
