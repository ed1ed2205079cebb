/* report.html: one page, with no script and no other file, of a run's curves and its validation. */
#include "train/evaluation/report.h"

#include "core/json.h"
#include "core/os/file.h"
#include "train/evaluation/histogram.h"
#include "train/evaluation/html.h"
#include "train/evaluation/mistakes.h"
#include "train/evaluation/scatter.h"

#include <locale.h>
#include <math.h>

enum {
    WIDTH = 340,
    HEIGHT = 200,
    LEFT = 66,
    MARGIN = 26,
    MAX_ROWS = 1000,
    MAX_CONFUSED = 60,
    MAX_CURVES = 100
};

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>whet report</title>\n"
    "<meta name=\"viewport\" content=\"width=device-width\">\n<style>\n"
    "body{font:15px/1.4 "
    "system-ui,sans-serif;color:#222;background:#fff;max-width:1100px;margin:2em auto;padding:0 "
    "1em}\n"
    "svg{font-size:12px;margin-right:16px}table{border-collapse:collapse}\n"
    "td,th{padding:3px 10px;text-align:right;border-bottom:1px solid #ddd}\n"
    "th:first-child{text-align:left}tbody th{font-weight:normal}\n"
    ".wide{overflow-x:auto}.wide td{text-align:center;padding:3px 6px}\n"
    ".wide span{writing-mode:vertical-rl;transform:rotate(180deg);font-weight:normal}\n"
    "figure{display:inline-block;vertical-align:top;margin:0 12px 12px 0;font-size:13px}\n"
    "figcaption{width:0;min-width:100%;word-break:break-word}small{color:#666}\n"
    ".warnings{background:#fff4e5;border-left:4px solid #d95f02;padding:.6em 1em .6em 2em}\n"
    "pre{white-space:pre-wrap}dl{columns:16em}dl div{break-inside:avoid;overflow-wrap:anywhere}\n"
    "dt,dd{display:inline;margin:0}dt{color:#666}\n"
    "</style>\n";

static void draw_series(FILE *page, const json_t *history, const wh_metric *line, int index,
                        double low, double high)
{
    const char *colour = index ? "#d95f02" : "#1b6ca8";
    size_t count = json_array_size(history);
    fprintf(page, "<text x=\"%d\" y=\"14\" fill=\"%s\">%s</text>", LEFT + 110 * index, colour,
            line->title);
    fprintf(page,
            "<path fill=\"none\" stroke=\"%s\" stroke-width=\"%d\" stroke-linecap=\"round\" d=\"",
            colour, count > 1 ? 2 : 6);
    for (size_t i = 0, drawn = 0; i < count; i++) {
        double value = wh_json_get(json_array_get(history, i), line->key);
        if (!isnan(value))
            fprintf(page, "%c%.1f %.1fh0", drawn++ ? 'L' : 'M',
                    LEFT + (WIDTH - LEFT - 6) * (double)i / fmax((double)count - 1, 1),
                    HEIGHT - MARGIN - (HEIGHT - 2 * MARGIN) * fmax(value - low, 0) / (high - low));
    }
    fputs("\"/>", page);
}

static void draw_chart(FILE *page, const json_t *history, const wh_metric *lines, int count)
{
    double high = 0;
    for (size_t i = 0; i < json_array_size(history); i++)
        for (int j = 0; j < count; j++)
            high = fmax(high, wh_json_get(json_array_get(history, i), lines[j].key));
    if (high == 0)
        return;
    /* Four even steps of a round size. */
    double unit = pow(10, floor(log10(high / 4))) / 2;
    high = 4 * unit * ceil(high / 4 / unit - 1e-9);
    fprintf(page, "<svg width=\"%d\" height=\"%d\" role=\"img\" aria-label=\"%s\">", WIDTH, HEIGHT,
            lines[0].title);
    for (int i = 0; i <= 4; i++) {
        int y = HEIGHT - MARGIN - (HEIGHT - 2 * MARGIN) * i / 4;
        fprintf(page,
                "<path stroke=\"#ddd\" d=\"M%d %dH%d\"/><text x=\"%d\" y=\"%d\" "
                "text-anchor=\"end\">%.3g</text>",
                LEFT, y, WIDTH - 6, LEFT - 6, y + 4, high * i / 4);
    }
    fprintf(page,
            "<text x=\"%d\" y=\"%d\">epoch 1</text><text x=\"%d\" y=\"%d\" "
            "text-anchor=\"end\">%zu</text>",
            LEFT, HEIGHT - 8, WIDTH - 6, HEIGHT - 8, json_array_size(history));
    for (int i = 0; i < count; i++)
        draw_series(page, history, &lines[i], i, 0, high);
    fputs("</svg>\n", page);
}

