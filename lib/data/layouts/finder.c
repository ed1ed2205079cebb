/* Finding the image that a list or an annotation names: by its path, or else by its name alone. */
#include "data/layouts/finder.h"

#include "core/random.h"
#include "core/search.h"

#include <strings.h>

typedef struct wh_indexed_image {
    uint64_t stem; /* its hash; first, for wh_lower_bound */
    const char *path;
    int split;
    bool in_masks;
} indexed_image;

static void join(wh_finder *finder, wh_found *found, const wh_folder *folder, const char *name)
{
    const char *start = *name == '/' ? NULL : folder->path;
    /* A file gets one path however it is named, so that it is known as used, or as repeated. */
    if (!start && !*finder->resolved_root &&
        !wh_resolve_path(finder->tree->root->path, finder->resolved_root))
        strcpy(finder->resolved_root, "?");
    size_t length = strlen(finder->resolved_root);
    if (!start && strncmp(name, finder->resolved_root, length) == 0 && name[length] == '/') {
        start = finder->tree->root->path;
        name += length + 1;
    }
    while (name[0] == '.' && (name[1] == '/' || name[1] == '\\'))
        name += 2;
    snprintf(found->direct, sizeof found->direct, "%s%s%s", start ? start : "", start ? "/" : "",
             name);
}

void wh_find_by_path(wh_finder *finder, wh_found *found, const wh_folder *folder, const char *name)
{
    join(finder, found, folder, name);
    bool exists = wh_is_file(found->direct);
    if (!exists && strchr(name, '\\')) {
        for (char *slash = found->direct; (slash = strchr(slash, '\\'));)
            *slash = '/';
        exists = wh_is_file(found->direct);
    }
    found->path = exists ? found->direct : NULL;
    found->rival = NULL;
}

static uint64_t hash_stem(const char *name)
{
    return wh_hash(0, name, wh_is_image_name(name) ? wh_stem_length(name) : strlen(name));
}

static whet_status add_folder(void *user, wh_folder *folder)
{
    wh_finder *finder = user;
    for (size_t i = 0; i < folder->images.count; i++) {
        const char *path = folder->images.items[i];
        indexed_image image = {hash_stem(wh_last_part(path)), path, wh_split_of(folder),
                               folder->name.content == WH_MASKS};
        if (!WH_PUSH(finder->images, image))
            return WHET_OUT_OF_MEMORY;
    }
    return WHET_OK;
}

static int by_stem(const void *left, const void *right)
{
    const indexed_image *a = left;
    const indexed_image *b = right;
    return a->stem != b->stem ? (a->stem > b->stem) - (a->stem < b->stem)
                              : strcmp(a->path, b->path);
}

static whet_status build_index(wh_finder *finder)
{
    WH_TRY(wh_explore(finder->tree, finder->tree->root, add_folder, finder));
    indexed_image *images = finder->images.items;
    if (images)
        qsort(images, finder->images.count, sizeof *images, by_stem);
    for (size_t i = 1; images && i < finder->images.count; i++)
        finder->test_shares_names |=
            images[i].stem == images[i - 1].stem &&
            (images[i].split == WHET_SPLIT_TEST) != (images[i - 1].split == WHET_SPLIT_TEST);
    finder->indexed = true;
    return WHET_OK;
}

static bool is_slash(char letter)
{
    return letter == '/' || letter == '\\';
}

/* How many folders the two paths end in alike. Both ends point just past a slash, or at the start.
 */
static int shared_folders(const char *a, const char *a_end, const char *b, const char *b_end)
{
    int shared = 0;
    while (a_end > a && b_end > b) {
        const char *a_start = --a_end;
        const char *b_start = --b_end;
        while (a_start > a && !is_slash(a_start[-1]))
            a_start--;
        while (b_start > b && !is_slash(b_start[-1]))
            b_start--;
        if (a_end - a_start != b_end - b_start ||
            memcmp(a_start, b_start, (size_t)(a_end - a_start)) != 0)
            break;
        shared++;
        a_end = a_start;
        b_end = b_start;
    }
    return shared;
}

enum { MOST_NEARNESS = 63 };

/* How many folders a path shares with `near`, from the root on. */
static int nearness(const wh_finder *finder, const char *path)
{
    int shared = 0;
    for (const char *near = finder->near; near && *near && *near == *path; near++, path++)
        shared += *near == '/';
    return WH_MIN(shared, MOST_NEARNESS);
}

/* How well an image fits a name whose last part is `last`; 0 if it is another. */
static int fit(const wh_finder *finder, const indexed_image *image, int split, const char *name,
               const char *last)
{
    const char *own = wh_last_part(image->path);
    int shared = shared_folders(name, last, image->path, own);
    if ((last > name && !shared) || (wh_is_image_name(last) && strcasecmp(own, last) != 0))
        return 0;
    if (finder->test_shares_names && !shared && image->split != WH_NO_SPLIT &&
        (image->split == WHET_SPLIT_TEST) != (split == WHET_SPLIT_TEST))
        return 0;
    int likeness = 1 + 8 * shared + 4 * (image->split == WH_MAX(split, WHET_SPLIT_TRAIN)) +
                   2 * !image->in_masks + (strcmp(own, last) == 0);
    return likeness * (MOST_NEARNESS + 1) + nearness(finder, image->path);
}

whet_status wh_find_by_name(wh_finder *finder, wh_found *found, int split, const char *name)
{
    if (!finder->indexed)
        WH_TRY(build_index(finder));
    if (name[0] == '.' && is_slash(name[1]))
        name += 2;
    const char *last = name + strlen(name);
    while (last > name && !is_slash(last[-1]))
        last--;
    uint64_t stem = hash_stem(last);
    const indexed_image *images = finder->images.items;
    size_t low = wh_lower_bound(images, finder->images.count, sizeof *images, stem);
    found->path = found->rival = NULL;
    for (int best = 1; low < finder->images.count && images[low].stem == stem; low++) {
        int score = fit(finder, &images[low], split, name, last);
        if (score == best && found->path) {
            found->rival = images[low].path;
        } else if (score >= best) {
            best = score;
            found->path = images[low].path;
            found->rival = NULL;
        }
    }
    return WHET_OK;
}
