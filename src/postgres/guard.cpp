#include "postgres/guard.h"

#include <array>
#include <new>

namespace gpuivfpq::pg {
namespace {

struct Raised {};

bool raised = false;

// An exception that is not PostgreSQL's own, kept until the stack has unwound.
int noted_sqlstate = 0;
std::array<char, 512> noted_message;

void note(int sqlstate, const char* message) {
  noted_sqlstate = sqlstate;
  strlcpy(noted_message.data(), message, noted_message.size());
}

void emit(int level, int sqlstate, const std::string& message, const std::string& hint) {
  call([&] {
    ereport(level, (sqlstate != 0 ? errcode(sqlstate) : 0, errmsg("%s", message.c_str()),
                    errhidestmt(level == LOG), hint.empty() ? 0 : errhint("%s", hint.c_str())));
  });
}

}  // namespace

void detail::call(void (*function)(void*) noexcept, void* argument) {
  volatile bool failed = false;
  PG_TRY();
  { function(argument); }
  PG_CATCH();
  { failed = true; }
  PG_END_TRY();
  if (failed) {
    raised = true;
    throw Raised();
  }
}

void detail::note_exception() noexcept {
  try {
    throw;
  } catch (const Raised&) {
    noted_sqlstate = 0;
  } catch (const std::bad_alloc&) {
    note(ERRCODE_OUT_OF_MEMORY, "out of memory");
  } catch (const EngineError& error) {
    note(ERRCODE_SYSTEM_ERROR, error.what());
  } catch (const std::exception& error) {
    note(ERRCODE_INTERNAL_ERROR, error.what());
  } catch (...) {
    note(ERRCODE_INTERNAL_ERROR, "unknown exception");
  }
}

void detail::raise_noted() {
  raised = false;
  if (noted_sqlstate == 0) PG_RE_THROW();
  ereport(ERROR, (errcode(noted_sqlstate), errmsg("gpuivfpq: %s", noted_message.data())));
  pg_unreachable();
}

bool aborting() { return raised; }

void fail(int sqlstate, const std::string& message, const std::string& hint) {
  emit(ERROR, sqlstate, message, hint);
  pg_unreachable();
}

void report(int level, const std::string& message, const std::string& hint) {
  emit(level, 0, message, hint);
}

void sleep(long milliseconds) {
  call([&] {
    const int events = WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | (milliseconds < 0 ? 0 : WL_TIMEOUT);
    (void)WaitLatch(MyLatch, events, milliseconds, PG_WAIT_EXTENSION);
    ResetLatch(MyLatch);
  });
  poll();
}

}  // namespace gpuivfpq::pg
