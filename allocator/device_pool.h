#ifndef LIMBER_ALLOCATOR_DEVICE_POOL_H_
#define LIMBER_ALLOCATOR_DEVICE_POOL_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "allocator/pool.h"

namespace limber::allocator {

// Recycles memory that the host cannot touch, so its free lists are kept apart from the blocks.
// All of its blocks are used on one stream, in order, so one that is freed may be handed out again
// at once, while work on it is still queued. The lowest address goes first, so that a run which is
// repeated gets the same ones.
class DevicePool {
 public:
  // It shares `host`'s size classes and limit. The source must let queued work finish before it
  // takes a block back.
  DevicePool(Source* source, Pool* host) : source_(*source), host_(*host) {}
  DevicePool(const DevicePool&) = delete;
  DevicePool& operator=(const DevicePool&) = delete;
  // All blocks must have been freed.
  ~DevicePool() { Trim(); }

  size_t Capacity(size_t bytes) const { return host_.Capacity(bytes == 0 ? 1 : bytes); }

  // Returns null if the limit or the source does not allow it.
  char* Allocate(size_t bytes);
  // `bytes` is the size that was asked for, or the block's capacity.
  void Free(char* block, size_t bytes);

  // Returns what is not in use to the source.
  void Trim();
  // As Pool's, before which it comes.
  void ShedSurplus() {
    if (host_.IsSurplus(idle_bytes_)) Trim();
  }

  // A block may leave the pool, and one that has left may join any pool of the device.
  void Disown(size_t capacity) { host_.Refund(capacity); }
  void Adopt(char* block, size_t capacity);

  // Whether the last allocation failed because the device is full.
  bool is_exhausted() const { return is_exhausted_; }

 private:
  char* Acquire(size_t capacity);

  Source& source_;
  Pool& host_;
  absl::flat_hash_map<size_t, std::vector<char*>> free_;  // By capacity.
  size_t idle_bytes_ = 0;
  bool is_exhausted_ = false;
};

}  // namespace limber::allocator

#endif  // LIMBER_ALLOCATOR_DEVICE_POOL_H_
