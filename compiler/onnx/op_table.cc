#include "compiler/onnx/op_table.h"

#include <algorithm>

#include "absl/strings/str_join.h"

namespace limber::onnx {

const std::vector<OpFamily>& OpFamilies() {
  static const auto* const families = new std::vector<OpFamily>{ControlFlowOps(),
                                                                SequenceOps(),
                                                                RecurrentOps(),
                                                                LinearOps(),
                                                                AttentionOps(),
                                                                FeedForwardOps(),
                                                                WindowOps(),
                                                                DeformableOps(),
                                                                NormalizationOps(),
                                                                ElementwiseOps(),
                                                                ExponentialOps(),
                                                                ReductionOps(),
                                                                CreationOps(),
                                                                ShapeOps(),
                                                                IndexingOps(),
                                                                QuantizationOps(),
                                                                PackingOps(),
                                                                SignalOps(),
                                                                ResizeOps(),
                                                                VisionOps(),
                                                                RandomOps(),
                                                                NGramOps(),
                                                                FeatureOps(),
                                                                PredictorOps(),
                                                                TreeOps(),
                                                                FusedOps(),
                                                                FusedAttentionOps(),
                                                                BlockOps(),
                                                                FusedQuantizationOps()};
  return *families;
}

const OpRow* FindOp(const std::string& name) {
  static const auto* const rows = [] {
    auto* by_name = new absl::flat_hash_map<std::string, const OpRow*>;
    for (const OpFamily& family : OpFamilies()) {
      for (const OpRow& row : family.rows) LIMBER_CHECK(by_name->emplace(row.name, &row).second);
    }
    return by_name;
  }();
  const auto found = rows->find(name);
  return found == rows->end() ? nullptr : found->second;
}

std::string ListSupportedOps() {
  std::string table = "| Family | Ops |\n|---|---|\n";
  for (const OpFamily& family : OpFamilies()) {
    std::vector<std::string> names;
    for (const OpRow& row : family.rows) names.emplace_back(row.name);
    std::ranges::sort(names);
    absl::StrAppend(&table, "| ", family.title, " | ", absl::StrJoin(names, ", "), " |\n");
  }
  return table;
}

}  // namespace limber::onnx
