#include "binaries/identify.h"

/* Ends an id that was made for an owner. */
static const uint8_t owner_id_mark[] = { 0xc0, 0x17, 0xe1, 0x02 };

struct build_id build_id_for_owner(const struct build_id *id, uint32_t owner)
{
        const uint64_t halves[] = { build_id_key(id),
                                    hash_bytes(~(uint64_t)owner, id, sizeof(*id)) >> 32 | (uint64_t)owner << 32 };
        struct build_id made = build_id_make(halves, sizeof(halves));

        memcpy(made.bytes + sizeof(halves), owner_id_mark, sizeof(owner_id_mark));
        made.size = BUILD_ID_MAX_BYTES;
        return made;
}

bool build_id_is_for_owner(const struct build_id *id)
{
        return memcmp(id->bytes + BUILD_ID_MAX_BYTES - sizeof(owner_id_mark), owner_id_mark,
                      sizeof(owner_id_mark)) == 0;
}

/* Some file systems keep whole seconds, and FAT every second one. */
static uint64_t stamp_lag_ns(uint64_t stamp_ns, uint64_t lag_ns)
{
        return stamp_ns % NS_PER_S == 0 ? 2 * NS_PER_S : lag_ns;
}

uint64_t file_unchanged_since_ns(const struct file_version *version, bool is_deleted, uint64_t now_ns,
                                 uint64_t lag_ns)
{
        /* Unlinking moves the ctime alone. */
        uint64_t changed_ns = is_deleted ? MIN(version->mtime_ns, version->ctime_ns) : version->ctime_ns;

        /* One in the future is from before the clock was set back. */
        if (changed_ns > now_ns + NS_PER_MINUTE)
                return 0;
        return changed_ns + stamp_lag_ns(changed_ns, lag_ns);
}

/* Elsewhere than on an overlay, a process sees each write to what it has mapped. So the file need only be unchanged
 * since the sample, however long ago it was mapped. */
bool file_facts_cover(const struct file_facts *facts, const struct sighting *sighting)
{
        const struct binary *binary = sighting->binary;

        if (binary->seen_ns > facts->checked_ns)
                return false;
        if (facts->file_system == FILE_SYSTEM_OVERLAY)
                return !binary->from_proc && facts->since_ns <= binary->seen_ns;
        return facts->since_ns <= sighting->time_ns;
}

bool file_facts_match(const struct file_facts *facts, const struct binary *binary)
{
        struct build_id own = build_id_for_owner(&facts->file_id, binary->owner);

        return facts->has_id && (facts->owner == binary->owner || facts->owner == 0) &&
               (memcmp(&facts->file_id, &binary->id, sizeof(own)) == 0 ||
                memcmp(&own, &binary->id, sizeof(own)) == 0);
}

static bool has_version(const struct mapped_file *file, struct file_version version)
{
        if (file->is_deleted)
                version.ctime_ns = file->version.ctime_ns;
        return memcmp(&file->version, &version, sizeof(version)) == 0;
}

void file_facts_update(struct file_facts *facts, const struct mapped_file *file, uint64_t opened_ns)
{
        if (!facts->is_final || !has_version(file, facts->version)) {
                struct clock_pair now = clock_pair_now();
                uint64_t wall_ns =
                        file_unchanged_since_ns(&file->version, file->is_deleted, now.wall_ns, file_stamp_lag_ns());
                uint64_t since_ns = saturating_sub(now.sample_ns + wall_ns, now.wall_ns);

                *facts = (struct file_facts){ .version = file->version,
                                              .file_system = file->file_system,
                                              .since_ns = since_ns,
                                              .is_final = since_ns <= opened_ns };
        }
        facts->checked_ns = opened_ns;
}

bool file_facts_hold_for(const struct file_facts *facts, const struct mapped_file *file,
                         const struct sighting *sighting)
{
        if (file->file_system == FILE_SYSTEM_OVERLAY)
                return mapped_file_is_in_memory(file, sighting, facts->since_ns);
        return mapped_file_is_program(file, sighting);
}

bool file_facts_predate_mapping(const struct file_facts *facts, const struct mapped_file *file,
                                const struct sighting *sighting)
{
        return file->file_system != FILE_SYSTEM_OVERLAY &&
               facts->since_ns <=
                       sighting->binary->seen_ns + stamp_lag_ns(file->version.ctime_ns, file_stamp_lag_ns()) &&
               sighting_is_mapped(sighting);
}

int file_facts_read_id(struct file_facts *facts, struct mapped_file *file, struct helpers *helpers)
{
        struct elf_reply reply = { 0 };

        if (facts->has_id)
                return 0;

        int r = helpers_ask(helpers,
                            (struct helper_call){ { .kind = ELF_REQUEST_FILE_ID }, .input = file, .output_fd = -1 },
                            &reply);
        if (r < 0 && r != -ENOEXEC)
                return r;
        if (mapped_file_refresh(file) < 0 || !has_version(file, facts->version))
                return -ESTALE;

        facts->has_id = true;
        facts->file_id = facts->id = r < 0 ? (struct build_id){ 0 } : reply.id;
        facts->segments = reply.segments;
        facts->runtime = reply.runtime;
        facts->owner = file->owner;
        facts->has_debug_link = reply.links.name[0];
        facts->quality = symbol_quality(reply.debug.n_symbols, reply.debug.has_dwarf);
        return 0;
}
