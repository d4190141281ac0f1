/* The code that moved.c moves. */
#ifndef TEXT_ALIGNMENT
#define TEXT_ALIGNMENT 4096
#endif

int obey(void (*outer)(char *), void (*inner)(char *));
void moved_inner(char *page);
void moved_outer(char *page);

__attribute__((noinline, aligned(TEXT_ALIGNMENT))) void moved_inner(char *page)
{
        *(volatile char *)page = 0;
}

__attribute__((noinline, aligned(TEXT_ALIGNMENT))) void moved_outer(char *page)
{
        moved_inner(page);
        __asm__ volatile("");
}

int main(void)
{
        return obey(moved_outer, moved_inner) != 0;
}
