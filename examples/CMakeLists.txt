# Builds the examples with an installed whet. Outside /usr/local, add -DCMAKE_PREFIX_PATH=PREFIX.
#
#     cmake -S examples -B build && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(whet_examples C CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(whet 0.2 REQUIRED)
find_package(Threads REQUIRED)

foreach(source anomalies.c count.c finetune.c graph.c classify.cpp service.cpp steps.cpp)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE whet::whet Threads::Threads)
endforeach()

# OpenCV's own CMake files need all of its modules, and the camera only these two.
find_path(OPENCV_HEADERS opencv2/videoio.hpp PATH_SUFFIXES opencv4)
find_library(OPENCV_CORE opencv_core)
find_library(OPENCV_VIDEOIO opencv_videoio)
if(OPENCV_HEADERS AND OPENCV_CORE AND OPENCV_VIDEOIO)
  add_executable(camera camera.cpp)
  target_include_directories(camera SYSTEM PRIVATE ${OPENCV_HEADERS})
  target_link_libraries(camera PRIVATE whet::whet ${OPENCV_VIDEOIO} ${OPENCV_CORE})
else()
  message(STATUS "The camera example is left out: it needs OpenCV (libopencv-videoio-dev)")
endif()
