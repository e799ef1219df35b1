// Logarithms and exponentials that keep what their plain formulas would round away or overflow.

#include <limits>

#include "compiler/onnx/op_table.h"
#include "compiler/ops/activation.h"
#include "compiler/ops/loop.h"
#include "compiler/ops/shape.h"

namespace limber::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

absl::Status Log1p(Node& n) {
  const Tensor x = n[0];
  // The correction for rounding is 0 / 0 at -1 and at infinity.
  const Tensor y = Where((x > -1) & (x < kInfinity), ops::Log1p(x), Log(1 + x));
  return n.Give(Where(IsEqual(x, 0), x, y));
}

Tensor LogAddExp(Tensor a, Tensor b) {
  const Tensor larger = Maximum(a, b);
  return Where(Abs(larger) < kInfinity, larger + ops::Log1p(Exp(-Abs(a - b))), larger);
}

// Each pass doubles how far back the elements reach, so that the sums are pairwise.
absl::Status LogCumSumExp(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const int axis, n.Axis(0, n[0].rank()));
  const Dim length = n[0].dim(axis);
  const auto pass = [&](const Dim&, const Items& carries) {
    const Tensor sums(c, carries[0].value);
    const Dim reach = c.Abbreviate(Clamp(ops::ReadDim({c, carries[1].value}), 1, kMaxExtent));
    Dims before(sums.rank());
    Dims after(sums.rank());
    before[axis] = reach;
    after[axis] = -reach;
    return ops::LoopStep{
        {LogAddExp(sums, Pad(sums, before, after, -kInfinity)), FromDim(c, 2 * reach)},
        Less(2 * reach, length)};
  };
  return n.GiveItems({BuildLoop(c, length, Less(1, length), {n[0], FromDim(c, 1)}, pass)[0]});
}

constexpr OpRow kRows[] = {
    {"Expm1", [](Node& n) { return n.Give(Expm1(n[0])); }, 1},
    {"Log1p", Log1p, 1},
    {"LogCumSumExp", LogCumSumExp, 1},
};

}  // namespace

OpFamily ExponentialOps() { return {"Stable logarithms and exponentials", kRows}; }

}  // namespace limber::onnx
