/* LabelMe's layout: a JSON file of shapes for each image. Every shape becomes polygons. */
#include "data/layouts/classes.h"
#include "data/layouts/polygons/outlines.h"

/* LabelMe's own masks have lines this wide, and points this large. */
enum { STROKE = 10, CIRCLE_CORNERS = 128 };

typedef struct labelme_reader {
    wh_collection *all;
    wh_json_outline json; /* of the file that is being read */
} labelme_reader;

typedef struct file_stem {
    char text[NAME_MAX + 1];
} file_stem;

typedef whet_status (*shape_reader)(wh_collection *all, float *box, const float *points,
                                    size_t count);

static whet_status add_rectangle(wh_collection *all, float *box, const float *points, size_t count)
{
    for (size_t i = 0; i < count; i++)
        wh_grow_box(box, i, points[i]);
    float corners[] = {box[0], box[1], box[2], box[1], box[2], box[3], box[0], box[3]};
    return wh_collect_polygon(all, box, corners, WH_COUNT(corners));
}

static whet_status add_disc(wh_collection *all, float *box, const float *centre, double radius)
{
    float corners[2 * CIRCLE_CORNERS];
    for (size_t i = 0; i < CIRCLE_CORNERS; i++) {
        double angle = 2 * M_PI * (double)i / CIRCLE_CORNERS;
        corners[2 * i] = (float)(centre[0] + radius * cos(angle));
        corners[2 * i + 1] = (float)(centre[1] + radius * sin(angle));
    }
    return wh_collect_polygon(all, box, corners, WH_COUNT(corners));
}

/* Its centre, and a point on it. */
static whet_status add_circle(wh_collection *all, float *box, const float *points, size_t count)
{
    return add_disc(all, box, points,
                    hypotf(points[count - 2] - points[0], points[count - 1] - points[1]));
}

static whet_status add_points(wh_collection *all, float *box, const float *points, size_t count)
{
    for (size_t i = 0; i < count; i += 2)
        WH_TRY(add_disc(all, box, points + i, STROKE / 2.0));
    return WHET_OK;
}

static whet_status add_lines(wh_collection *all, float *box, const float *points, size_t count)
{
    for (const float *a = points, *b = a + 2; b < points + count; a = b, b += 2) {
        float length = fmaxf(hypotf(b[0] - a[0], b[1] - a[1]), 1e-6F);
        float x = (b[1] - a[1]) / length * STROKE / 2;
        float y = (a[0] - b[0]) / length * STROKE / 2;
        float corners[] = {a[0] + x, a[1] + y, b[0] + x, b[1] + y,
                           b[0] - x, b[1] - y, a[0] - x, a[1] - y};
        WH_TRY(wh_collect_polygon(all, box, corners, WH_COUNT(corners)));
    }
    return WHET_OK;
}

static const struct {
    const char *names;
    size_t least_points;
    shape_reader add;
} shape_types[] = {{"polygon oriented_rectangle rotation", 1, wh_collect_polygon},
                   {"rectangle", 2, add_rectangle},
                   {"circle", 2, add_circle},
                   {"line linestrip", 2, add_lines},
                   {"point points", 1, add_points}};

static whet_status read_points(labelme_reader *job, const wh_json_span *list)
{
    wh_collection *all = job->all;
    all->numbers.count = 0;
    for (wh_json_span point = {0}; list->start;) {
        size_t before = all->numbers.count;
        WH_TRY(wh_json_next(&job->json, list, &point));
        if (!point.start)
            break;
        WH_TRY(wh_read_coordinates(all, &job->json, &point));
        if (all->numbers.count != before + 2)
            return WH_FAIL(WHET_BAD_FILE, "a point must be two numbers, x and y");
    }
    return WHET_OK;
}

