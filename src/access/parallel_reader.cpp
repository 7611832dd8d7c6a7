#include "access/parallel_reader.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <new>
#include <vector>

#include "postgres/guard.h"
#include "postgres/row_id.h"

extern "C" {
#include <access/parallel.h>
#include <catalog/pg_proc.h>
#include <optimizer/clauses.h>
#include <storage/proc.h>
#include <storage/shm_mq.h>
#include <utils/snapmgr.h>
}

namespace gpuivfpq {
namespace {

// A worker takes a few milliseconds to start, in which one process reads about this much.
constexpr double kBytesPerWorker = 16 << 20;
constexpr size_t kLeastQueueBytes = 16 << 10;

enum SharedKey : uint64 { kJob = 1, kScan, kQueues, kQueryText };

struct Job {
  Oid table;
  Oid index;
  bool concurrent;
  uint32_t dimensions;
  size_t queue_bytes;  // for each worker
  // What the workers found.
  std::atomic<uint64_t> table_rows = 0;
  std::atomic<bool> broken_hot_chain = false;
};

template <class Value>
Value* look_up(shm_toc* contents, SharedKey key) {
  return static_cast<Value*>(shm_toc_lookup(contents, key, false));
}

shm_mq* queue_of(shm_toc* contents, int worker) {
  return reinterpret_cast<shm_mq*>(look_up<char>(contents, kQueues) +
                                   worker * look_up<Job>(contents, kJob)->queue_bytes);
}

// After an error, the abort ends the workers and parallel mode.
class Leader {
 public:
  Leader(Relation table, const Job& job, int workers) {
    pg::call([&] { launch(table, job, workers); });
    for (int worker = 0; worker < context_->nworkers_launched; ++worker) {
      queues_.push_back(pg::call([&] {
        return shm_mq_attach(queue_of(context_->toc, worker), context_->seg,
                             context_->worker[worker].bgwhandle);
      }));
    }
  }

  bool has_workers() const { return context_->nworkers_launched > 0; }

  // Takes what each worker has ready, in turn. A worker that fails raises its error here.
  void consume(const TableReader::Visitor& visit) {
    while (!queues_.empty()) {
      bool idle = true;
      std::erase_if(queues_, [&](shm_mq_handle* queue) { return !drain(queue, visit, idle); });
      if (idle && !queues_.empty()) pg::sleep(-1);
    }
  }

  // Returns the number of table rows.
  double finish(IndexInfo* info) {
    return pg::call([&] {
      WaitForParallelWorkersToFinish(context_);
      const Job* job = look_up<Job>(context_->toc, kJob);
      const auto rows = static_cast<double>(job->table_rows);
      if (job->broken_hot_chain) info->ii_BrokenHotChain = true;
      if (snapshot_ != SnapshotAny) UnregisterSnapshot(snapshot_);
      DestroyParallelContext(context_);
      ExitParallelMode();
      return rows;
    });
  }

 private:
  void launch(Relation table, const Job& job, int workers) {
    // A concurrent build indexes what its snapshot sees; another decides row by row.
    snapshot_ = job.concurrent ? RegisterSnapshot(GetTransactionSnapshot()) : SnapshotAny;
    EnterParallelMode();
    context_ = CreateParallelContext("$libdir/gpuivfpq", "gpuivfpq_read_main", workers);
    const char* text = debug_query_string != nullptr ? debug_query_string : "";
    const size_t sizes[] = {sizeof(Job), table_parallelscan_estimate(table, snapshot_),
                            workers * job.queue_bytes, std::strlen(text) + 1};
    for (const size_t size : sizes) shm_toc_estimate_chunk(&context_->estimator, size);
    shm_toc_estimate_keys(&context_->estimator, lengthof(sizes));
    InitializeParallelDSM(context_);

    shm_toc* contents = context_->toc;
    for (uint64 key = kJob; key <= kQueryText; ++key) {
      shm_toc_insert(contents, key, shm_toc_allocate(contents, sizes[key - kJob]));
    }
    new (look_up<Job>(contents, kJob))
        Job{job.table, job.index, job.concurrent, job.dimensions, job.queue_bytes};
    table_parallelscan_initialize(table, look_up<ParallelTableScanDescData>(contents, kScan),
                                  snapshot_);
    std::memcpy(look_up<char>(contents, kQueryText), text, sizes[kQueryText - kJob]);
    for (int worker = 0; worker < workers; ++worker) {
      shm_mq_set_receiver(shm_mq_create(queue_of(contents, worker), job.queue_bytes), MyProc);
    }
    LaunchParallelWorkers(context_);
  }

