# What `cmake --install`, the Debian package and the rock hold.
include(GNUInstallDirs)

# Lua looks in lib/ under /usr and /usr/local, whatever the system calls its library folder.
set(LUAJOBS_MODULE_DIR lib/lua/5.4 CACHE STRING "Where jobs.so is installed")
set(LUAJOBS_ANNOTATIONS_DIR share/luajobs/annotations CACHE STRING "Where editors' annotations are")
option(LUAJOBS_SYSTEM_FILES "Install the man page, completions, systemd units and manual" ON)
set(packaging ${CMAKE_CURRENT_LIST_DIR})

# Installs what `luajobs generate WHAT` prints.
function(install_generated what name destination)
  set(file ${PROJECT_BINARY_DIR}/generated/${name})
  add_custom_command(OUTPUT ${file} DEPENDS luajobs COMMAND luajobs generate ${what} > ${file})
  add_custom_target(generate-${what} ALL DEPENDS ${file})
  install(FILES ${file} DESTINATION ${destination})
endfunction()
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)

install(TARGETS luajobs RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
install(TARGETS jobs LIBRARY DESTINATION ${LUAJOBS_MODULE_DIR})

install(DIRECTORY lua/jobs DESTINATION ${LUAJOBS_ANNOTATIONS_DIR} FILES_MATCHING PATTERN *.lua
        REGEX "/(jobs/init\\.lua|modes|cli|dashboard|templates)$" EXCLUDE)
install_generated(annotations init.lua ${LUAJOBS_ANNOTATIONS_DIR}/jobs)
install(DIRECTORY clients DESTINATION ${CMAKE_INSTALL_DATADIR}/luajobs PATTERN __pycache__ EXCLUDE)

if(NOT LUAJOBS_SYSTEM_FILES)
  return()
endif()

install_generated(man luajobs.1 ${CMAKE_INSTALL_MANDIR}/man1)
install_generated(bash luajobs ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install_generated(fish luajobs.fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
install_generated(zsh _luajobs ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)

install(FILES ${packaging}/luajobs.service ${packaging}/luajobs.socket
        DESTINATION lib/systemd/system)
install(FILES ${packaging}/sysusers.conf DESTINATION lib/sysusers.d RENAME luajobs.conf)
install(FILES ${packaging}/prometheus-rules.yml DESTINATION ${CMAKE_INSTALL_DATADIR}/luajobs)
install(DIRECTORY docs jobs DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES README.md CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)

set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The luajobs project" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "durable job engine for Lua scripts")
set(CPACK_PACKAGE_DESCRIPTION "Runs queues, scheduled tasks and batches that are written in Lua 5.4,
on SQLite or PostgreSQL. Includes the Lua module \"jobs\".")
set(CPACK_PRE_BUILD_SCRIPTS ${packaging}/debian.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# shlibdeps sees only the libraries that are linked.
string(JOIN ", " CPACK_DEBIAN_PACKAGE_DEPENDS tzdata ca-certificates ${loaded_packages})
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "lua5.4, lua-busted")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${packaging}/postinst ${packaging}/prerm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
