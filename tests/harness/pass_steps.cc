#include "tests/harness/pass_steps.h"

#include <cmath>

#include "compiler/ops/block_weights.h"
#include "compiler/ops/branch.h"
#include "compiler/ops/convolution.h"
#include "compiler/ops/fourier.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/loop.h"
#include "compiler/ops/sequence.h"

namespace limber::ops {

Tensor PassSteps::Idiom() {
  constexpr Step kSteps[] = {&PassSteps::Filter,       &PassSteps::ProjectRectified,
                             &PassSteps::AttendToSelf, &PassSteps::AttendAsExported,
                             &PassSteps::RunBothWays,  &PassSteps::ProjectSometimes};
  const Tensor x = Pick(floats_);
  const Tensor y = (this->*kSteps[Below(std::size(kSteps))])(
      x.rank() > 0 && x.dim(-1).is_constant() && OneIn(2) ? x : floats_[0]);
  return c_.TakeFailure() ? x : y;
}

Tensor PassSteps::Extra() {
  constexpr Step kSteps[] = {&PassSteps::Transform,       &PassSteps::FilterChannels,
                             &PassSteps::FilterImage,     &PassSteps::UseLargeTable,
                             &PassSteps::AttendToRepeats, &PassSteps::JoinMany};
  const Tensor y = (this->*kSteps[Below(std::size(kSteps))])(floats_[0]);
  return c_.TakeFailure() ? floats_[0] : y;
}

Tensor PassSteps::Layer() {
  const Tensor y = OneIn(2) ? AttendInTiles(floats_[0]) : ProjectInBlocks(floats_[0]);
  return c_.TakeFailure() ? floats_[0] : y;
}

// The keys may span two blocks, and the mask may hide whole tiles.
Tensor PassSteps::AttendInTiles(Tensor x) {
  const Dim queries = x.dim(1) + Extent();
  const Dim keys = x.dim(0) * (1 + Below(20));
  const int64_t depth = Extent();
  const Tensor heads = Partner({2, keys, depth});
  Tensor scores = MatMul(Partner({4, queries, depth}), Transposed(RepeatOnce(heads))) * 0.1;
  if (OneIn(2)) scores = scores + Partner({keys});
  const Tensor distance = IotaAlong(c_, scores.dims(), 2) - IotaAlong(c_, scores.dims(), 1);
  const bool is_masked = OneIn(2);
  if (is_masked) scores = Where(distance < Number(), scores, -HUGE_VAL);
  Tensor weights = Softmax(scores, {2});
  if (is_masked) weights = Where(IsNan(weights), 0, weights);
  return MatMul(weights, RepeatOnce(Partner({2, keys, Extent()})));
}

Tensor PassSteps::RepeatOnce(Tensor heads) {
  return ViewAlong(heads, 0, 2 * heads.dim(0), [](const Dim& i) { return FloorDiv(i, 2); });
}

Tensor PassSteps::ProjectInBlocks(Tensor x) {
  const int64_t depth = 1 + Below(150);
  const int bits = OneIn(2) ? 4 : 8;
  const auto code = [&](int64_t, int64_t) -> uint32_t { return Below(1 << bits); };
  const auto scaling = [&](int64_t, int64_t) {
    return BlockWeights::Scaling{0.1 * (Below(5) - 2) / (1 << bits), 1.0 * Below(1 << bits)};
  };
  const Tensor rows = Tanh(Multiply(x, depth));
  return MatMulInBlocks(rows, BlockWeights{depth, Extent(), 16 << Below(5), bits, code, scaling});
}

// At a length that is fixed or is not.
Tensor PassSteps::Transform(Tensor x) {
  const Dim length = OneIn(2) ? Extent() : x.dim(1) + 1;
  return FourierTransform(Narrow(x, 2, 0, 1 + Below(2)), length, FloorDiv(length, 1 + Below(2)),
                          OneIn(2));
}

Tensor PassSteps::FilterChannels(Tensor x) {
  // One draw gives all three. The CPU takes groups of two channels as a routine.
  const int64_t choice = Below(12);
  const int64_t channels = choice < 8 ? 1 : 2;
  const int64_t taps = 1 + choice % 4;
  const int64_t filters = kWidth * (choice < 4 ? 1 : 5);
  if (channels == 2) x = Concat({x, Tanh(x)}, 2);
  return Convolve(MoveAxis(x, 2, 1), graph_.Weights({filters, channels, taps}, random_),
                  {{taps, 1 + Below(2), 1 + Below(2), 4, 3}}, kWidth);
}

// An image with channels enough for its filters to share their taps, and what follows one.
Tensor PassSteps::FilterImage(Tensor x) {
  constexpr int64_t kChannels = 28;
  const Tensor pixels = Narrow(Tanh(Multiply(x, kChannels)), 0, 0, Min(x.dim(0), 1));
  const Tensor image =
      Pad(Unsqueeze(MoveAxis(pixels, 2, 1), 3), {0, 0, 1, 0}, {0, 0, 1, Below(3)}, 0.5);
  const Window window = {{3 + 4 * Below(2), 1, 1 + Below(2), 6, 6}, {3, 1 + Below(2), 1, 1, 1}};
  const Tensor weights =
      graph_.Weights({24 + Below(3), kChannels, window[0].kernel.constant(), 3}, random_);
  Tensor y = Tanh(Convolve(image, weights * 0.1, window, 1));
  if (OneIn(2))
    y = Concat({y, ViewAlong(y, 2, y.dim(2), [](const Dim& i) { return FloorDiv(i, 2); })}, 1);
  return Mean(Pool(OneIn(2) ? ScalarFn::kMax : ScalarFn::kAdd, y,
                   {{3, 2, 1, 1, 1}, {2, 1, 1, 1, 0}}, false),
              {2});
}

// The table is too large to fold.
Tensor PassSteps::UseLargeTable(Tensor x) {
  const Tensor steps = Cast(Reshape(Iota(c_, kWidth * 230), {kWidth, 230}), DType::kF32);
  const Tensor table = Tanh(steps * 1e-3 - 2);
  const auto use = [&]() -> Items { return {Sum(MatMul(x, table), {2}) * 0.01}; };
  return AsTensor(BuildIf(c_, Condition(), use, [&] {
    return Items{Sum(x, {2}) * SelectAt(SelectAt(table, 0, 1), 0, 2)};
  })[0]);
}

// Heads are repeated or tiled, the keys are divided, and the softmax is spelled out.
Tensor PassSteps::AttendToRepeats(Tensor x) {
  const Tensor cache = Concat({Partner({2, x.dim(0), 3}), Partner({2, 1, 3})}, 1);
  const Tensor heads =
      OneIn(2) ? Tile(cache, {3, 1, 1}) : Take(cache, FromDims(c_, {0, 0, 0, 1, 1, 1}), 0);
  const Tensor scores =
      Tanh(MatMul(Partner({6, 2, 3}), Transposed(heads / 3)) - Partner({cache.dim(1)}));
  const Tensor e = Exp(scores + -Reduce(ScalarFn::kMax, scores, {2}));
  const Tensor sum = Sum(e, {2});
  return MatMul(OneIn(2) ? e / sum : Apply(ScalarFn::kPow, {sum, -1}) * e, heads);
}

// The sum of the lengths is abbreviated.
Tensor PassSteps::JoinMany(Tensor x) {
  Tensors pieces;
  for (int i = 0; i < 30; ++i)
    pieces.push_back(Narrow(x, 1, 0, Min(x.dim(1), Max(Number() + i - 15, 0))));
  return Concat(pieces, 1);
}

Tensor PassSteps::Nest() {
  const Tensor start = Tanh(Partner({2, 8}));
  const Tensor result = NestFrom({start}, graph_.Weights({8, 8}, random_) * 0.5, 0);
  return c_.TakeFailure() ? start : result;
}

Tensor PassSteps::NestFrom(Tensors at_hand, Tensor weights, int depth) {
  const auto deeper = [&] { return NestFrom(at_hand, weights, depth + 1); };
  switch (depth == 0 ? 0 : depth >= 4 ? 4 + Below(3) : Below(7)) {
    case 0:
    case 1:
    case 2: {
      const Items first = {Pick(at_hand), Pick(at_hand)};
      const Dim trip_count = OneIn(3) ? 2 : Min(Number(), 3);
      const uint32_t seed = random_();
      const Items last =
          BuildLoop(c_, trip_count, 1, first, [&](const Dim& counter, const Items& carries) {
            random_.seed(seed);
            return Nested({}, [&]() -> LoopStep {
              numbers_.push_back(counter);
              Tensors inside = at_hand;
              for (const Item& carry : carries) inside.push_back(AsTensor(carry));
              inside.push_back(NestFrom(inside, weights, depth + 1));
              return {{inside.back(), NestFrom(inside, weights, depth + 2)}};
            });
          });
      return AsTensor(last[Below(2)]);
    }
    case 3:
      return AsTensor(BuildIf(
          c_, Condition(), [&] { return Items{deeper()}; }, [&] { return Items{deeper()}; })[0]);
    case 4: return Pick(at_hand);
    case 5: return MatMul(Pick(at_hand), weights);
    default: return Tanh(MatMul(Pick(at_hand), weights) + at_hand.back()) * 0.5;
  }
}

// Cosines and then sines, over windows of a signal that is padded from itself.
Tensor PassSteps::Filter(Tensor x) {
  const int64_t depth = 32 + Below(4);
  const int64_t filters = 32 + Below(9);
  const Tensor bins = Cast(IotaAlong(c_, {filters, 1, depth}, 0), DType::kF64);
  const Tensor steps = Cast(IotaAlong(c_, {filters, 1, depth}, 2), DType::kF64);
  const Tensor angles = (steps - 0.5 * static_cast<double>(depth - Below(2))) * bins * 0.37;
  const Tensor bank = Where(bins < std::array<int64_t, 3>{0, 17, 99}[Below(3)],
                            Apply(ScalarFn::kCos, {angles}), Apply(ScalarFn::kSin, {angles}));
  const Tensor signal = Pad(Concat({Reshape(x, {1, 1, x.size()}), Partner({1, 1, 3})}, 2),
                            {0, 0, 20}, {0, 0, 20}, 0, static_cast<PadMode>(Below(4)));
  return Convolve(signal, Cast(bank * 0.1, DType::kF32), {{depth, 1 + Below(20)}}, 1);
}

Tensor PassSteps::ProjectRectified(Tensor x) {
  const Tensor rows = OneIn(2) ? x : Sum(x, AxisRange(0, x.rank() - 1));
  return Multiply(Relu(Multiply(rows, 67) - Below(3)), OneIn(2) ? 147 : Extent());
}

Tensor PassSteps::AttendToSelf(Tensor x) {
  if (x.rank() < 2) return x;
  const int64_t width = Extent();
  const Tensor queries = Tanh(Multiply(x, width));
  const Tensor keys = Transposed(Multiply(x, width)) * 0.1;
  const Tensor values = Multiply(OneIn(2) ? x : Tanh(x), width);
  const Tensor scores = MatMul(queries, keys);
  return IsSmall(scores) ? MatMul(Softmax(scores, {x.rank() - 1}), values) + queries : x;
}

// Heads come and go by ONNX's Reshape, and masked rows give NaN weights, which become 0.
Tensor PassSteps::AttendAsExported(Tensor /*unused*/) {
  const Tensor x = floats_[0];
  const Dim& batch = x.dim(0);
  const Dim& length = x.dim(1);
  const auto heads = [&] {
    return MoveAxis(ReshapeInferring(Multiply(x, 6), {batch, length, -1, 3}, true), 2, 1);
  };
  const Tensor queries = heads();
  const Tensor flat = Transposed(ReshapeInferring(heads(), {-1, length, 3}, true));
  const Tensor keys = ReshapeInferring(flat, {batch, 2, 3, length}, true);
  const Tensor scores = MatMul(queries, keys * 0.3);
  const Tensor is_kept = IotaAlong(c_, scores.dims(), 2) > IotaAlong(c_, scores.dims(), 3);
  const Tensor weights = Softmax(Where(is_kept, scores, -HUGE_VAL), {3});
  return MatMul(Where(IsNan(weights), 0, weights), heads());
}

// Either direction may fail on an index.
Tensor PassSteps::RunBothWays(Tensor x) {
  const Tensor ids = Reshape(integers_[0], {integers_[0].size()});
  const auto direction = [&](bool backwards) {
    const Tensor table = OneIn(2) ? graph_.Weights({4 + Below(2), 19}, random_) : Partner({5, 19});
    const Tensor weights = graph_.Weights({19, 19}, random_);
    const auto body = [&](const Dim& t, const Items& carries) -> LoopStep {
      const Tensor id = SelectAt(ids, 0, backwards ? ids.size() - 1 - t : t);
      const Tensor h = Tanh(MatMul(AsTensor(carries[0]), weights) * 0.3 + Take(table, id, 0));
      return {{h, Append(carries[1], h)}};
    };
    const Items first = {Partner({x.dim(0), 19}),
                         Item::StackOf(Full(c_, DType::kF32, {0, x.dim(0), 19}, 0))};
    const Items last = BuildLoop(c_, ids.size(), 1, first, body);
    return Sigmoid(StackElements(c_, last[1], 0) + AsTensor(last[0]));
  };
  const Tensor forwards = direction(false);
  return Concat({forwards, direction(true)}, 2);
}

// The loop may outrun `x`, unless the branch stops it.
Tensor PassSteps::ProjectSometimes(Tensor x) {
  const int64_t width = Extent();
  const Tensor weights = graph_.Weights({x.dim(-1).constant(), width}, random_);
  const Dim period = 1 + Below(9);
  const Dim limit = OneIn(4) ? Number() : x.dim(0);
  const auto body = [&](const Dim& t, const Items& carries) -> LoopStep {
    const auto skip = [&] { return carries; };
    const auto project = [&]() -> Items {
      const Tensor row = Tanh(Take(x, FromDim(c_, t), 0));
      return {Tanh(AsTensor(carries[0]) + MatMul(row, weights))};
    };
    const auto mostly = [&] { return BuildIf(c_, Equal(FloorMod(t, period), 2), skip, project); };
    return {BuildIf(c_, Less(t, limit), mostly, skip)};
  };
  if (x.rank() < 2) return x;
  const Tensor start = Partner(Concatenated({x.dims(1, x.rank() - 1), {width}}));
  return AsTensor(BuildLoop(c_, Min(x.dim(0) + Below(3), 40), 1, {start}, body)[0]);
}

}  // namespace limber::ops
