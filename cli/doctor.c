/* whet doctor. */
#include "cli.h"

static void print_device(const json_t *device)
{
    size_t index;
    const json_t *test;
    printf("%-7s %s\n", text_in(device, "name"), text_in(device, "description"));
    json_array_foreach (json_object_get(device, "tests"), index, test)
        printf("  %-4s %s  %s\n", text_in(test, "precision"), text_in(test, "layout"),
               json_is_true(json_object_get(test, "ok")) ? "ok" : "FAILED");
}

static void print_sentences(const json_t *list, const char *label)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        printf("%s: ", label);
        print_plain(json_string_value(json_array_get(list, i)));
        putchar('\n');
    }
}

static void print_report(const json_t *report)
{
    size_t index;
    const json_t *row;
    printf("whet %s on %.0f cores:", text_in(report, "version"), number_in(report, "cores"));
    json_array_foreach (json_object_get(report, "cpu_features"), index, row)
        printf(" %s", json_string_value(row));
    puts("\n");
    json_array_foreach (json_object_get(report, "libraries"), index, row)
        printf("%-22s %s\n", text_in(row, "name"),
               *text_in(row, "version") ? text_in(row, "version") : "not found");
    putchar('\n');
    json_array_foreach (json_object_get(report, "devices"), index, row)
        print_device(row);
    json_array_foreach (json_object_get(report, "peers"), index, row)
        printf("%s to %s, %s: %s\n", text_in(row, "from"), text_in(row, "to"),
               json_is_true(json_object_get(row, "direct")) ? "directly" : "through the host",
               json_is_true(json_object_get(row, "ok")) ? "ok" : "FAILED");
    putchar('\n');
    print_sentences(json_object_get(report, "notes"), "note");
    print_sentences(json_object_get(report, "problems"), "problem");
    if (json_is_true(json_object_get(report, "ok")))
        puts("No problem was found.");
}

int command_doctor(job *work)
{
    whet_device_options options = device_options(&work->given);
    char *text;
    TRY(whet_doctor(&text, &options));
    TRY_EXIT(keep_report(work, text));
    if (work->given.json)
        print_json(json_incref(work->report));
    else
        print_report(work->report);
    return json_is_true(json_object_get(work->report, "ok")) ? EXIT_DONE : EXIT_FAILED;
}
