// A circuit as SVG. The view's own painters draw it, on a context that writes elements.

function svgElement(parent, tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return parent ? parent.appendChild(made) : made;
}

// The part of a canvas's 2D context that the painters use, at a scale of one.
class SvgContext {
  #states = [];
  #path = "";
  #ids = 0;
  #real = document.createElement("canvas").getContext("2d"); // measures text and reads colours

  constructor(parent, width, height) {
    const start = { fillStyle: "#000", strokeStyle: "#000", globalAlpha: 1, lineWidth: 1, lineJoin: "miter", dashes: [] };
    Object.assign(this, start, { parent, canvas: { width, height } });
  }

  save() { this.#states.push({ ...this }); }
  restore() { Object.assign(this, this.#states.pop()); }
  resetTransform() {}
  scale() {}
  setLineDash(dashes) { this.dashes = dashes; }

  beginPath() { this.#path = ""; }
  closePath() { this.#path += "Z"; }
  moveTo(x, y) { this.#path += `M${x} ${y}`; }
  lineTo(x, y) { this.#path += `${this.#path ? "L" : "M"}${x} ${y}`; }
  bezierCurveTo(...points) { this.#path += `C${points.join(" ")}`; }
  arc(x, y, r) { this.roundRect(x - r, y - r, 2 * r, 2 * r, r); } // only ever a whole circle

  roundRect(x, y, width, height, radius) {
    const r = Math.min(radius, width / 2, height / 2), turn = `a${r} ${r} 0 0 1 `;
    this.#path += `M${x + r} ${y}H${x + width - r}${turn}${r} ${r}V${y + height - r}${turn}${-r} ${r}`
      + `H${x + r}${turn}${-r} ${-r}V${y + r}${turn}${r} ${-r}Z`;
  }

  fill() { this.#shape(this.#paint("fill")); }
  stroke() { this.#shape(this.#pen()); }
  fillRect(x, y, width, height) { svgElement(this.parent, "rect", { x, y, width, height, ...this.#paint("fill") }); }
  fillText(...text) { this.#text(this.#paint("fill"), ...text); }
  strokeText(...text) { this.#text(this.#pen(), ...text); }

  clip() {
    const id = `clip${this.#ids++}`;
    svgElement(svgElement(this.parent, "clipPath", { id }), "path", { d: this.#path });
    this.parent = svgElement(this.parent, "g", { "clip-path": `url(#${id})` });
  }

  drawImage({ src }, x, y, width, height) {
    svgElement(this.parent, "image", { x, y, width, height, preserveAspectRatio: "none" })
      .setAttributeNS("http://www.w3.org/1999/xlink", "xlink:href", src); // older editors know no other
  }

  createLinearGradient(x1, y1, x2, y2) {
    const stops = [];
    return { line: { x1, y1, x2, y2 }, stops, addColorStop: (...stop) => stops.push(stop) };
  }

  measureText(text) {
    this.#real.font = this.font;
    return this.#real.measureText(text);
  }

  #shape(look) {
    if (this.#path) svgElement(this.parent, "path", { d: this.#path, ...look });
  }

  #text(look, text, x, y, room) {
    if (!text) return;
    const [, slant, weight, size, family] = this.font.match(/^(\S*) (\d+) ([\d.]+)px (.*)$/);
    svgElement(this.parent, "text", {
      x, y: y + 0.3 * size, // from its middle to its baseline: not every editor does that itself
      "text-anchor": { left: "start", center: "middle", right: "end" }[this.textAlign],
      "font-family": family, "font-size": size, "font-weight": weight, "font-style": slant || "normal",
      // Its reader may lack the page's font, and another must take the same room.
      textLength: Math.min(room, this.measureText(text).width), lengthAdjust: "spacingAndGlyphs",
      ...look,
    }).textContent = text;
  }

  #pen() {
    const line = { "stroke-width": this.lineWidth, "stroke-linejoin": this.lineJoin };
    return { fill: "none", ...this.#paint("stroke"), ...line, "stroke-dasharray": this.dashes.join(" ") || "none" };
  }

  #paint(kind) {
    const style = this[`${kind}Style`], stops = style.stops ?? [[0, style]];
    if (new Set(stops.map(([, colour]) => colour)).size > 1) {
      const id = `gradient${this.#ids++}`;
      const gradient = svgElement(this.parent, "linearGradient", { id, gradientUnits: "userSpaceOnUse", ...style.line });
      for (const [offset, colour] of stops) svgElement(gradient, "stop", { offset, "stop-color": colour });
      return { [kind]: `url(#${id})`, [`${kind}-opacity`]: this.globalAlpha };
    }
    this.#real.fillStyle = stops[0][1]; // it gives back #rrggbb or rgba(…)
    const [, rgb, alpha = 1] = this.#real.fillStyle.match(/^rgba\((.*), (.*)\)$/) ?? [];
    return { [kind]: rgb ? `rgb(${rgb})` : this.#real.fillStyle, [`${kind}-opacity`]: alpha * this.globalAlpha };
  }
}

// vis-network draws these on the screen: curves that leave and arrive level.
function paintEdges(ctx, view) {
  for (const { from, to, width, dashes, color } of view.edges.get()) {
    const [start, end] = view.nodes.get([from, to]), middle = (start.x + end.x) / 2;
    ctx.save();
    Object.assign(ctx, { strokeStyle: color.color, globalAlpha: color.opacity, lineWidth: width });
    ctx.setLineDash(dashes || []);
    ctx.beginPath();
    ctx.moveTo(start.x, start.y);
    ctx.bezierCurveTo(middle, start.y, middle, end.y, end.x, end.y);
    ctx.stroke();
    ctx.restore();
  }
}

// As `CircuitView.download`: all of the graph whatever the zoom, under its title.
function downloadSvg(view) {
  const { theme, frame, network } = view, margin = 10;
  const seen = { position: network.getViewPosition(), scale: network.getScale() };
  const svg = svgElement(null, "svg", {}), paper = svgElement(svg, "rect", { fill: theme.paper });
  const ctx = new SvgContext(svg, frame.width, frame.height + view.legend);
  const title = wrapped(ctx, theme, view.scene.title, { room: frame.width, size: 14, weight: 600 });
  const top = Math.ceil(title.height) + 2 * margin;
  const size = { width: frame.width + 2 * margin, height: top + ctx.canvas.height + margin };
  for (const box of [svg, paper]) for (const side in size) box.setAttribute(side, size[side]);
  svg.setAttribute("viewBox", `0 0 ${size.width} ${size.height}`);
  paintLines(ctx, theme, title, margin, margin, { weight: 600 });
  ctx.parent = svgElement(svg, "g", { transform: `translate(${margin} ${top})` });
  view.fit(); // the zoom decides which units are numbered
  view.paintUnder(ctx);
  paintEdges(ctx, view);
  view.paintOver(ctx);
  network.moveTo(seen);
  const href = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(svg))}`;
  Object.assign(document.createElement("a"), { href, download: "circuit.svg" }).click();
}
