/* Data with boxes or polygons: recognises annotation tools' files by a look at their ends, and
 * hands over to their format's reader. Formats without one are refused by name, so that their
 * folders do not become classes. */
#include "data/layouts/boxes/samples.h"
#include "data/layouts/boxes/splits.h"
#include "data/layouts/polygons/polygons.h"

enum { PEEKED_BYTES = 1 << 16, FILES_PER_FOLDER = 8, MOST_JSON_FILES = 64 };

/* Lines of a class number and four or more shares of the image's sides. */
static bool is_yolo(const char *text)
{
    text += strspn(text, "\xef\xbb\xbf \r\n");
    size_t digits = strspn(text, "0123456789.");
    size_t length = strcspn(text, "\r\n");
    if (digits == 0 || strspn(text, "0123456789.,eE- \t") != length)
        return false;
    int shares = 0;
    for (size_t i = digits; i + 1 < length; i++)
        shares += strchr(" \t", text[i]) && strchr("01.", text[i + 1]);
    return shares >= 4 && strcspn(text, ".,") < length;
}

typedef struct format {
    const char *name;
    whet_status (*read)(wh_collection *all);
    const char *what;
    bool has_polygons;
} format;

/* Of several in one data set, the first is read. Those without a reader come last. */
enum { DATA_YAML, COCO, VOC, YOLO, LABELME, READERS };

static const format formats[READERS] = {{"YOLO", wh_read_yolo, "YOLO's boxes", true},
                                        {"COCO", wh_read_coco, "COCO's boxes", true},
                                        {"Pascal VOC", wh_read_voc, "Pascal VOC's boxes", false},
                                        {"YOLO", wh_read_yolo, "YOLO's boxes", true},
                                        {"LabelMe", wh_read_labelme, "LabelMe's shapes", true}};

typedef struct sign {
    const char *endings;
    const char *marks[2]; /* the file's start or end holds both */
    int format;
    const char *refused;
} sign;

static const sign signs[] = {
    {"yaml yml", {"names", ":"}, DATA_YAML, NULL},
    {"json", {"\"bbox\"", "\"images\""}, COCO, NULL},
    {"json", {"\"image_id\"", "\"categories\""}, COCO, NULL},
    {"json", {"\"images\"", "\"file_name\""}, COCO, NULL},
    {"json", {"\"shapes\"", "\"points\""}, LABELME, NULL},
    {"json", {"\"shape_attributes\"", ""}, READERS, "VIA's regions"},
    {"json", {"\"rectanglelabels\"", ""}, READERS, "Label Studio's own form of boxes"},
    {"json", {"\"polygonlabels\"", ""}, READERS, "Label Studio's own form of polygons"},
    {"json", {"\"coordinates\"", "\"annotations\""}, READERS, "Create ML's boxes"},
    {"json", {"\"bbox\"", ""}, READERS, "boxes of an unknown form"},
    {"xml", {"<box ", "xtl="}, READERS, "CVAT's own form of boxes"},
    {"xml", {"<polygon ", "<annotations"}, READERS, "CVAT's own form of polygons"},
    {"xml", {"<bndbox", ""}, VOC, NULL},
    {"xml", {"</annotation>", "<size>"}, VOC, NULL},
    {"txt", {NULL}, YOLO, NULL},
};

static bool has_ending(const char *path, const sign *kind)
{
    const char *dot = strrchr(path, '.');
    return dot && wh_is_one_of(dot + 1, strlen(dot + 1), kind->endings);
}

/* Zeros are dropped, so that the marks show in UTF-16 too. */
static whet_status peek(char *text, const char *path)
{
    wh_input input;
    size_t start = 0;
    size_t end = 0;
    whet_status status = wh_input_open(&input, path, SIZE_MAX);
    if (status == WHET_OK)
        status = wh_input_read_up_to(&input, 0, text, PEEKED_BYTES, &start);
    if (status == WHET_OK && input.size > PEEKED_BYTES)
        status = wh_input_read_up_to(&input, input.size - PEEKED_BYTES, text + start, PEEKED_BYTES,
                                     &end);
    wh_input_close(&input);
    size_t kept = 0;
    for (size_t i = 0; i < start + end; i++)
        if (text[i] && (uint8_t)text[i] < 0xfe)
            text[kept++] = text[i];
    text[kept] = '\0';
    return status;
}

