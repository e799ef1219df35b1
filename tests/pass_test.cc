// Runs the examples under tests/passes/PASS/. Each is IR, and then a line that is either
// "=== unchanged", or "=== after" and followed by what the pass makes of it. The two must also
// compute the same. A line such as "# --weights=f16" sets that flag. With LIMBER_UPDATE_EXAMPLES
// set, what follows "=== after" is written anew.

#include <filesystem>
#include <fstream>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "compiler/pipeline.h"
#include "ir/analysis.h"
#include "ir/builder.h"
#include "ir/core/weight_formats.h"
#include "ir/parser.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "support/files.h"
#include "tests/harness/graph.h"

namespace limber::testing {
namespace {

namespace fs = std::filesystem;

constexpr char kFolder[] = LIMBER_SOURCE_DIR "/tests/passes";

struct Example {
  // `name` is "PASS/FILE".
  explicit Example(const std::string& name)
      : pass(fs::path(name).parent_path()), path(absl::StrCat(kFolder, "/", name, ".ir")) {
    const std::string text(MapFile(path)->view());
    std::string rest;
    std::tie(before, rest) = std::pair<std::string, std::string>(absl::StrSplit(text, "=== "));
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(rest, absl::MaxSplits('\n', 1));
    if (parts.first == "after") after = parts.second;
  }

