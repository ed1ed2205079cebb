/* A square plot for each value, on whose diagonal a perfect model's points would lie. */
#include "train/evaluation/scatter.h"

#include "train/evaluation/html.h"

#include <math.h>

enum { SIDE = 240, LEFT = 84, BELOW = 42, EDGE = 30, MOST_POINTS = 2000, MOST_PLOTS = 48 };

typedef struct plot {
    const wh_task_report *shown;
    const wh_tally *tally;
    size_t class;
    double low; /* both axes go from here, in `steps` of a round size */
    double step;
    int steps;
} plot;

static bool find_point(wh_point *point, const plot *own, size_t sample)
{
    return own->shown->point(point, own->tally, sample, own->class) && isfinite(point->y);
}

/* False if there is no point. */
static bool find_axes(plot *own)
{
    double low = INFINITY;
    double high = -INFINITY;
    wh_point point;
    for (size_t i = 0; i < own->tally->samples; i++) {
        if (find_point(&point, own, i)) {
            low = fmin(low, fmin(point.x, point.y));
            high = fmax(high, fmax(point.x, point.y));
        }
    }
    if (low > high)
        return false;
    double least = high > low ? (high - low) / 4 : fmax(fabs(low), 1);
    double unit = pow(10, floor(log10(least)));
    own->step = unit * (least <= unit ? 1 : least <= 2 * unit ? 2 : least <= 5 * unit ? 5 : 10);
    own->low = own->step * floor(low / own->step);
    own->steps = (int)fmax(ceil((high - own->low) / own->step), 1);
    return true;
}

static double place_of(const plot *own, double value)
{
    return SIDE * (value - own->low) / (own->step * own->steps);
}

static void draw_axes(FILE *page, const plot *own)
{
    for (int i = 0; i <= own->steps; i++) {
        double value = own->step * (rint(own->low / own->step) + i);
        double at = place_of(own, value);
        fprintf(page,
                "<path stroke=\"#ddd\" d=\"M%.1f 0V%dM0 %.1fH%d\"/><text x=\"%.1f\" y=\"%d\" "
                "text-anchor=\"middle\">%.7g</text><text x=\"-6\" y=\"%.1f\" "
                "text-anchor=\"end\">%.7g</text>",
                at, SIDE, SIDE - at, SIDE, at, SIDE + 16, value, SIDE - at + 4, value);
    }
    fprintf(page,
            "<path stroke=\"#d95f02\" d=\"M0 %dL%d 0\"/><g text-anchor=\"middle\"><text x=\"%d\" "
            "y=\"%d\">true</text><text transform=\"rotate(-90)\" x=\"%d\" y=\"%d\">predicted"
            "</text></g>",
            SIDE, SIDE, SIDE / 2, SIDE + 34, -SIDE / 2, 14 - LEFT);
}

static void draw_plot(FILE *page, const plot *own)
{
    fprintf(page,
            "<figure><svg width=\"%d\" height=\"%d\" role=\"img\" aria-label=\"predicted against "
            "true\"><g transform=\"translate(%d 8)\">",
            LEFT + SIDE + EDGE, 8 + SIDE + BELOW, LEFT);
    draw_axes(page, own);
    fputs("<g fill=\"#1b6ca8\" fill-opacity=\".55\">", page);
    wh_point point;
    for (size_t i = 0; i < own->tally->samples; i += (own->tally->samples - 1) / MOST_POINTS + 1)
        if (find_point(&point, own, i))
            fprintf(page, "<circle r=\"2.5\" cx=\"%.1f\" cy=\"%.1f\"/>", place_of(own, point.x),
                    SIDE - place_of(own, point.y));
    fputs("</g></g></svg><figcaption style=\"text-align:center\">", page);
    wh_put_escaped(page, own->tally->class_names[own->class]);
    fputs("</figcaption></figure>\n", page);
}

void wh_write_scatter_plots(FILE *page, const wh_task_report *shown, const wh_tally *tally)
{
    fputs("<h2>Predicted against true</h2>\n", page);
    for (size_t i = 0; i < WH_MIN(tally->classes, MOST_PLOTS); i++) {
        plot own = {shown, tally, .class = i};
        if (find_axes(&own))
            draw_plot(page, &own);
    }
}
