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
                      PkgConfig::CMOCKA ${LUA_LIBRARY})

foreach(test IN LISTS tests)
  get_filename_component(name ${test} NAME_WE)
  add_executable(${name} ${test})
  target_link_libraries(${name} PRIVATE test_support)
endforeach()

# Specs preload it into every program that they start, so it must need no sanitizer's runtime.
add_library(disk_layer MODULE support/disk_layer.c)
target_compile_definitions(disk_layer PRIVATE _GNU_SOURCE)
target_compile_options(disk_layer PRIVATE -fno-sanitize=all)
target_link_options(disk_layer PRIVATE -fno-sanitize=all)
add_dependencies(jobs disk_layer)

# The network of the specs and the benchmark. It is not what is tested, so it has no sanitizers.
pkg_check_modules(PROXY_LIBRARIES REQUIRED IMPORTED_TARGET glib-2.0 libuv)
add_executable(proxy support/proxy.c)
target_compile_definitions(proxy PRIVATE _GNU_SOURCE)
target_compile_options(proxy PRIVATE -fno-sanitize=all)
target_link_options(proxy PRIVATE -fno-sanitize=all)
target_link_libraries(proxy PRIVATE PkgConfig::PROXY_LIBRARIES)
add_dependencies(jobs proxy)

if(POSTGRES_FOUND)
  target_compile_definitions(test_support PRIVATE LUAJOBS_POSTGRES)
endif()
if(MARIADB_FOUND)
  target_compile_definitions(test_support PRIVATE LUAJOBS_MYSQL)
endif()

# These two link only in the builds of ./dev fuzz and ./dev soak, but are linted in any.
add_executable(fuzzer EXCLUDE_FROM_ALL fuzz/fuzzer.c)
target_include_directories(fuzzer PRIVATE unit)
target_link_libraries(fuzzer PRIVATE test_support -fsanitize=fuzzer)

add_library(thread_sanitizer OBJECT EXCLUDE_FROM_ALL soak/thread_sanitizer.c)
target_compile_definitions(thread_sanitizer PRIVATE _GNU_SOURCE)
target_link_libraries(thread_sanitizer PRIVATE PkgConfig::LIBRARIES)
target_link_options(thread_sanitizer INTERFACE
                    LINKER:--wrap=g_mutex_lock,--wrap=g_mutex_trylock,--wrap=g_mutex_unlock
                    LINKER:--wrap=g_cond_wait,--wrap=g_cond_wait_until
                    LINKER:--wrap=g_atomic_rc_box_release_full)
if(LUAJOBS_SANITIZE STREQUAL "thread")
  target_link_libraries(luajobs PRIVATE thread_sanitizer)
  target_link_libraries(jobs PRIVATE thread_sanitizer)
endif()
