#include "compiler/onnx/schema.h"

#include <algorithm>
#include <climits>
#include <map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "support/arithmetic.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::onnx {
namespace {

constexpr int kAny = INT_MAX;

// An op from the opset `since` until its next row.
struct OpSchema {
  const char* op;
  int since;
  int most_inputs;
  int most_outputs;
  const char* attributes;  // "name:type" for each, or "name!type" if it is required.
};

constexpr OpSchema kSchemas[] = {
    // ONNX Runtime has these in opsets before the standard did, and its tools write them there.
    {"LayerNormalization", 1, 3, 3, "axis:int epsilon:float stash_type:int"},
    {"ThresholdedRelu", 1, 1, 1, "alpha:float"},

#include "compiler/onnx/contrib/schema_table.inc"
#include "compiler/onnx/schema_table.inc"
};

struct AttributeRule {
  absl::string_view type;
  bool is_required;
};

struct Rules {
  const OpSchema* schema;
  std::map<absl::string_view, AttributeRule> attributes = {};
};

// Oldest first.
const std::vector<Rules>& HistoryOf(const std::string& op) {
  static const auto* const histories = [] {
    auto* by_op = new absl::flat_hash_map<absl::string_view, std::vector<Rules>>;
    for (const OpSchema& schema : kSchemas) {
      Rules& rules = (*by_op)[schema.op].emplace_back(Rules{&schema});
      for (const absl::string_view entry :
           absl::StrSplit(schema.attributes, ' ', absl::SkipEmpty())) {
        const size_t mark = entry.find_first_of(":!");
        rules.attributes[entry.substr(0, mark)] = {entry.substr(mark + 1), entry[mark] == '!'};
      }
    }
    return by_op;
  }();
  const auto found = histories->find(op);
  LIMBER_CHECK(found != histories->end());
  return found->second;
}

absl::Status UnknownAttribute(const NodeDef& node, const std::string& name, const Rules& rules) {
  std::vector<absl::string_view> known;
  for (const auto& [other, rule] : rules.attributes) known.push_back(other);
  std::string hint = known.empty()
                         ? "it takes no attributes there"
                         : absl::StrCat("its attributes there are ", absl::StrJoin(known, ", "));
  for (const Rules& later : HistoryOf(node.op)) {
    if (later.schema->since <= node.opset || !later.attributes.contains(name)) continue;
    hint = absl::StrCat("it has that attribute from opset ", later.schema->since, " on");
    break;
  }
  return Unsupported("has the attribute ", Quoted(name), ", which is not known in opset ",
                     node.opset, "\n  hint: ", hint);
}

absl::Status CheckAttributes(const NodeDef& node, const Rules& rules) {
  for (const auto& [name, attribute] : node.attributes) {
    const auto rule = rules.attributes.find(name);
    if (rule == rules.attributes.end()) return UnknownAttribute(node, name, rules);
    if (attribute.kind != rule->second.type)
      return Invalid("has the attribute ", Quoted(name), " as ", attribute.kind,
                     ", but needs it as ", rule->second.type);
  }
  for (const auto& [name, rule] : rules.attributes) {
    if (rule.is_required && !node.attributes.contains(std::string(name)))
      return Invalid("lacks its attribute ", Quoted(name));
  }
  return absl::OkStatus();
}

absl::Status CheckCount(const std::vector<ValueId>& ids, int most, const char* noun, int opset) {
  int count = Count(ids);
  while (count > most && ids[count - 1] == kOmitted) --count;
  if (count <= most) return absl::OkStatus();
  return Invalid("has ", Plural(count, noun), ", but at most ", most, " in opset ", opset);
}

}  // namespace

int NewestOpset(absl::string_view domain) {
  return domain.empty() ? 29 : domain == "ai.onnx.ml" ? 5 : 1;
}

absl::Status CheckAgainstSchema(const NodeDef& node) {
  if (node.opset < 1) return Invalid("is of a domain for which the model names no opset");
  const std::vector<Rules>& history = HistoryOf(node.op);
  const auto later = std::ranges::find_if(
      history, [&](const Rules& rules) { return rules.schema->since > node.opset; });
  if (later == history.begin())
    return Invalid("is an op from opset ", later->schema->since, " on, but the model uses opset ",
                   node.opset);
  const Rules& rules = *(later - 1);
  RETURN_IF_ERROR(CheckAttributes(node, rules));
  RETURN_IF_ERROR(CheckCount(node.inputs, rules.schema->most_inputs, "input", node.opset));
  return CheckCount(node.outputs, rules.schema->most_outputs, "output", node.opset);
}

}  // namespace limber::onnx
