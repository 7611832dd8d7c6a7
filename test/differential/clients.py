"""The ways in which a client can run a query and read its rows.

Each takes a session, the choices that hold the query's parameters, and the query. It returns the
rows, and the plan where EXPLAIN can show it.
"""

from .verdicts import require


def any_client(choices):
    return choices.weighted({plain_statement: 4, prepared_statement: 4, cursor: 3, plpgsql: 1})


def plain_statement(session, choices, query):
    sql = choices.without_parameters(query.sql)
    plan = session.explain(sql)
    return session.run(sql), plan


def prepared_statement(session, choices, query):
    prepare, execute = choices.prepare_and_execute(query.sql)
    session.run(prepare)
    plan = session.explain(execute)
    return session.run(execute), plan


def cursor(session, choices, query):
    # PostgreSQL allows neither option with FOR UPDATE.
    scrolls = not query.locks_rows and choices.chance(0.3)
    holds = not query.locks_rows and choices.chance(0.3)
    declare = (
        f"DECLARE walk {'SCROLL' if scrolls else 'NO SCROLL'} CURSOR "
        f"{'WITH' if holds else 'WITHOUT'} HOLD FOR {choices.without_parameters(query.sql)}"
    )
    session.run("BEGIN")
    plan = session.explain(declare)
    session.run(declare)
    first = session.run(f"FETCH {choices.choice((1, 5, 60))} FROM walk")
    if holds:
        session.run("COMMIT")
    rows = first + fetch_to_the_end(session, choices)
    if scrolls:
        backward = session.run("FETCH BACKWARD ALL FROM walk")
        require(backward[::-1] == rows, "the cursor gives other rows backward than forward")
    return rows, plan


def plpgsql(session, choices, query):
    """A function opens a cursor, with its arguments as the query's parameters."""
    session.run("BEGIN")
    session.run(
        f"CREATE FUNCTION open_walk({', '.join(choices.parameter_types)}) RETURNS refcursor "
        "LANGUAGE plpgsql AS $body$ DECLARE walk refcursor := 'walk'; "
        f"BEGIN OPEN walk FOR {query.sql}; RETURN walk; END $body$"
    )
    session.run(f"SELECT open_walk({', '.join(choices.arguments)})")
    return fetch_to_the_end(session, choices), None


def fetch_to_the_end(session, choices):
    rows = []
    for size in choices.sample((1, 2, 10, 100, 1000), choices.randrange(4)):
        rows += session.run(f"FETCH {size} FROM walk")
    return rows + session.run("FETCH ALL FROM walk")
