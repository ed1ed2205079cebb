/* Turns the common options into an open device. */
#include "cli.h"

#include <stdlib.h>
#include <string.h>

static void log_to_stderr(void *verbose, whet_log_level level, const char *message)
{
    if (level == WHET_LOG_WARNING)
        failure("warning: %s", message);
    else if (level == WHET_LOG_INFO || *(const bool *)verbose)
        note("%s", message);
}

whet_device_options device_options(const arguments *given)
{
    whet_device_options options;
    whet_device_options_init(&options, sizeof options);
    options.precision = (whet_precision)given->precision;
    options.layout = (whet_layout)given->layout;
    options.threads = given->threads;
    options.deterministic = given->deterministic;
    options.debug = given->debug;
    options.always_tune = given->always_tune;
    options.cache_directory = given->cache_directory;
    options.module_directory = getenv("WHET_MODULE_DIR");
    options.log = log_to_stderr;
    options.log_user = (void *)&given->verbose;
    return options;
}

/* Open MPI, MPICH and Slurm each say in their own way how many ranks they started. */
static bool is_one_of_several(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < COUNT(names); i++) {
        const char *count = getenv(names[i]);
        if (count)
            return strtol(count, NULL, 10) > 1;
    }
    return false;
}

/* Whether a device cannot be opened whatever the options. */
static bool is_absent(const char *name, const whet_device_options *failed)
{
    whet_device_options plain;
    whet_device_options_init(&plain, sizeof plain);
    plain.module_directory = failed->module_directory;
    plain.cache_directory = "";
    whet_device *device;
    whet_status status = whet_device_open(&device, name, &plain);
    whet_device_free(device);
    return status == WHET_UNSUPPORTED;
}

int thread_count(const arguments *given)
{
    return given->threads ? given->threads : whet_default_threads();
}

int prefer_cpu_if_brief(job *work, size_t images)
{
    /* CUDA takes over a second to start. A slow core does this many multiply-adds in one. */
    const double per_core = 1e10;
    enum { MOST_CORES = 8 };
    arguments *given = &work->given;
    if ((given->device && strcmp(given->device, "auto") != 0) ||
        given->precision != WHET_PRECISION_AUTO)
        return EXIT_DONE;
    char *text;
    TRY(whet_model_describe(&text, work->model));
    json_t *model = json_loads(text, 0, NULL);
    whet_text_free(text);
    bool is_tiled = strcmp(text_in(json_object_get(model, "preprocessing"), "fit"), "tile") == 0;
    int cores = thread_count(given) < MOST_CORES ? thread_count(given) : MOST_CORES;
    if (!is_tiled && number_in(model, "multiply_adds") * (double)images < per_core * cores)
        given->device = "cpu";
    json_decref(model);
    return EXIT_DONE;
}

int open_device(job *work)
{
    whet_device_options options = device_options(&work->given);
    options.reduce = (whet_reduce_path)work->given.reduce;
    options.timeout = work->given.timeout;
    options.mpi = is_one_of_several();
    whet_status status = whet_device_open(&work->device, work->given.device, &options);
    if (status == WHET_UNSUPPORTED) {
        char cause[1024];
        snprintf(cause, sizeof cause, "%s", whet_last_error());
        return failure("%s%s", cause,
                       is_absent(work->given.device, &options) ? "; use --device cpu or auto" : "");
    }
    if (status == WHET_INVALID_ARGUMENT)
        return usage_error("%s", whet_last_error());
    TRY(status);
    /* Rank 0 speaks for all, except of errors. */
    if (whet_device_rank(work->device) == 0)
        return EXIT_DONE;
    set_quiet(true);
    return freopen("/dev/null", "w", stdout) ? EXIT_DONE : failure("cannot open /dev/null");
}

int close_device(job *work, int status)
{
    whet_device_free(work->device);
    return status;
}
