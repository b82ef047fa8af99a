"use strict";

// Each volume is a <template> with its panels, its facts, and JSON from viewer.py.
const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const templates = $$("template.volume");
const chooser = $("#volume"), slider = $("#slice"), brightness = $("#brightness"), viewer = $("#viewer");

let layers, views, view;
let enlarged = null, isSwapped = false, pointer = null, zoomedOn = null; // places are [down, right], from 0 to 1

// 256 colours through evenly spaced stops.
const ramp = (...stops) => Array.from({ length: 256 }, (_, byte) => {
  const at = byte / 255 * (stops.length - 1), n = Math.min(Math.floor(at), stops.length - 2);
  return stops[n].map((low, channel) => low + (at - n) * (stops[n + 1][channel] - low));
});
const RAMPS = new Map([
  ["reliance", ramp([0, 0, 4], [66, 10, 104], [147, 38, 103], [221, 81, 58], [252, 165, 10], [252, 255, 164])],
  ["disagreement", ramp([170, 235, 255], [30, 120, 240], [0, 0, 0], [235, 60, 30], [255, 235, 130])],
]);
RAMPS.set("series change", RAMPS.get("disagreement"));
const ZOOM = 3, NO_SIGNAL = 30;
const MASK_COLOURS = [[14, 17, 22], [245, 185, 79], [132, 144, 162], [98, 184, 245]];

async function unpack(text) {
  const deflated = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
  const inflated = new Response(deflated.stream().pipeThrough(new DecompressionStream("deflate")));
  const bytes = new Uint8Array(await inflated.arrayBuffer());
  for (let i = 1; i < bytes.length; i++) bytes[i] += bytes[i - 1];
  return bytes;
}

function paint(canvas, rows, columns, colourAt) {
  const picture = new ImageData(columns, rows);
  picture.data.fill(255);
  for (let row = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) {
      picture.data.set(colourAt(row, column), 4 * (row * columns + column));
    }
  }
  Object.assign(canvas, { width: columns, height: rows }).getContext("2d").putImageData(picture, 0, 0);
}

// From a voxel's number to its colour.
function colouring(name) {
  const gain = 2 ** brightness.value, [image, prior, own] = ["image", "prior", name].map((n) => layers.get(n));
  const colours = RAMPS.get(name);
  if (name === "reliance") return (i) => colours[own[i]].map((value) => value * Math.min(1, image[i] / NO_SIGNAL));
  if (name === "overlay") return (i) => [gain * prior[i], gain * image[i], gain * prior[i]];
  if (colours) {
    return (i) => { // over a dim image, to show where it is
      const under = 0.3 * gain * image[i] * Math.max(0, 1 - Math.abs(own[i] - 128) / 64);
      return colours[own[i]].map((value) => value + under);
    };
  }
  return (i) => [gain * own[i], gain * own[i], gain * own[i]];
}

function draw() {
  const [count, rows, columns] = view.shape, [perSlice, perRow, perColumn] = view.strides;
  const first = view.start + slider.value * perSlice, reach = layers.get("reach");
  for (const figure of $$("[data-layer]", viewer)) {
    const showsPrior = isSwapped && figure.dataset.layer === "image" && layers.has("prior");
    const name = showsPrior ? "prior" : figure.dataset.layer, colourOf = colouring(name);
    const needsPrior = reach && (name === "prior" || name === "series prior" || name === "overlay" || RAMPS.has(name));
    paint($(".picture canvas", figure), rows, columns, (row, column) => {
      const i = first + row * perRow + column * perColumn;
      if (needsPrior && !reach[i]) return (row + column) % 8 < 2 ? [38, 52, 76] : [16, 22, 32];
      return colourOf(i);
    });
    if (figure.dataset.layer === "image") $("h3", figure).textContent = showsPrior ? "Registered prior" : "This scan";
    figure.classList.toggle("swapped", showsPrior);
  }
  $("#slice-number").textContent = `${+slider.value + 1} / ${count}`;
  point();
}

// Mark the pointer's place in every picture, and say where in the patient it is.
function point() {
  const [down, right] = pointer ?? zoomedOn ?? [0.5, 0.5];
  for (const cross of $$(".cross", viewer)) {
    cross.hidden = !pointer && !zoomedOn;
    Object.assign(cross.style, { top: `${100 * down}%`, left: `${100 * right}%` });
  }
  const inImage = [down, right].map((at, n) => zoomedOn ? zoomedOn[n] + (at - zoomedOn[n]) / ZOOM : at);
  const index = [+slider.value, ...inImage.map((at, n) => at * view.shape[n + 1] - 0.5), 1];
  const mm = view.affine?.map((row) => row.reduce((sum, step, axis) => sum + step * index[axis], 0));
  const words = mm?.map((value, axis) => `${(value < 0 ? "RAI" : "LPS")[axis]} ${Math.abs(value).toFixed(1)}`);
  $("#position").textContent = words ? `${words.join("\u2002")} mm` : "orientation unknown";
}

// A voxel's number in the volume from its [slice, row, column] in a view, and back.
const numberOf = (index) => index.reduce((sum, at, axis) => sum + at * view.strides[axis], view.start);
const indexOf = (number) => view.strides.map((stride, axis) => {
  const at = Math.floor(number / Math.abs(stride)) % view.shape[axis];
  return stride < 0 ? view.shape[axis] - 1 - at : at;
});

