/* `whet predict --csv`: a header, and a row for each image or box, quoted as RFC 4180 says. */
#include "../terminal.h"
#include "predict.h"

#include <string.h>
#include <unistd.h>

/* Above this score, an image has one of several labels, as in `whet eval`. */
static const float label_threshold = 0.5F;

/* A spreadsheet runs such a cell as a formula, quoted or not. Some trim spaces first. */
static bool looks_like_formula(const char *text)
{
    text += strspn(text, " \n");
    return *text && strchr("=+-@\t\r", *text);
}

/* Where the decimal mark is a comma, spreadsheets split at semicolons. */
static bool needs_quotes(const char *text)
{
    return strpbrk(text, ",;\"\t\r\n") != NULL;
}

/* Tabs and line breaks are a name's own, and a CSV file can hold them. A terminal cannot. */
static void print_escaped(const char *text)
{
    while (*text) {
        if (*text == '"')
            putchar('"');
        if (strchr("\t\r\n", *text) && !isatty(STDOUT_FILENO))
            putchar(*text++);
        else
            text = print_character(text);
    }
}

/* The prefix is whet's own text. */
static void print_cell(const char *prefix, const char *text)
{
    const char *quote = needs_quotes(text) ? "\"" : "";
    printf("%s%s", quote, !*prefix && looks_like_formula(text) ? "'" : prefix);
    print_escaped(text);
    fputs(quote, stdout);
}

static void print_next_cell(const char *prefix, const char *text)
{
    putchar(',');
    print_cell(prefix, text);
}

/* Where an image has many classes at once, each has its column, unless --top asks for a ranking. */
static bool has_class_columns(const job *work)
{
    return (model_traits(work)->multi_label || model_traits(work)->draw) && !work->given.top;
}

static void print_class_headings(const job *work)
{
    const char *measure = model_traits(work)->draw ? "share_" : "score_";
    if (model_traits(work)->boxes) {
        fputs(",label,score,x0,y0,x1,y1", stdout);
        return;
    }
    if (model_traits(work)->verdicts) {
        fputs(",score,anomalous", stdout);
        return;
    }
    if (model_traits(work)->numbers) {
        for (size_t i = 0; i < whet_model_class_count(work->model); i++)
            print_next_cell("", whet_model_class_name(work->model, i));
        return;
    }
    if (work->given.output && !work->given.explain)
        fputs(",mask,overlay", stdout);
    if (model_traits(work)->multi_label)
        fputs(",labels", stdout);
    if (has_class_columns(work)) {
        for (size_t i = 0; i < whet_model_class_count(work->model); i++)
            print_next_cell(measure, whet_model_class_name(work->model, i));
        return;
    }
    fputs(",label,score", stdout);
    for (size_t place = 2; place <= ranking_length(work); place++)
        printf(",label_%zu,score_%zu", place, place);
}

int print_csv_header(const job *work, const whet_result *result)
{
    whet_tensor embedding = {0};
    if (work->given.embed)
        TRY(whet_result_get(result, "embedding", &embedding));
    fputs("file", stdout);
    for (int64_t i = 0; i < embedding.shape[1]; i++)
        printf(",embedding_%lld", (long long)i);
    if (!work->given.embed)
        print_class_headings(work);
    if (!work->given.embed && has_novelty(result))
        fputs(",novelty,unknown", stdout);
    if (work->given.explain)
        fputs(",picture", stdout);
    putchar('\n');
    return EXIT_DONE;
}

/* With ';' between them, as a data set's list has them. */
static void print_labels(const job *work, const float *scores)
{
    bool is_first = true;
    fputs(",\"", stdout);
    for (size_t i = 0; i < whet_model_class_count(work->model); i++) {
        if (scores[i] <= label_threshold)
            continue;
        const char *name = whet_model_class_name(work->model, i);
        fputs(!is_first ? ";" : looks_like_formula(name) ? "'" : "", stdout);
        print_escaped(name);
        is_first = false;
    }
    putchar('"');
}

static void print_numbers(const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        printf(",%.7g", values[i]);
}

/* A mask may hold fewer classes than the header has room for. */
static void print_places(const job *work, const json_t *top)
{
    for (size_t place = 0; place < ranking_length(work); place++) {
        const json_t *row = json_array_get(top, place);
        print_next_cell("", text_in(row, "label"));
        putchar(',');
        if (row)
            printf("%.7g", number_in(row, "score"));
    }
}

void print_csv_classes(const job *work, const char *path, const json_t *top, const float *scores,
                       const char *mask, const char *overlay)
{
    print_cell("", path);
    if (mask) {
        print_next_cell("", mask);
        print_next_cell("", overlay);
    }
    if (model_traits(work)->multi_label)
        print_labels(work, scores);
    if (has_class_columns(work))
        print_numbers(scores, whet_model_class_count(work->model));
    else
        print_places(work, top);
}

void end_csv_classes(const json_t *answer, const char *picture)
{
    if (json_object_get(answer, "unknown"))
        printf(",%.7g,%d", number_in(answer, "novelty"),
               json_is_true(json_object_get(answer, "unknown")));
    if (picture)
        print_next_cell("", picture);
    putchar('\n');
}

void print_csv_box(const char *path, const whet_detection *box)
{
    print_cell("", path);
    if (box) {
        print_next_cell("", box->label);
        print_numbers(&box->score, 1);
        print_numbers(box->box, COUNT(box->box));
    }
    puts(box ? "" : ",,,,,,");
}

void print_csv_numbers(const char *path, const float *values, size_t count)
{
    print_cell("", path);
    print_numbers(values, count);
    putchar('\n');
}
