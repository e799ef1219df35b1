#include <filesystem>
#include <regex>
#include <set>

#include "absl/strings/str_replace.h"
#include "flatbuffers/idl.h"
#include "gtest/gtest.h"
#include "kernels/reference/evaluator.h"
#include "support/files.h"
#include "tests/fuzz/trial_run.h"
#include "tests/harness/graph.h"
#include "tests/harness/random_program.h"
#include "vm/format/description.h"
#include "vm/format/features.h"
#include "vm/format/file.h"

namespace limber::testing {
namespace {

using ::testing::IsEmpty;

std::string SchemaText() {
  std::string text;
  for (const char* name : {"kernels/kernel", "vm/format/signature", "vm/format/program"})
    absl::StrAppend(&text, MapFile(absl::StrCat(LIMBER_SOURCE_DIR "/", name, ".fbs"))->view());
  return std::regex_replace(text, std::regex("include .*"), "");
}

// The file that a later release would write, whose tables each have one more field. `edit` changes
// the description as JSON.
Bytes FromTheFuture(const vm::Program& program, absl::FunctionRef<void(std::string&)> edit) {
  flatbuffers::Parser parser;
  const std::string schema = std::regex_replace(
      SchemaText(), std::regex(R"((table \w+ \{[^}]*)\})"), "$1 later: string; }");
  LIMBER_CHECK(parser.Parse(schema.c_str()));
  std::string json;
  parser.opts.indent_step = -1;
  LIMBER_CHECK(GenerateText(parser, vm::WriteDescription(program).data(), &json));
  edit(json);
  EXPECT_TRUE(parser.Parse(json.c_str())) << parser.error_;
  return vm::AssembleFile({reinterpret_cast<const char*>(parser.builder_.GetBufferPointer()),
                           parser.builder_.GetSize()},
                          program.constants);
}

TEST(FormatTest, AProgramSurvivesItsFile) {
  for (uint32_t seed = 0; seed < 20; ++seed) {
    const vm::Program program = Compile(RandomProgram(seed));
    const Bytes file = vm::SerializeProgram(program);
    const vm::Program read = vm::ParseProgram(file).value();
    EXPECT_EQ(vm::Disassemble(read), vm::Disassemble(program));
    for (int k = 0; k < Count(program.kernels); ++k)
      EXPECT_EQ(kernels::Print(read.kernels[k]), kernels::Print(program.kernels[k]));
    for (const Bytes& constant : read.constants) {
      EXPECT_TRUE(constant.data() > file.data() && constant.data() <= file.data() + file.size());
      EXPECT_EQ((constant.data() - file.data()) % 64, 0);
    }
  }
}

TEST(FormatTest, AnUnknownFieldIsIgnored) {
  const vm::Program program = Compile(RandomProgram(1));
  const Bytes file = FromTheFuture(program, [](std::string& json) {
    for (const std::string field :
         {"needs:", "inputs:", "spec:", "code:", "buffers:", "kind:", "sites:"})
      EXPECT_GT(absl::StrReplaceAll({{field, "later: \"a novelty\", " + field}}, &json), 0)
          << field;
  });
  EXPECT_THAT(std::string(file.view()), ::testing::HasSubstr("a novelty"));
  EXPECT_EQ(vm::WriteDescription(vm::ParseProgram(file).value()), vm::WriteDescription(program));
}

TEST(FormatTest, AnUnknownFeatureIsNamed) {
  const Bytes file = FromTheFuture(Compile(RandomProgram(1)), [](std::string& json) {
    absl::StrReplaceAll({{"needs: [", "needs: [\"instruction teleport\", "}}, &json);
  });
  EXPECT_THAT(vm::ParseProgram(file),
              FailsWith(absl::StatusCode::kUnimplemented, "lacks: 'instruction teleport'\n"));
}

TEST(FormatTest, AFileRunsWithoutItsOptionalSections) {
  const vm::Program program = Compile(RandomProgram(1));
  const Bytes file = FromTheFuture(program, [](std::string& json) {
    json.replace(json.rfind("provenance:"), std::string::npos, "}");
  });
  const vm::Program bare = vm::ParseProgram(file).value();
  EXPECT_THAT(bare.sources, ::testing::ElementsAre(""));
  int runs = 0;
  for (uint32_t seed = 0; seed < 5; ++seed) {
    const auto expected = Session(Load(program)).Run(RandomInputs(seed));
    const auto got = Session(Load(bare)).Run(RandomInputs(seed));
    ASSERT_EQ(got.status(), expected.status());
    runs += got.ok() && Agrees(Value::List(*got), Value::List(*expected), 0);
  }
  EXPECT_GT(runs, 0);
}

TEST(FormatTest, MetadataIsKept) {
  vm::Program program = Compile(RandomProgram(1));
  EXPECT_FALSE(vm::ParseProgram(vm::SerializeProgram(program))->metadata);
  vm::Metadata& given = program.metadata.emplace();
  given.producer = "exporter";
  given.version = 0;
  given.properties = {{"labels", std::string("a\0b", 3)}};
  given.inputs = {{"scalar", "tensor(float)", std::vector<AxisSpec>()},
                  {"any", "tensor(bool)", std::nullopt},
                  {"rows", "tensor(int64)", std::vector<AxisSpec>{{-1, "n"}}}};
  const vm::Program read = vm::ParseProgram(FromTheFuture(program, [](std::string&) {})).value();
  const vm::Metadata& kept = read.metadata.value();
  EXPECT_EQ(kept.producer, "exporter");
  EXPECT_EQ(kept.version, 0);
  EXPECT_EQ(kept.properties, given.properties);
  ASSERT_EQ(kept.inputs.size(), 3);
  EXPECT_THAT(kept.inputs[0].shape, ::testing::Optional(IsEmpty()));
  EXPECT_FALSE(kept.inputs[1].shape);
  EXPECT_EQ(kept.inputs[2].shape.value().at(0).label, "n");
}

TEST(FormatTest, AnyDamageToAFileIsRefused) {
  const std::string file(vm::SerializeProgram(Compile(RandomProgram(0))).view());
  for (size_t at = 0; at < file.size(); at += 1 + at / 64) {
    std::string damaged = file;
    damaged[at] = static_cast<char>(damaged[at] ^ (1 << at % 8));
    EXPECT_FALSE(vm::ParseProgram(Bytes::CopyOf(damaged)).ok()) << at;
    EXPECT_FALSE(vm::ParseProgram(Bytes::CopyOf(file.substr(0, at))).ok()) << at;
  }
  std::string newer = file;
  newer[8] = vm::kFormatVersion + 1;
  EXPECT_THAT(vm::ParseProgram(Bytes::CopyOf(newer)),
              FailsWith(absl::StatusCode::kUnimplemented, "newer Limber"));
}

TEST(FormatTest, AMalformedFileIsRefusedOrRunsSafely) {
  std::mt19937 random(0);
  int refused = 0;
  int ran = 0;
  for (uint32_t seed = 0; seed < 30; ++seed) {
    const std::string file(vm::SerializeProgram(Compile(RandomProgram(seed))).view());
    const auto description_bytes = LoadUnaligned<uint64_t>(file.data() + 32);
    for (int trial = 0; trial < 60; ++trial) {
      std::string malformed = file;
      malformed[40 + random() % description_bytes] = static_cast<char>(random() % 24);
      vm::RepairChecksum(malformed);
      absl::StatusOr<vm::Program> program = vm::ParseProgram(Bytes::CopyOf(malformed));
      ++(program.ok() ? ran : refused);
      if (program.ok())
        fuzz::TrialRun(*std::move(program), kernels::ReferenceBackend(), trial).IgnoreError();
    }
  }
  EXPECT_GT(refused, 100);
  EXPECT_GT(ran, 100);
}

std::set<std::string> FeaturesOfFrozenFiles(uint32_t version) {
  std::set<std::string> features;
  const std::string folder = absl::StrCat(LIMBER_SOURCE_DIR "/tests/formats/", version);
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const Bytes file = MapFile(entry.path() / "model.vmexe").value();
    EXPECT_EQ(LoadUnaligned<uint32_t>(file.data() + 8), version) << entry.path();
    features.merge(vm::FeaturesOf(vm::ParseProgram(file).value()));
  }
  return features;
}

// tests/test_formats.py runs the frozen files, and tools/freeze_format.py writes them.
TEST(FormatTest, TheFrozenFilesUseEveryFeature) {
  std::set<std::string> unused = vm::KnownFeatures();
  for (const std::string& feature : FeaturesOfFrozenFiles(vm::kFormatVersion))
    EXPECT_EQ(unused.erase(feature), 1) << feature;
  EXPECT_THAT(unused, IsEmpty());
}

TEST(FormatTest, TheFrozenFilesOfVersion1UseAllThatItHad) {
  std::map<std::string, int> counts;
  for (const std::string& feature : FeaturesOfFrozenFiles(1))
    ++counts[feature.substr(0, feature.find(' '))];
  const std::map<std::string, int> vocabulary = {
      {"function", 44}, {"growing", 1},   {"instruction", 38}, {"node", 7},  {"port", 5},
      {"product", 2},   {"reduction", 4}, {"routine", 5},      {"state", 1}, {"store", 1},
      {"strided", 1},   {"target", 2},    {"tf32", 1},         {"type", 13}, {"weights", 3}};
  EXPECT_EQ(counts, vocabulary);
}

}  // namespace
}  // namespace limber::testing
