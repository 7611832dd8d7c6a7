#include "storage/directory_writer.h"

#include <algorithm>

namespace gpuivfpq {
namespace {

// More stripes let more inserts run at once, but every scan must read all of the stripes.
uint32_t choose_stripes(uint32_t lists) {
  return std::max(divide_up(lists, DirectoryPage::kCapacity), std::min(8U, divide_up(lists, 16)));
}

}  // namespace

void write_directory(PageSink& pages, std::span<const ListEntry> entries, MetaPage& page) {
  Meta& meta = page.meta;
  meta.format_version = kFormatVersion;
  meta.stripes = choose_stripes(meta.all_lists());
  if (meta.stripes > kMaxStripes) {
    pg::fail(ERRCODE_PROGRAM_LIMIT_EXCEEDED, "the directory cannot hold so many lists");
  }
  for (uint32_t stripe = 0; stripe < meta.stripes; ++stripe) {
    page.directory[stripe] = pages.add([&](Page added, BlockNumber /*block*/) {
      auto& directory = initialize<DirectoryPage>(added);
      directory.tag = {PageKind::kDirectory, meta.generation};
      directory.stripe = stripe;
      directory.clock = kBuildClock;
      for (uint32_t list = stripe; list < entries.size(); list += meta.stripes) {
        directory.entries[list / meta.stripes] = entries[list];
        if (list >= meta.shape.lists) continue;
        directory.coded_rows += entries[list].rows;
        directory.coded_pages += entries[list].pages;
      }
    });
  }
}

}  // namespace gpuivfpq
