/* Tasks: fine-tune a model on a folder of images, save it, and classify a photo.
 *
 *     cc finetune.c $(pkg-config --cflags --libs whet) -o finetune
 *     ./finetune "$(whet download hf:timm/resnet18.a1_in1k)" photos tuned new.jpg
 */
#include <stdio.h>
#include <whet/whet.h>

int main(int argc, char **argv)
{
    if (argc != 5) {
        fprintf(stderr, "usage: %s MODEL DATA OUTPUT_DIRECTORY IMAGE\n", argv[0]);
        return 2;
    }
    whet_device *device = NULL;
    whet_model *pretrained = NULL;
    whet_model *tuned = NULL;
    whet_dataset *data = NULL;
    whet_image *image = NULL;
    whet_predictor *predictor = NULL;
    const whet_result *result;
    whet_prediction best;

    /* WHET_OK is 0, so the chain stops at the first failure. */
    bool failed = whet_device_open(&device, "auto", NULL) ||
                  whet_model_open(&pretrained, argv[1], NULL) ||
                  whet_dataset_open(&data, argv[2], NULL) ||
                  whet_finetune(&tuned, pretrained, data, device, NULL) ||
                  whet_model_save(tuned, argv[3]) || whet_image_load_unchanged(&image, argv[4]) ||
                  whet_predictor_create(&predictor, tuned, device, NULL) ||
                  whet_predictor_run_images(predictor, image, 1, &result) ||
                  whet_result_top(result, 0, &best, 1);
    if (failed)
        fprintf(stderr, "%s\n", whet_last_error());
    else
        printf("%s: %s (%.2f)\n", argv[4], best.label, best.score);

    whet_predictor_free(predictor);
    whet_image_free(image);
    whet_dataset_free(data);
    whet_model_free(tuned);
    whet_model_free(pretrained);
    whet_device_free(device);
    return failed;
}
