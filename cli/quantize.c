/* The command quantize. */
#include "cli.h"

#include <limits.h>
#include <unistd.h>

static int check_output(const arguments *given)
{
    static const char *const names[] = {"model.safetensors", "model.onnx"};
    if (!given->output || !*given->output)
        return usage_error("quantize needs -o DIR, to save the model in");
    char path[PATH_MAX + 32];
    for (size_t i = 0; i < COUNT(names); i++) {
        snprintf(path, sizeof path, "%s/%s", given->output, names[i]);
        TRY_EXIT(protect_model(given, path));
        if (!given->finetune.overwrite && access(path, F_OK) == 0)
            return failure("%s already holds a model; pass --overwrite to replace it",
                           given->output);
    }
    return EXIT_DONE;
}

static void print_report(const json_t *report)
{
    printf("%.0f of %.0f layers in 8 bits\n", number_in(report, "quantized_layers"),
           number_in(report, "layers"));
    if (json_object_get(report, "metric"))
        printf("%s %.4f before, %.4f after, on %.0f images of the split '%s'\n",
               text_in(report, "metric"), number_in(report, "before"), number_in(report, "after"),
               number_in(report, "count"), text_in(report, "split"));
    fflush(stdout);
}

int command_quantize(job *work)
{
    arguments *given = &work->given;
    TRY_EXIT(check_output(given));
    TRY_EXIT(open_device(work));
    TRY_EXIT(open_model(work, false));
    /* Images without labels are what an anomaly detector learns from, so they are read as that. */
    bool has_no_labels = !given->task && holds_only_images(given->operands[1]);
    if (has_no_labels)
        given->task = WHET_TASK_ANOMALY;
    TRY_EXIT(open_data(work, given->operands[1], has_no_labels ? 0 : -1));
    TRY_EXIT(make_directories(given->output));
    given->quantize.seed = given->seed;
    given->quantize.progress = report_progress;
    given->quantize.progress_user = work;
    whet_model *quantized;
    char *text;
    TRY(whet_quantize(&quantized, &text, work->model, work->data, work->device, &given->quantize));
    whet_model_free(work->model);
    work->model = quantized;
    TRY_EXIT(keep_report(work, text));
    clear_progress();
    TRY(whet_model_save(quantized, given->output));
    if (given->json)
        print_json(json_incref(work->report));
    else
        print_report(work->report);
    note("saved the model in %s", given->output);
    return EXIT_DONE;
}
