# This is also a project of its own, against an installed Limber: cmake -S examples -B FOLDER
cmake_minimum_required(VERSION 3.25)
project(LimberExamples LANGUAGES C CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(Limber REQUIRED)
endif()

add_executable(dates dates/dates.cc)
target_link_libraries(dates PRIVATE Limber::runtime)

add_executable(dates_c dates/dates.c)
target_link_libraries(dates_c PRIVATE Limber::c)

add_executable(dates_lite dates/dates.c)
target_link_libraries(dates_lite PRIVATE Limber::lite_c)

if(LIMBER_SANITIZE)
  # A sanitized library needs the part of the sanitizers' runtime that only C++ programs get.
  set_target_properties(dates_lite PROPERTIES LINKER_LANGUAGE CXX)
endif()
