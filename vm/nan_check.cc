#include "vm/nan_check.h"

#include <cmath>

#include "kernels/reference/evaluator.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::vm {
namespace {

bool HoldsNan(DType type, const char* data, int64_t bytes) {
  for (int64_t i = 0; IsFloat(type) && i < bytes / SizeOf(type); ++i) {
    if (std::isnan(Scalar::Load(type, data, i).ToDouble())) return true;
  }
  return false;
}

}  // namespace

absl::Status NanCheck::KernelFinished(int site_index, const kernels::Launch& launch,
                                      Clock::time_point, Clock::time_point) {
  const CallSite& site = program_.sites[site_index];
  const kernels::Kernel& kernel = program_.kernels[site.kernel];
  bool suspect = false;
  for (int b = 0; b < kernel.num_outputs; ++b)
    suspect |= HoldsNan(kernel.buffers[b], launch.buffers[b], launch.buffer_bytes[b]);
  if (!suspect) return absl::OkStatus();
  if (kernel.routine) return Invalid(Printable(program_.sources[site.source]), " makes a NaN");
  // This also clears a kernel that writes only part of its output, where the rest is still garbage.
  const std::optional<int> node = kernels::TraceNan(kernel, launch);
  if (!node && kernel.mixing)
    return Invalid(Printable(program_.sources[site.source]), " makes a NaN");
  if (!node) return absl::OkStatus();
  if (kernel.nodes[*node].kind == kernels::NodeKind::kLoad) {
    return Invalid(Printable(program_.sources[site.source]),
                   " is given a NaN by an input or a constant");
  }
  const int source = site.node_sources.empty() ? site.source : site.node_sources[*node];
  return Invalid(Printable(program_.sources[source]), " makes a NaN");
}

}  // namespace limber::vm
