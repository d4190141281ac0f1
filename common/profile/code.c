#include "code.h"

#include <perfrec/file.h>
#include <perfrec/symbol-name.h>

static enum runtime_kind runtime_of(const struct profile_binary *binary)
{
        for (enum runtime_kind kind = RUNTIME_NONE + 1; kind < RUNTIME_KINDS; kind++)
                if (build_id_is_function_table(&binary->id) &&
                    streq(binary->path, runtime_names[kind].mapping_path))
                        return kind;
        return RUNTIME_NONE;
}

int profile_code_binary(struct profile_code *code, const struct input *input, const struct mapping *mapping,
                        uint32_t *ret)
{
        struct binary *binary = mapping ? mapping->binary : NULL;
        struct profile_binary shown = {
                .path = profile_text(code->profile, binary ? binary->path : PROFILE_UNKNOWN),
                .kind = binary ? binary->kind : BINARY_ANONYMOUS,
                .start = UINT64_MAX,
        };
        if (!shown.path)
                return -ENOMEM;

        const char *slash = strrchr(shown.path, '/');
        shown.name = profile_text(code->profile, slash && slash[1] ? slash + 1 : shown.path);
        if (!shown.name)
                return -ENOMEM;
        if (binary && !build_id_is_placeholder(&binary->id))
                shown.id = binary->id;
        shown.runtime = runtime_of(&shown);

        /* The kernel's code lies elsewhere in each boot, and a module's each time that it is loaded. */
        bool moves = shown.kind == BINARY_KERNEL || shown.kind == BINARY_MODULE;
        uint64_t key[8] = { (uintptr_t)shown.path, shown.kind, binary && binary->known_by_path,
                            moves ? input->boot : 0, moves ? mapping->start : 0 };
        memcpy(&key[5], &shown.id, sizeof(shown.id));

        int r = interner_add(&code->binary_keys, key, sizeof(key), ret);
        if (r <= 0)
                return r;
        if (array_append(&code->binaries, (struct code_binary){ .binary = binary,
                                                                .first = mapping ? *mapping : (struct mapping){ 0 },
                                                                .input = input }) < 0)
                return -ENOMEM;
        if (binary)
                binary_ref(binary);
        return array_append(&code->profile->binaries, shown);
}

/* The symbol is NULL for unknown code. */
static int add_frame(struct profile_code *code, uint32_t location, const struct symbol_frame *symbol)
{
        struct profile *profile = code->profile;
        uint32_t binary = profile->locations.items[location].binary;
        const char *home = profile->binaries.items[binary].name;
        const char *name = symbol ? symbol->name : *home == '[' ? home : PATH_FORMAT("[%s]", home);
        struct profile_function function = { .name = profile_text(profile, name),
                                             .binary = binary,
                                             .known = symbol };
        struct profile_frame frame = {
                .file = profile_text(profile, symbol && symbol->file ? symbol->file : ""),
                .line = symbol ? symbol->line : 0,
                .start_line = symbol ? symbol->start_line : 0,
        };
        const uint64_t key[] = { (uintptr_t)function.name, binary, function.known };

        int r = function.name && frame.file ? interner_add(&code->function_keys, key, sizeof(key), &frame.function)
                                            : -ENOMEM;
        if (r > 0) {
                function.system_name = symbol ? profile_text(profile, symbol->system_name) : function.name;
                r = function.system_name ? array_append(&profile->functions, function) : -ENOMEM;
        }
        if (r >= 0 && code->filter)
                r = function_filter_mark(code->filter, location, name, symbol ? symbol->system_name : name, true);
        return r < 0 ? r : array_append(&profile->frames, frame);
}

/* The symbolizer's options may have left out inlined functions, or the demangled names. */
static int mark_all_frames(struct profile_code *code, uint32_t location, const struct symbol_site *site)
{
        struct symbol_frame frames[SYMBOL_FRAMES_MAX];

        int count = symbolizer_resolve_fully(code->symbolizer, site, frames);
        for (int i = 0; i < count; i++)
                if (function_filter_mark(code->filter, location, frames[i].name, frames[i].system_name,
                                         i == count - 1) < 0)
                        return -ENOMEM;
        return MIN(count, 0);
}

static int name_location(struct profile_code *code, uint32_t index, const struct symbol_site *site)
{
        struct profile_location *location = &code->profile->locations.items[index];
        struct symbol_frame frames[SYMBOL_FRAMES_MAX];

        int count = site->mapping ? symbolizer_resolve(code->symbolizer, site, frames) : 0;
        if (count < 0)
                return count;
        if (site->mapping && (count == 0 || symbol_name_is_bounds(frames[count - 1].name))) {
                int r = symbolizer_explain(code->symbolizer, site);
                if (r < 0)
                        return r;
                if (r != NAMES_NOT_MISSING)
                        code->profile->binaries.items[location->binary].missing = (enum missing_names)r;
        }

        location->first_frame = (uint32_t)code->profile->frames.count;
        location->n_frames = (uint32_t)MAX(count, 1);
        for (uint32_t i = 0; i < location->n_frames; i++)
                if (add_frame(code, index, count > 0 ? &frames[i] : NULL) < 0)
                        return -ENOMEM;
        return code->filter && count > 0 ? mark_all_frames(code, index, site) : 0;
}

/* Any mapping of the file will do. */
static int name_in_file(struct profile_code *code, uint32_t index)
{
        const struct profile_location *location = &code->profile->locations.items[index];
        const struct code_binary *entry = &code->binaries.items[location->binary];
        const struct symbol_site site = { .input = entry->input,
                                          .mapping = &entry->first,
                                          .address = location->address - entry->first.file_offset +
                                                     entry->first.start };

        return name_location(code, index, &site);
}

int profile_code_location(struct profile_code *code, uint32_t binary, uint64_t key, const struct symbol_site *site,
                          uint32_t *ret)
{
        struct profile *profile = code->profile;
        struct profile_binary *shown = &profile->binaries.items[binary];
        struct u64map *locations = &code->binaries.items[binary].locations;
        uint64_t found = u64map_get(locations, key);

        if (found != 0) {
                *ret = (uint32_t)(found - 1);
                return 0;
        }

        *ret = (uint32_t)profile->locations.count;
        shown->start = MIN(shown->start, site->address);
        shown->end = MAX(shown->end, saturating_add(site->address, 1));
        if (array_append(&profile->locations,
                         (struct profile_location){ .address = site->address, .binary = binary }) < 0 ||
            u64map_put(locations, key, profile->locations.count) < 0)
                return -ENOMEM;
        if (shown->kind == BINARY_FILE)
                return code->is_finished ? name_in_file(code, *ret) : 0;

        symbolizer_lock(code->symbolizer);
        int r = name_location(code, *ret, site);
        symbolizer_unlock(code->symbolizer);
        return r;
}

int profile_code_finish(struct profile_code *code)
{
        code->is_finished = true;
        ARRAY_FOREACH(entry, &code->binaries) {
                if (!entry->binary || entry->binary->kind != BINARY_FILE)
                        continue;
                U64MAP_FOREACH(slot, &entry->locations) {
                        int r = name_in_file(code, (uint32_t)(slot->value - 1));
                        if (r < 0)
                                return r;
                }
        }
        return 0;
}

void profile_code_done(struct profile_code *code)
{
        ARRAY_FOREACH(entry, &code->binaries) {
                binary_unref(entry->binary);
                u64map_done(&entry->locations);
        }
        array_done(&code->binaries);
        interner_done(&code->binary_keys);
        interner_done(&code->function_keys);
}
