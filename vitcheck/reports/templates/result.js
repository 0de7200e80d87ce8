// Each result's pictures, which are laid out when it is first opened.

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
    const made = maps.appendChild(figure(frame, image.alt));
    made.classList.toggle("compared", compared.includes(image));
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

for (const maps of document.querySelectorAll(".maps:not(.result *)")) layOutMaps(maps);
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
