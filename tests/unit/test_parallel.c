/* Several replicas against one. test_mpi.sh runs the tests named "ranks..." under mpirun. */
#include "core/os/clock.h"
#include "core/random.h"
#include "layers.h"
#include "runtime/compare.h"
#include "support.h"
#include "train/step/trainer.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_WEIGHT = 16 * 16 * 3 * 3, SAMPLE = 3 * 16 * 16 };

static whet_device_options options_for(whet_reduce_path way)
{
    whet_device_options options = test_device_options();
    options.threads = 1;
    options.precision = WHET_PRECISION_F32;
    options.reduce = way;
    options.timeout = 100;
    return options;
}

static whet_device *open_several(const char *name, int count, whet_device_options options)
{
    char list[64] = "";
    whet_device *device;
    whet_device_free(open_or_skip(name, options.precision, WHET_LAYOUT_AUTO));
    for (int i = 0, used = 0; i < count; i++)
        used += snprintf(list + used, sizeof list - (size_t)used, "%s%s", i ? "," : "", name);
    OK(whet_device_open(&device, list, &options));
    return device;
}

/* It has no ReLU to flip, inputs far from zero, dropout, and a BatchNorm with one value per sample.
 */
static whet_model *smooth_model(void)
{
    whet_graph *graph;
    whet_model *model;
    OK(whet_graph_create(&graph));
    whet_value *x =
        whet_graph_input(graph, "image", WHET_F32, 4, (int64_t[]){WHET_UNKNOWN, 3, 16, 16});
    x = wh_norm_layer(graph, "input", whet_op_add(graph, x, whet_graph_scalar(graph, 50)));
    x = whet_op_tanh(
        graph, wh_norm_layer(graph, "a.norm",
                             wh_conv_layer(graph, "a.conv", x, (wh_conv){16, 3, .stride = 2})));
    x = whet_op_silu(graph,
                     wh_norm_layer(graph, "b.norm",
                                   wh_conv_layer(graph, "b.conv", whet_op_dropout(graph, x, 0.25F),
                                                 (wh_conv){16, 3, .stride = 4})));
    x = whet_op_reshape(graph, x, 2, (int64_t[]){0, -1});
    whet_graph_output(graph, "logits",
                      wh_linear_layer(graph, "fc", wh_norm_layer(graph, "flat", x), 3));
    OK(whet_model_create(&model, graph, WHET_TASK_CLASSIFY, 1));
    whet_graph_free(graph);
    return model;
}

static whet_trainer *sgd_trainer(const whet_model *model, whet_device *device, bool sync,
                                 const char *freeze)
{
    whet_trainer_options options;
    whet_trainer *trainer;
    whet_trainer_options_init(&options, sizeof options);
    options.optimizer = WHET_OPTIMIZER_SGD;
    options.head_rate_factor = 1;
    options.sync_batch_norm = sync;
    options.freeze = freeze;
    options.class_weights = (float[]){1, 3, 0.5F};
    options.class_weight_count = 3;
    OK(whet_trainer_create(&trainer, model, device, &options));
    for (int i = 0; i < wh_local_replicas(trainer); i++)
        wh_replica(trainer, i)->chunk_floats = 500;
    return trainer;
}

/* Gives a trainer its process's part of a batch. */
static whet_status give(whet_trainer *trainer, int first, int count, bool update, whet_step *step)
{
    small_batch data;
    const whet_collectives *place = &trainer->executor.device->peers.calls;
    fill_small_batch(&data, first, count);
    data.input = wh_shard_of(&data.input, place->rank, place->ranks);
    data.targets = wh_shard_of(&data.targets, place->rank, place->ranks);
    return (update ? whet_trainer_step : whet_trainer_accumulate)(trainer, &data.batch, step);
}

/* Five steps: uneven shards, empty ones, a lone sample, and two ways of accumulating. */
static double five_steps(whet_trainer *trainer)
{
    whet_step step = {.struct_size = sizeof step};
    OK(give(trainer, 0, 7, true, NULL));
    OK(give(trainer, 7, 3, true, NULL));
    OK(give(trainer, 10, 5, false, NULL));
    OK(give(trainer, 15, 1, true, NULL));
    OK(give(trainer, 16, 5, false, NULL));
    OK(whet_trainer_update(trainer, NULL));
    OK(give(trainer, 21, 7, true, &step));
    return step.loss;
}

