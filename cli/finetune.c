/* The command finetune. */
#include "cli.h"

#include <limits.h>
#include <math.h>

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
    options->given = given->names;
    options->batch_size = given->batch;
    options->seed = given->seed;
    options->directory = given->output;
    options->trainer = &given->trainer;
    options->progress = report_progress;
    options->progress_user = work;
    return EXIT_DONE;
}

/* Only a run that resumes may replace the model that it is given, which is then its own. */
static int check_output(const arguments *given)
{
    static const char *const names[] = {"model.safetensors", "model.onnx",
                                        "checkpoint.safetensors"};
    if (!given->output || !*given->output)
        return usage_error("finetune needs -o DIR, to save the model in");
    for (size_t i = 0; i < COUNT(names) && !given->finetune.resume; i++) {
        char path[PATH_MAX + 32];
        snprintf(path, sizeof path, "%s/%s", given->output, names[i]);
        TRY_EXIT(protect_model(given, path));
    }
    return EXIT_DONE;
}

int command_finetune(job *work)
{
    int milestones[COUNT(work->given.milestones.items)];
    const char *data = work->given.operands[1];
    TRY_EXIT(check_output(&work->given));
    TRY_EXIT(complete_options(work, milestones));
    TRY_EXIT(open_device(work));
    if (!is_synthetic(data))
        TRY_EXIT(open_data(work, data, -1));
    TRY_EXIT(open_model(work, true));
    if (!work->data)
        TRY_EXIT(open_data(work, data, -1));
    whet_model *tuned;
    catch_signals();
    TRY(whet_finetune(&tuned, work->model, work->data, work->device, &work->given.finetune));
    whet_model_free(tuned);
    note("saved the model and report.html in %s", work->given.output);
    return EXIT_DONE;
}
