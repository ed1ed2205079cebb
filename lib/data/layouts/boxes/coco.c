/* COCO's JSON. Most of a file is polygons, which detection passes over without parsing. */
#include "data/layouts/classes.h"
#include "data/layouts/polygons/outlines.h"

enum { CATEGORIES, IMAGES, ANNOTATIONS, PARTS };
enum { IMAGE_ID, CATEGORY_ID, BBOX, AREA, IS_CROWD, IGNORE, SEGMENTATION, FIELDS };
enum { KEY_SIZE = 256 };

typedef struct coco_file {
    wh_collection *all;
    const char *path;
    int split;
    wh_json_outline outline;
    json_t *categories; /* by id: the class, or for a heading its name */
    json_t *images;     /* by id: the place in the collection */
} coco_file;

/* Some tools put numbers in quotes. NaN for anything else. */
static double number_of(const json_t *value)
{
    double number = json_is_number(value) ? json_number_value(value) : NAN;
    const char *end =
        json_is_string(value) ? wh_read_number(&number, json_string_value(value)) : "";
    return end && !*end ? number : NAN;
}

static bool is_set(const json_t *flag)
{
    return json_is_true(flag) || number_of(flag) == 1;
}

/* An id as text, in which 7, 7.0 and "7" agree. */
static whet_status key_of(char *key, const json_t *id, const char *name)
{
    if (json_is_integer(id))
        snprintf(key, KEY_SIZE, "%lld", (long long)json_integer_value(id));
    else if (json_is_real(id))
        snprintf(key, KEY_SIZE, "%.17g", json_real_value(id));
    else if (!json_is_string(id) ||
             snprintf(key, KEY_SIZE, "%s", json_string_value(id)) >= KEY_SIZE)
        return WH_FAIL(WHET_BAD_FILE, "'%s' is missing, or is not a number or a short text", name);
    return WHET_OK;
}

static whet_status remember(json_t *table, const json_t *entry, json_t *value, const char *what)
{
    char key[KEY_SIZE];
    whet_status status = key_of(key, json_object_get(entry, "id"), "id");
    if (status == WHET_OK && json_object_get(table, key))
        status = WH_FAIL(WHET_BAD_FILE, "two %s have the id %s", what, key);
    if (status == WHET_OK && json_object_set_nocheck(table, key, value) != 0)
        status = WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    json_decref(value);
    return status;
}

/* Roboflow's first category only heads the others. It becomes a class if a box has it after all. */
static bool is_heading(const json_t *categories, size_t index)
{
    const json_t *name = json_object_get(json_array_get(categories, index), "name");
    return index == 0 &&
           json_equal(name, json_object_get(json_array_get(categories, 1), "supercategory")) &&
           !json_equal(name, json_object_get(json_array_get(categories, 0), "supercategory"));
}

static whet_status add_categories(coco_file *file, const json_t *categories)
{
    wh_reading *reading = file->all->reading;
    if (!json_is_array(categories))
        return WH_FAIL(WHET_BAD_FILE, "'categories' is not a list");
    for (size_t i = 0; i < json_array_size(categories); i++) {
        const json_t *category = json_array_get(categories, i);
        const json_t *given = json_object_get(category, "name");
        char name[KEY_SIZE];
        int32_t class = 0;
        WH_TRY(wh_in_context(key_of(name, given, "name"), "a category"));
        if (!is_heading(categories, i))
            WH_TRY(wh_class_named(&class, reading->dataset, reading->known, name));
        WH_TRY(remember(file->categories, category,
                        is_heading(categories, i) ? json_string(name) : json_integer(class),
                        "categories"));
    }
    return WHET_OK;
}

/* Minified JSON is all on one line, so the byte is given too. */
static whet_status with_place(coco_file *file, whet_status status)
{
    const char *at = file->outline.at;
    return status == WHET_OK ? WHET_OK
                             : WH_FAIL(status, "%s, line %zu (byte %td): %s", file->path,
                                       wh_json_line(&file->outline, at), at - file->outline.text,
                                       whet_last_error());
}

