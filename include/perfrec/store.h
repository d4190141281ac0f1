/* The files in a recording's folder: their names, and their way from new to open to closed. */
#pragma once

#include <perfrec/build-id.h>
#include <perfrec/error.h>
#include <perfrec/strings.h>

#define DEFAULT_STORE_PATH "/var/lib/perfrecd"
/* Beside the recordings. It has a folder for each trigger. */
#define CAPTURES_FOLDER "captures"
#define STORE_FILE_MODE 0640
#define STORE_FOLDER_MODE 0750

enum store_state {
        STORE_NEW,    /* .20261225T170412.123456Z.new: not valid yet */
        STORE_OPEN,   /* 20261225T170412.123456Z.perf.data.open */
        STORE_CLOSED, /* 20261225T170412.123456Z.perf.data */
};

struct store_file {
        uint64_t start_wall_ns; /* a name holds whole microseconds */
        enum store_state state;
};

/* All zeroes is an empty list. */
struct store_files {
        struct store_file *items;
        size_t count, capacity;
};

#define STORE_NAME_BYTES 64
char *store_name_format(struct store_file file, char name[static STORE_NAME_BYTES]);
#define STORE_NAME(file) store_name_format(file, (char[STORE_NAME_BYTES]){ 0 })
/* -EINVAL for any name that store_name_format() does not make. */
int store_name_parse(const char *name, struct store_file *ret);

/* The files of every state, oldest first. Other names are passed over. */
int store_list(int dir_fd, const char *path, struct store_files *ret);
void store_files_done(struct store_files *files);

/* The names of recordings and triggers are those of their folders. Some valid ones are reserved for the store. */
#define STORE_FOLDER_NAME_MAX_BYTES 64U
bool store_folder_name_is_valid(const char *name);
bool store_folder_name_is_reserved(const char *name);

/* Appends, sorted, the names in a store that a recording can have, and if wanted "captures/NAME" for those that a
 * trigger can have. Not each has to be a folder. */
int store_list_folders(const char *store_path, bool with_captures, struct strings *folders);

/* Called for each id's folder in the symbol store: once for its kallsyms, and once for its other files. */
typedef int store_id_visitor(void *context, const struct build_id *id, bool is_kallsyms);
/* The path is that of the symbols' folder. What is absent counts as empty. Ends at the first error. */
int store_walk_ids(int dir_fd, const char *path, store_id_visitor *visit, void *context);

/* Opens a folder, after creating it and its parents if need be. Returns a descriptor. */
int store_open_folder(int dir_fd, const char *path);

/* Creates a new file, named by the first microsecond from this time on that no file has. Returns a descriptor,
 * which holds a lock that tells the file from an abandoned one. */
int store_create(int folder_fd, uint64_t start_wall_ns, struct store_file *ret);
/* Renames the file. -EEXIST rather than replace another. */
int store_advance(int folder_fd, struct store_file *file, enum store_state state);
int store_remove(int folder_fd, struct store_file file);

/* Ends an open file that its writer has left, as the writer would have, syncs it and renames it. What a power cut
 * has torn is cut off first, and it then returns 1. The hardware is described from the tree at root_fd, normally
 * "/", if that has not rebooted since. On failure the file keeps its name and its records: -EBADMSG if it is
 * damaged, -EBUSY if it is still being written, -ENODATA if nothing of it has reached the disk. The error does not
 * name the file. */
int store_recover(int folder_fd, struct store_file *file, int root_fd, struct error *error);
/* Whether a power cut has torn a closed file. Under its open name, it can then be recovered. */
bool store_is_torn(int folder_fd, struct store_file file);
