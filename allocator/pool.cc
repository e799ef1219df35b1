#include "allocator/pool.h"

#include <algorithm>
#include <utility>

namespace limber::allocator {
namespace {

// Idle blocks of sizes that are no longer asked for would add up over calls of many shapes, so
// they go back once the pool holds this many times what it has lately needed at once.
constexpr size_t kMaxReserveOverPeak = 4;
constexpr size_t kUntrimmedBytes = size_t{64} << 20;
constexpr size_t kNegligibleBytes = size_t{1} << 20;

size_t MostToKeep(size_t peak) { return std::max(kUntrimmedBytes, kMaxReserveOverPeak * peak); }

}  // namespace

void* Pool::AllocateFresh(size_t bytes) {
  const size_t capacity = Capacity(bytes);
  void* block = IsSeparate(capacity) ? Acquire(capacity) : Carve(capacity);
  if (block != nullptr) CountAllocation(capacity);
  return block;
}

void* Pool::Carve(size_t capacity) {
  if (arena_left_ < capacity) {
    void* arena = Acquire(kArenaBytes);
    if (arena == nullptr) return nullptr;
    arenas_.push_back(static_cast<char*>(arena));
    arena_left_ = kArenaBytes;
  }
  char* block = arenas_.back() + (kArenaBytes - arena_left_);
  arena_left_ -= capacity;
  return block;
}

void* Pool::Acquire(size_t bytes) {
  const auto fits = [&] { return bytes <= options_.limit - reserved_; };
  if (!fits() || reserved_ > MostToKeep(peak_bytes_in_use())) Trim();
  if (!fits()) return nullptr;
  ++source_calls_;
  void* memory = options_.source->Acquire(bytes);
  if (memory != nullptr) reserved_ += bytes;
  return memory;
}

bool Pool::Charge(size_t bytes) {
  if (bytes > options_.limit - reserved_) Trim();
  if (bytes > options_.limit - reserved_) return false;
  reserved_ += bytes;
  CountAllocation(bytes);
  return true;
}

void Pool::Adopt(void* block, size_t capacity) {
  if (capacity > options_.limit - reserved_) return options_.source->Release(block, capacity);
  reserved_ += capacity;
  in_use_ += capacity;
  Free(block, capacity);
}

bool Pool::IsSurplus(size_t reserved_bytes) const {
  return reserved_bytes > kMaxReserveOverPeak * peak_ + kNegligibleBytes;
}

void Pool::ShedSurplus() {
  if (IsSurplus(reserved_)) Trim();
  earlier_peak_ = std::exchange(peak_, in_use_);
}

bool Pool::IsTooMuchToKeepIdle(size_t bytes) const {
  return bytes > std::min(options_.limit - reserved_, MostToKeep(peak_bytes_in_use()));
}

void Pool::Release(void* memory, size_t bytes) {
  options_.source->Release(memory, bytes);
  reserved_ -= bytes;
}

void Pool::ReleaseLargeBlocks() {
  for (int size_class = ClassOf(kMaxCarvedBytes) + 1; size_class < kNumClasses; ++size_class) {
    while (FreeBlock* block = free_[size_class]) {
      free_[size_class] = block->next;
      Release(block, ClassSize(size_class));
    }
  }
}

void Pool::Trim() {
  ReleaseLargeBlocks();
  if (in_use_ != 0) return;
  for (char* arena : arenas_) Release(arena, kArenaBytes);
  arenas_.clear();
  arena_left_ = 0;
  free_ = {};
}

}  // namespace limber::allocator
