#include "compiler/onnx/proto/tensors.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "ir/core/limits.h"
#include "ir/core/scalar.h"
#include "support/arithmetic.h"
#include "support/file_kind.h"
#include "support/files.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::onnx {
namespace {

namespace fs = std::filesystem;
using ::onnx::TensorProto;

// The packaged definitions are older than these element types.
constexpr int kUint4 = 21;
constexpr int kInt4 = 22;

absl::StatusOr<size_t> ByteSize(DType dtype, const std::vector<int64_t>& shape) {
  const std::optional<int64_t> bytes = CheckedProduct(shape, SizeOf(dtype));
  if (!bytes || *bytes > kMaxTensorBytes || shape.size() > kMaxRank ||
      std::ranges::any_of(shape, [](int64_t n) { return n > kMaxExtent; })) {
    return Invalid("has the shape [", absl::StrJoin(shape, ", "),
                   "], which is negative or beyond the limits");
  }
  return *bytes;
}

// Without raw data, elements are in the field for their type. Narrow ones are widened to fit it.
template <typename Field>
Bytes FromField(const Field& field, DType dtype) {
  char* data = nullptr;
  Bytes bytes = Bytes::Allocate(size_t{1} * field.size() * SizeOf(dtype), &data);
  for (int i = 0; i < field.size(); ++i)
    CopyBytes(data + size_t{1} * i * SizeOf(dtype), &field[i], SizeOf(dtype));
  return bytes;
}

Bytes FromFields(const TensorProto& proto, DType dtype) {
  switch (dtype) {
    case DType::kF32: return FromField(proto.float_data(), dtype);
    case DType::kF64: return FromField(proto.double_data(), dtype);
    case DType::kI64: return FromField(proto.int64_data(), dtype);
    case DType::kU32:
    case DType::kU64: return FromField(proto.uint64_data(), dtype);
    default: return FromField(proto.int32_data(), dtype);
  }
}

}  // namespace

bool IsFourBit(const TensorProto& proto) {
  return proto.data_type() == kUint4 || proto.data_type() == kInt4;
}

absl::StatusOr<DType> DTypeOfCode(int64_t code) {
  constexpr const char* kNames[] = {
      "undefined",      "float32",    "uint8",          "int8",       "uint16",    "int16",
      "int32",          "int64",      "string",         "bool",       "float16",   "float64",
      "uint32",         "uint64",     "complex64",      "complex128", "bfloat16",  "float8e4m3fn",
      "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",      "float4e2m1",
      "float8e8m0",     "uint2",      "int2",           "float6e2m3", "float6e3m2"};
  if (code < 0 || code >= std::ssize(kNames))
    return Unsupported("has the unknown element type ", code);
  if (const std::optional<DType> dtype = DTypeNamed(kNames[code])) return *dtype;
  return Unsupported("has the element type ", kNames[code], ", which is not supported");
}

absl::StatusOr<TensorData> TensorReader::Read(const TensorProto& proto) {
  TensorData tensor = {.shape = {proto.dims().begin(), proto.dims().end()}, .data = {}};
  ASSIGN_OR_RETURN(tensor.dtype, DTypeOfCode(proto.data_type()));
  ASSIGN_OR_RETURN(const size_t size, ByteSize(tensor.dtype, tensor.shape));
  ASSIGN_OR_RETURN(tensor.data, ReadData(proto, tensor.dtype, size));
  return tensor;
}

absl::StatusOr<TensorData> TensorReader::ReadFourBit(const TensorProto& proto) {
  const bool is_signed = proto.data_type() == kInt4;
  TensorData tensor = {
      is_signed ? DType::kI8 : DType::kU8, {proto.dims().begin(), proto.dims().end()}, {}};
  ASSIGN_OR_RETURN(const size_t count, ByteSize(tensor.dtype, tensor.shape));
  ASSIGN_OR_RETURN(const Bytes pairs, ReadData(proto, DType::kU8, (count + 1) / 2));
  char* data = nullptr;
  tensor.data = Bytes::Allocate(count, &data);
  for (size_t i = 0; i < count; ++i) {
    const int code = pairs.data()[i / 2] >> i % 2 * 4 & 15;
    data[i] = static_cast<char>(is_signed && code >= 8 ? code - 16 : code);
  }
  return tensor;
}

std::vector<std::string> TensorReader::ExternalFiles() const {
  std::vector<std::string> locations;
  for (const auto& [location, content] : files_) locations.push_back(location);
  return locations;
}

absl::StatusOr<Bytes> TensorReader::ReadData(const TensorProto& proto, DType dtype, size_t size) {
  if (proto.data_location() == TensorProto::EXTERNAL) return ReadExternal(proto, size);
  Bytes data = proto.has_raw_data()
                   ? Bytes(owner_, proto.raw_data().data(), proto.raw_data().size())
                   : FromFields(proto, dtype);
  if (data.size() != size)
    return Invalid("holds ", data.size(), " bytes, but its shape needs ", size);
  return data;
}

