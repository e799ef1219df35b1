#include "kernels/cpu/processor.h"

#ifdef __x86_64__
#define _Bool bool  // NOLINT(bugprone-reserved-identifier): the header is written for C.
#include <sys/platform/x86.h>
#endif

#include "absl/strings/str_cat.h"

namespace limber::kernels::cpu {
namespace {

#ifdef __x86_64__

Processor DetectHost() {
  constexpr std::pair<const char*, int> kFeatures[] = {{"sse3", x86_cpu_SSE3},
                                                       {"ssse3", x86_cpu_SSSE3},
                                                       {"sse4.1", x86_cpu_SSE4_1},
                                                       {"sse4.2", x86_cpu_SSE4_2},
                                                       {"popcnt", x86_cpu_POPCNT},
                                                       {"avx", x86_cpu_AVX},
                                                       {"avx2", x86_cpu_AVX2},
                                                       {"bmi", x86_cpu_BMI1},
                                                       {"bmi2", x86_cpu_BMI2},
                                                       {"f16c", x86_cpu_F16C},
                                                       {"fma", x86_cpu_FMA},
                                                       {"avxvnni", x86_cpu_AVX_VNNI},
                                                       {"avx512f", x86_cpu_AVX512F},
                                                       {"avx512bw", x86_cpu_AVX512BW},
                                                       {"avx512dq", x86_cpu_AVX512DQ},
                                                       {"avx512vl", x86_cpu_AVX512VL},
                                                       {"avx512vnni", x86_cpu_AVX512_VNNI}};
  Processor host = {"x86_64", {}};
  for (const auto& [name, index] : kFeatures) {
    if (x86_cpu_active(index)) host.features.insert(name);
  }
  return host;
}

bool HostPrefersManyStreams() {
  __builtin_cpu_init();
  return __builtin_cpu_is("intel");
}

#else

Processor DetectHost() {
#ifdef __aarch64__
  return {"aarch64", {"neon"}};  // Linux's ABI requires it.
#else
  return {"unknown", {}};
#endif
}

bool HostPrefersManyStreams() { return false; }

#endif

}  // namespace

const Processor& HostProcessor() {
  static const Processor* const host = new Processor(DetectHost());
  return *host;
}

Target TargetOf(const Processor& processor) {
  const bool is_arm = processor.architecture == "aarch64";
  Target target = {.triple = processor.architecture + "-unknown-linux-gnu",
                   .cpu = is_arm ? "generic" : "x86-64",
                   .features = "",
                   .prefers_many_streams = HostPrefersManyStreams()};
  for (const std::string& feature : processor.features)
    absl::StrAppend(&target.features, target.features.empty() ? "+" : ",+", feature);
  if (processor.features.contains("avx")) target.vector_bits = 256;
  if (processor.features.contains("avx512bw")) target.vector_bits = 512;
  if (target.vector_bits == 512 || is_arm) target.vector_registers = 32;
  return target;
}

}  // namespace limber::kernels::cpu
