/* Tasks: count the objects of each class in a frame.
 *
 *     cc count.c $(pkg-config --cflags --libs whet) -o count
 *     ./count tuned frame.jpg
 */
#include <stdio.h>
#include <whet/whet.h>

enum { CAPACITY = 1000 }; /* any more are in the total, but not in their classes */

static void print_counts(const whet_model *model, const whet_detection *found, size_t count)
{
    printf("%zu objects\n", count);
    for (size_t index = 0; index < whet_model_class_count(model); index++) {
        size_t of_class = 0;
        for (size_t i = 0; i < count && i < CAPACITY; i++)
            of_class += found[i].index == index;
        if (of_class > 0)
            printf("%5zu %s\n", of_class, whet_model_class_name(model, index));
    }
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: %s DETECTOR IMAGE\n", argv[0]);
        return 2;
    }
    whet_device *device = NULL;
    whet_model *model = NULL;
    whet_predictor *predictor = NULL;
    whet_image *frame = NULL; /* or fill in a whet_image that points at your camera's pixels */
    const whet_result *result;
    whet_detection found[CAPACITY];
    size_t count;

    /* A threshold of -1 stands for the model's own. */
    bool failed =
        whet_device_open(&device, "auto", NULL) || whet_model_open(&model, argv[1], NULL) ||
        whet_predictor_create(&predictor, model, device, NULL) ||
        whet_image_load(&frame, argv[2]) ||
        whet_predictor_run_images(predictor, frame, 1, &result) ||
        whet_result_boxes(result, 0, frame->width, frame->height, -1, found, CAPACITY, &count);
    if (failed)
        fprintf(stderr, "%s\n", whet_last_error());
    else
        print_counts(model, found, count);

    whet_image_free(frame);
    whet_predictor_free(predictor);
    whet_model_free(model);
    whet_device_free(device);
    return failed;
}
