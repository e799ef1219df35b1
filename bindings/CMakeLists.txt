# The two runtimes share all their objects but one, which says where their code comes from.
limber_library(api_common cpp PUBLIC absl::node_hash_map limber_vm limber_cpu_runtime)
target_include_directories(limber_api_common PUBLIC cpp)
limber_library(api_lite cpp/lite PUBLIC limber_api_common)
if(NOT LIMBER_LITE_ONLY)
  limber_library(api cpp/full PUBLIC limber_api_common limber_cpu limber_cuda)
  add_library(limber_compile_file STATIC cpp/compiler/compile_file.cc)
  target_link_libraries(limber_compile_file PUBLIC limber_api limber_onnx limber_relay)
endif()

add_subdirectory(cli)
if(LIMBER_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(SKBUILD)
  return()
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
  # The pool's threads never end, so `dlclose` must leave their code in place.
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ${file} LINK_DEPENDS ${exports}
    VERSION ${PROJECT_VERSION} SOVERSION 0)  # It never changes: C programs keep running.
endfunction()

add_library(limber_c_api OBJECT c/c_api.cc)
target_include_directories(limber_c_api PRIVATE c)
target_link_libraries(limber_c_api PRIVATE limber_api_common)

# Limber::C_NAME is the same library, without the requirements of its C++ headers.
function(limber_runtime name c_name file archive)
  limber_shared_library(${name} ${file} $<TARGET_OBJECTS:limber_c_api> ${archive} cpp/runtime.map)
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/c>)
  add_library(${c_name} INTERFACE)
  add_library(Limber::${c_name} ALIAS ${c_name})
  target_link_libraries(${c_name} INTERFACE $<BUILD_INTERFACE:${name}>)
endfunction()

limber_runtime(lite lite_c limber_lite limber_api_lite)
if(NOT LIMBER_LITE_ONLY)
  limber_runtime(runtime c limber limber_api)
  limber_shared_library(compiler limber_compiler cpp/compiler/compile.cc limber_compile_file
    cpp/compiler/compiler.map)
  target_link_libraries(compiler INTERFACE runtime)
endif()
