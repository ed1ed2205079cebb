/* Times the loader: fine-tuning, with the cache off, of a model that costs next to nothing.
 *
 *   bench/loader DATA [DEVICE [THREADS [EPOCHS]]]
 *
 * With 0 epochs it only opens the data. loader_peer.py runs it beside PyTorch's DataLoader. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <whet/whet.h>

static void must(whet_status status)
{
    if (status == WHET_OK)
        return;
    fprintf(stderr, "%s\n", whet_last_error());
    exit(1);
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static long peak_bytes(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return 1024 * usage.ru_maxrss;
}

static whet_dataset *open_data(const char *path)
{
    whet_dataset *data;
    whet_dataset_options options;
    whet_dataset_options_init(&options, sizeof options);
    options.validation_fraction = 0;
    long before = peak_bytes();
    double start = seconds();
    must(whet_dataset_open(&data, path, &options));
    printf("{\"images\": %zu, \"open_s\": %.3f, \"open_bytes\": %ld}\n",
           whet_dataset_count(data, WHET_SPLIT_TRAIN), seconds() - start, peak_bytes() - before);
    return data;
}

/* A linear layer on the mean colour of the first row. */
static whet_model *make_model(void)
{
    whet_graph *graph;
    whet_model *model;
    must(whet_graph_create(&graph));
    whet_value *x =
        whet_graph_input(graph, "image", WHET_F32, 4, (int64_t[]){WHET_UNKNOWN, 3, 224, 224});
    x = whet_op_mean(graph, whet_op_slice(graph, x, 2, 0, 1), 2, (int[]){2, 3}, false);
    whet_value *weight =
        whet_graph_parameter(graph, "fc.weight", WHET_INIT_ZEROS, 2, (int64_t[]){2, 3});
    whet_graph_output(graph, "logits", whet_op_linear(graph, x, weight, NULL));
    must(whet_model_create(&model, graph, WHET_TASK_CLASSIFY, 0));
    whet_graph_free(graph);
    return model;
}

static bool print_epoch(void *user, const whet_progress *progress)
{
    if (progress->stage == WHET_STAGE_EPOCH_END)
        printf("{\"epoch\": %d, \"images_per_s\": %.1f}\n", progress->epoch,
               progress->images_per_s);
    return true;
}

static void train(const whet_dataset *data, const char *device_name, int threads, int epochs)
{
    whet_device *device;
    whet_device_options how;
    whet_device_options_init(&how, sizeof how);
    how.threads = threads;
    must(whet_device_open(&device, device_name, &how));
    whet_finetune_options options;
    whet_finetune_options_init(&options, sizeof options);
    options.epochs = epochs;
    options.batch_size = 50;
    options.image_cache = 0;
    options.progress = print_epoch;
    whet_model *model = make_model();
    whet_model *tuned;
    must(whet_finetune(&tuned, model, data, device, &options));
    whet_model_free(tuned);
    whet_model_free(model);
    whet_device_free(device);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs("usage: bench/loader DATA [DEVICE [THREADS [EPOCHS]]]\n", stderr);
        return 2;
    }
    whet_dataset *data = open_data(argv[1]);
    int epochs = argc > 4 ? (int)strtol(argv[4], NULL, 10) : 3;
    if (epochs > 0)
        train(data, argc > 2 ? argv[2] : "cpu", argc > 3 ? (int)strtol(argv[3], NULL, 10) : 0,
              epochs);
    whet_dataset_free(data);
    return 0;
}
