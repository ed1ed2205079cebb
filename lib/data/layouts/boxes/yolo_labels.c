/* YOLO's label files. A line is a class's number, then a box's centre and size, or a polygon's
 * points, as shares of the image's sides. */
#include "data/layouts/boxes/yolo_labels.h"

#include "data/layouts/classes.h"
#include "data/layouts/polygons/outlines.h"

/* Boxes may reach past the edge, but a number this large is in pixels. */
static const double largest_share = 2;

static bool is_directory_in(const char *path, size_t length, const char *name, const char *rest,
                            char *joined)
{
    char whole[PATH_MAX];
    bool fits = snprintf(whole, PATH_MAX, "%.*s%s%s", (int)length, path, name, rest) < PATH_MAX;
    return fits && wh_is_directory(memcpy(joined, whole, PATH_MAX));
}

static void try_folder(wh_label_folders *folders, const char *asked, size_t length,
                       const char *rest)
{
    const char *names[] = {asked ? asked : "labels", "Labels", "annotations", "Annotations"};
    for (size_t i = 0; i < (asked ? 1 : WH_COUNT(names)); i++)
        if (folders->count + 1 < WH_MOST_LABEL_FOLDERS)
            folders->count += is_directory_in(folders->images, length, names[i], rest,
                                              folders->items[folders->count]);
}

/* labels/ takes the place of images/ in the path. Where there is no images/, it may stand beside or
 * inside the images' folder. Last, the labels may lie among the images. */
static void find_folders(wh_label_folders *folders, const char *asked)
{
    const char *path = folders->images; /* a slash ends it */
    const char *end = path + strlen(path);
    folders->count = 0;
    try_folder(folders, asked, strlen(path), "/");
    for (const char *slash = end - 1, *name; slash > path; slash = name - 1) {
        for (name = slash; name > path && name[-1] != '/';)
            name--;
        size_t length = (size_t)(name - path);
        bool is_named = wh_read_name(name, (size_t)(slash - name)).content == WH_IMAGES;
        char twin[PATH_MAX];
        const char *word = memmem(name, (size_t)(slash - name), "images", 6);
        if (word && slash - name > 6)
            try_folder(folders, asked, (size_t)(word - path), word + 6);
        if (is_named || (slash + 1 == end && !is_directory_in(path, length, "images", "", twin))) {
            if (!is_named && length)
                try_folder(folders, asked, length, name - 1);
            try_folder(folders, asked, length, slash);
        }
        if (is_named || name == path)
            break;
    }
    strcpy(folders->items[folders->count++], path); /* NOLINT: of the same size */
}

whet_status wh_find_label_file(const char **file, wh_label_folders *folders,
                               const wh_reading *reading, const char *image)
{
    const char *name = wh_last_part(image);
    char path[PATH_MAX + NAME_MAX + 8];
    snprintf(path, PATH_MAX, "%.*s", (int)(name - image), image);
    if (strcmp(path, folders->images) != 0) {
        memcpy(folders->images, path, PATH_MAX);
        find_folders(folders, reading->options->labels);
    }
    *file = NULL;
    for (size_t i = 0; i < folders->count; i++) {
        snprintf(path, sizeof path, "%s%.*s.txt", folders->items[i], (int)wh_stem_length(name),
                 name);
        if (wh_is_file(path))
            return (*file = wh_pool_text(&reading->dataset->pool, path)) ? WHET_OK
                                                                         : WHET_OUT_OF_MEMORY;
    }
    return WHET_OK;
}

static whet_status find_class(int32_t *class, const wh_collection *all,
                              const wh_yolo_config *config, double number)
{
    if (number < 0 || number > INT32_MAX || number != floor(number))
        return WH_FAIL(WHET_BAD_FILE, "it must begin with a class's number, from 0 up");
    if (!config->path) {
        char name[16];
        snprintf(name, sizeof name, "%d", (int)number);
        return wh_class_named(class, all->reading->dataset, all->reading->known, name);
    }
    *class = (size_t)number < config->classes.count ? config->classes.items[(size_t)number] : -1;
    return *class >= 0 ? WHET_OK
                       : WH_FAIL(WHET_BAD_FILE, "%s names no class %d; its first class is number 0",
                                 config->path, (int)number);
}

/* A sixth number is a score or a track's id. */
static whet_status read_line(wh_object *object, wh_collection *all, const wh_yolo_config *config,
                             const char *line)
{
    double numbers[5];
    size_t count = 0;
    size_t first_in_pixels = SIZE_MAX;
    all->numbers.count = 0;
    for (const char *at = line, *next; *at; at = next, count++) {
        double number;
        next = wh_read_number(&number, at);
        if (!next || (*next && next[-1] != ' ' && next[-1] != '\t'))
            return WH_FAIL(WHET_BAD_FILE, "'%.*s' is not a number",
                           (int)WH_MIN(strcspn(at, " \t"), 40), at);
        if (count < WH_COUNT(numbers))
            numbers[count] = number;
        if (count > 0 && !WH_PUSH(all->numbers, (float)number))
            return WHET_OUT_OF_MEMORY;
        if (count > 0 && fabs(number) > largest_share)
            first_in_pixels = WH_MIN(first_in_pixels, count);
    }
    bool is_polygon = count > 6 && !config->has_keypoints;
    if (count < 5 || (is_polygon && count % 2 == 0))
        return WH_FAIL(WHET_BAD_FILE,
                       "it has %zu numbers; a box is five: the class, the centre's x and y, the "
                       "width and the height",
                       count);
    if (first_in_pixels < (is_polygon ? count : 5))
        return WH_FAIL(WHET_BAD_FILE,
                       "it seems to be in pixels; YOLO's numbers are shares of the image's sides, "
                       "from 0 to 1");
    for (int i = 0; !is_polygon && i < 4; i++)
        object->box[i] = (float)(numbers[1 + i % 2] + (i < 2 ? -0.5 : 0.5) * numbers[3 + i % 2]);
    if (is_polygon)
        WH_TRY(wh_collect_polygon(all, object->box, all->numbers.items, all->numbers.count));
    all->outlined += is_polygon;
    return find_class(&object->label, all, config, numbers[0]);
}

whet_status wh_read_label_file(wh_collection *all, const wh_yolo_config *config)
{
    const char *path = wh_last_image(all)->file;
    char *text;
    WH_TRY(wh_read_text(&text, path, all->reading->options->encoding));
    whet_status status = wh_mark_used(all->reading, path);
    char *rest = text;
    char *line;
    for (size_t number = 1; status == WHET_OK && (line = wh_next_line(&rest)); number++) {
        wh_object object = {WH_NO_CORNERS, .kind = WHET_BOX_ORDINARY};
        if (!*line || *line == '#')
            continue;
        status = read_line(&object, all, config, line);
        status = status == WHET_OK
                     ? wh_collect_box(all, all->images.count - 1, number, &object)
                     : WH_FAIL(status, "%s, line %zu: %s", path, number, whet_last_error());
    }
    free(text);
    return status;
}
