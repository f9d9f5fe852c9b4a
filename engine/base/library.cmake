find_program(DPKG_QUERY dpkg-query)

# For a library that pkg_check_modules found as NAME, and whose LIBRARY_DEFINE is in SOURCE: see
# library.h. It adds the library's Debian package to the list loaded_packages.
function(load_at_first_use name source)
  list(GET ${name}_LINK_LIBRARIES 0 file)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${file} OUTPUT_VARIABLE headers
                  COMMAND_ERROR_IS_FATAL ANY)
  if(NOT headers MATCHES "SONAME +([^\n]+)")
    message(FATAL_ERROR "${file} must be a shared library")
  endif()
  set(soname ${CMAKE_MATCH_1})

  # Asking dpkg takes a fifth of a second, so its answer is kept.
  if(DPKG_QUERY AND NOT DEFINED OWNER_OF_${soname})
    execute_process(COMMAND ${DPKG_QUERY} --search */${soname} OUTPUT_VARIABLE owner ERROR_QUIET)
    string(REGEX MATCH "^[^:,]+:" owner "${owner}")
    string(REPLACE ":" "" owner "${owner}")
    set(OWNER_OF_${soname} "${owner}" CACHE INTERNAL "")
  endif()
  set(package "${OWNER_OF_${soname}}")
  if(package)
    string(REGEX MATCH "^[0-9]+\\.[0-9]+" version ${${name}_VERSION})
    set(loaded_packages ${loaded_packages} "${package} (>= ${version})" PARENT_SCOPE)
  endif()

  target_include_directories(engine SYSTEM PUBLIC ${${name}_INCLUDE_DIRS})
  set_property(SOURCE ${source} APPEND PROPERTY COMPILE_DEFINITIONS
               LIBRARY_SONAME="${soname}" LIBRARY_PACKAGE="${package}")
endfunction()
