/* Passes for a CPython of a version that does not exist, under a name that is no text, and spins. */
#include <sys/prctl.h>

const unsigned long Py_Version = 0x040107f0;

void _PyEval_EvalFrameDefault(void); /* NOLINT(bugprone-reserved-identifier) */
void _PyEval_EvalFrameDefault(void)  /* NOLINT(bugprone-reserved-identifier) */
{
        for (;;)
                ;
}

int main(void)
{
        prctl(PR_SET_NAME, "\033[2J\nodd");
        _PyEval_EvalFrameDefault();
}
