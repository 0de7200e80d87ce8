// The file holds each picture and each metric's meaning once, however often the page shows it.
for (const copy of document.querySelectorAll("[data-copy]")) {
  const { src, textContent } = document.getElementById(copy.dataset.copy);
  Object.assign(copy, src ? { loading: "lazy", src } : { textContent });
}

for (const block of document.querySelectorAll(".copyable")) {
  const [text, button] = [block.querySelector("pre"), block.querySelector("button")];
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(text);
    // Unlike navigator.clipboard, this also works where a CI server serves the page over http.
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
}
