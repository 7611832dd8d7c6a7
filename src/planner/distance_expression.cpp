// Nothing here has a destructor, so it calls PostgreSQL directly.
#include "planner/distance_expression.h"

#include <cmath>
#include <cstring>

#include "catalog/vector_column.h"

extern "C" {
#include <catalog/pg_language.h>
#include <optimizer/clauses.h>
#include <optimizer/paths.h>
#include <utils/fmgroids.h>
}

namespace gpuivfpq {
namespace {

// Line::kRounding allows for this many steps. A cast to numeric, which keeps 15 digits, is the
// least precise of them, and at most every second step can be one.
constexpr int kMostSteps = 8;
// With constants of this size, no step underflows or overflows here.
constexpr double kLargestConstant = 1e20;

// An operator or a function, with its arguments.
struct Call {
  Oid function = InvalidOid;
  List* arguments = NIL;

  Expr* argument(int number) const { return static_cast<Expr*>(list_nth(arguments, number)); }
};

Call as_call(Expr* expression) {
  if (IsA(expression, FuncExpr)) {
    const auto* call = castNode(FuncExpr, expression);
    return {call->funcid, call->args};
  }
  if (!IsA(expression, OpExpr)) return {};
  auto* operation = castNode(OpExpr, expression);
  set_opfuncid(operation);
  return {operation->opfuncid, operation->args};
}

// If one of two arguments is the indexed vector, and the other is known before the scan, returns
// the other.
Expr* other_argument(PlannerInfo* root, IndexOptInfo* index, const Call& call) {
  if (list_length(call.arguments) != 2) return nullptr;
  for (const int side : {0, 1}) {
    Expr* other = call.argument(1 - side);
    if (match_index_to_operand(reinterpret_cast<Node*>(call.argument(side)), 0, index) &&
        known_before_scan(root, index, other)) {
      return other;
    }
  }
  return nullptr;
}

// Where a C function of two vectors has its code. Both strings are empty for any other function.
struct Symbol {
  const char* library = "";
  const char* name = "";
};

Symbol symbol_of(Oid function, Oid vector_type) {
  HeapTuple row = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
  if (row == nullptr) return {};
  const auto string_in = [row](AttrNumber column) -> const char* {
    bool is_null = false;
    const Datum value = SysCacheGetAttr(PROCOID, row, column, &is_null);
    return is_null ? "" : TextDatumGetCString(value);
  };
  const auto* form = reinterpret_cast<Form_pg_proc>(GETSTRUCT(row));
  const Oid* types = form->proargtypes.values;
  Symbol symbol;
  if (form->prolang == ClanguageId && form->prorettype == FLOAT8OID && form->pronargs == 2 &&
      types[0] == vector_type && types[1] == vector_type) {
    symbol = {string_in(Anum_pg_proc_probin), string_in(Anum_pg_proc_prosrc)};
  }
  ReleaseSysCache(row);
  return symbol;
}

// Returns whether `function` is pgvector's inner_product(), and `distance` is the negative of it.
// Anyone can give a function that SQL name, but only a superuser can give it that code.
bool is_inner_product(Oid function, Oid distance, Oid vector_type) {
  const Symbol positive = symbol_of(function, vector_type);
  const Symbol negative = symbol_of(distance, vector_type);
  const auto are = [&](const char* positive_name, const char* negative_name) {
    return std::strcmp(positive.name, positive_name) == 0 &&
           std::strcmp(negative.name, negative_name) == 0;
  };
  return std::strcmp(positive.library, negative.library) == 0 &&
         (are("inner_product", "vector_negative_inner_product") ||
          are("halfvec_inner_product", "halfvec_negative_inner_product"));
}

Line times(Line line, double factor) {
  line.slope *= factor;
  line.offset *= factor;
  line.addends *= std::abs(factor);
  line.slack *= std::abs(factor);
  line.plain = false;
  return line;
}

Line plus(Line line, double addend) {
  line.offset += addend;
  line.addends += std::abs(addend);
  line.plain = false;
  return line;
}

Line rounded(Line line, double slack) {
  line.slack += slack;
  line.plain = false;
  line.rounded = true;
  return line;
}

std::optional<Line> match_distance(PlannerInfo* root, IndexOptInfo* index, Expr* expression) {
  if (Expr* center = center_of(root, index, expression)) return Line{center, expression};
  if (!IsA(expression, FuncExpr)) return std::nullopt;
  const Call call = as_call(expression);
  Expr* center = other_argument(root, index, call);
  if (center == nullptr) return std::nullopt;
  const Oid type = index->opcintype[0];
  const Oid distance =
      get_opcode(get_opfamily_member(index->opfamily[0], type, type, kDistanceStrategy));
  if (call.function == distance) return Line{center, expression};
  if (is_inner_product(call.function, distance, type)) return times({center, nullptr}, -1);
  return std::nullopt;
}

std::optional<double> constant_of(const Expr* expression) {
  const auto* constant = reinterpret_cast<const Const*>(expression);
  if (!IsA(expression, Const) || constant->constisnull) return std::nullopt;
  const Datum datum = constant->consttype == NUMERICOID
                          ? DirectFunctionCall1(numeric_float8_no_overflow, constant->constvalue)
                          : constant->constvalue;
  const double value =
      constant->consttype == FLOAT4OID ? DatumGetFloat4(datum) : DatumGetFloat8(datum);
  const bool moderate =
      std::abs(value) < kLargestConstant && std::abs(value) > 1 / kLargestConstant;
  return moderate ? std::optional(value) : std::nullopt;
}

// Returns half the unit to which round(numeric, digits) rounds.
std::optional<double> half_unit(const Expr* digits) {
  const auto* constant = reinterpret_cast<const Const*>(digits);
  if (!IsA(digits, Const) || constant->constisnull) return std::nullopt;
  const double half = 0.5 * std::pow(0.1, DatumGetInt32(constant->constvalue));
  return half < kLargestConstant ? std::optional(half) : std::nullopt;
}

enum class Operation { kAdd, kSubtractFrom, kMultiply, kRound };

// One operation with a constant, which is applied to `input`.
struct Step {
  Operation operation;
  std::optional<double> constant;  // for kRound, the most by which it moves its input
  Expr* input;
};

std::optional<Step> match_step(const Call& call) {
  const auto with_constant = [&](Operation operation) {
    const int side = IsA(call.argument(0), Const) ? 0 : 1;
    return Step{operation, constant_of(call.argument(side)), call.argument(1 - side)};
  };
  switch (call.function) {
    case F_FLOAT8UM:
    case F_NUMERIC_UMINUS:
      return Step{Operation::kMultiply, -1, call.argument(0)};
    case F_FLOAT8PL:
    case F_FLOAT48PL:
    case F_FLOAT84PL:
    case F_NUMERIC_ADD:
      return with_constant(Operation::kAdd);
    case F_NUMERIC_SUB:
    case F_FLOAT8MI:
    case F_FLOAT48MI:
    case F_FLOAT84MI:
      if (const std::optional<double> subtrahend = constant_of(call.argument(1)))
        return Step{Operation::kAdd, -*subtrahend, call.argument(0)};
      return Step{Operation::kSubtractFrom, constant_of(call.argument(0)), call.argument(1)};
    case F_NUMERIC_MUL:
    case F_FLOAT8MUL:
    case F_FLOAT48MUL:
    case F_FLOAT84MUL:
      return with_constant(Operation::kMultiply);
    case F_NUMERIC_DIV:
    case F_FLOAT8DIV:
    case F_FLOAT84DIV:
      if (const std::optional<double> divisor = constant_of(call.argument(1)))
        return Step{Operation::kMultiply, 1 / *divisor, call.argument(0)};
      return std::nullopt;
    case F_NUMERIC_FLOAT8:
    case F_FLOAT8_NUMERIC:
      return Step{Operation::kRound, 0, call.argument(0)};
    case F_ROUND_FLOAT8:
    case F_ROUND_NUMERIC:
      return Step{Operation::kRound, 0.5, call.argument(0)};
    case F_ROUND_NUMERIC_INT4:
      return Step{Operation::kRound, half_unit(call.argument(1)), call.argument(0)};
    default:
      return std::nullopt;
  }
}

std::optional<Line> match_steps(PlannerInfo* root, IndexOptInfo* index, Expr* expression,
                                int most_steps) {
  const std::optional<Step> step = match_step(as_call(expression));
  if (!step) return match_distance(root, index, expression);
  if (!step->constant || most_steps == 0) return std::nullopt;
  const std::optional<Line> line = match_steps(root, index, step->input, most_steps - 1);
  if (!line) return std::nullopt;
  switch (step->operation) {
    case Operation::kAdd:
      return plus(*line, *step->constant);
    case Operation::kSubtractFrom:
      return plus(times(*line, -1), *step->constant);
    case Operation::kMultiply:
      return times(*line, *step->constant);
    case Operation::kRound:
      break;
  }
  return rounded(*line, *step->constant);
}

}  // namespace

std::optional<Line> match_line(PlannerInfo* root, IndexOptInfo* index, Expr* expression) {
  return match_steps(root, index, expression, kMostSteps);
}

Expr* center_of(PlannerInfo* root, IndexOptInfo* index, Expr* distance) {
  if (!IsA(distance, OpExpr) || !OidIsValid(get_op_opfamily_sortfamily(
                                    castNode(OpExpr, distance)->opno, index->opfamily[0]))) {
    return nullptr;
  }
  return other_argument(root, index, as_call(distance));
}

bool known_before_scan(PlannerInfo* root, const IndexOptInfo* index, Expr* expression) {
  auto* node = reinterpret_cast<Node*>(expression);
  return !bms_is_member(static_cast<int>(index->rel->relid), pull_varnos(root, node)) &&
         !contain_volatile_functions(node) && !contain_subplans(node);
}

}  // namespace gpuivfpq