  std::string pass;
  std::string path;
  std::string before;
  std::optional<std::string> after;
};

std::vector<std::string> ExampleNames() {
  std::vector<std::string> names;
  for (const fs::path& path : fs::recursive_directory_iterator(kFolder)) {
    if (path.extension() == ".ir") names.push_back(path.parent_path().filename() / path.stem());
  }
  std::ranges::sort(names);
  return names;
}

// The CPU, with thresholds that small examples reach.
const TargetInfo& SmallTarget() {
  static const TargetInfo kTarget = [] {
    TargetInfo target = TargetInfo::Of(vm::Target::kCpu);
    target.rows_in_chunk = 4;
    target.least_narrow_elements = 8;
    target.least_screened_elements = 128;
    target.least_product_depth = 2;
    target.least_folded_size = 2;
    target.products_per_transform = 0.5;
    target.paired_weight_bytes = {16, 1024};
    return target;
  }();
  return kTarget;
}

ir::Module Parsed(const std::string& text) { return ir::Parse(text).value(); }

bool IsFused(const Example& example) {
  return example.pass == "fuse" || example.pass == "pair_loops";
}

// As in the pipeline, most passes leave it to `simplify` to tidy up.
std::string Tidied(const Example& example, ir::Module module) {
  if (!IsFused(example) && example.pass != "dead_code" && example.pass != "simplify")
    passes::Simplify(module);
  return ir::Print(module);
}

DType WeightsOf(const Example& example) {
  for (const WeightFormat& format : kWeightFormats) {
    if (absl::StrContains(example.before, absl::StrCat("# --weights=", format.flag, "\n")))
      return format.weights;
  }
  return DType::kF32;
}

ir::Module Transformed(const Example& example) {
  ir::Module module = Parsed(example.before);
  const passes::Options options = {SmallTarget(), WeightsOf(example)};
  if (example.pass == "pair_loops") RunPass("fuse", module, options);
  RunPass(example.pass, module, options);
  EXPECT_EQ(ir::Verify(module), absl::OkStatus());
  return module;
}

std::string Untransformed(const Example& example) {
  ir::Module module = Parsed(example.before);
  if (example.pass == "pair_loops") RunPass("fuse", module, {SmallTarget()});
  return Tidied(example, std::move(module));
}

// Runs the entry function on the reference evaluator, with `size` for each of its symbols, and
// arbitrary elements. Integers among those are 0 or 1.
absl::StatusOr<std::vector<Value>> Evaluate(ir::Module module, int64_t size) {
  ir::Block& main = module.entry();
  const ir::Bundle parameters = std::exchange(main.params, {});
  const Dims sizes(parameters.dims.size(), size);
  std::vector<ir::Op*> inputs;
  for (const Dim& symbol : parameters.dims)
    inputs.push_back(module.NewOp(ir::LetOp::Make(symbol, size)));
  std::mt19937 random(size);
  std::vector<Value> arguments;
  for (ir::Value* value : parameters.values) {
    std::vector<int64_t> shape;
    for (const Dim& dim : ir::Substituted(value->type, parameters.dims, sizes).dims)
      shape.push_back(dim.constant());
    const auto bit = [&](int64_t) { return Scalar::FromInt(DType::kBool, random() % 3 != 0); };
    arguments.emplace_back(IsFloat(value->dtype()) ? RandomFloats(shape, random)
                                                   : MakeTensor(value->dtype(), shape, bit));
    ValueSpec spec = {.dtype = value->dtype()};
    for (const int64_t extent : shape) spec.axes.push_back({extent});
    module.signature.inputs.push_back({absl::StrCat(arguments.size()), spec});
    ir::Bundle unpacked = {{value}};
    for (int axis = 0; axis < value->rank(); ++axis) unpacked.dims.push_back(module.NewSymbol());
    main.params.values.push_back(module.NewValue(ir::Type::Object()));
    inputs.push_back(module.NewOp(
        {.kind = ir::OpKind::kUnpack, .operands = {main.params.values.back()}}, unpacked, 0));
  }
  main.ops.insert(main.ops.begin(), inputs.begin(), inputs.end());

  ir::Builder builder(&module);
  builder.set_scope(builder.NewScope(nullptr, &main));
  ir::Values results = std::exchange(main.yields.values, {});
  for (const Dim& dim : std::exchange(main.yields.dims, {}))
    results.push_back(builder.FromDims({DType::kI64}, {dim}));
  for (ir::Value* value : results) {
    const ValueSpec spec = {.dtype = value->dtype(), .axes = std::vector<AxisSpec>(value->rank())};
    module.signature.outputs.push_back({absl::StrCat(main.yields.values.size()), spec});
    main.yields.values.push_back(builder.Pack(0, {{value}, value->dims()}));
  }
  return GuardedSession(Build(std::move(module), Mode::kPlainReference)).Run(arguments);
}

// Kernels have no descriptions in the text, and records no layouts.
bool CanEvaluate(const Example& example) {
  return !IsFused(example) && !absl::StrContains(example.before, "object");
}

class PassExampleTest : public ::testing::TestWithParam<std::string> {};

TEST_P(PassExampleTest, Holds) {
  const Example example(GetParam());
  ASSERT_EQ(ir::Parse(example.before).status(), absl::OkStatus());
  const std::string got = Tidied(example, Transformed(example));
  if (!example.after) {
    EXPECT_EQ(got, Untransformed(example));
    return;
  }
  if (std::getenv("LIMBER_UPDATE_EXAMPLES") != nullptr) {  // NOLINT(concurrency-mt-unsafe)
    std::ofstream(example.path) << example.before << "=== after\n" << got;
  } else {
    EXPECT_EQ(got, *example.after);
  }
  EXPECT_NE(got, Untransformed(example));
  EXPECT_EQ(ir::Print(Parsed(got)), got);
  if (!CanEvaluate(example)) return;
  for (const int64_t size : {0, 1, 2, 11}) {
    const auto expected = Evaluate(Parsed(example.before), size);
    const auto result = Evaluate(Transformed(example), size);
    ASSERT_EQ(result.ok(), expected.ok()) << "at size " << size;
    ASSERT_TRUE(expected.ok() || size < 11) << expected.status();
    if (expected.ok()) EXPECT_TRUE(Agrees(Value::List(*result), Value::List(*expected), 1e-5));
  }
}

INSTANTIATE_TEST_SUITE_P(, PassExampleTest, ::testing::ValuesIn(ExampleNames()),
                         [](const auto& info) {
                           std::string name = info.param;
                           std::ranges::replace(name, '/', '_');
                           return name;
                         });

TEST(PassTest, EachPassHasExamples) {
  std::set<std::string> changing;
  std::set<std::string> declining = {"fuse"};  // It lowers every tensor op.
  for (const std::string& name : ExampleNames()) {
    const Example example(name);
    (example.after ? changing : declining).insert(example.pass);
  }
  EXPECT_THAT(changing, ::testing::UnorderedElementsAreArray(PassNames()));
  EXPECT_THAT(declining, ::testing::UnorderedElementsAreArray(PassNames()));
}

}  // namespace
}  // namespace limber::testing
