#include "client/service.h"
#include "client/unit-cgroup.h"

#include <perfrec/file.h>
#include <perfrec/varlink.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

bool folder_is_same(const char *one, const char *other)
{
        struct stat a, b;

        return stat(one, &a) >= 0 && stat(other, &b) >= 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool store_has_socket(const char *store)
{
        return access(PATH_FORMAT("%s/" STORE_SOCKET_NAME, store), F_OK) >= 0;
}

bool store_holds_file(const char *store, enum store_state state)
{
        _cleanup_(strings_done) struct strings names = { 0 };

        if (store_list_folders(store, false, &names) < 0)
                return false;
        ARRAY_FOREACH(name, &names) {
                _cleanup_(store_files_done) struct store_files files = { 0 };

                if (store_list(AT_FDCWD, PATH_FORMAT("%s/%s", store, *name), &files) < 0)
                        continue;
                ARRAY_FOREACH(file, &files)
                        if (file->state == state)
                                return true;
        }
        return false;
}

bool service_is_stopped(void)
{
        _cleanup_free_ char *cgroup = NULL;
        struct error error;

        return sd_booted() > 0 && unit_cgroup_find("perfrecd.service", &cgroup, &error) < 0 &&
               !store_holds_file(DEFAULT_STORE_PATH, STORE_OPEN);
}

bool default_store_is_at_rest(void)
{
        return service_is_stopped() && store_holds_file(DEFAULT_STORE_PATH, STORE_CLOSED);
}
