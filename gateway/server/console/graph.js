// The topology as boxes and arrows, and where each goes on the page.

/**
 * @typedef {{kind: "exchanges", entry: Exchange} | {kind: "queues", entry: Queue}} Subject
 * @typedef {Subject & {inputs: Arrow[], outputs: Arrow[], x: number, y: number, height: number}} Box
 * @typedef {{from: Box, to: Box, labels: string[], fallback: boolean}} Arrow A fallback is not a binding.
 */

export const BOX_WIDTH = 172;
const [GAP_X, GAP_Y, PORT, MARGIN] = [160, 18, 20, 8];
const [BOX_HEIGHT, PLUGIN_HEIGHT] = [56, 24];
/** The straight end of an arrow, on which its label stands. */
export const LABEL_WIDTH = 116;

/** @type {(exchanges: Exchange[], queues: Queue[]) => Box[]} */
export function connect(exchanges, queues) {
  /** @type {Subject[]} */
  const subjects = [
    ...exchanges.map((entry) => ({ kind: /** @type {const} */ ("exchanges"), entry })),
    ...queues.map((entry) => ({ kind: /** @type {const} */ ("queues"), entry })),
  ];
  /** @type {Map<string, Box>} */
  const boxes = new Map(
    subjects.map((it) => [`${it.kind}/${it.entry.name}`, { ...it, inputs: [], outputs: [], x: 0, y: 0, height: 0 }]),
  );
  for (const box of boxes.values()) {
    for (const { exchange, key, headers = {} } of box.entry.bindings) {
      const label =
        Object.entries(headers)
          .map(([name, value]) => `${name}=${value}`)
          .join(" ") || key;
      join(boxes.get(`exchanges/${exchange}`), box, label, false);
    }
    const policies =
      box.kind === "queues"
        ? { exhausted: box.entry.on_exhausted, "dead letters": box.entry.dead_letter }
        : { unroutable: box.entry.unroutable };
    for (const [label, to] of Object.entries(policies)) {
      if (typeof to === "object")
        join(box, boxes.get(to.queue ? `queues/${to.queue}` : `exchanges/${to.exchange}`), label, true);
    }
  }
  return [...boxes.values()];
}

/** @type {(from: Box | undefined, to: Box | undefined, label: string, fallback: boolean) => void} */
function join(from, to, label, fallback) {
  if (!from || !to) return;
  const fewer = from.outputs.length < to.inputs.length ? from.outputs : to.inputs;
  const same = fewer.find((it) => it.from === from && it.to === to && it.fallback === fallback);
  const arrow = same ?? { from, to, labels: [], fallback };
  if (label) arrow.labels.push(label);
  if (same) return;
  from.outputs.push(arrow);
  to.inputs.push(arrow);
}

/**
 * Lays the boxes out from left to right, each beside the first box that leads to it.
 * @param {Set<Box>} boxes
 */
export function place(boxes) {
  const inputs = (/** @type {Box} */ box) => box.inputs.filter(({ from }) => boxes.has(from));
  /** @type {Map<Box, Box[]>} */
  const children = new Map();
  let bottom = MARGIN;

  /** @type {(box: Box, x: number) => void} */
  function stack(box, x) {
    const height = Math.max(BOX_HEIGHT + PLUGIN_HEIGHT * box.entry.plugins.length, PORT * (inputs(box).length + 1));
    Object.assign(box, { x, y: bottom, height });
    children.get(box)?.forEach((child) => stack(child, x + BOX_WIDTH + GAP_X));
    bottom = Math.max(bottom, box.y + height + GAP_Y);
  }

  const sources = [...boxes].filter((box) => inputs(box).length === 0);
  // What no source leads to is a cycle, which starts at its first box.
  for (const root of [...sources, ...boxes]) {
    if (children.has(root)) continue;
    const reached = [root];
    children.set(root, []);
    for (const box of reached) {
      for (const { to } of box.outputs) {
        if (!boxes.has(to) || children.has(to)) continue;
        children.set(to, []).get(box)?.push(to);
        reached.push(to);
      }
    }
    stack(root, MARGIN + (inputs(root).length > 0 ? LABEL_WIDTH + PORT : 0));
  }
  const floor = (/** @type {Box} */ { y }) => y + Math.max(...[...boxes].map((it) => (it.y === y ? it.height : 0)));
  const arrows = [...boxes].flatMap((box) => {
    const fromAbove = inputs(box).sort((a, b) => a.from.y - b.from.y);
    return fromAbove.map((arrow, port) => draw(arrow, port, fromAbove.length, floor(arrow.from)));
  });
  return { arrows, width: Math.max(...[...boxes].map(({ x }) => x)) + BOX_WIDTH + 3 * MARGIN, height: bottom };
}

/** @param {Arrow} arrow @param {number} port @param {number} ports @param {number} floor Of the row that it leaves. */
function draw(arrow, port, ports, floor) {
  const { from, to } = arrow;
  const [startX, startY] = [from.x + BOX_WIDTH, from.y + BOX_HEIGHT / 2];
  const [x, y] = [to.x - LABEL_WIDTH, to.y + Math.max(PORT, BOX_HEIGHT / 2 - ((ports - 1) * PORT) / 2) + port * PORT];
  const middle = (startX + x) / 2;
  // An arrow that runs backwards goes round through the gap under the row that it leaves.
  const way =
    x > startX
      ? `C${middle},${startY} ${middle},${y} ${x},${y}`
      : `h${MARGIN * 1.5} V${floor + GAP_Y / 2} H${x - MARGIN} V${y}`;
  return { ...arrow, x, y, path: `M${startX},${startY} ${way} H${to.x - 1}` };
}
