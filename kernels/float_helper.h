#ifndef LIMBER_KERNELS_FLOAT_HELPER_H_
#define LIMBER_KERNELS_FLOAT_HELPER_H_

namespace limber::kernels {

// For what it has no instructions of its own, the CPU's code calls EvaluateFloat under this name.
inline constexpr char kFloatHelperName[] = "limber_evaluate_float";

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_FLOAT_HELPER_H_
