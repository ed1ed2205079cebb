# A CMake project that uses an installed whet.
cmake_minimum_required(VERSION 3.16)
project(consumer C)

find_package(PkgConfig REQUIRED)
pkg_check_modules(WHET REQUIRED IMPORTED_TARGET whet)

add_executable(finetune ../../examples/finetune.c)
target_link_libraries(finetune PRIVATE PkgConfig::WHET)
