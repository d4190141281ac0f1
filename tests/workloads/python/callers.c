/* What a C extension does, for ctypes to load, and a program that embeds a shared libpython. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

void burn(unsigned long n_rounds);
void call_back(void (*function)(void));
void call_from_thread(void (*function)(void));

void burn(unsigned long n_rounds)
{
        for (volatile unsigned long i = 0; i < n_rounds; i++)
                continue;
}

void call_back(void (*function)(void))
{
        function();
}

static void *foreign_thread(void *function)
{
        call_back(*(void (**)(void))function);
        return NULL;
}

void call_from_thread(void (*function)(void))
{
        pthread_t thread;

        if (pthread_create(&thread, NULL, foreign_thread, &function) == 0)
                pthread_join(thread, NULL);
}

/* Takes the library, and then the command line of a python program. */
int main(int argc, char **argv)
{
        void *library = argc > 2 ? dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL) : NULL;
        int (*python_main)(int, char **);

        if (!library) {
                fprintf(stderr, "%s\n", dlerror());
                return 1;
        }
        *(void **)&python_main = dlsym(library, "Py_BytesMain");
        return python_main(argc - 2, argv + 2);
}