static whet_status add_shape(labelme_reader *job, const char *label, const char *type, size_t line)
{
    wh_collection *all = job->all;
    size_t row = 0;
    while (row < WH_COUNT(shape_types) && !wh_is_one_of(type, strlen(type), shape_types[row].names))
        row++;
    if (row == WH_COUNT(shape_types))
        return WH_FAIL(WHET_UNSUPPORTED,
                       "whet cannot read a shape of the type '%.40s'; draw it as a polygon", type);
    if (!label || !*label)
        return WH_FAIL(WHET_BAD_FILE, "a shape has no 'label'");
    if (all->numbers.count < 2 * shape_types[row].least_points)
        return WH_FAIL(WHET_BAD_FILE, "a %s has too few 'points'", type);
    wh_object object = {WH_NO_CORNERS, .kind = strcmp(label, "__ignore__") == 0
                                                   ? WHET_BOX_CROWD
                                                   : WHET_BOX_ORDINARY};
    WH_TRY(shape_types[row].add(all, object.box, all->numbers.items, all->numbers.count));
    all->outlined += shape_types[row].add != add_rectangle;
    WH_TRY(wh_class_named(&object.label, all->reading->dataset, all->reading->known, label));
    return wh_collect_box(all, all->images.count - 1, line, &object);
}

static whet_status read_shape(labelme_reader *job, const char *start)
{
    enum { LABEL, TYPE, POINTS, PARTS };
    static const char *const keys[PARTS] = {"label", "shape_type", "points"};
    wh_json_span parts[PARTS];
    json_t *texts[POINTS] = {NULL};
    WH_TRY(wh_json_members(&job->json, start, keys, PARTS, parts));
    WH_TRY(read_points(job, &parts[POINTS]));
    job->json.at = start;
    whet_status status = WHET_OK;
    for (int i = 0; status == WHET_OK && i < POINTS; i++)
        status = wh_json_read(&texts[i], &job->json, &parts[i]);
    const char *type = json_string_value(texts[TYPE]);
    if (status == WHET_OK)
        status = add_shape(job, json_string_value(texts[LABEL]), type ? type : "polygon",
                           wh_json_line(&job->json, start));
    for (int i = 0; i < POINTS; i++)
        json_decref(texts[i]);
    return status;
}

static file_stem stem_of(const char *path)
{
    file_stem stem;
    const char *name = wh_last_part(path);
    snprintf(stem.text, sizeof stem.text, "%.*s", (int)wh_stem_length(name), name);
    return stem;
}

/* The image has the file's own name, as the one written inside is often out of date. */
static whet_status locate(wh_collection *all, const char *written)
{
    wh_annotated_image *image = wh_last_image(all);
    file_stem stem = stem_of(image->file);
    const char *name = written && strrchr(written, '\\') ? strrchr(written, '\\') + 1
                       : written                         ? wh_last_part(written)
                                                         : "";
    bool agrees = *name && strcmp(stem_of(name).text, stem.text) == 0;
    whet_status status = wh_locate_image(all, image, image->file, agrees ? written : stem.text);
    return status == WHET_BAD_FILE && *name
               ? wh_locate_image(all, image, image->file, agrees ? stem.text : written)
               : status;
}

/* "imageData" may hold the whole image, and is passed over. */
static whet_status read_parts(labelme_reader *job)
{
    enum { WIDTH, HEIGHT, PATH, SHAPES, PARTS };
    static const char *const keys[PARTS] = {"imageWidth", "imageHeight", "imagePath", "shapes"};
    wh_json_span parts[PARTS];
    WH_TRY(wh_json_members(&job->json, job->json.text, keys, PARTS, parts));
    if (!parts[SHAPES].start)
        return WH_FAIL(WHET_BAD_FILE, "it has no 'shapes', as LabelMe's files do");
    for (int i = WIDTH; i <= PATH; i++) {
        json_t *value;
        job->json.at = parts[i].start ? parts[i].start : job->json.text;
        WH_TRY(wh_json_read(&value, &job->json, &parts[i]));
        if (i != PATH)
            wh_last_image(job->all)->stated[i] = json_number_value(value);
        whet_status status = i == PATH ? locate(job->all, json_string_value(value)) : WHET_OK;
        json_decref(value);
        WH_TRY(status);
    }
    for (wh_json_span shape = {0};;) {
        WH_TRY(wh_json_next(&job->json, &parts[SHAPES], &shape));
        if (!shape.start)
            return WHET_OK;
        WH_TRY(read_shape(job, shape.start));
    }
}

