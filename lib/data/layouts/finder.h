/* Finding the image that a list or an annotation names: by its path, or else by its name alone. */
#ifndef WH_DATA_FINDER_H
#define WH_DATA_FINDER_H

#include "data/layouts/tree.h"

/* Zero it but for the tree, and free the items to end. */
typedef struct wh_finder {
    wh_tree *tree;
    char resolved_root[PATH_MAX];
    bool indexed;
    bool test_shares_names; /* with another split, as when each numbers its images from 0 */
    WH_LIST(struct wh_indexed_image) images;
    const char *near; /* may be NULL; of images that fit alike, the nearest to this file is taken */
} wh_finder;

typedef struct wh_found {
    const char *path;  /* NULL if there is no such image */
    const char *rival; /* another that fits as well, or NULL */
    char direct[PATH_MAX];
} wh_found;

/* Sets `direct` to the name as a path from `folder`, and `path` to that if it is a file. */
void wh_find_by_path(wh_finder *finder, wh_found *found, const wh_folder *folder, const char *name);

/* Looks in all folders, those of `split` first. The name may lack its ending and its folders. */
whet_status wh_find_by_name(wh_finder *finder, wh_found *found, int split, const char *name);

#endif
