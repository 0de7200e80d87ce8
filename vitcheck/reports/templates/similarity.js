// Pointing at a patch, or moving to it with the arrow keys, shows its centred cosine to all the others.
// A click pins that place of the photo on every model's map of it.

const STOPS = [[60, 140, 255], [8, 8, 28], [190, 55, 85], [255, 240, 120]]; // as in .legend
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const probes = new Map(); // by frame
let pinned = [];

function unitPatches({ components, scales }) {
  const stored = new Int8Array(Uint8Array.from(atob(components), (c) => c.charCodeAt(0)).buffer);
  const factors = scales.split(" ").map(Number);
  const patches = [];
  for (let start = 0; start < stored.length; start += factors.length) {
    const patch = factors.map((factor, axis) => factor * stored[start + axis]);
    const length = Math.hypot(...patch) || 1;
    patches.push(patch.map((value) => value / length));
  }
  return patches;
}

function colour(cosine) {
  const at = Math.min(Math.max(cosine < 0 ? 1 + cosine : 1 + 2 * cosine, 0), 2.999);
  const stop = Math.floor(at);
  return STOPS[stop].map((from, channel) => from + (STOPS[stop + 1][channel] - from) * (at - stop));
}

function openProbe(frame) {
  if (probes.has(frame)) return probes.get(frame);
  const data = document.getElementById(frame.dataset.tile).dataset;
  const [rows, columns] = [Number(data.rows), Number(data.columns)];
  const region = (data.region ?? "1 1").split(" ").map(Number);
  const [canvas, marker] = ["canvas", "i"].map((tag) =>
    frame.appendChild(document.createElement(tag)),
  );
  const readout = frame.parentElement.querySelector(".readout");
  Object.assign(canvas, { width: columns, height: rows });
  frame.classList.add("pointed");
  const probe = { rows, columns, region, canvas, marker, readout, patches: unitPatches(data) };
  probes.set(frame, probe);
  showPatch(probe, rows >> 1, columns >> 1);
  return probe;
}

function closeProbe(frame) {
  const probe = probes.get(frame);
  if (!probe) return;
  for (const part of [probe.canvas, probe.marker]) part.remove();
  probe.readout.value = "";
  frame.classList.remove("pointed");
  probes.delete(frame);
}

function unpin(except) {
  for (const frame of pinned) if (frame !== except) closeProbe(frame);
  pinned = [];
}

function pin(frame) {
  const group = [...(frame.closest("[data-same-image]")?.querySelectorAll("[data-tile]") ?? [frame])];
  if (!pinned.includes(frame)) unpin(frame);
  pinned = group;
  // Models crop differently, so the place is measured from the photo's centre.
  const from = openProbe(frame);
  const y = ((from.row + 0.5) / from.rows - 0.5) * from.region[0];
  const x = ((from.column + 0.5) / from.columns - 0.5) * from.region[1];
  for (const other of group.filter((each) => each !== frame)) {
    const to = openProbe(other);
    const [down, across] = [y / to.region[0] + 0.5, x / to.region[1] + 0.5];
    showPatch(to, Math.floor(down * to.rows), Math.floor(across * to.columns));
    if (Math.min(down, across) < 0 || Math.max(down, across) > 1) {
      to.canvas.hidden = to.marker.hidden = true;
      to.readout.value = "outside its crop";
    }
  }
}

function showPatch(probe, wantedRow, wantedColumn) {
  const { rows, columns, patches, canvas, marker, readout } = probe;
  const row = (probe.row = Math.min(Math.max(wantedRow, 0), rows - 1));
  const column = (probe.column = Math.min(Math.max(wantedColumn, 0), columns - 1));
  const chosen = row * columns + column;
  const pixels = new ImageData(columns, rows);
  let nearest = null;
  patches.forEach((patch, index) => {
    const cosine = patch.reduce((sum, value, axis) => sum + value * patches[chosen][axis], 0);
    pixels.data.set([...colour(cosine), 255], 4 * index);
    if (index !== chosen && (!nearest || cosine > nearest.cosine)) nearest = { index, cosine };
  });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  canvas.hidden = marker.hidden = false;
  placeMarker(marker, row, column, rows, columns);
  readout.value = `patch (${row}, ${column})`;
  if (nearest) {
    const place = `(${Math.floor(nearest.index / columns)}, ${nearest.index % columns})`;
    readout.value += `\nnearest ${place}\ncentred cosine ${nearest.cosine.toFixed(2)}`;
  }
}

function placeMarker(marker, row, column, rows, columns) {
  Object.assign(marker.style, {
    top: `${(100 * row) / rows}%`,
    left: `${(100 * column) / columns}%`,
    height: `${100 / rows}%`,
    width: `${100 / columns}%`,
  });
}

function makeProbe(frame) {
  // "application" makes a screen reader pass the arrow keys on.
  Object.assign(frame, { tabIndex: 0, role: "application" });
  const { alt } = frame.querySelector("img:last-of-type");
  frame.ariaLabel = `${alt}. Arrow keys choose a patch, and Enter pins it.`;
  const readout = Object.assign(document.createElement("output"), { className: "readout" });
  frame.parentElement.append(readout);
  const point = (event) => {
    const [probe, box] = [openProbe(frame), frame.getBoundingClientRect()];
    showPatch(
      probe,
      Math.floor(((event.clientY - box.top) / box.height) * probe.rows),
      Math.floor(((event.clientX - box.left) / box.width) * probe.columns),
    );
  };
  const leave = () => pinned.includes(frame) || closeProbe(frame);
  // A finger that moves is scrolling the page; only its tap chooses a patch.
  frame.addEventListener("pointermove", (event) => {
    if (event.pointerType === "mouse" && !pinned.includes(frame)) point(event);
  });
  frame.addEventListener("click", (event) => {
    point(event);
    pin(frame);
  });
  frame.addEventListener("pointerleave", leave);
  frame.addEventListener("focus", () => openProbe(frame));
  frame.addEventListener("blur", leave);
  frame.addEventListener("keydown", (event) => {
    if (event.key === "Escape") closeProbe(frame);
    if (event.key === "Enter") pin(frame);
    if (!(event.key in MOVES)) return;
    event.preventDefault();
    const probe = openProbe(frame);
    showPatch(probe, probe.row + MOVES[event.key][0], probe.column + MOVES[event.key][1]);
    if (pinned.includes(frame)) pin(frame);
  });
}

document.querySelectorAll(".frame[data-tile]").forEach(makeProbe);
document.addEventListener("keydown", (event) => event.key === "Escape" && unpin());
document.addEventListener("click", (event) => event.target.closest("[data-tile]") || unpin());
