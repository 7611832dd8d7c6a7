#include "executor/node_count.h"

namespace gpuivfpq {
namespace {

struct Count {
  const EState* executor;
  int nodes;
  MemoryContextCallback on_free;
};

// A query's nodes are initialized one after another, so only the latest query need be known.
Count* latest = nullptr;

void forget(void* count) {
  if (latest == count) latest = nullptr;
}

}  // namespace

const int* count_node(const EState* executor) {
  if (latest == nullptr || latest->executor != executor) {
    auto* count = static_cast<Count*>(MemoryContextAlloc(executor->es_query_cxt, sizeof(Count)));
    *count = {executor, 0, {forget, count, nullptr}};
    MemoryContextRegisterResetCallback(executor->es_query_cxt, &count->on_free);
    latest = count;
  }
  ++latest->nodes;
  return &latest->nodes;
}

}  // namespace gpuivfpq
