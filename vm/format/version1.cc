// Reads format version 1, whose fields have no names and come in the order given here. Integers and
// enums are zigzag varints, and strings and lists are a count and then their items.
//
// The order is frozen. What the structs have gained since keeps its default, which therefore must
// mean what version 1 did.

#include <type_traits>

#include "support/status.h"
#include "vm/format/description.h"

namespace limber::vm {
namespace {

using kernels::Access, kernels::Kernel, kernels::Matrix, kernels::Node, kernels::NodeKind,
    kernels::Product, kernels::Size, kernels::Store, kernels::Subscript;

class Reader {
 public:
  explicit Reader(absl::string_view bytes) : rest_(bytes) {}

  // After the first flaw, fields keep their defaults.
  template <typename... T>
  void Read(T&... fields) {
    (Get(fields), ...);
  }

  bool has_read_all() const { return ok_ && rest_.empty(); }

 private:
  static constexpr int kMaxDepth = 64;

  void Get(Program& x) {
    Read(x.target, x.allow_tf32, x.signature, x.functions, x.kernels, x.sites, x.messages,
         x.sources);
  }
  void Get(Function& x) {
    Read(x.name, x.parameters, x.results, x.integers, x.num_references, x.constants, x.code);
  }
  void Get(Arity& x) { Read(x.references, x.integers); }
  void Get(ConstantRegister& x) { Read(x.reference, x.constant); }
  void Get(CallSite& x) { Read(x.kernel, x.source, x.node_sources, x.result); }

  void Get(Signature& x) { Read(x.inputs, x.outputs, x.adts, x.constraints, x.states); }
  void Get(NamedSpec& x) { Read(x.name, x.spec); }
  void Get(ValueSpec& x) { Read(x.kind, x.dtype, x.has_rank, x.axes, x.element, x.adt); }
  void Get(AxisSpec& x) { Read(x.extent, x.label); }
  void Get(AdtSpec& x) { Read(x.name, x.constructors); }
  void Get(ConstructorSpec& x) { Read(x.name, x.fields); }
  void Get(StateSpec& x) { Read(x.input, x.output, x.empty_axes, x.growing_axis); }

  void Get(Kernel& x) {
    Read(x.buffers, x.num_outputs, x.num_parameters, x.routine, x.extents, x.rank, x.nodes,
         x.stores, x.products);
  }
  void Get(Size& x) { Read(x.value, x.is_parameter); }
  void Get(Subscript& x) { Read(x.coordinate, x.extent, x.stride); }
  void Get(Access& x) { Read(x.buffer, x.offset, x.subscripts); }
  void Get(Store& x) { Read(x.access, x.value, x.combine); }
  void Get(Matrix& x) { Read(x.buffer, x.offset, x.row_strides); }
  void Get(Product& x) {
    Read(x.depth, x.lhs, x.rhs, x.layout, x.depth_stride, x.column_stride, x.skips_zeros,
         x.has_small_pairs);
  }
  void Get(Node& x) {
    Read(x.kind, x.type);
    if (x.kind == NodeKind::kLoad) return Read(x.access);
    if (x.kind == NodeKind::kApply || x.kind == NodeKind::kReduce)
      return Read(x.fn, x.operands, x.variables);
    Read(x.value);
  }

  template <typename T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  void Get(T& value) {
    const int64_t number = NextNumber();
    value = static_cast<T>(number);
    ok_ &= static_cast<int64_t>(value) == number;
  }

  void Get(std::string& text) {
    const size_t length = NextCount();
    text.assign(rest_.data(), length);
    rest_.remove_prefix(length);
  }

  template <typename T>
  void Get(std::vector<T>& items) {
    ok_ &= ++depth_ <= kMaxDepth;
    for (size_t count = NextCount(); ok_ && count > 0; --count) Get(items.emplace_back());
    --depth_;
  }

  template <typename T>
  void Get(std::optional<T>& item) {
    if (NextNumber() != 0) Get(item.emplace());
  }

  int64_t NextNumber() {
    uint64_t bits = 0;
    for (int shift = 0; ok_ && shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      bits |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return static_cast<int64_t>(bits >> 1 ^ -(bits & 1));
    }
    ok_ = false;
    return 0;
  }

  // Every item takes at least a byte, which bounds what a count can make us allocate.
  size_t NextCount() {
    const auto count = static_cast<size_t>(NextNumber());
    ok_ &= count <= rest_.size();
    return ok_ ? count : 0;
  }

  absl::string_view rest_;
  bool ok_ = true;
  int depth_ = 0;
};

}  // namespace

absl::StatusOr<Description> ReadDescriptionOfVersion1(absl::string_view bytes) {
  Description description;
  Reader reader(bytes);
  reader.Read(description.program, description.constant_bytes);
  if (!reader.has_read_all()) return Invalid("is malformed: its description cannot be read");
  return description;
}

}  // namespace limber::vm
