# Builds the part of oneDNN that Limber uses, from the sources in ONEDNN_SOURCE. `./dev` runs it.
# oneDNN's own options still compile some 300 files, most of them for what they switch off.

cmake_minimum_required(VERSION 3.25)
project(OneDnnForLimber LANGUAGES C CXX)

set(CMAKE_BUILD_TYPE Release)
# Its kernels are generated at run time, so more optimisation would only lengthen the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG -w -ffunction-sections -fdata-sections")
set(CMAKE_CXX_STANDARD 17)
set(DNNL_LIBRARY_TYPE STATIC CACHE STRING "")
set(DNNL_CPU_RUNTIME SEQ CACHE STRING "")  # Limber splits the work among its own threads.
set(DNNL_ENABLE_WORKLOAD INFERENCE CACHE STRING "")
set(DNNL_ENABLE_PRIMITIVE "CONVOLUTION;MATMUL;REORDER" CACHE STRING "")
set(DNNL_ENABLE_PRIMITIVE_CPU_ISA AVX512 CACHE STRING "")
set(ONEDNN_ENABLE_GEMM_KERNELS_ISA NONE CACHE STRING "")
foreach(feature IN ITEMS ONEDNN_BUILD_GRAPH DNNL_VERBOSE DNNL_ENABLE_PRIMITIVE_CACHE
    DNNL_ENABLE_JIT_PROFILING DNNL_ENABLE_ITT_TASKS)
  set(${feature} OFF CACHE BOOL "")
endforeach()
add_subdirectory(${ONEDNN_SOURCE} onednn EXCLUDE_FROM_ALL)
set(src ${ONEDNN_SOURCE}/src)

function(keep_sources target folder)
  list(TRANSFORM ARGN REPLACE .+ ${src}/${folder}/\\0.cpp)
  set_property(TARGET ${target} PROPERTY SOURCES ${ARGN})
endfunction()
keep_sources(dnnl_cpu cpu
  bfloat16 binary_injector_utils cpu_engine float16 jit_utils/jit_utils platform scale_utils)
keep_sources(dnnl_cpu_x64 cpu/x64
  amx_tile_configure brgemm/brgemm brgemm/brgemm_containers brgemm/brgemm_utils
  brgemm/jit_brdgmm_kernel brgemm/jit_brgemm_amx_uker brgemm/jit_brgemm_kernel cpu_isa_traits
  injectors/injector_utils injectors/jit_uni_binary_injector injectors/jit_uni_eltwise_injector
  injectors/jit_uni_postops_injector jit_avx512_core_amx_conv_kernel jit_avx512_core_fp16cvt
  jit_avx512_core_fp8cvt jit_avx512_core_scale_precompute jit_brgemm_1x1_conv jit_brgemm_conv
  jit_brgemm_conv_comp_pad_kernel jit_brgemm_conv_trans_kernel jit_brgemm_conv_utils
  jit_brgemm_post_ops jit_brgemm_primitive_conf jit_brgemm_transpose_utils jit_generator
  jit_uni_convert_xf16
  # Only for bench/against_onednn.cc.
  cpu_barrier cpu_reducer jit_avx512_sparse_decompress_kernel jit_brdgmm_dw_conv
  jit_brgemm_conv_bwd_copy_kernel jit_brgemm_conv_bwd_strided jit_brgemm_conv_bwd_trans_kernel
  jit_brgemm_conv_bwd_utils jit_brgemm_deconv jit_uni_x8s8s32x_conv_kernel
  jit_uni_x8s8s32x_convolution matmul/brgemm_matmul matmul/brgemm_matmul_copy_utils
  matmul/brgemm_matmul_utils)
# These call the kernels, once for each line of each group.
set_property(SOURCE ${src}/cpu/x64/jit_brgemm_conv.cpp ${src}/cpu/x64/jit_brgemm_1x1_conv.cpp
  TARGET_DIRECTORY dnnl_cpu_x64 PROPERTY COMPILE_OPTIONS -O2)
set(headers ${src}/common/primitive.hpp ${src}/common/dnnl_thread.hpp)
target_precompile_headers(dnnl_common PRIVATE ${headers})
target_precompile_headers(dnnl_cpu_x64 PRIVATE ${headers} ${src}/cpu/x64/jit_generator.hpp
  ${src}/cpu/x64/injectors/jit_uni_postops_injector.hpp)

# The archive has the short lists. A program that links compared.o gets the longer ones instead.
foreach(lists IN ITEMS used compared)
  add_library(${lists} OBJECT implementations.cc)
  target_include_directories(${lists} PRIVATE $<TARGET_PROPERTY:dnnl_cpu,INCLUDE_DIRECTORIES>)
  target_compile_definitions(${lists} PRIVATE $<TARGET_PROPERTY:dnnl_cpu,COMPILE_DEFINITIONS>)
  target_compile_options(${lists} PRIVATE -fPIC -fvisibility=hidden)
endforeach()
target_compile_definitions(compared PRIVATE LIMBER_FOR_COMPARISON)
add_library(limber_dnnl STATIC)
target_link_libraries(limber_dnnl PRIVATE used dnnl_common dnnl_cpu dnnl_cpu_x64)

install(TARGETS limber_dnnl DESTINATION lib)
install(FILES $<TARGET_OBJECTS:compared> DESTINATION lib RENAME compared.o)
install(DIRECTORY ${ONEDNN_SOURCE}/include/oneapi ${PROJECT_BINARY_DIR}/onednn/include/oneapi
  DESTINATION include)
install(FILES ${ONEDNN_SOURCE}/LICENSE ${ONEDNN_SOURCE}/THIRD-PARTY-PROGRAMS DESTINATION licences)
