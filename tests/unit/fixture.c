#include "fixture.h"

#include <ftw.h>
#include <perfrec/file.h>
#include <perfrec/view.h>
#include <sys/stat.h>

struct tree tree_new(void)
{
        const char *parent = getenv("TMPDIR");
        struct tree tree;

        snprintf(tree.path, sizeof(tree.path), "%s/perfrecd-test-XXXXXX", parent ? parent : "/tmp");
        assert_non_null(mkdtemp(tree.path));
        tree.fd = open(tree.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        assert_ok(tree.fd);
        return tree;
}

void tree_write_bytes(const struct tree *tree, const char *path, const void *data, size_t n_bytes)
{
        for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/'))
                mkdirat(tree->fd, PATH_FORMAT("%.*s", (int)(slash - path), path), 0755);

        _cleanup_close_ int fd = openat(tree->fd, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
        assert_ok(fd);
        assert_ok(file_pwrite_all(fd, data, n_bytes, 0));
}

void tree_write(const struct tree *tree, const char *path, const char *text)
{
        tree_write_bytes(tree, path, text, strlen(text));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *position)
{
        (void)status, (void)type, (void)position;
        return remove(path);
}

void tree_done(struct tree *tree)
{
        closep(&tree->fd);
        nftw(tree->path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

void request_id_in_vain(_unused_ void *context, _unused_ const struct view *view, const struct mapping *mapping,
                        _unused_ uint64_t time_ns)
{
        mapping->binary->n_requests++;
}
