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
void note_exception() noexcept;
[[noreturn]] void raise_noted();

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
    detail::note_exception();
  }
  detail::raise_noted();
}

inline BlockNumber block_count(Relation relation) {
  return call([&] { return RelationGetNumberOfBlocks(relation); });
}

// Whether destructors are running because of a PostgreSQL error. They then leave buffers and locks
// alone: the error has reset the interrupt counts, and the abort will release them.
bool aborting();

[[noreturn]] void fail(int sqlstate, const std::string& message, const std::string& hint = {});
void report(int level, const std::string& message, const std::string& hint = {});

// For a process whose long work must be throttled or give way. It may sleep, or fail.
inline void (*on_poll)() = nullptr;

// Called often in long work, with no page locked.
inline void poll() {
  if (on_poll != nullptr) on_poll();
  if (INTERRUPTS_PENDING_CONDITION()) call([] { ProcessInterrupts(); });
}

// Sleeps until this process's latch is set or the time has passed; without limit if it is negative.
void sleep(long milliseconds);

}  // namespace gpuivfpq::pg
