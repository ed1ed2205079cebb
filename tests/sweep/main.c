/* Runs a sweep's cases side by side in worker processes. A case that crashes or hangs its worker is
 * reported like any other failure, with the command that repeats it, and the sweep goes on. */
#include "sweep.h"

#include "core/os/clock.h"
#include "core/os/cores.h"

#include <getopt.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_JOBS = 64, CASE_SECONDS = 150, EXIT_USAGE = 2, EXIT_SKIPPED = 77, NO_CASE = -1 };

static const char usage[] = "usage: sweep models|convolutions [OPTION...]\n"
                            "  --device NAME     cpu (the default) or cuda\n"
                            "  --precision NAME  for every case; by default each draws its own\n"
                            "  --seed N          (0)\n"
                            "  --first N         the index of the first case (0)\n"
                            "  --count N         (100)\n"
                            "  --seconds N       start no case after this long\n"
                            "  --jobs N          processes (one per core)\n"
                            "  --launch-only     look at no result, as on the mock GPU\n"
                            "  --verbose         list every case, with its time\n";

typedef struct command {
    const char *program;
    const char *kind;
    whet_status (*run_case)(sweep_case *test);
    sweep_settings settings;
    unsigned long long seed;
    int first;
    int count;
    int seconds;
    int jobs;
    bool verbose;
    double started;
} command;

/* In memory that all processes share. */
typedef struct progress {
    atomic_int next;
    atomic_int passed;
    atomic_int failed;
    atomic_int overflowed;
    atomic_int launches[MAX_ALGORITHMS];
    char algorithms[MAX_ALGORITHMS][40];
    struct {
        pid_t process;
        int index; /* of the case that it is on, or NO_CASE */
        sweep_case test;
    } workers[MAX_JOBS];
} progress;

static void report_failure(const command *given, progress *shared, int worker, const char *cause)
{
    const sweep_settings *settings = &given->settings;
    int index = shared->workers[worker].index;
    printf("FAILED: %s\n  %s\n  repeat: %s %s --device %s --precision %s --seed %llu --first %d "
           "--count 1%s\n",
           shared->workers[worker].test.description, cause, given->program, given->kind,
           settings->device, wh_precision_name(settings->precision), given->seed, index,
           settings->launch_only ? " --launch-only" : "");
    fflush(stdout);
    shared->failed++;
}

static whet_status run_case(const command *given, progress *shared, int worker, whet_device *device)
{
    int index = shared->workers[worker].index;
    sweep_case *test = &shared->workers[worker].test;
    *test = (sweep_case){&given->settings, device,
                         .key = wh_mix(wh_hash_text(given->seed, given->kind), (uint64_t)index)};
    int fallbacks_before = fallback_count();
    double start = wh_seconds();
    alarm(CASE_SECONDS);
    whet_status status = given->run_case(test);
    alarm(0);
    if (given->verbose)
        printf("%d, %.1f s: %s\n", index, wh_seconds() - start, test->description);
    fflush(stdout);
    for (int i = 0; i < MAX_ALGORITHMS; i++)
        shared->launches[i] += test->launches[i];
    shared->overflowed += test->overflowed;
    if (status != WHET_OK)
        report_failure(given, shared, worker, whet_last_error());
    else if (fallback_count() > fallbacks_before)
        report_failure(given, shared, worker, "an algorithm fell back to the next");
    else
        shared->passed++;
    return status;
}

static bool is_over(const command *given, const progress *shared)
{
    return shared->next >= given->count ||
           (given->seconds && wh_seconds() - given->started >= given->seconds);
}

static int work(const command *given, progress *shared, int worker)
{
    whet_device_options options = test_device_options();
    whet_device *device;
    options.precision = given->settings.precision;
    options.threads = 3;
    whet_status status = whet_device_open(&device, given->settings.device, &options);
    if (status != WHET_OK) {
        bool skips = status == WHET_UNSUPPORTED && !getenv("WHET_REQUIRE_GPU");
        printf("%s: %s\n", skips ? "skipped" : "FAILED", whet_last_error());
        return skips ? EXIT_SKIPPED : EXIT_FAILURE;
    }
    const wh_backend *backend = device->backend;
    for (int i = 0; i < MAX_ALGORITHMS && backend->algorithm && backend->algorithm(i); i++)
        snprintf(shared->algorithms[i], sizeof shared->algorithms[i], "%s", backend->algorithm(i));
    /* A lost GPU stays lost, so its worker makes way for a new one. */
    while (status != WHET_DEVICE_LOST && !is_over(given, shared)) {
        int taken = shared->next++;
        if (taken >= given->count)
            break;
        shared->workers[worker].index = given->first + taken;
        status = run_case(given, shared, worker, device);
        shared->workers[worker].index = NO_CASE;
    }
    alarm(CASE_SECONDS);
    whet_device_free(device);
    return EXIT_SUCCESS;
}

