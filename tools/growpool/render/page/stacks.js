// The flame graph, and each site's whole stacks. It shares one script with page.js.
//
// A stack is [bytes, blocks, site, then its frames from the outermost]. A frame is the number of its
// name, negated for a framework's.

const FIRST_FRAME = 3;
const FOLD = "fold"; // the key of a node's folded child
const STACKS_SHOWN = 20; // of a site, until more are asked for

const isFramework = (frame) => frame < 0;
const nameOf = (frame) => names[Math.abs(frame)];
const total = (stacks) => stacks.reduce((sum, stack) => sum + stack[0], 0);

// The flame graph. A node has a `rest` for each stack through it: the stack, and the index of its
// next frame. All the runs of framework frames under one node share one box, so the user's frames
// that they lead to come together below it.

function childrenOf(node) {
  if (node.children) return node.children;
  const children = new Map();
  for (const { stack, at } of node.rests.filter((rest) => rest.at < rest.stack.length)) {
    const folds = isFramework(stack[at]) && !node.isOpen && !isFramework(node.frame);
    const key = folds ? FOLD : stack[at];
    if (!children.has(key)) {
      const kind = folds ? { held: new Map() } : { frame: key, isOpen: node.opensAll };
      children.set(key, { ...kind, parent: node, opensAll: node.opensAll, bytes: 0, rests: [] });
    }
    const child = children.get(key);
    let end = at + 1;
    while (folds && isFramework(stack[end])) end++;
    for (const frame of folds ? new Set(stack.slice(at, end)) : []) {
      child.held.set(frame, (child.held.get(frame) ?? 0) + stack[0]);
    }
    child.bytes += stack[0];
    child.rests.push({ stack, at: end });
  }
  node.children = [...children.values()].sort((a, b) => b.bytes - a.bytes);
  return node.children;
}

// "linear.py" for "linear.py:134 (forward)", and "libc10" for "c10::alloc (libc10)" or "libc10+0x1f".
function sourceOf(name) {
  return (/^(.+?):\d+ \(/.exec(name) ?? / \(([^()]+)\)$/.exec(name) ?? /^(.+?)(?:\+0x|::|$)/.exec(name))?.[1] ?? name;
}

// The text in a box, and the lines of its tip.
function describe(node) {
  const amount = `${bytes(node.bytes)}, ${share(node.bytes)}`;
  if (!node.held) {
    const label = node.parent ? nameOf(node.frame) : "all";
    return { label, lines: [label, amount] };
  }
  const held = [...node.held].sort((a, b) => b[1] - a[1]).map(([frame]) => nameOf(frame));
  const count = `${held.length} framework frame${held.length > 1 ? "s" : ""}`;
  const label = `▸ ${[...new Set(held.map(sourceOf))].slice(0, 8).join(", ")}`;
  return { label, lines: [`${count}; click to open`, amount, ...held.slice(0, 8), ...(held.length > 8 ? ["…"] : [])] };
}

function drawFlame(focus) {
  const flame = byId("flame");
  let deepest = 0;

  function open(fold) {
    Object.assign(fold.parent, { isOpen: true, children: null });
    let inside = focus;
    while (inside && inside !== fold) inside = inside.parent;
    drawFlame(inside ? fold.parent : focus);
  }
  function box(node, depth, left, width) {
    const { label, lines } = describe(node);
    const button = element("button", width > 0.02 ? label : "", flame);
    button.setAttribute("aria-label", lines.join("\n"));
    button.style.cssText = `top:${20 * depth}px;left:${100 * left}%;width:${100 * width}%`;
    if (node.held) button.className = "fold";
    else if (isFramework(node.frame)) button.className = "framework";
    else button.style.background = colourOf(node.frame);
    button.onclick = (event) => {
      showTip(event, "");
      node.held ? open(node) : drawFlame(node);
    };
    button.onpointermove = (event) => showTip(event, lines.join("\n"));
    deepest = Math.max(deepest, depth);
  }
  function descend(node, depth, left) {
    const width = node.bytes / (focus.bytes || 1);
    if (width < 0.001) return;
    box(node, depth, left, width);
    let next = left;
    for (const child of childrenOf(node)) {
      descend(child, depth + 1, next);
      next += child.bytes / focus.bytes;
    }
  }

  const above = [];
  for (let node = focus.parent; node; node = node.parent) above.unshift(node);
  flame.replaceChildren();
  for (const [depth, node] of above.entries()) box(node, depth, 0, 1);
  descend(focus, above.length, 0);
  flame.style.height = `${20 * (deepest + 1)}px`;
}

function resetFlame(stacks) {
  const opensAll = byId("unfold").checked;
  const rests = stacks.map((stack) => ({ stack, at: FIRST_FRAME }));
  drawFlame({ bytes: total(stacks), rests, isOpen: opensAll, opensAll });
}

// The list of sites. A site's stacks are drawn when it is opened.

function listStacks(parent, stacks, amountOf) {
  for (const stack of stacks.slice(0, STACKS_SHOWN)) {
    element("p", amountOf([stack]), parent);
    const list = element("ol", "", parent);
    for (const frame of stack.slice(FIRST_FRAME)) {
      element("li", nameOf(frame), list).className = isFramework(frame) ? "framework" : "";
    }
  }
  if (stacks.length <= STACKS_SHOWN) return;
  const more = element("button", `${stacks.length - STACKS_SHOWN} more stacks`, parent);
  more.onclick = () => {
    more.remove();
    listStacks(parent, stacks.slice(STACKS_SHOWN), amountOf);
  };
}

function listSites(stacks, suffix) {
  const amountOf = (some) => `${bytes(total(some))} ${suffix}`;
  const bySite = new Map();
  for (const stack of stacks) {
    if (!bySite.has(stack[2])) bySite.set(stack[2], []);
    bySite.get(stack[2]).push(stack);
  }
  for (const [site, own] of [...bySite].sort((a, b) => total(b[1]) - total(a[1]))) {
    const details = element("details", "", byId("sites"));
    element("small", amountOf(own), element("summary", `${names[site]} `, details));
    details.addEventListener("toggle", () => listStacks(details, own, amountOf), { once: true });
  }
}

export function drawStacks() {
  // What the page had no room for has neither a site nor frames, and is called "(more)".
  const whole = (stack) => (stack.length > FIRST_FRAME ? stack : [stack[0], stack[1], 0, 0]);
  const stacks = panel.stacks.map(whole);

  byId("unfold").onchange = () => resetFlame(stacks);
  resetFlame(stacks);
  byId("sites").replaceChildren();
  listSites(panel.growing_stacks.map(whole), "more after the warm-up");
  listSites(stacks, "at the peak");
}
