#include "limber/together.h"

#include <deque>
#include <thread>

#include "compiler/ops/branch.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/loop.h"
#include "compiler/ops/random.h"
#include "compiler/ops/shape.h"
#include "compiler/states.h"
#include "tests/harness/graph.h"
#include "vm/scheduler.h"

namespace limber::testing {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;

constexpr int64_t kWords = 50;

// A decoder over `ids`, with a state and a random draw, whose products are wide enough to share.
// Each id picks its step's weights and whether it has a second product. One past the words fails.
ir::Module Decoder(uint32_t seed) {
  std::mt19937 random(seed);
  const auto width = static_cast<int64_t>(96 + random() % 70);
  Graph graph;
  ops::Composer& c = graph.composer();
  const ops::Tensor ids = graph.Input("ids", DType::kI64, {-1});
  const ops::Tensor first = graph.Input("h", DType::kF32, {seed % 2 == 0 ? 1 : -1, width});
  const ops::Tensor table = graph.Weights({kWords, width}, random);
  const ops::Tensor cell = graph.Weights({width, width}, random);
  const ops::Tensor gate = graph.Weights({width, width}, random);
  const ops::Tensor experts = graph.Weights({2, width, width}, random);
  const ops::Tensor head =
      graph.Weights({width, 90 + static_cast<int64_t>(random() % 400)}, random);
  c.Enter({.subject = "the decoder"});
  const auto step = [&](const Dim& t, const ops::Items& carries) -> ops::LoopStep {
    const ops::Tensor h(c, carries[0].value);
    const ops::Tensor id = SelectAt(ids, 0, t);
    const ops::Tensor mixed =
        Tanh(Take(table, id, 0) + MatMul(h, cell) * 0.1) * Sigmoid(MatMul(h, gate));
    const Dim word = ReadDim(id);
    return {BuildIf(
        c, Equal(FloorMod(word, 3), 0),
        [&]() -> ops::Items {
          return {Tanh(MatMul(mixed, SelectAt(experts, 0, FloorMod(word, 2))) * 0.1)};
        },
        [&]() -> ops::Items { return {mixed}; })};
  };
  const ops::Tensor last(c, BuildLoop(c, ids.dim(0), 1, {first}, step)[0].value);
  const ops::Tensor noise = ops::RandomSource(c, std::nullopt).Uniform(DType::kF32, {2});
  ir::Module module = std::move(graph).Finish({MatMul(last, head), noise, last});
  LIMBER_CHECK(TieStates({{"h", "2"}}, {}, module).ok());
  return module;
}

Tensor Ids(std::mt19937& random, int64_t length, int64_t end = kWords) {
  return MakeTensor(DType::kI64, {length}, [&](int64_t) {
    return Scalar::FromInt(DType::kI64, static_cast<int64_t>(random() % end));
  });
}

void ExpectSame(const CallResult& got, const CallResult& expected) {
  ASSERT_EQ(got.status(), expected.status());
  if (got.ok()) EXPECT_TRUE(Agrees(Value::List(*got), Value::List(*expected), 1e-4));
}

// Each stream gets a few calls. Gives how many of them failed.
int CompareWithOneAtATime(const Executable& model, uint32_t seed, int num_streams) {
  std::mt19937 random(seed);
  std::deque<Session> together;
  std::deque<Session> alone;
  for (uint64_t s = 0; std::cmp_less(s, num_streams); ++s) {
    const std::vector<int64_t>& shape = *model.states()[0].shape;
    const int64_t rows = shape[0] == 1 ? 1 : static_cast<int64_t>(random() % (s % 4 == 0 ? 30 : 5));
    const Value state = RandomFloats({rows, shape[1]}, random);
    together.push_back(s % 2 == 0 ? GuardedSession(model) : Session(model));
    for (Session* session : {&together.back(), &alone.emplace_back(model)}) {
      session->SetSeed(s);
      EXPECT_TRUE(session->SetState({state}).ok());
    }
  }
  std::vector<Call> calls;
  std::vector<CallResult> expected;
  for (int c = 0; c < 2 * num_streams; ++c) {
    const size_t s = random() % num_streams;
    calls.push_back({&together[s], {Ids(random, static_cast<int64_t>(random() % 12), kWords + 2)}});
    expected.push_back(alone[s].Run(calls.back().inputs));
  }
  const std::vector<CallResult> got = RunTogether(
      calls, {.together = num_streams * 2 / 3, .threads = 1 + static_cast<int>(seed % 3)});
  for (size_t c = 0; c < calls.size(); ++c) ExpectSame(got[c], expected[c]);
  for (int s = 0; s < num_streams; ++s) ExpectSame(together[s].GetState(), alone[s].GetState());
  return static_cast<int>(std::ranges::count(got, false, &CallResult::ok));
}

TEST(TogetherTest, CallsGiveTheValuesFailuresAndStatesThatTheyDoAlone) {
  uint32_t seed = 0;
  int failures = 0;
  for (const DType weights : {DType::kF32, DType::kF32, DType::kF16, DType::kBF16}) {
    const Executable model = Load(Compile(Decoder(seed), Mode::kOptimizedJit, weights));
    // The most have more rows between them than one band takes.
    for (const int streams : {3, 11, 200})
      failures += CompareWithOneAtATime(model, seed++, streams);
  }
  EXPECT_GT(failures, 100);
}

TEST(TogetherTest, BadCallsAndOptionsAreRefusedByName) {
  const Executable model = Build(Decoder(0));
  Session session(model);
  std::mt19937 random(0);
  const std::vector<Call> calls = {{}, {&session}, {&session, {Ids(random, 3)}}};
  const std::vector<CallResult> results = RunTogether(calls);
  EXPECT_THAT(results[0], FailsWith(StatusCode::kInvalidArgument, "no session"));
  EXPECT_THAT(results[1], FailsWith(StatusCode::kInvalidArgument, "takes 1 input"));
  EXPECT_TRUE(results[2].ok());
  EXPECT_THAT(RunTogether(calls, {.together = 0})[2],
              FailsWith(StatusCode::kInvalidArgument, "not 0"));
  EXPECT_THAT(Batcher({}, 0).Submit(calls[2]), FailsWith(StatusCode::kInvalidArgument, "capacity"));
}

// Loops as often as it is told, with no product to wait at.
Executable Busywork() {
  Graph graph;
  ops::Composer& c = graph.composer();
  const ops::Tensor times = graph.Input("times", DType::kI64, {});
  const auto step = [&](const Dim&, const ops::Items& carries) -> ops::LoopStep {
    return {{Tanh(ops::Tensor(c, carries[0].value) + 1)}};
  };
  const ops::Items last = BuildLoop(c, ReadDim(times), 1, {Full(c, DType::kF32, {4}, 0)}, step);
  return Build(std::move(graph).Finish(last));
}

TEST(BatcherTest, AnEndlessCallHoldsUpNoOtherUntilItIsCancelled) {
  Session endless(Busywork());
  Session decoder(Build(Decoder(0)));
  const std::vector<int64_t> for_ever = {INT64_MAX};
  std::atomic<bool> cancelled = false;
  std::mt19937 random(0);
  const Call hog = {&endless, {Tensor::Borrow(for_ever, {})}, {.cancelled = &cancelled}};

  Batcher batcher({}, /*capacity=*/2);
  std::future<CallResult> running = batcher.Submit(hog).value();
  EXPECT_TRUE(batcher.Submit({&decoder, {Ids(random, 40)}})->get().ok());
  Call late = hog;
  late.options.deadline = DeadlineAfter(0.01);
  EXPECT_THAT(batcher.Submit(late)->get(),
              FailsWith(StatusCode::kDeadlineExceeded, "did not start"));
  std::future<CallResult> waiting = batcher.Submit(hog).value();
  EXPECT_THAT(batcher.Submit({&decoder}), FailsWith(StatusCode::kResourceExhausted, "full"));
  cancelled = true;
  for (std::future<CallResult>* future : {&running, &waiting})
    EXPECT_THAT(future->get(), FailsWith(StatusCode::kCancelled, "cancelled"));
}

// A session that sees only the calls that succeeded must stay in step with the one that saw all.
TEST(BatcherTest, ThreadsSubmitCallsThatFailTimeOutAndAreCancelledAtRandom) {
  const Executable model = Build(Decoder(2));
  Batcher batcher({.together = 6, .threads = 2});
  std::atomic<uint32_t> endings = 0;  // A bit for each status code.
  const auto serve_streams = [&](uint64_t seed) {
    std::mt19937 random(seed);
    Session sessions[] = {Session(model, {.seed = seed}), Session(model, {.seed = seed})};
    Session shadows[] = {Session(model, {.seed = seed}), Session(model, {.seed = seed})};
    for (int round = 0; round < 15; ++round) {
      std::atomic<bool> cancelled[4] = {};
      std::vector<Call> calls;
      std::vector<std::future<CallResult>> futures;
      for (int c = 0; c < 4; ++c) {
        Call& call = calls.emplace_back(
            Call{&sessions[c % 2], {Ids(random, 30, kWords + (random() % 3 == 0))}});
        call.options.cancelled = &cancelled[c];
        if (random() % 4 == 0)
          call.options.deadline = DeadlineAfter(1e-4 * static_cast<double>(random() % 8));
        futures.push_back(batcher.Submit(call).value());
      }
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 3 * 150));
      cancelled[random() % 4] = true;
      for (int c = 0; c < 4; ++c) {
        const CallResult got = futures[c].get();
        endings |= 1U << got.status().raw_code();
        if (absl::IsCancelled(got.status()) || absl::IsDeadlineExceeded(got.status())) continue;
        ExpectSame(got, shadows[c % 2].Run(calls[c].inputs));
      }
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int t = 0; t < 6; ++t) threads.emplace_back(serve_streams, t);
  }
  for (const StatusCode code : {StatusCode::kOk, StatusCode::kCancelled,
                                StatusCode::kInvalidArgument, StatusCode::kDeadlineExceeded})
    EXPECT_TRUE(endings >> static_cast<int>(code) & 1) << code;
}