static uint64_t hash_state(whet_trainer *replica)
{
    wh_scalars *state = malloc(replica->state_size);
    CHECK(state);
    OK(wh_executor_copy(&replica->executor, WH_TO_HOST, state, replica->state,
                        replica->state_size));
    memset(state->draws, 0, sizeof state->draws);
    uint64_t hash = wh_hash(0, state, replica->state_size);
    free(state);
    return hash;
}

static void check_identical(whet_trainer *trainer)
{
    for (int i = 1; i < wh_local_replicas(trainer); i++)
        CHECK(hash_state(wh_replica(trainer, i)) == hash_state(trainer));
    OK(wh_peers_agree(&trainer->executor.device->peers, "their state", hash_state(trainer)));
}

/* The error of all updates together, parameters and statistics apart. */
static double update_error(const whet_model *start, whet_trainer *got, whet_trainer *expected)
{
    double sums[2][2] = {{0}};
    for (size_t i = 0; i < start->graph->weights.count; i++) {
        const whet_value *weight = start->graph->weights.items[i];
        const float *before = wh_model_blob(start, weight)->data;
        size_t count = (size_t)wh_shape_count(&weight->shape);
        float after[2][MAX_WEIGHT];
        OK(whet_trainer_read(got, weight->name, after[0], count));
        OK(whet_trainer_read(expected, weight->name, after[1], count));
        for (size_t j = 0; j < count; j++) {
            sums[weight->kind == WH_BUFFER][0] += pow(after[0][j] - after[1][j], 2);
            sums[weight->kind == WH_BUFFER][1] += pow(after[1][j] - before[j], 2);
        }
    }
    CHECK(sums[0][1] > 0 && isfinite(sums[0][0] + sums[1][0]));
    return sqrt(fmax(sums[0][0] / sums[0][1], sums[1][0] / sums[1][1]));
}

static void compare_with_one(whet_device *several, const char *name)
{
    whet_device *one = open_several(name, 1, options_for(WHET_REDUCE_PATH_AUTO));
    whet_model *model = smooth_model();
    whet_trainer *expected = sgd_trainer(model, one, false, NULL);
    double loss = five_steps(expected);
    for (int sync = 0; sync < 2; sync++) {
        whet_trainer *trainer = sgd_trainer(model, several, sync, NULL);
        double own_loss = five_steps(trainer);
        double error = update_error(model, trainer, expected);
        if (!trainer->member->link.unlike)
            check_identical(trainer);
        if (sync && whet_device_rank(several) == 0)
            print_message("%d on %s, path %d: error %.1e\n", wh_replica_count(several), name,
                          trainer->member->link.path, error);
        CHECK(sync ? error < 1e-4 && fabs(own_loss / loss - 1) < 1e-4 : error > 1e-2);
        whet_trainer_free(trainer);
    }
    whet_trainer_free(expected);
    whet_model_free(model);
    whet_device_free(one);
    whet_device_free(several);
}

static void replicas_update_as_one_device_does(void **state)
{
    for (int count = 2; count <= 4; count++)
        for (whet_reduce_path way = WHET_REDUCE_PATH_DEVICE; way <= WHET_REDUCE_PATH_HOST; way++)
            compare_with_one(open_several(*state, count, options_for(way)), *state);
}

static void unlike_devices_train_together(void **state)
{
    whet_device_free(open_or_skip(*state, WHET_PRECISION_F32, WHET_LAYOUT_AUTO));
    whet_device_options options = options_for(WHET_REDUCE_PATH_AUTO);
    whet_device *device;
    OK(whet_device_open(&device, strcmp(*state, "ref") == 0 ? "cpu,ref" : "cpu,cuda:0", &options));
    compare_with_one(device, "cpu");
}

