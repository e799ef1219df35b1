#ifndef LIMBER_TESTS_HARNESS_RANDOM_LOOPS_H_
#define LIMBER_TESTS_HARNESS_RANDOM_LOOPS_H_

#include <random>

#include "tests/harness/graph.h"

namespace limber::testing {

// What a loop is made from: float32 `frames` of [steps, rows, 19], a vector of small int64 `ids`,
// which may be -1, and one more such number.
struct LoopInputs {
  ops::Tensor frames;
  ops::Tensor ids;
  Dim number;
};

// One of the loops that passes and regions look for: a stack of cells, a generator with a prompt, a
// walk of a tree or a graph, a selective scan, a loop that reads the end of its growing buffer, or
// a greedy decoder.
ops::Tensor RandomLoop(Graph& graph, const LoopInputs& inputs, std::mt19937& random);

}  // namespace limber::testing

#endif  // LIMBER_TESTS_HARNESS_RANDOM_LOOPS_H_
