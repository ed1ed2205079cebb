/* The folders of a data set. Everything is sorted, so that the order of samples does not depend on
 * the file system. */
#include "data/layouts/tree.h"

/* Of nested folders: in a class, and in all. They also end a loop of symbolic links. */
enum { MAX_DEPTH = 8, MAX_EXPLORED_DEPTH = 14 };

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int by_path(const void *a, const void *b)
{
    return strcmp((*(wh_folder *const *)a)->path, (*(wh_folder *const *)b)->path);
}

static void sort(void *items, size_t count, int (*compare)(const void *, const void *))
{
    if (count > 1)
        qsort(items, count, sizeof(void *), compare);
}

static wh_folder *add_folder(wh_tree *tree, wh_folder *parent, const char *path)
{
    wh_folder *folder = wh_pool_allocate(tree->pool, 1, sizeof *folder);
    if (!folder || !WH_PUSH(tree->all, folder))
        return NULL;
    /* The root's own name says nothing: it may be the train/ of a larger set. */
    const char *name = parent ? wh_last_part(path) : "";
    *folder = (wh_folder){.path = path, .parent = parent, .name = wh_read_name(name, strlen(name))};
    return folder;
}

whet_status wh_tree_open(wh_tree *tree, wh_pool *pool, const char *path, size_t length)
{
    while (length > 1 && path[length - 1] == '/')
        length--;
    char *kept = wh_pool_allocate(pool, length + 1, 1);
    if (!kept)
        return WHET_OUT_OF_MEMORY;
    tree->pool = pool;
    tree->root = add_folder(tree, NULL, memcpy(kept, path, length));
    return tree->root ? WHET_OK : WHET_OUT_OF_MEMORY;
}

void wh_tree_release(wh_tree *tree)
{
    for (size_t i = 0; i < tree->all.count; i++) {
        free(tree->all.items[i]->folders.items);
        free(tree->all.items[i]->images.items);
        free(tree->all.items[i]->others.items);
    }
    free(tree->all.items);
}

typedef struct lister {
    wh_tree *tree;
    wh_folder *folder;
} lister;

static whet_status add_entry(void *user, const char *name, bool known_file)
{
    const lister *into = user;
    wh_folder *folder = into->folder;
    if (name[0] == '.' || strcmp(name, "__MACOSX") == 0)
        return WHET_OK;
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder->path, name) >= (int)sizeof path)
        return WH_FAIL(WHET_IO_ERROR, "a path in %s is longer than %d bytes", folder->path,
                       PATH_MAX);
    const char *kept = wh_pool_text(into->tree->pool, path);
    if (!kept)
        return WHET_OUT_OF_MEMORY;
    if (!known_file && wh_is_directory(path)) {
        wh_folder *inner = add_folder(into->tree, folder, kept);
        return inner && WH_PUSH(folder->folders, inner) ? WHET_OK : WHET_OUT_OF_MEMORY;
    }
    wh_text_list *list = wh_is_image_name(name) ? &folder->images : &folder->others;
    return WH_PUSH(*list, kept) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

