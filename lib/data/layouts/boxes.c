/* Recognises the annotation files of detection tools, so that their folders do not become classes.
 */
#include "data/layouts/layouts.h"

enum { PEEKED_BYTES = 1 << 16, FILES_PER_FOLDER = 8 };

/* Lines of a class number and four or more shares of the image's sides. */
static bool is_yolo(const char *text)
{
    size_t digits = strspn(text, "0123456789");
    size_t length = strcspn(text, "\r\n");
    if (digits == 0 || text[digits] != ' ' || strspn(text, "0123456789.e- ") != length)
        return false;
    int shares = 0;
    for (size_t i = digits; i + 1 < length; i++)
        shares += text[i] == ' ' && (text[i + 1] == '0' || text[i + 1] == '1');
    return shares >= 4 && memchr(text, '.', length);
}

static const struct {
    const char *ending;
    const char *marks[2]; /* the file's start or end holds both */
    const char *what;
} formats[] = {
    {".json", {"\"bbox\"", ""}, "COCO's boxes or polygons"},
    {".json", {"\"segmentation\"", "\"image_id\""}, "COCO's polygons"},
    {".json", {"\"images\"", "\"file_name\""}, "COCO's boxes or polygons"},
    {".json", {"\"shapes\"", "\"points\""}, "LabelMe's polygons"},
    {".json", {"\"shape_attributes\"", ""}, "VIA's boxes or polygons"},
    {".json", {"\"rectanglelabels\"", ""}, "Label Studio's boxes"},
    {".json", {"\"polygonlabels\"", ""}, "Label Studio's polygons"},
    {".json", {"\"coordinates\"", "\"annotations\""}, "Create ML's boxes"},
    {".xml", {"<bndbox>", ""}, "Pascal VOC's boxes"},
    {".xml", {"<box ", "xtl="}, "CVAT's boxes"},
    {".xml", {"<polygon ", "<annotations"}, "CVAT's polygons"},
    {".txt", {NULL}, "YOLO's boxes or polygons"},
};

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
    text[start + end] = '\0';
    return status;
}

/* NULL unless the file holds boxes or polygons. */
static const char *recognise(char *text, const char *path)
{
    bool peeked = false;
    for (size_t i = 0; i < WH_COUNT(formats); i++) {
        const char *const *marks = formats[i].marks;
        if (!wh_has_ending(path, formats[i].ending))
            continue;
        if (!peeked && peek(text, path) != WHET_OK)
            return NULL;
        peeked = true;
        if (marks[0] ? strstr(text, marks[0]) && strstr(text, marks[1]) : is_yolo(text))
            return formats[i].what;
    }
    return NULL;
}

typedef struct search {
    wh_reading *reading;
    wh_folder *level;
    char *text;
    bool beside_classes;
} search;

/* Whether the annotation has a label that a folder with images is named after. */
static bool names_a_folder(const search *job)
{
    const wh_tree *tree = &job->reading->tree;
    for (size_t i = 0; i < tree->all.count; i++) {
        const wh_folder *folder = tree->all.items[i];
        char label[2][NAME_MAX + 16];
        snprintf(label[0], sizeof label[0], "<name>%s<", wh_last_part(folder->path));
        snprintf(label[1], sizeof label[1], ": \"%s\"", wh_last_part(folder->path));
        if (folder->images.count && !wh_is_layout_name(&folder->name) &&
            (strstr(job->text, label[0]) || strstr(job->text, label[1])))
            return true;
    }
    return false;
}

static whet_status look_in(void *user, wh_folder *folder)
{
    search *job = user;
    size_t count = folder->others.count;
    for (size_t i = 0; i < count && !job->beside_classes; i += 1 + count / FILES_PER_FOLDER) {
        const char *path = folder->others.items[i];
        const char *what = recognise(job->text, path);
        if (!what)
            continue;
        bool has_classes = wh_has_class_folders(job->reading, job->level);
        if (!has_classes || !names_a_folder(job))
            return WH_FAIL(
                WHET_UNSUPPORTED, "%s holds %s, which whet cannot learn from yet; %s", path, what,
                has_classes ? "to take the folders as classes, pass --task classify (in C, task)"
                            : "it takes a label or a mask for each image");
        job->beside_classes = true;
        WH_TRY(wh_warn(job->reading->dataset,
                       "%s holds %s, which whet cannot learn from yet; the folders are the classes",
                       path, what));
    }
    return WHET_OK;
}

whet_status wh_refuse_boxes(wh_reading *reading, wh_folder *level)
{
    /* Folders that only wrap others are left to the innermost, which may hold class folders. */
    if (wh_only_folder(level) || (wh_wants_labels(reading) && wh_has_class_folders(reading, level)))
        return WHET_OK;
    search job = {.reading = reading, .level = level};
    WH_NEW(job.text, 2 * PEEKED_BYTES + 1);
    whet_status status = wh_explore(&reading->tree, reading->tree.root, look_in, &job);
    free(job.text);
    return status;
}
