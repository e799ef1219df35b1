#include "tests/harness/random_program.h"

#include <algorithm>

#include "compiler/ops/activation.h"
#include "compiler/ops/branch.h"
#include "compiler/ops/convolution.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/loop.h"
#include "compiler/ops/record.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/routine.h"
#include "compiler/ops/sequence.h"
#include "compiler/ops/shape.h"
#include "compiler/states.h"
#include "support/status.h"
#include "tests/harness/pass_steps.h"
#include "tests/harness/random_loops.h"

namespace limber::ops {
namespace {

constexpr int kMaxDepth = 2;

class Generator : public PassSteps {
 public:
  using PassSteps::PassSteps;

  ir::Module Run(bool has_only_a_loop) && {
    floats_ = {graph_.Input("x", DType::kF32, {-1, -1, kWidth}),
               graph_.Input("y", DType::kF32, {-1, -1})};
    integers_ = {graph_.Input("ids", DType::kI64, {-1})};
    numbers_ = {ReadDim(graph_.Input("n", DType::kI64, {})), floats_[0].dim(0), floats_[1].dim(1)};
    const Tensor cache = graph_.Input("cache", DType::kF32, {2, -1, 3});
    if (!has_only_a_loop) Extend(4 + Below(8));
    const Tensor grown = Concat({cache, Partner({2, 1, 3})}, 1);
    Items outputs = {grown};
    if (!has_only_a_loop) {
      outputs = {grown,         Sum(grown, {1}), floats_.back(),
                 Pick(floats_), Pick(floats_),   integers_.back(),
                 Idiom(),       Nest(),          Extra()};
    }
    outputs.emplace_back(Loop());
    if (!has_only_a_loop) outputs.emplace_back(Layer());
    ir::Module module = std::move(graph_).Finish(outputs);
    LIMBER_CHECK(TieStates({{"cache", "0"}}, {}, module).ok());
    return module;
  }

 private:
  using Step = Tensor (Generator::*)(Tensor);

  // A step that does not fit its operand fails at compile time, and is dropped.
  void Extend(int count) {
    constexpr Step kSteps[] = {
        &Generator::Unary,     &Generator::Binary,  &Generator::Binary, &Generator::Rearrange,
        &Generator::Rearrange, &Generator::Cut,     &Generator::Join,   &Generator::Fold,
        &Generator::Project,   &Generator::Project, &Generator::Gates,  &Generator::Attend,
        &Generator::Index,     &Generator::Update,  &Generator::Slide,  &Generator::OnIntegers,
        &Generator::OnList,    &Generator::Branch,  &Generator::Repeat, &Generator::Repeat,
        &Generator::Rarely,    &Generator::Rarely};
    for (int i = 0; i < count; ++i) {
      Tensor x = Pick(floats_);
      if (x.rank() == 0) x = Unsqueeze(x, 0);
      const Tensor y = (this->*kSteps[Below(std::size(kSteps))])(x);
      if (!c_.TakeFailure() && IsSmall(y)) floats_.push_back(y);
    }
  }

  Tensor Unary(Tensor x) {
    switch (Below(8)) {
      case 0: return Sigmoid(x);
      case 1: return Relu(x);
      case 2: return Gelu(x);
      case 3: return Softplus(x);
      case 4: return Sqrt(x * x + 1);
      case 5: return Tanh(x + Cast(FromDim(c_, Number()), DType::kF32));
      case 6: return Where(IotaAlong(c_, x.dims(), x.rank() - 1) < Number(), x, -1);
      default: return Tanh(x);
    }
  }

  Tensor Binary(Tensor x) {
    // Any two tensors may turn out to broadcast, or may not.
    const Tensor y = OneIn(8) ? Pick(floats_) : Partner(x.dims(Below(x.rank()), x.rank()));
    return Apply(
        std::array{ScalarFn::kAdd, ScalarFn::kSub, ScalarFn::kMul, ScalarFn::kMax}[Below(4)],
        {x, y});
  }

