// Draws a scene from drawing.py with vis-network. Users' text goes only through
// textContent and the canvas, so it is never read as markup.

const [SMALLEST_RADIUS, LARGEST_RADIUS] = [3, 9];

function element(parent, tag, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

class CircuitView {
  constructor(parent, onSelect) {
    this.root = element(parent, "div", "circuit");
    const bar = element(this.root, "div", "bar");
    this.extents = element(bar, "div", "tabs");
    this.tabs = element(bar, "div", "tabs");
    this.stage = element(this.root, "div", "stage");
    this.tip = element(this.root, "div", "tip");
    this.side = null; // the circuit that is shown alone, or null for the diff
    this.whole = false;
    this.images = {}; // by their URLs
    this.nodes = new vis.DataSet();
    this.edges = new vis.DataSet();
    this.network = new vis.Network(this.stage, { nodes: this.nodes, edges: this.edges }, {
      physics: false,
      autoResize: false,
      layout: { improvedLayout: false },
      interaction: { dragNodes: false, selectConnectedEdges: false },
      // Its nodes only anchor the edges. `paintUnit` draws them, in shapes that it lacks.
      nodes: { shape: "dot", size: 1, borderWidth: 0, color: "rgba(0,0,0,0)", chosen: false },
      edges: { chosen: false, smooth: { type: "cubicBezier", forceDirection: "horizontal" } },
    });
    const tools = element(bar, "div", "tools");
    for (const [text, title, action] of [
      ["+", "Zoom in (or Ctrl and the wheel)", () => this.zoom(1.4)],
      ["−", "Zoom out", () => this.zoom(1 / 1.4)],
      ["Fit", "Undo the zoom", () => this.fit()],
      ["PNG", "Download the graph as an image", () => this.download()],
      ["SVG", "Download the graph as a drawing", () => downloadSvg(this)],
    ]) Object.assign(element(tools, "button", "", text), { title, onclick: action });

    this.network.on("beforeDrawing", (ctx) => this.paintUnder(ctx));
    this.network.on("afterDrawing", (ctx) => this.paintOver(ctx));
    this.network.on("click", ({ pointer }) => onSelect(this.unitAt(pointer.DOM)));
    this.stage.onpointermove = (event) => this.hover(this.unitAt({ x: event.offsetX, y: event.offsetY }));
    this.stage.onpointerleave = () => this.hover(null);
    // A plain wheel scrolls the page.
    this.stage.addEventListener("wheel", (event) => event.ctrlKey || event.stopPropagation(), true);
    // The style animates the text's colour, so that a change of theme is heard of.
    this.root.ontransitionend = () => this.network.redraw();
    new ResizeObserver(() => this.scene && this.place()).observe(this.stage);
  }

  show(scene) {
    this.scene = scene;
    this.hovered = null;
    if (scene.sides.length === 1) this.side = null;
    const bands = scene.bands.map((band) => bandWords(scene, band).join(" "));
    this.stage.role = "img";
    this.stage.ariaLabel = `Circuit graph. ${bands.join(". ")}.`;
    const extents = [
      [false, "The story", "The few units that carry the fall"],
      [true, "Whole circuit", "Every unit at this K and ε"],
    ];
    this.offer(this.extents, "whole", scene.story && scene.sites.length > 1 ? extents : []);
    const sides = scene.sides.map((text, side) => [side, text, `Only ${text}, in the same layout`]);
    const twofold = sides.length > 1 && !this.pictured;
    this.offer(this.tabs, "side", twofold ? [[null, "Diff", "Both circuits"], ...sides] : []);
    this.place();
  }

  offer(parent, property, choices) {
    parent.replaceChildren();
    for (const [value, text, title] of choices) {
      const onclick = () => {
        this[property] = value;
        if (property === "whole") this.side = null;
        this.show(this.scene);
        if (property === "whole") this.fit();
      };
      const ariaPressed = String(value === this[property]);
      Object.assign(element(parent, "button", "", text), { title, ariaPressed, onclick });
    }
  }

  // A unit's picture, once the browser has decoded it.
  pictureOf(unit) {
    const src = this.scene.story.pictures[unit];
    if (!src) return null;
    this.images[src] ??= Object.assign(new Image(), { onload: () => this.network.redraw(), src });
    return this.images[src].naturalWidth ? this.images[src] : null;
  }

  get pictured() {
    return Boolean(this.scene.story) && !(this.whole && this.scene.sites.length > 1);
  }

  get legendParts() {
    const { pictured, statuses, scene } = this;
    if (!pictured) return { statuses, note: scene.note };
    const note = "Each share is of the fall in margin. An edge is what a unit passes on to the next.";
    return { statuses: ["lost", "gained"], pictures: true, note };
  }

  get theme() {
    const { color, backgroundColor, fontFamily } = getComputedStyle(this.root);
    return { ink: color, paper: backgroundColor, font: fontFamily };
  }

  get statuses() {
    return this.side === null && this.scene.sides.length > 1 ? Object.keys(WORDS) : [];
  }

  place() {
    const { clientWidth: width, clientHeight: height } = this.stage;
    if (!width) return;
    const resized = this.size !== `${width} ${height}`;
    this.size = `${width} ${height}`;
    const ctx = document.createElement("canvas").getContext("2d");
    const parts = { ...this.legendParts, statuses: Object.keys(WORDS) };
    this.legend = paintLegend(ctx, this.theme, parts, width);
    this.frame = this.pictured
      ? measureStory(ctx, this.theme, this.scene, width, height - this.legend)
      : measure(this.scene, width, height - this.legend);
    const places = { ...this.frame.places, ...this.frame.outputs };
    this.edges.clear();
    this.nodes.clear();
    this.nodes.add(Object.entries(places).map(([id, { x, y }]) => ({ id, x, y })));
    this.drawEdges();
    if (resized) {
      this.network.setSize(`${width}px`, `${height}px`);
      this.fit();
    }
  }

  drawEdges() {
    const focus = this.hovered ?? this.scene.selected;
    const drawn = (this.pictured ? this.scene.story : this.scene).edges;
    const edges = drawn.filter((edge) => this.side === null || edge.values[this.side]);
    const touches = (edge) => edge.from === focus || edge.to === focus;
    const styled = edges.map((edge) => {
      // In a diff, what has changed stands out from what has not.
      const quiet = !this.pictured && this.statuses.length && edge.status === "shared";
      const plain = ((quiet ? 0.16 : 0.5) + 0.35 * edge.strength) * (focus ? 0.4 : 1);
      return {
        from: edge.from,
        to: edge.to,
        width: 0.6 + 1.7 * edge.strength + (touches(edge) ? 0.7 : 0),
        dashes: this.side === null && DASHES[edge.status],
        color: {
          color: signColour(edge.values[this.side ?? (edge.values[1] ? 1 : 0)]),
          opacity: touches(edge) ? 1 : plain,
        },
      };
    });
    this.edges.clear();
    this.edges.add(styled);
  }

  paintUnder(ctx) {
    if (!this.frame) return;
    const theme = this.theme;
    ctx.save();
    ctx.resetTransform();
    ctx.fillStyle = theme.paper;
    ctx.fillRect(0, 0, ctx.canvas.width, ctx.canvas.height);
    ctx.restore();
    (this.pictured ? paintSites : paintBands)(ctx, theme, this.scene, this.frame);
  }

  paintOver(ctx) {
    if (!this.frame) return;
    const theme = this.theme;
    const { width, height, places } = this.frame;
    const paint = (this.pictured ? this.paintStoryUnit : this.paintUnit).bind(this, ctx, theme);
    const labels = Object.keys(places).map((unit) => paint(unit));
    for (const output of Object.values(this.frame.outputs ?? {})) paintOutput(ctx, theme, output);
    labels.forEach((label) => label?.());
    ctx.save();
    ctx.resetTransform();
    ctx.scale(ctx.canvas.width / width, ctx.canvas.width / width);
    ctx.fillStyle = theme.paper;
    ctx.fillRect(0, height, width, this.legend);
    paintLegend(ctx, theme, this.legendParts, width, height);
    ctx.restore();
  }

  paintStoryUnit(ctx, theme, unit) {
    const [node, place] = [this.scene.nodes[unit], this.frame.places[unit]];
    const dashes = DASHES[this.scene.story.changes[unit]];
    paintPicture(ctx, theme, place, { picture: this.pictureOf(unit), label: String(node?.number ?? "?"), dashes });
    if (unit !== this.scene.selected && unit !== this.hovered) return;
    const reach = place.side / 2 + 4.5;
    ctx.save();
    Object.assign(ctx, { strokeStyle: theme.ink, lineWidth: 2 });
    ctx.beginPath();
    ctx.roundRect(place.x - reach, place.y - reach, 2 * reach, 2 * reach, 9);
    ctx.stroke();
    ctx.restore();
  }

  // Returns what paints the unit's label, which must wait for the other units.
  paintUnit(ctx, theme, unit) {
    const { values, sizes, status, name, number, pinned, off, aside } = this.scene.nodes[unit];
    const { x, y, side, numbered } = this.frame.places[unit];
    const size = this.side === null ? Math.max(...sizes) : sizes[this.side];
    const shown = this.side === null ? values.filter(Boolean) : [values[this.side]];
    const radius = (SMALLEST_RADIUS + (LARGEST_RADIUS - SMALLEST_RADIUS) * size) * this.frame.scale;
    const absent = !shown[0];
    const marked = unit === this.scene.selected || unit === this.hovered;
    ctx.save();
    ctx.globalAlpha = absent || aside ? 0.2 : 1;
    const shape = this.side === null ? status : "shared";
    paintGlyph(ctx, theme, shape, x, y, radius, absent ? [theme.ink] : shown.map(signColour));
    ctx.globalAlpha = 1;
    if (marked || pinned) {
      Object.assign(ctx, { strokeStyle: theme.ink, lineWidth: marked ? 2 : 1.2 });
      ctx.setLineDash(pinned ? [3, 2] : []);
      outline(ctx, "shared", x, y, radius + 4.5);
      ctx.stroke();
    }
    ctx.restore();
    if (off) paintText(ctx, theme, "×", x, y, { align: "center", size: 19, halo: true });
    const bold = marked || pinned || name;
    const prominent = numbered && size * this.network.getScale() ** 3 > 0.55;
    if (!bold && (absent || aside || !prominent)) return null;
    // The last column has no room for a name on its right.
    const needed = textWidth(ctx, theme, name, { weight: 600 }) + 20;
    const towards = !name ? side : x + needed < this.frame.width || 2 * x < this.frame.width ? 1 : -1;
    const at = x + towards * (radius + (marked || pinned ? 7 : 3));
    const room = (towards < 0 ? at : this.frame.width - at) - 2;
    const style = { align: towards < 0 ? "right" : "left", halo: true, room };
    const weight = bold ? { size: 12, weight: 600 } : { size: 10.5, alpha: 0.8 };
    return () => paintText(ctx, theme, name || String(number), at, y, { ...style, ...weight });
  }

  // The nearest unit within reach, so that a small one is as easy to hit as a large one.
  unitAt(pointer) {
    const { x, y } = this.network.DOMtoCanvas(pointer);
    let [nearest, reach] = [null, this.pictured ? LARGEST_PICTURE / 2 : 14];
    for (const [unit, place] of Object.entries(this.frame?.places ?? {})) {
      const distance = Math.hypot(place.x - x, place.y - y);
      if (distance < reach && this.scene.nodes[unit]) [nearest, reach] = [unit, distance];
    }
    return nearest;
  }

  hover(unit) {
    if (unit === this.hovered) return;
    this.hovered = unit;
    this.stage.style.cursor = unit ? "pointer" : "";
    this.tip.replaceChildren();
    this.drawEdges();
    this.network.redraw();
    if (!unit) return;
    const { name, values } = this.scene.nodes[unit];
    element(this.tip, "b", "", name ? `${name} (${unit})` : unit);
    this.scene.sides.forEach((title, side) => {
      const value = values[side] ? `Δ = ${values[side].toPrecision(3)}` : "not in the circuit";
      element(this.tip, "div", "", `${title}: ${value}`);
    });
    const { x, y } = this.network.canvasToDOM(this.frame.places[unit]);
    const gap = this.pictured ? this.frame.places[unit].side / 2 + 10 : 18;
    const left = x < this.frame.width / 2 ? x + gap : x - gap - this.tip.offsetWidth;
    const top = y + this.stage.offsetTop - this.tip.offsetHeight - 8;
    this.tip.style.translate = `${Math.max(0, left)}px ${Math.max(0, top)}px`;
  }

  zoom(factor) {
    this.network.moveTo({ scale: this.network.getScale() * factor });
  }

  fit() {
    const position = { x: this.stage.clientWidth / 2, y: this.stage.clientHeight / 2 };
    this.network.moveTo({ position, scale: 1 });
  }

  // All of the graph whatever the zoom, under a title that says what it shows.
  download() {
    const seen = { position: this.network.getViewPosition(), scale: this.network.getScale() };
    this.fit();
    this.network.redraw();
    const drawn = this.stage.querySelector("canvas");
    const [theme, ratio, margin] = [this.theme, drawn.width / this.frame.width, 10];
    const ctx = document.createElement("canvas").getContext("2d");
    const title = wrapped(ctx, theme, this.scene.title, { room: this.frame.width, size: 14, weight: 600 });
    const top = Math.ceil(title.height) + 2 * margin;
    ctx.canvas.width = drawn.width + 2 * margin * ratio;
    ctx.canvas.height = drawn.height + (top + margin) * ratio;
    ctx.fillStyle = theme.paper;
    ctx.fillRect(0, 0, ctx.canvas.width, ctx.canvas.height);
    ctx.drawImage(drawn, margin * ratio, top * ratio);
    ctx.scale(ratio, ratio);
    paintLines(ctx, theme, title, margin, margin, { weight: 600 });
    this.network.moveTo(seen);
    const href = ctx.canvas.toDataURL();
    Object.assign(document.createElement("a"), { href, download: "circuit.png" }).click();
  }
}