/* Recall runs across and precision up, both from 0 to 1. */
static void draw_curve(FILE *page, const json_t *class)
{
    enum { SIDE = 160, EDGE = 36 };
    const json_t *curve = json_object_get(class, "curve");
    size_t count = json_array_size(curve);
    if (count < 2)
        return;
    fprintf(page,
            "<figure><svg width=\"%d\" height=\"%d\" role=\"img\" aria-label=\"precision against "
            "recall\">"
            "<g transform=\"translate(%d 6)\"><path fill=\"none\" stroke=\"#ddd\" d=\"M0 "
            "0H160V160H0ZM80 0V160M0 80H160\"/>"
            "<g text-anchor=\"middle\"><text x=\"-8\" y=\"6\">1</text><text x=\"-8\" "
            "y=\"174\">0</text><text x=\"160\" y=\"174\">1</text>"
            "<text x=\"80\" y=\"174\">recall</text><text transform=\"rotate(-90)\" x=\"-80\" "
            "y=\"-8\">precision</text></g>"
            "<path fill=\"none\" stroke=\"#1b6ca8\" stroke-width=\"2\" d=\"",
            SIDE + EDGE, SIDE + EDGE - 10, EDGE - 12);
    for (size_t i = 0; i < count; i++)
        fprintf(page, "%c%.1f %.1f", i ? 'L' : 'M', SIDE * (double)i / (double)(count - 1),
                SIDE * (1 - json_number_value(json_array_get(curve, i))));
    fputs("\"/>", page);
    if (!isnan(wh_json_get(class, "precision")))
        fprintf(page, "<circle r=\"4\" fill=\"#d95f02\" cx=\"%.1f\" cy=\"%.1f\"/>",
                SIDE * wh_json_get(class, "recall"), SIDE * (1 - wh_json_get(class, "precision")));
    fputs("</g></svg><figcaption>", page);
    wh_put_escaped(page, json_string_value(json_object_get(class, "label")));
    fprintf(page, ": AP50 %.3f</figcaption></figure>\n", wh_json_get(class, "ap50"));
}

static void put_cell(FILE *page, double figure)
{
    fprintf(page, isnan(figure) ? "<td>&ndash;" : "<td>%.3f", figure);
}

static void put_label(FILE *page, const json_t *classes, size_t index)
{
    wh_put_escaped(page,
                   json_string_value(json_object_get(json_array_get(classes, index), "label")));
}

static void write_classes(FILE *page, const json_t *classes, const wh_task_report *shown)
{
    const wh_metric columns[] = {
        {"precision", "Precision"}, {"recall", "Recall"}, shown->class_metric};
    int count = shown->class_metric.key ? 3 : 2;
    fprintf(page, "<h2>Classes</h2>\n<table><thead><tr><th>Class<th>%s", shown->counted);
    for (int i = 0; i < count; i++)
        fprintf(page, "<th>%s", columns[i].title);
    fputs("<tbody>\n", page);
    for (size_t row = 0; row < json_array_size(classes) && row < MAX_ROWS; row++) {
        fputs("<tr><th>", page);
        put_label(page, classes, row);
        fprintf(page, "<td>%.0f", wh_json_get(json_array_get(classes, row), "count"));
        for (int i = 0; i < count; i++)
            put_cell(page, wh_json_get(json_array_get(classes, row), columns[i].key));
        putc('\n', page);
    }
    fputs("</table>\n", page);
}

