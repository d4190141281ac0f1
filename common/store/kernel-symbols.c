#include <perfrec/kernel-symbols.h>

#define ADDRESS_DIGITS 16

/* "ADDRESS TYPE NAME", and perhaps a tab and "[OWNER]". */
struct line {
        const char *begin, *after_address, *tab, *end; /* without an owner, the tab is the end */
};

/* Passes over all but code. */
static bool next_line(const char **cursor, struct line *ret)
{
        while (**cursor) {
                const char *begin = *cursor, *end = strchrnul(begin, '\n');
                const char *space = memchr(begin, ' ', (size_t)(end - begin));

                *cursor = *end ? end + 1 : end;
                if (space && end - space > 3 && strchr("tTwW", space[1]) && space[2] == ' ') {
                        *ret = (struct line){ begin, space, memchr(space, '\t', (size_t)(end - space)) ?: end,
                                              end };
                        return true;
                }
        }
        return false;
}

static bool span_is(const char *begin, const char *end, const char *text)
{
        return (size_t)(end - begin) == strlen(text) && memcmp(begin, text, (size_t)(end - begin)) == 0;
}

static uint64_t line_address(const struct line *line)
{
        return strtoull(line->begin, NULL, 16);
}

static void append_line(struct buffer *text, const struct line *line, uint64_t address)
{
        char digits[ADDRESS_DIGITS];

        for (size_t i = ADDRESS_DIGITS; i-- > 0; address >>= 4)
                digits[i] = "0123456789abcdef"[address & 15];
        buffer_append(text, digits, sizeof(digits));
        buffer_append(text, line->after_address, (size_t)(line->end - line->after_address));
        buffer_append(text, "\n", 1);
}

int kernel_symbols_extract(const char *kallsyms, const struct mapping *mapping, struct buffer *stored)
{
        bool is_module = mapping->binary->kind == BINARY_MODULE;
        struct line line;

        while (next_line(&kallsyms, &line)) {
                if (is_module ? line.tab == line.end || !span_is(line.tab + 1, line.end, mapping->binary->path)
                              : line.tab != line.end)
                        continue;

                /* While a module loads, its init code lies elsewhere. */
                uint64_t address = line_address(&line);
                if (!is_module)
                        append_line(stored, &line, address);
                else if (address >= mapping->start && address < mapping->end)
                        append_line(stored, &line, address - mapping->start);
        }
        return buffer_status(stored);
}

static uint64_t find_address(const char *text, const char *name)
{
        for (struct line line; next_line(&text, &line);)
                if (span_is(line.after_address + 3, line.end, name))
                        return line_address(&line);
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
        for (struct line line; next_line(&stored, &line);)
                append_line(kallsyms, &line, line_address(&line) + shift);
        return buffer_status(kallsyms);
}
