/* The folders of a data set. Each is listed once, when it is first needed. */
#ifndef WH_DATA_TREE_H
#define WH_DATA_TREE_H

#include "core/os/file.h"
#include "data/dataset.h"
#include "data/layouts/names.h"

typedef struct wh_folder wh_folder;

struct wh_folder {
    const char *path;
    wh_folder *parent;
    wh_name name;
    bool listed;
    bool too_deep; /* wh_explore gave up on it */
    bool taken;    /* every image in and below it is a sample */
    /* These are sorted. The paths are whole, and in the data set's pool. */
    WH_LIST(wh_folder *) folders;
    wh_text_list images;
    wh_text_list others;
};

/* Zero it to start, and release it even after a failure. */
typedef struct wh_tree {
    wh_pool *pool;
    wh_folder *root;
    WH_LIST(wh_folder *) all;
} wh_tree;

/* The root is not listed yet. */
whet_status wh_tree_open(wh_tree *tree, wh_pool *pool, const char *path, size_t length);
void wh_tree_release(wh_tree *tree);

whet_status wh_list_folder(wh_tree *tree, wh_folder *folder);

/* Both visit a folder and then all below it, in order, each once it is listed. Walking fails at a
 * folder that cannot be read or lies too deep. Exploring is for folders that may have nothing to do
 * with the data, and passes over those. */
typedef whet_status (*wh_folder_visitor)(void *user, wh_folder *folder);
whet_status wh_walk(wh_tree *tree, wh_folder *folder, wh_folder_visitor visit, void *user);
whet_status wh_explore(wh_tree *tree, wh_folder *folder, wh_folder_visitor visit, void *user);

/* Whether there is an image in or below a folder that has been explored. One that could not be read
 * may hold some. */
bool wh_holds_images(const wh_folder *folder);

/* The subfolder or file with one of the space-separated names, in any case; or NULL. */
wh_folder *wh_find_folder(const wh_folder *folder, const char *names);
const char *wh_find_file(const wh_folder *folder, const char *names);

/* The split that the nearest of a folder and those above it is named for, or WH_NO_SPLIT. */
int wh_split_of(const wh_folder *folder);

/* The split of the first folder in a file's path that is named for one, or WH_NO_SPLIT. */
int wh_split_in_path(const whet_dataset *dataset, const char *path);

/* An unpacked archive is often one folder around all the images. Returns that folder, or NULL. */
wh_folder *wh_only_folder(const wh_folder *level);

#endif