static void start_worker(const command *given, progress *shared, int worker)
{
    shared->workers[worker].index = NO_CASE;
    pid_t process = fork();
    if (process == 0)
        exit(work(given, shared, worker));
    shared->workers[worker].process = process;
}

/* Waits for all workers, and replaces those that end early. Gives the exit status of any that
 * failed outside a case. */
static int supervise(const command *given, progress *shared)
{
    int outcome = EXIT_SUCCESS;
    int ending;
    for (pid_t process; (process = wait(&ending)) > 0;) {
        int worker = 0;
        while (shared->workers[worker].process != process)
            worker++;
        if (shared->workers[worker].index != NO_CASE)
            report_failure(given, shared, worker,
                           !WIFSIGNALED(ending)          ? "it ended its process"
                           : WTERMSIG(ending) == SIGALRM ? "it hung"
                                                         : strsignal(WTERMSIG(ending)));
        else if (WIFSIGNALED(ending))
            printf("FAILED: closing the device: %s\n", strsignal(WTERMSIG(ending)));
        if (shared->workers[worker].index == NO_CASE && ending != 0)
            outcome = WIFEXITED(ending) ? WEXITSTATUS(ending) : EXIT_FAILURE;
        if (outcome == EXIT_SUCCESS && !is_over(given, shared))
            start_worker(given, shared, worker);
    }
    return outcome;
}

static bool read_precision(const char *name, whet_precision *precision)
{
    for (*precision = WHET_PRECISION_AUTO; *precision <= WHET_PRECISION_BF16; ++*precision)
        if (strcmp(name, wh_precision_name(*precision)) == 0)
            return true;
    return false;
}

static bool read_option(command *given, int code)
{
    int *counts[] = {['f'] = &given->first,
                     ['c'] = &given->count,
                     ['t'] = &given->seconds,
                     ['j'] = &given->jobs};
    char *end;
    switch (code) {
    case 'd':
        given->settings.device = optarg;
        return true;
    case 'p':
        return read_precision(optarg, &given->settings.precision);
    case 'l':
        return given->settings.launch_only = true;
    case 'v':
        return given->verbose = true;
    case 's':
        given->seed = strtoull(optarg, &end, 10);
        return end != optarg && !*end;
    case '?':
        return false;
    default:
        *counts[code] = (int)strtol(optarg, &end, 10);
        return end != optarg && !*end && *counts[code] >= 0;
    }
}

static bool read_command(command *given, int argc, char **argv)
{
    static const struct option options[] = {
        {"device", required_argument, NULL, 'd'}, {"precision", required_argument, NULL, 'p'},
        {"seed", required_argument, NULL, 's'},   {"first", required_argument, NULL, 'f'},
        {"count", required_argument, NULL, 'c'},  {"seconds", required_argument, NULL, 't'},
        {"jobs", required_argument, NULL, 'j'},   {"launch-only", no_argument, NULL, 'l'},
        {"verbose", no_argument, NULL, 'v'},      {0}};
    *given = (command){argv[0], .settings.device = "cpu", .count = 100,
                       .jobs = wh_available_cores(), .started = wh_seconds()};
    for (int code; (code = getopt_long(argc, argv, "", options, NULL)) != -1;)
        if (!read_option(given, code))
            return false;
    given->kind = optind == argc - 1 ? argv[optind] : "";
    given->run_case = strcmp(given->kind, "models") == 0         ? sweep_model
                      : strcmp(given->kind, "convolutions") == 0 ? sweep_convolution
                                                                 : NULL;
    return given->run_case != NULL;
}

static void summarise(const command *given, const progress *shared)
{
    printf("%d %s passed and %d failed on %s, with seed %llu, in %.0f s\n", shared->passed,
           given->kind, shared->failed, given->settings.device, given->seed,
           wh_seconds() - given->started);
    if (shared->overflowed)
        printf("  %d overflowed fp16, which the check named, and ran in bf16\n",
               shared->overflowed);
    for (int i = 0; i < MAX_ALGORITHMS; i++)
        if (shared->launches[i])
            printf("  %d launches compared: %s\n", shared->launches[i], shared->algorithms[i]);
}

int main(int argc, char **argv)
{
    command given;
    if (!read_command(&given, argc, argv)) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    progress *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return EXIT_FAILURE;
    for (int i = 0; i < WH_MIN(WH_MIN(given.jobs, given.count), MAX_JOBS); i++)
        start_worker(&given, shared, i);
    int outcome = supervise(&given, shared);
    if (outcome != EXIT_SUCCESS)
        return outcome;
    summarise(&given, shared);
    return shared->failed || !shared->passed ? EXIT_FAILURE : EXIT_SUCCESS;
}
