"""Generates conditions on the searched table `i` that do not involve its vector."""

from support import ROWS

from . import schema

SEMI_AND_ANTI_JOINS = (
    "EXISTS (SELECT FROM tags t WHERE t.item = i.id)",
    "NOT EXISTS (SELECT FROM tags t WHERE t.item = i.id)",
    "i.tenant IN (SELECT l.tenant FROM labels l WHERE l.label = 3)",
    "NOT EXISTS (SELECT FROM labels l WHERE l.tenant = i.tenant)",
    "i.tenant NOT IN (SELECT l.tenant FROM labels l WHERE l.label = 2)",
    "EXISTS (SELECT FROM permissions g WHERE g.item = i.id AND g.member = {member})",
    "NOT EXISTS (SELECT FROM permissions g WHERE g.item = i.id AND g.member = {member})",
    "i.id IN (SELECT g.item FROM permissions g WHERE g.member = {member})",
    "i.id = ANY (ARRAY(SELECT g.item FROM permissions g WHERE g.member = {member}))",
    "(i.score < 2 OR i.id IN (SELECT g.item FROM permissions g WHERE g.member = {member}))",
    "i.id IN (SELECT g.item FROM permissions g JOIN memberships m USING (member) "
    "WHERE m.person = {member})",
)


def with_member(choices, template):
    """Puts any member in the place of {member}, if the template has that."""
    if "{member}" not in template:
        return template
    return template.format(member=choices.value(choices.choice(schema.MEMBERS), "integer"))


def semi_or_anti_join(choices):
    return with_member(choices, choices.choice(SEMI_AND_ANTI_JOINS))


def row_filter(choices):
    """A condition that passes anything from most of the rows to none."""
    template, *parts = choices.weighted(
        {
            ("{}", indexable): 10,
            ("{}", unindexable): 4,
            ("({} OR {})", indexable, indexable): 3,
            ("({} OR {})", indexable, unindexable): 1,
            ("{} AND {}", indexable, unindexable): 2,
        }
    )
    return template.format(*(part(choices) for part in parts))


def indexable(choices):
    """A condition that a B-tree or a GIN index serves, in the tables that have them."""
    tenant = choices.randrange(schema.TENANTS + 2)
    return with_number(
        choices,
        ("i.tenant = {}", tenant),
        ("i.tenant = {}", choices.choice((tenant, -1))),
        ("i.tenant < {}", tenant),
        ("i.tenant IN (3, 30, {})", tenant),
        ("i.score >= {}", choices.choice((10, 50, 90, 99, 100))),
        ("i.score = {}", choices.randrange(100)),
        ("i.score IS NULL AND i.id > {}", 0),
        ("i.id = {}", choices.randrange(ROWS)),
        ("i.teams @> ARRAY[{}]", choices.choice((3, 8, 77))),
        ("i.teams && ARRAY[{}, 150]", choices.choice((3, 8, 77))),
        ("i.meta @> jsonb_set('{{}}', '{{kind}}', to_jsonb({}))", choices.randrange(4)),
        ("""i.meta @> '{{"lot": 77}}' AND i.id > {}""", choices.choice((0, 310, ROWS))),
    )


def unindexable(choices):
    return with_number(
        choices,
        ("i.tenant <> {}", choices.randrange(schema.TENANTS)),
        ("i.id % {} = 0", choices.choice((2, 10, 97, 500, 1999, 9999))),
        ("i.revision = {}", choices.randrange(4)),
        ("(i.meta->>'lot')::integer < {}", choices.choice((0, 2, 20, 400))),
    )


def with_number(choices, *templates_and_numbers):
    template, number = choices.choice(templates_and_numbers)
    return template.format(choices.value(number, "integer"))
