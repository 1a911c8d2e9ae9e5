"""The `apply_input` under test, with its states numbered and its transitions cached."""

from collections.abc import Callable, Hashable
from typing import Any, get_args

import msgspec

from feedmesh.actors import feed

ApplyInput = Callable[[Any, feed.FollowerInput], tuple[Hashable, tuple[feed.Effect, ...]]]

INITIAL_STATE = feed.FollowerState()
INITIAL_STATE_ID = 0

_EFFECT_TYPES = get_args(feed.Effect)


class FollowerError(Exception):
    """`apply_input` broke its contract with the driver. If it raised an exception, that is the `__cause__`."""


class TransitionTable:
    """Calls `apply_input` once for each state and input. A state may be any hashable value."""

    def __init__(self, apply_input: ApplyInput, initial_state: Hashable = INITIAL_STATE) -> None:
        self.states = [initial_state]  # by id
        self.transitions: dict[tuple[int, feed.FollowerInput], tuple[int, tuple[feed.Effect, ...]]] = {}
        self._apply_input = apply_input
        self._state_ids = {initial_state: INITIAL_STATE_ID}

    def get_transition(
        self, state_id: int, follower_input: feed.FollowerInput
    ) -> tuple[int, tuple[feed.Effect, ...]]:
        """Return the id of the next state, and the effects. Raises `FollowerError`."""
        key = state_id, follower_input
        if (transition := self.transitions.get(key)) is None:
            state, effects = self._call_follower(self.states[state_id], follower_input)
            next_id = self._state_ids.setdefault(state, len(self.states))
            if next_id == len(self.states):
                self.states.append(state)
            transition = self.transitions[key] = next_id, effects
        return transition

    def _call_follower(
        self, state: Hashable, follower_input: feed.FollowerInput
    ) -> tuple[Hashable, tuple[feed.Effect, ...]]:
        try:
            result: Any = self._apply_input(state, follower_input)
        except (Exception, SystemExit) as error:
            raise FollowerError(f"`apply_input` raised {type(error).__name__}: {error}") from error
        match result:
            case (next_state, [*effects]):
                pass
            case _:
                raise FollowerError(f"`apply_input` must return `(state, effects)`, got {result!r:.200}")
        for effect in effects:
            if not isinstance(effect, _EFFECT_TYPES):
                raise FollowerError(f"`apply_input` returned {effect!r:.200}, which is not a `feed.Effect`")
            try:  # Constructors do not check types, but decoding does.
                is_valid = msgspec.json.decode(msgspec.json.encode(effect), type=type(effect)) == effect
            except TypeError, msgspec.MsgspecError:
                is_valid = False
            if not is_valid:
                raise FollowerError(f"a field of {type(effect).__name__} has the wrong type: {effect!r:.200}")
        try:
            hash((next_state, *effects))
        except TypeError as error:
            message = f"`apply_input` must return a hashable state and hashable effects: {error}"
            raise FollowerError(message) from None
        return next_state, tuple(effects)
