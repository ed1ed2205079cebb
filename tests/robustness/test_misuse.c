/* Calls every public function with each argument wrong in turn, and then with none wrong. The last
 * test reads the headers, to see that no function is left out. */
#include "core/os/file.h"
#include "support.h"

#include <ctype.h>
#include <glob.h>
#include <math.h>

static struct {
    int turn;
    int seen;
    json_t *called;
} trial;

static bool is_turn(void)
{
    return trial.seen++ == trial.turn;
}

static const void *unsized(void)
{
    static const size_t zeros[128];
    return zeros;
}

/* An argument that is wrong when its turn comes: NULL, a given value, or a struct with no size. */
#define NEEDED(pointer) (is_turn() ? NULL : (pointer))
#define OR(right, wrong) (is_turn() ? (wrong) : (right))
#define SIZED(pointer) (is_turn() ? unsized() : (pointer))

/* Good handles, and places for those that a call makes. */
static struct handles {
    whet_device *device;
    whet_model *model;
    whet_dataset *data;
    whet_graph *graph;
    whet_predictor *predictor;
    whet_trainer *trainer;
    whet_team *team;
    whet_image *image;
    whet_tensor *tensor;
    char *text;
} good, made;

static small_batch batch;

static void note(const char *function)
{
    trial.called = trial.called ? trial.called : json_object();
    json_object_set_new(trial.called, function, json_true());
}

#define CALL(function, ...) (note(#function), function(__VA_ARGS__))

static void release(struct handles *all)
{
    CALL(whet_device_free, all->device);
    CALL(whet_model_free, all->model);
    CALL(whet_dataset_free, all->data);
    CALL(whet_graph_free, all->graph);
    CALL(whet_predictor_free, all->predictor);
    CALL(whet_trainer_free, all->trainer);
    CALL(whet_team_free, all->team);
    CALL(whet_image_free, all->image);
    CALL(whet_tensor_free, all->tensor);
    CALL(whet_text_free, all->text);
    *all = (struct handles){0};
}

static void set_up(void)
{
    release(&good);
    trial.turn = trial.seen = 0;
    good.device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    good.model = small_model(3);
    good.graph = small_graph(3);
    OK(whet_dataset_synthetic(&good.data, WHET_TASK_CLASSIFY, 8, 3, 0));
    OK(whet_predictor_create(&good.predictor, good.model, good.device, NULL));
    OK(whet_trainer_create(&good.trainer, good.model, good.device, NULL));
    fill_small_batch(&batch, 0, 2);
}

/* Returns whether an argument was wrong, so that another call is due. */
static bool judge(const char *function, whet_status status)
{
    static const struct handles none;
    bool wrong = trial.turn < trial.seen;
    bool refused = status == WHET_INVALID_ARGUMENT || status == WHET_UNSUPPORTED;
    if (wrong ? !refused || !*whet_last_error() || memcmp(&made, &none, sizeof made) != 0
              : status != WHET_OK)
        FAIL("%s, on turn %d of %d: %s: %s", function, trial.turn, trial.seen,
             whet_status_name(status), whet_last_error());
    release(&made);
    wh_set_error("%s", "");
    trial.turn = wrong ? trial.turn + 1 : 0;
    trial.seen = 0;
    return wrong;
}

