/* A native addon for Node.js that calls its argument. Like many libraries, it has another use for the frame
 * pointer's register. Node-API is a stable ABI, so the little that is needed of it is declared here. */
#include <stdlib.h>

extern int v8dbg_TaggedSize;

int napi_get_cb_info(void *env, void *info, size_t *n_arguments, void **arguments, void **self, void **data);
int napi_call_function(void *env, void *self, void *function, size_t n_arguments, void **arguments, void **result);
int napi_create_function(void *env, const char *name, size_t length, void *(*call)(void *, void *), void *data,
                         void **result);
int napi_set_named_property(void *env, void *object, const char *name, void *value);
void *napi_register_module_v1(void *env, void *exports);

#ifdef __x86_64__
#define SPOIL_FRAME_POINTER() __asm__ volatile("mov $42, %%ebp" ::: "rbp")
#else
#define SPOIL_FRAME_POINTER() (void)0
#endif

static void burn(void)
{
        SPOIL_FRAME_POINTER();
        for (volatile int i = 0; i < 500000; i++)
                ;
}

static void *call_back(void *env, void *info)
{
        void *function = NULL, *self = NULL, *result = NULL;
        size_t n_arguments = 1;

        SPOIL_FRAME_POINTER();
        burn();
        napi_get_cb_info(env, info, &n_arguments, &function, &self, NULL);
        napi_call_function(env, self, function, 0, NULL, &result);
        return result;
}

__attribute__((visibility("default"))) void *napi_register_module_v1(void *env, void *exports)
{
        void *function = NULL;

        /* V8 has no use for this itself. */
        if (getenv("CLAIM_COMPRESSED_POINTERS"))
                v8dbg_TaggedSize = 4;
        napi_create_function(env, NULL, 0, call_back, NULL, &function);
        napi_set_named_property(env, exports, "callBack", function);
        return exports;
}
