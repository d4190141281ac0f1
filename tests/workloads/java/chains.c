/* The native method of Chains.java. */
#include <jni.h>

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