static void ranks_update_as_one_device_does(void **state)
{
    if (!getenv("OMPI_COMM_WORLD_SIZE")) {
        print_message("test_mpi.sh runs this\n");
        skip();
    }
    const char *name = getenv("WHET_TEST_DEVICE") ? getenv("WHET_TEST_DEVICE") : "cpu";
    whet_device_options options = options_for(
        getenv("WHET_TEST_HOST_PATH") ? WHET_REDUCE_PATH_HOST : WHET_REDUCE_PATH_DEVICE);
    options.mpi = true;
    compare_with_one(open_several(name, 1, options), name);
}

/* With BatchNorm frozen, only the weighting could make a difference. */
static void nine_samples_in_eights_on_four_devices_count_equally(void **state)
{
    whet_device_free(open_or_skip(*state, WHET_PRECISION_F32, WHET_LAYOUT_AUTO));
    whet_model *model = small_model(3);
    whet_trainer *trainers[2];
    float logits[2][8 * 3];
    for (int i = 0; i < 2; i++) {
        whet_device *device = open_several(*state, i ? 4 : 1, options_for(WHET_REDUCE_PATH_AUTO));
        whet_tensor output;
        trainers[i] = sgd_trainer(model, device, false, "stem.norm,block.norm");
        OK(give(trainers[i], 0, 8, true, NULL));
        OK(whet_trainer_logits(trainers[i], &output));
        assert_int_equal(output.shape[0], 8);
        memcpy(logits[i], output.data, sizeof logits[i]);
        OK(give(trainers[i], 8, 1, true, NULL));
        whet_device_free(device);
    }
    CHECK(wh_relative_error(logits[1], logits[0], WH_COUNT(logits[0])) < 1e-5);
    CHECK(update_error(model, trainers[1], trainers[0]) < 1e-4);
    whet_trainer_free(trainers[0]);
    whet_trainer_free(trainers[1]);
    whet_model_free(model);
}

static void an_overflow_on_one_replica_is_skipped_by_all(void **state)
{
    whet_device_options options = options_for(WHET_REDUCE_PATH_AUTO);
    options.precision = WHET_PRECISION_FP16;
    whet_device *device = open_several(*state, 3, options);
    whet_model *model = small_model(3);
    whet_trainer *trainer = sgd_trainer(model, device, false, NULL);
    whet_step step = {.struct_size = sizeof step};
    small_batch data;
    fill_small_batch(&data, 0, 6);
    data.values[(size_t)5 * SAMPLE] = 1e6F;
    OK(whet_trainer_step(trainer, &data.batch, &step));
    CHECK(step.skipped && step.loss_scale == 512);
    check_identical(trainer);
    OK(give(trainer, 0, 6, true, &step));
    CHECK(!step.skipped);
    check_identical(trainer);
    whet_trainer_free(trainer);
    whet_model_free(model);
    whet_device_free(device);
}

/* ---- A replica that fails or stalls, at the first launch of its second step ---- */

static atomic_int stall_state; /* 1 while a replica stalls; 2 lets it go on */

static whet_status fail_launch(void *user, wh_executor *executor, const wh_launch *launch)
{
    return WH_FAIL(WHET_DEVICE_LOST, "a planted fault");
}

static whet_status stall_launch(void *user, wh_executor *executor, const wh_launch *launch)
{
    atomic_compare_exchange_strong(&stall_state, &(int){0}, 1);
    while (atomic_load(&stall_state) == 1)
        usleep(1000);
    return wh_launch_now(executor, launch);
}

