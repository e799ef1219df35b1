// What the VM asks of a back end whose memory is not the host's. Device addresses are held as
// pointers, and the host never follows them.

#ifndef LIMBER_KERNELS_DEVICE_H_
#define LIMBER_KERNELS_DEVICE_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "allocator/device_pool.h"

namespace limber::kernels {

// A program's constants lie in one allocation, in order, each at a multiple of this.
inline constexpr int64_t kConstantAlignment = 256;

// One run's queue of work, which the device does in order and in its own time. Work is queued
// between Begin and End. After a failure, the rest is dropped.
class Stream {
 public:
  // An element that failed a check.
  struct Offence {
    int64_t ticket;
    int64_t element;
  };

  virtual ~Stream() = default;

  // If the caller has a stream of its own, as the driver knows it, the work goes there.
  virtual void Begin(void* callers_stream) = 0;
  // Waits, and gives the first failure since Begin.
  virtual absl::Status End() = 0;
  virtual const absl::Status& status() const = 0;

  virtual allocator::DevicePool& pool() = 0;

  // The host's bytes are free again as soon as it returns.
  virtual void Upload(char* to, const char* from, int64_t bytes) = 0;
  virtual void Copy(char* to, const char* from, int64_t bytes) = 0;
  // These two wait for all the work so far.
  virtual void Download(char* to, const char* from, int64_t bytes) = 0;
  virtual void Wait() = 0;

  // Queues a check that each of `count` int64 elements is in [low, end).
  virtual void CheckInside(const char* elements, int64_t count, int64_t low, int64_t end,
                           int64_t ticket) = 0;
  // Right after a wait: the first offence since the last call.
  virtual std::optional<Offence> TakeOffence() = 0;
};

// Safe to use from several threads at once.
class Device {
 public:
  virtual ~Device() = default;

  // The stream's memory counts towards the limit of `host`, which must outlive it.
  virtual absl::StatusOr<std::unique_ptr<Stream>> NewStream(allocator::Pool* host) const = 0;
  // Memory that belongs to no stream.
  virtual absl::StatusOr<std::shared_ptr<char>> Allocate(int64_t bytes) const = 0;
  // Frees a block that has left a stream's pool, and that no queued work uses.
  virtual void Free(char* block) const = 0;
};

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_DEVICE_H_
