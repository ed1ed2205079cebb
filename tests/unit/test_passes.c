/* What the passes make of a small network: its launches, lanes and arena. */
#include "layers.h"
#include "model/predict/predictor.h"
#include "ops/ops.h"
#include "runtime/compare.h"
#include "support.h"
#include "train/step/trainer.h"
#include "train/synthetic.h"

#include <math.h>

/* How many of a program's launches hold every one of the operators, which end with NULL. */
static int launches_with(const wh_program *program, const char *const *ops)
{
    int count = 0;
    for (int i = 0; i < program->launch_count; i++) {
        const wh_group *group = program->launches[i].group;
        bool all = true;
        for (const char *const *op = ops; *op; op++) {
            bool found = false;
            for (int j = 0; j < group->node_count; j++)
                found |= strcmp(group->nodes[j]->op->name, *op) == 0;
            all &= found;
        }
        count += all;
    }
    return count;
}

#define LAUNCHES_WITH(program, ...) launches_with(program, (const char *[]){__VA_ARGS__, NULL})

static whet_trainer *accumulated(whet_device *device, const char *freeze, bool isolate)
{
    whet_model *model = small_model(3);
    whet_trainer_options options;
    whet_trainer_options_init(&options, sizeof options);
    options.freeze = freeze;
    whet_trainer *trainer;
    small_batch data;
    fill_small_batch(&data, 0, 8);
    OK(whet_trainer_create(&trainer, model, device, &options));
    trainer->executor.isolate = isolate;
    OK(whet_trainer_accumulate(trainer, &data.batch, NULL));
    whet_model_free(model);
    return trainer;
}

static void inference_folds_batch_norm_away(void **state)
{
    whet_device *device = open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    whet_model *model = small_model(3);
    whet_predictor *predictor;
    whet_tensor input = wh_tensor_over(NULL, WHET_F32, &WH_SHAPE(2, 3, 16, 16));
    OK(whet_predictor_create(&predictor, model, device, NULL));
    OK(whet_predictor_prepare(predictor, &input, 1));
    const wh_program *program = predictor->executor.programs[0];
    assert_int_equal(LAUNCHES_WITH(program, "conv_forward"), 2);
    assert_int_equal(LAUNCHES_WITH(program, "normalise") + LAUNCHES_WITH(program, "sqrt"), 0);
    whet_predictor_free(predictor);
    whet_model_free(model);
    whet_device_free(device);
}