static void a_replica_that_fails_or_stalls_is_named(void **state)
{
    for (int stalls = 0; stalls < 2; stalls++) {
        whet_device_options options = options_for(WHET_REDUCE_PATH_AUTO);
        options.timeout = stalls ? 2 : 1000;
        whet_device *device = open_several("cpu", 3, options);
        whet_model *model = smooth_model();
        whet_trainer *trainer = sgd_trainer(model, device, true, NULL);
        OK(give(trainer, 0, 6, true, NULL));
        wh_replica(trainer, 2)->executor.observer = stalls ? stall_launch : fail_launch;
        for (int again = 0; again < 2; again++)
            FAILS(give(trainer, 0, 6, true, NULL), stalls ? WHET_TIMED_OUT : WHET_DEVICE_LOST,
                  stalls ? "replica 2 (cpu) did not answer within 2 s"
                         : "replica 2 (cpu) failed: a planted fault");
        whet_trainer_free(trainer);
        /* The device serves a new trainer, even while the old one's thread is still stuck. */
        trainer = sgd_trainer(model, device, true, NULL);
        OK(give(trainer, 0, 6, true, NULL));
        whet_trainer_free(trainer);
        CHECK(atomic_load(&stall_state) == stalls);
        atomic_store(&stall_state, 2 * stalls);
        while (atomic_load(&device->references) > 1)
            usleep(1000);
        whet_model_free(model);
        whet_device_free(device);
    }
}

/* ---- The public operations ---- */

static void read_shard(whet_team *team, int index, const whet_tensor *shard, float *values)
{
    wh_shape shape = wh_tensor_shape(shard);
    if (shape.dim[0] > 0)
        OK(wh_executor_copy(&team->members[index].link.executor, WH_TO_HOST, values, shard->data,
                            wh_bytes(WHET_F32, &shape)));
}

static void tensors_are_split_and_reduced(void **state)
{
    static const float expected[][2] = {{12, 16}, {3, 4}, {0, 1}};
    whet_device *device = open_several(*state, 4, options_for(WHET_REDUCE_PATH_AUTO));
    whet_team *team;
    whet_tensor shards[4];
    float rows[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    float got[4] = {0};
    OK(whet_team_create(&team, device));
    whet_device_free(device);
    assert_int_equal(whet_team_size(team), 4);
    for (int64_t count = 3; count <= 6; count += 3) {
        whet_tensor whole = wh_tensor_over(rows, WHET_F32, &WH_SHAPE(count, 2));
        OK(whet_team_split_and_load(team, &whole, shards));
        read_shard(team, 2, &shards[2], got);
        CHECK(shards[0].shape[0] == count / 3 && shards[3].shape[0] == count / 6 &&
              got[1] == (count == 3 ? 5 : 9));
    }
    FAILS(whet_team_reduce(team, WHET_REDUCTION_SUM, shards), WHET_INVALID_ARGUMENT,
          "tensor 2 must");
    for (int reduction = 0; reduction < 3; reduction++) {
        whet_tensor whole = wh_tensor_over(rows, WHET_F32, &WH_SHAPE(4, 2));
        OK(whet_team_split_and_load(team, &whole, shards));
        OK(whet_team_reduce(team, (whet_reduction)reduction, shards));
        for (int i = 0; i < 4; i++) {
            read_shard(team, i, &shards[i], got);
            assert_memory_equal(got, expected[reduction], sizeof expected[0]);
        }
    }
    whet_team_free(team);
}

static void a_forked_child_gets_an_error_and_can_free_its_handles(void **state)
{
    whet_device_options options = options_for(WHET_REDUCE_PATH_AUTO);
    options.threads = 2;
    whet_device *device = open_several(*state, 4, options);
    whet_model *model = small_model(3);
    whet_trainer *trainer = sgd_trainer(model, device, false, NULL);
    whet_predictor *predictor;
    const whet_result *result;
    whet_team *team;
    whet_tensor shards[4];
    small_batch data;
    fill_small_batch(&data, 0, 8);
    OK(whet_team_create(&team, device));
    OK(whet_predictor_create(&predictor, model, device, NULL));
    for (int round = 0; round < 2; round++) {
        OK(whet_team_split_and_load(team, &data.input, shards));
        OK(whet_trainer_step(trainer, &data.batch, NULL));
        OK(whet_predictor_run(predictor, &data.input, 1, &result));
        pid_t child = fork();
        whet_device *another;
        bool refused = child == 0 &&
                       whet_team_split_and_load(team, &data.input, shards) == WHET_UNSUPPORTED &&
                       whet_trainer_step(trainer, &data.batch, NULL) == WHET_UNSUPPORTED &&
                       whet_predictor_run(predictor, &data.input, 1, &result) == WHET_UNSUPPORTED &&
                       whet_device_open(&another, "cpu", NULL) == WHET_UNSUPPORTED &&
                       strstr(whet_last_error(), "forked");
        if (child == 0 || round == 1) {
            whet_team_free(team);
            whet_predictor_free(predictor);
            whet_trainer_free(trainer);
            whet_model_free(model);
            whet_device_free(device);
        }
        if (child == 0)
            _exit(refused ? 0 : 1);
        int status;
        CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0);
    }
}

