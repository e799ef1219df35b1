// The build assumes only the architecture's baseline. This is for the few loops in C++ that need
// more.

#ifndef LIMBER_SUPPORT_WIDEST_VECTORS_H_
#define LIMBER_SUPPORT_WIDEST_VECTORS_H_

namespace limber {

#ifdef __x86_64__
template <typename Job, typename... Arguments>
[[gnu::target("avx2,fma")]] void RunWithAvx2(Arguments... arguments) {
  Job::template Run<32>(arguments...);
}
template <typename Job, typename... Arguments>
[[gnu::target("avx512f")]] void RunWithAvx512(Arguments... arguments) {
  Job::template Run<64>(arguments...);
}
#endif

// Calls Job::Run<bytes of a vector>, as compiled for the host's vectors. That holds only for what
// is inlined, so Run and its loops must be marked always_inline.
template <typename Job, typename... Arguments>
void RunWithWidestVectors(Arguments... arguments) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return RunWithAvx512<Job>(arguments...);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return RunWithAvx2<Job>(arguments...);
#endif
  Job::template Run<16>(arguments...);
}

}  // namespace limber

#endif  // LIMBER_SUPPORT_WIDEST_VECTORS_H_
