#ifndef LIMBER_KERNELS_CORES_H_
#define LIMBER_KERNELS_CORES_H_

#include <filesystem>
#include <optional>

namespace limber::kernels {

// The cores that this process may use, given its affinity and the quotas of its control groups.
int AvailableCores();

// The cores' worth of time that the tightest of the process's control groups allows, counting those
// that they are nested in. `root` is where /proc and /sys are.
std::optional<int> QuotaCores(const std::filesystem::path& root);

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_CORES_H_
