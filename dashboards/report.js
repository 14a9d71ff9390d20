// The report reads without this script, which opens runs and fits tables to the screen.
// Names and logs only ever become text nodes.
"use strict";
const one = (css, within = document) => within.querySelector(css);
const all = (css, within = document) => [...within.querySelectorAll(css)];
const MOST_OTHERS = 30;

function make(tag, attributes, ...children) {
  const element = /^(svg|path|text)$/.test(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

let parsed;
function details() {
  if (!parsed) {
    parsed = JSON.parse(one("#runs").textContent);
    for (const arm of parsed.arms) for (const link of arm.runs) parsed.runs[link].arm = arm;
  }
  return parsed;
}

const title = (run) => `${run.arm.name} · seed ${run.seed} (${run.result})`;
const pairs = (rows, attributes = {}) =>
  make("dl", attributes, ...rows.map(([key, value]) => make("div", {}, make("dt", {}, key), make("dd", {}, value))));

// Round numbers between two ends, each with its label.
function ticks(low, high) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = [1, 2, 5, 10].map((n) => n * power).find((each) => (high - low) / each <= 5.001);
  return [0, 1, 2, 3, 4, 5]
    .map((n) => +((Math.ceil(low / step) + n) * step).toPrecision(12) + 0)
    .filter((value) => value <= high)
    .map((value) => {
      const size = Math.abs(value), notation = size && (size < 1e-3 || size >= 1e15) ? "scientific" : size >= 1e4 ? "compact" : "standard";
      return [value, value.toLocaleString("en", { notation, maximumSignificantDigits: 9 })];
    });
}

// One curve of a run, over those of its arm's other seeds.
function plot(run, others, index) {
  const { steps, levels, curves } = details();
  const lines = [...others, run].map((each) => each.curves[index]).filter(Boolean);
  const span = (ends) => {
    const low = Math.min(...ends), high = Math.max(...ends), margin = high > low ? 0 : Math.abs(low) / 20 || 1;
    return [low - margin, high + margin];
  };
  const [x0, x1] = span(lines.flatMap(([at]) => [steps[at][0], steps[at].at(-1)]));
  const [y0, y1] = span(lines.flatMap(([, low, high]) => [low, high]));
  const left = 10 + 7 * Math.max(3, ...ticks(y0, y1).map(([, label]) => label.length));
  const x = (value) => left + ((value - x0) / (x1 - x0)) * (282 - left);
  const y = (value) => 148 - ((value - y0) / (y1 - y0)) * 140;
  const path = ([at, low, high, values], place) => {
    const moves = values.map((level, i) => {
      if (level === null) return "";
      const point = `${x(steps[at][i])} ${y(low + ((high - low) * level) / levels)}`;
      return i && values[i - 1] !== null ? `L${point}` : `M${point}h0.5`;
    });
    return make("path", { d: moves.join(""), class: place === lines.length - 1 ? "own" : "" });
  };
  const svg = make("svg", { viewBox: "0 0 300 170", role: "img", "aria-label": curves[index] });
  for (const [value, label] of ticks(y0, y1)) {
    svg.append(make("path", { d: `M${left} ${y(value)}H282`, class: "grid" }));
    svg.append(make("text", { x: left - 5, y: y(value) + 4, "text-anchor": "end" }, label));
  }
  for (const [value, label] of ticks(x0, x1)) svg.append(make("text", { x: x(value), y: 165, "text-anchor": "middle" }, label));
  svg.append(...lines.map(path));
  return make("figure", {}, make("figcaption", {}, curves[index]), svg);
}

function open(link) {
  const { runs, settings, smoothing } = details(), run = runs[link], dialog = one("#run");
  if (!run) return;
  const done = run.arm.runs.map((each) => runs[each]).filter((each) => each.done && each !== run);
  const others = done.filter((_, i) => i % Math.ceil(done.length / MOST_OTHERS) === 0);
  const plots = run.curves.flatMap((curve, index) => (curve ? [plot(run, others, index)] : []));
  const grey = done.length ? ` In grey: ${others.length < done.length ? `${others.length} of ` : ""}the arm's other finished seeds.` : "";
  one("h2", dialog).textContent = title(run);
  one("select", dialog).replaceChildren(
    ...run.arm.runs.map((each) => new Option(`seed ${runs[each].seed} (${runs[each].result})`, each, false, each === link)),
  );
  one("#run-curves").replaceChildren(
    ...run.notes.map((note) => make("p", { class: "warning" }, note)),
    pairs(run.facts, { class: "facts" }),
    make("div", { class: "plots" }, ...plots),
    make("figcaption", {}, plots.length ? `By step.${grey}${smoothing}` : "This run has no curves."),
  );
  one("#run-settings").replaceChildren(
    make("h3", {}, "Settings"),
    ...(run.arm.settings.length ? [pairs(run.arm.settings), make("h3", {}, "The same in every arm")] : []),
    pairs(settings),
  );
  const log = one("#run-log pre");
  log.textContent = run.log || "This run printed nothing.";
  if (!dialog.open) {
    dialog.showModal();
    one(".body", dialog).scrollTop = 0;
  }
  log.scrollTop = log.scrollHeight;
}

// In a frame, such as MLflow's, a page may neither follow its own links nor save a file.
const framed = window.top !== window;
for (const link of all("a[data-file]")) {
  if (link.hidden) link.href = one("img, video", link.closest("figure")).src;
  link.hidden = false;
  if (framed && !link.href.startsWith("data:text/")) link.replaceWith(make("span", {}, link.dataset.file));
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a"), address = link?.getAttribute("href");
  if (event.target.matches("dialog, .close")) event.target.closest("dialog").close();
  if (!link || event.ctrlKey || event.metaKey || (link.download && !framed)) return;
  event.preventDefault();
  if (link.download) {
    const bytes = Uint8Array.from(atob(address.split(",")[1]), (letter) => letter.charCodeAt(0));
    one("#file h2").textContent = link.dataset.file;
    one("#file pre").textContent = new TextDecoder().decode(bytes);
    one("#file").showModal();
  } else if (one(address)) one(address).scrollIntoView();
  else open(address);
});
one("#run select").addEventListener("change", (event) => open(event.target.value));

