// Writes the directory of a new generation. docs/design.md, "Pages", describes the directory.
#pragma once

#include <span>

#include "storage/page_sink.h"

namespace gpuivfpq {

// `entries` has one entry for each list, the codeless ones included. The generation and the shape
// must be set in `page`. This sets the format's version and the fields that locate the directory.
void write_directory(PageSink& pages, std::span<const ListEntry> entries, MetaPage& page);

// Does the writing alone, with the numbers of stripes and of leaves that `page` already has.
void write_stripes(PageSink& pages, std::span<const ListEntry> entries, MetaPage& page);

}  // namespace gpuivfpq
