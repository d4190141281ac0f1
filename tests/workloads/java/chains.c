/* The native method of Chains.java. */
#include <dlfcn.h>
#include <jni.h>
#include <stdlib.h>
#include <string.h>

struct vm_field {
        const char *type, *name, *field_type;
        int is_static;
        size_t offset;
        void *address;
};

/* Has the VM pass for another release, if the environment names one. */
JNIEXPORT jint JNI_OnLoad(JavaVM *vm, void *reserved)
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

JNIEXPORT void Java_org_example_Chains_down(JNIEnv *env, jclass class, jint depth, jint rounds)
{
        if (depth == 1)
                burn(rounds);
        else
                (*env)->CallStaticVoidMethod(env, class, (*env)->GetStaticMethodID(env, class, "upcall", "(I)V"),
                                             depth - 1);
}
