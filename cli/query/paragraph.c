#include "query/paragraph.h"

#include <perfrec/shorten.h>
#include <perfrec/text.h>
#include <sys/ioctl.h>

size_t terminal_columns(void)
{
        struct winsize size = { 0 };

        return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) >= 0 && size.ws_col > 0 ? size.ws_col : SIZE_MAX;
}

void paragraph_add(struct paragraph *paragraph, const char *phrase)
{
        size_t width = text_columns(phrase);

        if (paragraph->used > paragraph->indent && paragraph->used + 1 + width > paragraph->n_columns) {
                putchar('\n');
                paragraph->used = 0;
        }

        size_t n_blanks = paragraph->used == 0 ? paragraph->indent : 1;
        printf("%*s%s", (int)n_blanks, "", phrase);
        paragraph->used += n_blanks + width;
}

void paragraph_print(size_t n_columns, size_t indent, const char *text)
{
        struct paragraph paragraph = { n_columns, indent, 0 };
        char *rest = TEXT_ESCAPED(text);

        for (const char *word; (word = strtok_r(NULL, " ", &rest));)
                paragraph_add(&paragraph, word);
        putchar('\n');
}
