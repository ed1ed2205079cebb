/* Tasks: learn what good parts look like, and then inspect a frame.
 *
 *     cc anomalies.c $(pkg-config --cflags --libs whet) -o anomalies
 *     ./anomalies "$(whet download hf:facebook/dinov2-small)" good/ frame.tif
 */
#include <stdio.h>
#include <whet/whet.h>

int main(int argc, char **argv)
{
    if (argc != 4) {
        fprintf(stderr, "usage: %s BACKBONE GOOD_IMAGES IMAGE\n", argv[0]);
        return 2;
    }
    whet_device *device = NULL;
    whet_model *backbone = NULL;
    whet_dataset *good = NULL;
    whet_model *model = NULL; /* whet_model_save keeps it for the next time */
    whet_predictor *predictor = NULL;
    whet_image *frame = NULL; /* or fill in a whet_image that points at your camera's pixels */
    const whet_result *result;
    whet_anomaly verdict;
    whet_dataset_options options;
    whet_dataset_options_init(&options, sizeof options);
    options.task = WHET_TASK_ANOMALY;

    bool failed = whet_device_open(&device, "auto", NULL) ||
                  whet_model_open(&backbone, argv[1], NULL) ||
                  whet_dataset_open(&good, argv[2], &options) ||
                  whet_finetune(&model, backbone, good, device, NULL) ||
                  whet_predictor_create(&predictor, model, device, NULL) ||
                  whet_image_load_unchanged(&frame, argv[3]) ||
                  whet_predictor_run_images(predictor, frame, 1, &result) ||
                  whet_result_anomaly(result, 0, &verdict);
    if (failed)
        fprintf(stderr, "%s\n", whet_last_error());
    else
        printf("%s: it scores %.3f, and the threshold is %.3f\n",
               verdict.anomalous ? "anomalous" : "good", verdict.score, verdict.threshold);

    whet_image_free(frame);
    whet_predictor_free(predictor);
    whet_model_free(model);
    whet_dataset_free(good);
    whet_model_free(backbone);
    whet_device_free(device);
    return failed;
}
