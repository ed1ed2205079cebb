/* What a fine-tuned classifier needs to tell foreign images: prototypes of the training images'
 * embeddings, by spherical k-means, and a threshold from the validation images. Every rank does the
 * whole of it, and so has the same model. */
#include "model/novelty.h"
#include "model/predict/predictor.h"
#include "train/loop/run.h"

#include <math.h>

/* How many images of a split are embedded, and how many prototypes they become. */
enum { LEAST_IMAGES = 256, IMAGES_PER_CLASS = 8, MOST_IMAGES = 2048 };
enum { LEAST_PROTOTYPES = 32, PROTOTYPES_PER_CLASS = 2, ROUNDS = 5 };

/* Wider ones are flattened feature maps, and too large to save. */
enum { MOST_FEATURES = 8192 };

/* Of ordinary images, the share that may count as unknown. */
static const double false_alarm_rate = 0.05;

/* Rows of length 1. */
typedef struct directions {
    float *rows;
    size_t count;
    size_t width;
} directions;

static size_t group_of(const whet_dataset *data, const wh_sample *sample)
{
    return sample->label_count ? (size_t)wh_labels_of(data, sample)[0] : data->classes.count;
}

typedef struct group {
    size_t size;
    size_t quota;
    size_t seen;
    size_t next; /* its place among those that are chosen */
} group;

/* Evenly spaced images of each class, as many of one as of another, and in the classes' order. */
static whet_status choose_samples(wh_sample_list *chosen, const whet_dataset *data,
                                  whet_split split)
{
    const wh_sample_list *all = &data->splits[split];
    size_t classes = data->classes.count;
    size_t wanted = WH_MIN(WH_MAX(IMAGES_PER_CLASS * classes, LEAST_IMAGES), MOST_IMAGES);
    size_t quota = all->count <= wanted ? wanted : WH_MAX(wanted / classes, 1);
    group *groups;
    WH_NEW(groups, classes + 1);
    for (size_t i = 0; i < all->count; i++)
        groups[group_of(data, &all->items[i])].size++;
    for (size_t i = 0; i <= classes; i++) {
        groups[i].next = chosen->count;
        chosen->count += groups[i].quota = WH_MIN(groups[i].size, quota);
    }
    chosen->items = wh_allocate(chosen->count, sizeof *chosen->items);
    for (size_t i = 0; chosen->items && i < all->count; i++) {
        group *own = &groups[group_of(data, &all->items[i])];
        if (own->seen++ * own->quota % own->size < own->quota)
            chosen->items[own->next++] = all->items[i];
    }
    free(groups);
    return chosen->items ? WHET_OK : WHET_OUT_OF_MEMORY;
}

/* Leaves `out` without rows if the model has no embedding that can be used. */
static whet_status embed_batches(directions *out, whet_predictor *predictor, wh_loader *loader)
{
    for (size_t done = 0; done < out->count;) {
        wh_loaded_batch batch;
        const whet_result *result;
        whet_tensor rows;
        WH_TRY(wh_loader_next(loader, &batch));
        WH_TRY(wh_feed_pixels(&predictor->feed, predictor->model, batch.pixels, batch.dtype,
                              batch.count));
        WH_TRY(wh_predictor_run_feed(predictor, &result));
        if (whet_result_get(result, "embedding", &rows) != WHET_OK || rows.rank != 2 ||
            rows.dtype != WHET_F32 || rows.shape[1] > MOST_FEATURES)
            return WHET_OK;
        out->width = (size_t)rows.shape[1];
        if (!out->rows)
            WH_NEW(out->rows, out->count * out->width);
        memcpy(out->rows + done * out->width, rows.data, batch.count * out->width * sizeof(float));
        done += batch.count;
    }
    for (size_t i = 0; i < out->count; i++)
        wh_normalise_row(out->rows + i * out->width, out->width);
    return WHET_OK;
}

static whet_status embed(directions *out, const wh_run *run, whet_predictor *predictor,
                         whet_split split)
{
    whet_dataset some = *run->data;
    some.splits[split] = (wh_sample_list){0};
    wh_loader *loader = NULL;
    wh_loader_plan plan = {0};
    whet_status status = choose_samples(&some.splits[split], run->data, split);
    /* A batch is no larger than the part that one device has trained on. */
    if (status == WHET_OK)
        status = wh_plan_split(
            &plan, predictor->model, &some, split, run->device,
            (int)wh_divide_up((int64_t)run->plan.batch_size, wh_replica_count(run->device)));
    plan.shard = 0;
    plan.shards = 1;
    plan.deep = run->plan.deep;
    out->count = some.splits[split].count;
    if (status == WHET_OK)
        status = wh_loader_open(&loader, &plan);
    if (status == WHET_OK)
        status = embed_batches(out, predictor, loader);
    wh_loader_free(loader);
    free((void *)plan.labels);
    free(some.splits[split].items);
    return status;
}

