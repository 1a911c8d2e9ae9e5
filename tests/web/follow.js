// Prints a line for the opening of a stream, and for each event on it, using the npm `eventsource` client.

import { EventSource } from "eventsource";

const source = new EventSource(process.argv[2]);
source.addEventListener("open", () => console.log("open"));
source.addEventListener("cursor", () => console.log("cursor"));
source.addEventListener("gap", () => console.log("gap"));
source.addEventListener("envelope", ({ data }) => console.log(JSON.parse(data).id));

// `eventsource` unrefs its reconnect timer, so without another timer Node.js would exit at a disconnect.
setInterval(() => {}, 60_000);
