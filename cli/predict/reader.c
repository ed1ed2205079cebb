/* Decodes a list's images on several threads, ahead of the one that predicts. */
#include "predict.h"

#include <pthread.h>
#include <string.h>

enum { MOST_THREADS = 32, MOST_AHEAD = 256 };

/* For the images that wait, and those that are being decoded if they are like the largest so far.
 */
static const size_t most_bytes = (size_t)128 << 20;

typedef struct decoded {
    bool is_done;
    whet_image *image;
    char message[1024]; /* if there is no image */
} decoded;

struct image_reader {
    const image_list *list;
    int thread_count;
    pthread_t threads[MOST_THREADS];
    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t room;
    pthread_cond_t done;
    size_t claimed;
    size_t taken;
    size_t largest;
    bool stops;
    decoded ring[MOST_AHEAD];
};

size_t image_bytes(const whet_image *image)
{
    return image ? image->row_stride * (size_t)image->height : 0;
}

static bool has_room(const image_reader *reader)
{
    size_t ahead = reader->claimed - reader->taken;
    return ahead == 0 || (ahead < MOST_AHEAD && reader->largest > 0 &&
                          (ahead + 1) * reader->largest <= most_bytes);
}

/* The lock is held, and is let go meanwhile. */
static void decode_next(image_reader *reader)
{
    size_t index = reader->claimed++;
    decoded *slot = &reader->ring[index % MOST_AHEAD];
    pthread_mutex_unlock(&reader->lock);
    if (whet_image_load_unchanged(&slot->image, reader->list->items[index].path) != WHET_OK)
        snprintf(slot->message, sizeof slot->message, "%s", whet_last_error());
    pthread_mutex_lock(&reader->lock);
    slot->is_done = true;
    if (image_bytes(slot->image) > reader->largest) {
        reader->largest = image_bytes(slot->image);
        pthread_cond_broadcast(&reader->room);
    }
    pthread_cond_signal(&reader->done);
}

static void *work(void *argument)
{
    image_reader *reader = argument;
    pthread_mutex_lock(&reader->lock);
    while (!reader->stops && reader->claimed < reader->list->count) {
        if (has_room(reader))
            decode_next(reader);
        else
            pthread_cond_wait(&reader->room, &reader->lock);
    }
    pthread_mutex_unlock(&reader->lock);
    return NULL;
}

image_reader *start_reader(const image_list *list, int threads)
{
    image_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return NULL;
    reader->list = list;
    pthread_mutex_init(&reader->lock, NULL);
    pthread_cond_init(&reader->room, NULL);
    pthread_cond_init(&reader->done, NULL);
    while (threads > 1 && reader->thread_count < threads && reader->thread_count < MOST_THREADS &&
           (size_t)reader->thread_count < list->count &&
           pthread_create(&reader->threads[reader->thread_count], NULL, work, reader) == 0)
        reader->thread_count++;
    return reader;
}

whet_image *read_image(image_reader *reader)
{
    pthread_mutex_lock(&reader->lock);
    decoded *slot = &reader->ring[reader->taken % MOST_AHEAD];
    if (reader->claimed == reader->taken)
        decode_next(reader);
    while (!slot->is_done)
        pthread_cond_wait(&reader->done, &reader->lock);
    whet_image *image = slot->image;
    if (!image)
        failure("%s", slot->message);
    slot->image = NULL;
    slot->is_done = false;
    reader->taken++;
    pthread_cond_signal(&reader->room);
    pthread_mutex_unlock(&reader->lock);
    return image;
}

void stop_reader(image_reader *reader)
{
    if (!reader)
        return;
    pthread_mutex_lock(&reader->lock);
    reader->stops = true;
    pthread_cond_broadcast(&reader->room);
    pthread_mutex_unlock(&reader->lock);
    for (int i = 0; i < reader->thread_count; i++)
        pthread_join(reader->threads[i], NULL);
    for (size_t i = 0; i < MOST_AHEAD; i++)
        whet_image_free(reader->ring[i].image);
    pthread_cond_destroy(&reader->done);
    pthread_cond_destroy(&reader->room);
    pthread_mutex_destroy(&reader->lock);
    free(reader);
}
