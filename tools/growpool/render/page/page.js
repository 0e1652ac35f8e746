// Draws report --html from the data that page.c puts beside it. Text from a trace only ever goes
// into textContent.

const byId = (id) => document.getElementById(id);
const { panels, names, leftOut } = JSON.parse(byId("data").textContent);
let panel = panels[0];

function element(tag, text, parent) {
  const made = document.createElement(tag);
  made.textContent = text;
  parent.append(made);
  return made;
}

function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 5);
  return power ? `${(count / 1024 ** power).toFixed(2)} ${"KMGTP"[power - 1]}iB` : `${Math.round(count)} B`;
}

function seconds(ns) {
  return `${(ns / 1e9).toFixed(3)} s`;
}

function share(count) {
  return `${((100 * count) / (panel.held_at_peak || 1)).toFixed(1)}%`;
}

function colourOf(name) {
  return name ? `hsl(${(name * 137.5) % 360} 62% 74%)` : "hsl(0 0% 78%)";
}

function theme(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

function showTip(event, text) {
  const tip = byId("tip");
  tip.hidden = !text;
  tip.textContent = text;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

function prepare(canvas) {
  const { width, height } = canvas.getBoundingClientRect();
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  return { pen, width, height };
}

// The figures

function drawFigures() {
  const figures = [
    ["peak live", panel.peak_requested, bytes],
    ["peak tensors", panel.tensors?.peak ?? null, bytes],
    ["peak reserved", panel.peak_reserved, bytes],
    ["utilisation", panel.utilisation, (part) => `${(100 * part).toFixed(1)}%`],
    ["limit", panel.limit, bytes],
    ["allocations", panel.allocations, (count) => count.toLocaleString("en")],
    ["refused", panel.refusals, String],
    ["in the driver", panel.driver_ns, seconds],
    ["peak spilled", panel.spill?.peak ?? null, bytes],
    ["spilled for", panel.spill?.duration_ns ?? null, seconds],
  ];
  byId("figures").replaceChildren();
  for (const [label, value, show] of figures.filter((figure) => figure[1] !== null)) {
    const pair = element("div", "", byId("figures"));
    element("dt", label, pair);
    element("dd", show(value), pair);
  }

  const remarks = panel.growing.map((site) => `Still growing after the warm-up, by ${bytes(site.growth)}: ${site.name}${site.calls}`);
  if (panel.has_tensors) remarks.push("The holders are at the tensors' peak: the tensors, and the blocks outside the cache.");
  if (panel.hides_tensors) remarks.push(`${panel.cache || "A framework"}'s cache was on, so what looks live is its segments.`);
  if (panel.can_track) remarks.push("run --tensors names the tensors, and any that leak.");
  else if (!panel.has_stacks) remarks.push("No stacks were recorded. trace_stacks=python or native names the holders.");
  byId("tensor-key").hidden = !panel.has_tensors;
  byId("remarks").replaceChildren();
  for (const remark of remarks) element("li", remark, byId("remarks"));
}

function drawSpill() {
  const sites = panel.spill?.sites ?? [];
  byId("spill").hidden = sites.length === 0;
  byId("spill-sites").replaceChildren();
  for (const site of sites) {
    const line = byId("spill-sites").insertRow();
    for (const text of [bytes(site.peak), site.blocks, seconds(site.longest_ns)]) element("td", text, line).className = "number";
    element("td", site.name + site.calls, line);
    element("td", site.long_lived ? "long-lived" : "", line);
  }
}

// Memory over time. A sample is [end, refusals, then least, most and last for live, reserved and any tensors].

const LIVE = 2;
const RESERVED = 5;
const TENSORS = 8;
const MARGIN = { left: 72, right: 8, top: 12, bottom: 20 };
let view;
let dragStart = null;

function resetView() {
  const { samples } = panel;
  view = { from: samples[0][0], to: Math.max(samples.at(-1)[0], samples[0][0] + 1) };
}

function moment(time, step) {
  if (!panel.has_times) return `event ${Math.round(time)}`;
  return `${(time / 1e9).toFixed(Math.min(9, Math.max(0, Math.ceil(9 - Math.log10(step)))))} s`;
}

function timeAt(x) {
  const plot = byId("chart").clientWidth - MARGIN.left - MARGIN.right;
  return view.from + Math.min(Math.max((x - MARGIN.left) / plot, 0), 1) * (view.to - view.from);
}

// The extremes in each column of pixels, so that no spike is too narrow to show.
function columnsOf(count) {
  const { samples } = panel;
  const series = panel.has_tensors ? [LIVE, RESERVED, TENSORS] : [LIVE, RESERVED];
  const columns = [];
  let next = Math.max(0, samples.findIndex((sample) => sample[0] >= view.from));
  for (let x = 1; x <= count; x++) {
    const before = samples[next - 1] ?? Array(11).fill(0);
    const column = { refusals: 0 };
    for (const at of series) column[at] = { least: before[at + 2], most: before[at + 2] };
    const end = x === count ? view.to : view.from + ((view.to - view.from) * x) / count;
    for (; next < samples.length && samples[next][0] <= end; next++) {
      column.refusals += samples[next][1];
      for (const at of series) {
        column[at].least = Math.min(column[at].least, samples[next][at]);
        column[at].most = Math.max(column[at].most, samples[next][at + 1]);
      }
    }
    columns.push(column);
  }
  return columns;
}

function drawAxes({ pen, width, height }, top, yOf) {
  const rung = 2 ** Math.ceil(Math.log2(Math.max(top / 6, 1)));
  pen.textAlign = "right";
  for (let level = 0; level <= top; level += rung) {
    pen.fillStyle = theme("line");
    pen.fillRect(MARGIN.left, Math.round(yOf(level)), width - MARGIN.left - MARGIN.right, 1);
    pen.fillStyle = theme("faint");
    pen.fillText(bytes(level).replace(".00", ""), MARGIN.left - 6, yOf(level) + 4);
  }
  const rough = Math.max((view.to - view.from) / 8, 1);
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough);
  pen.textAlign = "center";
  for (let tick = 0; tick < 10; tick++) {
    const time = (Math.ceil(view.from / step) + tick) * step;
    const x = MARGIN.left + ((time - view.from) / (view.to - view.from)) * (width - MARGIN.left - MARGIN.right);
    if (x < width - 24) pen.fillText(moment(time, step), x, height - 4);
  }
}

function drawChart(dragEnd) {
  const surface = prepare(byId("chart"));
  const { pen, width, height } = surface;
  const columns = columnsOf(Math.floor(width - MARGIN.left - MARGIN.right));
  const highest = Math.max(1, ...columns.map((column) => Math.max(column[LIVE].most, column[RESERVED].most)));
  const showsLimit = panel.limit !== null && panel.limit < 2 * highest;
  const top = Math.max(highest, showsLimit ? panel.limit : 0);
  const floor = height - MARGIN.bottom;
  const yOf = (level) => floor - (level / top) * (floor - MARGIN.top);

  drawAxes(surface, top, yOf);
  const series = [panel.peak_reserved !== null && [RESERVED, "reserved"], [LIVE, "live"], panel.has_tensors && [TENSORS, "tensors"]];
  for (const [at, name] of series.filter(Boolean)) {
    pen.fillStyle = theme(name);
    columns.forEach((column, x) => {
      const { least, most } = column[at];
      pen.globalAlpha = at === RESERVED ? 0.12 : 0.25;
      pen.fillRect(MARGIN.left + x, yOf(most), 1, floor - yOf(most));
      pen.globalAlpha = 1;
      pen.fillRect(MARGIN.left + x, yOf(most) - 1, 1, yOf(least) - yOf(most) + 2);
    });
  }
  pen.fillStyle = theme("refused");
  columns.forEach((column, x) => {
    if (!column.refusals) return;
    pen.fillRect(MARGIN.left + x, 2, 1, floor - 2);
    pen.fillRect(MARGIN.left + x - 3, 0, 7, 7);
  });
  pen.fillStyle = theme("faint");
  if (showsLimit) {
    for (let x = MARGIN.left; x < width - MARGIN.right; x += 8) pen.fillRect(x, yOf(panel.limit), 4, 1);
    pen.fillText("limit", MARGIN.left + 16, yOf(panel.limit) - 3);
  }
  pen.globalAlpha = 0.25;
  if (dragEnd !== undefined) pen.fillRect(dragStart, 0, dragEnd - dragStart, floor);

  const step = (view.to - view.from) / 100;
  byId("range").textContent = `${moment(view.from, step)} to ${moment(view.to, step)}; at most ${bytes(Math.max(...columns.map((column) => column[LIVE].most)))} live`;
  byId("chart").columns = columns;
}

function watchChart(chart) {
  chart.onpointerdown = (event) => {
    dragStart = event.offsetX;
    chart.setPointerCapture(event.pointerId);
  };
  chart.onpointermove = (event) => {
    if (dragStart !== null) drawChart(event.offsetX);
    const column = chart.columns[Math.floor(event.offsetX - MARGIN.left)];
    const lines = column && [
      moment(timeAt(event.offsetX), (view.to - view.from) / 1000),
      panel.has_tensors && `tensors ${bytes(column[TENSORS].most)}`,
      `live ${bytes(column[LIVE].most)}`,
      panel.peak_reserved !== null && `reserved ${bytes(column[RESERVED].most)}`,
      column.refusals && `${column.refusals} refused`,
    ];
    showTip(event, lines?.filter(Boolean).join("\n") ?? "");
  };
  chart.onpointerup = (event) => {
    const [from, to] = [timeAt(dragStart), timeAt(event.offsetX)].sort((a, b) => a - b);
    if (dragStart !== null && Math.abs(event.offsetX - dragStart) > 3 && to - from >= 1) view = { from, to };
    dragStart = null;
    drawChart();
  };
  chart.ondblclick = () => {
    resetView();
    drawChart();
  };
}

// The address map. A piece is [position, extent, live, blocks, site, address].

const MAP_ROWS = 8;

function drawMap() {
  const { pen, width, height } = prepare(byId("map"));
  const { length, chunks, pieces } = panel.map;
  const pitch = height / MAP_ROWS;
  const scale = (width * MAP_ROWS) / (length || 1);

  function paint(position, extent, colour, least) {
    const start = position * scale;
    const end = start + Math.max(extent * scale, least);
    pen.fillStyle = colour;
    for (let row = Math.floor(start / width); row * width < end && row < MAP_ROWS; row++) {
      const left = Math.max(start - row * width, 0);
      pen.fillRect(left, row * pitch, Math.min(end - row * width, width) - left, pitch - 3);
    }
  }
  paint(0, length, theme("line"), 0);
  for (const [position, extent, live, , site] of pieces) {
    pen.globalAlpha = Math.max(live / extent, 0.3);
    paint(position, extent, colourOf(site), 0.5);
  }
  pen.globalAlpha = 0.6;
  let position = 0;
  for (const size of chunks) {
    if (size * scale > 6) paint(position, 0, theme("ink"), 1);
    position += size;
  }
}

function watchMap(map) {
  map.onpointermove = (event) => {
    const { length, pieces } = panel.map;
    const row = Math.floor((event.offsetY / map.clientHeight) * MAP_ROWS);
    const position = ((row + event.offsetX / map.clientWidth) / MAP_ROWS) * length;
    const piece = pieces.findLast(([start]) => start <= position);
    if (!piece || position >= piece[0] + piece[1]) return showTip(event, "free");
    const [, , live, blocks, site, address] = piece;
    showTip(event, `${bytes(live)}${blocks > 1 ? ` in ${blocks} blocks` : ""} at ${address}\n${names[site]}`);
  };
}

// The table. A holder is [bytes, blocks, library, site, scope, route].

const COLUMNS = [
  { title: "bytes", value: (row) => row[0], show: bytes },
  { title: "share", value: (row) => row[0], show: share },
  { title: "blocks", value: (row) => row[1], show: String },
  { title: "call site", value: (row) => names[row[3] ?? 0] },
  { title: "library", value: (row) => names[row[2] ?? 0] },
  { title: "scope", value: (row) => names[row[4] ?? 0] },
  { title: "route", value: (row) => names[row[5] ?? 0] },
];

function drawTable(by, direction) {
  const [head, body] = [byId("holders").tHead.rows[0], byId("holders").tBodies[0]];
  const order = (a, b) => (by.show ? a - b : a.localeCompare(b, "en", { numeric: true }));

  head.replaceChildren();
  for (const column of COLUMNS) {
    const cell = element("th", "", head);
    cell.className = column.show ? "number" : "";
    if (column === by) cell.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    element("button", column.title, cell).onclick = () => drawTable(column, column === by ? -direction : column.show ? -1 : 1);
  }
  body.replaceChildren();
  for (const row of [...panel.holders].sort((a, b) => direction * order(by.value(a), by.value(b)))) {
    const line = body.insertRow();
    for (const { value, show } of COLUMNS) {
      element("td", show ? show(value(row)) : value(row), line).className = show ? "number" : "";
    }
  }
}

function drawPanel() {
  resetView();
  drawFigures();
  drawSpill();
  drawStacks();
  drawTable(COLUMNS[0], -1);
  drawChart();
  drawMap();
}

function start() {
  for (const each of panels) {
    element("option", `${each.trace}, device ${each.device}: ${bytes(each.peak_requested)} live at the peak`, byId("panels"));
  }
  byId("panels").onchange = (event) => {
    panel = panels[event.target.selectedIndex];
    drawPanel();
  };
  for (const id of ["chart", "map", "flame"]) byId(id).onpointerleave = (event) => showTip(event, "");
  watchChart(byId("chart"));
  watchMap(byId("map"));
  addEventListener("resize", () => {
    drawChart();
    drawMap();
  });
  drawPanel();
}

byId("left-out").hidden = !leftOut;
byId("left-out").textContent =
  `Of ${panels.length + leftOut} devices, this page has ${panels.length}: those that were refused memory, then those ` +
  "with the highest peaks. To see another, give report its trace, or --rank.";
byId("main").hidden = byId("panels").hidden = !panel;
byId("empty").hidden = Boolean(panel);
if (panel) start();
