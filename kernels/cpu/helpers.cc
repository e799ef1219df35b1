#include "kernels/cpu/helpers.h"

#include <cstring>

#include "ir/core/scalar_fn.h"
#include "kernels/cpu/region_products.h"
#include "kernels/float_helper.h"

namespace limber::kernels::cpu {
namespace {

double FloatHelper(int32_t fn, double a, double b) {
  return EvaluateFloat(static_cast<ScalarFn>(fn), a, b);
}

int64_t Reserve(RegionHost* host, RegionMemory* slot, int64_t bytes, int64_t grows) {
  return host->Reserve(*slot, bytes, grows != 0);
}
int64_t Call(RegionHost* host, int64_t call, char* const* buffers, const int64_t* buffer_bytes,
             const int64_t* parameters) {
  return host->Call(static_cast<int>(call), buffers, buffer_bytes, parameters);
}
void MultiplyFewRows(RegionProducts* products, int64_t call, char* const* buffers,
                     const int64_t* parameters, int64_t rows, int64_t goes_backwards) {
  products->Run(call, {buffers, parameters, static_cast<int>(rows), goes_backwards != 0});
}
int64_t Poll(RegionHost* host) { return host->Poll(); }

Helper Offer(const char* name, auto* function) { return {name, reinterpret_cast<void*>(function)}; }

}  // namespace

absl::Span<const Helper> Helpers() {
  static const Helper kHelpers[] = {Offer(kFloatHelperName, FloatHelper),
                                    Offer(kReserveName, Reserve),
                                    Offer(kCallName, Call),
                                    Offer(kMultiplyName, MultiplyFewRows),
                                    Offer(kPollName, Poll),
                                    Offer("memmove", std::memmove)};
  return kHelpers;
}

}  // namespace limber::kernels::cpu
