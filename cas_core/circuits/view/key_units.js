// The key units as pictures: a column a site, a frame around like units, the class at the end.

const OUTPUT = "output";
const [CAPTION_SIZE, LARGEST_PICTURE, SMALLEST_PICTURE] = [11, 84, 22];

function measureKeyUnits(ctx, theme, { key, sites }, captionOf, width, height) {
  const end = width < 560 ? 74 : 96;
  const step = (width - end) / sites.length;
  const columns = sites.map((_, column) => step * (column + 0.5));
  const room = step - 20;
  const rows = Math.max(...key.columns.map((groups) => groups.flat().length));
  const pitch = (height - HEADER) / rows;
  // The pictures give way to the longest caption, down to a size at which they still show.
  const spare = Math.max(pitch * 0.4, 24);
  const captions = Object.fromEntries(key.columns.flat(2).map((unit) =>
    [unit, wrapped(ctx, theme, captionOf(unit), { room, height: spare, size: CAPTION_SIZE })]));
  const text = Math.max(24, ...Object.values(captions).map((each) => each.height));
  const side = Math.max(SMALLEST_PICTURE, Math.min(LARGEST_PICTURE, pitch - text - 14, room - 56));
  const [places, groups] = [{}, []];
  key.columns.forEach((members, column) => {
    let top = HEADER + (pitch * (rows - members.flat().length)) / 2;
    for (const units of members) {
      const box = [columns[column] - room / 2 - 4, top + 1, room + 8, pitch * units.length - 2];
      if (units.length > 1) groups.push(box);
      for (const unit of units) {
        places[unit] = { x: columns[column], y: top + (pitch - text - 3) / 2 };
        top += pitch;
      }
    }
  });
  const output = { x: width - end / 2, y: (HEADER + height) / 2, width: end - 6 };
  return { width, height, columns, step, places, groups, captions, side, output };
}

function paintGroups(ctx, theme, scene, frame) {
  ctx.save();
  Object.assign(ctx, { fillStyle: theme.ink, globalAlpha: 0.07 });
  ctx.beginPath();
  for (const box of frame.groups) ctx.roundRect(...box, 8);
  ctx.fill();
  ctx.restore();
  paintSites(ctx, theme, scene, frame);
}

// `look` has the unit's `picture`, `colour`, `dashes` and `change`, and whether it is `automatic`.
function paintPicture(ctx, theme, frame, unit, { number, kind }, look) {
  const [{ x, y }, half] = [frame.places[unit], frame.side / 2];
  ctx.save();
  ctx.beginPath();
  ctx.roundRect(x - half, y - half, frame.side, frame.side, 6);
  Object.assign(ctx, { fillStyle: theme.paper, strokeStyle: look.colour, lineWidth: 5 });
  ctx.setLineDash(look.dashes ? look.dashes.map((length) => 1.3 * length) : []);
  ctx.stroke();
  ctx.fill();
  ctx.clip();
  if (look.picture) ctx.drawImage(look.picture, x - half, y - half, frame.side, frame.side);
  ctx.restore();
  const label = kind === "head" ? `head ${number}` : String(number);
  const beside = { size: 11, halo: true, room: frame.step / 2 - half - 8 };
  if (look.picture) paintText(ctx, theme, label, x - half - 6, y - half + 6, { ...beside, align: "right" });
  else paintText(ctx, theme, label, x, y, { align: "center", size: 13, alpha: 0.7, room: frame.side - 4 });
  paintText(ctx, theme, look.change, x + half + 6, y - half + 6, { ...beside, weight: 600 });
  const style = look.automatic ? { slant: "italic" } : { weight: 600 };
  paintLines(ctx, theme, frame.captions[unit], x, y + half + 5, { ...style, align: "center", halo: true });
}

function paintOutput(ctx, theme, { output, height }, { classes, recall }) {
  const room = output.width - 8;
  const name = wrapped(ctx, theme, classes, { room, height: height / 2, size: 15, weight: 600 });
  const rest = wrapped(ctx, theme, recall, { room, height: height / 4, size: 11 });
  const top = output.y - (name.height + rest.height) / 2;
  ctx.save();
  ctx.beginPath();
  ctx.roundRect(output.x - output.width / 2, top - 9, output.width, name.height + rest.height + 18, 9);
  Object.assign(ctx, { fillStyle: theme.paper, strokeStyle: theme.ink, lineWidth: 1.5 });
  ctx.fill();
  ctx.stroke();
  ctx.restore();
  paintLines(ctx, theme, name, output.x, top, { align: "center", weight: 600 });
  paintLines(ctx, theme, rest, output.x, top + name.height, { align: "center", alpha: 0.8 });
}
