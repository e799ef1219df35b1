#include "vm/format/features.h"

#include "absl/strings/str_join.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::vm {
namespace {

using Features = std::set<std::string>;

// What a program has or has not as a whole.
struct Trait {
  const char* name;
  bool (*is_of)(const Program&);
};

bool HasGrowingState(const Program& program) {
  return std::ranges::any_of(program.signature.states,
                             [](const StateSpec& state) { return state.growing_axis.has_value(); });
}

bool HasStateSetOnce(const Program& program) {
  return std::ranges::any_of(program.signature.states, &StateSpec::is_set_once);
}

constexpr Trait kTraits[] = {
    {"target cpu", [](const Program& program) { return program.target == Target::kCpu; }},
    {"target cuda", [](const Program& program) { return program.target == Target::kCuda; }},
    {"tf32", [](const Program& program) { return program.allow_tf32; }},
    {"state", [](const Program& program) { return !program.signature.states.empty(); }},
    {"growing state", HasGrowingState},
    {"state that is set once", HasStateSetOnce},
    {"default", [](const Program& program) { return !program.signature.defaults.empty(); }},
    {"random key", [](const Program& program) { return program.signature.random_key.has_value(); }},
    {"startup", [](const Program& program) { return program.startup.has_value(); }},
};

constexpr const char* kValueKinds[] = {"tensor", "list", "optional", "adt"};
constexpr char kOpenRank[] = "port of any rank";
constexpr char kStridedProduct[] = "strided product";
constexpr char kSkippingZeros[] = "product that skips zeros";
constexpr char kSmallPairs[] = "product of small pairs";
constexpr char kMixing[] = "softmax that mixes values";
constexpr char kCombiningStore[] = "store that combines";

std::string Named(DType type) { return absl::StrCat("type ", NameOf(type)); }
std::string Named(ValueKind kind) {
  return absl::StrCat("port ", kValueKinds[static_cast<int>(kind)]);
}
std::string Named(Opcode opcode) { return absl::StrCat("instruction ", InfoOf(opcode).name); }
std::string Named(ScalarFn fn) { return absl::StrCat("function ", InfoOf(fn).name); }
std::string Named(Routine routine) { return absl::StrCat("routine ", NameOf(routine)); }
std::string Named(kernels::NodeKind kind) {
  return absl::StrCat("node ", kernels::kNodeKindNames[static_cast<int>(kind)]);
}
std::string Named(const WeightFormat& format) {
  return format.has_blocks() ? absl::StrCat("weights in ", format.code_bits, "-bit blocks")
                             : absl::StrCat("weights ", NameOf(format.weights));
}
std::string NamedReduction(ScalarFn fn) { return absl::StrCat("reduction ", InfoOf(fn).name); }

template <typename Enum>
void AddRows(size_t count, Features& features) {
  for (size_t row = 0; row < count; ++row) features.insert(Named(static_cast<Enum>(row)));
}

void Add(const ValueSpec& spec, Features& features) {
  features.insert(Named(spec.kind));
  if (spec.kind == ValueKind::kTensor) features.insert(Named(spec.dtype));
  if (!spec.has_rank) features.insert(kOpenRank);
  if (spec.kind == ValueKind::kList || spec.kind == ValueKind::kOptional)
    Add(spec.element[0], features);
}

void Add(const Signature& signature, Features& features) {
  for (const NamedSpec& port : signature.inputs) Add(port.spec, features);
  for (const NamedSpec& port : signature.outputs) Add(port.spec, features);
  for (const AdtSpec& adt : signature.adts) {
    for (const ConstructorSpec& constructor : adt.constructors) {
      for (const ValueSpec& field : constructor.fields) Add(field, features);
    }
  }
}

void Add(const Function& function, Features& features) {
  for (size_t at = 0; at < function.code.size();) {
    const Instruction instruction = *Decode(function.code, at);
    features.insert(Named(instruction.opcode));
    const char* kind = InfoOf(instruction.opcode).operands;
    for (const absl::Span<const Word> operand : instruction.operands) {
      if (*kind++ == 'd') features.insert(Named(static_cast<DType>(operand[0])));
    }
    at = instruction.end;
  }
}

void Add(const kernels::Kernel& kernel, Features& features) {
  if (kernel.routine) features.insert(Named(*kernel.routine));
  if (kernel.mixing) features.insert(kMixing);
  for (const DType type : kernel.buffers) features.insert(Named(type));
  for (const kernels::Node& node : kernel.nodes) {
    features.insert({Named(node.kind), Named(node.type)});
    if (node.kind == kernels::NodeKind::kApply) features.insert(Named(node.fn));
    if (node.kind == kernels::NodeKind::kReduce) features.insert(NamedReduction(node.fn));
  }
  for (const kernels::Store& store : kernel.stores) {
    if (store.combine) features.insert({kCombiningStore, NamedReduction(*store.combine)});
  }
  for (const kernels::Product& product : kernel.products) {
    features.insert(product.layout == kernels::Layout::kStrided ? kStridedProduct
                                                                : Named(FormatOf(kernel, product)));
    if (product.skips_zeros) features.insert(kSkippingZeros);
    if (product.has_small_pairs) features.insert(kSmallPairs);
  }
}

Features ListKnownFeatures() {
  Features features = {kOpenRank,   kStridedProduct, kSkippingZeros,
                       kSmallPairs, kCombiningStore, kMixing};
  for (const Trait& trait : kTraits) features.insert(trait.name);
  for (const WeightFormat& format : kWeightFormats) features.insert(Named(format));
  AddRows<DType>(std::size(kDTypes), features);
  AddRows<ValueKind>(std::size(kValueKinds), features);
  AddRows<Opcode>(std::size(kInstructions), features);
  AddRows<ScalarFn>(std::size(kScalarFns), features);
  AddRows<Routine>(std::size(kRoutines), features);
  AddRows<kernels::NodeKind>(std::size(kernels::kNodeKindNames), features);
  for (size_t row = 0; row < std::size(kScalarFns); ++row) {
    if (const auto fn = static_cast<ScalarFn>(row); CanReduce(fn))
      features.insert(NamedReduction(fn));
  }
  return features;
}

}  // namespace

const Features& KnownFeatures() {
  static const Features* const features = new Features(ListKnownFeatures());
  return *features;
}

Features FeaturesOf(const Program& program) {
  Features features;
  for (const Trait& trait : kTraits) {
    if (trait.is_of(program)) features.insert(trait.name);
  }
  Add(program.signature, features);
  for (const Function& function : program.functions) Add(function, features);
  for (const kernels::Kernel& kernel : program.kernels) Add(kernel, features);
  return features;
}

absl::Status RequireFeatures(absl::Span<const std::string> needed) {
  std::vector<std::string> missing;
  for (const std::string& feature : needed) {
    if (!KnownFeatures().contains(feature)) missing.push_back(Quoted(feature));
  }
  if (missing.empty()) return absl::OkStatus();
  return Unsupported("needs ", missing.size() == 1 ? "a feature" : "features",
                     " that this Limber lacks: ", absl::StrJoin(missing, ", "),
                     "\n  hint: use a newer Limber, or compile the model again with this one");
}

}  // namespace limber::vm