static whet_status add_image(coco_file *file, const json_t *entry)
{
    wh_collection *all = file->all;
    const char *name = json_string_value(json_object_get(entry, "file_name"));
    /* LVIS gives only an address. */
    name = name ? name : json_string_value(json_object_get(entry, "coco_url"));
    if (!name)
        return with_place(file, WH_FAIL(WHET_BAD_FILE, "an image has no 'file_name'"));
    WH_TRY(with_place(file, remember(file->images, entry,
                                     json_integer((json_int_t)all->images.count), "images")));
    WH_TRY(wh_begin_image(all, file->path, file->split));
    wh_annotated_image *image = wh_last_image(all);
    image->stated[0] = fmax(number_of(json_object_get(entry, "width")), 0);
    image->stated[1] = fmax(number_of(json_object_get(entry, "height")), 0);
    return wh_end_image(all, image,
                        with_place(file, wh_locate_image(all, image, file->path, name)));
}

static whet_status read_corners(float *box, const json_t *bbox, const json_t *polygons)
{
    bool is_valid = json_array_size(bbox) == 4;
    for (size_t i = 0; is_valid && i < 4; i++) {
        double start = i < 2 ? 0 : number_of(json_array_get(bbox, i - 2));
        box[i] = (float)(start + number_of(json_array_get(bbox, i)));
    }
    for (size_t i = 0; i < json_array_size(polygons); i++) {
        const json_t *polygon = json_array_get(polygons, i);
        for (size_t j = 0; j < json_array_size(polygon); j++, is_valid = true)
            wh_grow_box(box, j, number_of(json_array_get(polygon, j)));
    }
    return is_valid && wh_all_finite(box, 4)
               ? WHET_OK
               : WH_FAIL(WHET_BAD_FILE,
                         "an annotation needs a 'bbox' of four numbers: x, y, width and height");
}

static whet_status look_up(const json_t **found, const json_t *table, const json_t *id,
                           const char *name)
{
    char key[KEY_SIZE];
    WH_TRY(key_of(key, id, name));
    *found = json_object_get(table, key);
    return *found ? WHET_OK
                  : WH_FAIL(WHET_BAD_FILE,
                            "an annotation has the %s %s, which the file does not list", name, key);
}

/* Other values stand for no segmentation: null, "", [] and [[]]. */
static bool holds_numbers(const wh_json_span *value)
{
    return value->start && strchr("[{", *value->start) &&
           value->start + strspn(value->start, "[]{}, \t\r\n") < value->end;
}

/* For segmentation, the outlines give the box. */
static whet_status read_extent(coco_file *file, float *box, json_t *const *fields,
                               const wh_json_span *segmentation)
{
    bool is_outlined = holds_numbers(segmentation);
    file->all->outlined += is_outlined;
    if (is_outlined && file->all->wants_outlines)
        return wh_read_segmentation(file->all, box, &file->outline, segmentation);
    whet_status status = read_corners(box, fields[BBOX], fields[SEGMENTATION]);
    return status == WHET_OK || !json_is_object(fields[SEGMENTATION])
               ? status
               : WH_FAIL(status, "%s; to learn its RLE, pass --task segment (in C, task)",
                         whet_last_error());
}

static whet_status add_box(coco_file *file, json_t *const *fields, const char *start,
                           const wh_json_span *segmentation)
{
    wh_reading *reading = file->all->reading;
    const json_t *image;
    const json_t *class;
    WH_TRY(look_up(&image, file->images, fields[IMAGE_ID], "image_id"));
    WH_TRY(look_up(&class, file->categories, fields[CATEGORY_ID], "category_id"));
    wh_object object = {WH_NO_CORNERS, (float)fmax(number_of(fields[AREA]), 0),
                        (int32_t)json_integer_value(class),
                        is_set(fields[IS_CROWD]) ? WHET_BOX_CROWD
                        : is_set(fields[IGNORE]) ? WHET_BOX_DIFFICULT
                                                 : WHET_BOX_ORDINARY};
    if (json_is_string(class))
        WH_TRY(wh_class_named(&object.label, reading->dataset, reading->known,
                              json_string_value(class)));
    WH_TRY(read_extent(file, object.box, fields, segmentation));
    return wh_collect_box(file->all, (size_t)json_integer_value(image),
                          wh_json_line(&file->outline, start), &object);
}

static whet_status add_annotation(coco_file *file, const wh_json_span *entry)
{
    static const char *const keys[FIELDS] = {"image_id", "category_id", "bbox",        "area",
                                             "iscrowd",  "ignore",      "segmentation"};
    wh_json_span spans[FIELDS];
    json_t *fields[FIELDS] = {NULL};
    whet_status status = wh_json_members(&file->outline, entry->start, keys, FIELDS, spans);
    for (int i = 0; status == WHET_OK && i < FIELDS; i++)
        if (i != SEGMENTATION || (!file->all->wants_outlines && json_array_size(fields[BBOX]) == 0))
            status = wh_json_read(&fields[i], &file->outline, &spans[i]);
    if (status == WHET_OK)
        status = add_box(file, fields, entry->start, &spans[SEGMENTATION]);
    for (int i = 0; i < FIELDS; i++)
        json_decref(fields[i]);
    return status;
}

