/* perfrec ship: reads the settings, and runs a process for each target. */
#include "ship/status.h"
#include "ship/upload-worker.h"
#include "verbs.h"

#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/store.h>
#include <perfrec/text.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* The processes of a shipper that was killed take a moment to go. */
#define LOCK_TRIES 100U
#define LOCK_PAUSE_US 20000U
#define RESTART_PAUSE_S 60U

static const struct ship_target *const targets[] = {
        &ship_target_rclone,
        &ship_target_pprof,
        &ship_target_clickhouse,
};

struct ship {
        struct ship_config config;
        const char *config_path;
        struct strings settings; /* KEY=VALUE from flags, which win over the files */
        bool once, check, no_debuginfod;
};

static void ship_done(struct ship *ship)
{
        ship_config_done(&ship->config);
        strings_done(&ship->settings);
}

static int take_key(void *context, const struct flag *flag, const char *value, struct error *error)
{
        return strings_addf(context, "%s=%s", flag->name, value ?: "yes") < 0 ? error_no_memory(error) : 0;
}

static int take_option(void *context, const struct flag *flag, const char *value, struct error *error)
{
        struct ship *ship = context;

        if (streq(flag->name, "config"))
                return flag_set_text(&ship->config_path, flag, value, error);
        if (streq(flag->name, "no-debuginfod"))
                return flag_set_true(&ship->no_debuginfod, flag, value, error);
        return flag_set_true(streq(flag->name, "once") ? &ship->once : &ship->check, flag, value, error);
}

static const struct flag ship_flags[] = {
        { "config", 0, "FILE", "read this, and conf.d/*.conf beside it", take_option },
        { "check", 0, NULL, "check the settings, and send nothing", take_option },
        { "once", 0, NULL, "send what waits, and exit", take_option },
        { "no-debuginfod", 0, NULL, "do not ask the servers in $DEBUGINFOD_URLS", take_option },
        { 0 },
};

static int make_absolute(char **path, struct error *error)
{
        if (**path == '/')
                return 0;

        _cleanup_free_ char *here = getcwd(NULL, 0);
        if (!here)
                return error_set(error, -errno, "Cannot find the working folder: %m");
        return text_replace(path, PATH_FORMAT("%s/%s", here, *path)) < 0 ? error_no_memory(error) : 0;
}

static int configure(struct ship *ship, const struct cli *cli, struct error *error)
{
        struct ship_config *config = &ship->config;
        size_t n_targets = 0;

        int r = ship_config_read(config, ship->config_path, error);
        if (r >= 0 && cli->store_path && text_replace(&config->store_path, cli->store_path) < 0)
                r = error_no_memory(error);
        if (r < 0)
                return r;
        config->no_debuginfod = ship->no_debuginfod;
        ARRAY_FOREACH(setting, &ship->settings) {
                char *value = *setting;
                const struct config_key *key = config_key_find(ship_keys, strsep(&value, "="));

                r = config_key_set(key, config, *value ? value : key->preset, error);
                if (r < 0)
                        return error_prefix(error, r, "--%s", key->name);
        }

        for (size_t i = 0; i < ELEMENTSOF(targets); i++)
                n_targets += targets[i]->destination(config) != NULL;
        if (config->pprof && !config->remote)
                return error_set(error, -EINVAL,
                                 "pprof profiles go to the remote, and there is none; set remote in [ship]");
        if (n_targets == 0)
                return error_set(error, -EINVAL,
                                 "There is nowhere to ship to; set remote in [ship], or see --help");
        /* rclone would take a missing file for an empty one. */
        if (config->rclone_config_path && access(config->rclone_config_path, R_OK) < 0)
                return error_set(error, -EINVAL, "rclone-config: cannot read %s: %s", config->rclone_config_path,
                                 strerror(errno));
        return make_absolute(&config->store_path, error) ?: make_absolute(&config->state_path, error);
}

