#include "build/list_sample.h"

#include <algorithm>
#include <exception>

#include "build/parallel_pass.h"
#include "postgres/guard.h"
#include "postgres/progress.h"
#include "table/row_set.h"

namespace gpuivfpq {
namespace {

// A sample of fewer bytes is read about as soon as workers would have started.
constexpr double kParallelBytes = 64 << 20;

using BatchVisitor = std::function<void(RowBatch)>;

// Returns false, and has read no row, if workers are not worthwhile or none can be started.
bool read_in_parallel(TableReader& table, const Space& space, const PassJob& job, double vectors,
                      const BatchVisitor& visit) {
  const bool large = vectors * table.dimensions() * sizeof(float) >= kParallelBytes;
  const int workers = choose_workers(table, large ? vectors : 0);
  if (workers == 0) return false;
  ParallelPass pass(table, space, job, workers);
  const bool has_workers = pass.has_workers();
  for (; const std::optional<RowBatch> batch = pass.ring().next_rows();
       pass.ring().finish_batch()) {
    pass.report_progress();
    visit(*batch);
  }
  pass.finish();
  return has_workers;
}

void read_serially(TableReader& table, const Space& space, const PassJob& job,
                   const BatchVisitor& visit) {
  LocalBatch batch(job.format);
  for (uint64_t number = 0; number < job.sample->blocks; ++number) {
    pg::report_progress(number, job.sample->blocks);
    table.sample_block(*job.sample, number, [&](const TableRow& row) {
      batch.add(space, row);
      if (batch.full()) visit(batch.take());
    });
  }
  visit(batch.take());
}

}  // namespace

void read_list_sample(TableReader& table, const Space& space, std::span<const RowId> taken,
                      size_t count, double coded_share, size_t batch_rows, const RowSink& sink) {
  if (count == 0) return;
  RowSet skipped;
  for (const RowId id : taken) skipped.add(id);
  const double vectors = static_cast<double>(count + taken.size()) / coded_share;
  const PassJob job{{batch_rows, space.shape(), 0}, table.design_sample(vectors)};

  // An engine's failure is not the transaction's, so it waits until the scan has ended in order.
  std::exception_ptr failure;
  const BatchVisitor visit = [&](RowBatch batch) {
    batch.remove_if([&](size_t r) {
      return batch.infos[r].prepared.kind != RowKind::kCoded || skipped.contains(batch.infos[r].id);
    });
    const size_t rows = std::min(batch.size, count);
    count -= rows;
    try {
      if (rows > 0 && !failure) sink(batch.rows, rows);
    } catch (const EngineError&) {
      failure = std::current_exception();
    }
  };
  if (!read_in_parallel(table, space, job, vectors, visit)) read_serially(table, space, job, visit);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace gpuivfpq
