#include <perfrec/workload.h>
#include <string.h>

#define CONTAINER_ID_DIGITS 64U
#define POD_UUID_BYTES 36U
/* A static pod has a hash of its manifest for a uid. */
#define POD_HASH_DIGITS 32U
#define HEX_DIGITS "0123456789abcdef"

static bool has_prefix(const char *text, const char *prefix)
{
        return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool has_suffix(const char *text, const char *suffix)
{
        size_t n_text = strlen(text), n_suffix = strlen(suffix);
        return n_text > n_suffix && strcmp(text + n_text - n_suffix, suffix) == 0;
}

bool cgroup_name_is_unit(const char *name)
{
        return has_suffix(name, ".service") || has_suffix(name, ".scope") || has_suffix(name, ".socket") ||
               has_suffix(name, ".mount") || has_suffix(name, ".swap");
}

/* ID, RUNTIME-ID, RUNTIME-ID.scope or SLICE:RUNTIME:ID. */
static void find_container(const char *name, struct workload *workload)
{
        size_t end = strlen(name) - (has_suffix(name, ".scope") ? strlen(".scope") : 0);
        /* The monitor of CRI-O and Podman is named after its container, but runs outside it. */
        if (end < CONTAINER_ID_DIGITS || strstr(name, "conmon-"))
                return;

        const char *id = name + end - CONTAINER_ID_DIGITS;
        if (strspn(id, HEX_DIGITS) == CONTAINER_ID_DIGITS && (id == name || id[-1] == '-' || id[-1] == ':'))
                memcpy(workload->container, id, CONTAINER_ID_DIGITS);
}

/* podUID, or PARENTS-podUID.slice with underscores for the uid's dashes. */
static void find_pod(const char *name, struct workload *workload)
{
        const char *mark = strstr(name, "-pod");
        if (!mark && !has_prefix(name, "pod"))
                return;

        const char *uid = (mark ? mark + 1 : name) + strlen("pod");
        size_t n_bytes = strspn(uid, HEX_DIGITS "-_");
        if ((n_bytes != POD_UUID_BYTES && n_bytes != POD_HASH_DIGITS) ||
            (uid[n_bytes] != '\0' && !has_prefix(uid + n_bytes, ".slice")))
                return;

        for (size_t i = 0; i < n_bytes; i++)
                workload->pod[i] = (char)(uid[i] == '_' ? '-' : uid[i]);
        workload->pod[n_bytes] = '\0';
        /* A container seen so far is the node that the pod runs on. */
        workload->container[0] = '\0';
}

struct workload workload_from_cgroup(const char *path)
{
        struct workload workload = { 0 };
        bool wants_unit = true;

        while (*path) {
                char component[sizeof(workload.unit)] = "";
                size_t n_bytes = strcspn(path, "/");
                if (n_bytes < sizeof(component))
                        memcpy(component, path, n_bytes);
                path += n_bytes + (path[n_bytes] == '/');
                if (n_bytes == 0)
                        continue;

                /* systemd puts an underscore before a name that could be taken for one of the kernel's files. */
                const char *name = component + (component[0] == '_');
                if (wants_unit && !has_suffix(name, ".slice")) {
                        bool is_users_manager = workload.unit[0] && strcmp(name, "init.scope") == 0;
                        if (cgroup_name_is_unit(name) && !is_users_manager) {
                                memcpy(workload.unit, name, strlen(name) + 1);
                                workload.is_unit = !*path;
                        }
                        /* A systemd that runs in a container has its tree below a cgroup that is no unit. */
                        wants_unit =
                                !workload.unit[0] || (has_prefix(name, "user@") && has_suffix(name, ".service"));
                }
                find_pod(name, &workload);
                find_container(name, &workload);
        }
        return workload;
}
