/* Fuzzes what holds a model: safetensors, ONNX, configs and checkpoints. What opens is also used.
 */
#include "fuzz.h"

#include "core/json.h"
#include "layers.h"
#include "model/files/config.h"
#include "onnx/format/file.h"
#include "train/step/checkpoint.h"

#include <math.h>

/* Larger models are opened and not run: they would only be slow. */
enum { MEMORY_LIMIT = 1 << 18, SIDE = 4 };

static whet_device *device;
static whet_graph *graph;
static whet_model *model;
static whet_dataset *data;

static whet_finetune_options two_epochs(void)
{
    whet_finetune_options options;
    whet_finetune_options_init(&options, sizeof options);
    options.epochs = 2;
    options.batch_size = 2;
    options.directory = "run";
    return options;
}

/* Leaves a tiny fine-tuned model and its checkpoint in run/. */
static void make_run(void)
{
    whet_device_options how;
    whet_device_options_init(&how, sizeof how);
    how.threads = 1;
    how.memory_limit = MEMORY_LIMIT;
    how.cache_directory = "";
    MUST(whet_device_open(&device, "ref", &how));
    MUST(whet_graph_create(&graph));
    whet_window pool;
    whet_window_init(&pool, sizeof pool, 2, 2, 0);
    whet_value *x =
        whet_graph_input(graph, "image", WHET_F32, 4, (int64_t[]){WHET_UNKNOWN, 3, SIDE, SIDE});
    x = wh_norm_layer(graph, "norm", wh_conv_layer(graph, "conv", x, (wh_conv){2, .size = 1}));
    x = whet_op_max_pool(graph, whet_op_add(graph, whet_op_relu(graph, x), x), &pool);
    x = whet_op_mean(graph, x, 2, (int[]){2, 3}, false);
    whet_graph_output(graph, "logits", wh_linear_layer(graph, "fc", x, 2));
    MUST(whet_model_create(&model, graph, WHET_TASK_CLASSIFY, 1));
    whet_preprocessing preprocessing;
    whet_preprocessing_init(&preprocessing, sizeof preprocessing);
    preprocessing.width = preprocessing.height = SIDE;
    MUST(whet_model_set_preprocessing(model, &preprocessing));
    MUST(whet_dataset_synthetic(&data, WHET_TASK_CLASSIFY, 4, 2, 0));
    whet_finetune_options options = two_epochs();
    options.overwrite = true;
    whet_model *tuned;
    MUST(whet_finetune(&tuned, model, data, device, &options));
    whet_model_free(tuned);
}

/* Runs zeros through a model, with 2 for each size that is left open. */
static void run_zeros(whet_model *opened)
{
    static const char zeros[MEMORY_LIMIT];
    whet_tensor inputs[WH_MAX_INPUTS];
    size_t count = wh_model_input_count(opened);
    for (size_t i = 0; i < count; i++) {
        const whet_value *input = opened->graph->inputs.items[i];
        inputs[i] = wh_tensor_over(zeros, input->dtype, &input->shape);
        double bytes = (double)wh_dtype_size(input->dtype);
        for (int axis = 0; axis < inputs[i].rank; axis++) {
            if (inputs[i].shape[axis] < 0)
                inputs[i].shape[axis] = 2;
            bytes *= (double)inputs[i].shape[axis];
        }
        if (bytes > sizeof zeros)
            return;
    }
    whet_predictor *predictor;
    const whet_result *result;
    if (worked(whet_predictor_create(&predictor, opened, device, NULL)))
        worked(whet_predictor_run(predictor, inputs, count, &result));
    whet_predictor_free(predictor);
}

static void use(whet_status status, whet_model **opened)
{
    char *description = NULL;
    if (!worked(status))
        return;
    worked(whet_model_describe(&description, *opened));
    whet_text_free(description);
    run_zeros(*opened);
    whet_model_free(*opened);
}

static whet_model_options with_graph(void)
{
    whet_model_options options;
    whet_model_options_init(&options, sizeof options);
    options.graph = graph;
    return options;
}

/* ---- safetensors ---- */

static void start_safetensors(void)
{
    static const char small[] =
        "\0\0\0\0\0\0\0\0{\"h\":{\"dtype\":\"F16\",\"shape\":[1,2],\"data_offsets\":[0,4]},"
        "\"module.b\":{\"dtype\":\"BF16\",\"shape\":[],\"data_offsets\":[4,6]},"
        "\"conv1.weight\":{\"dtype\":\"F64\",\"shape\":[1,1,1,1],\"data_offsets\":[6,14]},"
        "\"__metadata__\":{\"whet\":\"{}\"}}\0abcdefghijklm";
    make_run();
    add_seed(small, sizeof small - 1);
    add_seed_file("run/model.safetensors");
    add_seed_file("run/checkpoint.safetensors");
}

/* A length of 0 stands for the header's true one, which mutations would seldom keep. */
static void run_safetensors(const uint8_t *bytes, size_t size)
{
    char *copy = wh_allocate(1, size);
    uint64_t length = 0;
    memcpy(copy, bytes, size);
    if (size > sizeof length && memcmp(copy, &length, sizeof length) == 0) {
        length = strnlen(copy + sizeof length, size - sizeof length);
        memcpy(copy, &length, sizeof length);
    }
    whet_model *opened;
    whet_model_options options = with_graph();
    use(whet_model_open_memory(&opened, copy, size, NULL, size % 2 ? &options : NULL), &opened);
    free(copy);
}

const fuzz_target fuzz_safetensors = {"safetensors", start_safetensors, run_safetensors};

/* ---- ONNX ---- */