typedef struct search {
    wh_reading *reading;
    char *text;
    wh_text_list files[READERS + 1];
    wh_text_list damaged;       /* named as COCO's files are, but without their marks */
    const char *refused;        /* what the first file without a reader holds */
    const char *beside_classes; /* a file with a label that a folder of images is named after */
    const char *what;           /* that holds */
} search;

static bool names_a_folder(const search *job)
{
    const wh_tree *tree = &job->reading->tree;
    for (size_t i = 0; i < tree->all.count; i++) {
        const wh_folder *folder = tree->all.items[i];
        if (!folder->images.count || wh_is_layout_name(&folder->name))
            continue;
        char label[2][NAME_MAX + 16];
        snprintf(label[0], sizeof label[0], "<name>%s<", wh_last_part(folder->path));
        snprintf(label[1], sizeof label[1], ": \"%s\"", wh_last_part(folder->path));
        if (strstr(job->text, label[0]) || strstr(job->text, label[1]))
            return true;
    }
    return false;
}

/* Leaves the text empty if the file is not looked into. */
static whet_status look_at(search *job, const char *path)
{
    *job->text = '\0';
    bool peeked = false;
    for (const sign *kind = signs; kind < signs + WH_COUNT(signs); kind++) {
        if (!has_ending(path, kind))
            continue;
        if (!peeked && peek(job->text, path) != WHET_OK)
            break;
        peeked = true;
        if (kind->marks[0]
                ? !strstr(job->text, kind->marks[0]) || !strstr(job->text, kind->marks[1])
                : !is_yolo(job->text))
            continue;
        job->refused = job->refused ? job->refused : kind->refused;
        if (!job->beside_classes && job->files[kind->format].count < FILES_PER_FOLDER &&
            names_a_folder(job)) {
            job->beside_classes = path;
            job->what = kind->refused ? kind->refused : formats[kind->format].what;
        }
        return WH_PUSH(job->files[kind->format], path) ? WHET_OK : WHET_OUT_OF_MEMORY;
    }
    const char *name = wh_last_part(path);
    bool is_named = wh_has_word(name, "instances coco annotations") ||
                    wh_usual_split(name, wh_stem_length(name)) != WH_NO_SPLIT;
    return !is_named || !wh_has_ending(name, ".json") || WH_PUSH(job->damaged, path)
               ? WHET_OK
               : WHET_OUT_OF_MEMORY;
}

/* Files that describe many images are all looked at, and of those for one image a few of each
 * ending. Empty ones say nothing, and do not count. */
static whet_status look_in(void *user, wh_folder *folder)
{
    search *job = user;
    size_t looks[3] = {0};
    for (size_t i = 0; i < folder->others.count; i++) {
        const char *path = folder->others.items[i];
        int kind = wh_has_ending(path, ".txt") ? 1 : wh_has_ending(path, ".xml") ? 2 : 0;
        if (looks[kind] >= (kind ? FILES_PER_FOLDER : MOST_JSON_FILES) ||
            !wh_is_asked_for(job->reading, path))
            continue;
        WH_TRY(look_at(job, path));
        looks[kind] += *job->text != '\0';
    }
    return WHET_OK;
}

static whet_status read_as(search *job, int chosen)
{
    whet_dataset *dataset = job->reading->dataset;
    for (size_t i = 0; chosen == COCO && i < job->damaged.count; i++)
        if (!WH_PUSH(job->files[COCO], job->damaged.items[i]))
            return WHET_OUT_OF_MEMORY;
    dataset->layout = formats[chosen].name;
    dataset->task = WHET_TASK_DETECT;
    wh_collection all = {job->reading, .finder.tree = &job->reading->tree,
                         .files = job->files[chosen],
                         .wants_outlines = wh_task_of(job->reading->options->task)->masks};
    job->files[chosen] = (wh_text_list){0};
    whet_status status = formats[chosen].read(&all);
    if (status == WHET_OK)
        status = wh_settle_splits(&all);
    if (status == WHET_OK)
        status = wh_add_annotated_images(&all);
    if (status == WHET_OK && all.wants_outlines)
        status = wh_turn_into_masks(&all);
    wh_collection_release(&all);
    return status;
}

