// Seeded random programs: dynamic shapes, nested loops and branches, lists and shared values.
//
// Floats only pass through continuous functions, and every choice (an index, a branch, a size) is
// made from integers, so that rounding cannot change a program's course.

#ifndef LIMBER_TESTS_HARNESS_RANDOM_PROGRAM_H_
#define LIMBER_TESTS_HARNESS_RANDOM_PROGRAM_H_

#include <vector>

#include "ir/graph.h"
#include "limber/value.h"

namespace limber::testing {

// Built with no simplification at all.
ir::Module RandomProgram(uint32_t seed);
// One with the same inputs and state, and nothing but a loop from random_loops.h.
ir::Module RandomLoopProgram(uint32_t seed);

// A first state for any random program.
std::vector<Value> RandomState(uint32_t seed);

// Inputs for any random program. Extents include 0 and 1, and some inputs make programs fail.
std::vector<Value> RandomInputs(uint32_t seed);

}  // namespace limber::testing

#endif  // LIMBER_TESTS_HARNESS_RANDOM_PROGRAM_H_
