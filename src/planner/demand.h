// How many of a table's rows a query wants. An ordered scan may miss rows, so it suits only a query
// that stops early.
#pragma once

#include "postgres/server.h"

extern "C" {
#include <optimizer/paths.h>
}

namespace gpuivfpq {

// Because of a LIMIT or a cursor, with no aggregate or other sort that would first read all rows.
inline bool may_stop_early(const PlannerInfo* root) {
  return root->tuple_fraction > 0 && !root->parse->hasAggs &&
         pathkeys_contained_in(root->sort_pathkeys, root->query_pathkeys);
}

// The same, but not for a cursor alone.
inline bool is_limited(const PlannerInfo* root) {
  const Node* count = root->parse->limitCount;
  const bool all =
      count == nullptr || (IsA(count, Const) && reinterpret_cast<const Const*>(count)->constisnull);
  return may_stop_early(root) && (!all || root->tuple_fraction >= 1);
}

}  // namespace gpuivfpq
