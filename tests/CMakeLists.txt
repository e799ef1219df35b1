find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(cuda)
limber_library(harness harness PUBLIC limber_api limber_compiler GTest::gmock)

add_library(limber_fuzz STATIC fuzz/targets.cc fuzz/trial_run.cc)
target_link_libraries(limber_fuzz PUBLIC limber_api limber_cli limber_onnx limber_relay)
add_library(limber_onnx_mutator OBJECT fuzz/onnx_mutator.cc)
target_link_libraries(limber_onnx_mutator PRIVATE limber_onnx_proto)
if(LIMBER_SANITIZE MATCHES fuzzer)
  foreach(target Arrays Executable Onnx Relay)
    string(TOLOWER fuzz_${target} program)
    add_executable(${program} fuzz/entry.cc)
    target_compile_definitions(${program} PRIVATE LIMBER_FUZZ_TARGET=${target})
    target_link_libraries(${program} PRIVATE limber_fuzz -fsanitize=fuzzer)
  endforeach()
  target_link_libraries(fuzz_onnx PRIVATE limber_onnx_mutator)
endif()

function(limber_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE limber_harness GTest::gtest_main)
  target_compile_definitions(${name} PRIVATE LIMBER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  gtest_discover_tests(${name} NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60
    PROPERTIES ENVIRONMENT LIMBER_CACHE_DIR=${PROJECT_BINARY_DIR}/test-kernels)
endfunction()

# These replace operator new, and are all that has to be built for TSan.
limber_test(limber_session_tests session_test.cc together_test.cc)

file(GLOB test_sources CONFIGURE_DEPENDS *_test.cc)
list(FILTER test_sources EXCLUDE REGEX "session_test|together_test")
limber_test(limber_tests ${test_sources})
target_link_libraries(limber_tests PRIVATE cuda_double limber_compile_file limber_fuzz)
