#include <fstream>
#include <sstream>

#include "compiler/ops/loop.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "tests/harness/graph.h"

namespace limber::testing {
namespace {

ir::Module RepeatedTanh() {
  Graph graph;
  ops::Composer& c = graph.composer();
  const ops::Tensor x = graph.Input("x", DType::kF32, {-1});
  c.Enter({.subject = "Step"});
  const ops::Items last =
      BuildLoop(c, x.dim(0), 1, {x}, [&](const Dim&, const ops::Items& carries) -> ops::LoopStep {
        return {{ops::Tanh({c, carries[0].value})}};
      });
  return std::move(graph).Finish(last);
}

TEST(ProgramTest, TheIrPrints) {
  EXPECT_EQ(ir::Print(RepeatedTanh()), R"(function main |%0: object| {
  %1: float32[x0]; x0 = unpack(%0)  # input 'x'
  %2: float32[x0] = loop(%1; x0, 1) |%3: float32[x0]; s0| {
    %4: float32[x0] = tanh(%3)  # Step
    yield(%4; 1)
  }  # Step
  %5: object = pack<0>(%2; x0)  # Step
  yield(%5)
}
)");
}

TEST(ProgramTest, TheIrVerifierFindsAUseBeforeItsDefinition) {
  const ir::Module module = RepeatedTanh();
  std::vector<ir::Op*>& ops = module.functions[0].body->ops;
  std::swap(ops[0], ops[1]);
  EXPECT_THAT(ir::Verify(module), FailsWith(absl::StatusCode::kInternal, "not in scope"));
}

TEST(ProgramTest, ALoopBodyAllocatesRunsAndMoves) {
  EXPECT_THAT(vm::Disassemble(Compile(RepeatedTanh())),
              ::testing::ContainsRegex(
                  "allocate r3, float32, \\(i0\\)\n +[0-9]+ +kernel k0, \\(r3 r2\\), "
                  "\\(i0\\)[^\n]*\n +[0-9]+ +drop r2\n +[0-9]+ +move r2, r3!\n +[0-9]+ +loop "));
}

TEST(ProgramTest, TheManualListsEveryInstruction) {
  std::stringstream manual;
  manual << std::ifstream(LIMBER_SOURCE_DIR "/docs/format.md").rdbuf();
  std::string table;
  for (const vm::InstructionInfo& row : vm::kInstructions) {
    absl::StrAppend(&table, "| ", &row - vm::kInstructions, " | `", row.name, "` | `", row.operands,
                    "` | ", row.meaning, " |\n");
  }
  EXPECT_NE(manual.str().find(table), std::string::npos) << table;
}

}  // namespace
}  // namespace limber::testing