static whet_status decide(search *job, wh_folder *level)
{
    wh_reading *reading = job->reading;
    const wh_task *asked = wh_task_of(reading->options->task);
    int chosen = 0;
    /* Any program may have a YAML file with names. */
    if (!reading->file && !job->files[YOLO].count && !wh_find_folder(level, "labels") &&
        !wh_find_folder(wh_find_folder(level, "train"), "labels"))
        chosen++;
    while (chosen <= READERS &&
           (job->files[chosen].count == 0 ||
            (asked->masks && chosen < READERS && !formats[chosen].has_polygons)))
        chosen++;
    if (chosen > READERS)
        return WHET_OK;
    bool has_classes = !reading->file && wh_has_class_folders(reading, level);
    if (has_classes && job->beside_classes && !asked->boxes && !asked->masks)
        return wh_warn(reading->dataset, "the folders are the classes, though %s holds %s%s",
                       job->beside_classes, job->what,
                       chosen == LABELME  ? "; to learn those, pass --task segment (in C, task)"
                       : chosen < READERS ? "; to learn those, pass --task detect (in C, task)"
                                          : "");
    if (chosen < READERS)
        return read_as(job, chosen);
    return WH_FAIL(WHET_UNSUPPORTED,
                   "%s holds %s, which whet cannot read; export them as COCO, YOLO or Pascal VOC%s",
                   job->files[READERS].items[0], job->refused,
                   has_classes
                       ? ", or to take the folders as classes, pass --task classify (in C, task)"
                       : "");
}

/* COCO keeps its files in annotations/, beside the images' folders. */
static whet_status open_around_file(wh_reading *reading)
{
    char path[PATH_MAX + 4];
    wh_tree *tree = &reading->tree;
    if (!wh_has_ending(reading->file, ".json") || !wh_resolve_path(tree->root->path, path))
        return WHET_OK;
    const char *name = wh_last_part(path);
    if (wh_read_name(name, strlen(name)).content != WH_MASKS)
        return WHET_OK;
    name = wh_last_part(tree->root->path);
    if (*name == '.')
        snprintf(path, sizeof path, "%s/..", tree->root->path);
    else
        snprintf(path, sizeof path, "%.*s", (int)WH_MAX(name - tree->root->path, 1),
                 name > tree->root->path ? tree->root->path : ".");
    WH_TRY(wh_tree_open(tree, tree->pool, path, strlen(path)));
    reading->dataset->root = tree->root->path;
    return WHET_OK;
}

whet_status wh_read_boxes(wh_reading *reading, wh_folder *level)
{
    const wh_task *asked = wh_task_of(reading->options->task);
    /* Folders that only wrap others are left to the innermost, which may hold class folders. */
    if (!reading->file &&
        (wh_only_folder(level) ||
         (!asked->boxes && !asked->masks && wh_find_file(level, "train.csv train.tsv train.rec"))))
        return WHET_OK;
    search job = {.reading = reading};
    WH_NEW(job.text, 2 * PEEKED_BYTES + 1);
    whet_status status = reading->file
                             ? look_at(&job, reading->file)
                             : wh_explore(&reading->tree, reading->tree.root, look_in, &job);
    if (reading->file)
        job.files[VOC].count = job.files[YOLO].count = job.files[LABELME].count = 0;
    if (status == WHET_OK && reading->file)
        status = open_around_file(reading);
    if (status == WHET_OK)
        status = decide(&job, level);
    for (size_t i = 0; i < WH_COUNT(job.files); i++)
        free(job.files[i].items);
    free(job.damaged.items);
    free(job.text);
    return status;
}
