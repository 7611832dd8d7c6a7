// Verifies an index's pages, links and counters, while it is in use.
#pragma once

#include <functional>

#include "storage/index_file.h"

namespace gpuivfpq {

// Shows each data page to the visitor, with no lock held. Fails at the first inconsistency.
void audit_pages(const IndexFile& file,
                 const std::function<void(BlockNumber, const DataPage&)>& visit);

}  // namespace gpuivfpq