/* ---- A program's own collectives: here threads stand for its processes ---- */

typedef struct own_rank {
    whet_collectives calls;
    uint64_t seed;
    whet_status status;
    char message[WH_MESSAGE_SIZE];
} own_rank;

static whet_status sum_nothing(void *user, float *values, size_t count, double timeout)
{
    return WHET_OK;
}

static void *run_own_rank(void *argument)
{
    own_rank *rank = argument;
    whet_device_options options = options_for(WHET_REDUCE_PATH_AUTO);
    whet_device *device = NULL;
    whet_model *model = NULL;
    whet_model *tuned = NULL;
    whet_dataset *data = NULL;
    options.collectives = &rank->calls;
    if (!(rank->status = whet_device_open(&device, "cpu", &options)) &&
        !(rank->status = whet_model_open(
              &model, "resnet18:width=6%,depths=1-1-1-1",
              &(whet_model_options){sizeof(whet_model_options), .seed = rank->seed})) &&
        !(rank->status = whet_dataset_synthetic(&data, WHET_TASK_CLASSIFY, 3, 2, 0))) {
        model->preprocessing.width = model->preprocessing.height = 16;
        rank->status = whet_finetune(&tuned, model, data, device, NULL);
    }
    snprintf(rank->message, sizeof rank->message, "%s", whet_last_error());
    whet_model_free(tuned);
    whet_dataset_free(data);
    whet_model_free(model);
    whet_device_free(device);
    return NULL;
}

static void own_collectives_train_and_are_checked(void **state)
{
    static const char *const expected[] = {"", "replicas 0 and 1 disagree on the model",
                                           "a test pattern came through wrong"};
    for (int trouble = 0; trouble < 3; trouble++) {
        wh_communicator *communicator;
        own_rank ranks[2] = {0};
        pthread_t second;
        OK(wh_communicator_create(&communicator, 2, (const char *[]){"first", "second"}));
        for (int i = 0; i < 2; i++) {
            ranks[i].calls = wh_communicator_calls(communicator, i);
            ranks[i].calls.any_thread = false;
            ranks[i].seed = trouble == 1 ? (uint64_t)i : 0;
            if (trouble == 2)
                ranks[i].calls.all_reduce = sum_nothing;
        }
        CHECK(pthread_create(&second, NULL, run_own_rank, &ranks[1]) == 0);
        run_own_rank(&ranks[0]);
        pthread_join(second, NULL);
        for (int i = 0; i < 2; i++)
            if (trouble ? !strstr(ranks[i].message, expected[trouble]) : ranks[i].status != WHET_OK)
                FAIL("rank %d, case %d: %s", i, trouble, ranks[i].message);
        wh_communicator_free(communicator);
    }
}

TEST_MAIN(ON_CPU_AND_CUDA(replicas_update_as_one_device_does),
          ON_DEVICE(unlike_devices_train_together, "ref"),
          ON_DEVICE(unlike_devices_train_together, "cuda"),
          cmocka_unit_test(ranks_update_as_one_device_does),
          ON_CPU_AND_CUDA(nine_samples_in_eights_on_four_devices_count_equally),
          ON_DEVICE(an_overflow_on_one_replica_is_skipped_by_all, "ref"),
          ON_DEVICE(an_overflow_on_one_replica_is_skipped_by_all, "cuda"),
          cmocka_unit_test(a_replica_that_fails_or_stalls_is_named),
          ON_CPU_AND_CUDA(tensors_are_split_and_reduced),
          ON_CPU_AND_CUDA(a_forked_child_gets_an_error_and_can_free_its_handles),
          cmocka_unit_test(own_collectives_train_and_are_checked))
