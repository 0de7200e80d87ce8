// Pointing at a patch, or moving to it with the arrow keys, shows its cosine to all the others.

const STOPS = [[60, 140, 255], [8, 8, 28], [190, 55, 85], [255, 240, 120]]; // as in .legend
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
let probe = null;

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
  if (probe?.frame === frame) return;
  closeProbe();
  const data = document.getElementById(frame.dataset.tile).dataset;
  const [rows, columns] = [Number(data.rows), Number(data.columns)];
  const [canvas, marker, readout] = ["canvas", "i", "output"].map((tag) =>
    frame.appendChild(document.createElement(tag)),
  );
  Object.assign(canvas, { width: columns, height: rows });
  frame.classList.add("pointed");
  probe = { frame, rows, columns, canvas, marker, readout, patches: unitPatches(data) };
  showPatch(rows >> 1, columns >> 1);
}

function closeProbe() {
  if (!probe) return;
  for (const part of [probe.canvas, probe.marker, probe.readout]) part.remove();
  probe.frame.classList.remove("pointed");
  probe = null;
}

function showPatch(wantedRow, wantedColumn) {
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
  placeMarker(marker, row, column, rows, columns);
  readout.classList.toggle("top", row >= rows / 2);
  readout.value = `(${row}, ${column})`;
  if (nearest) {
    const place = `(${Math.floor(nearest.index / columns)}, ${nearest.index % columns})`;
    readout.value += `\nnearest ${place} ${nearest.cosine.toFixed(2)}`;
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
  frame.ariaLabel = `${frame.querySelector("img:last-of-type").alt}. Arrow keys choose a patch.`;
  const point = (event) => {
    openProbe(frame);
    const box = frame.getBoundingClientRect();
    showPatch(
      Math.floor(((event.clientY - box.top) / box.height) * probe.rows),
      Math.floor(((event.clientX - box.left) / box.width) * probe.columns),
    );
  };
  const leave = () => probe?.frame === frame && closeProbe();
  frame.addEventListener("pointermove", point);
  frame.addEventListener("pointerdown", point);
  // A finger leaves as soon as it lifts, which would hide what it asked for.
  frame.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && leave());
  frame.addEventListener("focus", () => openProbe(frame));
  frame.addEventListener("blur", leave);
  frame.addEventListener("keydown", (event) => {
    if (event.key === "Escape") leave();
    if (!(event.key in MOVES)) return;
    event.preventDefault();
    openProbe(frame);
    showPatch(probe.row + MOVES[event.key][0], probe.column + MOVES[event.key][1]);
  });
}

document.querySelectorAll(".frame[data-tile]").forEach(makeProbe);
