// Compares the optimised JIT with the unoptimised reference, in failures as well as in values,
// and calls that run together with those that run alone.
// LIMBER_RANDOM_PROGRAMS sets how many programs run, and LIMBER_RANDOM_SEED the first seed.
// LIMBER_RANDOM_DUMP names a pass, after which the first program is printed.

#include "tests/harness/random_program.h"

#include <cstdlib>
#include <set>

#include "compiler/pipeline.h"
#include "ir/analysis.h"
#include "ir/parser.h"
#include "ir/printer.h"
#include "limber/together.h"
#include "tests/harness/graph.h"

namespace limber::testing {
namespace {

constexpr int kShards = 4;
constexpr int kInputsForEachProgram = 5;

uint32_t Setting(const char* name, uint32_t fallback) {
  const char* text = std::getenv(name);
  return text ? std::strtoul(text, nullptr, 10) : fallback;
}

struct Tally {
  int successes = 0;
  int loops = 0;
  int loops_in_regions = 0;
};

void CountLoops(const vm::Program& program, Tally& tally) {
  for (const vm::Function& function : program.functions) {
    for (size_t at = 0; at < function.code.size(); at = vm::Decode(function.code, at)->end)
      tally.loops += static_cast<vm::Opcode>(function.code[at]) == vm::Opcode::kLoop;
  }
  for (const vm::LoopRegion& loop : vm::FindRegions(program)) {
    for (const kernels::Step& step : loop.region.steps)
      tally.loops_in_regions += step.kind == kernels::Step::Kind::kLoop;
  }
}

using Generator = ir::Module (*)(uint32_t seed);

// Sessions that start alike run a list of inputs each, all together and then one at a time.
void CompareTogether(const Executable& model, uint32_t seed) {
  constexpr int kStreams = 3;
  std::vector<Session> sessions;
  for (int s = 0; s < 2 * kStreams; ++s)
    ASSERT_TRUE(sessions.emplace_back(model).SetState(RandomState(seed + s % kStreams)).ok());
  std::vector<Call> calls;
  for (uint32_t trial = 0; trial < kInputsForEachProgram; ++trial)
    calls.push_back(
        {&sessions[trial % kStreams], RandomInputs(seed * kInputsForEachProgram + trial)});
  const std::vector<CallResult> results = RunTogether(calls);
  for (int trial = 0; trial < kInputsForEachProgram; ++trial) {
    SCOPED_TRACE(absl::StrCat("seed ", seed, ", inputs ", trial, " together"));
    const CallResult alone = sessions[kStreams + trial % kStreams].Run(calls[trial].inputs);
    ASSERT_EQ(results[trial].status(), alone.status());
    if (alone.ok()) ASSERT_TRUE(Agrees(Value::List(*results[trial]), Value::List(*alone), 2e-4));
  }
}

void Compare(Generator generate, uint32_t seed, Mode mode, Tally& tally) {
  Session reference = GuardedSession(Build(generate(seed), Mode::kPlainReference));
  const Executable model =
      Load(Compile(generate(seed), mode, seed % 5 == 0 ? DType::kF16 : DType::kF32), mode);
  CountLoops(Internals::ProgramOf(model), tally);
  // Guarded device memory is waited for as it is freed, which would hide a missing wait.
  Session optimized = mode == Mode::kCuda && seed % 2 == 0
                          ? Session(model)
                          : GuardedSession(model, 1 + static_cast<int>(seed % 3));
  for (Session* session : {&reference, &optimized})
    ASSERT_TRUE(session->SetState(RandomState(seed)).ok());
  for (uint32_t trial = 0; trial < kInputsForEachProgram; ++trial) {
    SCOPED_TRACE(absl::StrCat("seed ", seed, ", inputs ", trial));
    const std::vector<Value> inputs = RandomInputs(seed * kInputsForEachProgram + trial);
    const auto expected = reference.Run(inputs);
    const auto got = optimized.Run(inputs);
    ASSERT_TRUE(expected.ok() || absl::IsInvalidArgument(expected.status())) << expected.status();
    ASSERT_EQ(got.status().code(), expected.status().code())
        << got.status() << " against " << expected.status();
    if (!expected.ok()) continue;
    ASSERT_TRUE(Agrees(Value::List(*got), Value::List(*expected), 2e-4));
    ++tally.successes;
  }
  ASSERT_TRUE(Agrees(Value::List(*optimized.GetState()), Value::List(*reference.GetState()), 2e-4));
  ASSERT_TRUE(optimized.SetState({}).ok());
  ASSERT_EQ(Internals::PoolOf(optimized).bytes_in_use(), 0);
  // The double is slow.
  if (mode != Mode::kCuda || seed % 3 == 0) CompareTogether(model, seed);
}

void CompareShard(Generator generate, int shard, Mode mode, uint32_t count) {
  const uint32_t first = Setting("LIMBER_RANDOM_SEED", 0);
  if (const char* pass = std::getenv("LIMBER_RANDOM_DUMP"); pass && shard == 0) {
    const auto dump = [&](const std::string& name, const ir::Module& module) {
      if (name == pass) std::cout << ir::Print(module);
    };
    CompileModule(generate(first), {.after_pass = dump}).IgnoreError();
  }
  int programs = 0;
  Tally tally;
  for (uint32_t i = shard; i < Setting("LIMBER_RANDOM_PROGRAMS", count); i += kShards, ++programs)
    Compare(generate, first + i, mode, tally);
  std::cout << programs << " programs, with " << tally.loops_in_regions << " of " << tally.loops
            << " loops in regions\n";
  if (programs < 20) return;
  // Both outcomes must be common, or the comparison says little.
  EXPECT_GT(tally.successes, programs * kInputsForEachProgram / 3);
  EXPECT_LT(tally.successes, programs * kInputsForEachProgram);
  EXPECT_GT(tally.loops_in_regions, tally.loops / 2);
}

std::map<ir::OpKind, int> CountOps(const ir::Module& module) {
  std::map<ir::OpKind, int> counts;
  for (const ir::Function& function : module.functions)
    ir::ForEachOp(*function.body, [&](const ir::Op& op) { ++counts[op.kind]; });
  return counts;
}

using RandomProgramTest = ::testing::TestWithParam<int>;

TEST_P(RandomProgramTest, OptimizedJitAgreesWithReference) {
  CompareShard(RandomProgram, GetParam(), Mode::kOptimizedJit, 160);
}

TEST_P(RandomProgramTest, LoopsAgreeWithReference) {
  CompareShard(RandomLoopProgram, GetParam(), Mode::kOptimizedJit, 80);
}

TEST_P(RandomProgramTest, CudaAgreesWithReference) {
  CompareShard(RandomProgram, GetParam(), Mode::kCuda, 80);
}

TEST_P(RandomProgramTest, CudaLoopsAgreeWithReference) {
  CompareShard(RandomLoopProgram, GetParam(), Mode::kCuda, 40);
}

TEST(GeneratorTest, RareProgramsAgree) {
  constexpr uint32_t kInsertsOutOfRange = 5469;
  constexpr uint32_t kBatchesAnEmptyAxis = 19102;
  constexpr uint32_t kSkipsABadBroadcast = 12390;
  Tally tally;
  for (const uint32_t seed : {kInsertsOutOfRange, kSkipsABadBroadcast, kBatchesAnEmptyAxis})
    Compare(RandomProgram, seed, Mode::kOptimizedJit, tally);
}

TEST(GeneratorTest, EveryPrimitiveArisesAndEveryPassHasWork) {
  std::set<std::string> unseen;
  for (const ir::OpRow& row : ir::kOpRows) unseen.insert(row.name);
  unseen.erase(ir::ConstantOp::kRow.name);  // Constants lie in no block.
  for (int routine = 0; routine < kNumRoutines; ++routine)
    unseen.insert(absl::StrCat("routine.", kRoutines[routine].name));
  std::map<std::string, bool> has_changed;
  std::string before;
  const auto after_pass = [&](const std::string& pass, const ir::Module& module) {
    const std::string after = ir::Print(module);
    has_changed[pass] |= after != std::exchange(before, after);
    for (const ir::Function& function : module.functions) {
      ir::ForEachOp(*function.body, [&](const ir::Op& op) {
        unseen.erase(NameOf(op.kind));
        if (const auto routine = op.As<ir::RoutineOp>())
          unseen.erase(absl::StrCat("routine.", NameOf(routine.routine())));
      });
    }
  };
  for (uint32_t seed = 0; seed < 160; ++seed) {
    const DType weights = seed % 2 == 0 ? DType::kF16 : DType::kF32;
    ASSERT_TRUE(
        CompileModule(RandomProgram(seed), {.weights = weights, .after_pass = after_pass}).ok());
  }
  EXPECT_THAT(unseen, ::testing::IsEmpty());
  for (const std::string& pass : PassNames()) EXPECT_TRUE(has_changed[pass]) << pass;
}

TEST(GeneratorTest, ProgramsAgreeWithAnyPassLeftOut) {
  uint32_t seed = 0;
  for (const std::string& pass : PassNames()) {
    for (int trial = 0; trial < 2; ++trial, ++seed) {
      SCOPED_TRACE(absl::StrCat("seed ", seed, " without ", pass));
      const auto run = [&](const PipelineOptions& options) {
        const vm::Program program = CompileModule(RandomProgram(seed), options).value();
        return Session(Load(program, Mode::kPlainReference)).Run(RandomInputs(seed));
      };
      const auto expected = run({.optimize = false});
      const auto got = run({.disabled_passes = {pass}, .verify_each = true});
      ASSERT_EQ(got.status().code(), expected.status().code());
      if (got.ok()) ASSERT_TRUE(Agrees(Value::List(*got), Value::List(*expected), 2e-4));
    }
  }
}

TEST(GeneratorTest, EveryStageOfAProgramReadsBackAsItPrints) {
  const auto read_back = [](const std::string& pass, const ir::Module& module) {
    const absl::StatusOr<ir::Module> once = ir::Parse(ir::Print(module));
    ASSERT_TRUE(once.ok()) << once.status() << " after " << pass << "\n" << ir::Print(module);
    EXPECT_EQ(CountOps(*once), CountOps(module));
    const std::string text = ir::Print(*once);
    EXPECT_EQ(ir::Print(ir::Parse(text).value()), text);
  };
  for (uint32_t seed = 0; seed < 12; ++seed)
    CompileModule(RandomProgram(seed), {.after_pass = read_back}).IgnoreError();
}

INSTANTIATE_TEST_SUITE_P(Shards, RandomProgramTest, ::testing::Range(0, kShards));

}  // namespace
}  // namespace limber::testing
