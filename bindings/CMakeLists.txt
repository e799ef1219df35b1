limber_library(api cpp PUBLIC absl::node_hash_map limber_vm limber_cpu limber_cuda)
target_include_directories(limber_api PUBLIC cpp)
add_library(limber_compile_file STATIC cpp/compiler/compile_file.cc)
target_link_libraries(limber_compile_file PUBLIC limber_api limber_onnx limber_relay)

add_subdirectory(cli)
if(LIMBER_BUILD_PYTHON)
  add_subdirectory(python)
endif()

# Limber::NAME exports only what its list names. LLVM and the rest stay inside it, so the process
# may hold other copies of them.
function(limber_shared_library name file source archive exports)
  add_library(${name} SHARED ${source})
  add_library(Limber::${name} ALIAS ${name})
  target_link_libraries(${name} PUBLIC absl::span absl::statusor PRIVATE ${archive})
  target_include_directories(${name} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/cpp> $<INSTALL_INTERFACE:include>)
  target_compile_features(${name} INTERFACE cxx_std_20)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/${exports})
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports})
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ${file} LINK_DEPENDS ${exports}
    VERSION ${PROJECT_VERSION} SOVERSION 0)  # It never changes: C programs keep running.
endfunction()

if(NOT SKBUILD)
  limber_shared_library(runtime limber c/c_api.cc limber_api cpp/runtime.map)
  target_include_directories(runtime PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/c>)
  limber_shared_library(compiler limber_compiler cpp/compiler/compile.cc limber_compile_file
    cpp/compiler/compiler.map)
  target_link_libraries(compiler INTERFACE runtime)

  # The same runtime, without the requirements of its C++ headers.
  add_library(c INTERFACE)
  add_library(Limber::c ALIAS c)
  target_link_libraries(c INTERFACE $<BUILD_INTERFACE:runtime>)
endif()
