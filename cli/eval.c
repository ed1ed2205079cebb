/* The command eval: a model's metrics, its confusion matrix and the files that it gets wrong. */
#include "cli.h"

#include <math.h>

enum { MOST_CONFUSED = 24, MOST_MISTAKES = 100 };

static void print_figures(const json_t *object, const char *const *keys, size_t count, bool named)
{
    for (size_t i = 0; i < count; i++) {
        if (!json_object_get(object, keys[i]))
            continue;
        if (named)
            printf(isnan(number_in(object, keys[i])) ? "  %s -" : "  %s %.4f", keys[i],
                   number_in(object, keys[i]));
        else
            printf(isnan(number_in(object, keys[i])) ? "        -  " : "%9.4f  ",
                   number_in(object, keys[i]));
    }
}

static void print_metrics(const json_t *report)
{
    static const char *const totals[] = {"loss", "top1",  "top5",  "miou",  "pixel_accuracy",
                                         "map",  "map50", "map75", "auroc", "pixel_auroc"};
    static const char *const sizes[] = {"map_small", "map_medium", "map_large"};
    static const char *const columns[] = {"precision", "recall", "iou", "average_precision",
                                          "ap50"};
    const char *headings = json_object_get(report, "miou")    ? "      iou     pixels"
                           : json_object_get(report, "map50") ? "       ap       ap50    objects"
                           : json_object_get(report, "map")   ? "       ap     images"
                                                              : "   images";
    printf("%.0f images", number_in(report, "count"));
    print_figures(report, totals, COUNT(totals), true);
    if (json_object_get(report, "map50")) {
        fputs("\nby size:", stdout);
        print_figures(report, sizes, COUNT(sizes), true);
        printf("\nthe best F1 is %.4f, at the threshold %.4g", number_in(report, "f1"),
               number_in(report, "threshold"));
    }
    if (json_object_get(report, "auroc")) {
        print_figures(report, (const char *[]){"threshold"}, 1, true);
    } else if (json_object_get(report, "macro_f1")) {
        fputs("\nwith each class counting alike:", stdout);
        print_figures(report, (const char *[]){"balanced_accuracy", "macro_f1"}, 2, true);
    }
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

/* Errors are in the user's units, and so of any size. */
static void print_errors(const json_t *report)
{
    printf("%.0f images", number_in(report, "count"));
    print_figures(report, (const char *[]){"loss", "r2"}, 2, true);
    printf("  mae %.4g  rmse %.4g\n\n      mae       rmse         r2     images  value\n",
           number_in(report, "mae"), number_in(report, "rmse"));
    size_t index;
    const json_t *row;
    json_array_foreach (json_object_get(report, "classes"), index, row) {
        printf("%9.4g  %9.4g  ", number_in(row, "mae"), number_in(row, "rmse"));
        print_figures(row, (const char *[]){"r2"}, 1, false);
        printf("%9.0f  ", number_in(row, "count"));
        print_plain(text_in(row, "label"));
        putchar('\n');
    }
}

/* Names would make the columns too wide, so both they and the rows are numbered. */
static void print_confusion(const json_t *report)
{
    const json_t *matrix = json_object_get(report, "confusion");
    size_t count = json_array_size(matrix);
    if (count > MOST_CONFUSED)
        printf("\nconfusion: %zu classes are too many to show; --json gives the matrix\n", count);
    if (count == 0 || count > MOST_CONFUSED)
        return;
    const json_t *classes = json_object_get(report, "classes");
    int width = 2;
    for (size_t i = 0; i < count; i++)
        width = (int)fmax(
            width, snprintf(NULL, 0, "%.0f", number_in(json_array_get(classes, i), "count")));
    puts("\nconfusion: a row for each true class, and a column for each predicted one");
    for (size_t column = 0; column < count; column++)
        printf(" %*s#%zu", width - (column >= 9 ? 2 : 1), "", column + 1);
    for (size_t row = 0; row < count; row++) {
        putchar('\n');
        for (size_t column = 0; column < count; column++)
            printf(" %*.0f", width + 1,
                   json_number_value(json_array_get(json_array_get(matrix, row), column)));
        printf("  #%zu ", row + 1);
        print_plain(text_in(json_array_get(classes, row), "label"));
    }
    putchar('\n');
}

static void print_names(const char *before, const json_t *names)
{
    fputs(before, stdout);
    for (size_t i = 0; i < json_array_size(names); i++) {
        fputs(i ? ", " : "", stdout);
        print_plain(json_string_value(json_array_get(names, i)));
    }
    fputs(json_array_size(names) ? "" : "none", stdout);
}

static void print_mistakes(const json_t *report)
{
    const json_t *mistakes = json_object_get(report, "mistakes");
    size_t count = json_array_size(mistakes);
    if (count && json_object_get(json_array_get(mistakes, 0), "true") &&
        !json_object_get(report, "mae"))
        printf("\n%zu wrong, from the worst on:\n", count);
    else if (count)
        puts("\nthe worst images:");
    for (size_t i = 0; i < count && i < MOST_MISTAKES; i++) {
        const json_t *mistake = json_array_get(mistakes, i);
        print_plain(text_in(mistake, "file"));
        if (json_object_get(mistake, "offset"))
            printf(" at byte %.0f", number_in(mistake, "offset"));
        if (json_object_get(mistake, "errors"))
            printf(": %.0f missed or false", number_in(mistake, "errors"));
        if (json_object_get(mistake, "true")) {
            print_names(": ", json_object_get(mistake, "true"));
            print_names(", predicted as ", json_object_get(mistake, "predicted"));
        }
        putchar('\n');
    }
    if (count > MOST_MISTAKES)
        printf("and %zu more, which --json lists\n", count - MOST_MISTAKES);
}

/* The first of these that the data has. Without either, all its images count as training images. */
static whet_split usual_split(const whet_dataset *data)
{
    /* The validation images of anomalies are often all good. */
    if (traits_of(whet_dataset_task(data))->verdicts && whet_dataset_count(data, WHET_SPLIT_TEST))
        return WHET_SPLIT_TEST;
    return whet_dataset_count(data, WHET_SPLIT_VALIDATION) ? WHET_SPLIT_VALIDATION
           : whet_dataset_count(data, WHET_SPLIT_TEST)     ? WHET_SPLIT_TEST
                                                           : WHET_SPLIT_TRAIN;
}

int command_eval(job *work)
{
    const arguments *given = &work->given;
    TRY_EXIT(open_device(work));
    TRY_EXIT(open_model(work, false));
    /* A split that is asked for is the one that fine-tuning had. */
    TRY_EXIT(open_data(work, given->operands[1], given->split < 0 ? 0 : -1));
    whet_evaluate_options options;
    whet_evaluate_options_init(&options, sizeof options);
    options.split = given->split < 0 ? usual_split(work->data) : (whet_split)given->split;
    options.batch_size = given->batch;
    options.decoding = given->finetune.decoding;
    options.directory = given->output;
    options.progress = report_progress;
    options.progress_user = work;
    char *text;
    TRY(whet_evaluate(&text, work->model, work->data, work->device, &options));
    TRY_EXIT(keep_report(work, text));
    clear_progress();
    if (given->json) {
        print_json(json_incref(work->report));
    } else {
        (json_object_get(work->report, "mae") ? print_errors : print_metrics)(work->report);
        print_confusion(work->report);
        print_mistakes(work->report);
        fflush(stdout);
    }
    if (given->output)
        note("wrote report.html in %s", given->output);
    return EXIT_DONE;
}