// Products that do nothing but note how many calls each served.
class SchedulerTest : public ::testing::Test, private kernels::LoadedKernel {
 protected:
  // A task that multiplies by the weights of each letter in turn.
  void Add(const std::string& letters) {
    const auto body = [this, letters] {
      for (const char letter : letters) {
        char* const weights = &weights_[letter - 'a'];
        const kernels::Launch launch = {&weights, nullptr, nullptr, nullptr, nullptr, false};
        scheduler_->Run(kernel_, *this, launch);
      }
    };
    ASSERT_TRUE(scheduler_->Add(body).ok());
  }

  std::vector<std::string> Finish() {
    while (scheduler_->size() > 0) scheduler_->Turn();
    return std::exchange(served_, {});
  }

  mutable std::vector<std::string> served_;
  std::optional<vm::Scheduler> scheduler_{std::in_place, 1, vm::Scheduler::Aim::kThroughput};

 private:
  kernels::Outcome Run(const kernels::Launch&) const override { LIMBER_UNREACHABLE(); }
  int64_t RowsToShare(const kernels::Launch&) const override { return 1; }
  void RunTogether(absl::Span<kernels::Share> shares) const override {
    served_.emplace_back(shares.size(),
                         static_cast<char>('a' + (shares[0].launch->buffers[0] - weights_)));
  }

