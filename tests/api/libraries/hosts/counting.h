/* Takes the place of glibc's allocator in a program and its libraries, and counts its calls. */
#include <stddef.h>

#ifdef __cplusplus
#define NO_THROW noexcept
extern "C" {
#else
#define NO_THROW
#endif

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void __libc_free(void *);
static __thread long allocator_calls;

void *malloc(size_t size) NO_THROW { return allocator_calls++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) NO_THROW { return allocator_calls++, __libc_calloc(count, size); }
void *realloc(void *memory, size_t size) NO_THROW { return allocator_calls++, __libc_realloc(memory, size); }
void free(void *memory) NO_THROW { allocator_calls++, __libc_free(memory); }

#ifdef __cplusplus
}
#endif
