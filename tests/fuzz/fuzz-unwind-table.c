/* Takes any bytes as an ELF file. The daemon must accept whatever table is made of it. */
#include "fuzz.h"
#include <perfrec/unwind.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        _cleanup_close_ int elf_fd = file_of(data, n_bytes), table_fd = file_of("", 0);
        _cleanup_(buffer_done) struct buffer bytes = { 0 };
        struct unwind_table table;

        if (unwind_table_compile(elf_fd, -1, table_fd) >= 0)
                require(file_read_fd(table_fd, UNWIND_TABLE_MAX_BYTES, &bytes) >= 0 &&
                        unwind_table_parse(bytes.data, bytes.size, &table) >= 0);
        return 0;
}
