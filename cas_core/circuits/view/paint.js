// What a circuit's canvas shows besides edges: units, bands and the legend.
// Colour is always a sign. A status is a shape, a dash and a band, so it survives without colour.

const DASHES = { shared: false, lost: [7, 4], gained: [1.5, 3.5], flipped: [9, 3, 2, 3] };
const WORDS = { shared: "shared", lost: "lost", gained: "gained", flipped: "sign flipped" };
// Corners on the unit circle, or none for a disc.
const CORNERS = {
  lost: [[-1.1, -0.8], [1.1, -0.8], [0, 1.15]],
  gained: [[-1.1, 0.8], [1.1, 0.8], [0, -1.15]],
  flipped: [[-1.25, 0], [0, -1.25], [1.25, 0], [0, 1.25]],
};

const signColour = (value) => (value < 0 ? NEGATIVE : POSITIVE);

function outline(ctx, status, x, y, radius) {
  ctx.beginPath();
  if (!CORNERS[status]) ctx.arc(x, y, radius, 0, 2 * Math.PI);
  for (const [dx, dy] of CORNERS[status] ?? []) ctx.lineTo(x + dx * radius, y + dy * radius);
  ctx.closePath();
}

// `colours` are those of the left and the right half: they differ where the sign flips.
function paintGlyph(ctx, theme, status, x, y, radius, colours) {
  const hollow = status === "lost";
  const fill = ctx.createLinearGradient(x - 0.1, 0, x + 0.1, 0);
  colours.forEach((colour, stop) => fill.addColorStop(stop, colour));
  outline(ctx, status, x, y, radius);
  ctx.lineJoin = "round";
  ctx.fillStyle = hollow ? theme.paper : fill;
  ctx.strokeStyle = hollow ? colours[0] : theme.paper;
  ctx.lineWidth = hollow ? 1.7 : 1;
  ctx.fill();
  ctx.stroke();
}

function bandWords(scene, band) {
  const count = band.columns.flat().length;
  const kind = `${band.kind}${count === 1 ? "" : "s"}`;
  const [first, second] = scene.sides;
  if (scene.sides.length === 1) return [`${count} ${kind}`];
  const where = {
    lost: ["only in", first],
    shared: ["in both"],
    flipped: ["opposite signs"],
    gained: ["only in", second],
  };
  return [`${count} ${band.status}${band.kind === "head" ? ` ${kind}` : ""}`, ...where[band.status]];
}

function paintBands(ctx, theme, scene, frame) {
  scene.bands.forEach((band, index) => {
    const { top, height } = frame.bands[index];
    ctx.beginPath();
    ctx.roundRect(0, top, frame.width, height, 6);
    ctx.fillStyle = theme.ink;
    ctx.globalAlpha = band.status === "shared" ? 0.025 : 0.06;
    ctx.fill();
    ctx.globalAlpha = 1;
    const [title, ...details] = bandWords(scene, band);
    const room = frame.gutter - 10;
    const about = wrapped(ctx, theme, details.join(" "), { room, height: height - 16 });
    const shown = about.height <= height - 16; // the legend says the same
    const y = top + height / 2 - (shown ? about.height / 2 : 0);
    paintText(ctx, theme, title, 10, y, { weight: 600, size: 13, room });
    if (shown) paintLines(ctx, theme, about, 10, y + 7, { alpha: 0.7 });
  });
  paintSites(ctx, theme, scene, frame);
}

function paintSites(ctx, theme, { sites }, { columns, step, width }) {
  sites.forEach((site, column) => {
    const room = Math.min(step - 6, 2 * (width - columns[column]));
    paintText(ctx, theme, site, columns[column], 9, { align: "center", weight: 600, room });
  });
}

// Returns the legend's height. Without `top`, it only measures.
function paintLegend(ctx, theme, { statuses, pictures, note }, width, top = -1000) {
  const glyph = (status, colours, radius) => (x, y) =>
    paintGlyph(ctx, theme, status, x, y, radius, colours);
  const sample = (status) => (x, y) => {
    Object.assign(ctx, { strokeStyle: theme.ink, lineWidth: 1.3 });
    ctx.setLineDash(DASHES[status] || []);
    ctx.beginPath();
    ctx.moveTo(x + (pictures ? -4 : 7), y);
    ctx.lineTo(x + 29, y);
    ctx.stroke();
    ctx.setLineDash([]);
    if (!pictures) glyph(status, [theme.ink, status === "flipped" ? "#999" : theme.ink], 4.5)(x, y);
  };
  const sizes = (x, y) => [2, 5].map((r, i) => glyph("shared", ["#888"], r)(x - 3 + 9 * i, y));
  const entries = [
    ...statuses.map((status) => [sample(status), 33, WORDS[status]]),
    [glyph("shared", [POSITIVE], 5), 9, "positive"],
    [glyph("shared", [NEGATIVE], 5), 9, "negative"],
    ...(pictures ? [] : [[sizes, 15, "|Δ|"]]),
  ];
  let [x, y] = [8, 12];
  for (const [mark, gap, text] of entries) {
    const length = gap + textWidth(ctx, theme, text);
    if (x + length > width) [x, y] = [8, y + 17];
    mark(x, top + y);
    paintText(ctx, theme, text, x + gap, top + y, { alpha: 0.8 });
    x += length + 16;
  }
  const lines = wrapped(ctx, theme, note, { room: width - 6, size: 11.5 });
  paintLines(ctx, theme, lines, 3, top + y + 10, { alpha: 0.75 });
  return Math.ceil(y + 12 + lines.height);
}
