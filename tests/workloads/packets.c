/* Usage: packets MILLISECONDS CPU
 * Sends datagrams to itself in a network namespace of its own, and has that CPU receive them in its softirq. */
#include <arpa/inet.h>
#include <err.h>
#include <net/if.h>
#include <perfrec/clock.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

static void steer_loopback_to(unsigned long cpu)
{
        if (unshare(CLONE_NEWNET | CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
            mount("sysfs", "/sys", "sysfs", 0, NULL) < 0)
                err(1, "cannot make namespaces");

        FILE *mask = fopen("/sys/class/net/lo/queues/rx-0/rps_cpus", "we");
        if (!mask || fprintf(mask, "%lx", 1UL << cpu) < 0 || fclose(mask) != 0)
                err(1, "cannot steer packets");
}

int main(int argc, char **argv)
{
        static const char payload[1000];

        if (argc != 3)
                errx(2, "usage: packets MILLISECONDS CPU");
        steer_loopback_to(strtoul(argv[2], NULL, 10));

        struct sockaddr_in address = { AF_INET, htons(9), { htonl(INADDR_LOOPBACK) }, { 0 } };
        int fd = socket(AF_INET, SOCK_DGRAM, 0);
        if (ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){ .ifr_name = "lo", .ifr_flags = IFF_UP }) < 0 ||
            bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
            connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
                err(1, "cannot open a socket");

        uint64_t end_ns = clock_read_ns(CLOCK_MONOTONIC) + strtoull(argv[1], NULL, 10) * NS_PER_MS;
        while (clock_read_ns(CLOCK_MONOTONIC) < end_ns)
                (void)send(fd, payload, sizeof(payload), 0);
        return 0;
}
