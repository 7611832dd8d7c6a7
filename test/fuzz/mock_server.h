// Stands in for PostgreSQL and for the worker, with one index in memory.
#pragma once

#include <array>
#include <memory>
#include <stdexcept>
#include <vector>

#include "postgres/server.h"
#include "postgres/settings.h"

namespace gpuivfpq::fuzz {

struct alignas(8) PageImage : std::array<char, BLCKSZ> {};
using FileImage = std::vector<PageImage>;

// What pg::fail throws.
struct Failure : std::runtime_error {
  Failure(int code, const std::string& message) : std::runtime_error(message), sqlstate(code) {}

  int sqlstate;
};

inline constexpr const char* kIndexName = "fuzzed";

[[noreturn]] void crash(const std::string& reason);

// Gives the index these pages, and empties the cache.
Relation mount(const FileImage& file);
// The first half of that.
Relation mount_pages(const FileImage& file);
FileImage mounted_file();

Settings& mutable_settings();

}  // namespace gpuivfpq::fuzz
