/* The MPI module. Its collectives never block: it polls them, and between polls reads the notices
 * that ranks send one another, so that a wait can end and say whose fault that is. MPI cannot take
 * back a collective, so after a failure its buffers are left to it for good. */
#include "build_id.h"
#include "core/os/clock.h"
#include "runtime/peers.h"

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum notice_kind { WAITING, FAILED, LEAVING, NOTICE_KINDS } notice_kind;

/* Small enough to be sent without the receiver's help. */
typedef struct notice {
    int32_t kind;
    int32_t status;
    uint64_t done; /* collectives that the sender has completed */
    char text[WH_MESSAGE_SIZE / 2];
} notice;

typedef struct line {
    MPI_Comm parent;
    MPI_Comm comm;
    bool connected;
    bool started_mpi;
    int rank;
    int ranks;
    uint64_t done;
    uint64_t *waiting; /* by rank: the collective that it last said it waits in, from 1 */
    uint64_t
        *left; /* by rank: the first that it will not take part in, from 1; 0 until it leaves */
    notice sent[NOTICE_KINDS];
    char *buffer;
    size_t buffer_size;
    whet_status status;
    char message[WH_MESSAGE_SIZE];
} line;

#define FAIL(own, code, ...) \
    (snprintf((own)->message, sizeof(own)->message, __VA_ARGS__), (own)->status = (code))

static void tell_all(line *own, notice_kind kind, const char *text)
{
    notice *sent = &own->sent[kind];
    *sent = (notice){kind, own->status, own->done, ""};
    snprintf(sent->text, sizeof sent->text, "%.*s", (int)sizeof sent->text - 1, text);
    for (int rank = 0; own->connected && rank < own->ranks; rank++) {
        MPI_Request request;
        if (rank != own->rank &&
            MPI_Isend(sent, sizeof *sent, MPI_BYTE, rank, 0, own->comm, &request) == MPI_SUCCESS)
            MPI_Request_free(&request);
    }
}

static void read_notices(line *own)
{
    int arrived = 0;
    MPI_Status about;
    notice got;
    while (own->connected &&
           MPI_Iprobe(MPI_ANY_SOURCE, 0, own->comm, &arrived, &about) == MPI_SUCCESS && arrived &&
           MPI_Recv(&got, sizeof got, MPI_BYTE, about.MPI_SOURCE, 0, own->comm, &about) ==
               MPI_SUCCESS) {
        if (got.kind == WAITING)
            own->waiting[about.MPI_SOURCE] = got.done + 1;
        else if (got.kind == LEAVING)
            own->left[about.MPI_SOURCE] = got.done + 1;
        else if (own->status == WHET_OK)
            FAIL(own, got.status == WHET_TIMED_OUT ? WHET_TIMED_OUT : WHET_PEER_FAILED, "%.*s",
                 (int)sizeof got.text, got.text);
    }
}

static void pause_after(double waited)
{
    if (waited > 2e-4)
        wh_sleep_microseconds(waited < 0.1 ? 20 : 500);
}

/* Tells the others, and gives the notices a moment to leave. */
static whet_status spread_failure(line *own)
{
    tell_all(own, FAILED, own->message);
    for (double start = wh_seconds(); wh_seconds() - start < 0.02; pause_after(1))
        read_notices(own);
    return own->status;
}

static whet_status name_the_silent(line *own, double timeout)
{
    char list[WH_MESSAGE_SIZE / 4] = "";
    size_t used = 0;
    for (int rank = 0; own->connected && rank < own->ranks && used < sizeof list; rank++)
        if (rank != own->rank && own->waiting[rank] == 0)
            used += (size_t)snprintf(list + used, sizeof list - used, "%sreplica %d",
                                     used ? ", " : "", rank);
    FAIL(own, WHET_TIMED_OUT, "%s did not answer within %.3g s", used ? list : "the network",
         timeout);
    return spread_failure(own);
}

/* For the last part of the time-out, every rank that is waiting says so. A rank that hears this
 * answers, so those that stay silent are the ones at fault. */
static whet_status await(line *own, int started, MPI_Request *request, double timeout)
{
    double start = wh_seconds();
    /* The last tenth is for returning. */
    double end = timeout - fmin(timeout / 10, 10);
    double roll_call = end - fmin(timeout / 5, 2);
    bool answered = false;
    int complete = 0;
    memset(own->waiting, 0, (size_t)own->ranks * sizeof *own->waiting);
    while (started == MPI_SUCCESS &&
           (started = MPI_Test(request, &complete, MPI_STATUS_IGNORE)) == MPI_SUCCESS &&
           !complete) {
        double waited = wh_seconds() - start;
        bool asked = waited > roll_call;
        read_notices(own);
        for (int rank = 0; own->status == WHET_OK && rank < own->ranks; rank++) {
            asked |= own->waiting[rank] != 0;
            if (own->left[rank] && own->left[rank] <= own->done + 1)
                FAIL(own, WHET_PEER_FAILED, "replica %d has closed its device", rank);
        }
        if (own->status != WHET_OK)
            return spread_failure(own);
        if (asked && !answered)
            tell_all(own, WAITING, "");
        answered |= asked;
        if (waited > end)
            return name_the_silent(own, timeout);
        pause_after(waited);
    }
    own->done++;
    if (started == MPI_SUCCESS)
        return WHET_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(started, text, &length);
    FAIL(own, WHET_IO_ERROR, "MPI failed on replica %d: %s", own->rank, text);
    return spread_failure(own);
}

