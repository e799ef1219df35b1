#include "kernels/cores.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace limber::kernels {
namespace {

namespace fs = std::filesystem;

// The files are those of version 2 of control groups, and else of version 1.
std::optional<int> QuotaOf(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::clamp<int64_t>(quota / period, 1, INT32_MAX));
}

}  // namespace

// A container may see its own group as the root of the hierarchy, under a path that is the host's.
std::optional<int> QuotaCores(const fs::path& root) {
  std::optional<int> least;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // NUMBER:CONTROLLERS:PATH, with no controllers in version 2.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (!fields[1].empty() && !absl::StrContains("," + fields[1] + ",", ",cpu,")) continue;
    fs::path group = root / "sys/fs/cgroup" / (fields[1].empty() ? "" : "cpu");
    for (const fs::path& name : fs::path(fields[2])) {
      group /= name.relative_path();
      if (const std::optional<int> cores = QuotaOf(group))
        least = std::min(*cores, least.value_or(*cores));
    }
  }
  return least;
}

int AvailableCores() {
  static const int quota = QuotaCores("/").value_or(INT32_MAX);
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return std::clamp(cores, 1, quota);
}

}  // namespace limber::kernels