  Tensor Rearrange(Tensor x) {
    const int axis = Below(x.rank());
    switch (Below(6)) {
      case 0: return Flip(x, axis);
      case 1: return Unsqueeze(x, axis);
      case 2: return Reshape(x, {Product(x.dims(0, axis)), Product(x.dims(axis, x.rank()))});
      case 3: return Tile(x, Concatenated({Dims(x.rank() - 1, 1), {2}}));
      default: return MoveAxis(x, axis, Below(x.rank()));
    }
  }

  Tensor Cut(Tensor x) {
    const int axis = Below(x.rank());
    if (OneIn(2)) {
      std::vector<SliceRange> ranges(x.rank());
      ranges[axis] = {OneIn(2) ? Number() : Below(5) - 2, OneIn(2) ? INT64_MAX : Below(9) - 4,
                      std::array{1, 1, 2, -1}[Below(4)]};
      return Slice(x, ranges);
    }
    Dims before(x.rank());
    Dims after(x.rank());
    before[axis] = Below(3);
    after[axis] = Below(3);
    return Pad(x, before, after, 0.25,
               OneIn(2) ? PadMode::kConstant : static_cast<PadMode>(Below(4)));
  }

  Tensor Join(Tensor x) {
    const int axis = Below(x.rank());
    return Concat({x, OneIn(2) ? Partner(x.dims()) : Sum(x, {axis}) * 0.1}, axis);
  }

  Tensor Fold(Tensor x) {
    const Axes axes = OneIn(3) ? AxisRange(Below(x.rank()), x.rank()) : Axes{Below(x.rank())};
    switch (Below(6)) {
      case 0: return Softmax(x, axes);
      case 1: return LogSoftmax(x, axes);
      case 2: return Standardize(x, axes, 0.1).result;
      case 3: return Tanh(Reduce(ScalarFn::kMax, x, axes));
      case 4: return Reshape(Cumulative(ScalarFn::kAdd, AroundAxis(x, axes[0])), x.dims()) * 0.1;
      default: return DropAxes(Sum(x, axes), axes) * 0.1;
    }
  }

  Tensor Project(Tensor x) { return Tanh(Multiply(x, Extent())); }

  Tensor Gates(Tensor x) {
    const int64_t width = Extent();
    const Tensor sums = Multiply(x, 3 * width);
    const Tensors gates =
        Split(sums + graph_.Weights({3 * width}, random_), x.rank() - 1, Dims(3, width));
    floats_.push_back(Sigmoid(gates[0]) * Tanh(gates[1]));
    return floats_.back() * Sigmoid(gates[2]);
  }

  Tensor Attend(Tensor x) {
    if (x.rank() < 2) return x;
    const Tensor query = OneIn(2) ? x : Sum(x, {x.rank() - 2}) * 0.1;
    const Tensor scores = MatMul(query, Transposed(Partner(x.dims())));
    return IsSmall(scores)
               ? MoveAxis(MatMul(Softmax(scores * 0.1, {x.rank() - 1}), x) + 1, 0, x.rank() - 2)
               : x;
  }

  Tensor Rarely(Tensor x) {
    constexpr Step kSteps[] = {&Generator::AttendInGroups,  &Generator::ProjectWide,
                               &Generator::ProjectIntegers, &Generator::Determine,
                               &Generator::Suppress,        &Generator::Recurse,
                               &Generator::Replace};
    return (this->*kSteps[Below(std::size(kSteps))])(x);
  }

  Tensor Loop() {
    const Tensor y = testing::RandomLoop(graph_, {floats_[0], integers_[0], numbers_[0]}, random_);
    return c_.TakeFailure() ? floats_[0] : y;
  }

  Tensor AttendInGroups(Tensor x) {
    const Tensor cache = Concat({Partner({2, x.dim(0), 3}), Partner({2, 1, 3})}, 1);
    const Dim& length = cache.dim(1);
    const Tensor heads =
        Reshape(BroadcastTo(Unsqueeze(cache, 1), {2, 3, length, 3}), {6, length, 3});
    const Tensor scores =
        MatMul(Partner({6, 1 + Below(2), 3}), Transposed(OneIn(2) ? heads * 0.3 : heads));
    return MatMul(Softmax(scores, {2}), heads);
  }

