// The report's filters, over the `results` of result.js.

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
