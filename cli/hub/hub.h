/* What the parts of the Hugging Face hub's client share. Functions that return an exit status leave
 * the cause of a failure in the repository's `problem`, since the cache may yet serve the model. */
#ifndef WH_CLI_HUB_H
#define WH_CLI_HUB_H

#include "../cli.h"

#include <curl/curl.h>
#include <limits.h>

enum { SHA1_LENGTH = 40, SHA256_LENGTH = 64 }; /* in hexadecimal digits */
enum { MAX_NAME = 96, MAX_FILE_NAME = 255, MAX_TOKEN = 8192 };

/* Beside the exit statuses: the repository has no such file. */
enum { ABSENT = -1 };

/* Where whet 0.1.0 kept files whose commit it had not learned. */
#define ZERO_COMMIT "0000000000000000000000000000000000000000"

typedef struct repository {
    char id[2 * MAX_NAME + 2]; /* OWNER/NAME */
    char revision[MAX_NAME + 1];
    char commit[SHA1_LENGTH + 1]; /* empty where the server names none */

    char folder[PATH_MAX];  /* CACHE/models--OWNER--NAME */
    char locks[PATH_MAX];   /* CACHE/.locks/models--OWNER--NAME */
    char partial[PATH_MAX]; /* everything is written here first, and then renamed */

    char endpoint[PATH_MAX / 4];
    char token[MAX_TOKEN];
    char token_source[PATH_MAX]; /* a variable's name or a file's, for messages */
    bool token_is_stored;
    const char *offline;  /* the variable that says so, or NULL */
    double head_timeout;  /* seconds */
    double stall_timeout; /* seconds without a byte */

    CURL *curl;
    bool by_commit;    /* requests name the commit, not the revision */
    bool reached;      /* the server has answered once */
    bool lacks_head;   /* it takes only GET */
    bool has_fallback; /* the cache can serve, so a server that is silent is not asked twice */
    char problem[1536];
} repository;

/* What the server says of a file before it is downloaded. */
typedef struct file_metadata {
    char commit[SHA1_LENGTH + 1];
    char hash[SHA256_LENGTH + 1]; /* SHA-256 for Git LFS, git's blob SHA-1 otherwise, or empty */
    int64_t size;                 /* negative if unknown */
} file_metadata;

/* ---- settings.c ---- */

/* Reads "OWNER/NAME[@REVISION]" and the environment. Prints its own errors. */
int read_settings(repository *repo, const char *name);
int read_token(repository *repo);

/* Sets `problem`, and returns EXIT_FAILED. */
int give_up(repository *repo, const char *format, ...) PRINTF(2, 3);

/* Formats into PATH_MAX bytes. The limits on the cache's path and on names leave room. */
char *make_path(char *path, const char *format, ...) PRINTF(2, 3);

/* Whether the text is exactly so many lower-case hexadecimal digits. */
bool is_hex(const char *text, size_t length);

/* ---- retry.c ---- */

/* A download into `descriptor`, which goes on from `size`; or with -1 there, a probe. */
typedef struct transfer {
    const char *file;
    file_metadata metadata; /* a probe's result, or what a download expects */
    int descriptor;
    int64_t size;        /* bytes in the descriptor */
    int64_t limit;       /* on the size, where the metadata has none */
    char validator[128]; /* the ETag of those bytes */
} transfer;

/* These retry what may pass. A probe returns ABSENT for a 404. */
int probe_file(repository *repo, const char *file, file_metadata *metadata);
int receive_file(repository *repo, transfer *download);

/* ---- verify.c ---- */

/* What is wrong with the file at `path` as a copy of `file`, to follow its name; or NULL. */
const char *find_flaw(const char *path, const char *file, const file_metadata *expected);

/* Whether a file in a snapshot is there and whole, as far as can be told quickly and offline. */
bool is_intact(const char *path, const char *file);

/* ---- cache.c ---- */

char *snapshot_path(const repository *repo, const char *commit, const char *file, char *path);
char *blob_path(const repository *repo, const char *hash, char *path);

/* The commit that the revision had when it was last fetched. */
bool read_ref(const repository *repo, char *commit);
bool has_unversioned_copy(const repository *repo);
bool is_known_absent(const repository *repo, const char *commit, const char *file);

/* False, with errno set, if the folders above a path cannot be made. */
bool make_parents(const char *path);
/* Gives up for the reason in errno. */
int cannot_write(repository *repo, const char *path);

/* These write, between begin_writing and end_writing, at the repository's commit. */
int open_partial(const repository *repo); /* returns a descriptor, or -1 */
int move_into_place(repository *repo, const char *path);
int link_into_snapshot(repository *repo, const char *file, const char *hash);
int record_absence(repository *repo, const char *file);
int open_snapshot(repository *repo);
int publish_snapshot(repository *repo);

/* ---- locks.c ---- */

/* Takes Python's lock of that name. Returns a descriptor for release_lock, or -1 where there is no
 * lock to be had: renames keep the cache sound even then. */
int take_lock(const repository *repo, const char *name);
void release_lock(int lock);

/* Locks the repository against other whets, and sees that no signal leaves `partial` behind. */
int begin_writing(repository *repo);
void end_writing(const repository *repo, int lock);

/* ---- files.c ---- */

/* Learns the commit of the revision from one of its files. */
int resolve_revision(repository *repo, const char *file);

/* Puts a checked copy of a file in the snapshot, or returns ABSENT. */
int fetch_file(repository *repo, const char *file);

#endif
