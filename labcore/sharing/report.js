const { plots, templates } = JSON.parse(document.getElementById("report-data").textContent);
const dark = matchMedia("(prefers-color-scheme: dark)");
const places = document.querySelectorAll(".plot");
let printing = false;

function draw(index) {
  const { data, layout, config } = plots[index];
  const template = templates[dark.matches && !printing ? "dark" : "light"];
  const width = places[index].clientWidth;
  return Plotly.react(places[index], data, { ...layout, template, width }, config);
}

// One at a time, so that the page can be read while the later figures are drawn.
async function drawInTurn() {
  for (const index of plots.keys()) {
    await draw(index);
    await new Promise((resolve) => setTimeout(resolve));
  }
  document.body.dataset.drawn = plots.length;
}

function setPrinting(value) {
  printing = value;
  document.body.classList.toggle("printing", value);
  for (const part of document.querySelectorAll("details.in-print")) part.open = value;
  plots.forEach((_, index) => draw(index));
}

let resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(drawInTurn, 200);
});
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
dark.addEventListener("change", drawInTurn);
drawInTurn();
