#ifndef LIMBER_ALLOCATOR_POOL_H_
#define LIMBER_ALLOCATOR_POOL_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace limber::allocator {

// Where a pool gets its memory.
class Source {
 public:
  virtual ~Source() = default;
  // Returns null when there is none. The memory is aligned to a cache line.
  virtual void* Acquire(size_t bytes) = 0;
  virtual void Release(void* memory, size_t bytes) = 0;
};

inline constexpr size_t kHugePageBytes = size_t{2} << 20;

// Pages from the operating system, huge ones where they fit.
Source& SystemPages();

// Gives each block pages of its own, with an inaccessible page right after the bytes asked for,
// so that generated code that overruns a buffer faults. For tests.
Source& GuardedPages();

struct PoolOptions {
  Source* source = &SystemPages();
  size_t limit = SIZE_MAX;  // On the bytes taken from the source.
  // Without it, every block comes from the source at its exact size and goes straight back.
  bool recycle = true;
};

// Recycles blocks by size class, the most recently freed first, so that a loop that has run once
// takes nothing more from the system and works in memory that is still in the cache. Small blocks
// are carved from arenas. Not thread-safe: a run has one to itself.
class Pool {
 public:
  static constexpr size_t kAlignment = 64;

  explicit Pool(PoolOptions options = {}) : options_(options) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  // All blocks must have been freed.
  ~Pool() { Trim(); }

  // The size of the block that Allocate(bytes) gives.
  size_t Capacity(size_t bytes) const {
    return options_.recycle ? ClassSize(ClassOf(bytes)) : bytes;
  }

  // Returns null if the limit or the source does not allow it.
  void* Allocate(size_t bytes) {
    const int size_class = ClassOf(bytes);
    FreeBlock* block = free_[size_class];
    if (block == nullptr) return AllocateFresh(bytes);
    free_[size_class] = block->next;
    CountAllocation(ClassSize(size_class));
    return block;
  }

  // `bytes` is the size that was asked for, or the block's capacity.
  void Free(void* block, size_t bytes) {
    in_use_ -= Capacity(bytes);
    if (!options_.recycle) return Release(block, bytes);
    FreeBlock*& list = free_[ClassOf(bytes)];
    list = new (block) FreeBlock{list};
  }

  // Returns what is not in use to the source.
  void Trim();
  // Trims if it holds far more than has been in use at once since the last call.
  void ShedSurplus();
  bool IsSurplus(size_t reserved_bytes) const;

  // Whether a block of this size comes from the source by itself. Refund then lets it leave the
  // pool, and Adopt takes it into any pool of that source.
  bool IsSeparate(size_t bytes) const { return !options_.recycle || bytes > kMaxCarvedBytes; }
  void Adopt(void* block, size_t capacity);

  // Counts memory that is held elsewhere as in use, unless the limit does not allow it.
  bool Charge(size_t bytes);
  void Refund(size_t bytes) {
    reserved_ -= bytes;
    in_use_ -= bytes;
  }
  // Whether idle memory that is held elsewhere should go back before more is taken.
  bool IsTooMuchToKeepIdle(size_t bytes) const;

  const PoolOptions& options() const { return options_; }
  bool recycles() const { return options_.recycle; }
  size_t limit() const { return options_.limit; }
  size_t bytes_in_use() const { return in_use_; }
  size_t peak_bytes_in_use() const { return std::max(peak_, earlier_peak_); }
  size_t bytes_reserved() const { return reserved_; }
  int64_t blocks_allocated() const { return blocks_allocated_; }
  int64_t source_calls() const { return source_calls_; }

 private:
  struct FreeBlock {
    FreeBlock* next;
  };

  static constexpr size_t kArenaBytes = size_t{256} << 10;
  static constexpr size_t kMaxCarvedBytes = kArenaBytes / 8;

  // Multiples of the alignment up to 8 of them, then four classes for each doubling.
  static constexpr int kNumClasses = 4 * 64;
  static int ClassOf(size_t bytes) {
    const size_t last_line = (bytes - (bytes != 0)) / kAlignment;
    if (last_line < 8) [[likely]]
      return static_cast<int>(last_line);
    const int shift = 61 - __builtin_clzll(last_line);
    return 4 * shift + static_cast<int>(last_line >> shift);
  }
  static size_t ClassSize(int size_class) {
    if (size_class < 8) [[likely]]
      return (size_class + 1) * kAlignment;
    const int shift = size_class / 4 - 1;
    return static_cast<size_t>(size_class - 4 * shift + 1) * kAlignment << shift;
  }

  void CountAllocation(size_t capacity) {
    ++blocks_allocated_;
    in_use_ += capacity;
    if (in_use_ > peak_) peak_ = in_use_;
  }
  void* AllocateFresh(size_t bytes);
  void* Carve(size_t capacity);
  void* Acquire(size_t bytes);
  void Release(void* memory, size_t bytes);
  void ReleaseLargeBlocks();

  PoolOptions options_;
  std::array<FreeBlock*, kNumClasses> free_ = {};
  std::vector<char*> arenas_;
  size_t arena_left_ = 0;
  size_t in_use_ = 0;
  size_t peak_ = 0;  // Since the surplus was last shed.
  size_t earlier_peak_ = 0;
  size_t reserved_ = 0;
  int64_t blocks_allocated_ = 0;
  int64_t source_calls_ = 0;
};

}  // namespace limber::allocator

#endif  // LIMBER_ALLOCATOR_POOL_H_