  // Returns false once the worker has gone. A message is a RowId, then the vector.
  bool drain(shm_mq_handle* queue, const TableReader::Visitor& visit, bool& idle) {
    constexpr int kTurn = 256;
    pg::poll();
    for (int taken = 0; taken < kTurn; ++taken) {
      Size size = 0;
      void* data = nullptr;
      const auto result = pg::call([&] { return shm_mq_receive(queue, &size, &data, true); });
      if (result != SHM_MQ_SUCCESS) return result != SHM_MQ_DETACHED;
      idle = false;
      const auto* id = static_cast<const RowId*>(data);
      visit(*id, {reinterpret_cast<const float*>(id + 1), (size - sizeof *id) / sizeof(float)});
      if (taken > 0) continue;
      ItemPointerData tid = to_tid(*id);
      blocks_done_ = std::max(blocks_done_, ItemPointerGetBlockNumber(&tid));
      pgstat_progress_update_param(PROGRESS_SCAN_BLOCKS_DONE, blocks_done_);
    }
    return true;
  }

  ParallelContext* context_ = nullptr;
  Snapshot snapshot_ = nullptr;
  std::vector<shm_mq_handle*> queues_;
  BlockNumber blocks_done_ = 0;
};

bool runs_in_workers(Relation index) {
  PlannerInfo* root = makeNode(PlannerInfo);
  root->glob = makeNode(PlannerGlobal);
  root->glob->maxParallelHazard = PROPARALLEL_UNSAFE;  // so that the expressions are looked at
  return is_parallel_safe(root, reinterpret_cast<Node*>(RelationGetIndexExpressions(index))) &&
         is_parallel_safe(root, reinterpret_cast<Node*>(RelationGetIndexPredicate(index)));
}

}  // namespace

// PostgreSQL's own choice goes by the size of the heap, in which TOASTed vectors take no room.
int choose_workers(Relation table, Relation index, double bytes) {
  if (!IsUnderPostmaster || RelationUsesLocalBuffers(table) || IsInParallelMode() ||
      !ActiveSnapshotSet() || !pg::call([&] { return runs_in_workers(index); })) {
    return 0;
  }
  const int asked = RelationGetParallelWorkers(table, -1);
  const double wanted = asked >= 0 ? asked : bytes / kBytesPerWorker;
  return static_cast<int>(std::min<double>(wanted, max_parallel_maintenance_workers));
}

std::optional<double> read_in_parallel(Relation table, Relation index, IndexInfo* info,
                                       uint32_t dimensions, int workers, size_t queue_bytes,
                                       const TableReader::Visitor& visit) {
  const size_t share = std::max(kLeastQueueBytes, queue_bytes / workers / 64 * 64);
  Leader leader(
      table,
      {RelationGetRelid(table), RelationGetRelid(index), info->ii_Concurrent, dimensions, share},
      workers);
  const bool has_workers = leader.has_workers();
  leader.consume(visit);
  const double rows = leader.finish(info);
  return has_workers ? std::optional(rows) : std::nullopt;
}

}  // namespace gpuivfpq

extern "C" PGDLLEXPORT void gpuivfpq_read_main(dsm_segment* segment, shm_toc* contents) {
  using namespace gpuivfpq;
  Job* job = look_up<Job>(contents, kJob);
  debug_query_string = look_up<char>(contents, kQueryText);
  pgstat_report_activity(STATE_RUNNING, debug_query_string);
  shm_mq* ring = queue_of(contents, ParallelWorkerNumber);
  shm_mq_set_sender(ring, MyProc);
  shm_mq_handle* queue = shm_mq_attach(ring, segment, nullptr);

  // The locks that the leader holds, which its workers share.
  const LOCKMODE table_lock = job->concurrent ? ShareUpdateExclusiveLock : ShareLock;
  const LOCKMODE index_lock = job->concurrent ? RowExclusiveLock : AccessExclusiveLock;
  Relation table = table_open(job->table, table_lock);
  Relation index = index_open(job->index, index_lock);
  IndexInfo* info = BuildIndexInfo(index);
  info->ii_Concurrent = job->concurrent;
  TableScanDesc scan =
      table_beginscan_parallel(table, look_up<ParallelTableScanDescData>(contents, kScan));

  job->table_rows += static_cast<uint64_t>(pg::guard([&] {
    return TableReader(table, index, info, job->dimensions)
        .read_share(scan, [&](RowId id, std::span<const float> vector) {
          shm_mq_iovec parts[] = {
              {reinterpret_cast<const char*>(&id), sizeof id},
              {reinterpret_cast<const char*>(vector.data()), vector.size_bytes()}};
          const int count = vector.empty() ? 1 : 2;
          if (pg::call([&] { return shm_mq_sendv(queue, parts, count, false, false); }) !=
              SHM_MQ_SUCCESS) {
            pg::fail(ERRCODE_ADMIN_SHUTDOWN, "the leader of the index build has gone");
          }
        });
  }));
  if (info->ii_BrokenHotChain) job->broken_hot_chain = true;
  shm_mq_detach(queue);
  index_close(index, index_lock);
  table_close(table, table_lock);
}
