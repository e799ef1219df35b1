// Counts of n-grams of integer tokens. Every position walks a trie of the known ones at once.

#include <algorithm>
#include <map>

#include "compiler/onnx/op_table.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/shape.h"
#include "compiler/ops/table.h"

namespace limber::onnx {
namespace {

// The code grows with the length.
constexpr int kLongestGram = 32;
constexpr int64_t kMaxColumns = 1 << 26;

// Its tokens are numbered from 1, and its root is node 0. Tokens and nodes that it lacks are 0 and
// -1, from which no edge leads.
struct Trie {
  int64_t EdgesOfNode() const { return std::ssize(numbers) + 1; }

  std::map<int64_t, int64_t> numbers;
  std::map<int64_t, int64_t> edges;    // By node * EdgesOfNode() + token.
  std::map<int64_t, int64_t> columns;  // Of the nodes that are counted.
  int depth = 0;
};

absl::StatusOr<Trie> ReadTrie(const Node& n, const std::vector<int64_t>& columns) {
  ASSIGN_OR_RETURN(const int64_t shortest, n.Size("min_gram_length", 0, 1));
  ASSIGN_OR_RETURN(const int64_t longest, n.Size("max_gram_length", 0, shortest));
  const std::vector<int64_t> pool = n.Ints("pool_int64s");
  std::vector<int64_t> starts = n.Ints("ngram_counts");
  starts.push_back(Count(pool));
  if (starts[0] < 0 || !std::ranges::is_sorted(starts))
    return Invalid("has ngram_counts that are not positions in its pool, in order");
  Trie trie;
  for (const int64_t token : pool) trie.numbers.try_emplace(token, trie.EdgesOfNode());
  int gram = 0;
  for (int length = 1; length < Count(starts); ++length) {
    if ((starts[length] - starts[length - 1]) % length != 0)
      return Invalid("has a pool whose ", length, "-grams are cut short");
    for (int64_t start = starts[length - 1]; start < starts[length]; start += length, ++gram) {
      if (gram == Count(columns)) return Invalid("has more n-grams than ngram_indexes");
      if (length < shortest || length > longest) continue;
      if (length > kLongestGram) return Unsupported("has n-grams longer than ", kLongestGram);
      int64_t node = 0;
      for (int i = 0; i < length; ++i) {
        const int64_t edge = node * trie.EdgesOfNode() + trie.numbers[pool[start + i]];
        node = trie.edges.try_emplace(edge, Count(trie.edges) + 1).first->second;
      }
      if (!trie.columns.emplace(node, columns[gram]).second)
        return Invalid("has an n-gram twice in its pool");
      trie.depth = length;
    }
  }
  return trie;
}

// tokens[rows, length] to float32 [rows, columns].
Tensor CountGrams(const Trie& trie, Tensor tokens, int64_t most_skips, int64_t columns) {
  ops::Composer& c = tokens.composer();
  const Dim &rows = tokens.dim(0), &length = tokens.dim(1);
  const Tensor numbers = LookUp(trie.numbers, tokens, 0);
  // Whatever is not known is counted in a spare column.
  Tensor counts = Full(c, DType::kI32, {rows, columns + 1}, 0);
  Tensor nodes = FromDim(c, 0);
  for (int step = 0; step < trie.depth; ++step) {
    // [rows, strides, length]. A single token is counted once, and not for each stride.
    const Dim strides = step == 0 ? 1 : Min(most_skips + 1, length);
    const Tensor position = Iota(c, length) + (Unsqueeze(Iota(c, strides), 1) + 1) * step;
    const Tensor next = Where(position < length, GatherUnchecked(numbers, 1, {position}), 0);
    nodes = LookUp(trie.edges, nodes * trie.EdgesOfNode() + next, -1);
    const Tensor found =
        Reshape(LookUp(trie.columns, nodes, columns), {rows, AsExtent(c, strides * length)});
    counts = PutAlongAxis(counts, found, Full(c, DType::kI32, found.dims(), 1), 1, ScalarFn::kAdd);
  }
  return Cast(Narrow(counts, 1, 0, columns), DType::kF32);
}

absl::Status TfIdfVectorizer(Node& n) {
  enum Mode : uint8_t { kTf, kIdf };
  if (n.Has("pool_strings")) return Unsupported("has pool_strings, but strings are not supported");
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 1, 2));
  if (!IsInteger(x.dtype())) return Invalid("needs integers as tokens, not ", NameOf(x.dtype()));
  ASSIGN_OR_RETURN(const int mode, n.Choice("mode", {"TF", "IDF", "TFIDF"}));
  ASSIGN_OR_RETURN(const int64_t most_skips, n.Size("max_skip_count", 0, 0));
  ASSIGN_OR_RETURN(const std::vector<int64_t> columns,
                   n.Sizes("ngram_indexes", std::max(Count(n.Ints("ngram_indexes")), 1), 0, 0));
  ASSIGN_OR_RETURN(const Trie trie, ReadTrie(n, columns));
  const int64_t width = std::ranges::max(columns) + 1;
  if (width > kMaxColumns) return Unsupported("has more than ", kMaxColumns, " columns");

  const Tensor tokens = Cast(x.rank() == 1 ? Unsqueeze(x, 0) : x, DType::kI64);
  Tensor y = CountGrams(trie, tokens, most_skips, width);
  if (mode == kIdf) y = Minimum(y, 1);
  if (const std::vector<double> weights = n.Floats("weights"); mode != kTf && !weights.empty()) {
    if (weights.size() != columns.size())
      return Invalid("has ", weights.size(), " weights for ", columns.size(), " n-grams");
    std::vector<double> by_column(width);
    for (int i = 0; i < Count(columns); ++i) by_column[columns[i]] = weights[i];
    y = y * FloatTable(n.composer(), DType::kF32, by_column);
  }
  return n.Give(x.rank() == 1 ? SelectAt(y, 0, 0) : y);
}

constexpr OpRow kRows[] = {{"TfIdfVectorizer", TfIdfVectorizer, 1}};

}  // namespace

OpFamily NGramOps() { return {"N-grams", kRows}; }

}  // namespace limber::onnx