static void add_quantized_seed(void)
{
    whet_quantize_options options;
    whet_quantize_options_init(&options, sizeof options);
    options.tolerance = INFINITY;
    whet_model *quantized;
    MUST(whet_quantize(&quantized, NULL, model, data, device, &options));
    MUST(whet_model_export(quantized, "model.onnx"));
    whet_model_free(quantized);
    add_seed_file("model.onnx");
}

static void start_onnx(void)
{
    make_run();
    add_quantized_seed();
    MUST(whet_model_export(model, "model.onnx"));
    add_seed_file("model.onnx");
    add_seed_file("run/model.onnx");
    put_file("weights.bin", (float[16]){1}, 16 * sizeof(float));
}

static void run_onnx(const uint8_t *bytes, size_t size)
{
    whet_model *opened;
    whet_model *adapted;
    put_file("model.onnx", bytes, size);
    whet_status status = whet_model_open(&opened, "./model.onnx", NULL);
    if (status == WHET_OK) {
        worked(whet_model_export(opened, "again.onnx"));
        use(whet_model_adapt(&adapted, opened, (const char *[]){"a", "b"}, 2, WHET_HEAD_NEW, 0),
            &adapted);
    }
    use(status, &opened);
}

const fuzz_target fuzz_onnx = {"onnx", start_onnx, run_onnx};

/* ---- Configs: config.json, then after a NUL any preprocessor_config.json ---- */

static void start_config(void)
{
    static const char timm[] =
        "{\"architecture\":\"resnet18\",\"num_classes\":2,\"label_names\":[\"a\",\"b\"],"
        "\"pretrained_cfg\":{\"input_size\":[3,4,4],\"interpolation\":\"bicubic\",\"crop_pct\":0.9,"
        "\"crop_mode\":\"squash\",\"mean\":[0.5,0.5,0.5],\"std\":[0.2,0.2,0.2]}}";
    static const char transformers[] =
        "{\"model_type\":\"vit\",\"architectures\":[\"ViTForImageClassification\"],"
        "\"hidden_size\":8,\"num_attention_heads\":2,\"num_hidden_layers\":1,\"image_size\":4,"
        "\"patch_size\":2,\"layer_norm_eps\":1e-12,\"hidden_act\":\"gelu\","
        "\"id2label\":{\"0\":\"a\",\"1\":\"b\"}}\0"
        "{\"size\":{\"height\":4,\"width\":4,\"shortest_edge\":5},\"crop_size\":4,\"resample\":3,"
        "\"do_center_crop\":true,\"do_normalize\":true,\"crop_pct\":0.8,\"rescale_factor\":0.004,"
        "\"image_mean\":[0.5,0.5,0.5],\"image_std\":[0.5,0.5,0.5]}";
    make_run();
    add_seed_file("run/config.json");
    add_seed(timm, sizeof timm - 1);
    add_seed(transformers, sizeof transformers - 1);
}

static void run_config(const uint8_t *bytes, size_t size)
{
    size_t first = strnlen((const char *)bytes, size);
    put_file("run/config.json", bytes, first);
    if (first < size)
        put_file("run/preprocessor_config.json", bytes + first + 1, size - first - 1);
    else
        remove("run/preprocessor_config.json");
    whet_model *opened;
    use(whet_model_open(&opened, "run", NULL), &opened);
}

const fuzz_target fuzz_config = {"config", start_config, run_config};

/* ---- Checkpoints: the record in the metadata, then after a NUL the values of the scalars ---- */

static wh_checkpoint original;

static void start_checkpoint(void)
{
    make_run();
    MUST(wh_checkpoint_read(&original, "run/checkpoint.safetensors"));
    char *note = json_dumps(original.note, JSON_COMPACT);
    add_seed(note, strlen(note));
    free(note);
}

static bool write_checkpoint(const uint8_t *bytes, size_t size)
{
    size_t at = strnlen((const char *)bytes, size);
    wh_checkpoint changed = {.note = json_loadb((const char *)bytes, at++, 0, NULL)};
    for (size_t i = 0; changed.note && i < original.tensors.count; i++) {
        const wh_named_blob *tensor = &original.tensors.items[i];
        bool replaced = tensor->blob->shape.rank == 0 && at + sizeof(float) <= size;
        wh_blob *blob =
            replaced ? wh_blob_create(WHET_F32, &(wh_shape){0}) : wh_blob_retain(tensor->blob);
        if (replaced)
            memcpy(blob->data, bytes + at, sizeof(float));
        at += replaced * sizeof(float);
        MUST(wh_blob_list_add(&changed.tensors, tensor->name, blob));
        wh_blob_release(blob);
    }
    bool written =
        changed.note && wh_checkpoint_write(&changed, "run/checkpoint.safetensors") == WHET_OK;
    wh_checkpoint_release(&changed);
    return written;
}

static bool for_a_few_steps(void *user, const whet_progress *progress)
{
    return ++*(int *)user < 6;
}

static void run_checkpoint(const uint8_t *bytes, size_t size)
{
    if (!write_checkpoint(bytes, size))
        return;
    whet_model *opened;
    /* With no graph given, a damaged config starts a slow search of every architecture. */
    whet_model_options how = with_graph();
    use(whet_model_open(&opened, "run/checkpoint.safetensors", size % 16 ? &how : NULL), &opened);
    int steps = 0;
    whet_finetune_options options = two_epochs();
    options.epochs = 3;
    options.batch_size = 0;
    options.resume = true;
    options.progress = for_a_few_steps;
    options.progress_user = &steps;
    use(whet_finetune(&opened, model, data, device, &options), &opened);
}

const fuzz_target fuzz_checkpoint = {"checkpoint", start_checkpoint, run_checkpoint};