/* Errors are in the user's units, and so of any size. */
static void write_values(FILE *page, const json_t *values, const wh_task_report *shown)
{
    fprintf(page,
            "<h2>Values</h2>\n<table><thead><tr><th>Value<th>%s<th>Mean absolute error<th>Root "
            "mean squared error<th>%s<tbody>\n",
            shown->counted, shown->class_metric.title);
    for (size_t i = 0; i < json_array_size(values) && i < MAX_ROWS; i++) {
        const json_t *row = json_array_get(values, i);
        fputs("<tr><th>", page);
        put_label(page, values, i);
        fprintf(page, "<td>%.0f<td>%.4g<td>%.4g", wh_json_get(row, "count"),
                wh_json_get(row, "mae"), wh_json_get(row, "rmse"));
        put_cell(page, wh_json_get(row, shown->class_metric.key));
        putc('\n', page);
    }
    fputs("</table>\n", page);
}

/* For a task that has a threshold, and a curve for each class. */
static void write_curves(FILE *page, const json_t *metrics)
{
    static const wh_metric figures[] = {{"map", "AP"},
                                        {"map50", "AP50"},
                                        {"map75", "AP75"},
                                        {"map_small", "AP small"},
                                        {"map_medium", "AP medium"},
                                        {"map_large", "AP large"},
                                        {"threshold", "Best threshold"},
                                        {"f1", "F1"},
                                        {"precision", "Precision"},
                                        {"recall", "Recall"}};
    fputs("<h2>Precision against recall</h2>\n<table><tr>", page);
    for (size_t i = 0; i < WH_COUNT(figures); i++)
        fprintf(page, "<th>%s", figures[i].title);
    fputs("<tr>", page);
    for (size_t i = 0; i < WH_COUNT(figures); i++)
        put_cell(page, wh_json_get(metrics, figures[i].key));
    fputs("</table>\n<p>A box counts as right from an IoU of 0.5. The dot marks the best "
          "threshold.</p>\n",
          page);
    const json_t *classes = json_object_get(metrics, "classes");
    for (size_t i = 0; i < WH_MIN(json_array_size(classes), MAX_CURVES); i++)
        draw_curve(page, json_array_get(classes, i));
}

static void write_confusion(FILE *page, const json_t *matrix, const json_t *classes)
{
    size_t count = json_array_size(matrix);
    fputs("<h2>Confusion</h2>\n", page);
    if (count > MAX_CONFUSED) {
        fprintf(page,
                "<p>%zu classes are too many to show; <code>whet eval --json</code> gives the "
                "matrix.\n",
                count);
        return;
    }
    fputs("<p>A row per true class, a column per predicted one, shaded by its share of the "
          "row.\n<div class=\"wide\"><table><thead><tr><th>",
          page);
    for (size_t i = 0; i < count; i++) {
        fputs("<th><span>", page);
        put_label(page, classes, i);
        fputs("</span>", page);
    }
    fputs("<tbody>\n", page);
    for (size_t row = 0; row < count; row++) {
        fputs("<tr><th>", page);
        put_label(page, classes, row);
        for (size_t column = 0; column < count; column++) {
            double cell = json_number_value(json_array_get(json_array_get(matrix, row), column));
            double share = cell / fmax(wh_json_get(json_array_get(classes, row), "count"), 1);
            fprintf(page, "<td style=\"background:rgba(%s,%.2f)\">%.0f",
                    row == column ? "27,108,168" : "217,95,2", 0.6 * sqrt(share), cell);
        }
        putc('\n', page);
    }
    fputs("</table></div>\n", page);
}