static size_t find_nearest(float *cosine, const directions *prototypes, const float *row)
{
    size_t nearest = 0;
    *cosine = -INFINITY;
    for (size_t i = 0; i < prototypes->count; i++) {
        const float *own = prototypes->rows + i * prototypes->width;
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (size_t j = 0; j < prototypes->width; j++)
            sum += own[j] * row[j];
        nearest = sum > *cosine ? i : nearest;
        *cosine = fmaxf(*cosine, sum);
    }
    return nearest;
}

/* It starts from evenly spaced rows, and so from every class. */
static whet_status cluster(directions *prototypes, const directions *all, size_t classes)
{
    size_t width = prototypes->width = all->width;
    size_t wanted = WH_MAX(PROTOTYPES_PER_CLASS * classes, LEAST_PROTOTYPES);
    size_t count = prototypes->count = WH_MIN(WH_MIN(wanted, WH_MOST_PROTOTYPES), all->count);
    float *sums;
    WH_NEW(prototypes->rows, count * width);
    WH_NEW(sums, count * width);
    for (size_t i = 0; i < count; i++)
        memcpy(prototypes->rows + i * width, all->rows + i * all->count / count * width,
               width * sizeof *sums);
    for (int round = 0; round < ROUNDS; round++) {
        /* A trace of its old place keeps a prototype that is nearest to none. */
        for (size_t i = 0; i < count * width; i++)
            sums[i] = 1e-6F * prototypes->rows[i];
        for (const float *row = all->rows; row < all->rows + all->count * width; row += width) {
            float cosine;
            float *sum = sums + find_nearest(&cosine, prototypes, row) * width;
            for (size_t j = 0; j < width; j++)
                sum[j] += row[j];
        }
        for (size_t i = 0; i < count; i++)
            wh_normalise_row(sums + i * width, width);
        memcpy(prototypes->rows, sums, count * width * sizeof *sums);
    }
    free(sums);
    return WHET_OK;
}

static int descending(const void *left, const void *right)
{
    float a = *(const float *)left;
    float b = *(const float *)right;
    return (a < b) - (a > b);
}

/* A new image is as likely to take any of the n + 1 places among the validation images' scores. So
 * the k-th highest of those is passed by k in n + 1 images like them. */
static whet_status set_threshold(wh_run *run, json_t **novelty, const directions *prototypes,
                                 const directions *held_out)
{
    /* Keeps the image that sets the threshold below it, whatever the order of the sums. */
    const double rounding = 1e-5;
    float *scores;
    WH_NEW(scores, held_out->count);
    for (size_t i = 0; i < held_out->count; i++) {
        find_nearest(&scores[i], prototypes, held_out->rows + i * held_out->width);
        scores[i] = fmaxf(1 - scores[i], 0);
    }
    qsort(scores, held_out->count, sizeof *scores, descending);
    double places = (double)held_out->count + 1;
    double k = fmax(floor(false_alarm_rate * places), 1);
    double threshold = scores[(size_t)k - 1] + rounding;
    free(scores);
    wh_json_set(novelty, "threshold", json_real(threshold));
    if (!*novelty)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    return wh_tell(&run->findings,
                   "an image with a novelty over %.3g counts as unknown, as about %.0f%% of those "
                   "like the %zu validation images will",
                   threshold, 100 * k / places, held_out->count);
}

static bool is_usable(const directions *embeddings)
{
    return embeddings->rows &&
           wh_all_finite(embeddings->rows, embeddings->count * embeddings->width);
}

enum { TRAINING, VALIDATION, PROTOTYPES, SETS };

static whet_status measure(wh_run *run, whet_model *model, whet_predictor *predictor,
                           directions *sets)
{
    wh_executor_expect_few_runs(&predictor->executor);
    WH_TRY(embed(&sets[TRAINING], run, predictor, WHET_SPLIT_TRAIN));
    WH_TRY(embed(&sets[VALIDATION], run, predictor, WHET_SPLIT_VALIDATION));
    if (!is_usable(&sets[TRAINING]) || !is_usable(&sets[VALIDATION]))
        return wh_tell(&run->findings,
                       "the model will give no novelty, which needs an embedding of at most %d "
                       "finite numbers",
                       MOST_FEATURES);
    directions *prototypes = &sets[PROTOTYPES];
    WH_TRY(cluster(prototypes, &sets[TRAINING], run->data->classes.count));
    model->novelty = json_object();
    wh_json_set(&model->novelty, "prototypes",
                wh_prototypes_json(prototypes->rows, prototypes->count, prototypes->width));
    return set_threshold(run, &model->novelty, prototypes, &sets[VALIDATION]);
}

whet_status wh_learn_novelty(wh_run *run, whet_model *model)
{
    if (!wh_classifies(model->task) || run->data->splits[WHET_SPLIT_VALIDATION].count == 0)
        return WHET_OK;
    whet_predictor *predictor;
    WH_TRY(whet_predictor_create(&predictor, model, run->device, NULL));
    directions sets[SETS] = {{0}};
    whet_status status = measure(run, model, predictor, sets);
    for (int i = 0; i < SETS; i++)
        free(sets[i].rows);
    whet_predictor_free(predictor);
    return status;
}
