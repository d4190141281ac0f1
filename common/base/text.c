#include <ctype.h>
#include <perfrec/text.h>

#define LONGEST 127U /* of a word, as far as it is compared */
#define ESCAPE_BYTES (sizeof("\\xNN") - 1)

/* The length of the printable UTF-8 character at the text's start, or 0. */
static size_t printable_length(const unsigned char *text)
{
        static const uint32_t smallest[] = { [2] = 0xa0, [3] = 0x800, [4] = 0x10000 };

        if (text[0] < 0x80)
                return text[0] >= ' ' && text[0] != 0x7f;
        if (text[0] < 0xc2 || text[0] > 0xf4)
                return 0;

        size_t length = 2U + (text[0] >= 0xe0) + (text[0] >= 0xf0);
        uint32_t point = text[0] & (0x7fU >> length);
        for (size_t i = 1; i < length; i++) {
                if ((text[i] & 0xc0) != 0x80)
                        return 0;
                point = point << 6 | (text[i] & 0x3fU);
        }

        bool surrogate = point >= 0xd800 && point <= 0xdfff;
        bool reorders = (point >= 0x202a && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
        return point < smallest[length] || point > 0x10ffff || surrogate || reorders ? 0 : length;
}

char *text_escape(const char *text, char *target, size_t target_bytes)
{
        size_t used = 0;

        while (*text && used + sizeof("\\xNN") <= target_bytes) {
                size_t length = printable_length((const unsigned char *)text);
                if (length == 0) {
                        used += (size_t)snprintf(target + used, target_bytes - used, "\\x%02x",
                                                 (unsigned char)*text++);
                        continue;
                }
                memcpy(target + used, text, length);
                used += length;
                text += length;
        }
        target[used] = '\0';
        return target;
}

char *text_escape_whole(const char *text)
{
        size_t n_bytes = (strlen(text) + 1) * ESCAPE_BYTES + 1;
        char *target = malloc(n_bytes);

        return target ? text_escape(text, target, n_bytes) : NULL;
}

/* Whether the text starts with something that text_escape() writes. systemd's \x2d is not among these. */
static bool looks_escaped(const char *text)
{
        if (text[0] != '\\' || text[1] != 'x' || strspn(text + 2, "0123456789abcdef") < 2)
                return false;
        return text[2] < '2' || text[2] > '7' || strncmp(text + 2, "7f", 2) == 0 || strncmp(text + 2, "5c", 2) == 0;
}

void text_append_distinct(struct buffer *target, const char *text)
{
        while (*text) {
                if (looks_escaped(text)) {
                        buffer_append(target, "\\x5c", ESCAPE_BYTES);
                        text++;
                }
                size_t n_bytes = 1 + strcspn(text + 1, "\\"), room = (n_bytes + 1) * ESCAPE_BYTES + 1;
                char *piece = strndup(text, n_bytes), *end = buffer_reserve(target, room);
                if (piece && end)
                        target->size += strlen(text_escape(piece, end, room));
                else
                        target->failed = true;
                free(piece);
                text += n_bytes;
        }
}

void text_copy(char *target, size_t target_bytes, const char *text)
{
        size_t length = strnlen(text, target_bytes - 1);

        memcpy(target, text, length);
        memset(target + length, 0, target_bytes - length);
}

int text_replace(char **target, const char *text)
{
        char *copy = strdup(text);
        if (!copy)
                return -ENOMEM;
        free(*target);
        *target = copy;
        return 0;
}

char *text_strip(char *text)
{
        size_t length = strlen(text);

        while (length > 0 && isspace((unsigned char)text[length - 1]))
                text[--length] = '\0';
        while (isspace((unsigned char)*text))
                text++;
        return text;
}

/* Insertions, deletions, changes and swaps of neighbours, ignoring case. Long words count by their start. */
static size_t edit_distance(const char *a, const char *b)
{
        size_t n_a = strnlen(a, LONGEST), n_b = strnlen(b, LONGEST), rows[3][LONGEST + 1] = { 0 };

        for (size_t j = 0; j <= n_b; j++)
                rows[0][j] = j;
        for (size_t i = 1; i <= n_a; i++) {
                size_t *row = rows[i % 3];
                const size_t *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];

                row[0] = i;
                for (size_t j = 1; j <= n_b; j++) {
                        bool differ = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
                        row[j] = MIN(MIN(above[j], row[j - 1]) + 1, above[j - 1] + differ);
                        if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                                row[j] = MIN(row[j], two_above[j - 2] + 1);
                }
        }
        return rows[n_a % 3][n_b];
}

/* A slip in one letter out of four, or a word that was cut short or spelled out. */
static bool is_close(const char *word, const char *candidate, size_t distance)
{
        size_t shorter = MIN(strlen(word), strlen(candidate)), longer = MAX(strlen(word), strlen(candidate));

        return distance <= MAX((MIN(longer, LONGEST) + 1) / 4, longer > 1) ||
               (shorter >= 3 && strncasecmp(word, candidate, shorter) == 0);
}

void suggestion_offer(struct suggestion *suggestion, const char *candidate)
{
        size_t distance = edit_distance(suggestion->word, candidate);

        if (!is_close(suggestion->word, candidate, distance) ||
            (suggestion->best[0] && distance >= suggestion->distance))
                return;
        suggestion->distance = distance;
        text_copy(suggestion->best, sizeof(suggestion->best), candidate);
}
