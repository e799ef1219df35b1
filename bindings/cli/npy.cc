#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "bindings/cli/array_files.h"
#include "bindings/cpp/convert.h"
#include "bindings/cpp/tensors.h"
#include "ir/core/limits.h"
#include "support/arithmetic.h"
#include "support/file_kind.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::cli {
namespace {

constexpr absl::string_view kMagic = "\x93NUMPY";

struct Header {
  DType dtype = DType::kF32;
  bool is_big_endian = false;
  bool is_column_major = false;
  std::vector<int64_t> shape;
};

// Such as "f4".
std::string TypeCode(DType type) {
  const char* kind = type == DType::kBool    ? "b"
                     : IsFloat(type)         ? "f"
                     : IsSignedInteger(type) ? "i"
                                             : "u";
  return absl::StrCat(kind, SizeOf(type));
}

// The header is a Python dict. This gives what follows a key and its colon.
absl::string_view AfterKey(absl::string_view header, absl::string_view key) {
  const size_t at = header.find(key);
  const size_t colon = header.find(':', at);
  return colon == absl::string_view::npos
             ? ""
             : absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

absl::Status ParseType(absl::string_view text, Header& header) {
  if (absl::StartsWith(text, "[")) return Unsupported("holds a structured array, not numbers");
  absl::string_view code = text.empty() ? "" : text.substr(1, text.find(text[0], 1) - 1);
  const absl::string_view given = code;
  header.is_big_endian = absl::StartsWith(code, ">");
  if (!code.empty() && absl::StrContains("<>|=", code[0])) code.remove_prefix(1);
  if (absl::StartsWith(code, "O")) {
    return Invalid(
        "holds pickled Python objects, which are not safe to load\n  hint: save an array of "
        "numbers; pad rows of different lengths first");
  }
  // NumPy saves the types of ml_dtypes as raw bytes, and only bfloat16 has two.
  header.dtype = DType::kBF16;
  if (code == "V2") return absl::OkStatus();
  for (int i = 0; i < kNumDTypes; ++i) {
    header.dtype = static_cast<DType>(i);
    if (code == TypeCode(header.dtype)) return absl::OkStatus();
  }
  return Unsupported("holds elements of type ", Quoted(given),
                     ", which are not booleans, integers or floats");
}

absl::StatusOr<Header> ParseHeader(absl::string_view text) {
  Header header;
  absl::string_view shape = AfterKey(text, "shape");
  const absl::string_view order = AfterKey(text, "fortran_order");
  header.is_column_major = absl::StartsWith(order, "True");
  if (!absl::ConsumePrefix(&shape, "(") || !absl::StrContains(shape, ')') || order.empty())
    return Invalid("has a damaged header");
  RETURN_IF_ERROR(ParseType(AfterKey(text, "descr"), header));
  for (const absl::string_view extent :
       absl::StrSplit(shape.substr(0, shape.find(')')), ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(absl::StripSuffix(extent, "L"), &header.shape.emplace_back()))
      return Invalid("has a damaged header");
  }
  if (header.shape.size() > kMaxRank)
    return Unsupported("has rank ", header.shape.size(), ", over the limit of ", kMaxRank);
  return header;
}

void CopyTransposed(const Header& header, const char* from, char* to) {
  const int size = SizeOf(header.dtype);
  std::vector<int64_t> index(header.shape.size());
  do {
    int64_t offset = 0;
    for (size_t axis = index.size(); axis-- > 0;)
      offset = offset * header.shape[axis] + index[axis];
    to = std::copy_n(from + offset * size, size, to);
  } while (NextIndex(header.shape, absl::MakeSpan(index)));
}

}  // namespace

bool IsNpy(absl::string_view file) { return absl::StartsWith(file, kMagic); }

absl::StatusOr<Tensor> ParseNpy(absl::string_view file) {
  if (!IsNpy(file)) {
    const std::string kind = DescribeMistakenFile(file);
    return Invalid(kind.empty() ? "is not a NumPy array" : kind);
  }
  const int version = file.size() > kMagic.size() ? file[kMagic.size()] : 1;
  if (version < 1 || version > 3)
    return Unsupported("has .npy version ", version, ", and only 1 to 3 are known");
  const size_t start = version == 1 ? 10 : 12;
  if (file.size() < start) return Invalid("is cut short");
  const size_t length = version == 1 ? LoadUnaligned<uint16_t>(file.data() + 8)
                                     : LoadUnaligned<uint32_t>(file.data() + 8);
  if (length > file.size() - start) return Invalid("is cut short");
  ASSIGN_OR_RETURN(const Header header, ParseHeader(file.substr(start, length)));
  const absl::string_view elements = file.substr(start + length);
  const int size = SizeOf(header.dtype);
  const int64_t bytes = CheckedProduct(header.shape, size).value_or(INT64_MAX);
  if (bytes > std::ssize(elements)) {
    return Invalid("is cut short: it has ", elements.size(), " bytes for ", NameOf(header.dtype),
                   "[", absl::StrJoin(header.shape, ", "), "]");
  }
  char* data = nullptr;
  Tensor tensor = AllocateTensor(header.dtype, header.shape, &data);
  if (header.is_column_major && bytes > 0) {
    CopyTransposed(header, elements.data(), data);
  } else {
    CopyBytes(data, elements.data(), bytes);
  }
  for (int64_t at = 0; header.is_big_endian && at < bytes; at += size)
    std::reverse(data + at, data + at + size);
  return tensor;
}

std::string FormatNpy(const Tensor& tensor) {
  if (tensor.type() == ElementType::kBFloat16) return FormatNpy(CastTensor(tensor, DType::kF32));
  const DType type = ToDType(tensor.type());
  std::string header =
      absl::StrCat("{'descr': '", SizeOf(type) == 1 ? "|" : "<", TypeCode(type),
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(tensor.shape(), ", "),
                   tensor.shape().size() == 1 ? "," : "", "), }");
  header.append(63 - (10 + header.size()) % 64, ' ');
  header += '\n';
  const char preamble[] = {1, 0, static_cast<char>(header.size()),
                           static_cast<char>(header.size() >> 8)};
  return absl::StrCat(
      kMagic, absl::string_view(preamble, sizeof preamble), header,
      absl::string_view(static_cast<const char*>(tensor.data()), tensor.size_in_bytes()));
}

}  // namespace limber::cli