static whet_status add_images(coco_file *file, const wh_json_span *images)
{
    for (wh_json_span entry = {0};;) {
        json_t *image;
        WH_TRY(with_place(file, wh_json_next(&file->outline, images, &entry)));
        if (!entry.start)
            return WHET_OK;
        WH_TRY(with_place(file, wh_json_read(&image, &file->outline, &entry)));
        whet_status status = add_image(file, image);
        json_decref(image);
        WH_TRY(status);
    }
}

static whet_status read_parts(coco_file *file)
{
    static const char *const keys[PARTS] = {"categories", "images", "annotations"};
    wh_json_outline *outline = &file->outline;
    wh_json_span parts[PARTS];
    wh_json_span entry = {0};
    WH_TRY(with_place(file, wh_json_members(outline, outline->text, keys, PARTS, parts)));
    if (parts[ANNOTATIONS].start)
        WH_TRY(with_place(file, wh_json_next(outline, &parts[ANNOTATIONS], &entry)));
    /* A competition's test file only lists images. */
    if (!entry.start && file->split == WHET_SPLIT_TEST)
        return WHET_OK;
    for (int i = 0; i < PARTS; i++)
        if (!parts[i].start)
            return WH_FAIL(WHET_BAD_FILE, "%s has no '%s', as COCO's files do", file->path,
                           keys[i]);
    json_t *categories;
    outline->at = parts[CATEGORIES].start;
    WH_TRY(with_place(file, wh_json_read(&categories, outline, &parts[CATEGORIES])));
    whet_status status = with_place(file, add_categories(file, categories));
    json_decref(categories);
    WH_TRY(status);
    WH_TRY(add_images(file, &parts[IMAGES]));
    for (outline->at = entry.start; entry.start;) {
        WH_TRY(with_place(file, add_annotation(file, &entry)));
        WH_TRY(with_place(file, wh_json_next(outline, &parts[ANNOTATIONS], &entry)));
    }
    WH_TRY(wh_mark_used(file->all->reading, file->path));
    whet_dataset *dataset = file->all->reading->dataset;
    return wh_note(dataset, "read %s", wh_short_path(dataset, file->path));
}

static whet_status read_file(wh_collection *all, const char *path, int split)
{
    char *text;
    WH_TRY(wh_read_text(&text, path, all->reading->options->encoding));
    coco_file file = {all, path, split, {.text = text, .at = text}, json_object(), json_object()};
    whet_status status = file.categories && file.images
                             ? read_parts(&file)
                             : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    json_decref(file.categories);
    json_decref(file.images);
    free(text);
    return status;
}

static int split_of(const wh_collection *all, const char *path)
{
    const char *name = wh_last_part(path);
    int split = wh_read_name(name, wh_stem_length(name)).split;
    return all->reading->file     ? WH_NO_SPLIT
           : split != WH_NO_SPLIT ? split
                                  : wh_split_in_path(all->reading->dataset, path);
}

/* COCO's own folder also holds files for its other tasks. A file for all images, or for both
 * training and validation, is not needed beside one for training. */
static int rank_of(const wh_collection *all, const char *path)
{
    const char *name = wh_last_part(path);
    if (wh_has_word(name, "captions keypoints panoptic stuff info"))
        return 0;
    return 1 + (split_of(all, path) != WH_NO_SPLIT) + !wh_has_word(name, "val");
}

whet_status wh_read_coco(wh_collection *all)
{
    all->reading->dataset->classes_are_listed = true;
    for (int split = 0; split < WH_SPLITS; split++) {
        int best = 0;
        for (int pass = 0; pass < 2; pass++) {
            for (size_t i = 0; i < all->files.count; i++) {
                const char *path = all->files.items[i];
                int own = split_of(all, path);
                if (WH_MAX(own, WHET_SPLIT_TRAIN) != split)
                    continue;
                best = WH_MAX(best, rank_of(all, path));
                if (pass && rank_of(all, path) == best)
                    WH_TRY(wh_end_file(all, own, read_file(all, path, own)));
            }
        }
    }
    return WHET_OK;
}
