/* Opens what a device's name and options stand for: one device, a list, or one rank of several. */
#include "core/os/cores.h"
#include "core/os/process.h"
#include "core/random.h"
#include "runtime/backends.h"
#include "runtime/device.h"
#include "runtime/module.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_LISTED = 64, DEFAULT_TIMEOUT = 300, MAX_TIMEOUT = 1000000 };

static int share_of_cores(const char *list)
{
    int count = 0;
    for (const char *name = list; name; name = strchr(name, ',') ? strchr(name, ',') + 1 : NULL)
        count += !wh_names_gpu(name + strspn(name, " "));
    return WH_MAX(wh_available_cores() / WH_MAX(count, 1), 1);
}

static whet_status open_list(whet_device **out, const char *list, int turn,
                             whet_device_options options)
{
    int threads = options.threads;
    for (const char *rest = list; rest; rest = strchr(rest, ',') ? strchr(rest, ',') + 1 : NULL) {
        char name[64];
        rest += strspn(rest, " ");
        snprintf(name, sizeof name, "%.*s", (int)strcspn(rest, ","), rest);
        WH_REQUIRE(!*out || (*out)->others.count + 1 < MAX_LISTED,
                   "a list holds at most %d devices", MAX_LISTED);
        bool shares_cores = !threads && strchr(list, ',') && !wh_names_gpu(name);
        options.threads = shares_cores ? share_of_cores(list) : threads;
        whet_device *device = NULL;
        WH_TRY(wh_device_open_one(&device, name, turn, &options));
        if (!*out) {
            *out = device;
            continue;
        }
        char *joined = wh_format("%s,%s", whet_device_name(*out), device->name);
        free((*out)->list_name);
        (*out)->list_name = joined;
        if (!joined || !WH_PUSH((*out)->others, device)) {
            whet_device_free(device);
            return WHET_OUT_OF_MEMORY;
        }
    }
    return WHET_OK;
}

/* Ranks on one machine take its GPUs in turn, and share its cores unless each was given some. */
static whet_status find_neighbours(wh_peers *peers, whet_device_options *options, int *turn)
{
    char machine[WH_HOST_NAME_SIZE];
    wh_host_name(machine);
    WH_TRY(wh_peers_agree(peers, "whet's version", wh_hash_text(0, PACKAGE_VERSION)));
    WH_TRY(wh_peers_meet(peers, "opening a device", wh_hash_text(0, machine)));
    int neighbours = 0;
    for (int rank = 0; rank < peers->calls.ranks; rank++) {
        if (rank == peers->calls.rank)
            *turn = neighbours;
        neighbours += peers->values[rank] == peers->values[peers->calls.rank];
    }
    if (!options->threads)
        options->threads =
            WH_MAX(WH_MIN(wh_available_cores(), wh_machine_cores() / WH_MAX(neighbours, 1)), 1);
    return WHET_OK;
}

static whet_status open_rank(whet_device **out, const char *name, whet_device_options *options,
                             wh_peers *peers, const wh_mpi_module **mpi)
{
    if (options->mpi) {
        WH_TRY(wh_load_mpi(options->module_directory, mpi));
        whet_status status =
            (*mpi)->open(options->mpi_communicator, options->timeout, &peers->calls);
        if (status != WHET_OK)
            return WH_FAIL(status, "%s", peers->calls.last_error(peers->calls.user));
    }
    WH_TRY(wh_peers_open(peers, options->mpi ? &peers->calls : options->collectives,
                         options->timeout));
    int turn = -1;
    if (peers->calls.ranks > 1) {
        WH_REQUIRE(!strchr(name, ','),
                   "each of several processes has one device, not '%s'; start a rank for each",
                   name);
        WH_TRY(find_neighbours(peers, options, &turn));
    }
    return open_list(out, name, turn, *options);
}

static void leave(wh_peers *peers, const wh_mpi_module *mpi)
{
    if (mpi && peers->calls.user && !wh_is_forked())
        mpi->close(peers->calls.user, peers->timeout);
    free(peers->values);
}

whet_status whet_device_open(whet_device **out, const char *name,
                             const whet_device_options *options)
{
    WH_CLEAR_OUT(out);
    WH_READ_OPTIONS(whet_device_options, known, options);
    WH_REQUIRE((unsigned)known.reduce <= WHET_REDUCE_PATH_HOST,
               "the path %d for reducing is unknown", (int)known.reduce);
    WH_REQUIRE(known.timeout >= 0 && known.timeout <= MAX_TIMEOUT,
               "the time-out is %g s; it must be at most %d, or 0 for the default", known.timeout,
               MAX_TIMEOUT);
    WH_REQUIRE(!(known.mpi && known.collectives),
               "a device takes MPI or collectives of your own, not both");
    WH_TRY(wh_claim_process());
    known.timeout = known.timeout > 0 ? known.timeout : DEFAULT_TIMEOUT;
    wh_peers peers = {.calls.ranks = 1};
    const wh_mpi_module *mpi = NULL;
    whet_status status = open_rank(out, name ? name : "auto", &known, &peers, &mpi);
    if (status != WHET_OK || !*out) {
        status = wh_peers_settle(&peers, status);
        whet_device_free(*out);
        *out = NULL;
        leave(&peers, mpi);
        return status;
    }
    free((*out)->peers.values);
    (*out)->peers = peers;
    (*out)->mpi = mpi;
    return WHET_OK;
}

void wh_device_release_replicas(whet_device *device)
{
    for (size_t i = 0; i < device->others.count; i++)
        whet_device_free(device->others.items[i]);
    free(device->others.items);
    free(device->list_name);
    leave(&device->peers, device->mpi);
}

int whet_device_rank(const whet_device *device)
{
    return device ? device->peers.calls.rank : 0;
}
