// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/threshold.h"

#include <cfloat>
#include <cmath>
#include <initializer_list>
#include <optional>

#include "catalog/vector_column.h"

extern "C" {
#include <nodes/makefuncs.h>
#include <optimizer/restrictinfo.h>
#include <utils/catcache.h>
#include <utils/fmgroids.h>
}

namespace gpuivfpq {
namespace {

// A numeric limit is rounded to this many decimal places, and trusted up to this many digits before
// the point. Its cast to float8 then neither underflows nor overflows.
constexpr int kNumericDigits = 300;

// Returns 1 for < and <=, -1 for > and >=, and 0 for any other condition.
int direction_of(Expr* condition) {
  if (!IsA(condition, OpExpr)) return 0;
  auto* comparison = castNode(OpExpr, condition);
  set_opfuncid(comparison);
  switch (comparison->opfuncid) {
    case F_FLOAT8LT:
    case F_FLOAT8LE:
    case F_FLOAT48LT:
    case F_FLOAT48LE:
    case F_FLOAT84LT:
    case F_FLOAT84LE:
    case F_NUMERIC_LT:
    case F_NUMERIC_LE:
      return 1;
    case F_FLOAT8GT:
    case F_FLOAT8GE:
    case F_FLOAT48GT:
    case F_FLOAT48GE:
    case F_FLOAT84GT:
    case F_FLOAT84GE:
    case F_NUMERIC_GT:
    case F_NUMERIC_GE:
      return -1;
    default:
      return 0;
  }
}

Expr* make_float8(double value) {
  return reinterpret_cast<Expr*>(makeConst(FLOAT8OID, -1, InvalidOid, sizeof(float8),
                                           Float8GetDatum(value), false, FLOAT8PASSBYVAL));
}

Expr* make_call(Oid function, std::initializer_list<Expr*> arguments,
                CoercionForm form = COERCE_EXPLICIT_CALL) {
  List* list = NIL;
  for (Expr* argument : arguments) list = lappend(list, argument);
  return reinterpret_cast<Expr*>(
      makeFuncExpr(function, get_func_rettype(function), list, InvalidOid, InvalidOid, form));
}

// Returns a cast of a numeric to float8 that raises no error. It gives NaN for a value too large.
Expr* make_safe_cast(Expr* number) {
  auto* digits = reinterpret_cast<Expr*>(makeConst(INT4OID, -1, InvalidOid, sizeof(int32),
                                                   Int32GetDatum(kNumericDigits), false, true));
  Expr* largest = make_call(F_NUMERIC_FLOAT8, {make_float8(std::pow(10.0, kNumericDigits))});
  CaseWhen* too_large = makeNode(CaseWhen);
  too_large->expr = make_call(F_NUMERIC_GT, {make_call(F_ABS_NUMERIC, {number}), largest});
  too_large->result = make_float8(NAN);
  too_large->location = -1;
  CaseExpr* cast = makeNode(CaseExpr);
  cast->casetype = FLOAT8OID;
  cast->args = lappend(NIL, too_large);
  cast->defresult = make_call(F_FLOAT8_NUMERIC, {make_call(F_ROUND_NUMERIC_INT4, {number, digits})},
                              COERCE_IMPLICIT_CAST);
  cast->location = -1;
  return &cast->xpr;
}

// Returns an expression for the distance at which the line reaches the limit, with room for
// rounding. Returns null if the operator class has no function for that.
Expr* make_radius(PlannerInfo* root, const IndexOptInfo* index, const Line& line, Expr* limit) {
  const Oid limit_type = getBaseType(exprType(reinterpret_cast<Node*>(limit)));
  double slack = line.slack;
  if (limit_type == FLOAT4OID) {
    limit = make_call(F_FLOAT8_FLOAT4, {limit}, COERCE_IMPLICIT_CAST);
  } else if (limit_type == NUMERICOID) {
    limit = make_safe_cast(limit);
    slack += std::pow(0.1, kNumericDigits);
  }
  if (line.plain) return limit;
  const Oid type = index->opcintype[0];
  const Oid function = get_opfamily_proc(index->opfamily[0], type, type, kRadiusFunction);
  if (!OidIsValid(function) || !may_call(root, function)) return nullptr;
  const double room = slack + Line::kRounding * (line.addends + slack);
  const double offset = line.offset - std::copysign(room, line.slope);
  return make_call(function, {limit, make_float8(line.slope), make_float8(offset)});
}

std::optional<FormData_pg_amop> ball_operator(const IndexOptInfo* index) {
  CatCList* members = SearchSysCacheList2(AMOPSTRATEGY, ObjectIdGetDatum(index->opfamily[0]),
                                          ObjectIdGetDatum(index->opcintype[0]));
  std::optional<FormData_pg_amop> found;
  for (int i = 0; i < members->n_members; ++i) {
    const auto* member = reinterpret_cast<Form_pg_amop>(GETSTRUCT(&members->members[i]->tuple));
    if (member->amopstrategy == kBallStrategy) found = *member;
  }
  ReleaseCatCacheList(members);
  return found;
}

// Returns the ball for a condition that is a threshold, and sets `matched`. Otherwise returns null.
Expr* ball_for(PlannerInfo* root, IndexOptInfo* index, Expr* condition, Line& matched) {
  const int direction = direction_of(condition);
  if (direction == 0) return nullptr;
  const auto* comparison = castNode(OpExpr, condition);
  for (const int side : {0, 1}) {
    auto* limit = static_cast<Expr*>(list_nth(comparison->args, 1 - side));
    const std::optional<Line> line =
        match_line(root, index, static_cast<Expr*>(list_nth(comparison->args, side)));
    const bool from_above = line && (line->slope > 0) == ((direction > 0) == (side == 0));
    if (!from_above || !known_before_scan(root, index, limit)) continue;

    const std::optional<FormData_pg_amop> within = ball_operator(index);
    Expr* radius = make_radius(root, index, *line, limit);
    if (radius == nullptr || !within || !may_call(root, get_opcode(within->amopopr))) break;
    matched = *line;
    RowExpr* ball = makeNode(RowExpr);
    ball->args =
        lappend(lappend(lappend(NIL, line->center), radius), makeBoolConst(line->slope < 0, false));
    ball->row_typeid = within->amoprighttype;
    ball->row_format = COERCE_IMPLICIT_CAST;
    ball->location = -1;
    Expr* vector = linitial_node(TargetEntry, index->indextlist)->expr;
    auto* argument =
        reinterpret_cast<Expr*>(eval_const_expressions(root, reinterpret_cast<Node*>(ball)));
    return make_opclause(within->amopopr, BOOLOID, false, vector, argument, InvalidOid, InvalidOid);
  }
  return nullptr;
}

}  // namespace

Balls derive_balls(PlannerInfo* root, IndexOptInfo* index) {
  RelOptInfo* table = index->rel;
  List* conditions = list_concat_copy(table->baserestrictinfo, table->joininfo);
  Balls balls;
  for (int i = 0; i < list_length(conditions); ++i) {
    auto* condition = list_nth_node(RestrictInfo, conditions, i);
    const bool joins = i >= list_length(table->baserestrictinfo);
    if (joins && !join_clause_is_movable_to(condition, table)) continue;
    Line line{};
    Expr* clause = ball_for(root, index, condition->clause, line);
    if (clause == nullptr) continue;
    RestrictInfo* ball = make_simple_restrictinfo(root, clause);
    // The distance raises an error for all indexed vectors or for none, so errors leak nothing.
    // estimate_cost() uses the security level to decide whether row counts could.
    ball->leakproof = true;
    ball->security_level = condition->security_level;
    List*& list = joins ? balls.joined : balls.own;
    list = lappend(list, ball);
    List*& thresholds = joins ? balls.joined_thresholds : balls.own_thresholds;
    thresholds = lappend(thresholds, condition);
    if (joins) continue;
    balls.centers = lappend(balls.centers, line.center);
    balls.distances = lappend(balls.distances, line.distance);
  }
  return balls;
}

bool is_inequality(Expr* condition) { return direction_of(condition) != 0; }

}  // namespace gpuivfpq

// Returns the radius within which "slope × distance + offset" meets a limit. It never raises an
// error. Where it cannot tell, it returns NaN, which sorts above every distance.
GPUIVFPQ_FUNCTION(gpuivfpq_radius) {
  const double limit = PG_GETARG_FLOAT8(0);
  const double slope = PG_GETARG_FLOAT8(1);
  const double offset = PG_GETARG_FLOAT8(2);
  const double room =
      std::isinf(limit) ? 0
                        : (gpuivfpq::Line::kRounding * std::abs(limit) + DBL_MIN) / std::abs(slope);
  PG_RETURN_FLOAT8((limit - offset) / slope + room);
}
