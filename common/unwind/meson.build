# Apart from the unwinder, so that perfrecd does not link libdw.
unwind_compiler_needs = [common, libelf, dependency('libdw')]
unwind_compiler = declare_dependency(
  link_with: static_library('unwind-compiler', 'cfi.c', 'compile.c', 'known-code.c', dependencies: unwind_compiler_needs),
  dependencies: unwind_compiler_needs,
)