  // Its weights are many enough to be stored narrow.
  Tensor ProjectWide(Tensor x) { return Tanh(Multiply(Partner({x.dim(0), 65}), 67) * 0.1); }

  Tensor ProjectIntegers(Tensor x) {
    const Tensor ids = Pick(integers_);
    const int64_t depth = Extent();
    const Tensor rows =
        Cast(Reshape(ids, {ids.size(), 1}) * 37 + IotaAlong(c_, {1, depth}, 1), DType::kU8);
    std::string bytes(depth * 19, 0);
    std::ranges::generate(bytes, [&] { return static_cast<char>(random_()); });
    const Tensor weights = MakeConstant(c_, {DType::kI8, {depth, 19}, Bytes::CopyOf(bytes)});
    floats_.push_back(Cast(IntegerMatMul(rows, {}, weights, {}), DType::kF32) * 1e-5);
    return x;
  }

  Tensor Determine(Tensor x) {
    const Dim& count = x.dim(0);
    return CallRoutine(Routine::kDeterminant, {Tanh(Partner({count, 3, 3}))}, {count, 3},
                       {{DType::kF32, {count}}})[0];
  }

  Tensor Suppress(Tensor x) {
    const Tensor ids = Pick(integers_);
    const Dim n = ids.size();
    const Tensor scores = Cast(Reshape(ids, {1, 1, n}), DType::kF32);
    const Tensor corners =
        Reshape(scores, {1, n, 1}) + Cast(IotaAlong(c_, {1, n, 4}, 2), DType::kF32);
    const Tensors found =
        CallRoutine(Routine::kSuppressOverlaps, {corners, scores, Full(c_, DType::kF32, {2}, 0.3)},
                    {1, 1, n, n}, {{DType::kI64, {n, 3}}, {DType::kI64, {1}}});
    integers_.push_back(SelectAt(Narrow(found[0], 0, 0, Clamp(ReadDim(found[1]), 0, n)), 1, 2));
    return x;
  }

  // Folds over a chain of records, by a call that is a tail call or is not.
  Tensor Recurse(Tensor x) {
    ir::Value* chain = Construct(c_, 0, {});
    for (int n = Below(3); n > 0; --n) chain = Construct(c_, 1, {Box(Partner({5})), chain});
    const int fold = AddFunction(c_, "fold");
    const auto call = [&](ir::Value* rest, Tensor total) {
      return Tensor(c_, Call(c_, fold, {{rest, total.value()}}, {{DType::kF32, {5}}}).values[0]);
    };
    ir::Builder::Scope* caller = c_.scope();
    ir::Block* body = c_.module().functions[fold].body;
    c_.set_scope(c_.NewScope(nullptr, body));
    ir::Value* node = c_.module().NewValue(ir::Type::Object());
    const Tensor total(c_, c_.module().NewValue({DType::kF32, {5}}));
    body->params.values = {node, total.value()};
    const auto link = [&]() -> Items {
      const Tensor rest = call(FieldOf(c_, node, 1),
                               total * 0.5 + Unbox(c_, FieldOf(c_, node, 0), DType::kF32, {5}));
      return {OneIn(2) ? rest : Tanh(rest)};
    };
    body->yields.values = {
        BuildIf(c_, Equal(TagOf(c_, node), 0), [&] { return Items{total}; }, link)[0].value};
    c_.set_scope(caller);
    floats_.push_back(call(chain, Partner({5})));
    return x;
  }

  // The list before the change must stay as it was.
  Tensor Replace(Tensor x) {
    const Item before = AsList(c_, Append(Item::StackOf(x), Partner(x.dims(1, x.rank()))));
    Item after = before;
    after.value = ListOp(c_, ir::OpKind::kListReplace,
                         {before.value, Box(Tanh(ElementAt(c_, before, -1)))}, 0);
    return ElementAt(c_, after, 0) - ElementAt(c_, before, 0);
  }

