#include "allocator/device_pool.h"

#include <algorithm>
#include <functional>

namespace limber::allocator {

char* DevicePool::Allocate(size_t bytes) {
  const size_t capacity = Capacity(bytes);
  is_exhausted_ = false;
  if (!host_.Charge(capacity)) return nullptr;
  if (const auto idle = free_.find(capacity); idle != free_.end() && !idle->second.empty()) {
    std::ranges::pop_heap(idle->second, std::greater());
    char* block = idle->second.back();
    idle->second.pop_back();
    idle_bytes_ -= capacity;
    return block;
  }
  char* block = Acquire(capacity);
  is_exhausted_ = block == nullptr;
  if (is_exhausted_) host_.Refund(capacity);
  return block;
}

char* DevicePool::Acquire(size_t capacity) {
  if (host_.IsTooMuchToKeepIdle(idle_bytes_)) Trim();
  void* block = source_.Acquire(capacity);
  if (block == nullptr && idle_bytes_ != 0) {
    Trim();
    block = source_.Acquire(capacity);
  }
  return static_cast<char*>(block);
}

void DevicePool::Free(char* block, size_t bytes) {
  const size_t capacity = Capacity(bytes);
  Disown(capacity);
  Adopt(block, capacity);
}

void DevicePool::Adopt(char* block, size_t capacity) {
  if (!host_.recycles()) return source_.Release(block, capacity);
  std::vector<char*>& idle = free_[capacity];
  idle.push_back(block);
  std::ranges::push_heap(idle, std::greater());
  idle_bytes_ += capacity;
}

void DevicePool::Trim() {
  for (const auto& [capacity, blocks] : free_) {
    for (char* block : blocks) source_.Release(block, capacity);
  }
  free_.clear();
  idle_bytes_ = 0;
}

}  // namespace limber::allocator
