/* Draws the scores of good images above an axis, those of anomalous ones below it, and the
 * threshold across both. */
#include "train/evaluation/histogram.h"

#include "tasks/anomaly.h"

#include <math.h>

enum { WIDTH = 600, HALF = 90, MARGIN = 24 };

static void draw_bars(FILE *page, const json_t *counts, int verdict, double most)
{
    const char *colour = verdict == WH_GOOD ? "#1b6ca8" : "#d95f02";
    double step = (double)WIDTH / (double)json_array_size(counts);
    for (size_t i = 0; i < json_array_size(counts); i++) {
        double height = HALF * json_number_value(json_array_get(counts, i)) / most;
        fprintf(page, "<rect fill=\"%s\" x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\"/>",
                colour, step * (double)i, verdict == WH_GOOD ? -height : 0, step - 1, height);
    }
    fprintf(page, "<text fill=\"%s\" x=\"%d\" y=\"%d\">%s</text>", colour, WIDTH + 8,
            verdict == WH_GOOD ? -8 : 16, wh_verdict_names[verdict]);
}

void wh_write_histogram(FILE *page, const json_t *metrics)
{
    const json_t *histogram = json_object_get(metrics, "histogram");
    if (!histogram)
        return;
    double low = wh_json_get(histogram, "low");
    double high = wh_json_get(histogram, "high");
    double threshold = wh_json_get(metrics, "threshold");
    double most = 1;
    for (int verdict = 0; verdict < WH_VERDICTS; verdict++) {
        const json_t *counts = json_object_get(histogram, wh_verdict_names[verdict]);
        for (size_t i = 0; i < json_array_size(counts); i++)
            most = fmax(most, json_number_value(json_array_get(counts, i)));
    }
    fprintf(page, "<h2>Scores</h2>\n<p>An image is anomalous if it scores above %.4f.\n",
            threshold);
    if (!isnan(wh_json_get(metrics, "pixel_auroc")))
        fprintf(page, "The AUROC of pixels is %.4f.\n", wh_json_get(metrics, "pixel_auroc"));
    fprintf(page,
            "</p><svg width=\"%d\" height=\"%d\" role=\"img\" aria-label=\"images by score\"><g "
            "transform=\"translate(%d %d)\">",
            WIDTH + 5 * MARGIN, 2 * (HALF + MARGIN), 3 * MARGIN / 2, HALF + MARGIN);
    for (int verdict = 0; verdict < WH_VERDICTS; verdict++)
        draw_bars(page, json_object_get(histogram, wh_verdict_names[verdict]), verdict, most);
    double x = WIDTH * (threshold - low) / (high - low);
    fprintf(page,
            "<path stroke=\"#222\" d=\"M0 0H%dM%.1f %dV%d\"/><g text-anchor=\"middle\"><text "
            "x=\"%.1f\" y=\"%d\">threshold</text><text y=\"%d\">%.3f</text><text x=\"%d\" "
            "y=\"%d\">%.3f</text></g></g></svg>\n",
            WIDTH, x, -HALF - 4, HALF + 4, x, -HALF - 8, HALF + 18, low, WIDTH, HALF + 18, high);
}
