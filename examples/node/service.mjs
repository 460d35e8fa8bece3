// An agent service in plain Node.js (18 or later), written from docs/protocol.md alone.
//
//   PLURAL_SIGNING_KEY=whsec_... PORT=8080 node service.mjs
//
// It counts the door tags (D01, D02, ...) in a Task's first file and submits the count.
// Given no file, it answers in its first reply.
import { createHmac, randomUUID, timingSafeEqual } from "node:crypto";
import { createServer } from "node:http";

const TOLERANCE_SECONDS = 300;
const BODY_BYTES = 8 * 1024 * 1024;

if (!process.env.PLURAL_SIGNING_KEY) throw new Error("Set PLURAL_SIGNING_KEY.");
const keys = process.env.PLURAL_SIGNING_KEY.trim()
  .split(/\s+/)
  .map((key) => Buffer.from(key.replace(/^whsec_/, ""), "base64"));
// With several processes or hosts, keep this in a store that they share.
const seen = new Set();

function isFromJob(headers, body) {
  const id = headers["webhook-id"];
  const timestamp = headers["webhook-timestamp"];
  const offered = (headers["webhook-signature"] ?? "").split(" ").map((text) => Buffer.from(text));
  const signed = keys.some((key) => {
    const digest = createHmac("sha256", key).update(`${id}.${timestamp}.`).update(body);
    const ours = Buffer.from(`v1,${digest.digest("base64")}`);
    return offered.some((theirs) => theirs.length === ours.length && timingSafeEqual(theirs, ours));
  });
  const fresh = Math.abs(Date.now() / 1000 - Number(timestamp)) <= TOLERANCE_SECONDS;
  if (!signed || !fresh || seen.has(id)) return false;
  seen.add(id);
  setTimeout(() => seen.delete(id), 2 * TOLERANCE_SECONDS * 1000).unref();
  return true;
}

async function call(start, url, body) {
  const response = await fetch(url, {
    method: body === undefined ? "GET" : "POST",
    headers: { Authorization: `Bearer ${start.token}`, "Idempotency-Key": randomUUID() },
    body: JSON.stringify(body),
    redirect: "error",
  });
  if (!response.ok) throw new Error(`${response.status}: ${await response.text()}`);
  return response;
}

function trace(start, ...agentSteps) {
  const steps = [{ source: "user", message: start.task.instructions }, ...agentSteps];
  return {
    schema_version: "ATIF-v1.8",
    agent: { name: "node-example", version: "0.1.0" },
    steps: steps.map((step, index) => ({ step_id: index + 1, source: "agent", ...step })),
  };
}

async function countDoors(start) {
  const path = start.files[0].split("/").map(encodeURIComponent).join("/");
  const sheet = await (await call(start, `${start.urls.files}/${path}`)).text();
  const doors = new Set(sheet.match(/\bD\d\d\b/g)).size;
  const { observation } = await (await call(start, `${start.urls.actions}/submit`, { doors })).json();
  const answer = `${doors} doors`;
  const submitted = {
    message: "",
    tool_calls: [{ tool_call_id: "1", function_name: "submit", arguments: { doors } }],
    observation: { results: [{ source_call_id: "1", content: JSON.stringify(observation) }] },
  };
  // The trace goes first: the token stops working at the finish.
  await call(start, start.urls.trace, trace(start, submitted, { message: answer }));
  await call(start, start.urls.finish, { response: answer });
}

async function handle(request, response) {
  const reply = (status, body = {}) =>
    response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
  const chunks = [];
  let size = 0;
  for await (const chunk of request) {
    if ((size += chunk.length) > BODY_BYTES) return reply(413, { error: "The body is too large." });
    chunks.push(chunk);
  }
  const body = Buffer.concat(chunks);
  if (!isFromJob(request.headers, body)) return reply(401, { error: "Bad signature." });

  const start = JSON.parse(body);
  if (start.type !== "episode.start") return reply(200);
  if (start.files.length === 0) {
    return reply(200, { response: "0 doors", trace: trace(start, { message: "0 doors" }) });
  }
  reply(202);
  await countDoors(start).catch((error) => call(start, start.urls.finish, { error: error.message }));
}

createServer((request, response) => {
  handle(request, response).catch((error) => {
    console.error(error);
    response.destroy();
  });
}).listen(Number(process.env.PORT ?? 8080), "127.0.0.1");
