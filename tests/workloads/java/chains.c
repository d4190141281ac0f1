/* The native method of Chains.java. JNI is a stable ABI, so the little that is needed of it is declared here. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define JNI_VERSION_1_8 0x00010008

/* GetStaticMethodID is function 113, and CallStaticVoidMethod 141. */
struct jni_functions {
        void *before[113];
        void *(*get_static_method_id)(void *env, void *class, const char *name, const char *signature);
        void *between[27];
        void (*call_static_void_method)(void *env, void *class, void *method, ...);
};

struct vm_field {
        const char *type, *name, *field_type;
        int is_static;
        size_t offset;
        void *address;
};

int JNI_OnLoad(void *vm, void *reserved);
void Java_org_example_Chains_down(struct jni_functions **env, void *class, int depth, int rounds);

/* Has the VM pass for another release, if the environment names one. */
int JNI_OnLoad(void *vm, void *reserved)
{
        const char *major = getenv("CHAINS_MAJOR_VERSION");
        struct vm_field **fields = dlsym(dlopen("libjvm.so", RTLD_LAZY | RTLD_NOLOAD), "gHotSpotVMStructs");

        (void)vm;
        (void)reserved;
        for (struct vm_field *field = *fields; major && field->type; field++)
                if (strcmp(field->name, "_vm_major_version") == 0)
                        *(int *)field->address = (int)strtol(major, NULL, 10);
        return JNI_VERSION_1_8;
}

static void burn(int rounds)
{
        for (volatile int i = 0; i < 4 * rounds; i++)
                ;
}

void Java_org_example_Chains_down(struct jni_functions **env, void *class, int depth, int rounds)
{
        if (depth == 1)
                burn(rounds);
        else
                (*env)->call_static_void_method(
                        env, class, (*env)->get_static_method_id(env, class, "upcall", "(I)V"), depth - 1);
}