static void training_fuses_batch_norm_with_its_neighbours(void **state)
{
    whet_device *device = open_or_skip(*state, WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    whet_trainer *trainer = accumulated(device, NULL, false);
    assert_int_equal(LAUNCHES_WITH(trainer->latest, "normalise_batch", "add", "relu"), 1);
    assert_int_equal(
        LAUNCHES_WITH(trainer->latest, "where_positive", "centred_product", "reduce_sum"), 2);
    whet_trainer_free(trainer);
    whet_device_free(device);
}

static void frozen_layers_cost_no_backward_work(void **state)
{
    static const struct {
        const char *freeze;
        int weight_gradients;
        int input_gradients;
        int statistics;
    } rows[] = {{NULL, 2, 1, 2}, {"stem", 1, 0, 1}, {"backbone", 0, 0, 0}};
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    for (size_t i = 0; i < WH_COUNT(rows); i++) {
        whet_trainer *trainer = accumulated(device, rows[i].freeze, false);
        assert_int_equal(LAUNCHES_WITH(trainer->latest, "conv_weight_gradient"),
                         rows[i].weight_gradients);
        assert_int_equal(LAUNCHES_WITH(trainer->latest, "conv_input_gradient"),
                         rows[i].input_gradients);
        assert_int_equal(LAUNCHES_WITH(trainer->latest, "statistics"), rows[i].statistics);
        whet_trainer_free(trainer);
    }
    whet_device_free(device);
}

static void the_arena_is_reused(void **state)
{
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    whet_trainer *planned = accumulated(device, NULL, false);
    whet_trainer *apart = accumulated(device, NULL, true);
    /* Workspaces share memory in both, and outweigh so small a model's buffers. */
    size_t workspace = 0;
    for (int i = 0; i < planned->latest->launch_count; i++)
        workspace = WH_MAX(workspace, planned->latest->launches[i].kernel->workspace_size);
    CHECK(planned->latest->plan.arena_size - workspace <
          (apart->latest->plan.arena_size - workspace) * 3 / 4);
    whet_trainer_free(planned);
    whet_trainer_free(apart);
    whet_device_free(device);
}

typedef struct step_record {
    int convolutions;
    size_t arena_size;
    double gradient_norm;
} step_record;

static step_record step_mobilenet(whet_device *device, double rematerialise_from)
{
    whet_model *model = open_at_size("mobilenet_v2:depth=30%", 64, 64);
    whet_trainer *trainer;
    wh_synthetic data = {0};
    whet_step step = {.struct_size = sizeof step};
    device->rematerialise_from = rematerialise_from;
    OK(wh_synthetic_fill(&data, model, 32, 0));
    OK(whet_trainer_create(&trainer, model, device, NULL));
    OK(whet_trainer_step(trainer, &data.batch, &step));
    step_record made = {LAUNCHES_WITH(trainer->latest, "conv_forward"),
                        trainer->latest->plan.arena_size, step.gradient_norm};
    whet_trainer_free(trainer);
    wh_pool_release(&data.pool);
    whet_model_free(model);
    return made;
}

static void only_a_large_step_rematerialises_and_that_saves_memory(void **state)
{
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    step_record usual = step_mobilenet(device, device->rematerialise_from);
    step_record never = step_mobilenet(device, INFINITY);
    step_record always = step_mobilenet(device, 0);
    assert_int_equal(usual.convolutions, never.convolutions);
    CHECK(always.convolutions > never.convolutions);
    CHECK(always.arena_size < never.arena_size * 9 / 10);
    CHECK(fabs(always.gradient_norm / never.gradient_norm - 1) < 1e-5);
    whet_device_free(device);
}

/* Both kinds of convolution, each strided and dilated, after a layer that needs their gradients. */
static whet_model *strided_and_dilated_model(void)
{
    whet_graph *graph;
    whet_model *model;
    wh_window up = {{2, 3}, {4, 2}, {2, 3}, {1, 0}, {1, 0}, .input = {16, 13}, .groups = 1};
    OK(whet_graph_create(&graph));
    whet_value *x =
        whet_graph_input(graph, "image", WHET_F32, 4, (int64_t[]){WHET_UNKNOWN, 3, 16, 16});
    x = wh_conv_layer(graph, "first", x, (wh_conv){8, .size = 1});
    x = wh_conv_layer(graph, "down", x, (wh_conv){16, 3, .stride = 4, .dilation = 2});
    x = wh_conv_transpose(
        graph, whet_op_tanh(graph, x),
        whet_graph_parameter(graph, "up", WHET_INIT_HE, 4, (int64_t[]){16, 8, 2, 3}), &up);
    x = whet_op_reshape(graph, x, 2, (int64_t[]){0, -1});
    whet_graph_output(graph, "logits", wh_linear_layer(graph, "fc", x, 3));
    OK(whet_model_create(&model, graph, WHET_TASK_CLASSIFY, 0));
    whet_graph_free(graph);
    return model;
}

static void inserting_zeros_gives_the_gradients_of_a_stride(void **state)
{
    whet_device_free(open_or_skip(*state, WHET_PRECISION_F32, WHET_LAYOUT_AUTO));
    whet_model *model = strided_and_dilated_model();
    float gradients[2][8 * 3];
    small_batch data;
    fill_small_batch(&data, 0, 4);
    for (int inserts = 0; inserts < 2; inserts++) {
        whet_device *device =
            open_or_skip(inserts ? *state : "ref", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
        whet_trainer *trainer;
        if (inserts && device->info.host_memory)
            device->info.strided_dilation = false;
        OK(whet_trainer_create(&trainer, model, device, NULL));
        OK(whet_trainer_accumulate(trainer, &data.batch, NULL));
        assert_int_equal(LAUNCHES_WITH(trainer->latest, "average_pool_gradient"), 2 * inserts);
        OK(whet_trainer_read_gradient(trainer, "first.weight", gradients[inserts], 8 * 3));
        whet_trainer_free(trainer);
        whet_device_free(device);
    }
    CHECK(wh_relative_error(gradients[1], gradients[0], 8 * 3) < 1e-5);
    whet_model_free(model);
}

static void a_step_on_a_gpu_is_one_recording_with_two_lanes(void **state)
{
    whet_device *device = open_or_skip("cuda", WHET_PRECISION_AUTO, WHET_LAYOUT_AUTO);
    whet_trainer *trainer = accumulated(device, NULL, false);
    small_batch data;
    fill_small_batch(&data, 0, 8);
    OK(whet_trainer_step(trainer, &data.batch, NULL));
    const wh_replay *replay = &trainer->latest->replays[1];
    CHECK(replay->ready && replay->segments.count == 1 && replay->segments.items[0].recording);
    int side_launches = 0;
    for (int i = 0; i < trainer->latest->launch_count; i++)
        side_launches += trainer->latest->launches[i].lane;
    CHECK(side_launches >= 2);
    whet_trainer_free(trainer);
    whet_device_free(device);
}

TEST_MAIN(ON_CPU_AND_CUDA(inference_folds_batch_norm_away),
          ON_CPU_AND_CUDA(training_fuses_batch_norm_with_its_neighbours),
          cmocka_unit_test(frozen_layers_cost_no_backward_work),
          cmocka_unit_test(the_arena_is_reused),
          ON_CPU_AND_CUDA(inserting_zeros_gives_the_gradients_of_a_stride),
          cmocka_unit_test(only_a_large_step_rematerialises_and_that_saves_memory),
          cmocka_unit_test(a_step_on_a_gpu_is_one_recording_with_two_lanes))
