// amvalidate: checks that an operator class is whole, and that its parts agree with each other.
// Nothing here has a destructor, so it calls PostgreSQL directly.
#include <array>
#include <cstring>

#include "access/callbacks.h"
#include "access/column.h"

extern "C" {
#include <utils/catcache.h>
}

namespace gpuivfpq {
namespace {

// By the values of Metric and ColumnType, from 1.
constexpr std::array kOperatorNames = {"<->", "<#>", "<=>"};
constexpr std::array kTypeNames = {"_float4", "vector", "halfvec"};

template <class Form>
const Form* member(CatCList* list, int number) {
  return reinterpret_cast<const Form*>(GETSTRUCT(&list->members[number]->tuple));
}

const char* name_of(const std::array<const char*, 3>& names, int32 value) {
  return value >= 1 && value <= std::ssize(names) ? names[value - 1] : "";
}

bool type_is_named(Oid type, const char* name) {
  HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));
  if (tuple == nullptr) elog(ERROR, "cache lookup failed for type %u", type);
  const bool same =
      namestrcmp(&reinterpret_cast<Form_pg_type>(GETSTRUCT(tuple))->typname, name) == 0;
  ReleaseSysCache(tuple);
  return same;
}

class Validator {
 public:
  explicit Validator(const FormData_pg_opclass& operator_class) : class_(operator_class) {}

  bool run() {
    const Datum family = ObjectIdGetDatum(class_.opcfamily);
    CatCList* functions = SearchSysCacheList1(AMPROCNUM, family);
    for (int i = 0; i < functions->n_members; ++i) check(*member<FormData_pg_amproc>(functions, i));
    ReleaseCatCacheList(functions);
    CatCList* operators = SearchSysCacheList1(AMOPSTRATEGY, family);
    for (int i = 0; i < operators->n_members; ++i) check(*member<FormData_pg_amop>(operators, i));
    ReleaseCatCacheList(operators);

    require(!OidIsValid(class_.opckeytype), "must not have a STORAGE type");
    require(OidIsValid(operator_), "lacks operator 1");
    require(metric_ != 0, "lacks support function 1");
    require(type_ != 0, "lacks support function 2");
    if (metric_ != 0 && OidIsValid(operator_)) {
      require(std::strcmp(get_opname(operator_), name_of(kOperatorNames, metric_)) == 0,
              "has an operator that is not the distance that support function 1 names");
    }
    if (type_ != 0) {
      require(type_is_named(class_.opcintype, name_of(kTypeNames, type_)),
              "is for another type than support function 2 names");
    }
    return valid_;
  }

 private:
  bool require(bool condition, const char* problem, const char* object = nullptr) {
    if (condition) return true;
    ereport(INFO, (errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
                   errmsg("gpuivfpq operator class \"%s\" %s%s%s", NameStr(class_.opcname), problem,
                          object != nullptr ? ": " : "", object != nullptr ? object : "")));
    valid_ = false;
    return false;
  }

  void check(const FormData_pg_amproc& function) {
    const char* name = format_procedure(function.amproc);
    const bool sound =
        require(function.amprocnum == kMetricFunction || function.amprocnum == kTypeFunction,
                "has a function with an unknown support number", name) &&
        require(check_amproc_signature(function.amproc, INT4OID, true, 1, 1, INTERNALOID),
                "has a support function with the wrong signature", name);
    if (!sound || function.amproclefttype != class_.opcintype) return;
    (function.amprocnum == kMetricFunction ? metric_ : type_) =
        DatumGetInt32(OidFunctionCall1(function.amproc, 0));
  }

  void check(const FormData_pg_amop& entry) {
    const char* name = format_operator(entry.amopopr);
    const bool sound = require(entry.amopstrategy == kDistanceStrategy,
                               "has an operator with an unknown strategy number", name) &&
                       require(entry.amoppurpose == AMOP_ORDER &&
                                   opfamily_can_sort_type(entry.amopsortfamily, FLOAT8OID),
                               "has an operator that is not FOR ORDER BY float_ops", name) &&
                       require(check_amop_signature(entry.amopopr, FLOAT8OID, entry.amoplefttype,
                                                    entry.amoplefttype),
                               "has an operator with the wrong signature", name);
    if (sound && entry.amoplefttype == class_.opcintype) operator_ = entry.amopopr;
  }

  const FormData_pg_opclass& class_;
  bool valid_ = true;
  Oid operator_ = InvalidOid;
  int32 metric_ = 0;
  int32 type_ = 0;
};

}  // namespace

bool validate_class(Oid operator_class) {
  HeapTuple tuple = SearchSysCache1(CLAOID, ObjectIdGetDatum(operator_class));
  if (tuple == nullptr) elog(ERROR, "cache lookup failed for operator class %u", operator_class);
  const bool valid = Validator(*reinterpret_cast<Form_pg_opclass>(GETSTRUCT(tuple))).run();
  ReleaseSysCache(tuple);
  return valid;
}

}  // namespace gpuivfpq
