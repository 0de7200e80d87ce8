// For changes.html: draws each image's boxes at the confidence that the reader picks.
for (const slider of document.querySelectorAll(".changes [type=range]")) {
  const section = slider.closest(".changes");
  const { basis } = slider.closest(".controls").dataset;
  const images = [...section.querySelectorAll(".compared")].map((node) => ({
    panes: node.querySelectorAll("figure"),
    boxes: JSON.parse(node.querySelector("script").textContent),
  }));

  const element = (name, attributes, ...children) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", name);
    for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
    node.append(...children);
    return node;
  };

  // A detection's name stands at its top and a true object's at its foot, so that both can be read.
  const mark = (kind, [left, top, right, bottom], label, atFoot) => {
    const percent = (share) => `${100 * Math.max(share, 0)}%`;
    const box = { x: percent(left), y: percent(top), width: percent(right - left), height: percent(bottom - top) };
    const across = left > 0.8 ? { x: percent(right), dx: -3, "text-anchor": "end" } : { x: box.x, dx: 3 };
    const down = atFoot ? { y: percent(bottom), dy: -4 } : { y: box.y, dy: "1.1em" };
    const text = element("text", { ...across, ...down }, label);
    return element("g", { class: kind }, element("rect", box), element("rect", box), text);
  };

  const truthPane = (boxes) => {
    const drawn = boxes.truth.filter(([, , , , ignored]) => !ignored || basis !== "unlabelled");
    const marks = drawn.map(([corners, label, , , ignored]) => mark(ignored ? "ignored" : "true", corners, label, true));
    const count = boxes.truth.filter(([, , , , ignored]) => !ignored).length;
    return [marks, `${count} ${count === 1 ? "object" : "objects"}`];
  };

  const modelPane = (boxes, role, confidence) => {
    // Without labels, an object is lost only if nothing finds it at half the confidence.
    const finds = (own) => own !== null && own >= (basis === "unlabelled" ? confidence / 2 : confidence);
    const marks = { right: [], unfound: [], mistake: [], lost: [] };
    for (const [corners, label, own, mistake] of boxes[role]) {
      const kind = mistake ? "mistake" : "right";
      if (mistake ? own >= confidence : finds(own)) marks[kind].push(mark(kind, corners, `${label} ${own.toFixed(2)}`));
    }
    const wanted = boxes.truth.filter(([, , , , ignored]) => !ignored);
    for (const [corners, label, before, after] of wanted) {
      if (finds(role === "new" ? after : before)) continue;
      const kind = role === "new" && (basis !== "both" || finds(before)) ? "lost" : "unfound";
      marks[kind].push(mark(kind, corners, label, true));
    }
    const parts = [`finds ${wanted.length - marks.lost.length - marks.unfound.length} of ${wanted.length}`];
    if (marks.lost.length && basis !== "alone") parts.push(`${marks.lost.length} lost`);
    if (marks.mistake.length) parts.push(`${marks.mistake.length} ${basis === "unlabelled" ? "added" : "wrong"}`);
    return [Object.values(marks).flat(), parts.join(", ")];
  };

  const draw = (confidence) => {
    section.querySelector("output").textContent = confidence;
    for (const { panes, boxes } of images) {
      for (const pane of panes) {
        const { role } = pane.dataset;
        const [marks, caption] = role === "truth" ? truthPane(boxes) : modelPane(boxes, role, confidence);
        // In a crowded image, names would hide the boxes. The first few of each sort keep theirs.
        const named = new Map();
        for (const each of marks) {
          const sort = each.classList[0] + each.textContent.replace(/ [\d.]+$/, "");
          named.set(sort, (named.get(sort) ?? 0) + 1);
          each.classList.toggle("crowded", named.get(sort) > 2);
        }
        marks.sort((a, b) => b.classList.contains("crowded") - a.classList.contains("crowded"));
        pane.querySelector("svg").replaceChildren(...marks);
        pane.querySelector("small").textContent = caption;
      }
    }
  };
  slider.addEventListener("input", () => draw(slider.valueAsNumber));
  draw(Number(slider.defaultValue));
}
