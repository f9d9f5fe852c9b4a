pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Each unit/NAME_test.c is a program. The other files there are shared between them.
file(GLOB tests CONFIGURE_DEPENDS unit/*_test.c)
file(GLOB support CONFIGURE_DEPENDS unit/*.c)
list(FILTER support EXCLUDE REGEX "_test\\.c$")

# An archive, so that a test links only what it uses.
add_library(test_support STATIC ${support} $<TARGET_OBJECTS:engine>)
target_include_directories(test_support PUBLIC $<TARGET_PROPERTY:engine,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(test_support PUBLIC $<TARGET_PROPERTY:engine,INTERFACE_COMPILE_DEFINITIONS>)
target_link_libraries(test_support PUBLIC $<TARGET_PROPERTY:engine,INTERFACE_LINK_LIBRARIES>
                      PkgConfig::CMOCKA ${LUA_LIBRARY} ${CMAKE_DL_LIBS})

foreach(test IN LISTS tests)
  get_filename_component(name ${test} NAME_WE)
  add_executable(${name} ${test})
  target_link_libraries(${name} PRIVATE test_support)
endforeach()
