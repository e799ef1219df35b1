#include "compiler/ops/table.h"

#include "compiler/ops/indexing.h"

namespace limber::ops {
namespace {

template <typename T, typename Convert>
Tensor Converted(Composer& c, DType type, absl::Span<const T> elements, Convert convert) {
  char* data = nullptr;
  const Bytes bytes = Bytes::Allocate(elements.size() * SizeOf(type), &data);
  for (int i = 0; i < Count(elements); ++i) convert(type, elements[i]).Store(data, i);
  return MakeConstant(c, {type, {Count(elements)}, bytes});
}

}  // namespace

Tensor Table(Composer& c, DType type, absl::Span<const Scalar> elements) {
  return Converted(c, type, elements, [](DType to, const Scalar& x) { return x.CastTo(to); });
}

Tensor IntegerTable(Composer& c, DType type, absl::Span<const int64_t> elements) {
  return Converted(c, type, elements, Scalar::FromInt);
}

Tensor FloatTable(Composer& c, DType type, absl::Span<const double> elements) {
  return Converted(c, type, elements, Scalar::FromDouble);
}

Tensor Entries(Tensor table, Tensor indices) {
  return GatherUnchecked(table, 0, {Cast(indices, DType::kI64)});
}

Tensor LookUp(const std::map<int64_t, int64_t>& map, Tensor keys, int64_t fallback) {
  Composer& c = keys.composer();
  if (map.empty()) return BroadcastTo(FromDim(c, fallback), keys.dims());
  std::vector<int64_t> sorted;
  std::vector<int64_t> values;
  for (const auto& [key, value] : map) {
    sorted.push_back(key);
    values.push_back(value);
  }
  const Tensor known = IntegerTable(c, DType::kI64, sorted);
  // A key that is there lies within `candidates` entries from `first`.
  Tensor first = FromDim(c, 0);
  for (int candidates = Count(map); candidates > 1; candidates -= candidates / 2) {
    const Tensor middle = first + candidates / 2;
    first = Where(Entries(known, middle) <= keys, middle, first);
  }
  return Where(IsEqual(Entries(known, first), keys),
               Entries(IntegerTable(c, DType::kI64, values), first), fallback);
}

}  // namespace limber::ops
