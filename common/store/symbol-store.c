#include <perfrec/file.h>
#include <perfrec/store.h>
#include <perfrec/symbol-store.h>
#include <sys/stat.h>

const char *const symbol_file_names[SYMBOL_FILE_KINDS] = {
        [SYMBOL_FILE_ELF] = "elf",           [SYMBOL_FILE_DEBUG] = "debug", [SYMBOL_FILE_VDSO] = "vdso",
        [SYMBOL_FILE_KALLSYMS] = "kallsyms", [SYMBOL_FILE_JIT] = "jit",     [SYMBOL_FILE_NAMES] = "names",
        [SYMBOL_FILE_DWZ] = "dwz",           [SYMBOL_FILE_DWP] = "elf.dwp",
};

static const char hex_digits[] = "0123456789abcdef";

char *build_id_to_text(const struct build_id *id, char text[static BUILD_ID_TEXT_BYTES])
{
        char *next = text;

        for (size_t i = 0; i < MIN(id->size, BUILD_ID_MAX_BYTES); i++) {
                *next++ = hex_digits[id->bytes[i] >> 4];
                *next++ = hex_digits[id->bytes[i] & 15];
        }
        *next = '\0';
        return text;
}

int build_id_from_text(const char *text, struct build_id *ret)
{
        size_t length = strspn(text, hex_digits);
        if (text[length] || length == 0 || length % 2 != 0 || length >= BUILD_ID_TEXT_BYTES)
                return -EINVAL;

        *ret = (struct build_id){ .size = (uint8_t)(length / 2) };
        for (size_t i = 0; i < length; i++)
                ret->bytes[i / 2] = (uint8_t)(ret->bytes[i / 2] << 4 | (strchr(hex_digits, text[i]) - hex_digits));
        return 0;
}

char *symbol_store_folder(const struct build_id *id, enum symbol_file file, char path[static SYMBOL_PATH_BYTES])
{
        char text[BUILD_ID_TEXT_BYTES] = { 0 };

        build_id_to_text(id, text);
        if (file == SYMBOL_FILE_KALLSYMS)
                snprintf(path, SYMBOL_PATH_BYTES, SYMBOL_STORE_KERNELS_FOLDER "/%s", text);
        else
                snprintf(path, SYMBOL_PATH_BYTES, SYMBOL_STORE_IDS_FOLDER "/%.2s/%s", text, text + 2);
        return path;
}

char *symbol_store_path(const struct build_id *id, enum symbol_file file, char path[static SYMBOL_PATH_BYTES])
{
        size_t length = strlen(symbol_store_folder(id, file, path));

        snprintf(path + length, SYMBOL_PATH_BYTES - length, "/%s", symbol_file_names[file]);
        return path;
}

int symbol_store_open(int symbols_fd, const struct build_id *id, enum symbol_file file)
{
        struct stat status;

        _cleanup_close_ int fd =
                openat(symbols_fd, SYMBOL_PATH(id, file), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        if (fd < 0 || fstat(fd, &status) < 0)
                return -errno;
        return S_ISREG(status.st_mode) ? TAKE_FD(fd) : -ENOENT;
}
