#include "build/parallel_pass.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <new>

#include "postgres/build_id.h"
#include "postgres/guard.h"
#include "postgres/progress.h"
#include "storage/list_writer.h"

extern "C" {
#include <executor/instrument.h>
#include <optimizer/clauses.h>
#include <utils/snapmgr.h>
}

namespace gpuivfpq {
namespace {

// A worker takes a few milliseconds to start. One process reads about this much in that time.
constexpr double kBytesPerWorker = 16 << 20;
// A worker claims room in the ring for this many bytes of rows at a time, because the workers would
// otherwise spend most of their time on its counters.
constexpr size_t kClaimedBytes = 48 << 10;

// A worker loads the library from disk, so it may be of another build than its leader. Every
// version must keep kBuildId's value and the name of the entry point, so that the worker can tell.
// Release 0.1.0 uses the keys 1 to 7 and has no BuildId, so its workers find nothing here.
enum SharedKey : uint64 {
  kBuildId = 100,
  kSharedPass,
  kTableScan,
  kCenter,
  kRing,
  kEntries,
  kUsage,
  kQueryText
};

// The state that the leader shares with its workers.
struct SharedPass {
  Oid table;
  Oid index;
  bool concurrent;
  Metric metric;
  uint32_t dimensions;
  float scale;
  PassJob job;
  decltype(pgstat_get_my_query_id()) query_id = pgstat_get_my_query_id();

  std::atomic<uint64_t> next_sample_block = 0;
  // The workers report their results here.
  std::atomic<uint64_t> table_rows = 0;
  std::atomic<bool> broken_hot_chain = false;
};

// What one worker has read and logged. The leader adds this to its own counts.
struct WorkerUsage {
  BufferUsage buffers;
  WalUsage wal;
};

template <class Value>
Value* look_up(shm_toc* toc, SharedKey key) {
  return static_cast<Value*>(shm_toc_lookup(toc, key, false));
}

std::span<ListEntry> entries_of(shm_toc* toc) {
  const PassJob& job = look_up<SharedPass>(toc, kSharedPass)->job;
  return {look_up<ListEntry>(toc, kEntries), job.sample ? 0 : job.meta.all_lists()};
}

// One worker's part in a pass.
class Worker {
 public:
  Worker(shm_toc* toc, TableReader& table)
      : toc_(toc),
        table_(table),
        shared_(*look_up<SharedPass>(toc, kSharedPass)),
        job_(shared_.job),
        space_(shared_.metric, shared_.dimensions, job_.format.shape,
               {look_up<float>(toc, kCenter), look_up<float>(toc, kCenter) + padded()},
               shared_.scale),
        ring_(look_up<std::byte>(toc, kRing), job_.format, !job_.sample),
        batch_({1 + kClaimedBytes / (padded() * sizeof(float) + sizeof(RowBatch::RowInfo)),
                job_.format.shape, job_.format.words}) {}

  void run() { job_.sample ? sample() : load(); }

 private:
  size_t padded() const { return job_.format.shape.padded(); }

  // Passes the rows that `read` visits to the leader, and the encoded batches to `write`.
  void exchange(const std::function<void(const TableReader::Visitor&)>& read,
                const BatchRing::EncodedVisitor& write) {
    read([&](const TableRow& row) {
      batch_.add(space_, row);
      if (batch_.full()) ring_.put(batch_.take(), write);
    });
    ring_.put(batch_.take(), write);
    ring_.finish_putting(write);
  }

  void sample() {
    const auto read = [&](const TableReader::Visitor& visit) {
      for (uint64_t number = 0; (number = shared_.next_sample_block++) < job_.sample->blocks;) {
        table_.sample_block(*job_.sample, number, visit);
      }
    };
    exchange(read, {});
  }

