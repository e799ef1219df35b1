#ifndef LIMBER_COMPILER_OPS_PINS_H_
#define LIMBER_COMPILER_OPS_PINS_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "ir/core/dtype.h"
#include "support/bytes.h"

namespace limber::ops {

struct TensorData {
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  Bytes data;
};

// What the user knows of a model's inputs beyond what the model declares.
struct Pins {
  // Extents to fix, by their names in the model.
  std::map<std::string, int64_t> extents;
  // Inputs to turn into constants.
  std::map<std::string, TensorData> constants;
  // Inputs that callers must be able to give, though the model has values for them.
  std::set<std::string> kept_inputs = {};
};

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_PINS_H_
