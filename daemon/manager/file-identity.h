/* Whose files the daemon makes. Root writes as the store's owner, and so needs no CAP_DAC_OVERRIDE. */
#pragma once

#include "config/config.h"

/* Sets the umask, and for root the calling thread's file system ids. The other ids stay, so that the store's owner
 * can neither signal nor trace us or perfrecd-elf. */
void file_identity_assume(const char *store_path);

/* Creates the store if that takes CAP_DAC_OVERRIDE. -EACCES with the obstacle if recording takes it too. */
int file_identity_prepare(const struct config *config, struct error *obstacle);
