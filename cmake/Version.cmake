# Takes the release's version from META.json, and fails unless control/ agrees with it. Run with
# "cmake -P", it prints that version.
get_filename_component(root "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
file(READ "${root}/META.json" GPUIVFPQ_META)
string(JSON GPUIVFPQ_VERSION GET "${GPUIVFPQ_META}" version)

file(GLOB controls "${root}/control/*.control")
foreach(control IN LISTS controls)
  get_filename_component(extension "${control}" NAME_WE)
  file(STRINGS "${control}" default REGEX "^default_version")
  string(JSON provided GET "${GPUIVFPQ_META}" provides ${extension} version)
  if(NOT provided STREQUAL GPUIVFPQ_VERSION OR NOT default STREQUAL "default_version = '${provided}'")
    message(FATAL_ERROR "The versions disagree: META.json is of ${GPUIVFPQ_VERSION} and provides "
                        "${extension} ${provided}, whose control file has ${default}.")
  endif()
endforeach()

if(CMAKE_SCRIPT_MODE_FILE)
  execute_process(COMMAND "${CMAKE_COMMAND}" -E echo "${GPUIVFPQ_VERSION}")
else()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS META.json ${controls})
endif()
