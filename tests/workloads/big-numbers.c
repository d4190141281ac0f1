/* Raises numbers to powers with OpenSSL, whose assembly finds its frame by an expression over two registers.
 * Usage: big-numbers BITS MILLISECONDS */
#include "workload.h"
#include <dlfcn.h>
#include <time.h>

int main(int argc, char **argv)
{
        void *library = dlopen("libcrypto.so.3", RTLD_NOW), *numbers[4];

        if (argc != 3 || !library)
                errx(2, "usage: big-numbers BITS MILLISECONDS, with libcrypto.so.3 installed");

        void *(*new_number)(void) = dlsym(library, "BN_new"), *(*new_context)(void) = dlsym(library, "BN_CTX_new");
        int (*draw)(void *, int, int, int) = dlsym(library, "BN_rand");
        int (*power)(void *, void *, void *, void *, void *) = dlsym(library, "BN_mod_exp");
        void *context = new_context();

        for (int i = 0; i < 4; i++)
                draw(numbers[i] = new_number(), (int)number_or_exit(argv[1]) - (i < 3), 0, 1);
        while ((uint64_t)clock() < number_or_exit(argv[2]) * (CLOCKS_PER_SEC / 1000))
                for (int i = 0; i < 20; i++)
                        power(numbers[0], numbers[1], numbers[2], numbers[3], context);
        return 0;
}
