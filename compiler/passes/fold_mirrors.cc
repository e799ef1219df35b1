// Halves the weights and the arithmetic of a bank of linear-phase filters, such as a Fourier basis
// that a model applies by matmul or convolution. Where columns mirror themselves, w[k] = w[c - k],
//
//   sum_k x[k] * w[k]   =>   sum_{k <= c / 2} (x[k] + x[c - k]) * w[k]
//
// and likewise with a difference where w[k] = -w[c - k]. The columns may be a run of each kind, or
// take turns, as cosines and sines do. The bank may stand on either side. As with any other order
// of sums, inputs near the largest float may overflow where they did not.

#include <algorithm>

#include "compiler/ops/shape.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/weight_matrix.h"
#include "ir/analysis.h"
#include "ir/pattern.h"

namespace limber::passes {
namespace {

using ops::Tensor;

// The builder would leave the halving of longer filters to every run.
constexpr int64_t kMaxDepth = 8192;

// Bases are computed in float64, where the zeros of a cosine come out as noise of either sign.
constexpr float kNoise = 0x1p-40F;
// The sines at the lowest and the highest frequency are nothing else.
constexpr int kMaxNoisyColumns = 2;

// A huge weight, such as a mask's, must not make the ordinary ones beside it count as noise.
float Noise(const WeightMatrix& bank, int64_t column, int64_t skipped) {
  return kNoise * std::min(bank.Largest(column, skipped), 1.0F);
}

bool Mirrors(const WeightMatrix& bank, int64_t column, int64_t skipped, float sign) {
  const float tolerance = Noise(bank, column, skipped);
  for (int64_t k = skipped, mirror = bank.depth() - 1; k <= mirror; ++k, --mirror) {
    if (!(std::abs(bank.At(k, column) - sign * bank.At(mirror, column)) <= tolerance)) return false;
  }
  return true;
}

// Whether each column can count as even, and as odd. A column of zeros is of both kinds.
struct Parities {
  std::vector<bool> even, odd;
};

// Nothing if a column is of neither kind. The first `skipped` steps do not count.
std::optional<Parities> ParitiesOf(const WeightMatrix& bank, int64_t skipped) {
  Parities parities;
  int noisy = 0;
  for (int64_t column = 0; column < bank.columns(); ++column) {
    const int64_t neighbour = column == 0 ? 1 : column - 1;
    const bool is_noise = noisy < kMaxNoisyColumns && bank.Largest(column, skipped) > 0 &&
                          bank.Largest(column, skipped) <= Noise(bank, neighbour, skipped);
    noisy += is_noise;
    parities.even.push_back(is_noise || Mirrors(bank, column, skipped, 1));
    parities.odd.push_back(is_noise || Mirrors(bank, column, skipped, -1));
    if (!parities.even.back() && !parities.odd.back()) return std::nullopt;
  }
  return parities;
}

// Where a run of the `first` kind gives way to one of the `second`, as near the middle as can be.
std::optional<int64_t> FindBorder(const std::vector<bool>& first, const std::vector<bool>& second) {
  const int64_t most = std::find(first.begin(), first.end(), false) - first.begin();
  const int64_t least = second.rend() - std::find(second.rbegin(), second.rend(), false);
  return least <= most ? std::optional(std::clamp<int64_t>(std::ssize(first) / 2, least, most))
                       : std::nullopt;
}

bool TakeTurns(const std::vector<bool>& first, const std::vector<bool>& second) {
  for (size_t column = 0; column < first.size(); ++column) {
    if (!(column % 2 == 0 ? first : second)[column]) return false;
  }
  return first.size() % 2 == 0;
}

// `x @ weights` for columns of one kind.
Tensor FoldedProduct(Tensor x, Tensor weights, int64_t skipped, bool is_even) {
  ops::Composer& c = x.composer();
  const int last = x.rank() - 1;
  const int64_t paired = weights.dim(0).constant() - skipped;
  const int64_t half = CeilDivide(paired, 2);
  const Tensor front = Narrow(x, last, skipped, half);
  const Tensor back = Narrow(Flip(x, last), last, 0, half);
  // A step in the middle is its own mirror, and so is added twice.
  const Tensor share =
      Where(IotaAlong(c, {half, 1}, 0) < paired / 2, Full(c, x.dtype(), {}, 1), 0.5);
  const Tensor kept = Narrow(weights, 0, skipped, half) * share;
  const Tensor product =
      x.With(c.MatMul((is_even ? front + back : front - back).value(), kept.value()));
  return skipped == 0 ? product : product + Narrow(x, last, 0, 1) * SelectAt(weights, 0, 0);
}

// A null tensor unless the columns are two runs, or pairs, that start with this kind.
Tensor FoldKinds(Tensor x, Tensor weights, int64_t skipped, const Parities& parities,
                 bool starts_even) {
  const std::vector<bool>& first = starts_even ? parities.even : parities.odd;
  const std::vector<bool>& second = starts_even ? parities.odd : parities.even;
  const int64_t columns = std::ssize(first);
  const auto fold = [&](int64_t start, int64_t count, int64_t step, bool is_even) {
    return FoldedProduct(
        x, ViewAlong(weights, 1, count, [&](const Dim& i) { return start + i * step; }), skipped,
        is_even);
  };
  if (const std::optional<int64_t> border = FindBorder(first, second))
    return ops::Concat(
        {fold(0, *border, 1, starts_even), fold(*border, columns - *border, 1, !starts_even)},
        x.rank() - 1);
  if (!TakeTurns(first, second) || x.rank() == kMaxRank) return {};
  const Tensor pairs = ops::Stack(
      {fold(0, columns / 2, 2, starts_even), fold(1, columns / 2, 2, !starts_even)}, x.rank());
  return Reshape(pairs, ops::Concatenated({x.dims(0, x.rank() - 1), {columns}}));
}

// `x @ weights`, or a null tensor if the weights are no such bank.
Tensor Fold(Tensor x, Tensor weights, int64_t least_size) {
  const std::optional<WeightMatrix> bank = WeightMatrix::Of(weights.value());
  if (!bank || std::min(bank->depth(), bank->columns()) < least_size || bank->depth() > kMaxDepth)
    return {};
  // A periodic window leaves its first step without a mirror.
  for (const int64_t skipped : {0, 1}) {
    const std::optional<Parities> parities = ParitiesOf(*bank, skipped);
    for (const bool starts_even : {true, false}) {
      if (const Tensor product =
              parities ? FoldKinds(x, weights, skipped, *parities, starts_even) : Tensor())
        return product;
    }
  }
  return {};
}

// A constant matrix, which a batched product may repeat.
bool IsOneMatrix(const ir::Value* value) {
  const auto view = value->MadeBy<ir::ViewOp>();
  const auto varies = [&](const Atom& symbol) {
    return symbol.id >= 0 || -1 - symbol.id < value->rank() - 2;
  };
  const auto is_steady = [&](const Dim& coordinate) { return !coordinate.AnySymbol(varies); };
  return value->rank() >= 2 && (view ? view.source()->MadeBy<ir::ConstantOp>() &&
                                           std::ranges::all_of(view.coordinates(), is_steady)
                                     : value->rank() == 2 && ir::IsConstant(value));
}

}  // namespace

void FoldMirrors(ir::Module& module, const Options& options) {
  const int64_t least_size = options.target.least_folded_size;
  ReplaceEach<ir::MatMulOp>(module, [&](ops::Composer& c, ir::MatMulOp matmul) -> Tensor {
    ir::Value *x = nullptr, *bank = nullptr;
    const ir::pattern::Pattern matrix = bank & ir::pattern::Such(IsOneMatrix);
    if (MatMul(x, matrix).Matches(matmul.result())) return Fold({c, x}, {c, bank}, least_size);
    if (!MatMul(matrix, x).Matches(matmul.result()) || x->rank() != bank->rank()) return {};
    // bank @ x = (x^T @ bank^T)^T
    Tensor weights = ops::Transposed({c, bank});
    while (weights.rank() > 2) weights = SelectAt(weights, 0, 0);
    const Tensor product = Fold(ops::Transposed({c, x}), weights, least_size);
    return product ? Transposed(product) : product;
  });
}

}  // namespace limber::passes
