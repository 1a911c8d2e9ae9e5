"""The web pages: plain JavaScript modules and CSS, with no build step.

common/     shared with the replay page: styles, DOM helpers, and the envelope, causal tree and topology views
dashboard/  the page that a node serves at `/`
demo/       the controls that `feedmesh demo` adds to the dashboard; nodes do not serve them

Text is inserted into a page only as text nodes. `STRICT_POLICY` makes browsers enforce that.
"""

# The base Content-Security-Policy. It blocks all resources and scripts that a page's own directives do not
# allow, and forbids parsing strings as markup.
STRICT_POLICY = (
    "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'"
)
