cmake_minimum_required(VERSION 3.25)
project(Limber VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "A compiler and VM for models with dynamic shapes, loops, lists and trees")

option(LIMBER_LITE_ONLY "Build only the lite runtime, which needs no LLVM, protobuf or oneDNN" OFF)
option(LIMBER_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(LIMBER_BUILD_PYTHON "Build the Python package, for a Python that has nanobind" OFF)
set(LIMBER_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

include(cmake/layers.cmake)
include(cmake/settings.cmake)
include(cmake/dependencies.cmake)
include(cmake/device_math.cmake)

# Each library is a folder, and may include only what it lists. The build checks that.
limber_library(support support
  PUBLIC absl::cleanup absl::fixed_array absl::flat_hash_map absl::flat_hash_set absl::span absl::statusor
         absl::str_format absl::strings flatbuffers::flatbuffers)
limber_library(core ir/core PUBLIC limber_support)
limber_library(allocator allocator PUBLIC limber_support)
limber_library(kernels kernels kernels/reference PUBLIC limber_core limber_allocator Threads::Threads)
limber_schemas(limber_kernels kernels/kernel.fbs)
limber_library(cpu_runtime kernels/cpu PUBLIC limber_kernels PRIVATE ${CMAKE_DL_LIBS})
if(LIMBER_SANITIZE MATCHES undefined)
  # This check looks for a mark in front of each function that is called, which JIT code lacks.
  target_compile_options(limber_cpu_runtime PRIVATE -fno-sanitize=function)
endif()
limber_library(vm vm vm/format vm/regions PUBLIC limber_kernels PRIVATE Boost::context)
set_source_files_properties(vm/fiber.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
limber_schemas(limber_vm vm/format/program.fbs vm/format/signature.fbs)
# Merging the loads of neighbouring registers makes each wait for the stores before it.
target_compile_options(limber_vm PRIVATE -fno-tree-slp-vectorize)
# The tools ask it which kernels a GPU runs, even where they have no back end for one.
add_library(limber_cuda_mapping STATIC kernels/cuda/mapping.cc)
target_link_libraries(limber_cuda_mapping PUBLIC limber_kernels)
limber_stamp_sources("kernels/codegen/version.cc;kernels/cpu/manifest.cc" LIMBER_GENERATOR_HASH
  ir/core/*.* kernels/codegen/* kernels/*/llvm/* kernels/cpu/*.* kernels/cuda/mapping.*
  kernels/cuda/region_layout.* kernels/description.* kernels/float_helper.h kernels/footprint.*
  kernels/panels.* kernels/region.*)

if(NOT LIMBER_LITE_ONLY)
  limber_library(codegen kernels/codegen PUBLIC limber_kernels PRIVATE limber_llvm)
  limber_library(onednn kernels/cpu/onednn PUBLIC limber_kernels PRIVATE limber_dnnl)
  limber_library(cpu kernels/cpu/llvm PUBLIC limber_cpu_runtime limber_codegen limber_onednn
    PRIVATE limber_llvm)
  limber_library(cuda kernels/cuda kernels/cuda/llvm EXCEPT kernels/cuda/mapping.cc
    PUBLIC limber_codegen limber_cuda_mapping PRIVATE limber_llvm ${CMAKE_DL_LIBS})
  limber_device_math(kernels/cuda/llvm/math_library.cc)
  limber_library(ir ir PUBLIC limber_core)
  limber_library(compiler compiler compiler/ops compiler/passes compiler/fusion compiler/emit
    PUBLIC limber_ir limber_vm)
  limber_library(onnx compiler/onnx compiler/onnx/ops compiler/onnx/contrib compiler/onnx/proto
    PUBLIC limber_compiler PRIVATE limber_onnx_proto)
  limber_library(relay compiler/relay compiler/relay/operators PUBLIC limber_compiler
    PRIVATE nlohmann_json::nlohmann_json)
endif()
add_subdirectory(bindings)
limber_check_layers()

if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()
if(LIMBER_LITE_ONLY)
  return()
endif()
if(NOT SKBUILD)
  add_subdirectory(examples)
endif()
if(LIMBER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
