const PRINT_WIDTH = 1040;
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

// Browsers print a WebGL canvas blank, so a 3-D figure is printed from a picture.
async function addPicture(index) {
  const place = places[index];
  if (!place.querySelector(".gl-container canvas") || place.classList.contains("pictured")) return;
  place.classList.add("pictured");
  const { data, layout } = plots[index];
  const figure = { data, layout: { ...layout, template: templates.light } };
  const size = { width: PRINT_WIDTH, height: layout.height, scale: 2 };
  const src = await Plotly.toImage(figure, { format: "png", ...size });
  place.after(Object.assign(new Image(), { src, className: "picture" }));
}

// One at a time, so that the page can be read while the later figures are drawn.
async function drawInTurn() {
  for (const index of plots.keys()) {
    await draw(index);
    await new Promise((resolve) => setTimeout(resolve));
  }
  for (const index of plots.keys()) await addPicture(index);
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
