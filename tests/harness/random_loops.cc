#include "tests/harness/random_loops.h"

#include "compiler/ops/branch.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/loop.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"

namespace limber::testing {
namespace {

using ops::Items;
using ops::LoopStep;
using ops::Tensors;
using Tensor = ops::Tensor;

constexpr int64_t kWidth = 6;
constexpr int64_t kVocabulary = 5;

// A loop's body is built several times, so all choices are made before it.
class LoopMaker {
 public:
  LoopMaker(Graph& graph, const LoopInputs& inputs, std::mt19937& random)
      : graph_(graph), c_(graph.composer()), in_(inputs), random_(random) {}

  Tensor Run() {
    constexpr Tensor (LoopMaker::* kShapes[])() = {
        &LoopMaker::StackCells,    &LoopMaker::Generate,      &LoopMaker::Generate,
        &LoopMaker::WalkTable,     &LoopMaker::WalkTable,     &LoopMaker::Scan,
        &LoopMaker::ReadOwnBuffer, &LoopMaker::DecodeGreedily};
    return (this->*kShapes[random_() % std::size(kShapes)])();
  }

 private:
  bool Toss() { return random_() % 2 == 0; }
  Tensor Weights(const std::vector<int64_t>& shape) { return graph_.Weights(shape, random_); }
  Tensor Of(const ops::Item& item) { return {c_, item.value}; }
  Tensor Zeros(const Dims& dims) { return Full(c_, DType::kF32, dims, 0); }
  Tensor At(Tensor x, const Dim& index) { return Take(x, FromDim(c_, index), 0); }
  // [steps, rows, kWidth]
  Tensor Frames() { return Narrow(in_.frames, 2, 0, kWidth); }

  Tensor Choose(const Dim& condition, absl::FunctionRef<Tensor()> a,
                absl::FunctionRef<Tensor()> b) {
    return Of(BuildIf(c_, condition, [&] { return Items{a()}; }, [&] { return Items{b()}; })[0]);
  }

  Tensor StackCells() {
    const Tensor x = Frames();
    const int layers = 2 + Toss();
    const Tensor weights = Weights({layers, 2, kWidth, kWidth});
    const bool feeds_back = random_() % 4 == 0;
    const bool is_delayed = Toss();
    const bool is_residual = Toss();
    const bool is_reversed = Toss();
    const Dim steps = Toss() ? x.dim(0) : in_.number + 3;
    Items first(layers, Zeros({x.dim(1), kWidth}));
    first.push_back(Zeros({0, x.dim(1), kWidth}));
    const Items last = BuildLoop(c_, steps, 1, first, [&](const Dim& t, const Items& carries) {
      Tensor input = At(x, is_reversed ? -1 - t : t);
      if (feeds_back) input = input + Of(carries[1]);
      Items next;
      for (int layer = 0; layer < layers && !c_.failed(); ++layer) {
        const Tensor pair = SelectAt(weights, 0, layer);
        const Tensor h = Tanh(MatMul(input, SelectAt(pair, 0, 0)) +
                              MatMul(Of(carries[layer]), SelectAt(pair, 0, 1)));
        next.push_back(h);
        input = is_residual ? input + h : is_delayed ? Of(carries[layer]) : h;
      }
      if (c_.failed()) return LoopStep{carries};
      const Tensor output = MatMul(input, SelectAt(SelectAt(weights, 0, 0), 0, 0));
      next.push_back(ops::Concat({Of(carries.back()), Unsqueeze(output, 0)}, 0));
      return LoopStep{next};
    });
    return Of(last.back());
  }

  // It attends to a cache. The next token is a formula, since an argmax could tie.
  Tensor Generate() {
    const Tensor table = Weights({kVocabulary, kWidth});
    const Tensor keys = Weights({kWidth, kWidth});
    const Tensor mix = Weights({kWidth, kWidth});
    const Dim prompt = in_.ids.dim(0) + (Toss() ? 0 : in_.number - 2);
    const bool selects = Toss();
    const bool stops = Toss();
    const bool preallocates = Toss();
    const Dim steps = in_.ids.dim(0) + 3;
    const Items first = {Zeros({1, kWidth}), Zeros({preallocates ? steps : 0, kWidth}),
                         Zeros({1, kWidth})};
    const Items last = BuildLoop(c_, steps, 1, first, [&](const Dim& t, const Items& carries) {
      const Dim is_given = selects ? Less(t, prompt) : Not(LessEqual(prompt, t + 1));
      const auto given = [&] { return Unsqueeze(Take(table, At(in_.ids, t), 0), 0); };
      const Tensor x =
          selects ? Where(FromDim(c_, is_given) > 0,
                          Unsqueeze(At(table, FloorMod(t, kVocabulary)), 0), Of(carries[0]))
                  : Choose(is_given, given, [&] { return Of(carries[0]); });
      const Tensor key = MatMul(x, keys);
      const Tensor cache = preallocates ? Put(Of(carries[1]), FromDims(c_, {t}), key, 0)
                                        : ops::Concat({Of(carries[1]), key}, 0);
      const Tensor y = x + MatMul(MatMul(Softmax(MatMul(key, Transposed(cache)), {1}), cache), mix);
      return LoopStep{{Tanh(y), cache, MatMul(y, keys)},
                      stops ? Or(is_given, Less(t, in_.number + 2)) : 1};
    });
    return ops::Concat({Of(last[0]), Of(last[1]), Of(last[2])}, 0);
  }

