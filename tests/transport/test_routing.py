"""Query parsing. The contract suite tests the rest of routing."""

from urllib.parse import parse_qs

from hypothesis import given
from hypothesis import strategies as st

from feedmesh.transport.routing import parse_query


@given(st.lists(st.sampled_from([*"ab&&==+,;%é", "%61", "%26", "%3D", "%ff"])).map("".join))
def test_parse_query_matches_the_standard_library(query):
    expected = {
        name: list(dict.fromkeys(values)) for name, values in parse_qs(query, keep_blank_values=True).items()
    }
    values, repeated_names = parse_query(query)
    assert values == {name: ",".join(items) for name, items in expected.items()}
    assert list(repeated_names) == [name for name, items in expected.items() if len(items) > 1]