  void load() {
    const uint64_t workers = ring_.await_workers();
    const auto first_list = [&](uint64_t worker) {
      return static_cast<uint32_t>(job_.meta.all_lists() * worker / workers);
    };
    const ListRange lists{first_list(ParallelWorkerNumber), first_list(ParallelWorkerNumber + 1)};
    LiveFile live_file(table_.index());
    NewFile new_file(table_.index(), MAIN_FORKNUM);
    ListWriter writer(job_.live ? static_cast<PageSink&>(live_file) : new_file, job_.meta,
                      entries_of(toc_), job_.buffer_bytes / workers);
    TableScanDesc scan = pg::call([&] {
      return table_beginscan_parallel(table_.table(),
                                      look_up<ParallelTableScanDescData>(toc_, kTableScan));
    });
    exchange(
        [&](const TableReader::Visitor& visit) {
          shared_.table_rows += static_cast<uint64_t>(table_.read_all(scan, visit));
        },
        [&](const EncodedBatch& batch) {
          batch.for_each(lists, [&](uint32_t list, const Entry& row) { writer.add(list, row); });
        });
    writer.flush();
  }

  shm_toc* toc_;
  TableReader& table_;
  SharedPass& shared_;
  const PassJob job_;
  Space space_;
  BatchRing ring_;
  LocalBatch batch_;
};

bool index_is_parallel_safe(Relation index) {
  PlannerInfo* root = makeNode(PlannerInfo);
  root->glob = makeNode(PlannerGlobal);
  root->glob->maxParallelHazard = PROPARALLEL_UNSAFE;  // or the check would be skipped
  return is_parallel_safe(root, reinterpret_cast<Node*>(RelationGetIndexExpressions(index))) &&
         is_parallel_safe(root, reinterpret_cast<Node*>(RelationGetIndexPredicate(index)));
}

}  // namespace

// plan_create_index_workers() is not used, because it goes by the size of the heap, which leaves
// out TOASTed vectors.
int choose_workers(const TableReader& reader, double vectors) {
  Relation table = reader.table();
  if (!IsUnderPostmaster || RelationUsesLocalBuffers(table) || IsInParallelMode() ||
      !ActiveSnapshotSet() || !pg::call([&] { return index_is_parallel_safe(reader.index()); })) {
    return 0;
  }
  const double bytes = vectors * reader.dimensions() * sizeof(float);
  const int asked = RelationGetParallelWorkers(table, -1);
  const double wanted = asked >= 0 ? asked : bytes / kBytesPerWorker;
  return static_cast<int>(std::min<double>(wanted, max_parallel_maintenance_workers));
}

ParallelPass::ParallelPass(const TableReader& reader, const Space& space, const PassJob& job,
                           int workers)
    : table_(reader.table()), info_(reader.info()) {
  Relation table = table_;
  const size_t row_bytes = space.shape().padded() * sizeof(float);
  const size_t ring_bytes = BatchRing::bytes(job.format, !job.sample);
  pg::call([&] {
    // A concurrent build indexes the rows that its snapshot sees. An ordinary build reads every
    // row, and the table's access method decides which of them to index.
    snapshot_ = !info_->ii_Concurrent
                    ? SnapshotAny
                    : RegisterSnapshot(reader.snapshot() != nullptr ? reader.snapshot()
                                                                    : GetTransactionSnapshot());
    EnterParallelMode();
    context_ = CreateParallelContext("$libdir/gpuivfpq", "gpuivfpq_read_main", workers);
    const char* text = debug_query_string != nullptr ? debug_query_string : "";
    const size_t sizes[] = {sizeof(BuildId),
                            sizeof(SharedPass),
                            table_parallelscan_estimate(table, snapshot_),
                            row_bytes,
                            ring_bytes,
                            job.sample ? 0 : job.meta.all_lists() * sizeof(ListEntry),
                            workers * sizeof(WorkerUsage),
                            std::strlen(text) + 1};
    for (const size_t size : sizes) shm_toc_estimate_chunk(&context_->estimator, size);
    shm_toc_estimate_keys(&context_->estimator, lengthof(sizes));
    InitializeParallelDSM(context_);

    shm_toc* toc = context_->toc;
    for (uint64 key = kBuildId; key <= kQueryText; ++key) {
      shm_toc_insert(toc, key, shm_toc_allocate(toc, sizes[key - kBuildId]));
    }
    *look_up<BuildId>(toc, kBuildId) = build_id();
    new (look_up<SharedPass>(toc, kSharedPass)) SharedPass{RelationGetRelid(table),
                                                           RelationGetRelid(reader.index()),
                                                           info_->ii_Concurrent,
                                                           space.metric(),
                                                           space.dimensions(),
                                                           space.scale(),
                                                           job};
    std::ranges::uninitialized_fill(entries_of(toc), ListEntry{});
    table_parallelscan_initialize(table, look_up<ParallelTableScanDescData>(toc, kTableScan),
                                  snapshot_);
    std::memcpy(look_up<float>(toc, kCenter), space.center().data(), row_bytes);
    std::memcpy(look_up<char>(toc, kQueryText), text, sizes[kQueryText - kBuildId]);
  });
  ring_.emplace(look_up<std::byte>(context_->toc, kRing), job.format, !job.sample).initialize();
  pg::call([&] {
    LaunchParallelWorkers(context_);
    // The launched workers are numbered from 0, with no gaps.
    ring_->set_workers(context_->nworkers_launched);
    // Without this, the leader would wait forever for a worker that failed to start.
    WaitForParallelWorkersToAttach(context_);
  });
}

void ParallelPass::report_progress() const {
  const SharedPass& shared = *look_up<SharedPass>(context_->toc, kSharedPass);
  const auto report = [](uint64_t claimed, uint64_t total) {
    pg::report_progress(std::min(claimed, total), total);
  };
  if (shared.job.sample) {
    report(shared.next_sample_block, shared.job.sample->blocks);
  } else if (pg::is_heap(table_)) {
    auto* scan = look_up<ParallelBlockTableScanDescData>(context_->toc, kTableScan);
    report(pg_atomic_read_u64(&scan->phs_nallocated), scan->phs_nblocks);
  }
}

std::span<const ListEntry> ParallelPass::await_lists() {
  pg::call([&] { WaitForParallelWorkersToFinish(context_); });
  return entries_of(context_->toc);
}

double ParallelPass::finish() {
  return pg::call([&] {
    WaitForParallelWorkersToFinish(context_);
    const SharedPass* shared = look_up<SharedPass>(context_->toc, kSharedPass);
    const auto rows = static_cast<double>(shared->table_rows);
    if (shared->broken_hot_chain) info_->ii_BrokenHotChain = true;
    for (WorkerUsage& usage :
         std::span(look_up<WorkerUsage>(context_->toc, kUsage), context_->nworkers_launched))
      InstrAccumParallelQuery(&usage.buffers, &usage.wal);
    if (snapshot_ != SnapshotAny) UnregisterSnapshot(snapshot_);
    DestroyParallelContext(context_);
    ExitParallelMode();
    return rows;
  });
}

}  // namespace gpuivfpq