// Another plane of the same volume passes through the voxel that was zoomed on.
function turnTo(name) {
  const voxel = zoomedOn && numberOf([+slider.value, ...zoomedOn.map((at, n) => Math.floor(at * view.shape[n + 1]))]);
  showView(name);
  if (voxel === null) return;
  const [slice, ...inPlane] = indexOf(voxel);
  slider.value = slice;
  zoom(inPlane.map((at, n) => (at + 0.5) / view.shape[n + 1]));
  draw();
}

// The slice stays if the new view is like the last, as it is from one echo or repetition to the next.
function showView(name) {
  const last = view;
  view = views.find((each) => each.name === name) ?? views[0];
  const [count, rows, columns] = view.shape, [, rowMm, columnMm] = view.spacing_mm;
  slider.max = count - 1;
  if (last?.name !== view.name || last.shape[0] !== count) {
    slider.value = count >> 1;
    zoom(null);
  }
  for (const button of $$("#planes button")) button.setAttribute("aria-pressed", button.textContent === view.name);
  for (const figure of $$("[data-layer]", viewer)) {
    figure.style.setProperty("--aspect", (columns * columnMm) / (rows * rowMm));
    $$(".stage > b", figure).forEach((letter, n) => { letter.textContent = view.sides[n]; });
  }
  draw();
}

function enlarge(title) {
  const [image, ...others] = $$("figure", viewer);
  const chosen = others.find((figure) => $("h3", figure).textContent === title) ?? others[0];
  for (const figure of [image, ...others]) figure.classList.toggle("large", [image, chosen].includes(figure));
  $("#meaning").textContent = $(".large .meaning", viewer)?.textContent ?? "";
}

async function showVolume() {
  const number = chooser.selectedIndex, { content } = templates[number];
  const data = JSON.parse($("script", content).textContent);
  const unpacked = await Promise.all(Object.entries(data.layers).map(async ([k, text]) => [k, await unpack(text)]));
  const mask = data.mask && await unpack(data.mask);
  if (number !== chooser.selectedIndex) return; // a later choice has overtaken this one
  layers = new Map(unpacked);
  views = data.views;
  viewer.replaceChildren($(".panels", content).cloneNode(true));
  viewer.dataset.volume = number;
  $("#facts").replaceChildren($(".facts", content).cloneNode(true));
  $("#planes").replaceChildren(...views.map(({ name }) =>
    Object.assign(document.createElement("button"), { textContent: name, onclick: () => turnTo(name) })));
  for (const scale of $$(".scale", viewer)) {
    paint(scale, 1, 256, (_, byte) => RAMPS.get(scale.closest("figure").dataset.layer)[byte]);
  }
  for (const canvas of $$("[data-mask] canvas", viewer)) {
    const { height, width } = canvas;
    canvas.parentNode.style.setProperty("--aspect", width / height);
    paint(canvas, height, width, (row, column) => MASK_COLOURS[mask[row * width + column]]);
  }
  enlarge(enlarged);
  showView(view?.name);
}

function step(slices) {
  slider.value = +slider.value + slices;
  draw();
}

function stepVolume(volumes) {
  chooser.selectedIndex = (chooser.selectedIndex + volumes + templates.length) % templates.length;
  showVolume();
}

function swap(isDown) {
  isSwapped = isDown;
  draw();
}

function zoom(place) {
  zoomedOn = place;
  viewer.style.setProperty("--zoom", place ? ZOOM : 1);
  if (place) viewer.style.setProperty("--zoomed-on", `${100 * place[1]}% ${100 * place[0]}%`);
  point();
}

function pick({ target }) {
  const figure = target.closest("figure:not(.large)");
  if (figure) enlarge(enlarged = $("h3", figure).textContent);
  else if (pointer) zoom(zoomedOn ? null : pointer);
}

const KEYS = new Map(Object.entries({
  ArrowUp: () => step(1), ArrowRight: () => step(1), ArrowDown: () => step(-1), ArrowLeft: () => step(-1),
  ".": () => stepVolume(1), ",": () => stepVolume(-1), p: () => swap(true), P: () => swap(true),
}));

function listen() {
  chooser.onchange = showVolume;
  slider.oninput = brightness.oninput = draw;
  viewer.onclick = pick;
  viewer.onkeydown = (event) => { if (event.key === "Enter") pick(event); };
  viewer.onpointermove = viewer.onpointerleave = ({ target, clientX, clientY }) => {
    const box = target.closest("[data-layer] .picture")?.getBoundingClientRect();
    pointer = box ? [(clientY - box.top) / box.height, (clientX - box.left) / box.width] : null;
    point();
  };
  let turned = 0; // a touchpad sends many small turns, a wheel one for each notch
  viewer.addEventListener("wheel", (event) => {
    if (event.ctrlKey || !event.target.closest("[data-layer] .picture")) return;
    event.preventDefault();
    turned += event.deltaY;
    if (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL && Math.abs(turned) < 40) return;
    step(-Math.sign(turned));
    turned = 0;
  }, { passive: false });
  document.onkeydown = (event) => {
    const isTaken = event.key.startsWith("Arrow") && [chooser, brightness].includes(event.target);
    if (!KEYS.has(event.key) || isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    KEYS.get(event.key)();
  };
  document.onkeyup = ({ key }) => { if (key.toLowerCase() === "p") swap(false); };
  window.onblur = () => swap(false); // the prior must never be left standing in the image's place
}

showVolume().then(listen);
