// The CUDA back end, on the double of tests/cuda/.

#include <deque>

#include "bindings/cpp/compiler/compile_file.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/loop.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"
#include "limber/together.h"
#include "support/arithmetic.h"
#include "tests/cuda/double.h"
#include "tests/cuda/handles.h"
#include "tests/harness/graph.h"

namespace limber::testing {
namespace {

using absl::StatusCode;

Executable CompileCase(const std::string& name, const CompileOptions& options = {Device::kCuda}) {
  const std::string path = absl::StrCat(::testing::TempDir(), "/", getpid(), ".vmexe");
  std::vector<std::string> warnings;
  EXPECT_EQ(CompileFile(absl::StrCat(LIMBER_SOURCE_DIR "/tests/cases/", name, "/model.onnx"), path,
                        options, {}, warnings),
            absl::OkStatus());
  Executable model = Executable::Load(path).value();
  std::remove(path.c_str());
  return model;
}

Tensor Text(int64_t batch, int64_t length) {
  return MakeTensor(DType::kI64, {batch, length},
                    [](int64_t i) { return Scalar::FromInt(DType::kI64, 2 + i * 7 % 30); });
}

// What a warm run asks of the device.
CudaDouble CallsOf(Session& session, const Value& input) {
  EXPECT_TRUE(session.Run({input}).ok());
  *cuda_double() = {};
  EXPECT_TRUE(session.Run({input}).ok());
  return *cuda_double();
}

TEST(CudaDeathTest, TheChildOfAForkIsRefused) {
  Session session(CompileCase("recurrent/lstm_op"));
  ASSERT_TRUE(session.Run({Text(1, 2)}).ok());
  EXPECT_EXIT(
      {
        std::cerr << session.Run({Text(1, 2)}).status();
        std::_Exit(0);
      },
      ::testing::ExitedWithCode(0), "child of a fork");
}

TEST(CudaTest, WithoutRegionsAStepOfACountedLstmIsOneLaunchAndNoWait) {
  for (const char* name : {"recurrent/lstm_op", "recurrent/lstm_loop"}) {
    Session session(CompileCase(name));
    Internals::ForbidRegions(session);
    const CudaDouble few = CallsOf(session, Text(1, 20));
    const CudaDouble many = CallsOf(session, Text(1, 30));
    constexpr int kMoreSteps = 2 * 10;  // It has two layers.
    EXPECT_EQ(many.launches - few.launches, kMoreSteps);
    // Each step appends its state, and now and then moves the buffer.
    EXPECT_LE(many.device_copies - few.device_copies, kMoreSteps + 2);
    EXPECT_EQ(many.gemms, few.gemms);
    EXPECT_EQ(many.uploads, 1);
    EXPECT_EQ(many.downloads, 1);
    EXPECT_EQ(many.waits, 1);
    EXPECT_EQ(many.allocations, 0);
  }
}

// An RNN over [batch, length] tokens, with weights enough to share.
Executable WideRnn() {
  std::mt19937 random(0);
  Graph graph;
  ops::Composer& c = graph.composer();
  const ops::Tensor text = graph.Input("text", DType::kI64, {-1, -1});
  const ops::Tensor rows = Take(graph.Weights({32, 93}, random), text, 0);
  const ops::Tensor w = graph.Weights({93, 93}, random);
  const auto step = [&](const Dim& t, const ops::Items& carries) -> ops::LoopStep {
    return {{Tanh(SelectAt(rows, 1, t) + MatMul({c, carries[0].value}, w) * 0.1)}};
  };
  const ops::Items last =
      BuildLoop(c, text.dim(1), 1, {Full(c, DType::kF32, {text.dim(0), 93}, 0)}, step);
  return Build(std::move(graph).Finish(last), Mode::kCuda);
}

TEST(CudaTest, AStepOfManyCallsTogetherIsOneLaunch) {
  const Executable model = WideRnn();
  std::deque<Session> sessions;
  const auto launches = [&](int64_t length) {
    std::vector<Call> calls;
    for (int s = 0; s < 5; ++s)
      calls.push_back({&sessions.emplace_back(model), {Text(1 + s % 2, length)}});
    *cuda_double() = {};
    const std::vector<CallResult> results = RunTogether(calls);
    const int64_t count = cuda_double()->launches;
    for (size_t c = 0; c < calls.size(); ++c) {
      EXPECT_TRUE(Agrees(Value::List(results[c].value()),
                         Value::List(*calls[c].session->Run(calls[c].inputs)), 1e-5));
    }
    return count;
  };
  EXPECT_EQ(launches(14) - launches(10), 4);
}

TEST(CudaTest, NoFailureOfTheDriverGoesUnheardByCallsThatRunTogether) {
  const Executable model = WideRnn();
  Session sessions[] = {Session(model), Session(model)};
  const std::vector<Call> calls = {{&sessions[0], {Text(1, 2)}}, {&sessions[1], {Text(1, 3)}}};
  const std::vector<CallResult> expected = RunTogether(calls);
  int64_t& countdown = cuda_double()->calls_until_failure;
  int failures = 0;
  for (int64_t doomed = 0; std::exchange(countdown, doomed) < 0; ++doomed) {
    const std::vector<CallResult> results = RunTogether(calls);
    for (size_t c = 0; c < calls.size(); ++c) {
      failures += !results[c].ok();
      EXPECT_TRUE(!results[c].ok() ||
                  Agrees(Value::List(*results[c]), Value::List(*expected[c]), 1e-5));
    }
  }
  countdown = -1;
  EXPECT_GT(failures, 20);
}

TEST(CudaTest, WithoutRegionsAGreedyDecoderWaitsOnceAStep) {
  Session session(CompileCase("recurrent/seq2seq_greedy"));
  Internals::ForbidRegions(session);
  for (const Value input : {Text(1, 3), Text(1, 17)}) {
    const int64_t steps = session.Run({input})->front().tensor()->shape()[0];
    const CudaDouble calls = CallsOf(session, input);
    constexpr int kOutputs = 2;
    EXPECT_GT(steps, 1);
    EXPECT_EQ(calls.waits, steps + kOutputs);
    EXPECT_EQ(calls.downloads, steps + kOutputs);
    EXPECT_EQ(calls.uploads, 1);
  }
}

int64_t HostCalls(const CudaDouble& calls) {
  return calls.launches + calls.gemms + calls.uploads + calls.downloads + calls.device_copies +
         calls.waits;
}

// A chain, which is the worst tree: each node has a level to itself.
std::vector<Value> Chain(int64_t nodes) {
  const auto children = [&](int64_t back) {
    return MakeTensor(DType::kI64, {nodes}, [=](int64_t n) {
      return Scalar::FromInt(DType::kI64, n < 2 ? -1 : n - back);
    });
  };
  return {MakeTensor(DType::kI64, {nodes},
                     [](int64_t n) { return Scalar::FromInt(DType::kI64, n % 30); }),
          children(1), children(2)};
}

struct Workload {
  const char* name;
  std::vector<Value> (*inputs)(int64_t steps);
};

template <int kRows>
std::vector<Value> TextOf(int64_t steps) {
  return {Text(kRows, steps)};
}

std::vector<Value> Frames(int64_t steps) {
  std::mt19937 random(0);
  return {RandomFloats({steps, 10}, random)};
}

constexpr Workload kWorkloads[] = {
    {"recurrent/lstm_op", TextOf<1>},        {"recurrent/lstm_op", TextOf<32>},
    {"recurrent/lstm_loop", TextOf<1>},      {"recurrent/lstm_loop", TextOf<32>},
    {"recurrent/bilstm_tagger", TextOf<1>},  {"recurrent/bilstm_tagger", TextOf<32>},
    {"recurrent/stacked_lnlstm", TextOf<1>}, {"recurrent/stacked_lnlstm", TextOf<32>},
    {"recurrent/seq2seq_greedy", TextOf<1>}, {"recurrent/seq2seq_beam", TextOf<1>},
    {"recurrent/rnnt_greedy", Frames},       {"recurrent/tree_lstm", Chain},
    {"models/gpt_generate", TextOf<1>}};

using CudaRegionTest = ::testing::TestWithParam<Workload>;

TEST_P(CudaRegionTest, MoreStepsAskAlmostNothingMoreOfTheHost) {
  constexpr int64_t kFew = 10;
  Session session(CompileCase(GetParam().name));
  const auto calls_for = [&](int64_t steps) {
    const std::vector<Value> inputs = GetParam().inputs(steps);
    *cuda_double() = {};
    EXPECT_EQ(session.Run(inputs).status(), absl::OkStatus());
    EXPECT_GT(cuda_double()->cooperative_launches, 0);
    return HostCalls(*cuda_double());
  };
  calls_for(10 * kFew);  // The regions learn how much memory they need.
  const int64_t few = calls_for(kFew);
  const double per_step = static_cast<double>(calls_for(10 * kFew) - few) / (9 * kFew);
  std::cout << GetParam().name << ": " << few << " calls, and " << per_step
            << " for each further step\n";
  EXPECT_LT(per_step, 0.05);
}

INSTANTIATE_TEST_SUITE_P(Workloads, CudaRegionTest, ::testing::ValuesIn(kWorkloads));

TEST(CudaTest, AStepOfAnLstmHasOneBarrierForBothDirections) {
  for (const char* name : {"recurrent/lstm_op", "recurrent/bilstm_tagger"}) {
    Session session(CompileCase(name));
    const int64_t few = CallsOf(session, Text(3, 10)).grid_barriers;
    constexpr int kMoreSteps = 2 * 10;  // Each has two layers.
    EXPECT_EQ(CallsOf(session, Text(3, 20)).grid_barriers - few, kMoreSteps) << name;
  }
}

TEST(CudaDeathTest, TheDoubleCatchesEachFaultOfABarrier) {
  const auto run_with = [](CudaDouble::Fault fault) {
    Session session(CompileCase("recurrent/lstm_op"));
    cuda_double()->fault = fault;
    session.Run({Text(1, 9)}).IgnoreError();
  };
  EXPECT_DEATH(run_with(CudaDouble::Fault::kNoWaiting), "a race between blocks");
  EXPECT_DEATH(run_with(CudaDouble::Fault::kAbsentThread),
               "a barrier that not every thread reaches");
  EXPECT_DEATH(run_with(CudaDouble::Fault::kAbsentBlock), "a barrier that not every block reaches");
}

TEST(CudaTest, AGridThatCannotBeResidentIsRefusedAndTheLoopRunsAsLaunches) {
  Session session(CompileCase("recurrent/lstm_op"));
  const Value expected = Value::List(session.Run({Text(2, 40)}).value());
  *cuda_double() = {.fault = CudaDouble::Fault::kBusyDevice};
  EXPECT_TRUE(Agrees(Value::List(session.Run({Text(2, 40)}).value()), expected, 1e-6));
  const CudaDouble calls = std::exchange(*cuda_double(), {});
  EXPECT_EQ(calls.cooperative_launches, 0);
  EXPECT_THAT(calls.refused_launches, ::testing::AllOf(::testing::Gt(0), ::testing::Lt(16)));
}

// h = tanh(h @ w), `n` times.
ir::Module Recurrence(int64_t width) {
  Graph graph;
  std::mt19937 random(0);
  const ops::Tensor x = graph.Input("x", DType::kF32, {-1, width});
  const ops::Tensor weights = graph.Weights({width, width}, random) * 0.2;
  const Dim steps = ReadDim(graph.Input("n", DType::kI64, {}));
  const ops::Items last =
      BuildLoop(graph.composer(), steps, 1, {x}, [&](const Dim&, const ops::Items& carries) {
        return ops::LoopStep{{Tanh(MatMul(x.With(carries[0].value), weights)) + x}};
      });
  return std::move(graph).Finish(last);
}

// The weights are kept in shared memory, or too large for it, or not whole vectors. The rows are
// one, part of a tile, several tiles, or so many that the loop leaves for cuBLAS.
TEST(CudaTest, AProductInARegionAgreesWithTheReferenceUnderEverySchedule) {
  std::mt19937 random(0);
  for (const int64_t width : {132, 256, 35}) {
    Session device = GuardedSession(Build(Recurrence(width), Mode::kCuda));
    Session reference(Build(Recurrence(width)));
    for (const int64_t rows : {1, 3, 19, 130}) {
      const Value inputs[] = {RandomFloats({rows, width}, random),
                              MakeTensor(DType::kI64, {}, {3})};
      EXPECT_TRUE(Agrees(Value::List(device.Run(inputs).value()),
                         Value::List(*reference.Run(inputs)), 1e-5));
    }
  }
}

TEST(CudaTest, ADeadlineEndsAnEndlessRegion) {
  Session session(Build(Recurrence(4), Mode::kCuda));
  std::mt19937 random(0);
  *cuda_double() = {};
  EXPECT_THAT(session.Run({RandomFloats({1, 4}, random), MakeTensor(DType::kI64, {}, {1e15})},
                          {.deadline = vm::Clock::now() + std::chrono::milliseconds(300)}),
              FailsWith(StatusCode::kDeadlineExceeded, "deadline"));
  EXPECT_GT(cuda_double()->cooperative_launches, 0);
}

TEST(CudaTest, ShapesThatHaveComeBeforeReplayAsAGraphWithTheNewValues) {
  const Executable model = CompileCase("models/bert_gru");
  Session session(model);
  for (int run = 0; run < 4; ++run) {
    const Value text = MakeTensor(DType::kI64, {2, 5},
                                  [&](int64_t i) { return Scalar::FromInt(DType::kI64, i + run); });
    const Value expected = Value::List(Session(model).Run({text}).value());
    *cuda_double() = {};
    EXPECT_TRUE(Agrees(Value::List(session.Run({text}).value()), expected, 0));
    if (run != 1) EXPECT_EQ(cuda_double()->graph_launches > 0, run > 1);
  }
}

TEST(CudaTest, TheGatesOfACellAreOneCallOfCublas) {
  Session session(CompileCase("recurrent/lstm_op"));
  Internals::ForbidRegions(session);
  constexpr int kLayers = 2;
  EXPECT_EQ(CallsOf(session, Text(12, 3)).gemms - CallsOf(session, Text(12, 2)).gemms, kLayers);
}

TEST(CudaTest, ManyRowsGoToCublasInTrueFloat32UnlessAsked) {
  Session exact(CompileCase("recurrent/lstm_op"));
  EXPECT_EQ(CallsOf(exact, Text(1, 2)).gemms, 0);
  EXPECT_GT(CallsOf(exact, Text(12, 2)).gemms, 0);
  EXPECT_EQ(cuda_double()->tf32_gemms, 0);
  Session rounded(CompileCase("recurrent/lstm_op", {.target = Device::kCuda, .allow_tf32 = true}));
  EXPECT_GT(CallsOf(rounded, Text(12, 2)).tf32_gemms, 0);
}

// Rows long enough for a whole block, more of them than one grid holds, and none.
TEST(CudaTest, ReductionsAgreeWithTheReferenceUnderEveryMapping) {
  const auto program = [] {
    Graph graph;
    const ops::Tensor x = graph.Input("x", DType::kF32, {-1, -1});
    const auto [values, indices] = TopK(x, Min(x.dim(1), 3), 1, true);
    return std::move(graph).Finish({Softmax(x, {1}), Sum(x, {0}), Sum(x, {1}), Sum(x, {0, 1}),
                                    values, indices, MatMul(Sum(x, {0}), Transposed(x)) * 0.01});
  };
  Session device = GuardedSession(Build(program(), Mode::kCuda));
  Session reference(Build(program(), Mode::kPlainReference));
  std::mt19937 random(0);
  for (const std::vector<int64_t>& shape :
       {std::vector<int64_t>{3, 2500}, {700, 5}, {0, 4}, {4, 0}}) {
    const Value x = RandomFloats(shape, random);
    EXPECT_TRUE(
        Agrees(Value::List(device.Run({x}).value()), Value::List(*reference.Run({x})), 1e-5));
  }
}

Executable Doubling(Mode mode) {
  Graph graph;
  const ops::Tensor x = graph.Input("x", DType::kF32, {-1});
  return Build(std::move(graph).Finish({x * 2}), mode);
}

TEST(CudaTest, TensorsLargerThanTheStagingBufferAndTheGridPassThrough) {
  std::vector<float> x(17'000'000);
  for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i % 1021);
  const Value y = Session(Doubling(Mode::kCuda)).Run({Tensor::Borrow(x, {std::ssize(x)})})->front();
  EXPECT_TRUE(std::ranges::equal(y.tensor()->elements<float>(), x,
                                 [](float a, float b) { return a == 2 * b; }));
}

TEST(CudaTest, TensorsStayOnTheDeviceBetweenRuns) {
  Session session(Doubling(Mode::kCuda));
  const Value x = MakeTensor(DType::kF32, {2}, {1, 2});
  *cuda_double() = {};
  const Value y = session.Run({x}, {.output_device = Device::kCuda})->front();
  EXPECT_EQ(y.tensor()->device(), Device::kCuda);
  EXPECT_THAT(ElementsOf(Session(Doubling(Mode::kCuda)).Run({y})->front()),
              ::testing::ElementsAre(4, 8));
  EXPECT_EQ(cuda_double()->downloads, 1);
  EXPECT_THAT(Session(Doubling(Mode::kOptimizedJit)).Run({y}),
              FailsWith(StatusCode::kInvalidArgument, "'x' is on a GPU"));
}

TEST(CudaTest, ARunFollowsTheWorkOnTheCallersStream) {
  Session session(Doubling(Mode::kCuda));
  const Value x = MakeTensor(DType::kF32, {2}, {1, 2});
  *cuda_double() = {};
  int64_t launches_before = -1;
  kernels::cuda::OpaqueStream stream = {{[&] { launches_before = cuda_double()->launches; }}};
  EXPECT_THAT(ElementsOf(session.Run({x}, {.cuda_stream = &stream})->front()),
              ::testing::ElementsAre(2, 4));
  EXPECT_EQ(launches_before, 0);
  EXPECT_THAT(Session(Doubling(Mode::kOptimizedJit)).Run({x}, {.cuda_stream = &stream}),
              FailsWith(StatusCode::kInvalidArgument, "compiled for the CPU"));
}

TEST(CudaTest, DeviceMemoryCountsTowardsTheLimit) {
  Session session(Doubling(Mode::kCuda), {.memory_limit = 1 << 20});
  const std::vector<float> x(1 << 18);
  EXPECT_THAT(session.Run({Tensor::Borrow(x, {1 << 18})}),
              FailsWith(StatusCode::kResourceExhausted, "limit of 1048576 bytes"));
  EXPECT_TRUE(session.Run({MakeTensor(DType::kF32, {1}, {1})}).ok());
}

TEST(CudaTest, AnyCallOfTheDriverMayFailWithoutALeak) {
  const Executable model = CompileCase("recurrent/seq2seq_greedy");
  const Value input = Text(1, 9);
  const Value expected = Value::List(*Session(model).Run({input}));
  const int64_t held = cuda_double()->live_allocations;
  int64_t& countdown = cuda_double()->calls_until_failure;
  int failures = 0;
  for (int64_t doomed = 0;; doomed += 1 + doomed / 40) {
    ASSERT_EQ(cuda_double()->live_allocations, held);
    Session session(model);
    countdown = doomed;
    const auto outputs = session.Run({input});
    if (std::exchange(countdown, -1) >= 0) break;
    ++failures;
    ASSERT_THAT(outputs, FailsWith(StatusCode::kUnavailable, "failed in cu"));
    ASSERT_EQ(Internals::PoolOf(session).bytes_in_use(), 0);
    ASSERT_TRUE(Agrees(Value::List(session.Run({input}).value()), expected, 0));
  }
  EXPECT_GT(failures, 40);
}

}  // namespace
}  // namespace limber::testing
