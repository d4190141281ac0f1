/* A module's name, from the path of its file. */
#include "python.h"

/* What follows the last folder that Python installs modules in, or NULL. */
static const char *below_root(const char *file)
{
        static const char *const roots[] = { "/site-packages/", "/dist-packages/", "/lib/python3.",
                                             "/lib64/python3." };
        const char *below = NULL;

        for (const char *slash = strchr(file, '/'); slash; slash = strchr(slash + 1, '/'))
                for (size_t i = 0; i < ELEMENTSOF(roots); i++)
                        if (startswith(slash, roots[i])) {
                                const char *end = strchr(slash + strlen(roots[i]) - 1, '/');

                                below = end ? end + 1 : below;
                        }
        return below;
}

bool python_file_has_root(const char *file)
{
        return file[0] == '<' || below_root(file);
}

static size_t without_suffix(const char *text, size_t length, const char *suffix)
{
        size_t n = strlen(suffix);

        return length > n && memcmp(text + length - n, suffix, n) == 0 ? length - n : length;
}

/* Where the last parts of the path start if they spell the name, and else where the last part does. */
static const char *find_module(const char *path, size_t length, const char *name)
{
        const char *slash = memrchr(path, '/', length), *last = slash ? slash + 1 : path;
        size_t name_length = strlen(name);

        if (name_length == 0 || name_length > length)
                return last;

        const char *start = path + length - name_length;

        for (size_t i = 0; i < name_length; i++)
                if (start[i] != (name[i] == '.' ? '/' : name[i]))
                        return last;
        return start == path || start[-1] == '/' ? start : last;
}

void python_module_name(const char *file, const char *declared_name, char *ret, size_t n_bytes)
{
        const char *frozen = startswith(file, "<frozen "), *start = below_root(file);
        size_t length = strlen(file);

        if (frozen) {
                start = frozen;
                length = without_suffix(file, length, ">");
        } else if (file[0] == '<') {
                start = file;
        } else {
                length = without_suffix(file, without_suffix(file, length, ".py"), "/__init__");
                if (!start || start >= file + length)
                        start = find_module(file, length, declared_name);
        }
        snprintf(ret, n_bytes, "%.*s", (int)(file + length - start), start);
        for (char *slash = strchr(ret, '/'); slash && file[0] != '<'; slash = strchr(slash, '/'))
                *slash = '.';
}
