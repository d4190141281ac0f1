/* Turns the files of a capture of memory, whose periods are tags, into one file whose periods are bytes. */
#pragma once

#include "memory/processes.h"

/* The files are closed, and the processes have been read since. After a failure the folder is to be discarded. */
int memory_rewrite(const char *folder_path, struct followed_processes *processes);
