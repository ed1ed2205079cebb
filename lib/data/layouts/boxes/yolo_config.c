/* data.yaml through libyaml, and plain lists of class names. */
#include "data/layouts/boxes/yolo_config.h"

#include "data/layouts/classes.h"

#include <yaml.h>

enum { MAX_CLASSES = 1 << 16, MAX_YAML_SIZE = 4 << 20, MAX_DEPTH = 32 };

static whet_status name_class(wh_yolo_config *config, wh_reading *reading, double number,
                              const char *name)
{
    if (number < 0 || number >= MAX_CLASSES || number != (int)number)
        return WH_FAIL(WHET_BAD_FILE, "a class's number must be a whole one from 0 to %d",
                       MAX_CLASSES - 1);
    while (config->classes.count <= (size_t)number)
        if (!WH_PUSH(config->classes, -1))
            return WHET_OUT_OF_MEMORY;
    int32_t *class = &config->classes.items[(size_t)number];
    if (*class >= 0)
        return WH_FAIL(WHET_BAD_FILE, "the class %d is named twice", (int)number);
    return wh_class_named(class, reading->dataset, reading->known, name);
}

typedef struct yaml_reader {
    wh_yolo_config *config;
    wh_reading *reading;
    int depth;
    size_t items;       /* so far at the top: keys and values take turns */
    char key[16];       /* the last at the top */
    bool in_mapping;    /* its value is one */
    size_t inner_items; /* so far in that value */
    double number;      /* the last key in that value */
} yaml_reader;

static whet_status take_name(yaml_reader *job, const char *text)
{
    if (job->depth != 2)
        return WH_FAIL(WHET_BAD_FILE, "'names' must list the classes, as in [cat, dog]");
    if (!job->in_mapping)
        return name_class(job->config, job->reading, (double)job->inner_items, text);
    if (job->inner_items % 2)
        return name_class(job->config, job->reading, job->number, text);
    const char *end = wh_read_number(&job->number, text);
    return end && !*end
               ? WHET_OK
               : WH_FAIL(WHET_BAD_FILE, "'%.40s' is not a class's number, as in 0: cat", text);
}

static whet_status take_value(yaml_reader *job, const char *text)
{
    wh_yolo_config *config = job->config;
    int split = wh_usual_split(job->key, strlen(job->key));
    config->has_keypoints |= strcmp(job->key, "kpt_shape") == 0;
    if (strcmp(job->key, "names") == 0)
        return take_name(job, text);
    if ((split == WH_NO_SPLIT && strcmp(job->key, "path") != 0) || !*text ||
        wh_is_one_of(text, strlen(text), "null none ~"))
        return WHET_OK;
    char *kept = wh_pool_text(&job->reading->dataset->pool, text);
    for (char *slash = kept; slash && (slash = strchr(slash, '\\'));)
        *slash = '/';
    if (split == WH_NO_SPLIT)
        config->base = kept;
    return kept && (split == WH_NO_SPLIT || WH_PUSH(config->places[split], kept))
               ? WHET_OK
               : WHET_OUT_OF_MEMORY;
}

static whet_status take_event(yaml_reader *job, const yaml_event_t *event)
{
    bool is_mapping = event->type == YAML_MAPPING_START_EVENT;
    if (is_mapping || event->type == YAML_SEQUENCE_START_EVENT) {
        if (++job->depth == 2) {
            job->in_mapping = is_mapping;
            job->inner_items = 0;
        }
        return job->depth <= MAX_DEPTH
                   ? WHET_OK
                   : WH_FAIL(WHET_BAD_FILE, "the YAML is over %d levels deep", MAX_DEPTH);
    }
    if (event->type == YAML_MAPPING_END_EVENT || event->type == YAML_SEQUENCE_END_EVENT)
        job->depth--;
    else if (event->type == YAML_SCALAR_EVENT && job->depth == 1 && job->items % 2 == 0)
        snprintf(job->key, sizeof job->key, "%s", (const char *)event->data.scalar.value);
    else if (event->type == YAML_SCALAR_EVENT)
        WH_TRY(take_value(job, (const char *)event->data.scalar.value));
    else if (event->type != YAML_ALIAS_EVENT)
        return WHET_OK;
    job->items += job->depth == 1;
    job->inner_items += job->depth == 2;
    return WHET_OK;
}

static whet_status take_events(yaml_reader *job, yaml_parser_t *parser)
{
    for (bool ended = false; !ended;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event))
            return parser->error == YAML_MEMORY_ERROR
                       ? WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory")
                       : WH_FAIL(WHET_BAD_FILE, "%s, line %zu: the YAML is not valid: %s",
                                 job->config->path, parser->problem_mark.line + 1, parser->problem);
        whet_status status = take_event(job, &event);
        size_t line = event.start_mark.line + 1;
        ended = event.type == YAML_DOCUMENT_END_EVENT || event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
        if (status != WHET_OK)
            return WH_FAIL(status, "%s, line %zu: %s", job->config->path, line, whet_last_error());
    }
    return job->config->classes.count
               ? WHET_OK
               : WH_FAIL(WHET_BAD_FILE, "%s has no 'names' of classes", job->config->path);
}

whet_status wh_read_data_yaml(wh_yolo_config *config, wh_reading *reading, const char *path)
{
    char *text;
    yaml_parser_t parser;
    config->path = path;
    WH_TRY(wh_read_text(&text, path, reading->options->encoding));
    whet_status status = WHET_OK;
    if (strlen(text) > MAX_YAML_SIZE) {
        status = WH_FAIL(WHET_BAD_FILE, "%s is over the limit of %d bytes", path, MAX_YAML_SIZE);
    } else if (!yaml_parser_initialize(&parser)) {
        status = WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    } else {
        yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
        status = take_events(&(yaml_reader){.config = config, .reading = reading}, &parser);
        yaml_parser_delete(&parser);
    }
    free(text);
    return status == WHET_OK ? wh_mark_used(reading, path) : status;
}

whet_status wh_read_class_lines(wh_yolo_config *config, wh_reading *reading, const char *path)
{
    char *text;
    config->path = path;
    WH_TRY(wh_read_text(&text, path, reading->options->encoding));
    whet_status status = wh_mark_used(reading, path);
    char *rest = text;
    for (char *name; status == WHET_OK && (name = wh_next_line(&rest));)
        if (*name)
            status = wh_in_context(name_class(config, reading, (double)config->classes.count, name),
                                   path);
    free(text);
    return status;
}

void wh_yolo_config_release(wh_yolo_config *config)
{
    free(config->classes.items);
    for (int split = 0; split < WH_SPLITS; split++)
        free(config->places[split].items);
}
