/* Turns the operands of `whet predict` into a list of image files, by a data set's rules for
 * folders. */
#include "predict.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

/* Of nested folders. It also ends a loop of symbolic links. */
enum { MAX_DEPTH = 8 };

typedef struct walk {
    image_list *list;
    bool draws;
    size_t pictures; /* that were passed over */
    int operand;
    size_t inside;
    char path[PATH_MAX];
} walk;

/* Formats that whet cannot decode are listed too: an error is better than a missing answer. */
static bool is_image_name(const char *name)
{
    static const char *const endings[] = {"jpg",  "jpeg", "jpe",  "jfif", "png",  "bmp",
                                          "gif",  "tga",  "pgm",  "ppm",  "pnm",  "webp",
                                          "heic", "heif", "avif", "tif",  "tiff", "jxl"};
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < COUNT(endings); i++)
        if (strcasecmp(dot + 1, endings[i]) == 0)
            return true;
    return false;
}

bool holds_only_images(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    const struct dirent *entry = readdir(folder);
    while (entry && (entry->d_name[0] == '.' || is_image_name(entry->d_name)))
        entry = readdir(folder);
    bool holds = !entry;
    closedir(folder);
    return holds;
}

static bool is_directory(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

static int add_image(walk *state, const char *path)
{
    image_list *list = state->list;
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 64;
        image_file *items = reallocarray(list->items, capacity, sizeof *items);
        if (!items)
            return failure("out of memory for the list of images");
        list->items = items;
        list->capacity = capacity;
    }
    char *copy = strdup(path);
    if (!copy)
        return failure("out of memory for the list of images");
    list->items[list->count++] = (image_file){copy, state->operand, state->inside};
    return EXIT_DONE;
}

static void report_unreadable(walk *state)
{
    failure("cannot read the folder %s: %s", state->path, strerror(errno));
    state->list->is_incomplete = true;
}

/* The folder is the first `length` bytes of the walk's path, and ends with a slash. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH */
static int add_folder(walk *state, size_t length, int depth)
{
    if (depth > MAX_DEPTH)
        return failure("%s is over %d folders deep; is there a loop of links?", state->path,
                       MAX_DEPTH);
    DIR *folder = opendir(state->path);
    if (!folder) {
        report_unreadable(state);
        return EXIT_DONE;
    }
    int status = EXIT_DONE;
    while (status == EXIT_DONE) {
        state->path[length] = '\0';
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry && errno)
            report_unreadable(state);
        if (!entry)
            break;
        const char *name = entry->d_name;
        if (name[0] == '.' || strcmp(name, "__MACOSX") == 0)
            continue;
        if (length + strlen(name) + sizeof "/" > sizeof state->path) {
            status = failure("a path in %s is longer than %d bytes", state->path, PATH_MAX);
            break;
        }
        char *end = stpcpy(state->path + length, name);
        if (entry->d_type == DT_DIR || (entry->d_type != DT_REG && is_directory(state->path)))
            status = add_folder(state, (size_t)(stpcpy(end, "/") - state->path), depth + 1);
        else if (state->draws && is_picture_name(name))
            state->pictures++;
        else if (is_image_name(name))
            status = add_image(state, state->path);
    }
    closedir(folder);
    return status;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const image_file *)a)->path, ((const image_file *)b)->path);
}

static int add_operand_folder(walk *state, const char *folder)
{
    image_list *list = state->list;
    size_t first = list->count;
    size_t pictures = state->pictures;
    bool was_incomplete = list->is_incomplete;
    list->is_incomplete = false;
    state->inside = (size_t)snprintf(state->path, sizeof state->path, "%s%s", folder,
                                     folder[strlen(folder) - 1] == '/' ? "" : "/");
    if (state->inside >= sizeof state->path)
        return failure("the path %s is too long", folder);
    TRY_EXIT(add_folder(state, state->inside, 0));
    if (list->count > first) {
        qsort(list->items + first, list->count - first, sizeof *list->items, by_path);
    } else if (state->pictures == pictures && !list->is_incomplete) {
        failure("%s holds no images: no file in or below it ends in .jpg, .png or the like",
                folder);
        list->is_incomplete = true;
    }
    list->is_incomplete |= was_incomplete;
    return EXIT_DONE;
}

/* A wildcard names these too, the second time that -o is the images' own folder. */
static bool is_earlier_output(const char *path, const char *output)
{
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path);
    return output && is_picture_name(path) && is_same_file(folder, output);
}

int list_images(image_list *list, const arguments *given, bool draws)
{
    walk state = {.list = list, .draws = draws};
    for (state.operand = 1; state.operand < given->operand_count; state.operand++) {
        const char *path = given->operands[state.operand];
        state.inside = 0;
        if (is_directory(path))
            TRY_EXIT(add_operand_folder(&state, path));
        else if (given->operand_count > 2 && is_earlier_output(path, given->output))
            state.pictures++;
        else
            TRY_EXIT(add_image(&state, path));
    }
    if (state.pictures > 0 && list->count == 0)
        return failure("there are no images but masks and overlays (*.mask.png, *.overlay.png)");
    if (state.pictures > 0)
        note("passed over %zu masks and overlays (*.mask.png, *.overlay.png)", state.pictures);
    return list->count > 0 ? EXIT_DONE : EXIT_FAILED;
}

void release_images(image_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].path);
    free(list->items);
    json_decref(list->picture_names);
}
