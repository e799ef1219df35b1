#include "compiler/onnx/survey.h"

#include <map>
#include <string>

#include "compiler/onnx/op_table.h"
#include "compiler/onnx/schema.h"
#include "support/text.h"

namespace limber::onnx {
namespace {

struct Findings {
  // For each unsupported op, the first node that uses it and how many do.
  std::map<std::string, std::pair<std::string, int>> unsupported;
  absl::Status first_malformed;
  std::map<std::string, int> opsets;  // The newest that is used, by domain.
};

void Survey(const Graph& graph, Findings& findings) {
  for (const NodeDef& node : graph.nodes) {
    if (FindOp(node.op) == nullptr) {
      ++findings.unsupported.try_emplace(node.op, node.subject, 0).first->second.second;
    } else {
      findings.first_malformed.Update(Prefixed(node.subject + " ", CheckAgainstSchema(node)));
      const size_t end = node.op.find("::");
      int& opset = findings.opsets[node.op.substr(0, end == std::string::npos ? 0 : end)];
      opset = std::max(opset, node.opset);
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.graph) Survey(*attribute.graph, findings);
    }
  }
}

}  // namespace

absl::Status CheckOps(const Model& model, ops::Composer& c) {
  Findings findings;
  Survey(model.graph, findings);
  for (const auto& [domain, opset] : findings.opsets) {
    if (opset <= NewestOpset(domain)) continue;
    c.Warn(absl::StrCat("the model uses opset ", opset, domain.empty() ? "" : " of ", domain,
                        ", and is read as the newest known, ", NewestOpset(domain)));
  }
  if (findings.unsupported.empty()) return findings.first_malformed;
  std::string message =
      absl::StrCat("the model uses ", Plural(findings.unsupported.size(), "unsupported op"), ":");
  for (const auto& [op, uses] : findings.unsupported) {
    absl::StrAppend(&message, "\n  ", uses.first,
                    uses.second > 1 ? absl::StrCat(" and ", uses.second - 1, " more") : "");
  }
  if (findings.unsupported.contains("ai.onnx.ml::ZipMap"))
    message += "\n  hint: export with zipmap=False, which gives the scores as a tensor";
  return Unsupported(message);
}

}  // namespace limber::onnx