  const kernels::Kernel kernel_ = [] {
    kernels::Kernel kernel;
    kernel.products.emplace_back();
    return kernel;
  }();
  char weights_[26] = {};
};

TEST_F(SchedulerTest, ACrowdPicksUpThoseThatStandElsewhereInItsLoop) {
  for (const char* letters : {"cabc", "abcabc", "abcab", "bcabc"}) Add(letters);
  EXPECT_THAT(Finish(), ElementsAre("aa", "bbb", "cccc", "aaaa", "bbbb", "ccc"));
}

// Gives the most tasks that had started at once. Each is heavy, and ends when `is_done` says so.
int RunHeavyTasks(vm::Scheduler::Aim aim, absl::FunctionRef<bool(int started)> is_done) {
  vm::Scheduler scheduler(1, aim);
  int started = 0;
  int ended = 0;
  int most = 0;
  for (int t = 0; t < 9; ++t) {
    const auto body = [&] {
      most = std::max(most, ++started - ended);
      while (scheduler.OfferTurn({.own = 1 << 30}) || !is_done(started)) {
      }
      ++ended;
    };
    EXPECT_TRUE(scheduler.Add(body).ok());
  }
  while (scheduler.size() > 0) scheduler.Turn();
  return most;
}

TEST(BenchTest, OnlyAFewHeavyTasksStartUnlessTheyTakeTurns) {
  // Each goes on for many turns after the sixth has started.
  std::optional<vm::Clock::time_point> end;
  const auto some_time_after_six = [&](int started) {
    if (started >= 6 && !end) end = DeadlineAfter(0.1);
    return end && vm::Clock::now() > *end;
  };
  EXPECT_EQ(RunHeavyTasks(vm::Scheduler::Aim::kThroughput, some_time_after_six), 6);
  EXPECT_EQ(RunHeavyTasks(vm::Scheduler::Aim::kFairness, [](int started) { return started == 9; }),
            9);
}

TEST_F(SchedulerTest, ALoneCallIsNotStarvedByACrowd) {
  using Aim = vm::Scheduler::Aim;
  for (const auto& [aim, products] : {std::pair(Aim::kThroughput, 100), {Aim::kFairness, 6}}) {
    scheduler_.emplace(1, aim);
    Add("bb");
    for (int member = 0; member < 2; ++member) Add(std::string(500, 'a'));
    const std::vector<std::string> served = Finish();
    EXPECT_EQ(std::count(served.begin(), served.begin() + products, "b"), 2);
  }
}

TEST_F(SchedulerTest, AnEndlessRowOfCallsWithoutProductsStarvesNone) {
  Add("abc");
  for (int turn = 0; turn < 20; ++turn) {
    Add("");
    scheduler_->Turn();
  }
  EXPECT_THAT(served_, ElementsAre("a", "b", "c"));
  Finish();
}

}  // namespace

}  // namespace limber::testing
