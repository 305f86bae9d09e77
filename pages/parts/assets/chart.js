// A Plotly chart that is updated in place, passes on its clicks, and frames its chosen cell.
// Streamlit's own draws a changed figure from scratch, and gets no clicks from a heatmap.
// A heatmap may also follow sliders while they are dragged, from the grid that previews.py sends.

class Chart {
  constructor(parent) {
    this.box = parent.appendChild(document.createElement("div"));
    this.plot = this.box.appendChild(document.createElement("div"));
    this.configs = {};
    this.box.className = "cas-chart";
    new ResizeObserver(() => this.draw()).observe(this.box);
    // Neither a change of theme nor a slider that is being dragged runs the page.
    const app = parent.closest(".stApp");
    const redraw = () => (this.box.isConnected ? this.drawSoon() : this.close());
    this.observers = [{ attributeFilter: ["class"] }, { attributeFilter: ["aria-valuetext"], subtree: true }]
      .map((changes) => {
        const observer = new MutationObserver(redraw);
        observer.observe(app, changes);
        return observer;
      });
  }

  async show(data, report) {
    Object.assign(this, { data, report });
    this.box.style.height = `${data.height}px`;
    await loaded(data.library);
    this.draw();
  }

  drawSoon() {
    cancelAnimationFrame(this.request);
    this.request = requestAnimationFrame(() => this.draw());
  }

  // The stop of the grid that is nearest to a slider which has left the figure's own value.
  preview() {
    const moved = this.data.follows
      .map((each) => ({ ...each, now: document.querySelector(`${each.slider} input`)?.valueAsNumber }))
      .filter(({ now, at }) => now !== undefined && now !== at);
    if (moved.length > 1) return this.previewed; // the page has yet to answer the other one
    if (!moved.length) return undefined;
    const [{ track, now }] = moved, stops = globalThis.casGrid?.[track] ?? {};
    const [nearest] = Object.keys(stops).sort((a, b) => Math.abs(a - now) - Math.abs(b - now));
    return stops[nearest];
  }

  draw() {
    const { figure, height, name, tools } = this.data, width = this.box.clientWidth;
    if (!globalThis.Plotly || !width) return;
    const style = getComputedStyle(this.box), stop = (this.previewed = this.preview());
    const drawn = [figure, width, height, style.color, stop?.label].join();
    if (drawn === this.drawn) return this.frame();
    const first = !this.drawn, { data, layout } = JSON.parse(figure);
    this.drawn = drawn;
    const uirevision = JSON.stringify([layout.xaxis, layout.yaxis]); // keeps the user's zoom
    const config = (this.configs[tools] ??= plotConfig(name, tools)); // a new one would redraw all
    const template = templateFor(style);
    const traces = stop ? withCells(data, stop.cells) : data;
    Plotly.react(this.plot, traces, { ...layout, template, width, height, uirevision }, config);
    if (stop) this.box.dataset.preview = stop.label;
    else delete this.box.dataset.preview;
    if (!first) return;
    this.plot.on("plotly_afterplot", () => this.frame());
    this.plot.on("plotly_click", ({ points: [point] }) => {
      if (this.data.clickable) this.report("point", [point.x, point.y, point.customdata ?? null]);
    });
    this.frame();
  }

  // The frame lies outside the figure, so that a click need not redraw that.
  frame() {
    const { framed } = this.data, { xaxis, yaxis } = this.plot._fullLayout ?? {};
    const spans = framed && xaxis?.l2p && [span(xaxis, framed[0]), span(yaxis, framed[1])];
    if (!this.box.toggleAttribute("data-framed", Boolean(spans?.every(Boolean)))) return;
    const [[left, width], [top, height]] = spans;
    for (const [name, pixels] of Object.entries({ left, top, width, height })) {
      this.box.style.setProperty(`--frame-${name}`, `${pixels}px`);
    }
  }

  close() {
    for (const observer of this.observers) observer.disconnect();
    globalThis.Plotly?.purge(this.plot);
  }
}

// A heatmap's traces with other values. Its marks belong to the old ones, and are left out.
function withCells([heatmap, ...others], z) {
  const cells = z.flatMap((row, i) => row.map((value, j) => ({ value, x: heatmap.x[j], y: heatmap.y[i] })));
  const filled = cells.filter(({ value }) => value !== null);
  const numbers = {
    x: filled.map(({ x }) => x),
    y: filled.map(({ y }) => y),
    text: filled.map(({ value }) => value.toFixed(2).replace("-0.00", "0.00")),
  };
  const redrawn = (trace) => (trace.mode === "text" ? numbers : { x: [null], y: [null] });
  return [{ ...heatmap, z }, ...others.map((trace) => ({ ...trace, ...redrawn(trace) }))];
}

// Where a cell starts along an axis and how long it is, or null if it is zoomed out of view.
function span(axis, index) {
  const [a, b] = [axis.l2p(index - 0.5), axis.l2p(index + 0.5)];
  const middle = (a + b) / 2;
  return middle < 0 || middle > axis._length ? null : [axis._offset + Math.min(a, b), Math.abs(b - a)];
}

function templateFor(style) {
  const paper = style.getPropertyValue("--st-background-color"), grey = "#8792a2";
  const font = { family: style.fontFamily, color: style.color, size: 12 };
  const quiet = { color: style.color.replace("rgb(", "rgba(").replace(")", ", 0.75)") };
  const axis = {
    automargin: true, zeroline: false, gridcolor: `${grey}38`,
    tickfont: quiet, title: { font: { ...quiet, size: 13 }, standoff: 10 },
  };
  return {
    layout: {
      font, hovermode: "closest", paper_bgcolor: paper, plot_bgcolor: paper,
      xaxis: { ...axis, showgrid: false }, yaxis: { ...axis, ticklabelstandoff: 3 },
      hoverlabel: { font, bgcolor: paper, bordercolor: grey },
      modebar: { bgcolor: "rgba(0,0,0,0)", color: grey, activecolor: style.color },
    },
  };
}

export default function ({ parentElement, data, setTriggerValue }) {
  (parentElement.chart ??= new Chart(parentElement)).show(data, setTriggerValue);
}
