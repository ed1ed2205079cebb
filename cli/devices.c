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
    options.cache_directory = given->cache_directory;
    options.module_directory = getenv("WHET_MODULE_DIR");
    options.log = log_to_stderr;
    options.log_user = (void *)&given->verbose;
    return options;
}

int open_device(job *work)
{
    whet_device_options options = device_options(&work->given);
    whet_status status = whet_device_open(&work->device, work->given.device, &options);
    if (status == WHET_UNSUPPORTED && strncmp(whet_last_error(), "CUDA", 4) == 0)
        return failure("%s; use --device cpu or auto", whet_last_error());
    return status == WHET_INVALID_ARGUMENT ? usage_error("%s", whet_last_error())
                                           : exit_for(status);
}

int close_device(job *work, int status)
{
    whet_device_free(work->device);
    return status;
}
