# What `cmake --install` and CPack put in place. A wheel takes only what bindings/python installs.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Limber)
install(TARGETS vmrun-lite)
install(TARGETS lite EXPORT LimberTargets)
if(NOT LIMBER_LITE_ONLY)
  install(TARGETS vmcompile vminspect vmrun)
  install(TARGETS runtime compiler EXPORT LimberTargets)
endif()
install(DIRECTORY bindings/cpp/limber bindings/c/limber TYPE INCLUDE)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/limber)
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/limber)
if(onednn_archive)
  install(DIRECTORY ${LIMBER_ONEDNN}/licences/
    DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/limber/onednn)
endif()
install(EXPORT LimberTargets NAMESPACE Limber:: DESTINATION ${package_folder})

configure_package_config_file(cmake/LimberConfig.cmake.in LimberConfig.cmake
  INSTALL_DESTINATION ${package_folder} PATH_VARS CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(LimberConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/LimberConfig.cmake ${PROJECT_BINARY_DIR}/LimberConfigVersion.cmake
  DESTINATION ${package_folder})

# The .pc files find the prefix from their own place, so an installation can be moved.
file(RELATIVE_PATH pc_to_prefix /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
function(limber_pkg_config pc_name pc_library pc_requires pc_description)
  configure_file(cmake/limber.pc.in ${pc_name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${pc_name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
limber_pkg_config(limber-lite-c limber_lite "" "Limber's runtime without a compiler, for C")
limber_pkg_config(limber-lite limber_lite "absl_span absl_statusor"
  "Limber's runtime without a compiler, for C++20")
if(NOT LIMBER_LITE_ONLY)
  limber_pkg_config(limber-c limber "" "Limber's runtime, for C")
  limber_pkg_config(limber limber "absl_span absl_statusor" "Limber's runtime, for C++20")
  limber_pkg_config(limber-compiler limber_compiler limber "Limber's compiler, for C++20")
endif()

set(CPACK_GENERATOR DEB)
if(LIMBER_LITE_ONLY)
  set(CPACK_PACKAGE_NAME limber-lite)
  set(CPACK_DEBIAN_PACKAGE_CONFLICTS limber)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS libabsl-dev)
else()
  set(CPACK_PACKAGE_NAME limber)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS libabsl-dev)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS binutils)
endif()
set(CPACK_PACKAGE_CONTACT "The Limber project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY ${PROJECT_DESCRIPTION})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
