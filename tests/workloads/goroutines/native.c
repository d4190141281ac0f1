/* The C side of cgo.go. */
void spin(void), call_back(void), backInGo(void);

__attribute__((noinline)) static void innermost(void)
{
        for (volatile int i = 0; i < 500000; i++)
                ;
}

void spin(void)
{
        innermost();
        __asm__ volatile("");
}

void call_back(void)
{
        backInGo();
        __asm__ volatile("");
}
