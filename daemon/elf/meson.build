elf_sandbox_sources = files('sandbox.c')
elf_helper_sources = files('main.c') + elf_sandbox_sources
elf_helper_needs = [symbols, exports, unwind_compiler, libcap, libseccomp]
