# With LD_LIBRARY_PATH set to this folder of the build, the tools load the double as they would CUDA.
add_library(cuda_double SHARED blas.cc device.cc driver.cc host_module.cc races.cc threads.cc)
target_link_libraries(cuda_double PRIVATE limber_cpu limber_cuda limber_llvm absl::node_hash_map Boost::context)
target_link_options(cuda_double PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
file(CREATE_LINK libcuda.so.1 ${CMAKE_CURRENT_BINARY_DIR}/libcublas.so.13 SYMBOLIC)
# Sanitizers lose track of code that switches stacks.
set_source_files_properties(races.cc threads.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

find_path(CUDA_HEADERS cublas_v2.h HINTS /usr/local/cuda/include)
if(CUDA_HEADERS)
  add_library(cuda_abi_check OBJECT abi_check.cc)
  target_include_directories(cuda_abi_check SYSTEM PRIVATE ${CUDA_HEADERS})
  target_link_libraries(cuda_abi_check PRIVATE limber_support)
endif()
