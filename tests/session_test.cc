#include <cstdlib>
#include <thread>

#include "absl/base/config.h"
#include "compiler/ops/boundary.h"
#include "compiler/ops/branch.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/loop.h"
#include "compiler/ops/random.h"
#include "compiler/ops/record.h"
#include "compiler/ops/sequence.h"
#include "compiler/ops/shape.h"
#include "tests/harness/graph.h"

namespace {
thread_local int64_t heap_allocations = 0;
}

// A sanitizer has its own, and must see every allocation.
#if !defined(ABSL_HAVE_ADDRESS_SANITIZER) && !defined(ABSL_HAVE_THREAD_SANITIZER)
void* operator new(size_t size) {
  ++heap_allocations;
  return std::malloc(size);
}
void* operator new(size_t size, const std::nothrow_t&) noexcept { return operator new(size); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
#endif

namespace limber::testing {
namespace {

using absl::StatusCode;

// An RNN over token ids below 100, which gives all its states.
Executable Rnn() {
  std::mt19937 random(0);
  Graph graph;
  ops::Composer& c = graph.composer();
  const ops::Tensor ids = graph.Input("ids", DType::kI64, {-1});
  const ops::Tensor table = graph.Weights({100, 24}, random);
  const ops::Tensor w = graph.Weights({24, 300}, random);
  const ops::Tensor u = graph.Weights({300, 300}, random);
  c.Enter({.subject = "the RNN"});
  const ops::Items last = BuildLoop(
      c, ids.dim(0), 1, {Full(c, DType::kF32, {300}, 0), ops::Item::EmptySequence(DType::kF32)},
      [&](const Dim& t, const ops::Items& carries) -> ops::LoopStep {
        const ops::Tensor h = Tanh(MatMul(Take(table, SelectAt(ids, 0, t), 0), w) +
                                   MatMul({c, carries[0].value}, u) * 0.1);
        return {{h, Append(carries[1], h)}};
      });
  return Build(std::move(graph).Finish({StackElements(c, last[1], 0)}));
}

Tensor Ids(int64_t length) {
  return MakeTensor(DType::kI64, {length},
                    [](int64_t i) { return Scalar::FromInt(DType::kI64, i * 7 % 100); });
}

TEST(SessionTest, WarmIterationsDoNotAllocate) {
  Session session(Rnn(), {.threads = 1});
  const auto allocations = [&](const Value& input) {
    const int64_t before = heap_allocations + Internals::PoolOf(session).source_calls();
    EXPECT_TRUE(session.Run({input}).ok());
    return heap_allocations + Internals::PoolOf(session).source_calls() - before;
  };
  const Value few = Ids(1);
  const Value many = Ids(2000);
  for (const Value& input : {many, few, many}) allocations(input);
  EXPECT_EQ(allocations(many), allocations(few));
}

TEST(SessionTest, SessionsShareTheirScratchAndGiveBackWhatRecentRunsDidNotNeed) {
  const Executable model = Rnn();
  Session session(model);
  Session other(model);
  ASSERT_TRUE(session.Run({Ids(5000)}).ok());
  const allocator::Pool& pool = Internals::PoolOf(other);
  EXPECT_GT(pool.bytes_reserved(), 5000 * 300 * sizeof(float));
  for (int run = 0; run < 32; ++run) ASSERT_TRUE(other.Run({Ids(3)}).ok());
  EXPECT_LT(pool.bytes_reserved(), 1 << 20);
}

TEST(SessionTest, LargeResultsStayAsTheyWereThroughLaterRunsAndPastTheSession) {
  constexpr int64_t kLength = 50'000;
  Graph graph;
  const ops::Tensor doubled = graph.Input("x", DType::kI64, {-1}) * 2;
  const Executable model = Build(std::move(graph).Finish({doubled, doubled}), Mode::kOptimizedJit);
  std::vector<std::pair<int64_t, Value>> kept;
  {
    Session session(model);
    for (int64_t run = 0; run < 12; ++run) {
      const std::vector<int64_t> x(kLength, run);
      const std::vector<Value> outputs = session.Run({Tensor::Borrow(x, {kLength})}).value();
      EXPECT_NE(outputs[0].tensor()->data(), outputs[1].tensor()->data());
      if (run % 3 != 0) kept.emplace_back(run, outputs[run % 2]);
    }
    EXPECT_LT(Internals::PoolOf(session).bytes_reserved(), 6 * sizeof(int64_t) * kLength);
  }
  for (const auto& [run, value] : kept) {
    const auto* elements = static_cast<const int64_t*>(value.tensor()->data());
    EXPECT_EQ(std::count(elements, elements + kLength, 2 * run), kLength) << run;
  }
}

// Two RNNs over the same ids. The first takes them below 100, and the second, backwards, below 50.
Executable BothWays() {
  std::mt19937 random(0);
  Graph graph;
  ops::Composer& c = graph.composer();
  const ops::Tensor ids = graph.Input("ids", DType::kI64, {-1});
  ops::Items states;
  for (const int64_t words : {100, 50}) {
    const ops::Tensor table = graph.Weights({words, 300}, random);
    const ops::Tensor u = graph.Weights({300, 300}, random);
    c.Enter({.subject = absl::StrCat("the RNN of ", words)});
    const auto step = [&](const Dim& t, const ops::Items& carries) -> ops::LoopStep {
      const ops::Tensor id = SelectAt(ids, 0, words == 100 ? t : ids.dim(0) - 1 - t);
      return {{Tanh(Take(table, id, 0) + MatMul({c, carries[0].value}, u) * 0.1)}};
    };
    states.push_back(BuildLoop(c, ids.dim(0), 1, {Full(c, DType::kF32, {300}, 0)}, step)[0]);
  }
  return Build(std::move(graph).Finish(states));
}

TEST(SessionTest, LoopsOnSeparateThreadsGiveTheResultsAndFailuresOfOne) {
  const Executable model = BothWays();
  ASSERT_EQ(Internals::ProgramOf(model).functions.size(), 3);
  Session alone(model, {.threads = 1});
  for (const int threads : {2, 3, 5}) {
    Session session(model, {.threads = threads});
    for (const int64_t odd_one : {0, 70, 200, 1}) {
      std::vector<int64_t> ids(200, 7);
      ids[150] = odd_one;
      const auto expected = alone.Run({Tensor::Borrow(ids, {200})});
      const auto got = session.Run({Tensor::Borrow(ids, {200})});
      ASSERT_EQ(got.status(), expected.status());
      ASSERT_EQ(got.ok(), odd_one < 50);
      EXPECT_TRUE(!got.ok() || Agrees(Value::List(*got), Value::List(*expected), 0));
      EXPECT_EQ(Internals::PoolOf(session).bytes_in_use(), 0);
    }
    const std::vector<int64_t> many(10'000'000);
    EXPECT_EQ(session.Run({Tensor::Borrow(many, {10'000'000})}, {.deadline = DeadlineAfter(0.02)})
                  .status()
                  .code(),
              StatusCode::kDeadlineExceeded);
  }
}

TEST(SessionTest, TheSecondOfTwoThreadsIsCancelledAfterTheFirstHasFinished) {
  std::mt19937 random(0);
  Graph graph;
  ops::Composer& c = graph.composer();
  const Dim steps = ReadDim(graph.Input("steps", DType::kI64, {}));
  ops::Items states;
  for (const int64_t inner_steps : {int64_t{2}, INT64_MAX}) {
    const ops::Tensor u = graph.Weights({40, 40}, random);
    const auto squash = [&](const Dim&, const ops::Items& carries) -> ops::LoopStep {
      return {{Tanh(ops::Tensor(c, carries[0].value))}};
    };
    const auto step = [&](const Dim&, const ops::Items& carries) -> ops::LoopStep {
      return {BuildLoop(c, inner_steps, 1, {MatMul({c, carries[0].value}, u)}, squash)};
    };
    states.push_back(BuildLoop(c, steps, 1, {Full(c, DType::kF32, {40}, 1)}, step)[0]);
  }
  const Executable model = Build(std::move(graph).Finish(states));
  ASSERT_EQ(Internals::ProgramOf(model).functions.size(), 3);
  Session session(model, {.threads = 2});
  const auto end = DeadlineAfter(0.2);
  Internals::CancelWhen(session, [&](bool) { return vm::Clock::now() > end; });
  EXPECT_EQ(session.Run({MakeTensor(DType::kI64, {}, {2000})}).status().code(),
            StatusCode::kCancelled);
}

TEST(SessionTest, ABatchedLookupFailsInItsOwnIteration) {
  Session session(Rnn());
  const std::vector<int64_t> ids = {1, 2, 3, 100, 4, -101};
  EXPECT_THAT(session.Run({Tensor::Borrow(ids, {6})}),
              FailsWith(StatusCode::kInvalidArgument,
                        "the index 100, but axis 0 has size 100\n  in iteration 3 of the RNN"));
  EXPECT_TRUE(session.Run({Ids(3)}).ok());
}

TEST(SessionTest, WrongInputsAreNamed) {
  const Executable model = Rnn();
  EXPECT_EQ(model.inputs()[0].description, "int64[ids0]");
  EXPECT_EQ(model.outputs()[0].shape, std::vector<int64_t>({-1, 300}));
  Session session(model);
  const std::vector<int64_t> ids = {1, 2};
  const std::vector<float> floats = {1, 2};
  EXPECT_THAT(session.Run({}), FailsWith(StatusCode::kInvalidArgument, "takes 1 input ('ids')"));
  EXPECT_THAT(
      session.Run({Tensor::Borrow(floats, {2})}),
      FailsWith(StatusCode::kInvalidArgument, "'ids' must be int64[ids0], but is float32[2]"));
  EXPECT_THAT(session.Run({Tensor::Borrow(ids, {3})}),
              FailsWith(StatusCode::kInvalidArgument, "takes 24 bytes, but has 16"));
  EXPECT_THAT(session.Run({Value::List({})}),
              FailsWith(StatusCode::kInvalidArgument, "a list of 0 elements"));
}

TEST(SessionTest, AnEndlessLoopStopsAtItsDeadlineOrWhenCancelled) {
  Graph graph;
  const ops::Items last =
      BuildLoop(graph.composer(), INT64_MAX, 1, {graph.Input("x", DType::kI64, {})},
                [&](const Dim& i, const ops::Items& carries) -> ops::LoopStep {
                  return {{ops::Tensor(graph.composer(), carries[0].value) * 3 + i}};
                });
  Session session(Build(std::move(graph).Finish(last)));
  const Value x = MakeTensor(DType::kI64, {}, {1});
  EXPECT_THAT(session.Run({x}, {.deadline = vm::Clock::now() + std::chrono::milliseconds(5)}),
              FailsWith(StatusCode::kDeadlineExceeded, "deadline"));
  std::atomic<bool> cancelled = false;
  const std::jthread canceller([&] { cancelled = true; });
  EXPECT_THAT(session.Run({x}, {.cancelled = &cancelled}),
              FailsWith(StatusCode::kCancelled, "cancelled"));
}

class FailingSource : public allocator::Source {
 public:
  void* Acquire(size_t bytes) override {
    return countdown-- == 0 ? nullptr : allocator::GuardedPages().Acquire(bytes);
  }
  void Release(void* memory, size_t bytes) override {
    allocator::GuardedPages().Release(memory, bytes);
  }

  int64_t countdown = 0;
};

TEST(SessionTest, AnyAllocationMayFailWithoutALeak) {
  const Executable model = Rnn();
  const Value expected = Session(model).Run({Ids(9)})->front();
  int failures = 0;
  for (const bool uses_regions : {true, false}) {
    FailingSource source;
    Session session =
        Internals::NewSession(model, {.threads = 1}, {.source = &source, .recycle = false});
    if (!uses_regions) Internals::ForbidRegions(session);
    for (int64_t doomed = 0; source.countdown <= 0; ++doomed) {
      source.countdown = doomed;
      const auto outputs = session.Run({Ids(9)});
      failures += absl::IsResourceExhausted(outputs.status());
      ASSERT_TRUE(outputs.ok()
                      ? Agrees(outputs->front(), expected, 0)
                      : ::testing::AssertionResult(absl::IsResourceExhausted(outputs.status())));
      ASSERT_EQ(Internals::PoolOf(session).bytes_reserved(), 0);
    }
  }
  EXPECT_GT(failures, 15);
}

TEST(SessionTest, AMemoryLimitFailsOnlyTheRunThatNeedsMore) {
  Session session(Rnn(), {.memory_limit = 1 << 20});
  EXPECT_THAT(session.Run({Ids(5000)}),
              FailsWith(StatusCode::kResourceExhausted, "limit of 1048576 bytes"));
  EXPECT_TRUE(session.Run({Ids(50)}).ok());
}

TEST(SessionTest, ThreadsShareOneExecutableAndAgreeExactly) {
  const Executable model = Rnn();
  const Value input = Ids(40);
  const Value expected = Session(model, {.threads = 1}).Run({input})->front();
  std::vector<std::jthread> threads;
  for (int t = 0; t < 8; ++t) {
    threads.emplace_back([&, t] {
      Session session(model, {.threads = 1 + t % 3});
      for (int run = 0; run < 5; ++run)
        EXPECT_TRUE(Agrees(session.Run({input})->front(), expected, 0));
    });
  }
}

// type Tree { Leaf(float32[2]), Fork(Tree, Tree) }, and a function that adds up the leaves.
// Gives `x * gain`, where `gain` is 2 by default, and four random values.
vm::Program GainAndNoise() {
  Graph graph;
  ops::Composer& c = graph.composer();
  const ops::Tensor x = graph.Input("x", DType::kF32, {});
  const ops::Tensor gain = graph.Input("gain", DType::kF32, {});
  c.module().signature.defaults = {{1, {}, Full(c, DType::kF32, {}, 2).value()->def->attrs.data}};
  c.module().signature.weights = {"w"};
  const ops::Tensor noise = ops::RandomSource(c, std::nullopt).Uniform(DType::kF32, {4});
  return Compile(std::move(graph).Finish({x * gain, noise}));
}

Tensor Number(double value) { return MakeTensor(DType::kF32, {}, std::vector{value}); }

TEST(SessionTest, ADefaultIsOverriddenByNameForOneRun) {
  const Executable model = Load(GainAndNoise());
  ASSERT_EQ(model.inputs().size(), 1);
  ASSERT_EQ(model.defaults().size(), 1);
  Session session = GuardedSession(model);
  const auto run = [&](const std::string& name) {
    return session.Run({Number(3)}, {.overrides = {{name, Number(5)}}});
  };
  EXPECT_EQ(ElementsOf(run("gain")->front())[0], 15);
  EXPECT_EQ(ElementsOf(session.Run({Number(3)})->front())[0], 6);
  EXPECT_THAT(run("x"), FailsWith(StatusCode::kInvalidArgument, "no default 'x'"));
  EXPECT_THAT(run("w"), FailsWith(StatusCode::kInvalidArgument, "--keep-input w"));
  EXPECT_EQ(Internals::PoolOf(session).bytes_in_use(), 0);
}

TEST(SessionTest, AFailedRunDoesNotMoveTheRandomSequenceOn) {
  const Executable model = Load(GainAndNoise());
  const auto draw = [](Session& session) { return ElementsOf(session.Run({Number(3)})->back()); };
  Session steady(model, {.seed = 9});
  Session troubled(model);
  troubled.SetSeed(9);
  const std::vector<double> first = draw(steady);
  EXPECT_EQ(draw(troubled), first);
  const std::atomic<bool> cancelled = true;
  EXPECT_FALSE(troubled.Run({Number(3)}, {.cancelled = &cancelled}).ok());
  const std::vector<double> second = draw(steady);
  EXPECT_EQ(draw(troubled), second);
  EXPECT_NE(first, second);
}

TEST(SessionTest, AGraphWithAnAdtIsBuiltWithoutText) {
  Graph graph;
  ops::Composer& c = graph.composer();
  const ValueSpec tree = {.kind = ValueKind::kAdt, .adt = 0};
  c.module().signature.adts = {{"Tree", {{"Leaf", {{.axes = {{2}}}}}, {"Fork", {tree, tree}}}}};
  const int sum = AddFunction(c, "sum");
  const auto call_sum = [&](ir::Value* node) {
    return ops::Tensor(c, Call(c, sum, {{node}}, {{DType::kF32, {2}}}).values[0]);
  };

  ir::Builder::Scope* main = c.scope();
  ir::Block* body = c.module().functions[sum].body;
  c.set_scope(c.NewScope(nullptr, body));
  ir::Value* node = body->params.values.emplace_back(c.module().NewValue(ir::Type::Object()));
  const auto leaf = [&]() -> ops::Items {
    return {Unbox(c, FieldOf(c, node, 0), DType::kF32, {2})};
  };
  const auto fork = [&]() -> ops::Items {
    return {call_sum(FieldOf(c, node, 0)) + call_sum(FieldOf(c, node, 1))};
  };
  body->yields.values = {BuildIf(c, Equal(TagOf(c, node), 0), leaf, fork)[0].value};
  c.set_scope(main);
  const ops::Tensor total = call_sum(ops::AddInput(c, {"tree", tree})->value);
  Session session(Build(std::move(graph).Finish({total})));

  const Value one = Value::Node("Leaf", {MakeTensor(DType::kF32, {2}, {1, 2})});
  Value deep = one;
  for (int i = 1; i < 300'000; ++i) deep = Value::Node("Fork", {deep, one});
  EXPECT_THAT(ElementsOf(session.Run({deep})->front()), ::testing::ElementsAre(300'000, 600'000));
}

}  // namespace
}  // namespace limber::testing
