/* The commands that read a data set: finetune and eval. */
#include "cli.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SYNTHETIC_IMAGES = 256, SYNTHETIC_CLASSES = 10 };

static volatile sig_atomic_t interrupted;

static void on_signal(int number)
{
    interrupted = 1;
}

/* The first signal lets the step end and saves a checkpoint. A second ends the process. */
static void catch_signals(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static json_t *number_or_null(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

static const char *score_name(const job *work)
{
    return traits_of(whet_dataset_task(work->data))->score;
}

static void print_epoch(const job *work, const whet_progress *progress)
{
    double score = fmax(progress->top1, fmax(progress->map, progress->miou));
    if (work->given.json) {
        print_json(json_pack(
            "{si so so so so so}", "epoch", progress->epoch, "loss", number_or_null(progress->loss),
            score_name(work), number_or_null(score), "val_loss",
            number_or_null(progress->validation_loss), "images_per_s",
            number_or_null(progress->images_per_s), "lr", number_or_null(progress->rate)));
        return;
    }
    clear_progress();
    printf("epoch %2d/%d  loss %.4f", progress->epoch, progress->epochs, progress->loss);
    if (!isnan(score))
        printf("  val loss %.4f  %s %.4f", progress->validation_loss, score_name(work), score);
    if (!isnan(progress->images_per_s))
        printf("  %.1f images/s", progress->images_per_s);
    putchar('\n');
    fflush(stdout);
}

static bool on_progress(void *user, const whet_progress *progress)
{
    char label[40] = "validating";
    char detail[64];
    if (progress->stage == WHET_STAGE_EPOCH_END) {
        print_epoch(user, progress);
        return !interrupted;
    }
    if (progress->stage == WHET_STAGE_TRAINING)
        snprintf(label, sizeof label, "epoch %d/%d", progress->epoch, progress->epochs);
    double left = isnan(progress->seconds_left)
                      ? (double)(progress->total - progress->done) / progress->images_per_s
                      : progress->seconds_left;
    long seconds = lround(fmin(left, 1e9));
    snprintf(detail, sizeof detail, "%.1f images/s, %ld:%02ld:%02ld left", progress->images_per_s,
             seconds / 3600, seconds / 60 % 60, seconds % 60);
    show_progress(label, (double)progress->done, (double)progress->total, detail);
    return !interrupted;
}

static bool is_synthetic(const char *name)
{
    return (strcmp(name, "synthetic") == 0 || strncmp(name, "synthetic:", 10) == 0) &&
           access(name, F_OK) != 0;
}

/* The data suits the model's task, so the model must be open. */
static int open_synthetic_data(job *work)
{
    char *rest = work->given.operands[1] + strlen("synthetic");
    size_t count = *rest == ':' ? strtoul(rest + 1, &rest, 10) : SYNTHETIC_IMAGES;
    size_t classes = *rest == ',' ? strtoul(rest + 1, &rest, 10) : SYNTHETIC_CLASSES;
    if (*rest)
        return usage_error("'%s' is not of the form synthetic:IMAGES,CLASSES",
                           work->given.operands[1]);
    whet_task task = work->given.multi_label
                         ? WHET_TASK_MULTI_LABEL
                         : traits_of(whet_model_task(work->model))->synthetic_task;
    return exit_for(whet_dataset_synthetic(&work->data, task, count, classes, work->given.seed));
}

static int open_data(job *work, bool all_for_validation)
{
    whet_dataset_options options;
    whet_dataset_options_init(&options, sizeof options);
    options.seed = work->given.seed;
    options.ignore_label = work->given.ignore_label;
    options.multi_label =
        work->given.multi_label || traits_of(whet_model_task(work->model))->multi_label;
    if (all_for_validation)
        options.validation_fraction = 1;
    options.skip_bad = work->given.skip_bad;
    options.threads = work->given.threads;
    TRY(whet_dataset_open(&work->data, work->given.operands[1], &options));
    size_t skipped = 0;
    for (const char *reason; whet_device_rank(work->device) == 0 &&
                             (reason = whet_dataset_skipped(work->data, skipped));
         skipped++)
        failure("skipped: %s", reason);
    if (skipped > 0)
        failure("warning: left out %zu of %zu images", skipped,
                skipped + whet_dataset_count(work->data, WHET_SPLIT_TRAIN) +
                    whet_dataset_count(work->data, WHET_SPLIT_VALIDATION));
    return EXIT_DONE;
}

static int imply_schedule(arguments *given, int schedule, const char *option, const char *name)
{
    if (given->schedule >= 0 && given->schedule != schedule)
        return usage_error("%s goes only with --schedule %s", option, name);
    given->schedule = schedule;
    return EXIT_DONE;
}

static int complete_options(job *work, int *milestones)
{
    arguments *given = &work->given;
    whet_finetune_options *options = &given->finetune;
    for (size_t i = 0; i < given->milestones.count; i++) {
        milestones[i] = (int)fminf(given->milestones.items[i], 1e9F);
        if ((float)milestones[i] != given->milestones.items[i])
            return usage_error("--milestones takes whole numbers of epochs");
        options->milestones = milestones;
        options->milestone_count++;
    }
    if (options->milestones)
        TRY_EXIT(imply_schedule(given, WHET_SCHEDULE_STEP, "--milestones", "step"));
    if (given->gamma >= 0) {
        options->gamma = given->gamma;
        TRY_EXIT(imply_schedule(given, WHET_SCHEDULE_STEP, "--gamma", "step"));
    }
    if (given->power >= 0) {
        options->power = given->power;
        TRY_EXIT(imply_schedule(given, WHET_SCHEDULE_POLYNOMIAL, "--power", "poly"));
    }
    if (given->schedule >= 0)
        options->schedule = (whet_schedule)given->schedule;
    given->trainer.class_weights = given->class_weights.count ? given->class_weights.items : NULL;
    given->trainer.class_weight_count = given->class_weights.count;
    options->batch_size = given->batch;
    options->seed = given->seed;
    options->directory = given->output;
    options->trainer = &given->trainer;
    options->progress = on_progress;
    options->progress_user = work;
    return EXIT_DONE;
}

int command_finetune(job *work)
{
    int milestones[COUNT(work->given.milestones.items)];
    if (!work->given.output || !*work->given.output)
        return usage_error("finetune needs -o DIR, to save the model in");
    TRY_EXIT(complete_options(work, milestones));
    TRY_EXIT(open_device(work));
    if (!is_synthetic(work->given.operands[1]))
        TRY_EXIT(open_data(work, false));
    TRY_EXIT(open_model(work, true));
    if (!work->data)
        TRY_EXIT(open_synthetic_data(work));
    whet_model *tuned;
    catch_signals();
    TRY(whet_finetune(&tuned, work->model, work->data, work->device, &work->given.finetune));
    whet_model_free(tuned);
    note("saved the model and report.html in %s", work->given.output);
    return EXIT_DONE;
}

static void print_figures(const json_t *object, const char *const *keys, size_t count, bool named)
{
    for (size_t i = 0; i < count; i++) {
        if (!json_object_get(object, keys[i]))
            continue;
        if (named)
            printf("  %s %.4f", keys[i], number_in(object, keys[i]));
        else
            printf(isnan(number_in(object, keys[i])) ? "        -  " : "%9.4f  ",
                   number_in(object, keys[i]));
    }
}

static void print_metrics(const json_t *report)
{
    static const char *const totals[] = {"loss", "top1", "top5", "miou", "pixel_accuracy", "map"};
    static const char *const columns[] = {"precision", "recall", "iou", "average_precision"};
    const char *headings = json_object_get(report, "miou")  ? "      iou     pixels"
                           : json_object_get(report, "map") ? "       ap     images"
                                                            : "   images";
    printf("%.0f images", number_in(report, "count"));
    print_figures(report, totals, COUNT(totals), true);
    printf("\n\nprecision     recall  %s  class\n", headings);
    size_t index;
    const json_t *row;
    json_array_foreach (json_object_get(report, "classes"), index, row) {
        print_figures(row, columns, COUNT(columns), false);
        printf("%9.0f  ", number_in(row, "count"));
        print_plain(text_in(row, "label"));
        putchar('\n');
    }
}

int command_eval(job *work)
{
    TRY_EXIT(open_device(work));
    TRY_EXIT(open_model(work, false));
    TRY_EXIT(is_synthetic(work->given.operands[1]) ? open_synthetic_data(work)
                                                   : open_data(work, true));
    whet_evaluate_options options;
    whet_evaluate_options_init(&options, sizeof options);
    options.batch_size = work->given.batch;
    options.decoding = work->given.finetune.decoding;
    options.progress = on_progress;
    options.progress_user = work;
    char *text;
    TRY(whet_evaluate(&text, work->model, work->data, work->device, &options));
    TRY_EXIT(keep_report(work, text));
    clear_progress();
    if (work->given.json)
        print_json(json_incref(work->report));
    else
        print_metrics(work->report);
    return EXIT_DONE;
}
