// What each of this library's CustomScans needs. It raises PostgreSQL errors directly.
#pragma once

#include <new>

#include "postgres/server.h"

namespace gpuivfpq::pg {

// State's first member is the CustomScanState `custom`.
template <class State>
Node* make_custom_state(const CustomExecMethods& methods) {
  auto* state = new (palloc(sizeof(State))) State{};
  NodeSetTag(state, T_CustomScanState);
  state->custom.methods = &methods;
  return reinterpret_cast<Node*>(state);
}

// PostgreSQL does this for a node's outer plan, but not for its custom children.
inline void pass_changed_parameters(CustomScanState* node) {
  if (node->ss.ps.chgParam == nullptr) return;
  for (int i = 0; i < list_length(node->custom_ps); ++i)
    UpdateChangedParamSet(static_cast<PlanState*>(list_nth(node->custom_ps, i)),
                          node->ss.ps.chgParam);
}

inline void end_children(CustomScanState* node) {
  for (int i = 0; i < list_length(node->custom_ps); ++i)
    ExecEndNode(static_cast<PlanState*>(list_nth(node->custom_ps, i)));
}

}  // namespace gpuivfpq::pg
