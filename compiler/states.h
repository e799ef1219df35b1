#ifndef LIMBER_COMPILER_STATES_H_
#define LIMBER_COMPILER_STATES_H_

#include <map>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "ir/graph.h"

namespace limber {

// Whether the name is the pattern, or fits it with any text in the place of each `*`.
bool NameFits(absl::string_view name, absl::string_view pattern);

// Makes a state of each input that fits a key of `ties`. The value names the output that gives its
// next value, where each `*` stands for what that of the key did. An input's own name comes before
// any pattern. The states that fit any of `set_once` take only their first value.
absl::Status TieStates(const std::map<std::string, std::string>& ties,
                       const std::set<std::string>& set_once, ir::Module& module);

}  // namespace limber

#endif  // LIMBER_COMPILER_STATES_H_