#define MISUSE(function, ...) \
    do { \
    } while (judge(#function, CALL(function, __VA_ARGS__)))

static void devices_and_reports(void **state)
{
    whet_device_options options = test_device_options();
    whet_device_options negative = options;
    negative.precision = (whet_precision)-1;
    whet_bench_options brief = {sizeof brief, .batch_size = 1};
    whet_bench_options empty = {sizeof empty, .batch_size = 0};
    set_up();
    MISUSE(whet_device_open, NEEDED(&made.device), OR("cpu", "cpu,"),
           SIZED(OR(&options, &negative)));
    MISUSE(whet_device_list, NEEDED(&made.text), SIZED(&options));
    double number;
    MISUSE(whet_metric, NEEDED(&number), NEEDED("{\"top1\": 1}"), NEEDED("top1"), NULL);
    MISUSE(whet_doctor, NEEDED(&made.text), SIZED(&options));
    MISUSE(whet_check, NEEDED(&made.text), NEEDED(good.model), NEEDED(good.device), NULL,
           SIZED(NULL));
    MISUSE(whet_bench, NEEDED(&made.text), NEEDED(good.model), NEEDED(good.device),
           SIZED(OR(&brief, &empty)));
    release(&good);
}

static void teams(void **state)
{
    whet_tensor shard;
    set_up();
    OK(whet_team_create(&good.team, good.device));
    MISUSE(whet_team_create, NEEDED(&made.team), NEEDED(good.device));
    MISUSE(whet_team_split_and_load, NEEDED(good.team), NEEDED(&batch.input), NEEDED(&shard));
    MISUSE(whet_team_reduce, NEEDED(good.team), OR(WHET_REDUCTION_SUM, (whet_reduction)9),
           NEEDED(OR(&batch.input, &batch.targets)));
    release(&good);
}

static size_t label_by_parity(void *user, size_t index, int32_t *labels)
{
    *labels = (int32_t)(index % 2);
    return 1;
}

static whet_status read_nothing(void *user, size_t index, whet_sample *sample)
{
    return WHET_IO_ERROR;
}

static void images_tensors_and_data(void **state)
{
    static const char picture[] = "P5 1 1 255\nx";
    path image = scratch_path("data/a/1.pgm");
    path array = scratch_path("x.npy");
    whet_tensor deep = {picture, .rank = WHET_MAX_RANK + 1};
    whet_tensor hollow = {NULL, .rank = 1, .shape = {1}};
    set_up();
    write_file(image.text, picture, sizeof picture - 1);
    write_file(scratch_path("data/b/1.pgm").text, picture, sizeof picture - 1);
    MISUSE(whet_image_load, NEEDED(&made.image), NEEDED(image.text));
    MISUSE(whet_image_decode, NEEDED(&made.image), NEEDED(picture), sizeof picture - 1);
    MISUSE(whet_image_load_unchanged, NEEDED(&made.image), NEEDED(image.text));
    MISUSE(whet_image_decode_unchanged, NEEDED(&made.image), NEEDED(picture), sizeof picture - 1);
    MISUSE(whet_tensor_save, NEEDED(OR(OR(&batch.input, &deep), &hollow)), NEEDED(array.text));
    MISUSE(whet_tensor_load, NEEDED(&made.tensor), NEEDED(array.text));
    MISUSE(whet_dataset_open, NEEDED(&made.data), NEEDED(scratch_path("data").text), SIZED(NULL));
    MISUSE(whet_dataset_describe, NEEDED(&made.text), NEEDED(good.data));
    MISUSE(whet_dataset_synthetic, NEEDED(&made.data), OR(WHET_TASK_SEGMENT, (whet_task)9),
           OR(4, 0), OR(2, SIZE_MAX), 0);
    whet_dataset_source source = {sizeof source,
                                  WHET_TASK_CLASSIFY,
                                  (const char *[]){"a", "b"},
                                  2,
                                  10,
                                  .labels = label_by_parity,
                                  .read = read_nothing};
    whet_dataset_source mute = source;
    mute.read = NULL;
    MISUSE(whet_dataset_create, NEEDED(&made.data), NEEDED(SIZED(OR(&source, &mute))), SIZED(NULL));
    release(&good);
}

static void models(void **state)
{
    static const char *const names[] = {"a", "b"};
    static const char *const holed[] = {"a", NULL};
    path saved = scratch_path("saved");
    path exported = scratch_path("model.onnx");
    whet_preprocessing how;
    whet_preprocessing flat;
    float values[3];
    char *bytes;
    size_t size;
    whet_preprocessing_init(&how, sizeof how);
    flat = how;
    flat.std[1] = 0;
    set_up();
    MISUSE(whet_model_save, NEEDED(good.model), NEEDED(saved.text));
    MISUSE(whet_model_export, NEEDED(good.model), NEEDED(exported.text));
    MISUSE(whet_model_open, NEEDED(&made.model), NEEDED(saved.text), SIZED(NULL));
    OK(wh_file_read(exported.text, 1 << 20, &bytes, &size));
    good.text = bytes;
    MISUSE(whet_model_open_memory, NEEDED(&made.model), NEEDED(bytes), size, NULL, SIZED(NULL));
    MISUSE(whet_model_create, NEEDED(&made.model), NEEDED(good.graph),
           OR(WHET_TASK_NONE, (whet_task)9), 0);
    MISUSE(whet_model_adapt, NEEDED(&made.model), NEEDED(good.model), NEEDED(OR(names, holed)),
           OR(2, 0), OR(WHET_HEAD_NEW, (whet_head)9), 0);
    MISUSE(whet_model_retask, NEEDED(&made.model), NEEDED(good.model),
           OR(WHET_TASK_MULTI_LABEL, (whet_task)9), 0);
    MISUSE(whet_model_get_preprocessing, NEEDED(good.model),
           NEEDED(OR(&how, &(whet_preprocessing){0})));
    MISUSE(whet_model_set_preprocessing, NEEDED(good.model), NEEDED(SIZED(OR(&how, &flat))));
    MISUSE(whet_model_read, NEEDED(good.model), NEEDED(OR("fc.bias", "fc")), NEEDED(values),
           OR(3, 4));
    MISUSE(whet_model_write, NEEDED(good.model), NEEDED(OR("fc.bias", "fc")), NEEDED(values),
           OR(3, 2));
    MISUSE(whet_model_describe, NEEDED(&made.text), NEEDED(good.model));
    release(&good);
    OK(whet_model_open(&good.model, "vit_tiny_patch16_224:depth=10%", NULL));
    MISUSE(whet_model_add_lora, NEEDED(&made.model), NEEDED(good.model), OR(2, -1), 0);
    release(&good);
}

static void predictors(void **state)
{
    const whet_result *result;
    whet_tensor tensor;
    whet_prediction best[4];
    int32_t mask[4];
    set_up();
    const whet_image image = {batch.values, 16, 16, .dtype = WHET_U8};
    const whet_image overlapping = {batch.values, 16, 16, .row_stride = 3, .dtype = WHET_U8};
    const whet_image negative = {batch.values, -16, 16, .dtype = WHET_U8};
    const whet_image hollow = {NULL, 16, 16, .dtype = WHET_U8};
    MISUSE(whet_predictor_create, NEEDED(&made.predictor), NEEDED(good.model), NEEDED(good.device),
           SIZED(NULL));
    MISUSE(whet_predictor_prepare, NEEDED(good.predictor), NEEDED(OR(&batch.input, &batch.targets)),
           OR(1, 0));
    MISUSE(whet_predictor_prepare_images, NEEDED(good.predictor), NEEDED(OR(&image, &negative)),
           OR(1, 0));
    MISUSE(whet_predictor_run, NEEDED(good.predictor), NEEDED(OR(&batch.input, &batch.targets)),
           OR(1, 0), NEEDED(&result));
    MISUSE(whet_predictor_run_images, NEEDED(good.predictor),
           NEEDED(OR(OR(&image, &overlapping), &hollow)), OR(1, 0), NEEDED(&result));
    MISUSE(whet_result_get, NEEDED(result), NEEDED(OR("logits", "mask")), NEEDED(&tensor));
    MISUSE(whet_result_top, NEEDED(result), OR(0, 1), NEEDED(best), OR(3, 4));
    CHECK(!whet_result_name(result, SIZE_MAX));
    CHECK(whet_result_mask(result, 0, 2, 2, mask) != WHET_OK);
    float explained[16 * 16];
    MISUSE(whet_predictor_explain, NEEDED(good.predictor),
           NEEDED(OR(OR(&image, &negative), &hollow)), OR(0, 3), NEEDED(explained));
    release(&good);

    good.device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    OK(whet_model_open(&good.model, "fcn_resnet18:width=12%", NULL));
    OK(whet_predictor_create(&good.predictor, good.model, good.device, NULL));
    OK(whet_predictor_run_images(good.predictor, &image, 1, &result));
    MISUSE(whet_result_mask, NEEDED(result), OR(0, 1), OR(2, 0), OR(2, -2), NEEDED(mask));
    whet_region regions[1];
    size_t count;
    MISUSE(whet_mask_regions, NEEDED(mask), OR(2, 0), OR(2, -2), NEEDED(regions), 1,
           NEEDED(&count));
    whet_detection found[1];
    CHECK(whet_result_boxes(result, 0, 2, 2, 0, found, 1, &count) != WHET_OK);
    release(&good);

    good.device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    OK(whet_model_open(&good.model, "fpn_resnet18:width=12%", NULL));
    OK(whet_predictor_create(&good.predictor, good.model, good.device, NULL));
    OK(whet_predictor_run_images(good.predictor, &image, 1, &result));
    MISUSE(whet_result_boxes, NEEDED(result), OR(0, 1), OR(2, 0), OR(2, -2), OR(OR(0.0, 1.5), NAN),
           NEEDED(found), 1, NEEDED(&count));
    CHECK(whet_result_top(result, 0, best, 1) != WHET_OK);
    whet_anomaly verdict;
    float heat[4];
    CHECK(whet_result_anomaly(result, 0, &verdict) != WHET_OK);
    whet_predictor_free(good.predictor);

    whet_dataset *parts;
    whet_model *tuned;
    whet_model_free(good.model);
    good.model = open_at_size("resnet18:width=12%", 32, 32);
    OK(whet_dataset_synthetic(&parts, WHET_TASK_ANOMALY, 4, 2, 0));
    OK(whet_finetune(&tuned, good.model, parts, good.device, NULL));
    OK(whet_predictor_create(&good.predictor, tuned, good.device, NULL));
    OK(whet_predictor_run_images(good.predictor, &image, 1, &result));
    MISUSE(whet_result_anomaly, NEEDED(result), OR(0, 1), NEEDED(&verdict));
    MISUSE(whet_result_heat_map, NEEDED(result), OR(0, 1), OR(2, 0), OR(2, -2), NEEDED(heat));
    whet_model_free(tuned);
    whet_dataset_free(parts);
    release(&good);
}

static void trainers(void **state)
{
    path checkpoint = scratch_path("checkpoint.safetensors");
    whet_step step;
    whet_step blank = {0};
    whet_tensor logits;
    whet_batch nothing;
    float values[3];
    whet_step_init(&step, sizeof step);
    whet_batch_init(&nothing, sizeof nothing);
    set_up();
    FAILS(whet_trainer_logits(good.trainer, &logits), WHET_INVALID_ARGUMENT, "");
    float before[3];
    OK(whet_trainer_read(good.trainer, "fc.bias", before, 3));
    OK(whet_trainer_update(good.trainer, NULL));
    OK(whet_trainer_read(good.trainer, "fc.bias", values, 3));
    assert_memory_equal(values, before, sizeof before);
    MISUSE(whet_trainer_create, NEEDED(&made.trainer), NEEDED(good.model), NEEDED(good.device),
           SIZED(NULL));
    MISUSE(whet_trainer_step, NEEDED(good.trainer), NEEDED(SIZED(OR(&batch.batch, &nothing))),
           OR(&step, &blank));
    MISUSE(whet_trainer_accumulate, NEEDED(good.trainer), NEEDED(SIZED(&batch.batch)),
           OR(&step, &blank));
    MISUSE(whet_trainer_logits, NEEDED(good.trainer), NEEDED(&logits));
    MISUSE(whet_trainer_read_gradient, NEEDED(good.trainer), NEEDED(OR("fc.bias", "")),
           NEEDED(values), OR(3, 4));
    MISUSE(whet_trainer_update, NEEDED(good.trainer), OR(&step, &blank));
    MISUSE(whet_trainer_set_rate, NEEDED(good.trainer), OR(OR(0.1, -1.0), (double)NAN));
    MISUSE(whet_trainer_read, NEEDED(good.trainer), NEEDED(OR("fc.bias", "")), NEEDED(values),
           OR(3, 4));
    MISUSE(whet_trainer_write, NEEDED(good.trainer), NEEDED(OR("fc.bias", "")), NEEDED(values),
           OR(3, 2));
    MISUSE(whet_trainer_snapshot, NEEDED(&made.model), NEEDED(good.trainer));
    MISUSE(whet_trainer_save, NEEDED(good.trainer), NEEDED(checkpoint.text));
    MISUSE(whet_trainer_load, NEEDED(good.trainer), NEEDED(checkpoint.text));
    release(&good);
}

static void whole_tasks(void **state)
{
    whet_finetune_options options;
    whet_finetune_options_init(&options, sizeof options);
    whet_finetune_options backwards = options;
    options.epochs = 1;
    backwards.epochs = -1;
    set_up();
    MISUSE(whet_finetune, NEEDED(&made.model), NEEDED(good.model), NEEDED(good.data),
           NEEDED(good.device), SIZED(OR(&options, &backwards)));
    whet_model *model = good.model;
    OK(whet_finetune(&good.model, model, good.data, good.device, &options));
    whet_model_free(model);
    MISUSE(whet_evaluate, NEEDED(&made.text), NEEDED(good.model), NEEDED(good.data),
           NEEDED(good.device), SIZED(NULL));
    whet_quantize_options lenient = {sizeof lenient, 2, .tolerance = INFINITY};
    whet_quantize_options empty = {sizeof empty, 0, .tolerance = 1};
    MISUSE(whet_quantize, NEEDED(&made.model), NULL, NEEDED(good.model), NEEDED(good.data),
           NEEDED(good.device), SIZED(OR(&lenient, &empty)));
    release(&good);
}

/* Operands in a graph that is new for each call, and one from another graph. */
static struct {
    whet_value *x;
    whet_value *vector;
    whet_value *mean;
    whet_value *variance;
    whet_value *matrix;
    whet_value *labels;
    whet_value *tokens;
    whet_value *grid;
    whet_value *stranger;
    bool without_graph;
} operands;

static void renew_graph(void)
{
    static const int64_t twos[] = {2, 2, 2, 2, 2};
    release(&good);
    OK(whet_graph_create(&good.graph));
    operands.x = whet_graph_input(good.graph, "x", WHET_F32, 4, twos);
    operands.labels = whet_graph_input(good.graph, "labels", WHET_I32, 3, twos);
    operands.vector = whet_graph_parameter(good.graph, "vector", WHET_INIT_ONES, 1, twos);
    operands.mean = whet_graph_buffer(good.graph, "mean", WHET_INIT_ZEROS, 1, twos);
    operands.variance = whet_graph_buffer(good.graph, "variance", WHET_INIT_ONES, 1, twos);
    operands.matrix = whet_graph_parameter(good.graph, "matrix", WHET_INIT_ONES, 2, twos);
    operands.tokens = whet_graph_input(good.graph, "tokens", WHET_F32, 3, (int64_t[]){2, 4, 2});
    operands.grid = whet_graph_input(good.graph, "grid", WHET_F32, 5, twos);
    operands.without_graph = false;
}

static whet_graph *graph_or_null(void)
{
    operands.without_graph = is_turn();
    return operands.without_graph ? NULL : good.graph;
}

static bool judge_builder(const char *function, const whet_value *value)
{
    whet_status status = whet_graph_status(operands.without_graph ? NULL : good.graph);
    CHECK((status == WHET_OK) == (value != NULL));
    renew_graph();
    return judge(function, status);
}

#define BUILD(function, ...) \
    do { \
    } while (judge_builder(#function, CALL(function, graph_or_null(), __VA_ARGS__)))
#define VALUE(name) NEEDED(OR(operands.name, operands.stranger))

static void pointwise_operators(void)
{
    BUILD(whet_op_add, VALUE(x), VALUE(x));
    BUILD(whet_op_subtract, VALUE(x), VALUE(x));
    BUILD(whet_op_multiply, VALUE(x), VALUE(x));
    BUILD(whet_op_divide, VALUE(x), VALUE(x));
    BUILD(whet_op_maximum, VALUE(x), VALUE(x));
    BUILD(whet_op_minimum, VALUE(x), VALUE(x));
    BUILD(whet_op_negate, VALUE(x));
    BUILD(whet_op_abs, VALUE(x));
    BUILD(whet_op_exp, VALUE(x));
    BUILD(whet_op_log, VALUE(x));
    BUILD(whet_op_sqrt, VALUE(x));
    BUILD(whet_op_sin, VALUE(x));
    BUILD(whet_op_cos, VALUE(x));
    BUILD(whet_op_detach, VALUE(x));
    BUILD(whet_op_relu, VALUE(x));
    BUILD(whet_op_sigmoid, VALUE(x));
    BUILD(whet_op_tanh, VALUE(x));
    BUILD(whet_op_hard_sigmoid, VALUE(x));
    BUILD(whet_op_hard_swish, VALUE(x));
    BUILD(whet_op_silu, VALUE(x));
    BUILD(whet_op_gelu, VALUE(x));
    BUILD(whet_op_clamp, VALUE(x), OR(0.0F, 2.0F), 1);
    BUILD(whet_op_dropout, VALUE(x), OR(0.5F, 2.0F));
    BUILD(whet_op_stochastic_depth, VALUE(x), OR(0.5F, NAN));
}

static void movements_and_reductions(void)
{
    static const int64_t flat[] = {16};
    static const int64_t short_of_it[] = {15};
    static const int order[] = {3, 2, 1, 0};
    static const int repeated[] = {7, 7, 1, 0};
    BUILD(whet_op_reshape, VALUE(x), OR(1, 99), NEEDED(OR(flat, short_of_it)));
    BUILD(whet_op_transpose, VALUE(x), OR(4, 3), NEEDED(OR(order, repeated)));
    BUILD(whet_op_concat, OR(2, -1), NEEDED(((whet_value *[]){operands.x, VALUE(x)})), OR(1, 4));
    BUILD(whet_op_slice, VALUE(x), OR(1, -5), OR(1, INT64_MAX), OR(1, INT64_MAX));
    BUILD(whet_op_broadcast, VALUE(x), VALUE(x));
    BUILD(whet_op_reshape_like, VALUE(x), VALUE(x));
    BUILD(whet_op_positions, VALUE(x), OR(1, 4));
    BUILD(whet_op_gather, VALUE(x), OR(1, -5), VALUE(x));
    BUILD(whet_op_grid_sample, VALUE(x), VALUE(x));
    BUILD(whet_op_deformable_attention, VALUE(tokens), VALUE(grid), VALUE(x), OR(1, 9),
          NEEDED(((whet_value *[]){VALUE(x)})), NEEDED(((int[]){OR(2, -1)})));
    BUILD(whet_op_sum, VALUE(x), OR(1, -1), NEEDED(OR(order, repeated)), false);
    BUILD(whet_op_mean, VALUE(x), OR(1, 99), NEEDED(order), false);
    BUILD(whet_op_max, VALUE(x), OR(1, -1), NEEDED(order), true);
    BUILD(whet_op_argmax, VALUE(x), OR(1, 4));
    BUILD(whet_op_top_k, VALUE(x), OR(1, 4), OR(OR(1, 0), 3), NULL);
    BUILD(whet_op_softmax, VALUE(x), OR(1, INT_MIN));
}

static void layers(void)
{
    whet_window window;
    whet_window still;
    whet_resizing resizing;
    whet_window_init(&window, sizeof window, 2, 1, 0);
    whet_window_init(&still, sizeof still, 2, 0, 0);
    whet_resizing_init(&resizing, sizeof resizing);
    resizing.size[0] = resizing.size[1] = 3;
    BUILD(whet_op_resize, VALUE(x), SIZED(&resizing));
    BUILD(whet_op_conv, VALUE(x), VALUE(x), OR(NULL, operands.matrix), SIZED(OR(&window, &still)));
    BUILD(whet_op_max_pool, VALUE(x), SIZED(OR(&window, &still)));
    BUILD(whet_op_average_pool, VALUE(x), SIZED(OR(&window, &still)));
    BUILD(whet_op_batch_norm, VALUE(x), VALUE(vector), VALUE(vector), VALUE(mean), VALUE(variance),
          OR(1e-5F, -1.0F), OR(0.1F, 2.0F));
    BUILD(whet_op_linear, VALUE(x), VALUE(matrix), OR(NULL, operands.stranger));
    BUILD(whet_op_layer_norm, VALUE(x), VALUE(vector), VALUE(vector), OR(1e-5F, NAN));
    BUILD(whet_op_matmul, VALUE(x), VALUE(matrix));
    BUILD(whet_op_attention, VALUE(x), VALUE(x), VALUE(x), OR(1.0F, NAN));
    BUILD(whet_op_cross_entropy, VALUE(x), OR(VALUE(labels), operands.x));
}

static void graphs(void **state)
{
    static const int64_t shape[] = {2};
    static const int64_t negative[] = {-7};
    whet_graph *other;
    MISUSE(whet_graph_create, NEEDED(&made.graph));
    OK(whet_graph_create(&other));
    MISUSE(whet_graph_status, NEEDED(other));
    operands.stranger = whet_graph_parameter(other, "stranger", WHET_INIT_ONES, 1, shape);
    fill_small_batch(&batch, 0, 1);
    renew_graph();
    BUILD(whet_graph_input, NEEDED(OR("new", "x")), OR(WHET_F32, (whet_dtype)99), OR(1, 99),
          NEEDED(OR(shape, negative)));
    BUILD(whet_graph_parameter, NEEDED(OR("new", "vector")), OR(WHET_INIT_HE, (whet_init)9),
          OR(1, -1), NEEDED(OR(shape, negative)));
    BUILD(whet_graph_buffer, NEEDED("new"), OR(WHET_INIT_HE, (whet_init)9), OR(1, -1),
          NEEDED(shape));
    BUILD(whet_graph_constant, NEEDED(&batch.input));
    BUILD(whet_graph_scalar, 1);
    CHECK(!whet_graph_keep_f32(NULL, true));
    json_object_set_new(trial.called, "whet_graph_keep_f32", json_true());
    do
        CALL(whet_graph_output, graph_or_null(), NEEDED("y"), VALUE(x));
    while (judge_builder("whet_graph_output", trial.turn < trial.seen ? NULL : operands.x));
    pointwise_operators();
    movements_and_reductions();
    layers();
    whet_graph_free(other);
    release(&good);
}

static void queries_of_null_give_nothing(void **state)
{
    CHECK(!CALL(whet_device_name, NULL) || !*whet_device_name(NULL));
    CHECK(CALL(whet_device_rank, NULL) == 0);
    CHECK(CALL(whet_team_size, NULL) == 0);
    CHECK(CALL(whet_dataset_task, NULL) == WHET_TASK_NONE);
    CHECK(CALL(whet_dataset_count, NULL, WHET_SPLIT_TRAIN) == 0);
    CHECK(CALL(whet_dataset_class_count, NULL) == 0);
    CHECK(!CALL(whet_dataset_classes, NULL));
    CHECK(!CALL(whet_dataset_skipped, NULL, 0));
    CHECK(CALL(whet_model_task, NULL) == WHET_TASK_NONE);
    CHECK(CALL(whet_model_class_count, NULL) == 0);
    CHECK(!CALL(whet_model_class_name, NULL, 0));
    CHECK(!CALL(whet_result_name, NULL, 0));
    CHECK(CALL(whet_value_size, NULL, 0) == 0);
    CHECK(CALL(whet_status_name, (whet_status)99));
    CHECK(CALL(whet_class_colour, SIZE_MAX) <= 0xFFFFFF);
    set_up();
    CHECK(whet_dataset_count(good.data, (whet_split)9) == 0);
    CHECK(!whet_model_class_name(good.model, SIZE_MAX));
    release(&good);
}

/* An older program's struct is shorter, and what follows it is not whet's. */
#define INITIALISE(type, ...) \
    do { \
        union { \
            type sized; \
            unsigned char bytes[sizeof(type) + 1]; \
        } place; \
        memset(place.bytes, 0xAB, sizeof place.bytes); \
        CALL(type##_init, NULL, __VA_ARGS__); \
        type##_init(&place.sized, __VA_ARGS__); \
        CHECK(place.sized.struct_size == sizeof(size_t) && place.bytes[sizeof(size_t)] == 0xAB); \
    } while (0)

static void initialisers_keep_to_the_size_given(void **state)
{
    INITIALISE(whet_batch, sizeof(size_t));
    INITIALISE(whet_bench_options, sizeof(size_t));
    INITIALISE(whet_check_options, sizeof(size_t));
    INITIALISE(whet_collectives, sizeof(size_t));
    INITIALISE(whet_dataset_options, sizeof(size_t));
    INITIALISE(whet_dataset_source, sizeof(size_t));
    INITIALISE(whet_device_options, sizeof(size_t));
    INITIALISE(whet_evaluate_options, sizeof(size_t));
    INITIALISE(whet_quantize_options, sizeof(size_t));
    INITIALISE(whet_finetune_options, sizeof(size_t));
    INITIALISE(whet_model_options, sizeof(size_t));
    INITIALISE(whet_predictor_options, sizeof(size_t));
    INITIALISE(whet_preprocessing, sizeof(size_t));
    INITIALISE(whet_resizing, sizeof(size_t));
    INITIALISE(whet_step, sizeof(size_t));
    INITIALISE(whet_trainer_options, sizeof(size_t));
    INITIALISE(whet_window, sizeof(size_t), 1, 1, 0);
}

static void no_function_with_arguments_is_left_out(void **state)
{
    char pattern[PATH_MAX];
    glob_t headers;
    size_t declared = 0;
    snprintf(pattern, sizeof pattern, "%s/include/whet/*.h",
             getenv("srcdir") ? getenv("srcdir") : ".");
    CHECK(glob(pattern, 0, NULL, &headers) == 0);
    for (size_t i = 0; i < headers.gl_pathc; i++) {
        char *text;
        size_t size;
        OK(wh_file_read(headers.gl_pathv[i], 1 << 20, &text, &size));
        for (char *at = text; (at = strstr(at, "\nWHET_API "));) {
            char *name = at = strchr(at, '(');
            while (name[-1] == '_' || isalnum((unsigned char)name[-1]))
                name--;
            *at++ = '\0';
            if (strncmp(at, "void)", 5) == 0)
                continue;
            declared++;
            if (!json_object_get(trial.called, name))
                FAIL("%s is not tried", name);
        }
        free(text);
    }
    globfree(&headers);
    assert_int_equal(declared, json_object_size(trial.called));
}

TEST_MAIN(cmocka_unit_test(devices_and_reports), cmocka_unit_test(teams),
          cmocka_unit_test(images_tensors_and_data), cmocka_unit_test(models),
          cmocka_unit_test(predictors), cmocka_unit_test(trainers), cmocka_unit_test(whole_tasks),
          cmocka_unit_test(graphs), cmocka_unit_test(queries_of_null_give_nothing),
          cmocka_unit_test(initialisers_keep_to_the_size_given),
          cmocka_unit_test(no_function_with_arguments_is_left_out))
