#include "tests/cuda/device.h"

#include <bit>
#include <cstring>

#include "allocator/pool.h"
#include "support/status.h"
#include "tests/cuda/double.h"

CudaDouble* cuda_double() {
  static CudaDouble state;
  return &state;
}

namespace limber::cuda_double {
namespace {

char* Flip(const char* address) {
  return std::bit_cast<char*>(reinterpret_cast<uintptr_t>(address) ^ kDeviceBit);
}

bool Holds(const std::map<const char*, size_t>& blocks, const char* start, size_t bytes) {
  const auto after = blocks.upper_bound(start);
  return after != blocks.begin() &&
         start + bytes <= std::prev(after)->first + std::prev(after)->second;
}

char* AddBlock(std::map<const char*, size_t>& blocks, size_t bytes) {
  auto* block = static_cast<char*>(allocator::GuardedPages().Acquire(bytes));
  if (block == nullptr) return nullptr;
  std::memset(block, 0xff, bytes);
  blocks[block] = bytes;
  return block;
}

size_t RemoveBlock(std::map<const char*, size_t>& blocks, char* block) {
  const auto entry = blocks.extract(block);
  LIMBER_CHECK(!entry.empty());
  allocator::GuardedPages().Release(block, entry.mapped());
  return entry.mapped();
}

std::mutex& TheLock() {
  static auto* const lock = new std::mutex;
  return *lock;
}

}  // namespace

char* Memory::Allocate(size_t bytes) {
  LIMBER_CHECK(bytes > 0);
  const char* capacity = std::getenv("CUDA_DOUBLE_MEMORY");
  if (capacity != nullptr && in_use_ + bytes > std::strtoull(capacity, nullptr, 10)) return nullptr;
  char* block = AddBlock(blocks_, bytes);
  if (block == nullptr) return nullptr;
  in_use_ += bytes;
  return Flip(block);
}

void Memory::Free(char* address) { in_use_ -= RemoveBlock(blocks_, Flip(address)); }
void* Memory::AllocatePinned(size_t bytes) { return AddBlock(pinned_, bytes); }
void Memory::FreePinned(void* memory) { RemoveBlock(pinned_, static_cast<char*>(memory)); }

char* Memory::Resolve(const char* address, size_t bytes) const {
  LIMBER_CHECK(Holds(blocks_, Flip(address), bytes));
  return Flip(address);
}

bool Memory::IsPinned(const void* memory, size_t bytes) const {
  return Holds(pinned_, static_cast<const char*>(memory), bytes);
}

Memory& TheMemory() {
  static auto* const memory = new Memory;
  return *memory;
}

Call::Call() : lock_(TheLock()) { LIMBER_CHECK(PushedContexts() > 0); }

bool Call::IsDoomed() const { return ::cuda_double()->calls_until_failure-- == 0; }

int& PushedContexts() {
  thread_local int depth = 0;
  return depth;
}

}  // namespace limber::cuda_double
