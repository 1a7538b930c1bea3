/* Anonymous mappings. */
#include "base/pages.h"

#include "base/tensor.h"

#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20 };

bool pages_reserve(Pages *pages, size_t size, Error *error) {
    if (pages->data && size <= pages->size) return true;
    if (!memory_check(size, error)) return false;
    pages_free(pages);
    size_t alignment = size >= HUGE_PAGE / 2 ? HUGE_PAGE : (size_t)sysconf(_SC_PAGESIZE);
    size = align_up(size + 1, alignment);
    char *mapped = mmap(NULL, size + alignment, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return FAIL(error, "needs %.1f MB of memory, and cannot get it", (double)size / 1e6);

    size_t before = align_up((uintptr_t)mapped, alignment) - (uintptr_t)mapped;
    if (before) munmap(mapped, before);
    munmap(mapped + before + size, alignment - before);
    *pages = (Pages){mapped + before, size};
    if (alignment == HUGE_PAGE) madvise(pages->data, size, MADV_HUGEPAGE);
    return true;
}

void pages_free(Pages *pages) {
    if (pages->data) munmap(pages->data, pages->size);
    *pages = (Pages){0};
}
