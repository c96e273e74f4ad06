// rhea against the queue manager at HIGHBAR_URL. It has no transactions.

import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { on, once } from "node:events";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";
import rhea from "rhea";

const url = new URL(process.env.HIGHBAR_URL);
const fileNamedBy = (variable) => process.env[variable] && readFileSync(process.env[variable]);
const connections = [];
let connection;
let command;

async function connect(options = {}) {
  const cert = fileNamedBy("HIGHBAR_TLS_CERT");
  const opened = rhea.create_container().connect({
    host: url.hostname,
    port: Number(url.port),
    reconnect: false,
    transport: url.protocol === "amqps:" ? "tls" : "tcp",
    servername: "localhost",
    ca: fileNamedBy("HIGHBAR_TLS_CA"),
    ...(cert && { cert, key: fileNamedBy("HIGHBAR_TLS_KEY"), enable_sasl_external: true }),
    ...(url.username && { username: url.username, password: url.password }),
    ...options,
  });
  connections.push(opened);
  await once(opened, "connection_open");
  return opened;
}

/** Sends one message, and resolves to its delivery once that is settled. */
async function send(sender, message) {
  if (!sender.sendable()) await once(sender, "sendable");
  const delivery = sender.send({ durable: true, ...message });
  await once(sender, "settled");
  return delivery;
}

async function put(address, ...messages) {
  const sender = connection.open_sender(address);
  await once(sender, "sender_open");
  for (const message of messages) {
    assert.ok(rhea.message.is_accepted((await send(sender, message)).remote_state.described()));
  }
  await close(sender);
}

/** A receiver with no credit, and a function that waits for its next message. */
async function open(source, through = connection) {
  const receiver = through.open_receiver({ source, credit_window: 0, autoaccept: false });
  const arrivals = on(receiver, "message");
  await once(receiver, "receiver_open");
  const next = async () => {
    receiver.add_credit(1);
    return (await arrivals.next()).value[0];
  };
  return { receiver, next };
}

async function close(link) {
  link.close();
  await once(link, link.is_sender() ? "sender_close" : "receiver_close");
}

/** All that the queue manager sends for a drain. */
async function drain(receiver) {
  const arrived = [];
  const collect = (context) => arrived.push(context);
  receiver.on("message", collect);
  receiver.add_credit(100);
  receiver.drain_credit();
  await once(receiver, "receiver_drained");
  receiver.off("message", collect);
  return arrived;
}

/** Each message as `body:delivery-count`. */
async function browse(address, filter) {
  const { receiver } = await open({ address, filter, distribution_mode: "copy" });
  const seen = await drain(receiver);
  await close(receiver);
  return seen.map(({ message }) => `${message.body}:${message.delivery_count ?? 0}`);
}

async function queue(bodies = [], attributes = "") {
  const name = `RHEA.${randomUUID().replaceAll("-", "").toUpperCase()}`;
  assert.equal((await command(`DEFINE QLOCAL(${name}) ${attributes}`)).outcome, "ok");
  await put(name, ...bodies.map((body) => ({ body })));
  return name;
}

before(async () => {
  connection = await connect();
  const { next } = await open("$admin");
  const commands = connection.open_sender("$admin");
  command = async (body) => {
    await send(commands, { body });
    return JSON.parse((await next()).message.body);
  };
});

after(() => connections.forEach((opened) => opened.close()));

test("every part of a message comes back", async () => {
  const sent = {
    message_id: "id-1",
    correlation_id: 7,
    subject: "thé",
    priority: 7,
    creation_time: new Date(1),
    message_annotations: { "x-own": 1 },
    application_properties: { count: -3, ratio: 0.5, flag: true },
    body: { list: [1, null, [Buffer.from([0]), { deep: true }]] },
  };
  const name = await queue();
  await put(name, sent);
  const { message } = await (await open(name)).next();
  for (const [part, value] of Object.entries(sent)) assert.deepEqual(message[part], value);
});

test("large messages cross small frames", async () => {
  for (const max_frame_size of [512, 65536]) {
    const [name, narrow] = [await queue(), await connect({ max_frame_size })];
    const [sender, { next }] = [narrow.open_sender(name), await open(name, narrow)];
    for (const size of [max_frame_size - 50, max_frame_size, 700_000]) {
      const bytes = randomBytes(size);
      await send(sender, { body: rhea.message.data_section(bytes) });
      assert.ok(bytes.equals((await next()).message.body.content));
    }
  }
});

test("each outcome has its effect, in any order", async () => {
  const name = await queue(["accepted", "rejected", "released", "failed"]);
  const { receiver } = await open(name);
  const [accepted, rejected, released, failed] = (await drain(receiver)).map((it) => it.delivery);
  const outcomes = [
    () => failed.modified({ delivery_failed: true }),
    () => rejected.reject({ condition: "amqp:invalid-field" }),
    () => released.release(),
    () => accepted.accept(),
  ];
  for (const settle of outcomes) {
    settle();
    // rhea gives neighbours that are settled in one turn the outcome of the first.
    await new Promise(setImmediate);
  }
  await close(receiver);
  assert.deepEqual(await browse(name), ["released:0", "failed:1"]);
});

test("browsing takes nothing", async () => {
  const name = await queue(["a", "b"]);
  assert.deepEqual(await browse(name), ["a:0", "b:0"]);
  assert.deepEqual(await browse(name), ["a:0", "b:0"]);
});

test("a selector picks by property", async () => {
  const name = await queue(["plain"]);
  await put(name, ...[1, 2, 3].map((size) => ({ body: size, application_properties: { size } })));
  const filter = rhea.filter.selector("size >= 2");
  assert.deepEqual(await browse(name, filter), ["2:0", "3:0"]);
  assert.equal((await (await open({ address: name, filter })).next()).message.body, 2);
});

test("a reply reaches a dynamic queue by the anonymous relay", async () => {
  const { receiver, next } = await open({ dynamic: true }, await connect());
  assert.ok([connection.offered_capabilities].flat().includes("ANONYMOUS-RELAY"));
  connection.send({ to: receiver.source.address, body: "reply" });
  assert.equal((await next()).message.body, "reply");
});

test("a drain of an empty queue is answered, and leaves no credit", async () => {
  const name = await queue();
  const { receiver } = await open(name);
  assert.deepEqual(await drain(receiver), []);
  await put(name, { body: "late" });
  assert.deepEqual(await browse(name), ["late:0"]);
});

test("a misspelt name or a topic is refused, never accepted and dropped", async () => {
  const name = await queue();
  for (const [target, condition, cause] of [
    [{ address: "MISSPELT" }, "amqp:not-found", /2085.*MISSPELT/],
    [{ address: name, capabilities: ["topic"] }, "amqp:not-implemented", /topics/],
  ]) {
    const [{ sender }] = await once(connection.open_sender({ target }), "sender_error");
    assert.equal(sender.error.condition, condition);
    assert.match(sender.error.description, cause);
  }
  await put({ target: { address: name, capabilities: ["queue"] } }, { body: "a" });
  assert.deepEqual(await browse(name), ["a:0"]);
});

test("a full queue rejects with its reason code", async () => {
  const sender = connection.open_sender(await queue(["a"], "MAXDEPTH(1)"));
  const delivery = await send(sender, { body: "b" });
  assert.match(delivery.remote_state.error.description, /^2053 /);
});
