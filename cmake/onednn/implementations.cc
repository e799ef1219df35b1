// Stands in for oneDNN's lists of implementations, which name every one that it has for every type,
// and so would pull them all into the build and into Limber's binaries.

#include "cpu/cpu_engine.hpp"
#include "cpu/x64/jit_brgemm_1x1_conv.hpp"
#include "cpu/x64/jit_brgemm_conv.hpp"

#ifdef LIMBER_FOR_COMPARISON
#include "cpu/x64/jit_brdgmm_dw_conv.hpp"
#include "cpu/x64/jit_brgemm_conv_bwd_strided.hpp"
#include "cpu/x64/jit_brgemm_deconv.hpp"
#include "cpu/x64/jit_uni_x8s8s32x_convolution.hpp"
#include "cpu/x64/matmul/brgemm_matmul.hpp"
#define COMPARED(...) CPU_INSTANCE(__VA_ARGS__)
#else
#define COMPARED(...)
#endif

// Defines a function that gives the instances, in the order in which they are tried.
#define DEFINE_LIST(declaration, ...)                             \
  const impl_list_item_t* declaration {                           \
    static const impl_list_item_t list[] = {__VA_ARGS__ nullptr}; \
    return list;                                                  \
  }
#define IMPLEMENT(kind, ...) DEFINE_LIST(get_##kind##_impl_list(const kind##_desc_t*), __VA_ARGS__)

namespace dnnl::impl::cpu {

// clang-format off
IMPLEMENT(convolution,
          COMPARED(x64::brdgmm_dw_convolution_fwd_t)
          CPU_INSTANCE(x64::brgemm_1x1_convolution_fwd_t<x64::avx512_core>)
          COMPARED(x64::brgemm_convolution_fwd_t<x64::avx512_core_vnni>)
          CPU_INSTANCE(x64::brgemm_convolution_fwd_t<x64::avx512_core>)
          CPU_INSTANCE(x64::brgemm_1x1_convolution_fwd_t<x64::avx2>)
          COMPARED(x64::brgemm_convolution_fwd_t<x64::avx2_vnni>)
          CPU_INSTANCE(x64::brgemm_convolution_fwd_t<x64::avx2>)
          COMPARED(x64::jit_uni_x8s8s32x_convolution_fwd_t<x64::avx2>)
          // A deconvolution with a stride is made of these.
          COMPARED(x64::brgemm_convolution_bwd_strided_t<x64::avx512_core>)
          COMPARED(x64::brgemm_convolution_bwd_strided_t<x64::avx2>))
IMPLEMENT(deconvolution,
          COMPARED(x64::brgemm_deconvolution_fwd_t<x64::avx512_core>)
          COMPARED(x64::brgemm_deconvolution_fwd_t<x64::avx2>))
IMPLEMENT(matmul,
          COMPARED(x64::matmul::brgemm_matmul_t<x64::avx512_core>)
          COMPARED(x64::matmul::brgemm_matmul_t<x64::avx2>))
// clang-format on

IMPLEMENT(batch_normalization)
IMPLEMENT(binary)
IMPLEMENT(eltwise)
IMPLEMENT(group_normalization)
IMPLEMENT(inner_product)
IMPLEMENT(layer_normalization)
IMPLEMENT(lrn)
IMPLEMENT(pooling)
IMPLEMENT(prelu)
IMPLEMENT(reduction)
IMPLEMENT(resampling)
IMPLEMENT(rnn)
IMPLEMENT(shuffle)
IMPLEMENT(softmax)
DEFINE_LIST(cpu_engine_impl_list_t::get_concat_implementation_list())
DEFINE_LIST(cpu_engine_impl_list_t::get_sum_implementation_list())
DEFINE_LIST(cpu_engine_impl_list_t::get_reorder_implementation_list(const memory_desc_t*,
                                                                    const memory_desc_t*))

}  // namespace dnnl::impl::cpu
