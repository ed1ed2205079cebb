/* The commands that print one of the library's reports: check, bench, info and devices. */
#include "cli.h"
#include "terminal.h"

#include <errno.h>
#include <math.h>
#include <string.h>

enum { MAX_CHECKED_IMAGES = 64, CLASSES_SHOWN = 20 };

/* Prints the kept report as JSON, or through `print`. */
static void show(const job *work, void (*print)(const json_t *report))
{
    if (work->given.json)
        print_json(json_incref(work->report));
    else
        print(work->report);
}

/* Names come from the model's file, so they may hold anything. */
static void end_line_with(const json_t *object, const char *key)
{
    print_plain(text_in(object, key));
    putchar('\n');
}

static double error_in(const json_t *object, const char *key)
{
    return isnan(number_in(object, key)) ? INFINITY : number_in(object, key);
}

static void print_check(const json_t *report)
{
    size_t index;
    const json_t *row;
    json_array_foreach (json_object_get(report, "failures"), index, row) {
        printf("error %.2e, limit %.1e: ", error_in(row, "error"), number_in(row, "limit"));
        end_line_with(row, "node");
    }
    printf("%s: %.0f of %.0f comparisons of %s (%s) with %s are within their limits\n",
           json_is_true(json_object_get(report, "ok")) ? "ok" : "FAILED",
           number_in(report, "checked") - number_in(report, "failed"), number_in(report, "checked"),
           text_in(report, "device"), text_in(report, "precision"), text_in(report, "against"));
    const char *name;
    const char *separator = "algorithms: ";
    json_object_foreach (json_object_get(report, "algorithms"), name, row) {
        printf("%s%s (%lld)", separator, name, json_integer_value(row));
        separator = ", ";
    }
    if (json_object_size(json_object_get(report, "algorithms")))
        putchar('\n');
    printf("worst: error %.2e, limit %.1e: ", error_in(report, "worst_error"),
           number_in(report, "worst_limit"));
    end_line_with(report, "worst_node");
}

static int run_check(job *work, whet_device **against, whet_image **owned)
{
    const arguments *given = &work->given;
    whet_image images[MAX_CHECKED_IMAGES];
    whet_check_options options;
    whet_check_options_init(&options, sizeof options);
    options.train = given->train;
    options.batch_size = given->batch ? given->batch : options.batch_size;
    options.seed = given->seed;
    options.trainer = &given->trainer;
    for (int i = 1; i < given->operand_count; i++) {
        TRY(whet_image_load_unchanged(&owned[i - 1], given->operands[i]));
        images[options.image_count++] = *owned[i - 1];
        options.images = images;
    }
    if (given->against) {
        whet_device_options plain = device_options(given);
        plain.precision = WHET_PRECISION_F32;
        plain.layout = WHET_LAYOUT_AUTO;
        TRY(whet_device_open(against, given->against, &plain));
    }
    char *text;
    TRY(whet_check(&text, work->model, work->device, *against, &options));
    TRY_EXIT(keep_report(work, text));
    show(work, print_check);
    return json_is_true(json_object_get(work->report, "ok")) ? EXIT_DONE : EXIT_FAILED;
}

int command_check(job *work)
{
    if (work->given.operand_count - 1 > MAX_CHECKED_IMAGES)
        return usage_error("check takes at most %d images, as one batch", MAX_CHECKED_IMAGES);
    if (work->given.trainer.freeze && !work->given.train)
        return usage_error("--freeze goes only with --train");
    TRY_EXIT(open_device(work));
    TRY_EXIT(open_model(work, false));
    whet_device *against = NULL;
    whet_image *owned[MAX_CHECKED_IMAGES] = {NULL};
    int status = run_check(work, &against, owned);
    for (size_t i = 0; i < COUNT(owned); i++)
        whet_image_free(owned[i]);
    whet_device_free(against);
    return status;
}

static void print_bench(const json_t *report)
{
    size_t index;
    const json_t *row;
    json_array_foreach (json_object_get(report, "kernels"), index, row) {
        printf("%9.3f ms %9.2f MB %4.0f%%  ", number_in(row, "ms"), number_in(row, "bytes") / 1e6,
               100 * number_in(row, "roofline"));
        end_line_with(row, "name");
    }
    if (json_object_get(report, "kernels"))
        printf("The shares are of the roofline, at %.0f GB/s and %.0f GFLOP/s. On it a step would "
               "take %.3f ms.\n",
               number_in(report, "bytes_per_s") / 1e9, number_in(report, "operations_per_s") / 1e9,
               number_in(report, "floor_ms"));
    printf(
        "%.3f ms a step of %.0f in %s%s, %.1f images/s, peak %.1f MiB, first step after %.2f s\n",
        number_in(report, "ms_per_step"), number_in(report, "batch"),
        json_is_true(json_object_get(report, "quantized")) ? "8 bits and " : "",
        text_in(report, "precision"), number_in(report, "images_per_s"),
        number_in(report, "peak_bytes") / (1 << 20), number_in(report, "first_step_s"));
}

