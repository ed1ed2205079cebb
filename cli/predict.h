/* What the parts of `whet predict` share. */
#ifndef WH_CLI_PREDICT_H
#define WH_CLI_PREDICT_H

#include "cli.h"

enum { DEFAULT_TOP = 5 };

typedef struct image_file {
    char *path;
    int operand;   /* that named it, or the folder that holds it */
    size_t inside; /* where its path within that folder starts; 0 if it was named itself */
} image_file;

typedef struct image_list {
    image_file *items;
    size_t count;
    size_t capacity;
    bool is_incomplete; /* a folder was empty or unreadable, which has been reported */
    json_t *mask_names; /* by path: what check_mask_names chose, below -o and without an ending */
} image_list;

/* In images.c. Lists the images that the operands name, with each folder's in sorted order. A model
 * that `draws` is spared the pictures that it drew before. */
int list_images(image_list *list, const arguments *given, bool draws);
void release_images(image_list *list);

/* In mask_names.c. The endings are a mask's and an overlay's. */
extern const char *const picture_endings[2];
bool is_picture_name(const char *name);
const char *mask_name(const image_list *list, const char *path);

/* In csv.c. `top` is a ranking, as print_ranking takes it, and `scores` has one for each class. The
 * files may be NULL. */
int print_csv_header(const job *work, const whet_result *result);
void print_csv_classes(const job *work, const char *path, const json_t *top, const float *scores,
                       const char *mask, const char *overlay);
void print_csv_embedding(const char *path, const float *values, size_t count);

static inline const task_traits *model_traits(const job *work)
{
    return traits_of(whet_model_task(work->model));
}

static inline size_t ranking_length(const job *work)
{
    size_t wanted = work->given.top ? (size_t)work->given.top : DEFAULT_TOP;
    size_t classes = whet_model_class_count(work->model);
    return wanted < classes ? wanted : classes;
}

#endif
