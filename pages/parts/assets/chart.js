// A Plotly chart that is updated in place, passes on its clicks, and frames its chosen cell.
// Streamlit's own draws a changed figure from scratch, and gets no clicks from a heatmap.

class Chart {
  constructor(parent) {
    this.box = parent.appendChild(document.createElement("div"));
    this.plot = this.box.appendChild(document.createElement("div"));
    this.configs = {};
    this.box.className = "cas-chart";
    new ResizeObserver(() => this.draw()).observe(this.box);
    // A change of theme restyles the app without running the page.
    this.theme = new MutationObserver(() => (this.box.isConnected ? this.draw() : this.close()));
    this.theme.observe(parent.closest(".stApp"), { attributeFilter: ["class"] });
  }

  async show(data, report) {
    Object.assign(this, { data, report });
    this.box.style.height = `${data.height}px`;
    await loaded(data.library);
    this.draw();
  }

  draw() {
    const { figure, height, name, tools } = this.data, width = this.box.clientWidth;
    if (!globalThis.Plotly || !width) return;
    const style = getComputedStyle(this.box), drawn = [figure, width, height, style.color].join();
    if (drawn === this.drawn) return this.frame();
    const first = !this.drawn, { data, layout } = JSON.parse(figure);
    this.drawn = drawn;
    const uirevision = JSON.stringify([layout.xaxis, layout.yaxis]); // keeps the user's zoom
    const config = (this.configs[tools] ??= plotConfig(name, tools)); // a new one would redraw all
    const template = templateFor(style);
    Plotly.react(this.plot, data, { ...layout, template, width, height, uirevision }, config);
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
    this.theme.disconnect();
    globalThis.Plotly?.purge(this.plot);
  }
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
