// What a batch node has prepared for the search that a scan is to start for one outer row.
//
// It raises PostgreSQL errors directly.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

class BatchedRound;

struct ExpectedSearch {
  const ExpectedSearch** place;  // the scan's own pointer, which is set while the row is current
  BatchedRound* round;           // may be null

  // The query vector, detoasted; or 0, if the scan must evaluate it again. It follows from these
  // NestLoopParams of this row alone.
  Datum query;
  List* parameters;
  TupleTableSlot* row;

  // Other nodes may run the same subquery, with other values. The row's values stay where they are,
  // so parameters with the same addresses have the same values.
  bool has_query_for(const ExprContext* context) const {
    for (int i = 0; query != 0 && i < list_length(parameters); ++i) {
      const auto* parameter = list_nth_node(NestLoopParam, parameters, i);
      const ParamExecData& now = context->ecxt_param_exec_vals[parameter->paramno];
      bool null = false;
      const Datum value = slot_getattr(row, parameter->paramval->varattno, &null);
      if (null != now.isnull || (!null && value != now.value)) return false;
    }
    return query != 0;
  }
};

}  // namespace gpuivfpq
