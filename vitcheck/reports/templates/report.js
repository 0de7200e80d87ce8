// The report's filters, and each result's pictures, which are laid out when it is first opened.

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const framed = (...images) => element("div", { className: "frame" }, ...images);
const figure = (frame, ...caption) =>
  element("figure", {}, frame, element("figcaption", {}, ...caption));

function wipe(expected, seen) {
  const copy = (image) => element("img", { src: image.src, alt: "", draggable: false });
  const ariaLabel = `Wipe between ${expected.alt} and ${seen.alt}`;
  const slider = element("input", { type: "range", ariaLabel });
  const frame = framed(copy(expected), copy(seen));
  const sides = element("small", {}, `${seen.alt} is left of the line`);
  const made = figure(frame, element("span", {}, expected.alt, slider, seen.alt), sides);
  made.className = "wipe";
  slider.oninput = () => made.style.setProperty("--at", `${slider.value}%`);
  slider.oninput();

  const moveTo = (event) => {
    const box = frame.getBoundingClientRect();
    slider.value = (100 * (event.clientX - box.left)) / box.width;
    slider.oninput();
  };
  let start;
  frame.onclick = moveTo;
  frame.onpointerdown = (event) => {
    start = event;
    frame.setPointerCapture(event.pointerId);
  };
  frame.onpointermove = (event) => {
    if (!frame.hasPointerCapture(event.pointerId)) return;
    // A finger that moves up or down is scrolling the page.
    const sideways = Math.abs(event.x - start.x) > Math.abs(event.y - start.y);
    if (sideways || event.pointerType === "mouse") moveTo(event);
  };
  return made;
}

function layOutMaps(maps) {
  const images = [...maps.children];
  const compared = images.filter(({ alt }) => alt !== "input" && alt !== "difference");
  maps.classList.add("pictures");
  for (const image of images) {
    const frame = framed(image);
    maps.append(figure(frame, image.alt));
    if (image.alt === "input" && maps.dataset.probe) {
      frame.dataset.tile = maps.dataset.probe;
      makeProbe(frame);
    }
    if (image.alt === "difference") markWorst(frame, image, maps.dataset.worst);
  }
  if (compared.length === 2) maps.append(wipe(...compared));
}

function markWorst(frame, image, places) {
  // The map has a pixel for each patch, so its size is the grid's.
  const mark = () => {
    for (const place of places.split(" ").filter(Boolean)) {
      const marker = frame.appendChild(element("i", {}));
      placeMarker(marker, ...place.split(",").map(Number), image.naturalHeight, image.naturalWidth);
    }
  };
  if (image.naturalWidth) mark();
  else image.addEventListener("load", mark, { once: true });
}

function layOutDepth(chart) {
  const stages = chart.dataset.stages.split(";").filter(Boolean).map((stage) => stage.split(","));
  const begins = stages.findIndex(([name]) => name === chart.dataset.begins);
  const every = Math.ceil(stages.length / 18);
  const list = element("ol", {});
  [list.dataset.low, list.dataset.high] = chart.dataset.axis.split(" ");
  stages.forEach(([name, label, error, height], index) => {
    const labelled = (index - Math.max(begins, 0)) % every === 0;
    const title = `${name}: ${error}`;
    const bar = element("li", { title, ariaLabel: title }, element("span", {}, labelled ? label : ""));
    bar.style.setProperty("--height", `${height}%`);
    bar.classList.toggle("begins", index === begins);
    bar.classList.toggle("unknown", error === "n/a");
    list.append(bar);
  });
  const start = begins < 0 ? "" : `; it begins in ${stages[begins][0]}, at ${stages[begins][2]}`;
  const title = `Relative error after each stage of the model, on ${chart.dataset.subject}`;
  chart.append(`${title} (log scale)${start}`, list);
}

const results = [...document.querySelectorAll(".result")];
for (const result of results) {
  const layOut = () => {
    result.removeEventListener("toggle", layOut);
    result.querySelectorAll(".maps").forEach(layOutMaps);
    result.querySelectorAll(".depth").forEach(layOutDepth);
  };
  if (result.open) layOut();
  else result.addEventListener("toggle", layOut);
}

const filters = document.getElementById("filters");

function applyFilters() {
  const wanted = [...new FormData(filters)].filter(([, value]) => value);
  for (const item of document.querySelectorAll("[data-model]")) {
    // A gallery tile has a model, but no check or status.
    item.hidden = wanted.some(([name, value]) => (item.dataset[name] ?? value) !== value);
  }
  for (const group of document.querySelectorAll("[data-group]")) {
    group.hidden = !group.querySelector("[data-model]:not([hidden])");
    if (group.matches(".more")) group.open = wanted.length > 0;
  }
  // The gallery would stand between the filters and the results that they ask for.
  const gallery = document.getElementById("gallery");
  if (gallery && wanted.some(([name]) => name !== "model")) gallery.hidden = true;
  for (const link of document.querySelectorAll("nav a")) {
    link.hidden = document.querySelector(link.hash).hidden;
  }
  for (const label of document.querySelectorAll("[data-counts]")) {
    const count = label.closest("details").querySelectorAll(".result:not([hidden])").length;
    label.textContent = `${count} ${label.dataset.counts}${count === 1 ? "" : "s"}`;
  }
  const shown = results.filter((result) => !result.hidden).length;
  document.getElementById("shown").value = `${shown} of ${results.length} results`;
}

filters.addEventListener("change", applyFilters);
filters.addEventListener("reset", () => setTimeout(applyFilters)); // it fires before the reset
for (const cell of document.querySelectorAll("[data-show-model]")) {
  cell.addEventListener("click", () => {
    filters.elements.model.value = cell.dataset.showModel;
    filters.elements.check.value = cell.dataset.showCheck;
    filters.elements.status.value = "";
    applyFilters();
    results.find((result) => !result.hidden)?.querySelector("summary").focus();
  });
}
applyFilters();
addEventListener("pageshow", applyFilters); // after Back, the browser has refilled the menus
