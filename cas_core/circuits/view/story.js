// A story as pictures: a column a site, and at the end the class and its rivals.

const [CAPTION_SIZE, LARGEST_PICTURE, SMALLEST_PICTURE] = [12, 96, 22];

// Pixels for the story's units and classes. In the last column a caption stands beside its picture.
function measureStory(ctx, theme, { story, sites, nodes }, width, height) {
  const end = width < 560 ? 74 : 120, step = (width - end) / (sites.length + 0.5);
  const columns = sites.map((_, column) => step * (column + 0.5));
  const [places, outputs] = [{}, {}];
  story.columns.forEach((units, column) => {
    const pitch = (height - HEADER) / units.length, beside = column === sites.length - 1;
    const side = Math.max(SMALLEST_PICTURE, Math.min(LARGEST_PICTURE, pitch - (beside ? 10 : 40)));
    const room = beside ? Math.min(150, step - side / 2 - 20) : step - 20;
    units.forEach((unit, row) => {
      const words = [story.shares[unit], nodes[unit] ? nodes[unit].name : unit].filter(Boolean).join(" ");
      const caption = wrapped(ctx, theme, words, { room, height: 30, size: CAPTION_SIZE, weight: 600 });
      const y = HEADER + pitch * (row + 0.5) - (beside ? 0 : caption.height / 2);
      places[unit] = { x: columns[column], y, side, caption, beside };
    });
  });
  story.outputs.forEach(([name, remark], row) => {
    const y = HEADER + ((height - HEADER) * (row + 0.5)) / story.outputs.length;
    outputs[`class ${name}`] = { x: width - end / 2, y, width: end - 6, name, remark };
  });
  return { width, height, columns, step, places, outputs };
}

// `look` has the unit's `picture`, the `label` that stands in for one, and its frame's `dashes`.
function paintPicture(ctx, theme, { x, y, side, caption, beside }, { picture, label, dashes }) {
  const half = side / 2;
  ctx.save();
  ctx.beginPath();
  ctx.roundRect(x - half, y - half, side, side, 6);
  Object.assign(ctx, { fillStyle: theme.paper, strokeStyle: theme.ink, lineWidth: 3 });
  ctx.setLineDash(dashes || []);
  ctx.stroke();
  ctx.fill();
  ctx.clip();
  if (picture) ctx.drawImage(picture, x - half, y - half, side, side);
  ctx.restore();
  if (!picture) paintText(ctx, theme, label, x, y, { align: "center", size: 13, alpha: 0.7, room: side - 4 });
  const style = { weight: 600, halo: true };
  if (beside) paintLines(ctx, theme, caption, x + half + 7, y - half, style);
  else paintLines(ctx, theme, caption, x, y + half + 5, { ...style, align: "center" });
}

function paintOutput(ctx, theme, { x, y, width, name, remark }) {
  const room = width - 8;
  const title = wrapped(ctx, theme, name, { room, height: 70, size: 15, weight: 600 });
  const rest = wrapped(ctx, theme, remark, { room, height: 40, size: 11 });
  const top = y - (title.height + rest.height) / 2;
  ctx.save();
  ctx.beginPath();
  ctx.roundRect(x - width / 2, top - 9, width, title.height + rest.height + 18, 9);
  Object.assign(ctx, { fillStyle: theme.paper, strokeStyle: theme.ink, lineWidth: 1.5 });
  ctx.fill();
  ctx.stroke();
  ctx.restore();
  paintLines(ctx, theme, title, x, top, { align: "center", weight: 600 });
  paintLines(ctx, theme, rest, x, top + title.height, { align: "center", alpha: 0.8 });
}
