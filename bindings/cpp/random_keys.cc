#include "bindings/cpp/random_keys.h"

#include <random>

#include "support/bytes.h"

namespace limber {
namespace {

// Asked for in each run, so that the children of a fork do not draw alike.
uint64_t Entropy() {
  thread_local std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace

Tensor RandomKeys::Peek() {
  const auto word = [&](uint64_t index, uint64_t seed) {
    const uint64_t words[] = {index, seed, runs_};
    return StableHash({reinterpret_cast<const char*>(words), sizeof(words)});
  };
  key_[kKeyOfUnseededOps] = word(kKeyOfUnseededOps, seed_ ? *seed_ : Entropy());
  key_[kKeyOfSeededOps] = word(kKeyOfSeededOps, seed_.value_or(0));
  return Tensor::Borrow(key_, {kRandomKeyWords});
}

}  // namespace limber