static void give_up(void *user, const char *reason)
{
    line *own = user;
    if (own->status != WHET_OK)
        return;
    FAIL(own, WHET_PEER_FAILED, "replica %d failed: %s", own->rank, reason);
    spread_failure(own);
}

static whet_status reserve(line *own, size_t size)
{
    if (own->status == WHET_OK && size > own->buffer_size) {
        free(own->buffer);
        own->buffer = malloc(size);
        own->buffer_size = own->buffer ? size : 0;
        if (!own->buffer)
            give_up(own, "the host is out of memory");
    }
    return own->status;
}

static whet_status all_gather(void *user, const void *mine, void *all, size_t size, double timeout)
{
    line *own = user;
    MPI_Request request;
    WH_TRY(reserve(own, size * (size_t)own->ranks));
    memcpy(own->buffer + size * (size_t)own->rank, mine, size);
    WH_TRY(await(own,
                 MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, own->buffer, (int)size, MPI_BYTE,
                                own->comm, &request),
                 &request, timeout));
    memcpy(all, own->buffer, size * (size_t)own->ranks);
    return WHET_OK;
}

static whet_status all_reduce(void *user, float *values, size_t count, double timeout)
{
    line *own = user;
    MPI_Request request;
    WH_TRY(reserve(own, count * sizeof *values));
    memcpy(own->buffer, values, count * sizeof *values);
    WH_TRY(await(own,
                 MPI_Iallreduce(MPI_IN_PLACE, own->buffer, (int)count, MPI_FLOAT, MPI_SUM,
                                own->comm, &request),
                 &request, timeout));
    memcpy(values, own->buffer, count * sizeof *values);
    return WHET_OK;
}

static const char *last_error(void *user)
{
    return user ? ((line *)user)->message : "the host is out of memory";
}

static whet_status start_mpi(line *own, int *threading)
{
    int running;
    int ended;
    MPI_Initialized(&running);
    MPI_Finalized(&ended);
    if (ended)
        return FAIL(own, WHET_UNSUPPORTED,
                    "MPI has ended, and cannot start again; to open several devices in turn, call "
                    "MPI_Init yourself");
    own->started_mpi = !running;
    if ((running ? MPI_Query_thread(threading)
                 : MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, threading)) != MPI_SUCCESS)
        return FAIL(own, WHET_IO_ERROR, "MPI cannot start");
    return WHET_OK;
}

static whet_status open_line(const void *communicator, double timeout, whet_collectives *calls)
{
    line *own = calloc(1, sizeof *own);
    *calls = (whet_collectives){sizeof *calls, 0,          1,       own,  all_gather,
                                all_reduce,    last_error, give_up, false};
    int threading;
    WH_TRY(own ? start_mpi(own, &threading) : WHET_OUT_OF_MEMORY);
    own->parent = communicator ? *(const MPI_Comm *)communicator : MPI_COMM_WORLD;
    MPI_Comm_rank(own->parent, &own->rank);
    MPI_Comm_size(own->parent, &own->ranks);
    own->waiting = calloc(2 * (size_t)own->ranks, sizeof *own->waiting);
    if (!own->waiting)
        return FAIL(own, WHET_OUT_OF_MEMORY, "the host is out of memory");
    own->left = own->waiting + own->ranks;
    MPI_Request request;
    WH_TRY(await(own, MPI_Comm_idup(own->parent, &own->comm, &request), &request, timeout));
    MPI_Comm_set_errhandler(own->comm, MPI_ERRORS_RETURN);
    own->connected = true;
    calls->rank = own->rank;
    calls->ranks = own->ranks;
    /* A host that started MPI may be calling it from its own threads. */
    calls->any_thread =
        threading >= (own->started_mpi ? MPI_THREAD_SERIALIZED : MPI_THREAD_MULTIPLE);
    return WHET_OK;
}

/* MPI_Finalize waits for every rank with no deadline, so it is called only once all have left. */
static void close_line(void *user, double timeout)
{
    line *own = user;
    if (own->status != WHET_OK)
        return;
    tell_all(own, LEAVING, "");
    double start = wh_seconds();
    for (int rank = 0; rank < own->ranks; rank++) {
        while (rank != own->rank && !own->left[rank]) {
            read_notices(own);
            if (own->status != WHET_OK || wh_seconds() - start > timeout)
                return;
            pause_after(1);
        }
    }
    MPI_Comm_free(&own->comm);
    if (own->started_mpi)
        MPI_Finalize();
    free(own->waiting);
    free(own->buffer);
    free(own);
}

WHET_API const wh_mpi_module whet_mpi_module = {WH_BUILD_ID, open_line, close_line};
