#include "compiler/pipeline.h"
#include "ir/parser.h"
#include "ir/printer.h"
#include "tests/harness/graph.h"
#include "tests/harness/random_program.h"

namespace limber::testing {
namespace {

TEST(IrTextTest, AMistakeIsNamed) {
  const auto refuses = [](const char* line, const char* text) {
    EXPECT_THAT(ir::Parse(absl::StrCat("function main |%x: float32[n]; n| {\n", line, "\n}")),
                FailsWith(absl::StatusCode::kInvalidArgument, text));
  };
  refuses("yield(%y)", "%y is not defined");
  refuses("yield(m)", "'m' is not defined");
  refuses("yield(m)", "line 2");
  refuses("%y: float32[n] = frobnicate(%x) yield(%y)", "no op 'frobnicate'");
  refuses("%y: float32[n] = tanh(%x)", "line 3");
  refuses("%y: float32[n, 1] = tanh(%x) yield(%y)", "map");
}

}  // namespace
}  // namespace limber::testing
