# What "make deb" gives to CPack: a package for each install component.
set(package "postgresql-${PG_MAJOR}-gpuivfpq")

set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
# Left to find a lone component, CPack would make one package of another name.
set(CPACK_COMPONENTS_ALL extension)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_RELEASE 1)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
string(JSON CPACK_DEBIAN_PACKAGE_MAINTAINER GET "${GPUIVFPQ_META}" maintainer)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "vector index for PostgreSQL, built and searched on a GPU")

# EXCLUDE_FROM_ALL keeps the file out of "make install".
function(add_copyright component name included)
  file(READ "${PROJECT_SOURCE_DIR}/LICENSE" licence)
  file(WRITE "${PROJECT_BINARY_DIR}/${name}/copyright" "${licence}\n${included}")
  install(FILES "${PROJECT_BINARY_DIR}/${name}/copyright" DESTINATION "/usr/share/doc/${name}"
          COMPONENT ${component} EXCLUDE_FROM_ALL)
endfunction()

set(CPACK_DEBIAN_EXTENSION_PACKAGE_NAME "${package}")
set(CPACK_DEBIAN_EXTENSION_PACKAGE_DEPENDS "postgresql-${PG_MAJOR}")
set(CPACK_DEBIAN_EXTENSION_PACKAGE_SUGGESTS "${package}-cuda, postgresql-${PG_MAJOR}-pgvector")
set(CPACK_DEBIAN_EXTENSION_DESCRIPTION
"A WAL-logged IVF-PQ index on pgvector's types or on real[]. It runs on the
CPU unless ${package}-cuda is installed too.")
add_copyright(extension "${package}"
"The library includes code from Highway, Copyright Google LLC, under the Apache
License 2.0: see /usr/share/common-licenses/Apache-2.0.
")

if(TARGET gpuivfpq_cuda)
  list(APPEND CPACK_COMPONENTS_ALL cuda)
  get_directory_property(major DIRECTORY gpu DEFINITION CUDAToolkit_VERSION_MAJOR)
  get_directory_property(minor DIRECTORY gpu DEFINITION CUDAToolkit_VERSION_MINOR)
  set(CPACK_DEBIAN_CUDA_PACKAGE_NAME "${package}-cuda")
  set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS
    "${package} (= ${PROJECT_VERSION}-${CPACK_DEBIAN_PACKAGE_RELEASE})")
  set(CPACK_DEBIAN_CUDA_DESCRIPTION
"The module that builds and searches gpuivfpq's indexes on an NVIDIA GPU. It
needs a driver for CUDA ${major}.${minor}.")
  add_copyright(cuda "${package}-cuda"
"The module includes code from the CUDA Toolkit, Copyright NVIDIA Corporation,
under that toolkit's licence agreement.
")
endif()

include(CPack)