/* Whole JSON without shapes is another program's. One that is cut short may be LabelMe's. */
static bool is_other_json(const char *text)
{
    size_t length = strlen(text);
    while (length && strchr(" \t\r\n", text[length - 1]))
        length--;
    return length && strchr("}]", text[length - 1]) && !strstr(text, "\"shapes\"");
}

static whet_status add_file(wh_collection *all, const char *path)
{
    wh_reading *reading = all->reading;
    char *text = NULL;
    whet_status status = wh_read_text(&text, path, reading->options->encoding);
    if (status == WHET_OK && is_other_json(text)) {
        free(text);
        return WHET_OK;
    }
    whet_status begun = wh_begin_image(all, path, wh_split_in_path(reading->dataset, path));
    labelme_reader job = {all, {.text = text, .at = text}};
    if (begun == WHET_OK && status == WHET_OK && (status = read_parts(&job)) != WHET_OK)
        status = WH_FAIL(status, "%s, line %zu: %s", path, wh_json_line(&job.json, job.json.at),
                         whet_last_error());
    free(text);
    WH_TRY(begun);
    WH_TRY(wh_mark_used(reading, path));
    return wh_end_image(all, wh_last_image(all), status);
}

static whet_status add_files(void *user, wh_folder *folder)
{
    wh_collection *all = user;
    for (size_t i = 0; i < folder->others.count; i++)
        if (wh_has_ending(folder->others.items[i], ".json") &&
            wh_is_asked_for(all->reading, folder->others.items[i]))
            WH_TRY(add_file(all, folder->others.items[i]));
    return WHET_OK;
}

/* `taken` has the split of each annotated image, by its path; and the names of the files that were
 * left out, without their endings, since those images do hold objects. */
static whet_status add_empty_images(wh_collection *all, const wh_folder *folder,
                                    const json_t *taken)
{
    const json_t *split = NULL;
    for (size_t i = 0; !split && i < folder->images.count; i++)
        split = json_object_get(taken, folder->images.items[i]);
    for (size_t i = 0; split && i < folder->images.count; i++) {
        const char *path = folder->images.items[i];
        if (json_object_get(taken, path) || json_object_get(taken, stem_of(path).text))
            continue;
        WH_TRY(wh_begin_image(all, NULL, (int)json_integer_value(split)));
        wh_last_image(all)->path = path;
    }
    return WHET_OK;
}

/* LabelMe writes no file for an image in which nothing was drawn. */
static whet_status add_neighbours(wh_collection *all, json_t *taken)
{
    for (size_t i = 0; i < all->images.count; i++) {
        const wh_annotated_image *image = &all->images.items[i];
        file_stem stem = stem_of(image->file);
        if (json_object_set_new_nocheck(taken, image->path ? image->path : stem.text,
                                        json_integer(image->split)) != 0)
            return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    }
    const wh_tree *tree = &all->reading->tree;
    for (size_t i = 0; i < tree->all.count; i++)
        WH_TRY(add_empty_images(all, tree->all.items[i], taken));
    return WHET_OK;
}

whet_status wh_read_labelme(wh_collection *all)
{
    wh_reading *reading = all->reading;
    bool is_open = !wh_is_task(reading->options->task);
    all->wants_outlines |= is_open;
    WH_TRY(wh_explore(&reading->tree, reading->tree.root, add_files, all));
    /* Rectangles alone are boxes. */
    all->wants_outlines &= !is_open || all->outlined > 0;
    json_t *taken = json_object();
    whet_status status = add_neighbours(all, taken);
    json_decref(taken);
    return status;
}
