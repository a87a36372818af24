// Streamlit calls the default export on every change of data; one Chart lives through them all.

const WATCH_MILLISECONDS = 400;
// Charts out of view give way: they are drawn after those in view, and less often.
const UNSEEN_FIRST_MILLISECONDS = 600;
const UNSEEN_AGAIN_MILLISECONDS = 5000;

function loadPlotly(url) {
  window.flatlabPlotly ??= new Promise((resolve, reject) => {
    const script = document.createElement("script");
    script.src = url;
    script.onload = () => resolve(window.Plotly);
    script.onerror = () => {
      window.flatlabPlotly = undefined;
      reject(new Error(`${url} did not load. Reload the page.`));
    };
    document.head.append(script);
  });
  return window.flatlabPlotly;
}

function painted() {
  return new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
}

function themeOf(element) {
  const [red, green, blue] = getComputedStyle(element).color.match(/[\d.]+/g).map(Number);
  return red + green + blue > 384 ? "dark" : "light"; // light text means a dark page
}

function inView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < window.innerHeight;
}

function scenesOf(layout) {
  return Object.keys(layout).filter((key) => key.startsWith("scene"));
}

class Chart {
  constructor(parent) {
    this.plot = parent.appendChild(document.createElement("div"));
    this.drawn = {};
    this.draws = 0;
    this.listeners = new AbortController();
    const options = { capture: true, signal: this.listeners.signal };
    // A redraw would break off a drag, so updates wait for the pointer.
    this.plot.addEventListener("pointerdown", () => (this.held = true), options);
    for (const type of ["pointerup", "pointercancel", "blur"]) {
      window.addEventListener(type, (event) => {
        if (type !== "blur" || event.target === window) this.held = false;
      }, options);
    }
    this.resizes = new ResizeObserver(() => this.draw());
    this.resizes.observe(this.plot);
    // Nothing announces a change of theme, and this also catches up on updates that waited.
    this.watch = setInterval(
      () => (this.plot.isConnected ? this.draw() : this.dispose()),
      WATCH_MILLISECONDS,
    );
  }

  update({ key, script, content }, onClick) {
    this.onClick = onClick;
    this.plot.dataset.chart = key;
    this.content = content;
    if (!this.draws) {
      // Take the room at once, so that the page does not jump when Plotly arrives.
      this.plot.style.height = `${JSON.parse(content).figure.layout.height}px`;
    }
    loadPlotly(script).then(
      (plotly) => {
        this.plotly = plotly;
        this.restUntil ??= performance.now() + UNSEEN_FIRST_MILLISECONDS;
        this.draw();
      },
      (error) => (this.plot.textContent = error.message),
    );
  }

  async draw() {
    const { plot, plotly, content } = this;
    if (!plotly || this.held || this.busy || !plot.clientWidth) return;
    const wanted = { content, theme: themeOf(plot), width: plot.clientWidth };
    if (Object.keys(wanted).every((name) => wanted[name] === this.drawn[name])) return;
    if (performance.now() < this.restUntil && !inView(plot)) return;
    this.restUntil = performance.now() + UNSEEN_AGAIN_MILLISECONDS;
    this.drawn = wanted;

    const { figure, templates } = JSON.parse(content);
    figure.layout.template = templates[wanted.theme];
    figure.layout.width = wanted.width;
    this.keepHidden(figure);
    this.keepCameras(figure.layout);
    const first = !this.draws++;
    if (first) plot.replaceChildren();
    plot.style.height = `${figure.layout.height}px`;
    this.busy = true;
    try {
      if (first) await this.drawFlatPanels(figure);
      if (plot.isConnected) await plotly.react(plot, figure);
      if (first) plot.on?.("plotly_click", (click) => this.report(click));
    } finally {
      this.busy = false;
    }
  }

  // Plotly names the nearest point of a trace, which is not where the pointer is.
  report({ event, points: [{ xaxis, yaxis }] }) {
    if (!this.onClick || !xaxis) return;
    const { left, top } = this.plot.getBoundingClientRect();
    this.onClick([
      xaxis.p2d(event.clientX - left - xaxis._offset),
      yaxis.p2d(event.clientY - top - yaxis._offset),
    ]);
  }

  // Without a GPU a first 3-D scene takes seconds, which the other panels need not wait for.
  async drawFlatPanels(figure) {
    if (!figure.data.some((trace) => trace.scene)) return;
    const flat = structuredClone({ ...figure, data: figure.data.filter((trace) => !trace.scene) });
    for (const name of scenesOf(flat.layout)) delete flat.layout[name];
    await this.plotly.react(this.plot, flat);
    await painted();
  }

  // By legend entry, since Plotly goes by position, and traces come and go as runs advance.
  keepHidden({ data, layout }) {
    const hidden = (this.plot.data ?? []).filter((trace) => trace.visible === "legendonly");
    const groups = new Set(hidden.map((trace) => trace.legendgroup));
    for (const trace of data) {
      if (trace.legendgroup && groups.has(trace.legendgroup)) trace.visible = "legendonly";
    }
    layout.legend.uirevision = this.draws + 1;
  }

  // Plotly records a camera only when a drag ends inside its scene.
  keepCameras(layout) {
    for (const name of scenesOf(layout)) {
      const camera = this.plot._fullLayout?.[name]?._scene?.getCamera();
      if (camera) layout[name].camera = camera;
    }
  }

  // Browsers allow few WebGL contexts, so a chart that left the page must give its own back.
  dispose() {
    clearInterval(this.watch);
    this.resizes.disconnect();
    this.listeners.abort();
    this.plotly?.purge(this.plot);
    this.plot.remove();
  }
}

export default function ({ parentElement, data, setTriggerValue }) {
  if (!data.content) {
    loadPlotly(data.script).catch(() => {}); // the first chart tries again, and says what failed
    return;
  }
  if (parentElement.flatlabChart?.plot.parentNode !== parentElement) {
    parentElement.flatlabChart = new Chart(parentElement);
  }
  const onClick = (place) => setTriggerValue("clicked", place);
  parentElement.flatlabChart.update(data, data.clickable ? onClick : undefined);
}
