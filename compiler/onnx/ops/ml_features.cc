// The ops of ai.onnx.ml that prepare features.

#include <bit>
#include <cmath>
#include <map>

#include "absl/strings/str_join.h"
#include "compiler/onnx/op_table.h"
#include "compiler/onnx/ops/ml_common.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/shape.h"
#include "compiler/ops/table.h"

namespace limber::onnx {
namespace {

Tensor AsFloats(Tensor x) { return IsFloat(x.dtype()) ? x : Cast(x, DType::kF32); }

// A table with one entry, or one for each feature on the last axis of `x`.
Tensor ForEachFeature(Tensor table, Tensor x, absl::string_view what) {
  if (table.dim(0) == 1) return SelectAt(table, 0, 0);
  const Dim features = x.rank() == 0 ? 1 : x.dim(-1);
  x.composer().Require(Equal(table.dim(0), features), Message::Of("has ", table.dim(0), " ", what,
                                                                  " for ", features, " features"));
  return table;
}

absl::Status Scaler(Node& n) {
  const Tensor x = AsFloats(n[0]);
  const auto read = [&](const char* name, double fallback, absl::string_view what) {
    const std::vector<double> values = n.Has(name) ? n.Floats(name) : std::vector{fallback};
    return ForEachFeature(FloatTable(n.composer(), x.dtype(), values), x, what);
  };
  const Tensor centred = x - read("offset", 0, "offsets");
  return n.Give(Cast(centred * read("scale", 1, "scales"), DType::kF32));
}

absl::Status Normalizer(Node& n) {
  enum Norm : uint8_t { kMax, kL1 };
  ASSIGN_OR_RETURN(const int norm, n.Choice("norm", {"MAX", "L1", "L2"}));
  ASSIGN_OR_RETURN(const Tensor input, n.InputOfRank(0, 1, 2));
  const Tensor x = AsFloats(input);
  const Axes last = {x.rank() - 1};
  const Tensor divisor = norm == kMax  ? Reduce(ScalarFn::kMax, x, last)
                         : norm == kL1 ? Sum(Abs(x), last)
                                       : Sqrt(Sum(x * x, last));
  return n.Give(Cast(x / Where(IsEqual(divisor, 0), 1, divisor), DType::kF32));
}

absl::Status Binarizer(Node& n) {
  const Tensor x = IsFloat(n[0].dtype()) ? n[0] : Cast(n[0], DType::kF64);
  return n.Give(Cast(x > n.Float("threshold", 0), n[0].dtype()));
}

absl::Status Imputer(Node& n) {
  ops::Composer& c = n.composer();
  const Tensor x = n[0];
  const bool is_float = IsFloat(x.dtype());
  const Tensor values = is_float ? FloatTable(c, x.dtype(), n.Floats("imputed_value_floats"))
                                 : IntegerTable(c, x.dtype(), n.Ints("imputed_value_int64s"));
  if (values.dim(0) == 0)
    return Invalid("needs imputed_value_", is_float ? "floats" : "int64s", " for its input");
  const double replaced = n.Float("replaced_value_float", 0);
  const int64_t replaced_integer = n.Int("replaced_value_int64", 0);
  const Tensor is_missing = !is_float              ? IsEqual(Cast(x, DType::kI64), replaced_integer)
                            : std::isnan(replaced) ? IsNan(x)
                                                   : IsEqual(x, replaced);
  return n.Give(Where(is_missing, ForEachFeature(values, x, "imputed values"), x));
}

absl::Status ArrayFeatureExtractor(Node& n) {
  ASSIGN_OR_RETURN(Tensor x, n.InputOfRank(0, 1));
  if (x.rank() == 1) x = Unsqueeze(x, 0);
  return n.Give(Take(x, Reshape(n[1], {n[1].size()}), x.rank() - 1));
}

// Each input is cut or padded to its stated width.
absl::Status FeatureVectorizer(Node& n) {
  ASSIGN_OR_RETURN(const auto widths, n.Sizes("inputdimensions", n.num_inputs(), 0, 0));
  Tensors pieces;
  for (int i = 0; i < n.num_inputs(); ++i) {
    ASSIGN_OR_RETURN(Tensor x, n.InputOfRank(i, 1, 2));
    if (x.rank() == 1) x = Unsqueeze(x, 0);
    const Dim missing = n.Has("inputdimensions") ? widths[i] - x.dim(1) : 0;
    pieces.push_back(Pad(Cast(x, DType::kF32), {0, 0}, {0, missing}, 0));
  }
  return n.Give(ops::Concat(pieces, 1));
}

absl::Status OneHotEncoder(Node& n) {
  ops::Composer& c = n.composer();
  RETURN_IF_ERROR(RefuseStrings(n, {"cats_strings"}));
  const std::vector<int64_t> categories = n.Ints("cats_int64s");
  if (categories.empty()) return Invalid("has no categories");
  std::map<int64_t, int64_t> columns;
  for (int i = 0; i < Count(categories); ++i) columns[categories[i]] = i;
  const Tensor column = LookUp(columns, Cast(n[0], DType::kI64), -1);
  if (n.Int("zeros", 1) == 0) {
    c.RequireElements(column.value(), 0, Count(categories), [](const Message&) {
      return Message::Of("has a value that is not among its categories");
    });
  }
  return n.Give(
      Cast(IsEqual(Unsqueeze(column, column.rank()), Iota(c, Count(categories))), DType::kF32));
}

// Integers that are equal where the numbers are, or where both are NaN.
constexpr int64_t kKeyOfNan = INT64_MAX;

int64_t KeyOf(const Scalar& scalar) {
  if (!IsFloat(scalar.type())) return scalar.ToInt();
  const double x = scalar.ToDouble();
  return std::isnan(x) ? kKeyOfNan : x == 0 ? 0 : std::bit_cast<int64_t>(x);
}

Tensor KeysOf(Tensor x) {
  if (!IsFloat(x.dtype())) return Cast(x, DType::kI64);
  const Tensor bits =
      x.With(x.composer().Map(ScalarFn::kBitcast, {Cast(x, DType::kF64).value()}, DType::kI64));
  return Where(IsNan(x), kKeyOfNan, Where(IsEqual(x, 0), 0, bits));
}

// The one of several attributes for the same thing that the node has.
absl::StatusOr<std::vector<Scalar>> ReadOneOf(const Node& n,
                                              const std::vector<std::string>& names) {
  std::vector<Scalar> found;
  int count = 0;
  for (const std::string& name : names) {
    std::vector<Scalar> scalars = ReadScalars(n, name);
    if (scalars.empty()) continue;
    found = std::move(scalars);
    ++count;
  }
  if (count != 1) return Invalid("needs exactly one of ", absl::StrJoin(names, ", "));
  return found;
}

absl::StatusOr<Scalar> ReadDefault(const Node& n, DType type) {
  n.Ignore(
      {"default_float", "default_int64", "default_string"});  // All but one are of other types.
  if (!n.Has("default_tensor")) {
    return IsFloat(type) ? Scalar::FromDouble(type, n.Float("default_float", -0.0))
                         : Scalar::FromInt(type, n.Int("default_int64", -1));
  }
  const std::vector<Scalar> given = ReadScalars(n, "default_tensor");
  if (given.size() != 1 || given[0].type() != type)
    return Invalid("needs a default_tensor of one ", NameOf(type));
  return given[0];
}

absl::Status LabelEncoder(Node& n) {
  ops::Composer& c = n.composer();
  if (n.opset() < 2) return Unsupported("maps to or from strings, which are not supported");
  RETURN_IF_ERROR(RefuseStrings(n, {"keys_strings", "values_strings"}));
  ASSIGN_OR_RETURN(const auto keys, ReadOneOf(n, {"keys_int64s", "keys_floats", "keys_tensor"}));
  ASSIGN_OR_RETURN(auto values, ReadOneOf(n, {"values_int64s", "values_floats", "values_tensor"}));
  if (keys.size() != values.size())
    return Invalid("has ", keys.size(), " keys, but ", values.size(), " values");
  if (keys[0].type() != n[0].dtype())
    return Invalid("has keys of ", NameOf(keys[0].type()), " for ", NameOf(n[0].dtype()));
  ASSIGN_OR_RETURN(const Scalar fallback, ReadDefault(n, values[0].type()));
  values.push_back(fallback);
  std::map<int64_t, int64_t> positions;
  for (int i = 0; i < Count(keys); ++i) positions[KeyOf(keys[i])] = i;
  return n.Give(
      Entries(Table(c, fallback.type(), values), LookUp(positions, KeysOf(n[0]), Count(keys))));
}

constexpr OpRow kRows[] = {
    {"ai.onnx.ml::ArrayFeatureExtractor", ArrayFeatureExtractor, 2, Takes::kTensors},
    {"ai.onnx.ml::Binarizer", Binarizer, 1},
    {"ai.onnx.ml::FeatureVectorizer", FeatureVectorizer, 1},
    {"ai.onnx.ml::Imputer", Imputer, 1},
    {"ai.onnx.ml::LabelEncoder", LabelEncoder, 1, Takes::kTensors},
    {"ai.onnx.ml::Normalizer", Normalizer, 1},
    {"ai.onnx.ml::OneHotEncoder", OneHotEncoder, 1},
    {"ai.onnx.ml::Scaler", Scaler, 1},
};

}  // namespace

OpFamily FeatureOps() { return {"Features", kRows}; }

}  // namespace limber::onnx
