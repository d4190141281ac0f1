# Apart from the unwinder, so that perfrecd does not link libelf.
unwind_compiler_sources = files('cfi-expression.c', 'cfi.c', 'compile.c', 'go-system-stack.c', 'go.c', 'known-code.c', 'table-writer.c')
unwind_compiler_needs = [symbols, go]
unwind_compiler = declare_dependency(
  link_with: static_library('unwind-compiler', unwind_compiler_sources, dependencies: unwind_compiler_needs),
  dependencies: unwind_compiler_needs,
)
