// The file holds each picture once, however often the page shows it.
for (const copy of document.querySelectorAll("img[data-copy]")) {
  copy.loading = "lazy";
  copy.src = document.getElementById(copy.dataset.copy).src;
}