  // Mostly in range, unless the axis is empty.
  Tensor Indices(const Dim& extent) {
    const Tensor indices = OneIn(2) ? Pick(integers_) : FromDim(c_, Number());
    return OneIn(6) ? indices : Apply(ScalarFn::kRem, {indices, extent});
  }

  Tensor Index(Tensor x) {
    if (OneIn(3)) return Multiply(Take(graph_.Weights({7, 8}, random_), Indices(7), 0), Extent());
    const int axis = Below(x.rank());
    return Take(x, Indices(x.dim(axis)), axis);
  }

  Tensor Update(Tensor x) {
    const int axis = Below(x.rank());
    const Tensor indices = Indices(x.dim(axis));
    const Tensor old = Take(x, indices, axis);
    if (!IsSmall(old)) return x;
    return Put(x, indices, OneIn(2) ? Tanh(old) : Partner(old.dims()), axis,
               OneIn(2) ? std::optional(ScalarFn::kAdd) : std::nullopt);
  }

  Tensor Slide(Tensor x) {
    if (x.rank() < 3) return x;
    Window window(x.rank() - 2);
    std::vector<int64_t> kernel;
    for (WindowAxis& axis : window) {
      kernel.push_back(1 + Below(3));
      axis = {kernel.back(), 1 + Below(2), 1 + Below(2), 2, 2};
    }
    x = MoveAxis(x, x.rank() - 1, 1);
    if (!x.dim(1).is_constant() || OneIn(3)) return Pool(ScalarFn::kAdd, x, window, OneIn(2));
    kernel.insert(kernel.begin(), {Extent(), x.dim(1).constant()});
    return Tanh(Convolve(x, graph_.Weights(kernel, random_), window, 1));
  }

  Tensor OnIntegers(Tensor x) {
    Tensor ids = Pick(integers_);
    ids = Reshape(ids, {ids.size()});
    switch (Below(7)) {
      case 0: ids = TruePositions(ids > Number()); break;
      case 1: ids = TopK(ids, Min(ids.dim(0), 3), 0, OneIn(2)).second; break;
      case 2:
        ids = ArgExtreme(ScalarFn::kMax, Concat({ids, FromDims(c_, {Number(), 1})}, 0), 0);
        break;
      case 3: ids = Unique(ids, OneIn(2)).inverse_indices; break;
      case 4: ids = CheckedDivision(ScalarFn::kDiv, ids * 3, FromDim(c_, Number() + 3)); break;
      case 5: numbers_.push_back(FloorMod(ReadDim(Sum(ids, {0})), 5)); break;
      default: ids = Cast(Cast(ids * 50, DType::kI8), DType::kI64) - Number();
    }
    if (!c_.failed()) integers_.push_back(ids);
    return x;
  }

  Tensor OnList(Tensor x) {
    Item list = Item::StackOf(x);
    const Tensor element = Partner(x.dims(1, x.rank()));
    list = OneIn(2) ? Append(list, element) : Insert(list, element, Number());
    if (OneIn(3)) list = Erase(c_, list, -1 - Below(2));
    return OneIn(2) ? ElementAt(c_, list, Below(2) - 1) : StackElements(c_, list, Below(x.rank()));
  }

  // The next value of a state: the same, changed, or grown.
  Tensor Evolve(Tensor state, int how, int axis) {
    if (how == 0) return Concat({state, Tanh(Sum(state, {axis}) + Partner({}))}, axis);
    if (how == 1) return Update(state);
    // The partner may be the state itself, and doubling that on every step would magnify rounding.
    return Tanh((state + Partner(state.dims())) * 0.5);
  }

  Tensor Branch(Tensor x) {
    if (depth_ == kMaxDepth) return x;
    const auto side = [&] {
      return Nested({x}, [&]() -> Items {
        Extend(Below(3));
        const int how = Below(4);
        return {how == 3 ? x : Evolve(x, how, Below(x.rank()))};
      });
    };
    return AsTensor(BuildIf(c_, Condition(), side, side)[0]);
  }

