/* What the parts of the whet command share. */
#ifndef WH_CLI_H
#define WH_CLI_H

#include <jansson.h>
#include <stdio.h>
#include <whet/whet.h>

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };
enum { MAX_RAW_INPUTS = 16 };

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(text, first) __attribute__((format(printf, text, first)))

/* A bit per command, for the options that each takes. */
enum {
    FINETUNE = 1 << 0,
    PREDICT = 1 << 1,
    EVAL = 1 << 2,
    RUN = 1 << 3,
    CHECK = 1 << 4,
    BENCH = 1 << 5,
    INFO = 1 << 6,
    DOWNLOAD = 1 << 7,
    DEVICES = 1 << 8,
    EXPORT = 1 << 9,
    DOCTOR = 1 << 10,
    DATA = 1 << 11,
    QUANTIZE = 1 << 12,
    ALL_COMMANDS = (1 << 13) - 1
};

typedef struct text_list {
    const char *items[MAX_RAW_INPUTS];
    size_t count;
} text_list;

typedef struct number_list {
    size_t count;
    float items[4096];
} number_list;

/* The command line. A number that was not given is 0, or negative where 0 has a meaning. */
typedef struct arguments {
    char **operands;
    int operand_count;
    const char *device;
    const char *against;
    const char *architecture;
    const char *head;
    const char *prefix;
    const char *output;
    const char *cache_directory;
    const char *trace;
    const char *encoding;
    const char *labels;
    text_list inputs;
    int task;                  /* a whet_task */
    int split;                 /* a whet_split, or negative */
    struct image_list *images; /* what the operands of predict name, while it runs */
    int precision;
    int layout;
    int fit;
    int schedule;
    double gamma; /* like the schedule and the power, negative unless it is given */
    double power;
    int threads;
    int reduce;
    int batch;
    int top;
    int lora;
    int ignore_label;
    int tile[2];
    int size[2]; /* width, height */
    uint64_t seed;
    double threshold;
    double seconds;
    double timeout;
    double mean[4]; /* three values, then 1 if they were given */
    double std[4];
    double levels[2]; /* both 0 unless they are given */
    bool bgr;
    bool deterministic;
    bool debug;
    bool always_tune;
    bool multi_label;
    bool skip_bad;
    bool embed;
    bool explain;
    bool csv;
    bool train;
    bool profile;
    bool json;
    bool quiet;
    bool verbose;
    bool help;

    /* These start at the library's defaults. */
    whet_finetune_options finetune;
    whet_trainer_options trainer;
    whet_quantize_options quantize;
    number_list milestones;
    number_list class_weights;
    char names[2048]; /* of the options that were given, with commas around each */
} arguments;

/* A command's arguments, and the handles that main frees after it. */
typedef struct job {
    arguments given;
    whet_model *model;
    whet_device *device;
    whet_dataset *data;
    whet_predictor *predictor;
    whet_predictor *explainer; /* only with --explain */
    json_t *report;
} job;

/* argv[0] is the command's name. Returns an exit status. */
int parse_arguments(arguments *given, unsigned command, int argc, char **argv);
void print_options(unsigned command);

/* In terminal.c. These print to stderr; the first two return their exit status. */
int usage_error(const char *format, ...) PRINTF(1, 2);
int failure(const char *format, ...) PRINTF(1, 2);
void note(const char *format, ...) PRINTF(1, 2);
void set_quiet(bool quiet);
void show_progress(const char *label, double done, double total, const char *detail);
void clear_progress(void);

/* Prints text from a file or a folder's name to stdout, with no control codes for the terminal. */
void print_plain(const char *text);

/* Prints one line to stdout, and releases the JSON. */
void print_json(json_t *json);

/* Any path as a JSON string. Where it is not UTF-8, its other bytes become '?'. */
json_t *json_path(const char *path);

#define TRY_EXIT(call) \
    do { \
        int exit_status = (call); \
        if (exit_status != EXIT_DONE) \
            return exit_status; \
    } while (0)

static inline int exit_for(whet_status status)
{
    if (status == WHET_OK)
        return EXIT_DONE;
    failure("%s", whet_last_error());
    return EXIT_FAILED;
}

#define TRY(call) TRY_EXIT(exit_for(call))

/* In devices.c. Closing passes an exit status on. */
whet_device_options device_options(const arguments *given);
int open_device(job *work);
int thread_count(const arguments *given);
/* Turns the device "auto" into the CPU, if that would be done with so many images before a GPU had
 * started. */
int prefer_cpu_if_brief(job *work, size_t images);
int close_device(job *work, int status);

/* In setup.c. */
/* For the task of the job's data, if `retask` is set. */
int open_model(job *work, bool retask);
/* Through links too. False if either is missing. */
bool is_same_file(const char *path, const char *other);
/* Refuses to write a file that the model is read from. */
int protect_model(const arguments *given, const char *path);
int make_directories(const char *path);

/* Frees the text of a report, and keeps it parsed in the job. */
int keep_report(job *work, char *text);

/* A report's fields: NaN and "" where they are missing. */
double number_in(const json_t *object, const char *key);
const char *text_in(const json_t *object, const char *key);

/* In data.c. `fraction` is the share to hold out for validation; negative for the usual one.
 * Synthetic data suits the model, which must then be open. */
bool is_synthetic(const char *name);
int open_data(job *work, const char *name, double fraction);

/* In progress.c: a whet_progress_callback for a job. It cancels once a caught signal has come. */
bool report_progress(void *work, const whet_progress *progress);
void catch_signals(void);

/* In hub/: downloads "OWNER/NAME[@REVISION]" unless it is cached. The caller frees `directory`. */
int fetch_from_hub(const char *name, char **directory);

/* In masks.c: writes one image's mask and overlay, and prints what it holds. */
int write_mask(const job *work, const whet_result *result, size_t sample, const char *path,
               const whet_image *image);
/* In boxes.c: likewise for a detector. */
int write_verdict(const job *work, const whet_result *result, size_t sample, const char *path,
                  const whet_image *image);
int write_boxes(const job *work, const whet_result *result, size_t sample, const char *path,
                const whet_image *image);
/* In images.c: whether it is a folder with neither folders nor labels in it. */
bool holds_only_images(const char *path);
/* In picture_names.c: names the pictures of `images`, and refuses two of one name. */
int check_picture_names(const arguments *given);

/* In tasks.c. */
typedef struct task_traits {
    whet_task synthetic_task; /* of the synthetic data that such a model gets */
    bool multi_label;         /* such a model reads any labels as --multi-label does */
    bool boxes;               /* it takes --threshold, and --csv gives a row to each box */
    bool numbers;             /* it predicts those, and reads any list as --task regress does */
    bool verdicts;            /* it finds anomalies, takes --threshold, and reads data as theirs */
    size_t predict_batch;     /* the default */
    /* Prints one image's result, and writes its pictures for -o. NULL where classes are ranked. */
    int (*draw)(const job *work, const whet_result *result, size_t sample, const char *path,
                const whet_image *image);
} task_traits;

const task_traits *traits_of(whet_task task);

int command_data(job *work);
int command_finetune(job *work);
int command_eval(job *work);
int command_predict(job *work);
int command_quantize(job *work);
int command_run(job *work);
int command_export(job *work);
int command_check(job *work);
int command_bench(job *work);
int command_info(job *work);
int command_download(job *work);
int command_devices(job *work);
int command_doctor(job *work);

#endif