static int move_trace(job *work)
{
    const char *path = work->given.trace ? work->given.trace : "whet-trace.json";
    json_t *trace = json_pack("{sO}", "traceEvents", json_object_get(work->report, "traceEvents"));
    int written = json_dump_file(trace, path, JSON_COMPACT | JSON_REAL_PRECISION(7));
    int status = written == 0 ? EXIT_DONE : failure("cannot write %s: %s", path, strerror(errno));
    if (status == EXIT_DONE)
        note("wrote %s, which Perfetto opens", path);
    json_decref(trace);
    json_object_del(work->report, "traceEvents");
    return status;
}

int command_bench(job *work)
{
    const arguments *given = &work->given;
    TRY_EXIT(open_device(work));
    TRY_EXIT(open_model(work, false));
    whet_bench_options options;
    whet_bench_options_init(&options, sizeof options);
    options.train = given->train;
    options.profile = given->profile || given->trace;
    options.sync_batch_norm = given->trainer.sync_batch_norm;
    options.batch_size = given->batch ? given->batch : options.batch_size;
    options.seconds = given->seconds >= 0 ? given->seconds : options.seconds;
    char *text;
    TRY(whet_bench(&text, work->model, work->device, &options));
    TRY_EXIT(keep_report(work, text));
    int status = options.profile ? move_trace(work) : EXIT_DONE;
    show(work, print_bench);
    return status;
}

/* Prints numbers with a separator between them, and returns how wide that was. */
static int print_numbers(const json_t *list, const char *separator)
{
    int width = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        width += printf("%s%g", i ? separator : "", json_number_value(json_array_get(list, i)));
    return width;
}

static void print_info(const json_t *report)
{
    size_t index;
    const json_t *row;
    printf("%-28s %-12s %-18s %10s\n", "layer", "operator", "output", "parameters");
    json_array_foreach (json_object_get(report, "layers"), index, row) {
        print_padded(text_in(row, "name"), 28);
        putchar(' ');
        print_padded(text_in(row, "op"), 12);
        putchar(' ');
        int width = print_numbers(json_object_get(row, "shape"), "x");
        printf("%*s %10.0f\n", width < 18 ? 18 - width : 0, "", number_in(row, "parameters"));
    }
    const json_t *input = json_object_get(report, "preprocessing");
    putchar('\n');
    print_plain(text_in(report, "architecture"));
    printf(": %.0f parameters, task %s\n", number_in(report, "parameters"),
           text_in(report, "task"));
    if (json_object_get(report, "novelty_threshold"))
        printf("unknown: a novelty over %.4f\n", number_in(report, "novelty_threshold"));
    printf("input: %.0fx%.0f %s, %s (%g), %s, mean ", number_in(input, "width"),
           number_in(input, "height"), text_in(input, "channels"), text_in(input, "fit"),
           number_in(input, "crop_fraction"), text_in(input, "filter"));
    print_numbers(json_object_get(input, "mean"), ",");
    printf(", std ");
    print_numbers(json_object_get(input, "std"), ",");
    if (json_object_get(input, "levels")) {
        printf(", levels ");
        print_numbers(json_object_get(input, "levels"), ",");
    }
    const json_t *classes = json_object_get(report, "classes");
    printf("\n%zu %s:", json_array_size(classes),
           strcmp(text_in(report, "task"), "regress") == 0 ? "values" : "classes");
    for (size_t i = 0; i < json_array_size(classes) && i < CLASSES_SHOWN; i++) {
        printf("%s", i ? "; " : " ");
        print_plain(json_string_value(json_array_get(classes, i)));
    }
    puts(json_array_size(classes) > CLASSES_SHOWN ? "; ... (--json lists all)" : "");
}

int command_info(job *work)
{
    char *text;
    TRY_EXIT(open_model(work, false));
    TRY(whet_model_describe(&text, work->model));
    TRY_EXIT(keep_report(work, text));
    show(work, print_info);
    return EXIT_DONE;
}

int command_devices(job *work)
{
    whet_device_options options = device_options(&work->given);
    char *text;
    TRY(whet_device_list(&text, &options));
    TRY_EXIT(keep_report(work, text));
    size_t index;
    json_t *row;
    json_array_foreach (work->report, index, row) {
        if (work->given.json)
            print_json(json_incref(row));
        else
            printf("%-7s %s\n", text_in(row, "name"), text_in(row, "description"));
    }
    return EXIT_DONE;
}
