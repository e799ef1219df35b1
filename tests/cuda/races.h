#ifndef LIMBER_TESTS_CUDA_RACES_H_
#define LIMBER_TESTS_CUDA_RACES_H_

#include <array>
#include <cstdint>

#include "absl/container/node_hash_map.h"

namespace limber::cuda_double {

// Finds races between the blocks of one launch, with a vector clock for each. An access happens
// before another block's only through a release and an acquire that follows it.
class RaceDetector {
 public:
  static constexpr int kMaxBlocks = 4;

  RaceDetector();

  // Ends the process if it conflicts with an access that does not happen before it.
  void Access(int block, const char* address, int bytes, bool writes);
  // Of the one counter that a launch has.
  void Release(int block);
  void Acquire(int block);

 private:
  using Clock = std::array<uint32_t, kMaxBlocks>;
  // When each block last did so.
  struct History {
    Clock wrote = {};
    Clock read = {};
  };
  static constexpr int kLineBytes = 16;

  std::array<Clock, kMaxBlocks> clocks_ = {};
  Clock released_ = {};
  absl::node_hash_map<uintptr_t, std::array<History, kLineBytes>> lines_;
};

[[noreturn]] void Refuse(const char* fault);

}  // namespace limber::cuda_double

#endif  // LIMBER_TESTS_CUDA_RACES_H_