for (const picture of all("picture")) {
  const image = one("img", picture), source = one("source", picture), ring = make("span", { class: "ring", hidden: "" });
  const [wide, narrow] = [image, source].map((each) => JSON.parse(each.dataset.dots));
  if (!wide.length) continue;
  // A finger is less exact than a dot is small, so the nearest one counts.
  const nearest = (event) => {
    const box = image.getBoundingClientRect();
    let found, least = 22;
    for (const dot of matchMedia(source.media).matches ? narrow : wide) {
      const distance = Math.hypot(box.left + dot[1] * box.width - event.clientX, box.top + dot[2] * box.height - event.clientY);
      if (distance < least) [found, least] = [dot, distance];
    }
    return found;
  };
  picture.append(ring);
  image.addEventListener("click", (event) => open(nearest(event)?.[0]));
  image.addEventListener("mouseleave", () => (ring.hidden = true));
  image.addEventListener("mousemove", (event) => {
    const dot = nearest(event);
    ring.hidden = !dot;
    image.style.cursor = dot ? "pointer" : "";
    image.title = dot ? title(details().runs[dot[0]]) : "";
    if (dot) Object.assign(ring.style, { left: `${100 * dot[1]}%`, top: `${100 * dot[2]}%` });
  });
}

// Each table is measured when it comes into sight, and again when the page's width changes.
const sight = new IntersectionObserver((entries) => {
  for (const { target: box } of entries.filter((entry) => entry.isIntersecting)) {
    sight.unobserve(box);
    box.classList.remove("cards");
    if (box.scrollWidth <= box.clientWidth) continue;
    const heads = all("th", box).map((head) => head.textContent);
    for (const cell of all("td", box)) if (cell.cellIndex || heads[0] !== "Arm") cell.dataset.label = heads[cell.cellIndex];
    box.classList.add("cards");
  }
}, { rootMargin: "100%" });
let width;
new ResizeObserver(([{ contentRect }]) => {
  if (width !== (width = contentRect.width)) for (const box of all(".rows")) sight.observe(box);
}).observe(document.body);

if (location.hash.startsWith("#run-")) open(location.hash);
