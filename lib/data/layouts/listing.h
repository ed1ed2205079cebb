/* Finding and reading the files of a data set. */
#ifndef WH_DATA_LISTING_H
#define WH_DATA_LISTING_H

#include "core/os/file.h"
#include "data/dataset.h"

typedef struct wh_listing {
    wh_text_list folders; /* whole paths, sorted, in the data set's pool */
    wh_text_list images;
    wh_text_list others;
} wh_listing;

/* A listing starts zeroed, and is released even after a failure. */
whet_status wh_list_directory(whet_dataset *dataset, const char *path, wh_listing *found);
void wh_listing_release(wh_listing *found);
/* Appends every image at or below a directory. */
whet_status wh_list_images(whet_dataset *dataset, const char *path, wh_text_list *images);
bool wh_is_image_name(const char *name);
/* Whether `length` bytes of text are one of the space-separated words, in any case. */
bool wh_is_one_of(const char *text, size_t length, const char *words);
/* The path whose last part is one of the words in `names`, then `ending`, in any case; or NULL. */
const char *wh_find_named(const wh_text_list *paths, const char *names, const char *ending);

/* The names that each split's folder or file may have, by whet_split. */
extern const char *const wh_split_names[2];

/* Reads a UTF-8 text file into the data set's pool. */
whet_status wh_read_text(whet_dataset *dataset, const char *path, char **text);

#endif