/* Returns a descriptor, which the targets' processes share. */
static int lock_state(const char *path, struct error *error)
{
        _cleanup_close_ int folder_fd = store_open_folder(AT_FDCWD, path);
        if (folder_fd < 0)
                return error_set(error, folder_fd, "Cannot create %s: %m; name another folder with --state", path);

        _cleanup_close_ int fd = openat(folder_fd, "lock", O_WRONLY | O_CREAT | O_CLOEXEC, STORE_FILE_MODE);
        if (fd < 0)
                return error_set(error, -errno, "Cannot write in %s: %m", path);
        for (unsigned i = 0; i < LOCK_TRIES; i++, usleep(LOCK_PAUSE_US))
                if (flock(fd, LOCK_EX | LOCK_NB) >= 0)
                        return TAKE_FD(fd);
        return error_set(error, -EBUSY, "Another perfrec ship is using %s", path);
}

/* A target that is no longer configured must not look like one that is stuck. */
static int prune_status(const struct ship_config *config, struct error *error)
{
        struct ship_status old = { 0 }, kept = { 0 };

        if (ship_status_read(config->state_path, &old, error) == -EBADMSG)
                log_warning(0, "%s; counting starts anew", error->text);
        for (size_t i = 0; i < old.n_targets; i++)
                for (size_t j = 0; j < ELEMENTSOF(targets); j++)
                        if (streq(old.targets[i].name, targets[j]->name) && targets[j]->destination(config))
                                kept.targets[kept.n_targets++] = old.targets[i];
        return ship_status_write(config->state_path, &kept, error);
}

static pid_t start_worker(const struct ship *ship, const struct ship_target *target, unsigned pause_s,
                          struct error *error)
{
        pid_t parent = getpid(), pid = fork();

        if (pid != 0)
                return pid > 0 ? pid : error_set(error, -errno, "Cannot start a process: %m");
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
                _exit(EXIT_FAILURE);
        sleep(pause_s);
        _exit(upload_worker_run(&ship->config, target, ship->once) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

/* Any instant is as good as another to stop at. */
static void leave(_unused_ int signal_number)
{
        _exit(EXIT_SUCCESS);
}

static int supervise(const struct ship *ship, struct error *error)
{
        pid_t pids[ELEMENTSOF(targets)] = { 0 };
        int status, exit_status = EXIT_SUCCESS;

        signal(SIGCHLD, SIG_DFL);
        if (!ship->once) {
                signal(SIGTERM, leave);
                signal(SIGINT, leave);
        }
        for (size_t i = 0; i < ELEMENTSOF(targets); i++)
                if (targets[i]->destination(&ship->config) &&
                    (pids[i] = start_worker(ship, targets[i], 0, error)) < 0)
                        return pids[i];

        for (pid_t pid; (pid = wait(&status)) > 0;)
                for (size_t i = 0; i < ELEMENTSOF(targets); i++) {
                        if (pids[i] != pid)
                                continue;
                        if (WIFSIGNALED(status))
                                log_error(0, "%s: Its process was killed by signal %d", targets[i]->name,
                                          WTERMSIG(status));
                        if (status != 0)
                                exit_status = EXIT_FAILURE;
                        if (!ship->once && (pids[i] = start_worker(ship, targets[i], RESTART_PAUSE_S, error)) < 0)
                                return pids[i];
                }
        return exit_status;
}

int verb_ship(struct cli *cli, struct error *error)
{
        _cleanup_(ship_done) struct ship ship = { 0 };
        struct key_flags key_flags;
        const struct verb_usage usage = {
                .synopsis = "perfrec ship [OPTION]...",
                .summary = "Sends closed files and their symbols away, as the [ship] section says.",
                .groups = (const struct flag_group[]){ { NULL, ship_flags, &ship },
                                                       { "Keys of [ship]", key_flags.flags, &ship.settings },
                                                       { 0 } },
        };

        key_flags_init(&key_flags, ship_keys, take_key);
        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;
        if (cli->n_operands > 0)
                return error_set(error, -EINVAL, "ship takes no operand; name the remote with --remote");

        r = configure(&ship, cli, error);
        if (r < 0)
                return r;
        if (ship.check) {
                for (size_t i = 0; i < ELEMENTSOF(targets); i++)
                        if (targets[i]->destination(&ship.config))
                                printf("%s: from %s\n", targets[i]->name, ship.config.store_path);
                return 0;
        }

        _cleanup_close_ int lock_fd = lock_state(ship.config.state_path, error);
        return lock_fd < 0 ? lock_fd : prune_status(&ship.config, error) ?: supervise(&ship, error);
}