whet_status wh_list_folder(wh_tree *tree, wh_folder *folder)
{
    if (folder->listed)
        return WHET_OK;
    whet_status status = wh_visit_directory(folder->path, add_entry, &(lister){tree, folder});
    folder->listed = status == WHET_OK;
    if (!folder->listed)
        folder->folders.count = folder->images.count = folder->others.count = 0;
    sort(folder->folders.items, folder->folders.count, by_path);
    sort(folder->images.items, folder->images.count, by_text);
    sort(folder->others.items, folder->others.count, by_text);
    return status;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH */
static whet_status walk(wh_tree *tree, wh_folder *folder, int depth, wh_folder_visitor visit,
                        void *user)
{
    if (depth > MAX_DEPTH)
        return WH_FAIL(WHET_BAD_FILE, "%s is over %d folders deep; is there a loop of links?",
                       folder->path, MAX_DEPTH);
    WH_TRY(wh_list_folder(tree, folder));
    if (visit)
        WH_TRY(visit(user, folder));
    for (size_t i = 0; i < folder->folders.count; i++)
        WH_TRY(walk(tree, folder->folders.items[i], depth + 1, visit, user));
    return WHET_OK;
}

whet_status wh_walk(wh_tree *tree, wh_folder *folder, wh_folder_visitor visit, void *user)
{
    return walk(tree, folder, 0, visit, user);
}

/* A loop of links would be gone round in every possible way, so the first path that is too deep
 * ends the exploring of all folders above it but the root. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_EXPLORED_DEPTH */
static whet_status explore(wh_tree *tree, wh_folder *folder, int depth, wh_folder_visitor visit,
                           void *user)
{
    if (depth > MAX_EXPLORED_DEPTH) {
        for (; folder->parent; folder = folder->parent)
            folder->too_deep = true;
        return WHET_OK;
    }
    whet_status status = wh_list_folder(tree, folder);
    if (status != WHET_OK)
        return status == WHET_IO_ERROR ? WHET_OK : status;
    if (visit)
        WH_TRY(visit(user, folder));
    for (size_t i = 0; i < folder->folders.count && !folder->too_deep; i++)
        WH_TRY(explore(tree, folder->folders.items[i], depth + 1, visit, user));
    return WHET_OK;
}

whet_status wh_explore(wh_tree *tree, wh_folder *folder, wh_folder_visitor visit, void *user)
{
    return explore(tree, folder, 0, visit, user);
}

/* NOLINTNEXTLINE(misc-no-recursion): listed folders are at most MAX_EXPLORED_DEPTH deep */
bool wh_holds_images(const wh_folder *folder)
{
    bool holds = !folder->listed || folder->images.count > 0;
    for (size_t i = 0; !holds && i < folder->folders.count; i++)
        holds = wh_holds_images(folder->folders.items[i]);
    return holds;
}

static bool is_named(const char *path, const char *names)
{
    return wh_is_one_of(wh_last_part(path), strlen(wh_last_part(path)), names);
}

wh_folder *wh_find_folder(const wh_folder *folder, const char *names)
{
    for (size_t i = 0; folder && i < folder->folders.count; i++)
        if (is_named(folder->folders.items[i]->path, names))
            return folder->folders.items[i];
    return NULL;
}

const char *wh_find_file(const wh_folder *folder, const char *names)
{
    for (size_t i = 0; folder && i < folder->others.count; i++)
        if (is_named(folder->others.items[i], names))
            return folder->others.items[i];
    return NULL;
}

int wh_split_of(const wh_folder *folder)
{
    /* "bullet_train" is no split, and "ISIC_training_input" is. */
    for (; folder; folder = folder->parent)
        if (folder->name.split != WH_NO_SPLIT && (!folder->name.rest || folder->name.content))
            return folder->name.split;
    return WH_NO_SPLIT;
}

int wh_split_in_path(const whet_dataset *dataset, const char *path)
{
    const char *inside = wh_short_path(dataset, path);
    for (const char *slash; inside != path && (slash = strchr(inside, '/')); inside = slash + 1) {
        wh_name name = wh_read_name(inside, (size_t)(slash - inside));
        if (name.split != WH_NO_SPLIT && !name.rest)
            return name.split;
    }
    return WH_NO_SPLIT;
}

wh_folder *wh_only_folder(const wh_folder *level)
{
    wh_folder *only = NULL;
    for (size_t i = 0; i < level->folders.count; i++) {
        wh_folder *inner = level->folders.items[i];
        if (!wh_holds_images(inner))
            continue;
        if (only)
            return NULL;
        only = inner;
    }
    return only && only->listed && !only->too_deep && wh_split_of(only) == WH_NO_SPLIT ? only
                                                                                       : NULL;
}
