#include "absl/strings/match.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/loop.h"
#include "tests/harness/graph.h"
#include "tests/harness/random_program.h"
#include "vm/regions/find.h"

namespace limber::testing {
namespace {

using Results = absl::StatusOr<std::vector<Value>>;

Session Interpreting(const Executable& model) {
  Session session = GuardedSession(model);
  Internals::ForbidRegions(session);
  return session;
}

// Regions call the interpreter's kernels, so even the last bits and the messages are the same.
TEST(RegionTest, ALoopDoesExactlyWhatItsBytecodeDoes) {
  for (uint32_t seed = 0; seed < 24; ++seed) {
    const Executable model = Build(seed % 4 == 0 ? RandomProgram(seed) : RandomLoopProgram(seed));
    Session interpreted = Interpreting(model);
    Session native = seed % 2 == 0 ? GuardedSession(model) : Session(model);
    for (uint32_t trial = 0; trial < 8; ++trial) {
      SCOPED_TRACE(absl::StrCat("seed ", seed, ", inputs ", trial));
      const Results expected = interpreted.Run(RandomInputs(8 * seed + trial));
      const Results got = native.Run(RandomInputs(8 * seed + trial));
      ASSERT_EQ(got.status(), expected.status());
      if (got.ok()) ASSERT_TRUE(Agrees(Value::List(*got), Value::List(*expected), 0));
    }
  }
}

// The passes reorder and split these loops.
TEST(RegionTest, AFailureNamesTheIterationThatTheModelWasIn) {
  const auto iteration = [](const absl::Status& status) {
    const absl::string_view text = status.message();
    return std::string(text.substr(std::min(text.find("in iteration"), text.size())));
  };
  std::set<std::string> seen;
  for (uint32_t seed = 100; seed < 140; ++seed) {
    Session plain(Build(RandomLoopProgram(seed), Mode::kPlainReference));
    Session optimized(Load(Compile(RandomLoopProgram(seed)), Mode::kPlainReference));
    for (uint32_t trial = 0; trial < 8; ++trial) {
      const std::string expected = iteration(plain.Run(RandomInputs(8 * seed + trial)).status());
      const std::string got = iteration(optimized.Run(RandomInputs(8 * seed + trial)).status());
      // A check that is the same in every iteration is made before the loop.
      if (!got.empty() || !absl::StartsWith(expected, "in iteration 0"))
        EXPECT_EQ(got, expected) << seed;
      seen.insert(got);
    }
  }
  EXPECT_GT(seen.size(), 4);
}

TEST(RegionTest, TemporariesShareTheirSlots) {
  Graph graph;
  std::mt19937 random(0);
  const ops::Tensor x = graph.Input("x", DType::kF32, {8});
  const ops::Tensor weights = graph.Weights({8, 8}, random);
  const Dim steps = ReadDim(graph.Input("n", DType::kI64, {}));
  const ops::Items last =
      BuildLoop(graph.composer(), steps, 1, {x}, [&](const Dim&, const ops::Items& carries) {
        ops::Tensor h = x.With(carries[0].value);
        for (int layer = 0; layer < 6; ++layer) h = Tanh(MatMul(h, weights));
        return ops::LoopStep{{h}};
      });
  const vm::Program program = Compile(std::move(graph).Finish(last));
  const std::vector<vm::LoopRegion> regions = vm::FindRegions(program);
  ASSERT_EQ(regions.size(), 1);
  // Five temporaries take turns in two slots, and the carry is dead by the time its successor is
  // made.
  EXPECT_EQ(regions[0].region.num_slots, 3);
}

// One word of a loop is changed at a time.
TEST(RegionTest, AMalformedLoopStaysInItsMemoryAndFreesIt) {
  std::mt19937 random(0);
  int ran = 0;
  for (uint32_t seed = 0; seed < 6; ++seed) {
    const vm::Program original = Compile(RandomLoopProgram(seed));
    for (const vm::LoopRegion& loop : vm::FindRegions(original)) {
      for (int trial = 0; trial < 12; ++trial) {
        vm::Program program = original;
        std::vector<vm::Word>& code = program.functions[loop.function].code;
        const auto anywhere = [&] { return loop.begin + random() % (loop.end - loop.begin); };
        const vm::Word word = code[anywhere()];
        code[anywhere()] = word;
        if (!vm::Verify(program).ok()) continue;
        Session session = GuardedSession(Load(std::move(program)));
        const auto deadline = vm::Clock::now() + std::chrono::milliseconds(100);
        session.Run(RandomInputs(seed), {.deadline = deadline}).IgnoreError();
        session.ResetState();
        ASSERT_EQ(Internals::PoolOf(session).bytes_in_use(), 0);
        ++ran;
      }
    }
  }
  EXPECT_GT(ran, 20);
}

}  // namespace

}  // namespace limber::testing
