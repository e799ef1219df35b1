// Imports graphs node by node, in as many versions as the ranks demand.
//
// Ranks are static, so where one depends on the data, the code splits: each side of the condition
// gets a version, and every later node that needs a value from them is imported into each. The
// versions rejoin, as the two branches of an `if`, as soon as the values that are still needed
// agree in rank. An ordinary If is the case where they do at once. A version that cannot be typed
// becomes an error for when it is taken.
//
// A loop's body must end in one version. If it splits on a condition that is known outside, the
// code splits before the loop. Otherwise its versions are joined in spite of their ranks, as they
// also are when too many are open. That makes choices, and a node that takes one splits again.

#ifndef LIMBER_COMPILER_ONNX_GRAPH_IMPORTER_H_
#define LIMBER_COMPILER_ONNX_GRAPH_IMPORTER_H_

#include <array>
#include <memory>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "compiler/onnx/node.h"

namespace limber::onnx {

struct Binding {
  Item item;
  Message history;  // Where it came from, for messages.
};

struct Version {
  enum class Reason : uint8_t {
    kBranch,  // An If, until its sides turn out to differ in rank.
    kRank,    // Of the node's result.
    kChoice,  // Among its inputs. Some sides may be of ranks that never occur.
  };

  bool is_split() const { return sides[0] != nullptr; }

  const Version* parent;
  ir::Builder::Scope* scope;
  std::map<ValueId, Binding> bindings = {};
  std::optional<ops::Composer::Failure> failure = {};
  int failed_source = 0;  // Sources are numbered as nodes are first imported.

  // If it is split: on what, why, by which node, and its versions for true and for false.
  Dim condition = {};
  Reason reason = Reason::kBranch;
  ops::Composer::Context cause = {};
  std::array<std::unique_ptr<Version>, 2> sides = {};
};

class GraphImporter {
 public:
  GraphImporter(const Model& model, ops::Composer& composer) : model_(model), c_(composer) {}

  // The graph's inputs must be bound in `root`. It is left split if the outputs' ranks differ.
  void Import(const Graph& graph, Version& root);

  // Visits the versions that are not split and have not failed, with the composer in each.
  void ForEachLeaf(Version& version, absl::FunctionRef<void(Version&)> visit);

  // Joins all that can be, given which values are still needed.
  enum class Joining : uint8_t { kEqualRanks, kAnyRanks };
  void Rejoin(Version& version, absl::FunctionRef<bool(ValueId)> is_needed, Joining joining);

  Binding Lookup(const Version& version, ValueId id);

 private:
  // What a node leaves to be done, if it cannot give its outputs in the version where it stands.
  struct Deferral {
    std::optional<Dim> condition = {};  // It must be imported once for each outcome.
    Version::Reason reason = Version::Reason::kBranch;
    const Graph* replacement = nullptr;
  };

  void ImportNode(const NodeDef& def, Version& version);
  absl::StatusOr<Deferral> Call(const NodeDef& def, Version& version);
  std::vector<std::optional<Item>> EnterNode(const NodeDef& def, Version& version);
  absl::Status BindOutputs(const NodeDef& def, Node& node, std::optional<DType> float_type,
                           Version& version);
  void Split(const NodeDef& def, Version& version, const Deferral& deferral);
  void Substitute(const NodeDef& def, const Graph& graph, Version& version);
  Items BuildBody(const Graph& body, const Items& inputs, const Version& outer,
                  absl::FunctionRef<bool(const Dim&)> split_outside);
  Items AsDeclared(const Graph& body, Items inputs);
  void JoinSides(Version& version, const std::vector<ValueId>& ids);
  void RecordFailure(Version& version);

  const Model& model_;
  ops::Composer& c_;
  int open_splits_ = 0;
  int splits_on_choices_ = 0;
  absl::flat_hash_map<const NodeDef*, int> sources_;
};

}  // namespace limber::onnx

#endif  // LIMBER_COMPILER_ONNX_GRAPH_IMPORTER_H_
