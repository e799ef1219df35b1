// A feature is a word of the format's vocabulary that a reader cannot do without: "instruction
// fork", "function atanh", "weights int8", "startup". A file lists those that it uses, so a release
// that lacks one can say which. Most come from the tables that define the vocabulary, so a new row
// there is a new feature. Names never change.

#ifndef LIMBER_VM_FORMAT_FEATURES_H_
#define LIMBER_VM_FORMAT_FEATURES_H_

#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "vm/program.h"

namespace limber::vm {

// All that this release can run.
const std::set<std::string>& KnownFeatures();

// Those that a verified program needs.
std::set<std::string> FeaturesOf(const Program& program);

// Fails with the names of those that are not known, worded to follow the file's name.
absl::Status RequireFeatures(absl::Span<const std::string> needed);

}  // namespace limber::vm

#endif  // LIMBER_VM_FORMAT_FEATURES_H_
