/* The commands that read a data set: finetune and eval. */
#include "cli.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

static json_t *number_or_null(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

static void print_epoch(const whet_progress *progress, bool as_json)
{
    if (as_json) {
        print_json(json_pack("{si so so so sf}", "epoch", progress->epoch, "loss",
                             number_or_null(progress->loss), "top1", number_or_null(progress->top1),
                             "val_loss", number_or_null(progress->validation_loss), "images_per_s",
                             progress->images_per_s));
        return;
    }
    clear_progress();
    printf("epoch %2d/%d  loss %.4f", progress->epoch, progress->epochs, progress->loss);
    if (!isnan(progress->top1))
        printf("  val loss %.4f  top1 %.4f", progress->validation_loss, progress->top1);
    printf("  %.1f images/s\n", progress->images_per_s);
    fflush(stdout);
}

static bool on_progress(void *user, const whet_progress *progress)
{
    char label[40] = "validating";
    char detail[64];
    if (progress->stage == WHET_STAGE_EPOCH_END) {
        print_epoch(progress, ((const arguments *)user)->json);
        return true;
    }
    if (progress->stage == WHET_STAGE_TRAINING)
        snprintf(label, sizeof label, "epoch %d/%d", progress->epoch, progress->epochs);
    snprintf(detail, sizeof detail, "%.1f images/s", progress->images_per_s);
    show_progress(label, (double)progress->done, (double)progress->total, detail);
    return true;
}

static int open_data(job *work, bool all_for_validation)
{
    whet_dataset_options options;
    whet_dataset_options_init(&options, sizeof options);
    options.seed = work->given.seed;
    if (all_for_validation)
        options.validation_fraction = 1;
    return exit_for(whet_dataset_open(&work->data, work->given.operands[1], &options));
}

/* Finds out before training, not after it, whether the result can be saved. */
static int prepare_output(const arguments *given)
{
    static const char *const files[] = {"model.safetensors", "config.json"};
    for (size_t i = 0; i < COUNT(files) && !given->overwrite; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", given->output, files[i]);
        if (access(path, F_OK) == 0)
            return failure("%s already exists; choose another directory, or pass --overwrite",
                           path);
    }
    TRY_EXIT(make_directories(given->output));
    return access(given->output, W_OK) == 0
               ? EXIT_DONE
               : failure("cannot write in %s: %s", given->output, strerror(errno));
}

static whet_status finetune(whet_model **tuned, job *work)
{
    arguments *given = &work->given;
    whet_trainer_options trainer;
    whet_trainer_options_init(&trainer, sizeof trainer);
    trainer.optimizer = (whet_optimizer)given->optimizer;
    trainer.rate = given->rate;
    trainer.weight_decay = given->weight_decay;
    trainer.freeze = given->freeze;
    if (given->head_rate_factor >= 0)
        trainer.head_rate_factor = given->head_rate_factor;

    whet_finetune_options options;
    whet_finetune_options_init(&options, sizeof options);
    options.epochs = given->epochs ? given->epochs : options.epochs;
    options.batch_size = given->batch ? given->batch : options.batch_size;
    options.schedule = (whet_schedule)given->schedule;
    options.head = (whet_head)given->head;
    options.random_crop = !given->no_crop;
    options.random_flip = !given->no_flip;
    options.seed = given->seed;
    options.trainer = &trainer;
    options.progress = on_progress;
    options.progress_user = given;
    return whet_finetune(tuned, work->model, work->data, work->device, &options);
}

int command_finetune(job *work)
{
    const char *output = work->given.output;
    if (!output || !*output)
        return usage_error("finetune needs -o DIR, to save the model in");
    TRY_EXIT(open_device(work));
    TRY_EXIT(open_data(work, false));
    TRY_EXIT(open_model(work));
    TRY_EXIT(prepare_output(&work->given));
    whet_model *tuned;
    TRY(finetune(&tuned, work));
    whet_model_free(work->model);
    work->model = tuned;
    TRY(whet_model_save(tuned, output));
    note("saved the model in %s", output);
    return EXIT_DONE;
}

int command_eval(job *work)
{
    TRY_EXIT(open_device(work));
    TRY_EXIT(open_data(work, true));
    TRY_EXIT(open_model(work));
    whet_evaluate_options options;
    whet_evaluate_options_init(&options, sizeof options);
    options.batch_size = work->given.batch ? work->given.batch : options.batch_size;
    options.progress = on_progress;
    options.progress_user = &work->given;
    char *text;
    TRY(whet_evaluate(&text, work->model, work->data, work->device, &options));
    TRY_EXIT(keep_report(work, text));
    clear_progress();
    if (work->given.json) {
        print_json(json_incref(work->report));
        return EXIT_DONE;
    }
    const json_t *report = work->report;
    printf("%.0f images  loss %.4f  top1 %.4f  top5 %.4f\n\n  top1  images  class\n",
           number_in(report, "count"), number_in(report, "loss"), number_in(report, "top1"),
           number_in(report, "top5"));
    size_t index;
    const json_t *row;
    json_array_foreach (json_object_get(report, "classes"), index, row) {
        printf("%.4f  %6.0f  ", number_in(row, "top1"), number_in(row, "count"));
        print_plain(text_in(row, "label"));
        putchar('\n');
    }
    return EXIT_DONE;
}
