find_package(GTest REQUIRED)
file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
# These files of the extension need nothing of PostgreSQL's.
set(plain_sources search_samples/reservoir.cpp statistics/recall_history.cpp
                  statistics/shortfall_alarm.cpp watcher/brute_force.cpp)
list(TRANSFORM plain_sources PREPEND "${PROJECT_SOURCE_DIR}/src/")
add_executable(engine_test ${test_sources} ${plain_sources})
target_link_libraries(engine_test PRIVATE gpuivfpq_core GTest::gtest_main)
if(TARGET gpuivfpq_cuda)
  add_dependencies(engine_test gpuivfpq_cuda)
endif()
