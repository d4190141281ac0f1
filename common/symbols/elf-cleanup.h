/* Lets _cleanup_(elf_endp) end an Elf. */
#pragma once

#include <libelf.h>
#include <perfrec/macro.h>

DEFINE_CLEANUP(Elf *, elf_end)
