// Text on a circuit's canvas. It is wrapped, made smaller or narrowed to fit, and never cut.

const [SMALLEST_TEXT, LEADING] = [8, 1.15];

const fontOf = (theme, { size = 12, weight = 400, slant = "" }) =>
  `${slant} ${weight} ${size}px ${theme.font}`;

function textWidth(ctx, theme, text, style = {}) {
  ctx.font = fontOf(theme, style);
  return ctx.measureText(text).width;
}

function paintText(ctx, theme, text, x, y, style = {}) {
  const { align = "left", size = 12, alpha = 1, room = 1e6 } = style;
  ctx.save();
  const fitting = (size * room) / textWidth(ctx, theme, text, style);
  ctx.font = fontOf(theme, { ...style, size: Math.min(size, Math.max(SMALLEST_TEXT, fitting)) });
  Object.assign(ctx, { textAlign: align, textBaseline: "middle", lineJoin: "round" });
  if (style.halo) {
    Object.assign(ctx, { strokeStyle: theme.paper, lineWidth: 3 });
    ctx.strokeText(text, x, y, room);
  }
  ctx.globalAlpha *= alpha;
  ctx.fillStyle = theme.ink;
  ctx.fillText(text, x, y, room);
  ctx.restore();
}

// The largest text, up to `size`, whose lines fit into `room` by `height`.
function wrapped(ctx, theme, text, { room, height = Infinity, size = 12, weight = 400 }) {
  const fits = (line) => textWidth(ctx, theme, line, { size, weight }) <= room;
  const words = text.split(/\s+/).filter(Boolean);
  const lines = [];
  for (const word of words) {
    if (lines.length && fits(`${lines.at(-1)} ${word}`)) lines.push(`${lines.pop()} ${word}`);
    else {
      lines.push("");
      for (const letter of word) lines.push(fits(lines.at(-1) + letter) ? lines.pop() + letter : letter);
    }
  }
  const needed = lines.length * size * LEADING;
  if (size > SMALLEST_TEXT && (needed > height || (size > 10 && !words.every(fits))))
    return wrapped(ctx, theme, text, { room, height, size: size - 0.5, weight });
  return { lines, size, room, height: needed };
}

function paintLines(ctx, theme, { lines, size, room }, x, top, style = {}) {
  lines.forEach((line, row) =>
    paintText(ctx, theme, line, x, top + (row + 0.5) * size * LEADING, { ...style, size, room }),
  );
}
