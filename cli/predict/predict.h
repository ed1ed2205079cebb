/* What the parts of `whet predict` share. */
#ifndef WH_CLI_PREDICT_H
#define WH_CLI_PREDICT_H

#include "../cli.h"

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
    json_t *
        picture_names; /* by path: what check_picture_names chose, below -o and without an ending */
} image_list;

/* In images.c. Lists the images that the operands name, with each folder's in sorted order. A model
 * that `draws` is spared the pictures that it drew before. */
int list_images(image_list *list, const arguments *given, bool draws);
void release_images(image_list *list);

/* In reader.c. Starting gives NULL if memory ran out. Reading gives the list's next image, for the
 * caller to free; or reports why it cannot, and gives NULL. */
typedef struct image_reader image_reader;
image_reader *start_reader(const image_list *list, int threads);
whet_image *read_image(image_reader *reader);
void stop_reader(image_reader *reader);
size_t image_bytes(const whet_image *image);

/* In picture_names.c. The second gives the path of an image's picture, and makes its folder. */
enum { MASK_PICTURE, OVERLAY_PICTURE, BOXES_PICTURE, HEAT_PICTURE, PICTURES };
bool is_picture_name(const char *name);
int prepare_picture_path(char *out, const arguments *given, const char *path, int picture);

/* In draw.c. The pixels are packed, and of the image's size. `format` is libpng's. */
int write_png(const char *path, const whet_image *image, const void *pixels, unsigned format,
              const uint8_t *palette);
void draw_image(uint8_t *rgb, const whet_image *image, const whet_model *model);
void draw_heat(uint8_t *rgb, const float *heat, size_t area, float low, float high);
void draw_boxes(uint8_t *rgb, const whet_image *image, const whet_detection *boxes, size_t count);

/* In classes.c. A ranking is [{index, label, score}], and goes on from the current line. */
int open_explainer(job *work);
bool has_novelty(const whet_result *result);
int print_classes(const job *work, const whet_result *result, size_t sample, const char *path,
                  const whet_image *image, whet_prediction *top, size_t k);
void print_ranking(const json_t *top);

/* In values.c. */
int print_values(const job *work, const whet_result *result, size_t sample, const char *path);

/* In csv.c. `top` is a ranking, as print_ranking takes it, and `scores` has one for each class. The
 * files may be NULL. */
int print_csv_header(const job *work, const whet_result *result);
void print_csv_classes(const job *work, const char *path, const json_t *top, const float *scores,
                       const char *mask, const char *overlay);
/* Ends that row, with any novelty that a classifier's JSON `answer` has. Either may be NULL. */
void end_csv_classes(const json_t *answer, const char *picture);
void print_csv_box(const char *path, const whet_detection *box); /* NULL for an image with none */
void print_csv_numbers(const char *path, const float *values, size_t count);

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
