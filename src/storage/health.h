// How well an index's training still suits its rows. docs/training.md explains the measures.
#pragma once

#include <optional>

#include "storage/index_file.h"

namespace gpuivfpq {

// How many times longer a row's list is, on average, than it would be if all were equal.
std::optional<double> imbalance(const IndexFile& file);

// About what share of the rows the codes fit worse than those that were trained on, from a sample
// of pages. Both are nothing for an index that has no coded row.
std::optional<double> drift(const IndexFile& file);

// Why the index should be trained, or null. `table_rows` estimates the live ones, if not negative.
const char* reason_to_train(const IndexFile& file, double table_rows);

}  // namespace gpuivfpq
