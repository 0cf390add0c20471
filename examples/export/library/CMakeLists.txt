# Builds a model into a shared library, libnet.so, and a program that uses it.
#
#     cmake -S examples/export/library -B build -DMODEL=$PWD/examples/digits/digits.onnx
#     cmake --build build
#
# For another machine, add its toolchain file and, say, -DEXPORT_FLAGS="--cpu;cortex-a76".
cmake_minimum_required(VERSION 3.18)
project(net C)

set(MODEL "" CACHE FILEPATH "The model to export")
set(EXPORT_FLAGS "" CACHE STRING "More flags for ulna export, as a list")
find_program(ULNA ulna REQUIRED NO_CMAKE_FIND_ROOT_PATH)

set(exported ${CMAKE_CURRENT_BINARY_DIR}/exported)
add_custom_command(
  OUTPUT ${exported}/net.o ${exported}/net.h
  COMMAND ${ULNA} export ${MODEL} --name net --output ${exported} ${EXPORT_FLAGS}
  DEPENDS ${MODEL}
  VERBATIM)

add_library(net SHARED ${exported}/net.o)
set_target_properties(net PROPERTIES LINKER_LANGUAGE C)
target_include_directories(net PUBLIC ${exported})
target_link_libraries(net PRIVATE m)

add_executable(classify ../classify.c)
target_link_libraries(classify PRIVATE net)
