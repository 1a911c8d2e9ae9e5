"""The `extraFault` of a scenario: one fault at an exact instant, which `sim sweep` writes."""

from typing import Literal

from msgspec import field

from feedmesh.actors.settings import Seconds
from feedmesh.actors.settings.types import Name, Section
from feedmesh.sim.scenario.steps import Positive


class ExtraFault(Section, frozen=True, kw_only=True):
    """A fault that is injected beside the steps, without changing anything that happens before it."""

    kind: Literal["crash", "reset", "drop"]
    node: Name
    to: Name | None = None  # `reset` and `drop` cut the link from `node` to this node
    at_s: Seconds | None = field(default=None, name="at")  # since the start of the run
    before_commit: Positive | None = None  # the number of a commit of `node`, counted across its boots
    after_commit: Positive | None = None  # likewise; the commit is durable, but not acknowledged

    def __post_init__(self) -> None:
        if (self.at_s, self.before_commit, self.after_commit).count(None) != 2:
            raise ValueError("`extraFault` needs exactly one of `at`, `beforeCommit` and `afterCommit`")
        if self.kind == "crash" and self.to is not None:
            raise ValueError("a `crash` has no `to`")
        if self.kind != "crash" and (self.to in (None, self.node) or self.at_s is None):
            raise ValueError(f"a `{self.kind}` needs `at`, and a `to` that differs from `node`")

    def describe_fault(self) -> str:
        if self.before_commit:
            return f"{self.node} crashes just before its commit {self.before_commit} is durable"
        if self.after_commit:
            return f"{self.node} crashes just after its commit {self.after_commit} is durable"
        if self.kind == "crash":
            return f"{self.node} crashes at {self.at_s} s"
        effect = "is reset" if self.kind == "reset" else "starts to drop all traffic"
        return f"the link from {self.node} to {self.to} {effect} at {self.at_s} s"
