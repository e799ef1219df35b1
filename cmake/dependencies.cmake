# The libraries that Limber is built on. `./dev` installs them.

find_package(absl REQUIRED)
find_package(Threads REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(FlatBuffers REQUIRED HINTS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/cmake/flatbuffers)
set(Boost_USE_STATIC_LIBS ON)
find_package(Boost REQUIRED COMPONENTS context)
find_program(FLATC flatc REQUIRED)  # The one for this machine, whatever is built.
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)

if(LIMBER_LITE_ONLY)
  return()
endif()

# LLVM is linked statically, which starts in a third of the time that the shared library takes.
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
llvm_map_components_to_libnames(llvm_libraries linker orcjit passes native
  AArch64CodeGen AArch64Desc AArch64Info NVPTXCodeGen NVPTXDesc NVPTXInfo X86CodeGen X86Desc X86Info)
add_library(limber_llvm INTERFACE)
target_include_directories(limber_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(limber_llvm INTERFACE ${llvm_libraries})

# oneDNN is optional: without it, plain C++ runs the convolutions that it would. TSan would misread
# its uninstrumented reference counts.
set(user_cache "$ENV{XDG_CACHE_HOME}")
if(NOT user_cache)
  set(user_cache "$ENV{HOME}/.cache")
endif()
set(LIMBER_ONEDNN ${user_cache}/limber-dev/onednn CACHE PATH "Where cmake/onednn is installed")
if(LIMBER_ONEDNN AND NOT LIMBER_SANITIZE MATCHES thread)
  file(GLOB onednn_archive CONFIGURE_DEPENDS ${LIMBER_ONEDNN}/lib/liblimber_dnnl.a)
endif()
add_library(limber_dnnl INTERFACE)
if(onednn_archive)
  target_compile_definitions(limber_dnnl INTERFACE LIMBER_HAS_ONEDNN)
  target_include_directories(limber_dnnl SYSTEM INTERFACE ${LIMBER_ONEDNN}/include)
  target_link_libraries(limber_dnnl INTERFACE ${onednn_archive})
  if(SKBUILD)
    install(DIRECTORY ${LIMBER_ONEDNN}/licences/
      DESTINATION ${SKBUILD_METADATA_DIR}/licenses/onednn)
  endif()
else()
  message(STATUS "Building without oneDNN")
endif()

# Only ONNX's message definitions are used: the packaged checker knows nothing after opset 17.
find_package(Protobuf REQUIRED)
find_file(ONNX_PROTO onnx/onnx.proto REQUIRED)
get_filename_component(onnx_folder ${ONNX_PROTO} DIRECTORY)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/onnx.pb.cc ${generated}/onnx.pb.h
  COMMAND protobuf::protoc --cpp_out=lite:${generated} -I ${onnx_folder} ${ONNX_PROTO}
  DEPENDS ${ONNX_PROTO})
add_library(limber_onnx_proto STATIC ${generated}/onnx.pb.cc)
target_compile_options(limber_onnx_proto PRIVATE -w)
target_include_directories(limber_onnx_proto SYSTEM PUBLIC ${generated})
target_link_libraries(limber_onnx_proto PUBLIC protobuf::libprotobuf-lite)
