// What a model takes and gives.
//
// At the boundary every value is a record, so that it carries its own shape:
//   a tensor     one reference, the elements, and one integer for each axis; in an input, the
//                rank as the tag
//   a list       a reference to each element
//   an optional  a list of at most one element
//   an ADT       the constructor's number as the tag, and a reference to each field

#ifndef LIMBER_IR_CORE_SIGNATURE_H_
#define LIMBER_IR_CORE_SIGNATURE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "ir/core/dtype.h"
#include "support/bytes.h"

namespace limber {

struct AxisSpec {
  int64_t extent = -1;     // Negative if it varies.
  std::string label = {};  // The name or formula of an extent that varies; may be empty.
};

enum class ValueKind : uint8_t { kTensor, kList, kOptional, kAdt };

struct ValueSpec {
  ValueKind kind = ValueKind::kTensor;

  DType dtype = DType::kF32;
  bool has_rank = true;  // False if the rank depends on the data, or is the caller's choice.
  std::vector<AxisSpec> axes = {};

  std::vector<ValueSpec> element = {};  // Exactly one for a list or an optional.
  int adt = 0;                          // An index into Signature::adts.
};

struct NamedSpec {
  std::string name;
  ValueSpec spec;
};

struct ConstructorSpec {
  std::string name;
  std::vector<ValueSpec> fields;
};

struct AdtSpec {
  std::string name;
  std::vector<ConstructorSpec> constructors;
};

// A tensor input that a session fills with what an output gave in the run before.
struct StateSpec {
  int input = 0;
  int output = 0;
  std::vector<int> empty_axes = {};  // Those that runs add to, and that start at length 0.
  // The axis along which the output extends the input. The code takes and gives the elements with
  // that axis first, so that they grow in place, but the extents in their declared order.
  std::optional<int> growing_axis = {};
  // Only a run from the first state gives it a value. Later ones read it, whatever they output.
  bool is_set_once = false;
};

// A tensor input that callers give only by name, and its value if they do not. If the input is a
// state, this is its first value.
struct DefaultSpec {
  int input = 0;
  std::vector<int64_t> shape = {};
  Bytes elements = {};
};

// A model that draws random values takes a vector of uint64 that the session changes for each run.
// One word is for the ops that have no seed of their own, and the other for those that do.
inline constexpr int kKeyOfUnseededOps = 0;
inline constexpr int kKeyOfSeededOps = 1;
inline constexpr int kRandomKeyWords = 2;

struct Signature {
  bool IsStateInput(int input) const;
  bool IsStateOutput(int output) const;
  // The inputs that every call must give, in order.
  std::vector<int> PositionalInputs() const;

  std::vector<NamedSpec> inputs;
  std::vector<NamedSpec> outputs;
  std::vector<AdtSpec> adts;
  // What every run demands of the inputs' extents, in words.
  std::vector<std::string> constraints;
  std::vector<StateSpec> states = {};
  std::vector<DefaultSpec> defaults = {};
  // The names of the model's inputs that were taken for weights and compiled as constants.
  std::vector<std::string> weights = {};
  std::optional<int> random_key = {};  // The input that it is.
};

// What every caller gives and takes: the positional inputs, and the outputs that are not state.
Signature AsCalled(const Signature& signature);
// The inputs that a caller may give besides.
std::vector<NamedSpec> NamedInputsOf(const Signature& signature);

// For a name that a caller gave and that is no input. If it is a weight's, the error says how to
// make it one.
absl::Status CheckIsNoWeight(const Signature& signature, const std::string& name);

bool ShapeFits(absl::Span<const int64_t> shape, const ValueSpec& spec);

// "float32[batch, 3]", "list<int64[?]>".
std::string ToString(const ValueSpec& spec, const Signature& signature);

}  // namespace limber

#endif  // LIMBER_IR_CORE_SIGNATURE_H_