absl::StatusOr<TensorData> TensorReader::Read(const ::onnx::SparseTensorProto& proto) {
  ASSIGN_OR_RETURN(const TensorData values, Read(proto.values()));
  ASSIGN_OR_RETURN(const TensorData indices, Read(proto.indices()));
  TensorData dense = {values.dtype, {proto.dims().begin(), proto.dims().end()}, {}};
  ASSIGN_OR_RETURN(const size_t size, ByteSize(dense.dtype, dense.shape));
  const int64_t count = *CheckedProduct(values.shape);
  const std::vector<int64_t> extents =
      indices.shape.size() == 1 ? std::vector{*CheckedProduct(dense.shape)} : dense.shape;
  if (indices.dtype != DType::kI64 ||
      CheckedProduct(indices.shape) != count * std::ssize(extents) || size > size_t{1} << 30) {
    return Invalid("is a sparse tensor that is malformed, or over 1 GB when dense");
  }
  char* data = nullptr;
  dense.data = Bytes::Allocate(size, &data);
  for (int64_t i = 0, next = 0; i < count; ++i) {
    int64_t offset = 0;
    for (const int64_t extent : extents) {
      const int64_t coordinate = Scalar::Load(DType::kI64, indices.data.data(), next++).ToInt();
      if (coordinate < 0 || coordinate >= extent)
        return Invalid("is a sparse tensor with an index out of range");
      offset = offset * extent + coordinate;
    }
    Scalar::Load(values.dtype, values.data.data(), i).Store(data, offset);
  }
  return dense;
}

absl::StatusOr<Bytes> TensorReader::MapBesideModel(const std::string& location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  const fs::path relative = fs::path(location).lexically_normal();
  const fs::path folder =
      fs::path(model_path_).has_parent_path() ? fs::path(model_path_).parent_path() : ".";
  // Links may lead to where the model's own file really is, as in a download cache.
  std::error_code error;
  const fs::path target = fs::weakly_canonical(folder / relative, error);
  const auto lies_in = [&](const fs::path& root) {
    return !root.empty() && std::ranges::mismatch(root, target).in1 == root.end();
  };
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos ||
      !(lies_in(fs::weakly_canonical(folder, error)) ||
        lies_in(fs::canonical(model_path_, error).parent_path()))) {
    return Invalid("has its data at ", Quoted(location), ", which is outside the model's folder");
  }
  if (!fs::is_regular_file(target, error)) {
    return absl::NotFoundError(
        absl::StrCat("has its data in ", Quoted((folder / relative).string()),
                     ", which is missing\n  hint: keep that file beside the model"));
  }
  ASSIGN_OR_RETURN(files_[location], MapFile(target.string()));
  return files_[location];
}

absl::StatusOr<Bytes> TensorReader::ReadExternal(const TensorProto& proto, size_t size) {
  std::string location;
  uint64_t offset = 0;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset" && !absl::SimpleAtoi(entry.value(), &offset))
      return Invalid("has the offset ", Quoted(entry.value()));
  }
  if (size == 0) return Bytes();
  ASSIGN_OR_RETURN(const Bytes file, MapBesideModel(location));
  if (offset > file.size() || size > file.size() - offset) {
    const std::string kind = DescribeMistakenFile(file.view());
    return Invalid("has its data in ", Quoted(location), ", which ",
                   kind.empty() ? "is cut short" : kind);
  }
  return file.Slice(offset, size);
}

absl::StatusOr<ValueSpec> ReadType(const ::onnx::TypeProto& proto) {
  ValueSpec spec;
  if (proto.has_sequence_type() || proto.has_optional_type()) {
    spec.kind = proto.has_sequence_type() ? ValueKind::kList : ValueKind::kOptional;
    ASSIGN_OR_RETURN(spec.element.emplace_back(),
                     ReadType(proto.has_sequence_type() ? proto.sequence_type().elem_type()
                                                        : proto.optional_type().elem_type()));
    const ValueKind inner = spec.element[0].kind;
    if (inner == ValueKind::kTensor ||
        (inner == ValueKind::kList && spec.kind == ValueKind::kOptional))
      return spec;
  }
  if (!proto.has_tensor_type())
    return Unsupported("is not a tensor, a sequence of tensors or an optional one of these");
  ASSIGN_OR_RETURN(spec.dtype, DTypeOfCode(proto.tensor_type().elem_type()));
  spec.has_rank = proto.tensor_type().has_shape();
  for (const auto& dim : proto.tensor_type().shape().dim()) {
    spec.axes.push_back(
        {dim.has_dim_value() ? std::max<int64_t>(dim.dim_value(), -1) : -1, dim.dim_param()});
    if (spec.axes.back().extent > kMaxExtent)
      return Unsupported("has an axis longer than the limit of ", kMaxExtent);
  }
  if (spec.axes.size() > kMaxRank)
    return Unsupported("has rank ", spec.axes.size(), ", over the limit of ", kMaxRank);
  return spec;
}

}  // namespace limber::onnx