  LoopStep Iterate(Tensor x, const Dim& counter, const Items& carries, bool stops_early) {
    const Tensor state = AsTensor(carries[0]);
    numbers_.insert(numbers_.end(), {ReadDim(AsTensor(carries[2])), counter});
    const Tensor row = Take(x, FromDim(c_, OneIn(3) ? -1 - counter : counter), 0);
    if (c_.failed()) return {carries};
    floats_.push_back(row.rank() > 0 ? Project(row) : row);
    const Tensor recalled = Multiply(state, 2);
    floats_.push_back(Sum(recalled, AxisRange(0, recalled.rank())) * 0.1);
    Extend(1 + Below(4));
    const int how = Below(4);
    const int axis = Below(state.rank());
    const auto evolve = [&]() -> Items { return {Evolve(state, how, axis)}; };
    const Item next = OneIn(3)
                          ? BuildIf(c_, Condition(), evolve, [&]() -> Items { return {state}; })[0]
                          : evolve()[0];
    const Item list =
        Append(carries[1], OneIn(2) ? floats_[floats_.size() - 1 - Below(2)] : Partner({Extent()}));
    const Dim total = ReadDim(AsTensor(carries[2])) + (OneIn(2) ? 2 : FloorMod(Number(), 3));
    return {{next, list, FromDim(c_, total)}, stops_early ? Less(counter, Min(Number(), 4)) : 1};
  }

  Tensor Repeat(Tensor x) {
    Tensor state = Pick(floats_);
    if (depth_ == kMaxDepth) return x;
    if (state.rank() == 0 || !state.dim(-1).is_constant()) state = Partner({2, Extent()});
    const bool stops_early = OneIn(3);
    const Dim trip_count = stops_early && OneIn(2)
                               ? INT64_MAX
                               : Min(OneIn(4) ? Number() : x.dim(0), depth_ == 0 ? 40 : 3);
    const Items initial = {state, Item::EmptySequence(DType::kF32), FromDim(c_, 0)};
    // Every attempt at the body must make the same choices.
    const uint32_t seed = random_();
    const Items last = BuildLoop(c_, trip_count, OneIn(5) ? Condition() : 1, initial,
                                 [&](const Dim& counter, const Items& carries) {
                                   random_.seed(seed);
                                   return Nested({AsTensor(carries[0])}, [&] {
                                     return Iterate(x, counter, carries, stops_early);
                                   });
                                 });
    if (c_.failed()) return x;
    floats_.push_back(AsTensor(last[0]));
    numbers_.push_back(FloorMod(ReadDim(AsTensor(last[2])), 7));
    return StackElements(c_, last[1], 0);
  }
};

}  // namespace
}  // namespace limber::ops

namespace limber::testing {

ir::Module RandomProgram(uint32_t seed) { return ops::Generator(seed).Run(false); }
ir::Module RandomLoopProgram(uint32_t seed) { return ops::Generator(seed).Run(true); }

std::vector<Value> RandomState(uint32_t seed) {
  std::mt19937 random(seed);
  return {RandomFloats({2, seed % 3, 3}, random)};
}

std::vector<Value> RandomInputs(uint32_t seed) {
  std::mt19937 random(seed);
  const auto extent = [&] {
    return std::array<int64_t, 12>{0, 1, 1, 2, 3, 3, 4, 5, 5, 7, 9, 17}[random() % 12];
  };
  const auto small = [&](int64_t) {
    return Scalar::FromInt(DType::kI64, static_cast<int64_t>(random() % 6) - 1);
  };
  const int64_t shared = extent();
  return {RandomFloats({extent(), shared, ops::Generator::kWidth}, random),
          RandomFloats({shared, random() % 2 ? ops::Generator::kWidth : extent()}, random),
          MakeTensor(DType::kI64, {extent()}, small), MakeTensor(DType::kI64, {}, small)};
}

}  // namespace limber::testing
