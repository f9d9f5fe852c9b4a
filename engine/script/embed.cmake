add_executable(compiler engine/script/compiler.c)
target_include_directories(compiler SYSTEM PRIVATE ${LUA_INCLUDE_DIRS})
target_link_libraries(compiler PRIVATE PkgConfig::LIBRARIES ${LUA_LIBRARY} m ${CMAKE_DL_LIBS})

# The argument parser is the system's, built in so that the program needs no Lua files.
find_file(ARGPARSE argparse.lua PATH_SUFFIXES share/lua/5.4 REQUIRED)

# FILE is like jobs/queue.luac.
function(compile_lua file output)
  cmake_path(REPLACE_EXTENSION file lua)
  set(source ${PROJECT_SOURCE_DIR}/lua/${file})
  if(NOT EXISTS ${source})
    set(source ${ARGPARSE})
  endif()
  cmake_path(GET output PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${output} DEPENDS compiler ${source} VERBATIM
                     COMMAND compiler "=[${file}]" ${source} ${output})
endfunction()

# Writes the tables that embedded.h declares into OUTPUT, and rebuilds it when a file changes.
function(embed_tables output)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/lua lua/jobs/*)
  file(GLOB modules CONFIGURE_DEPENDS engine/script/bindings/*.c)

  # Lua files go in as bytecode. The annotations for editors are made from the text of init.lua.
  list(TRANSFORM files REPLACE "\\.lua$" .luac)
  foreach(file IN LISTS files ITEMS jobs/cli/argparse.luac jobs/init.lua)
    set(path ${PROJECT_SOURCE_DIR}/lua/${file})
    if(file MATCHES "\\.luac$")
      set(path ${PROJECT_BINARY_DIR}/bytecode/${file})
      compile_lua(${file} ${path})
    endif()
    string(MAKE_C_IDENTIFIER "embedded_${file}" name)
    list(APPEND paths ${path})
    string(APPEND declarations
      "__asm__(\".pushsection .rodata\\n${name}: .incbin \\\"${path}\\\"\\n"
      "${name}_end: .popsection\");\n"
      "__attribute__((visibility(\"hidden\"))) extern const char ${name}[], ${name}_end[];\n")
    string(APPEND file_rows "  {\"${file}\", ${name}, ${name}_end},\n")
  endforeach()

  foreach(module IN LISTS modules)
    get_filename_component(name ${module} NAME_WE)
    string(APPEND declarations "int module_${name}(lua_State *L);\n")
    string(APPEND module_rows "  {\"jobs.native.${name}\", module_${name}},\n")
  endforeach()

  file(GENERATE OUTPUT ${output} CONTENT "#include \"script/embedded.h\"\n${declarations}
const struct embedded_file embedded_files[] = {\n${file_rows}  {0},\n};
const luaL_Reg embedded_modules[] = {\n${module_rows}  {0},\n};\n")
  # Link-time optimisation cannot see the assembler's symbols.
  set_source_files_properties(${output} PROPERTIES OBJECT_DEPENDS "${paths}" COMPILE_OPTIONS -fno-lto)
endfunction()
