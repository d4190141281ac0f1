/* How much memory there is, and on which nodes. */
#include "section.h"
#include "table.h"

#include <perfrec/cpuset.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>

#define SYSFS_NODES "sys/devices/system/node"
#define MEM_TOPOLOGY_VERSION 1U

/* A 52-bit address space in blocks of 128 MiB. */
#define BLOCKS_MAX (UINT64_C(1) << 25)

static int append_kilobytes(const struct feature_build *build, const char *path, const char *key)
{
        char value[FIELD_BYTES];
        uint64_t n_bytes;

        int r = field_read(build->input->root_fd, path, key, value);
        if (r >= 0)
                r = parse_size(value, &n_bytes);
        if (r < 0)
                return r;

        buffer_append_u64(build->section, n_bytes / KIB);
        return 0;
}

int feature_build_total_mem(const struct feature_build *build)
{
        int r = append_kilobytes(build, "proc/meminfo", "MemTotal");
        return r < 0 ? r : 1;
}

static int append_node_kilobytes(const struct feature_build *build, uint32_t node, const char *name)
{
        char key[64];

        snprintf(key, sizeof(key), "Node %u %s", node, name);
        return append_kilobytes(build, PATH_FORMAT(SYSFS_NODES "/node%u/meminfo", node), key);
}

static int append_numa_node(const struct feature_build *build, uint32_t node)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };

        const char *cpus =
                attribute_read(build->input->root_fd, PATH_FORMAT(SYSFS_NODES "/node%u/cpulist", node), &text);
        if (!cpus)
                return -ENODATA;

        buffer_append_u32(build->section, node);
        int r = append_node_kilobytes(build, node, "MemTotal");
        if (r >= 0)
                r = append_node_kilobytes(build, node, "MemFree");
        section_append_string(build->section, cpus);
        return r;
}

int feature_build_numa_topology(const struct feature_build *build)
{
        struct cpuset nodes; /* the kernel lists nodes as it lists CPUs */

        int r = cpuset_read(build->input->root_fd, SYSFS_NODES "/online", &nodes);
        if (r < 0)
                return r;

        buffer_append_u32(build->section, cpuset_count(&nodes));
        CPUSET_FOREACH(node, &nodes) {
                r = append_numa_node(build, node);
                if (r < 0)
                        return r;
        }
        return cpuset_count(&nodes) > 0;
}

static int bitmap_set(struct buffer *bitmap, uint64_t bit)
{
        buffer_append_zeroes(bitmap, saturating_sub((bit / 64 + 1) * sizeof(uint64_t), bitmap->size));
        if (bitmap->failed)
                return -ENOMEM;

        ((uint64_t *)bitmap->data)[bit / 64] |= UINT64_C(1) << (bit % 64);
        return 0;
}

/* A node's folder has a link "memoryN" for each of its blocks. */
static int append_node_blocks(const struct feature_build *build, uint32_t node)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        _cleanup_(buffer_done) struct buffer bitmap = { 0 };
        uint64_t n_bits = 1, block; /* perf expects a word even of a node without memory */

        int r = folder_list(build->input->root_fd, PATH_FORMAT(SYSFS_NODES "/node%u", node), &names);
        if (r < 0)
                return r;

        buffer_append_zeroes(&bitmap, sizeof(uint64_t));
        ARRAY_FOREACH(name, &names) {
                const char *number = startswith(*name, "memory");
                if (!number || parse_u64(number, 10, &block) < 0)
                        continue;

                r = block < BLOCKS_MAX ? bitmap_set(&bitmap, block) : -ERANGE;
                if (r < 0)
                        return r;
                n_bits = MAX(n_bits, block + 1);
        }

        buffer_append_u64(build->section, node);
        buffer_append_u64(build->section, n_bits);
        buffer_append_u64(build->section, n_bits); /* again, as part of the bitmap */
        buffer_append(build->section, bitmap.data, bitmap.size);
        return buffer_status(&bitmap);
}

int feature_build_mem_topology(const struct feature_build *build)
{
        struct cpuset nodes;
        uint64_t block_bytes;
        char text[32];

        int r = file_read_text(build->input->root_fd, "sys/devices/system/memory/block_size_bytes", text,
                               sizeof(text));
        if (r >= 0)
                r = parse_u64(text, 16, &block_bytes);
        if (r >= 0)
                r = cpuset_read(build->input->root_fd, SYSFS_NODES "/online", &nodes);
        if (r < 0)
                return r;

        buffer_append_u64(build->section, MEM_TOPOLOGY_VERSION);
        buffer_append_u64(build->section, block_bytes);
        buffer_append_u64(build->section, cpuset_count(&nodes));
        CPUSET_FOREACH(node, &nodes) {
                r = append_node_blocks(build, node);
                if (r < 0)
                        return r;
        }
        return cpuset_count(&nodes) > 0;
}
