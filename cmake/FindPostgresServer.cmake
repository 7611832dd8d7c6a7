# Asks pg_config for directories only. Its compiler and flags belong to the machine that built
# PostgreSQL, and need not exist here.
find_program(PG_CONFIG pg_config DOC "pg_config of the PostgreSQL to build against")

function(ask_pg_config variable option)
  execute_process(COMMAND "${PG_CONFIG}" ${option} OUTPUT_VARIABLE answer RESULT_VARIABLE status
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "Could not run pg_config (${PG_CONFIG}). Name one with PG_CONFIG=.")
  endif()
  set(${variable} "${answer}" PARENT_SCOPE)
endfunction()

ask_pg_config(PG_VERSION --version)
ask_pg_config(PG_INCLUDEDIR --includedir)
ask_pg_config(PG_SERVER_INCLUDEDIR --includedir-server)
ask_pg_config(PG_LIBDIR --libdir)
ask_pg_config(PG_PKGLIBDIR --pkglibdir)
ask_pg_config(PG_SHAREDIR --sharedir)

string(REGEX MATCH "[0-9]+" PG_MAJOR "${PG_VERSION}")
if(PG_MAJOR LESS 15 OR PG_MAJOR GREATER 18)
  message(FATAL_ERROR "gpuivfpq needs PostgreSQL 15 to 18, and ${PG_CONFIG} is ${PG_VERSION}.")
endif()
if(NOT EXISTS "${PG_SERVER_INCLUDEDIR}/postgres.h")
  message(FATAL_ERROR "The server headers are missing: install postgresql-server-dev-${PG_MAJOR}.")
endif()
message(STATUS "Building for ${PG_VERSION}")

# conda-forge's headers expect <xlocale.h>, which glibc has since merged into <locale.h>.
set(PG_SHIM_INCLUDEDIR "${PROJECT_BINARY_DIR}/shim")
file(CONFIGURE OUTPUT "${PG_SHIM_INCLUDEDIR}/xlocale.h" CONTENT "#include <locale.h>\n")
