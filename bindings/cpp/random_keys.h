#ifndef LIMBER_BINDINGS_CPP_RANDOM_KEYS_H_
#define LIMBER_BINDINGS_CPP_RANDOM_KEYS_H_

#include <array>
#include <cstdint>
#include <optional>

#include "ir/core/signature.h"
#include "limber/value.h"

namespace limber {

// The keys from which a session's runs draw their random values, one after another.
class RandomKeys {
 public:
  explicit RandomKeys(std::optional<uint64_t> seed) : seed_(seed) {}

  // For the next run. It refers to this object, until the next call.
  Tensor Peek();
  // After a run that succeeded.
  void Advance() { ++runs_; }

 private:
  std::optional<uint64_t> seed_;
  uint64_t runs_ = 0;
  std::array<uint64_t, kRandomKeyWords> key_ = {};
};

}  // namespace limber

#endif  // LIMBER_BINDINGS_CPP_RANDOM_KEYS_H_
