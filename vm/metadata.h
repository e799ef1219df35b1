// What a model's own file says about it. Nothing that runs depends on this, and it need not be
// true.

#ifndef LIMBER_VM_METADATA_H_
#define LIMBER_VM_METADATA_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/core/signature.h"

namespace limber::vm {

// An input or output as the model declares it, whatever was inferred or fixed when it was compiled.
struct DeclaredPort {
  std::string name;
  std::string type;  // As ONNX writes it: "tensor(float)", "seq(tensor(int64))". May be empty.
  std::optional<std::vector<AxisSpec>> shape;
};

struct Metadata {
  std::string producer;
  std::string producer_version;
  std::string domain;
  std::string description;
  std::optional<int64_t> version;
  std::string graph_name;
  std::string graph_description;
  std::map<std::string, std::string> properties;

  int64_t ir_version = 0;
  std::vector<DeclaredPort> inputs;
  std::vector<DeclaredPort> initialized_inputs;  // Defaults and weights alike.
  std::vector<DeclaredPort> outputs;
  std::vector<std::string> external_files;  // That held weights, relative to the model's folder.
};

}  // namespace limber::vm

#endif  // LIMBER_VM_METADATA_H_