  // The ids are no tree: a node may read its own row, or one that is yet to be written.
  Tensor WalkTable() {
    const Tensor leaves = Weights({kVocabulary, kWidth});
    const Tensor up = Weights({2 * kWidth, kWidth});
    const Tensor gate = Weights({kWidth, kWidth});
    const Dim nodes = in_.ids.dim(0);
    const bool writes_in_branches = Toss();
    const bool is_top_down = Toss();
    const bool gathers = Toss();
    const bool skips_some = random_() % 4 == 0;
    const Tensor start =
        Cast(IotaAlong(c_, {skips_some ? Min(nodes, 4) : nodes + static_cast<int>(Toss()), kWidth},
                       0),
             DType::kF32) *
        0.1;
    const Items last = BuildLoop(c_, nodes, 1, {start}, [&](const Dim& t, const Items& carries) {
      const Dim row = is_top_down ? nodes - 1 - t : t;
      const Tensor table = Of(carries[0]);
      const Dim child = ReadDim(At(in_.ids, row));
      const auto put = [&](Tensor h) {
        return Put(table, FromDims(c_, {row}), Unsqueeze(h, 0), 0);
      };
      const auto finish = [&](Tensor h) { return writes_in_branches ? put(Tanh(h)) : h; };
      const auto leaf = [&] { return finish(MatMul(At(leaves, FloorMod(t, kVocabulary)), gate)); };
      const auto inner = [&] {
        const Dim other = FloorMod(3 * child + t, start.dim(0));
        const Tensor both =
            gathers ? Reshape(Take(table, FromDims(c_, {other, child - 1}), 0), {2 * kWidth})
                    : ops::Concat({At(table, other), Take(table, At(in_.ids, row), 0)}, 0);
        return finish(MatMul(Tanh(MatMul(both, up)), gate) + Narrow(both, 0, 0, kWidth));
      };
      const auto visit = [&] {
        const Tensor result = Choose(Less(child, 1), leaf, inner);
        return writes_in_branches ? result : put(Tanh(result));
      };
      return LoopStep{{skips_some ? Choose(Less(row, 4), visit, [&] { return table; }) : visit()}};
    });
    return Of(last[0]);
  }

  Tensor Scan() {
    const Tensor x = Unsqueeze(Frames(), 3);
    const Tensor decays = Exp(x * x * (Weights({kWidth, 4}) - 0.5));
    const Tensor pushes = x * Weights({4}) * Unsqueeze(Narrow(in_.frames, 2, 9, 4), 2);
    const bool is_reversed = Toss();
    const Items first = {Zeros({x.dim(1), kWidth, 4}), Zeros({0, x.dim(1), kWidth})};
    const Items last =
        BuildLoop(c_, x.dim(0), 1, first, [&](const Dim& counter, const Items& carries) {
          const Dim t = is_reversed ? x.dim(0) - 1 - counter : counter;
          const Tensor h = At(decays, t) * Of(carries[0]) + At(pushes, t);
          return LoopStep{
              {h, ops::Concat({Of(carries[1]), Unsqueeze(DropAxes(Sum(h, {2}), {2}), 0)}, 0)}};
        });
    return Of(last[1]);
  }

  Tensor ReadOwnBuffer() {
    const Tensor first = Weights({2, 1, kWidth});
    const int64_t back = kWidth + static_cast<int>(random_() % 3);
    const Items last =
        BuildLoop(c_, in_.number + 2, 1, {ops::Concat({first, first}, 1)},
                  [&](const Dim&, const Items& carries) {
                    const Tensor past = Of(carries[0]);
                    const Tensor flat = Reshape(past, {2, past.dim(1) * kWidth});
                    const Tensor recent = Narrow(flat, 1, flat.dim(1) - back, kWidth);
                    return LoopStep{{ops::Concat({past, Unsqueeze(Tanh(recent + 0.3), 1)}, 1)}};
                  });
    return Of(last[0]);
  }

  // Its cell multiplies the frame and the state as one. It carries the best score and not its
  // token, since two scores could tie.
  Tensor DecodeGreedily() {
    const int64_t width = in_.frames.dim(2).constant();
    const Tensor cell = Weights({width + 32, 32});
    const Tensor head = Weights({32, 2048});
    const Tensor frames = Sum(in_.frames, {1});
    const Dim stop = in_.number;
    const Items last = BuildLoop(
        c_, Min(frames.dim(0), 3), 1, {Zeros({1, 32})}, [&](const Dim& t, const Items& carries) {
          const Tensor h =
              Tanh(MatMul(ops::Concat({SelectAt(frames, 0, t), Of(carries[0])}, 1), cell));
          const Tensor token = ArgExtreme(ScalarFn::kMax, MatMul(h, head) * 0.5 + 1, 1);
          const Tensor score = Sum(h * Take(Transposed(head), Reshape(token, {1}), 0), {1});
          return LoopStep{{h + score * 0.1}, And(Less(t, stop), Less(ReadDim(token), 2048))};
        });
    return Of(last[0]);
  }

  Graph& graph_;
  ops::Composer& c_;
  const LoopInputs in_;
  std::mt19937& random_;
};

}  // namespace

ops::Tensor RandomLoop(Graph& graph, const LoopInputs& inputs, std::mt19937& random) {
  return LoopMaker(graph, inputs, random).Run();
}

}  // namespace limber::testing
