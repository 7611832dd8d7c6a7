// Reads the vectors of rows that a snapshot does not see: uncommitted, newer, or deleted.
//
// It holds PostgreSQL resources, which close() releases, or else an abort.
#pragma once

#include <span>

#include "table/row_fetcher.h"
#include "table/row_vector.h"
#include "table/table_reader.h"

namespace gpuivfpq {

class UnseenRows {
 public:
  enum class State {
    // The snapshot sees a version of the row.
    kSeen,
    // The row has been pruned. A standby replays the pruning before it sees the new generation.
    kGone,
    // vector() returns the row's vector.
    kRead,
    // Reading the vector failed, or gave no valid one. A dead row's TOAST data, or what its index
    // expression refers to, may already have been removed.
    kUnreadable,
  };

  explicit UnseenRows(const TableReader& table);

  State look_up(RowId id);
  // The result is empty for a NULL vector, and lasts until the next look_up().
  std::span<const float> vector() const { return vector_; }
  void close();

 private:
  bool try_evaluate(Datum& value, bool& null);

  Snapshot snapshot_;
  SnapshotData non_vacuumable_{};
  VectorColumn column_;
  RowFetcher rows_;
  RowVector row_vector_;
  MemoryContext row_memory_ = nullptr;
  std::span<const float> vector_;
};

}  // namespace gpuivfpq
