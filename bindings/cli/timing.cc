#include "bindings/cli/timing.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "bindings/cli/json_values.h"
#include "bindings/cpp/internals.h"
#include "kernels/cuda/mapping.h"
#include "support/arithmetic.h"
#include "support/files.h"
#include "support/text.h"
#include "vm/profiler.h"

namespace limber::cli {
namespace {

using vm::Clock;
using Totals = vm::Profiler::Totals;

constexpr double kProfileSeconds = 0.25;
constexpr size_t kMaxRowsShown = 20;
constexpr size_t kMaxTraceEvents = 1'000'000;

double Microseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

// The sorted times, in microseconds, of at least `least` runs.
absl::StatusOr<std::vector<double>> TimeRuns(Runner run, double seconds, size_t least) {
  std::vector<double> times;
  for (double total = 0; total < seconds * 1e6 || times.size() < least; total += times.back()) {
    const Clock::time_point start = Clock::now();
    RETURN_IF_ERROR(run());
    times.push_back(Microseconds(Clock::now() - start));
  }
  std::ranges::sort(times);
  return times;
}

std::string Table(const std::string& title, const std::map<std::string, Totals>& rows, double runs,
                  double run_us) {
  std::vector<std::pair<std::string, Totals>> sorted(rows.begin(), rows.end());
  std::ranges::sort(sorted, std::greater(), [](const auto& row) { return row.second.seconds; });
  while (sorted.size() > kMaxRowsShown) {
    sorted[kMaxRowsShown - 1].first = "all others";
    sorted[kMaxRowsShown - 1].second += sorted.back().second;
    sorted.pop_back();
  }
  std::string text = absl::StrFormat("%10s %6s %7s %8s %7s  %s\n", "us", "share", "calls",
                                     "GFLOP/s", "GB/s", title);
  for (const auto& [name, totals] : sorted) {
    const double us = totals.seconds * 1e6 / runs;
    absl::StrAppendFormat(&text, "%10.1f %5.1f%% %7.0f %8.1f %7.1f  %s\n", us, 100 * us / run_us,
                          static_cast<double>(totals.calls) / runs,
                          totals.operations / totals.seconds / 1e9,
                          totals.bytes / totals.seconds / 1e9, name);
  }
  return text;
}

// In the Trace Event format, which Perfetto and Chrome read.
std::string Trace(const vm::Program& program, const std::vector<vm::Profiler::Event>& events) {
  const auto format = [&](std::string* out, const vm::Profiler::Event& event) {
    const vm::CallSite& site = program.sites[event.site];
    absl::StrAppendFormat(
        out,
        R"({"name": %s, "ph": "X", "pid": 1, "tid": 1, "ts": %.3f, "dur": %.3f, "args": {"kernel": %s}})",
        JsonString(program.sources[site.source]), Microseconds(event.start - events[0].start),
        Microseconds(event.end - event.start),
        JsonString(kernels::Summarize(program.kernels[site.kernel])));
  };
  return absl::StrCat("{\"displayTimeUnit\": \"ns\", \"traceEvents\": [\n",
                      absl::StrJoin(events, ",\n", format), "\n]}\n");
}

}  // namespace

absl::StatusOr<std::string> Benchmark(Runner run, double seconds, bool as_json) {
  RETURN_IF_ERROR(TimeRuns(run, seconds / 10, 1).status());
  ASSIGN_OR_RETURN(const std::vector<double> times, TimeRuns(run, seconds, 3));
  const double median = (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2;
  const double slow = times[times.size() * 9 / 10];
  if (as_json)
    return absl::StrFormat(
        "{\"median_us\": %.3f, \"min_us\": %.3f, \"p90_us\": %.3f, \"runs\": %d}\n", median,
        times[0], slow, times.size());
  return absl::StrFormat("median %.1f us, fastest %.1f us, 90th percentile %.1f us, over %d runs\n",
                         median, times[0], slow, times.size());
}

absl::StatusOr<std::string> Profile(Runner run, const Executable& executable, Session& session,
                                    const std::string& trace_path) {
  const vm::Program& program = Internals::ProgramOf(executable);
  const allocator::Pool& pool = Internals::PoolOf(session);
  Internals::ForbidForks(session);
  Internals::ForbidRegions(session);
  ASSIGN_OR_RETURN(const std::vector<double> plain, TimeRuns(run, kProfileSeconds, 2));
  const int64_t blocks_before = pool.blocks_allocated();
  const int64_t source_calls_before = pool.source_calls();

  vm::Profiler profiler(program, 0);
  vm::Profiler tracer(program, kMaxTraceEvents);
  Internals::Observe(session, &profiler);
  const absl::StatusOr<std::vector<double>> observed = TimeRuns(run, kProfileSeconds, 1);
  const auto blocks = static_cast<double>(pool.blocks_allocated() - blocks_before);
  Internals::Observe(session, &tracer);
  const absl::Status traced = observed.ok() && !trace_path.empty() ? run() : observed.status();
  Internals::Observe(session, nullptr);
  RETURN_IF_ERROR(traced);
  if (!trace_path.empty())
    RETURN_IF_ERROR(WriteFileAtomically(trace_path, {Trace(program, tracer.events())}));

  std::map<std::string, Totals> by_kernel;
  std::map<std::string, Totals> by_source;
  Totals all;
  for (int s = 0; s < Count(program.sites); ++s) {
    const vm::CallSite& site = program.sites[s];
    const Totals& totals = profiler.sites()[s];
    if (totals.calls == 0) continue;
    const kernels::Kernel& kernel = program.kernels[site.kernel];
    const bool falls_back =
        program.target == vm::Target::kCuda && kernels::cuda::MissingOnDevice(kernel);
    by_kernel[absl::StrCat("k", site.kernel, " ", kernels::Summarize(kernel),
                           falls_back ? " (on the CPU)" : "")] += totals;
    by_source[Printable(program.sources[site.source])] += totals;
    all += totals;
  }
  const auto runs = static_cast<double>(observed->size());
  // Kernels may run slower while they are watched, or the machine may have been busier then.
  const double kernels_us = all.seconds * 1e6 / runs;
  const double run_us = std::max(plain[(plain.size() - 1) / 2], kernels_us);
  const double vm_us = run_us - kernels_us;
  return absl::StrCat(
      Table("kernel", by_kernel, runs, run_us), "\n", Table("source", by_source, runs, run_us),
      "\n",
      absl::StrFormat("a run takes %.1f us, of which the VM itself %.1f us (%.1f%%)\n", run_us,
                      vm_us, 100 * vm_us / run_us),
      absl::StrFormat("it takes %.0f blocks from its pool and %d from the system, and at most %d "
                      "bytes at once\n",
                      blocks / runs, pool.source_calls() - source_calls_before,
                      pool.peak_bytes_in_use()));
}

}  // namespace limber::cli