extern "C" PGDLLEXPORT void gpuivfpq_read_main(dsm_segment* /*segment*/, shm_toc* toc) {
  using namespace gpuivfpq;
  const auto* leader = static_cast<const BuildId*>(shm_toc_lookup(toc, kBuildId, true));
  if (leader == nullptr || *leader != build_id()) raise_other_build("parallel index build");
  SharedPass* shared = look_up<SharedPass>(toc, kSharedPass);
  debug_query_string = look_up<char>(toc, kQueryText);
  pgstat_report_activity(STATE_RUNNING, debug_query_string);
  pgstat_report_query_id(shared->query_id, false);

  // The leader holds these same locks, and locks within a parallel group do not conflict.
  const LOCKMODE table_lock = shared->concurrent ? ShareUpdateExclusiveLock : ShareLock;
  const LOCKMODE index_lock = shared->concurrent ? RowExclusiveLock : AccessExclusiveLock;
  Relation table = table_open(shared->table, table_lock);
  Relation index = index_open(shared->index, index_lock);
  IndexInfo* info = BuildIndexInfo(index);
  info->ii_Concurrent = shared->concurrent;
  InstrStartParallelQuery();
  pg::guard([&] {
    TableReader reader(table, index, info, shared->dimensions);
    Worker(toc, reader).run();
  });
  WorkerUsage& usage = look_up<WorkerUsage>(toc, kUsage)[ParallelWorkerNumber];
  InstrEndParallelQuery(&usage.buffers, &usage.wal);
  if (info->ii_BrokenHotChain) shared->broken_hot_chain = true;
  index_close(index, index_lock);
  table_close(table, table_lock);
}