static void write_heading(FILE *page, const wh_run_summary *run)
{
    const whet_model *model = run->model;
    wh_metric score = wh_task_of(model->task)->score;
    const json_t *metrics = run->evaluation->metrics;
    fprintf(page, "%s<h1>", head);
    wh_put_escaped(page, model->architecture ? model->architecture->name : "Your model");
    fprintf(page, ", %s</h1>\n", run->training_images ? "fine-tuned" : "evaluated");
    for (size_t i = 0; i < json_array_size(run->warnings); i++) {
        fputs(i ? "<li>Warning: " : "<ul class=\"warnings\">\n<li>Warning: ", page);
        wh_put_escaped(page, json_string_value(json_array_get(run->warnings, i)));
        fputs(i + 1 < json_array_size(run->warnings) ? ".\n" : ".\n</ul>\n", page);
    }
    fputs("<p>", page);
    if (run->history)
        fprintf(page,
                "%zu epochs on %zu images at %d&times;%d. The saved model is that of epoch %d.\n",
                json_array_size(run->history), run->training_images, model->preprocessing.width,
                model->preprocessing.height, run->saved_epoch);
    if (!metrics || (wh_finds_anomalies(model->task) && isnan(wh_json_get(metrics, score.key))))
        return;
    fprintf(page, "On %.0f %s images its %s is <b>%.4f</b>", wh_json_get(metrics, "count"),
            wh_split_title(run->evaluation->plan.split), score.title,
            wh_json_get(metrics, score.key));
    if (wh_task_of(model->task)->losses)
        fprintf(page, ", and its loss %.4f", wh_json_get(metrics, "loss"));
    fputs(".\n", page);
    const char *constant = wh_constant_answer(wh_task_of(model->task));
    fprintf(page, "%c%s scores %.4f.\n", constant[0] - 'a' + 'A', constant + 1,
            wh_json_get(metrics, "baseline"));
    if (model->novelty)
        fprintf(page, "An image whose novelty is over %.4f is reported as unknown.\n",
                wh_json_get(model->novelty, "threshold"));
}

static void write_method(FILE *page, const wh_run_summary *run)
{
    fputs("<h2>Data</h2>\n<pre>", page);
    for (size_t i = 0; i < json_array_size(run->understood); i++) {
        wh_put_escaped(page, json_string_value(json_array_get(run->understood, i)));
        putc('\n', page);
    }
    fputs("</pre>\n", page);
    if (!run->recipe)
        return;
    fputs("<h2>Recipe</h2>\n<dl>", page);
    const char *name;
    const json_t *value;
    json_object_foreach ((json_t *)run->recipe, name, value) {
        fprintf(page, "<div><dt>%s <dd>", name);
        wh_put_escaped(page, json_string_value(value));
        fputs("</div>\n", page);
    }
    fputs("</dl>\n", page);
}

static whet_status write_report(FILE *page, const wh_run_summary *run)
{
    const wh_task *task = wh_task_of(run->model->task);
    const json_t *metrics = run->evaluation->metrics;
    write_heading(page, run);
    if (run->history) {
        fputs("<h2>Curves</h2>\n", page);
        draw_chart(page, run->history,
                   (wh_metric[]){{"loss", "training loss"}, {"val_loss", "validation loss"}}, 2);
        draw_chart(page, run->history, &task->score, 1);
        if (strcmp(run->criterion.key, task->score.key) != 0 &&
            strcmp(run->criterion.key, "val_loss") != 0)
            draw_chart(page, run->history, &run->criterion, 1);
        draw_chart(page, run->history, &(wh_metric){"lr", "rate at each epoch's end"}, 1);
    }
    const json_t *classes = json_object_get(metrics, "classes");
    if (classes)
        (task->numbers ? write_values : write_classes)(page, classes, &task->report);
    if (metrics && task->report.point)
        wh_write_scatter_plots(page, &task->report, &run->evaluation->tally);
    wh_write_histogram(page, metrics);
    if (json_object_get(metrics, "map50"))
        write_curves(page, metrics);
    if (json_object_get(metrics, "confusion"))
        write_confusion(page, json_object_get(metrics, "confusion"), classes);
    if (metrics)
        WH_TRY(wh_write_mistakes(page, run->model, run->device, run->evaluation));
    write_method(page, run);
    return WHET_OK;
}

whet_status wh_save_report(const char *directory, const wh_run_summary *run)
{
    /* The host's locale may have decimal commas. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    locale_t hosts = uselocale(plain);
    char *path = wh_format("%s/report.html", directory);
    wh_output output = {0};
    whet_status status = path ? wh_output_open(&output, path) : WHET_OUT_OF_MEMORY;
    if (status == WHET_OK)
        status = write_report(output.stream, run);
    uselocale(hosts);
    freelocale(plain);
    free(path);
    return wh_output_close(&output, status);
}
