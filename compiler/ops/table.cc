#include "compiler/ops/table.h"

#include "compiler/ops/indexing.h"
#include "ir/core/limits.h"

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

Tensor LastAtMost(Tensor keys, const Dim& count, absl::FunctionRef<Tensor(Tensor)> entry_at) {
  const int64_t most = count.is_constant() ? count.constant() : kMaxExtent;
  Tensor first = Full(keys.composer(), DType::kI64, keys.dims(), 0);
  // The position lies within ceil(count / pieces) entries from `first`.
  for (int64_t pieces = 1; pieces < most; pieces *= 2) {
    const Tensor middle = first + FloorDiv(CeilDiv(count, pieces), 2);
    first = Where(entry_at(middle) <= keys, middle, first);
  }
  return first;
}

Tensor LookUp(const std::map<int64_t, int64_t>& map, Tensor keys, int64_t fallback) {
  Composer& c = keys.composer();
  if (map.empty()) return BroadcastTo(FromDim(c, fallback), keys.dims());
  // Keys that lie close together index a table, and others are searched for.
  const int64_t low = map.begin()->first;
  const int64_t high = map.rbegin()->first;
  if (static_cast<uint64_t>(high) - static_cast<uint64_t>(low) < 1024 + 4 * map.size()) {
    std::vector<int64_t> dense(high - low + 1, fallback);
    for (const auto& [key, value] : map) dense[key - low] = value;
    const auto exactly = [&](int64_t x) { return Constant(c, Scalar::FromInt(DType::kI64, x)); };
    return Where((keys >= exactly(low)) & (keys <= exactly(high)),
                 Entries(IntegerTable(c, DType::kI64, dense), keys - exactly(low)), fallback);
  }
  std::vector<int64_t> sorted;
  std::vector<int64_t> values;
  for (const auto& [key, value] : map) {
    sorted.push_back(key);
    values.push_back(value);
  }
  const Tensor known = IntegerTable(c, DType::kI64, sorted);
  const Tensor first = LastAtMost(keys, Count(map), [&](Tensor i) { return Entries(known, i); });
  return Where(IsEqual(Entries(known, first), keys),
               Entries(IntegerTable(c, DType::kI64, values), first), fallback);
}

}  // namespace limber::ops
