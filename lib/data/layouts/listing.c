/* Lists the directories of a data set. Everything is sorted, so that the order of samples does not
 * depend on the file system. */
#include "data/layouts/listing.h"

#include "core/json.h"

#include <limits.h>
#include <stdlib.h>
#include <strings.h>

/* Of nested folders. It also ends a loop of symbolic links. */
enum { MAX_DEPTH = 8 };

enum { MAX_TEXT_SIZE = 1 << 30 };

const char *const wh_split_names[2] = {"train training", "val valid validation"};

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void sort_texts(wh_text_list *list)
{
    if (list->count > 1)
        qsort(list->items, list->count, sizeof *list->items, by_text);
}

bool wh_is_one_of(const char *text, size_t length, const char *words)
{
    for (; *words; words += strcspn(words, " "), words += *words == ' ')
        if (strcspn(words, " ") == length && strncasecmp(text, words, length) == 0)
            return true;
    return false;
}

/* Formats that whet cannot decode are listed too: an error is better than training without them. */
bool wh_is_image_name(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot &&
           wh_is_one_of(
               dot + 1, strlen(dot + 1),
               "jpg jpeg jpe jfif png bmp gif tga pgm ppm pnm webp heic heif avif tif tiff jxl");
}

const char *wh_find_named(const wh_text_list *paths, const char *names, const char *ending)
{
    for (size_t i = 0; i < paths->count; i++) {
        const char *name = wh_last_part(paths->items[i]);
        if (wh_has_ending(name, ending) && wh_is_one_of(name, strlen(name) - strlen(ending), names))
            return paths->items[i];
    }
    return NULL;
}

typedef struct lister {
    wh_pool *pool;
    const char *directory;
    wh_listing *found;
} lister;

static whet_status add_entry(void *user, const char *name, bool known_file)
{
    const lister *into = user;
    if (name[0] == '.' || strcmp(name, "__MACOSX") == 0)
        return WHET_OK;
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", into->directory, name) >= (int)sizeof path)
        return WH_FAIL(WHET_IO_ERROR, "a path in %s is longer than %d bytes", into->directory,
                       PATH_MAX);
    bool is_folder = !known_file && wh_is_directory(path);

    const char *kept = wh_pool_text(into->pool, path);
    wh_text_list *list = is_folder                ? &into->found->folders
                         : wh_is_image_name(name) ? &into->found->images
                                                  : &into->found->others;
    return kept && WH_PUSH(*list, kept) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

whet_status wh_list_directory(whet_dataset *dataset, const char *path, wh_listing *found)
{
    whet_status status =
        wh_visit_directory(path, add_entry, &(lister){&dataset->pool, path, found});
    sort_texts(&found->folders);
    sort_texts(&found->images);
    sort_texts(&found->others);
    return status;
}

void wh_listing_release(wh_listing *found)
{
    free(found->folders.items);
    free(found->images.items);
    free(found->others.items);
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH */
static whet_status add_images(whet_dataset *dataset, const char *path, int depth,
                              wh_text_list *images)
{
    if (depth > MAX_DEPTH)
        return WH_FAIL(WHET_BAD_FILE, "%s is over %d folders deep; is there a loop of links?", path,
                       MAX_DEPTH);
    wh_listing found = {0};
    whet_status status = wh_list_directory(dataset, path, &found);
    for (size_t i = 0; status == WHET_OK && i < found.images.count; i++)
        if (!WH_PUSH(*images, found.images.items[i]))
            status = WHET_OUT_OF_MEMORY;
    for (size_t i = 0; status == WHET_OK && i < found.folders.count; i++)
        status = add_images(dataset, found.folders.items[i], depth + 1, images);
    wh_listing_release(&found);
    return status;
}

whet_status wh_list_images(whet_dataset *dataset, const char *path, wh_text_list *images)
{
    return add_images(dataset, path, 0, images);
}

whet_status wh_read_text(whet_dataset *dataset, const char *path, char **text)
{
    char *bytes;
    size_t size;
    WH_TRY(wh_file_read(path, MAX_TEXT_SIZE, &bytes, &size));
    bool valid = strlen(bytes) == size && wh_json_can_hold(bytes);
    *text = valid ? wh_pool_text(&dataset->pool,
                                 bytes + (strncmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0))
                  : NULL;
    free(bytes);
    if (!valid)
        return WH_FAIL(WHET_BAD_FILE,
                       "%s is not UTF-8 text; save it as that (in Excel, 'CSV UTF-8')", path);
    return *text ? WHET_OK : WHET_OUT_OF_MEMORY;
}
