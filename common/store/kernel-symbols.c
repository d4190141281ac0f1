#include <ctype.h>
#include <perfrec/kernel-symbols.h>

#define ADDRESS_DIGITS 16

bool kallsyms_next(const char **text, struct kallsyms_line *ret)
{
        while (**text) {
                const char *begin = *text, *end = strchrnul(begin, '\n');
                const char *space = memchr(begin, ' ', (size_t)(end - begin));

                *text = *end ? end + 1 : end;
                if (!space || !isxdigit((unsigned char)*begin) || end - space <= 3 || space[2] != ' ')
                        continue;

                const char *name = space + 3, *tab = memchr(name, '\t', (size_t)(end - name));
                size_t name_length = (size_t)((tab ?: end) - name),
                       owner_length = tab ? (size_t)(end - tab - 1) : 0;
                if (name_length >= sizeof(ret->name) || owner_length >= sizeof(ret->owner))
                        continue;

                ret->address = strtoull(begin, NULL, 16);
                ret->type = space[1];
                ret->is_code = strchr("tTwW", ret->type);
                *(char *)mempcpy(ret->name, name, name_length) = '\0';
                *(char *)mempcpy(ret->owner, end - owner_length, owner_length) = '\0';
                return true;
        }
        return false;
}

static void append_line(struct buffer *text, const struct kallsyms_line *line, uint64_t address)
{
        char start[ADDRESS_DIGITS + 3] = { [ADDRESS_DIGITS] = ' ', line->type, ' ' };

        for (size_t i = ADDRESS_DIGITS; i-- > 0; address >>= 4)
                start[i] = "0123456789abcdef"[address & 15];
        buffer_append(text, start, sizeof(start));
        buffer_append(text, line->name, strlen(line->name));
        buffer_append(text, "\t", line->owner[0] != '\0');
        buffer_append(text, line->owner, strlen(line->owner));
        buffer_append(text, "\n", 1);
}

int kernel_symbols_extract(const char *kallsyms, const struct mapping *mapping, struct buffer *stored)
{
        bool is_module = mapping->binary->kind == BINARY_MODULE;

        for (struct kallsyms_line line; kallsyms_next(&kallsyms, &line);) {
                if (!line.is_code || !streq(line.owner, is_module ? mapping->binary->path : ""))
                        continue;

                /* While a module loads, its init code lies elsewhere. */
                if (!is_module)
                        append_line(stored, &line, line.address);
                else if (line.address >= mapping->start && line.address < mapping->end)
                        append_line(stored, &line, line.address - mapping->start);
        }
        return buffer_status(stored);
}

static uint64_t find_address(const char *text, const char *name)
{
        for (struct kallsyms_line line; kallsyms_next(&text, &line);)
                if (line.is_code && streq(line.name, name))
                        return line.address;
        return 0;
}

int kernel_symbols_place(const char *stored, const struct mapping *mapping, struct buffer *kallsyms)
{
        uint64_t shift = mapping->start;

        if (mapping->binary->kind == BINARY_KERNEL) {
                uint64_t address = find_address(stored, mapping->binary->starts_at_stext ? "_stext" : "_text");
                if (address == 0 || mapping->file_offset == 0)
                        return -EBADMSG;
                shift = mapping->file_offset - address;
        }
        for (struct kallsyms_line line; kallsyms_next(&stored, &line);)
                if (line.is_code)
                        append_line(kallsyms, &line, line.address + shift);
        return buffer_status(kallsyms);
}
