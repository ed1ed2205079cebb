/* Showing the progress of fine-tuning and evaluation, and stopping them at a signal. */
#include "cli.h"
#include "clock.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

/* When the first signal came, in milliseconds; 0 before that. Any thread may get a signal. */
static atomic_llong interrupted;

/* A person who asks again wants to leave at once. `timeout` sends each signal twice in a moment,
 * and a terminal that has gone keeps breaking its pipes. */
static void on_signal(int number)
{
    long long now = (long long)(1000 * monotonic_seconds()) + 1;
    long long first = 0;
    if (atomic_compare_exchange_strong(&interrupted, &first, now) || now - first < 500 ||
        number == SIGHUP || number == SIGPIPE)
        return;
    signal(number, SIG_DFL);
    raise(number);
}

void catch_signals(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    struct sigaction hangup;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGPIPE, &action, NULL);
    /* Under nohup the run goes on. */
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
}

/* The line has the others in places of their own, or leaves them to --json. */
static bool is_score(const char *key, const char *chosen)
{
    static const char *const others[] = {"epoch", "loss",      "val_loss", "images_per_s",
                                         "lr",    "threshold", "map50"};
    for (size_t i = 0; i < COUNT(others); i++)
        if (strcmp(key, others[i]) == 0)
            return chosen && strcmp(key, chosen) == 0 && !strstr(key, "loss");
    return true;
}

static void print_epoch(const job *work, const whet_progress *progress)
{
    json_t *metrics = json_loads(progress->metrics, 0, NULL);
    if (work->given.json) {
        print_json(metrics);
        return;
    }
    clear_progress();
    bool has_loss = json_object_get(metrics, "loss");
    if (has_loss)
        printf("epoch %2d/%d  loss %.4f", progress->epoch, progress->epochs, progress->loss);
    else
        printf("threshold %.4f", number_in(metrics, "threshold"));
    if (has_loss && (!isnan(progress->validation_loss) || !isnan(progress->score)))
        printf("  val loss %.4f", progress->validation_loss);
    const char *key;
    const json_t *value;
    json_object_foreach (metrics, key, value)
        if (json_is_number(value) && is_score(key, work->given.finetune.best_metric))
            printf(strstr("mae rmse", key) ? "  %s %.4g" : "  %s %.4f", key,
                   json_number_value(value));
    json_decref(metrics);
    if (!isnan(progress->images_per_s))
        printf("  %.1f images/s", progress->images_per_s);
    putchar('\n');
    fflush(stdout);
}

bool report_progress(void *work, const whet_progress *progress)
{
    char label[40] = "validating";
    char detail[96];
    if (progress->stage == WHET_STAGE_EPOCH_END) {
        print_epoch(work, progress);
        return !interrupted;
    }
    if (progress->stage == WHET_STAGE_TRAINING)
        snprintf(label, sizeof label, "epoch %d/%d", progress->epoch, progress->epochs);
    else if (progress->stage != WHET_STAGE_EVALUATING)
        snprintf(label, sizeof label, "%s",
                 progress->stage == WHET_STAGE_CALIBRATING ? "calibrating" : "trying layers");
    double left = isnan(progress->seconds_left)
                      ? (double)(progress->total - progress->done) / progress->images_per_s
                      : progress->seconds_left;
    long seconds = lround(fmin(left, 1e9));
    char speed[32] = "";
    if (!isnan(progress->images_per_s))
        snprintf(speed, sizeof speed, "%.1f images/s, ", progress->images_per_s);
    snprintf(detail, sizeof detail, "%s%ld:%02ld:%02ld left", speed, seconds / 3600,
             seconds / 60 % 60, seconds % 60);
    show_progress(label, (double)progress->done, (double)progress->total, detail);
    return !interrupted;
}
