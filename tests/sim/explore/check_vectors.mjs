// Checks a port against the vectors on stdin: feedmesh sim vectors | node check_vectors.mjs follower.mjs
// The port has its own state, so the check visits each pair of a reference state and a state of the port.

import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const { applyInput, initialState } = await import(pathToFileURL(process.argv[2]));
const vectors = (await text(process.stdin)).trim().split("\n").map((line) => JSON.parse(line));
const vectorsByState = Map.groupBy(vectors, ({ state }) => JSON.stringify(state));
const omitReasonText = ({ reason, ...effect }) => (effect.type === "EmitGap" ? { ...effect, reason } : effect);

const passed = new Set();
const pairs = new Set([JSON.stringify([vectors[0].state, initialState])]);
for (const pair of pairs) {
  const [referenceState, state] = JSON.parse(pair);
  for (const vector of vectorsByState.get(JSON.stringify(referenceState)) ?? []) {
    const [nextState, effects] = applyInput(state, vector.input);
    try {
      assert.deepEqual(effects.map(omitReasonText), vector.effects.map(omitReasonText));
    } catch (error) {
      console.error(`line ${vectors.indexOf(vector) + 1} fails: ${error.message}`);
      process.exit(1);
    }
    passed.add(vector);
    pairs.add(JSON.stringify([vector.next_state, nextState]));
  }
}
console.log(`${passed.size} of ${vectors.length} vectors passed`);
