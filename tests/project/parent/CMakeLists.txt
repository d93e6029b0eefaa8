# A user's project that fetches verbena, which FetchContent then adds as a subdirectory. The test supplies main.cpp.
cmake_minimum_required(VERSION 3.22)
project(parent LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(verbena GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
FetchContent_MakeAvailable(verbena)

add_executable(main main.cpp)
target_link_libraries(main PRIVATE verbena::verbena)
