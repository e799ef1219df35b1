// The sources of host memory.

#include <sys/mman.h>
#include <unistd.h>

#include "allocator/pool.h"

namespace limber::allocator {
namespace {

size_t PageBytes() { return sysconf(_SC_PAGESIZE); }
size_t WholePages(size_t bytes) { return (bytes + PageBytes() - 1) / PageBytes() * PageBytes(); }

char* MapPages(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return memory == MAP_FAILED ? nullptr : static_cast<char*>(memory);
}

class SystemSource : public Source {
 public:
  void* Acquire(size_t bytes) override {
    if (bytes < kHugePageBytes) return MapPages(bytes);
    // Map too much, and keep the part that starts on a huge page.
    char* mapped = MapPages(bytes + kHugePageBytes);
    if (mapped == nullptr) return nullptr;
    const size_t before = -reinterpret_cast<uintptr_t>(mapped) % kHugePageBytes;
    if (before != 0) munmap(mapped, before);
    munmap(mapped + before + WholePages(bytes), kHugePageBytes - before);
    madvise(mapped + before, bytes, MADV_HUGEPAGE);
    return mapped + before;
  }

  void Release(void* memory, size_t bytes) override { munmap(memory, bytes); }
};

class GuardedSource : public Source {
 public:
  void* Acquire(size_t bytes) override {
    char* mapped = MapPages(WholePages(bytes) + PageBytes());
    if (mapped == nullptr) return nullptr;
    mprotect(mapped + WholePages(bytes), PageBytes(), PROT_NONE);
    return mapped + Lead(bytes);
  }

  void Release(void* memory, size_t bytes) override {
    munmap(static_cast<char*>(memory) - Lead(bytes), WholePages(bytes) + PageBytes());
  }

 private:
  // Gives up cache-line alignment to end as near the guard as the widest element allows.
  static size_t Lead(size_t bytes) { return (WholePages(bytes) - bytes) / 8 * 8; }
};

}  // namespace

Source& SystemPages() {
  static auto* const source = new SystemSource;
  return *source;
}

Source& GuardedPages() {
  static auto* const source = new GuardedSource;
  return *source;
}

}  // namespace limber::allocator
