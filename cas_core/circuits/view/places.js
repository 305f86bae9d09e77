// Pixels for a scene's bands and units. Units that would touch are dealt into lanes.

const HEADER = 20;
const BAND_GAP = 3;
const SMALLEST_BAND = 20;
const LANE = 17;

function measure(scene, width, height) {
  const gutter = width < 520 ? 86 : 112;
  const rows = scene.bands.map((band) => Math.max(...band.columns.map((units) => units.length)));
  const spare = height - HEADER - rows.length * (SMALLEST_BAND + BAND_GAP);
  const pitch = spare / rows.reduce((sum, count) => sum + count, 0);
  const [left, right] = [gutter + 40, width - 62];
  const step = (right - left) / Math.max(scene.sites.length - 1, 1);
  const columns = scene.sites.map((_, column) => left + column * step);
  const lanes = Math.min(Math.ceil(LANE / Math.max(pitch, 1)), 5);
  const scale = Math.min(1, (lanes * pitch) / LANE + 0.15);
  const [bands, places] = [[], {}];
  let top = HEADER;
  scene.bands.forEach((band, index) => {
    const room = SMALLEST_BAND + pitch * rows[index];
    band.columns.forEach((units, column) =>
      units.forEach((unit, row) => {
        const lane = units.length === 1 ? 0 : (row % lanes) - (lanes - 1) / 2;
        places[unit] = {
          x: columns[column] + lane * LANE * scale,
          y: top + 6 + ((room - 12) * (row + 0.5)) / units.length,
          // Only a unit at the edge of its column has room for a number beside it.
          numbered: units.length === 1 || Math.abs(lane) === (lanes - 1) / 2,
          side: lane < 0 ? -1 : 1,
        };
      }),
    );
    bands.push({ top, height: room });
    top += room + BAND_GAP;
  });
  return { width, height, gutter, columns, step, bands, places, scale };
}
