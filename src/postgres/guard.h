// The border between C++ and PostgreSQL. ereport() must not jump over a destructor, and an
// exception must not cross a PostgreSQL frame, so every crossing goes through call() or guard().
#pragma once

#include <string>
#include <type_traits>

#include "engine/error.h"
#include "postgres/server.h"

namespace gpuivfpq::pg {
namespace detail {

void call(void (*function)(void*) noexcept, void* argument);
void save_exception() noexcept;
[[noreturn]] void raise_saved();

}  // namespace detail

// Calls PostgreSQL from C++. An error stays on PostgreSQL's error stack while an exception carries
// control to the nearest guard(). The function may hold nothing that has a destructor.
template <class Function>
auto call(Function function) {
  using Result = std::invoke_result_t<Function>;
  if constexpr (std::is_void_v<Result>) {
    detail::call([](void* argument) noexcept { (*static_cast<Function*>(argument))(); }, &function);
  } else {
    Result result{};
    call([&] { result = function(); });
    return result;
  }
}

// Calls C++ from PostgreSQL, and turns any exception into an error.
template <class Function>
auto guard(Function function) {
  try {
    return function();
  } catch (...) {
    detail::save_exception();
  }
  detail::raise_saved();
}

inline BlockNumber block_count(Relation relation) {
  return call([&] { return RelationGetNumberOfBlocks(relation); });
}

// Whether destructors are running because of a PostgreSQL error. They must then leave buffers and
// locks for the abort to release, because the error has reset the interrupt holdoff counts.
bool aborting();

[[noreturn]] void fail(int sqlstate, const std::string& message, const std::string& hint = {});
void report(int level, const std::string& message, const std::string& hint = {});

// poll() calls this hook, if it is set. Background workers use it to sleep, or to give way.
inline void (*on_poll)() = nullptr;

// Checks for interrupts. Long work must call it often, and with no page locked.
inline void poll() {
  if (on_poll != nullptr) on_poll();
  if (INTERRUPTS_PENDING_CONDITION()) call([] { ProcessInterrupts(); });
}

// Sleeps until this process's latch is set or the time has passed. A negative time means no limit.
void sleep(long milliseconds);

}  // namespace gpuivfpq::pg
