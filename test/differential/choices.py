"""The random choices behind one query, and the parameters that they have given it."""

import random
import re


class Choices(random.Random):
    def __init__(self, seed, *, has_pgvector):
        super().__init__(seed)
        self.has_pgvector = has_pgvector
        self.parameter_types = []
        self.arguments = []

    def chance(self, probability):
        return self.random() < probability

    def weighted(self, weights):
        """One of the keys of a dictionary whose values are weights."""
        return self.choices(list(weights), weights.values())[0]

    def value(self, constant, type_name):
        """SQL for a value: the constant itself, a parameter such as $1, or a subselect."""
        constant = f"CAST({constant} AS {type_name})"
        match self.weighted({"constant": 4, "parameter": 4, "subselect": 1}):
            case "constant":
                return constant
            case "subselect":
                return f"(SELECT {constant})"
        self.parameter_types.append(type_name)
        self.arguments.append(constant)
        return f"${len(self.arguments)}"

    def prepare_and_execute(self, sql):
        """The statements that prepare a query and that run it with its arguments."""
        types, arguments = (
            f"({', '.join(items)})" if items else ""
            for items in (self.parameter_types, self.arguments)
        )
        return f"PREPARE search{types} AS {sql}", f"EXECUTE search{arguments}"

    def without_parameters(self, sql):
        return re.sub(r"\$(\d+)", lambda match: self.arguments[int(match[1]) - 1], sql)
